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
# The key that `codex exec` reads. An ordinary ref gets it only if BRIG_FORWARD_ENV names it.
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
  # A workspace with data residency is served by one of the subdomains.
  proxy: {hosts: [chatgpt.com, us.chatgpt.com, gov.chatgpt.com, api.openai.com], header: Authorization}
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

managedSettings: [/etc/codex]

# How it chooses its model provider. docs/profiles.md gives the format.
providers:
  files:
    - {name: config, from: [/etc/codex/config.toml]}
    - {name: config, from: [$CODEX_HOME/config.toml, ~/.codex/config.toml], to: .codex/config.toml}
    - {name: config, from: [/etc/codex/managed_config.toml]}
    - {name: auth, from: [$CODEX_HOME/auth.json, ~/.codex/auth.json], to: .codex/auth.json}
  known:
    own: {openai: {}}
    local: {ollama: "http://localhost:11434/v1", lmstudio: "http://localhost:1234/v1"}
    aws: {amazon-bedrock: {}}
  chosen: ["${config.profiles.${config.profile}.model_provider}", "${config.model_provider}", openai]
  copy: [config.model_provider, config.profiles.*.model_provider, config.oss_provider]
  certificates: [env.CODEX_CA_CERTIFICATE]
  list:
    - name: Amazon Bedrock (Mantle)
      each: [known.aws]
      when: ["${config.model_provider=amazon-bedrock}", "${config.profiles.*.model_provider=amazon-bedrock}"]
      region: ["${config.model_providers.${id}.aws.region}", "${env.AWS_REGION}", "${env.AWS_DEFAULT_REGION}", "${aws.region}"]
      url: ["${config.model_providers.${id}.base_url}", "https://bedrock-mantle.${region}.api.aws/openai/v1"]
      allow: [{methods: [POST], path: /responses/**}, {methods: [GET], path: /models}]
      keys: [env.AWS_BEARER_TOKEN_BEDROCK]
      cloud: aws
      service: bedrock-mantle
      profile: ["${config.model_providers.${id}.aws.profile}"]
      copy: ["config.model_providers.${id}"]
      omit: ["config.model_providers.${id}.aws.profile"]
    - name: "${id}"
      each: [config.model_providers]
      when: ["${config.model_providers.${id}.gateway_oauth}", "${config.model_providers.${id}.aws}"]
      url: ["${config.model_providers.${id}.base_url}"]
      refuse: its kind of login cannot be proxied. Give it an env_key, or an auth command
    - name: "${id}"
      each: [config.model_providers]
      url: ["${config.model_providers.${id}.base_url}"]
      keys: ["env.${config.model_providers.${id}.env_key}", "config.model_providers.${id}.experimental_bearer_token"]
      helper:
        command: config.model_providers.${id}.auth.command
        args: config.model_providers.${id}.auth.args
        lifetime: config.model_providers.${id}.auth.refresh_interval_ms
      headers: ["config.model_providers.${id}.http_headers"]
      headerVariables: config.model_providers.${id}.env_http_headers
      loginOf: ["${config.model_providers.${id}.requires_openai_auth=true}chatgpt.com"]
      copy: ["config.model_providers.${id}"]
      omit: ["config.model_providers.${id}.auth.cwd"]
    - name: "${id}"
      each: [known.local]
      when: ["${chosen=ollama}${id=ollama}", "${chosen=lmstudio}${id=lmstudio}"]
      url: ["${known.local.${id}}"]
    - name: OpenAI's API
      each: [known.own]
      url: ["${config.openai_base_url}", "${env.OPENAI_BASE_URL}", "${config.chatgpt_base_url}"]
      defaultUrl: https://api.openai.com/v1
      keys: [env.CODEX_API_KEY, "auth.${auth.auth_mode=apikey}OPENAI_API_KEY"]
      loginOf: [chatgpt.com]
      copy: [config.openai_base_url, env.OPENAI_BASE_URL, config.chatgpt_base_url]
