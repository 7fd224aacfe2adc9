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

env:
  - name: GEMINI_API_KEY
    ref: env.GEMINI_API_KEY
  - name: GH_TOKEN
    ref: env.GH_TOKEN
