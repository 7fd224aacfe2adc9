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
    tools.allowed, tools.exclude, mcp.allowed, mcp.excluded, security.disableYoloMode, security.auth.selectedType,
    skills,
    hooks.*.*.matcher, hooks.*.*.hooks.*.name, hooks.*.*.hooks.*.type, hooks.*.*.hooks.*.command,
    hooks.*.*.hooks.*.timeout,
    mcpServers.*.type, mcpServers.*.timeout, mcpServers.*.trust, mcpServers.*.description,
    mcpServers.*.includeTools, mcpServers.*.excludeTools,
    "mcpServers.*.command=**",
    "mcpServers.*.args=@*/*|@*/*@*|-y @*/*|-y @*/*@*|-y *-mcp|-y *-mcp@*|mcp-server-*",
    "mcpServers.*.url=https://*|https://*/|https://*/mcp|https://*/mcp/|https://*/sse|https://*/v1/mcp|https://*/v1/sse",
    "mcpServers.*.httpUrl=https://*|https://*/|https://*/mcp|https://*/mcp/|https://*/sse|https://*/v1/mcp|https://*/v1/sse",
  ]

managedSettings: [/etc/gemini-cli]

# How it chooses its model provider. docs/profiles.md gives the format.
providers:
  files:
    - {name: env, from: [~/.gemini/.env]}
    - {name: config, from: [/etc/gemini-cli/system-defaults.json]}
    - {name: config, from: [~/.gemini/settings.json], to: .gemini/settings.json}
    - {name: config, from: [/etc/gemini-cli/settings.json]}
    - {name: login, from: [~/.gemini/oauth_creds.json], to: .gemini/oauth_creds.json}
  copy: [config.security.auth.selectedType, env.GEMINI_MODEL, env.GOOGLE_GENAI_API_VERSION, env.GOOGLE_CLOUD_PROJECT*, env.GOOGLE_CLOUD_LOCATION]
  certificates: [env.NODE_EXTRA_CA_CERTS]
  list:
    - name: the credentials of this machine in Google's cloud
      when: ["${config.security.auth.selectedType=compute-default-credentials|cloud-shell}"]
      refuse: no sandbox reaches the metadata service
    - &login
      name: your Google account
      when: ["${config.security.auth.selectedType=oauth-personal}"]
      defaultUrl: https://cloudcode-pa.googleapis.com
      also: [https://www.googleapis.com]
      allow: [{path: "/v1internal:*"}, {methods: [GET], path: /v1internal/**}, {path: /tokeninfo}, {methods: [GET], path: /oauth2/v2/userinfo}]
      cloud: google-login
      copy: [env.GOOGLE_GENAI_USE_GCA]
    - &key
      name: Gemini's API
      when: ["${config.security.auth.selectedType=gemini-api-key|gateway}"]
      url: ["${env.GOOGLE_GEMINI_BASE_URL}"]
      defaultUrl: https://generativelanguage.googleapis.com
      keys: [env.GEMINI_API_KEY]
      headers: &headers [env.GEMINI_CLI_CUSTOM_HEADERS]
      copy: [env.GOOGLE_GEMINI_BASE_URL, env.GEMINI_API_KEY_AUTH_MECHANISM]
    - name: Google Vertex AI
      when: ["${config.security.auth.selectedType=vertex-ai}", "${env.GOOGLE_GENAI_USE_VERTEXAI=true}"]
      region: ["${env.GOOGLE_CLOUD_LOCATION}", global]
      url: ["${env.GOOGLE_VERTEX_BASE_URL}", "${region=global}https://aiplatform.googleapis.com",
            "${region=us|eu}https://aiplatform.${region}.rep.googleapis.com", "https://${region}-aiplatform.googleapis.com"]
      also: [https://aiplatform.googleapis.com]
      allow:
        - {methods: [POST], path: "/**/publishers/google/models/*:*enerateContent"}
        - {methods: [POST], path: "/**/publishers/google/models/*:countTokens"}
        - {methods: [POST], path: "/**/publishers/google/models/*:predict"}
      keys: [env.GOOGLE_API_KEY]
      cloud: google
      headers: *headers
      copy: [env.GOOGLE_GENAI_USE_VERTEXAI, env.GOOGLE_VERTEX_BASE_URL]
    # With no choice in its settings, its variables decide.
    - {<<: *login, when: ["${env.GOOGLE_GENAI_USE_GCA=true}"]}
    - {<<: *key, when: []}
