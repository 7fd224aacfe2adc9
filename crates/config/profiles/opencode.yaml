name: opencode
desc: opencode
binary: opencode
image: ghcr.io/brig-sh/opencode-stock:root
guestHome: /root
headless: true
mem: 4096
cpus: 4
hypervisor: hvi
network: isolated
genericBoot: true

# The host's own agent is read-only in the guest.
hostImageEnv: {OPENCODE_DISABLE_AUTOUPDATE: "1"}

env:
  - name: OPENROUTER_API_KEY
    ref: env.OPENROUTER_API_KEY
    proxy: {hosts: [openrouter.ai], header: Authorization}
  - name: GH_TOKEN
    ref: env.GH_TOKEN
    proxy: {hosts: [github.com, api.github.com, uploads.github.com], header: Authorization}
