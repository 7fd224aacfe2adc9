name: grok
desc: Grok CLI (xAI)
binary: grok
image: ghcr.io/brig-sh/grok-stock:root
guestHome: /root
headless: true
mem: 4096
cpus: 4
hypervisor: hvi
network: isolated
genericBoot: true

env:
  - name: XAI_API_KEY
    ref: env.XAI_API_KEY
    proxy: {hosts: [api.x.ai], header: Authorization}
  - name: GH_TOKEN
    ref: env.GH_TOKEN
    proxy: {hosts: [github.com, api.github.com, uploads.github.com], header: Authorization}
