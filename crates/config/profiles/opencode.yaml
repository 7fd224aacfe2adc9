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

# What it reaches by itself, beside the host of its key: its own provider, and its list of models.
hosts: [opencode.ai, "*.opencode.ai", models.dev]
instructions: [.config/opencode/AGENTS.md]

# What --host-config copies.
configFiles:
  - from: [$XDG_CONFIG_HOME/opencode, ~/.config/opencode]
    to: .config/opencode
    copy: [AGENTS.md, opencode.json, opencode.jsonc, tui.json, agent/, agents/, command/, commands/, skill/, skills/, themes/]

# The files that can hold a token, and the keys that are copied from each.
safeKeys:
  .config/opencode/opencode.json: &keys [
    $schema, model, small_model, default_agent, theme, tui, keybinds, share, instructions, permission, tools,
    command, compaction, disabled_providers, enabled_providers, agent.*.description, agent.*.mode,
    agent.*.model, agent.*.prompt, agent.*.temperature, agent.*.tools, agent.*.permission, mcp.*.type,
    mcp.*.enabled, mcp.*.timeout,
    "mcp.*.command=**|npx -y @*/*|npx -y @*/*@*|npx -y *-mcp|npx -y *-mcp@*|uvx mcp-server-*",
    "mcp.*.url=https://*|https://*/|https://*/mcp|https://*/mcp/|https://*/sse|https://*/v1/mcp|https://*/v1/sse",
  ]
  .config/opencode/opencode.jsonc: *keys
