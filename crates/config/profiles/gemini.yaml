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

# What it reaches by itself, beside the host of its key: a login with Google, and its metrics.
hosts: [cloudcode-pa.googleapis.com, oauth2.googleapis.com, play.googleapis.com]
whenAsking: {files: {.gemini/settings.json: {general: {enableAutoUpdateNotification: false}}}}
instructions: [.gemini/GEMINI.md]

# What --host-config copies.
configFiles:
  - {from: [~/.gemini], to: .gemini, copy: [GEMINI.md, settings.json, agents/, commands/, policies/, skills/]}

# The files that can hold a token, and the keys that are copied from each.
safeKeys:
  .gemini/settings.json: [
    $schema, general, ui, output, privacy, model, context.fileName, context.fileFiltering, tools.core,
    tools.allowed, tools.exclude, mcp.allowed, mcp.excluded, security.disableYoloMode, skills,
    hooks.*.*.matcher, hooks.*.*.hooks.*.name, hooks.*.*.hooks.*.type, hooks.*.*.hooks.*.command,
    hooks.*.*.hooks.*.timeout,
    mcpServers.*.type, mcpServers.*.timeout, mcpServers.*.trust, mcpServers.*.description,
    mcpServers.*.includeTools, mcpServers.*.excludeTools,
    "mcpServers.*.command=**",
    "mcpServers.*.args=@*/*|@*/*@*|-y @*/*|-y @*/*@*|-y *-mcp|-y *-mcp@*|mcp-server-*",
    "mcpServers.*.url=https://*|https://*/|https://*/mcp|https://*/mcp/|https://*/sse|https://*/v1/mcp|https://*/v1/sse",
    "mcpServers.*.httpUrl=https://*|https://*/|https://*/mcp|https://*/mcp/|https://*/sse|https://*/v1/mcp|https://*/v1/sse",
  ]
