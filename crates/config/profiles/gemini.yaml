name: gemini
desc: Gemini CLI (Google)
binary: gemini
image: ghcr.io/brig-sh/gemini-stock:root
guestHome: /root
headless: true
mem: 4096
cpus: 4
hypervisor: hvi
network: isolated
genericBoot: true

# Without it, `gemini -p` refuses a folder that it has not been told to trust.
trustEnv: {GEMINI_CLI_TRUST_WORKSPACE: "true"}

env:
  - name: GEMINI_API_KEY
    ref: env.GEMINI_API_KEY
    proxy: {hosts: [generativelanguage.googleapis.com], header: x-goog-api-key}
  - name: GH_TOKEN
    ref: env.GH_TOKEN
    proxy: {hosts: [github.com, api.github.com, uploads.github.com], header: Authorization}
