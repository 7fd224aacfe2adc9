name: codex
desc: Codex (OpenAI)
binary: codex
image: ghcr.io/brig-sh/codex-stock:root
guestHome: /root
headless: true
mem: 4096
cpus: 4
hypervisor: hvi
network: isolated
genericBoot: true

env:
  - name: GH_TOKEN
    ref: env.GH_TOKEN
    proxy: {hosts: [github.com, api.github.com, uploads.github.com], header: Authorization}

# A paid key that would bill the account without a word. BRIG_ALLOW_DENIED=1 lets it in.
deny: [OPENAI_API_KEY]
# The key that `codex exec` reads. It is forwarded only if BRIG_FORWARD_ENV names it.
billed: [CODEX_API_KEY]
proxies:
  CODEX_API_KEY: {hosts: [api.openai.com], header: Authorization}
  OPENAI_API_KEY: {hosts: [api.openai.com], header: Authorization}
