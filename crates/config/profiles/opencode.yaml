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

managedSettings: [/etc/opencode]

# How it chooses its model providers. docs/profiles.md gives the format.
providers:
  files:
    - {name: config, from: [$XDG_CONFIG_HOME/opencode/opencode.json, ~/.config/opencode/opencode.json], to: .config/opencode/opencode.json}
    - {name: config, from: [$XDG_CONFIG_HOME/opencode/opencode.jsonc, ~/.config/opencode/opencode.jsonc]}
    - {name: config, from: [$OPENCODE_CONFIG]}
    - {name: config, from: [/etc/opencode/opencode.json]}
    - {name: config, from: [/etc/opencode/opencode.jsonc]}
    - {name: auth, from: [$XDG_DATA_HOME/opencode/auth.json, ~/.local/share/opencode/auth.json], to: .local/share/opencode/auth.json}
  references: {"{env:*}": variable, "{file:*}": file}
  known:
    keyed:
      anthropic: {url: "https://api.anthropic.com", key: ANTHROPIC_API_KEY, urlVariable: ANTHROPIC_BASE_URL}
      cerebras: {url: "https://api.cerebras.ai", key: CEREBRAS_API_KEY}
      deepseek: {url: "https://api.deepseek.com", key: DEEPSEEK_API_KEY}
      google: {url: "https://generativelanguage.googleapis.com", key: GEMINI_API_KEY}
      groq: {url: "https://api.groq.com", key: GROQ_API_KEY}
      mistral: {url: "https://api.mistral.ai", key: MISTRAL_API_KEY}
      moonshotai: {url: "https://api.moonshot.ai", key: MOONSHOT_API_KEY}
      openai: {url: "https://api.openai.com", key: OPENAI_API_KEY, urlVariable: OPENAI_BASE_URL}
      opencode: {url: "https://opencode.ai", key: OPENCODE_API_KEY}
      openrouter: {url: "https://openrouter.ai", key: OPENROUTER_API_KEY}
      xai: {url: "https://api.x.ai", key: XAI_API_KEY}
    aws: {amazon-bedrock: {}}
    azure: {azure: {}}
    google: {google-vertex: {}, google-vertex-anthropic: {}}
  chosen: ["${config.model}"]
  copy: [config.model]
  list:
    - name: "${id}"
      each: [auth]
      when: ["${auth.${id}.type=oauth|wellknown}"]
      refuse: a login that rotates cannot be shared. Store a key with `opencode auth login`, or log in inside the sandbox
    - name: Amazon Bedrock
      each: [known.aws]
      when: ["${chosen=amazon-bedrock}", "${config.provider.${id}}", "${auth.${id}.key}", "${env.AWS_BEARER_TOKEN_BEDROCK}"]
      region: ["${config.provider.${id}.options.region}", "${env.AWS_REGION}", "${aws.region}", us-east-1]
      url: ["${config.provider.${id}.options.endpoint}", "${config.provider.${id}.options.baseURL}", "https://bedrock-runtime.${region}.amazonaws.com"]
      allow:
        - {methods: [POST], path: /model/**/invoke*}
        - {methods: [POST], path: /model/**/converse*}
      keys: [env.AWS_BEARER_TOKEN_BEDROCK, "auth.${id}.key"]
      cloud: aws
      profile: ["${config.provider.${id}.options.profile}"]
      headers: &headers ["config.provider.${id}.options.headers", "config.provider.${id}.models.*.headers"]
      copy: &copy ["config.provider.${id}", "auth.${id}.type", "env.${known.keyed.${id}.urlVariable}"]
      omit: ["config.provider.${id}.options.profile"]
    - name: Google Vertex AI
      each: [known.google]
      when: ["${chosen=google-vertex|google-vertex-anthropic}", "${config.provider.${id}}"]
      region: ["${config.provider.${id}.options.location}", "${env.VERTEX_LOCATION}", "${env.GOOGLE_CLOUD_LOCATION}", global]
      url: ["${region=global}https://aiplatform.googleapis.com", "https://${region}-aiplatform.googleapis.com"]
      allow:
        - {methods: [POST], path: "/**/publishers/*/models/*:*enerateContent"}
        - {methods: [POST], path: "/**/publishers/*/models/*:*awPredict"}
      cloud: google
      headers: *headers
      copy: ["config.provider.${id}", env.GOOGLE_CLOUD_PROJECT, env.GOOGLE_CLOUD_LOCATION, env.VERTEX_LOCATION]
    - name: Azure
      each: [known.azure]
      when: ["${env.AZURE_RESOURCE_NAME}"]
      url: ["${config.provider.${id}.options.baseURL}", "https://${env.AZURE_RESOURCE_NAME}.openai.azure.com"]
      keys: [env.AZURE_API_KEY, "auth.${id}.key", "config.provider.${id}.options.apiKey"]
      headers: *headers
      copy: ["config.provider.${id}", "auth.${id}.type", env.AZURE_RESOURCE_NAME]
    - name: "${id}"
      each: [config.provider, auth, known.keyed]
      url: ["${config.provider.${id}.options.baseURL}", "${config.provider.${id}.api}", "${env.${known.keyed.${id}.urlVariable}}"]
      defaultUrl: ${known.keyed.${id}.url}
      keys: ["config.provider.${id}.options.apiKey", "auth.${id}.key", "env.${known.keyed.${id}.key}"]
      billed: true
      headers: *headers
      copy: *copy
