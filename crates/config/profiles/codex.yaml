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

# What it reaches by itself, beside the hosts of its credentials: its metrics, and its announcements.
hosts: ["*.chatgpt.com", raw.githubusercontent.com]
# It would look for updates and fetch a list of plugins at a code host, to which anyone can push.
whenAsking: {files: {.codex/config.toml: {check_for_update_on_startup: false, features: {plugins: false}}}}
connectorUrls: [
  chatgpt.com/backend-api/ps/mcp/**, chatgpt.com/backend-api/ps/apps/**, chatgpt.com/backend-api/wham/apps/**,
  chatgpt.com/backend-api/connectors/**, chatgpt.com/backend-api/aip/**, chatgpt.com/api/codex/apps/**, chatgpt.com/api/codex/ps/mcp/**,
]
withoutConnectors: {files: {.codex/config.toml: {features: {apps: false}}}}
instructions: [.codex/AGENTS.md, .codex/AGENTS.override.md]

# What `brig login` runs, and how the proxy keeps that login.
login:
  secret: codex-login
  args: login
  serverArgs: login --device-auth
  pages: [https://auth.openai.com/oauth/authorize]
  tokenUrl: https://auth.openai.com/oauth/token
  proxy: {hosts: [chatgpt.com, api.openai.com], header: Authorization}
  file: .codex/auth.json

# What --host-config copies.
configFiles:
  - {from: [$CODEX_HOME, ~/.codex], to: .codex, copy: [AGENTS.md, AGENTS.override.md, config.toml, prompts/, rules/, skills/]}
  - {from: [~/.agents], to: .agents, copy: [skills/]}

# The files that can hold a token, and the keys that are copied from each.
safeKeys:
  .codex/config.toml: [
    model, review_model, model_reasoning_*, model_verbosity, model_context_window,
    model_auto_compact_token_limit, personality, approval_policy, sandbox_mode,
    sandbox_workspace_write.network_access, developer_instructions, compact_prompt, project_doc_*, web_search,
    features, tools, tui, history, file_opener, hide_agent_reasoning, show_raw_agent_reasoning, profile,
    profiles.*.model, profiles.*.model_reasoning_*, profiles.*.approval_policy, profiles.*.sandbox_mode,
    projects.$PROJECT.trust_level,
    mcp_servers.*.enabled, mcp_servers.*.enabled_tools, mcp_servers.*.disabled_tools,
    mcp_servers.*.startup_timeout_sec, mcp_servers.*.tool_timeout_sec, mcp_servers.*.bearer_token_env_var,
    mcp_servers.*.env_vars,
    "mcp_servers.*.command=**",
    "mcp_servers.*.args=@*/*|@*/*@*|-y @*/*|-y @*/*@*|-y *-mcp|-y *-mcp@*|mcp-server-*",
    "mcp_servers.*.url=https://*|https://*/|https://*/mcp|https://*/mcp/|https://*/sse|https://*/v1/mcp|https://*/v1/sse",
  ]
