name: claude-code
desc: Claude Code (Anthropic)
binary: claude
sessionFlag: --name
image: ghcr.io/brig-sh/claude-code-stock:root
guestHome: /root
headless: true
mem: 4096
cpus: 4
hypervisor: hvi
network: isolated
genericBoot: true

env:
  - name: IS_SANDBOX
    value: "1"
  - name: CLAUDE_CONFIG_DIR
    value: /brig/claude
  - name: GH_TOKEN
    refs: [env.GH_TOKEN, secrets.gh-token]
    proxy: {hosts: [github.com, api.github.com, uploads.github.com], header: Authorization}

# The host's own agent is read-only in the guest.
hostImageEnv: {DISABLE_AUTOUPDATER: "1"}

# What it reaches by itself, beside the hosts of its credentials: its account, its documentation and its release notes.
hosts: [claude.ai, downloads.claude.ai, code.claude.com, raw.githubusercontent.com]
# It would clone that marketplace from a code host, to which anyone can push.
whenAsking: {env: {CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"}}
connectorUrls: [mcp-proxy.anthropic.com/**, api.anthropic.com/v1/mcp_servers/**, api.anthropic.com/v1/mcp/**, api.anthropic.com/api/oauth/organizations/*/mcp/**]
withoutConnectors: {env: {ENABLE_CLAUDEAI_MCP_SERVERS: "false"}}
instructions: [.claude/CLAUDE.md]

# Paid keys that would bill the account without a word. BRIG_ALLOW_DENIED=1 lets them in.
deny: [ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN]
proxies:
  ANTHROPIC_API_KEY: {hosts: [api.anthropic.com], header: x-api-key}
  ANTHROPIC_AUTH_TOKEN: {hosts: [api.anthropic.com], header: Authorization}
  CLAUDE_CODE_OAUTH_TOKEN: {hosts: [api.anthropic.com, mcp-proxy.anthropic.com], header: Authorization}

secrets:
  - name: claude-credentials
    required: false
    expiryField: expiresAt
    sources:
      - from: keychain
        service: Claude Code-credentials
      - from: file
        path: ~/.claude/.credentials.json
        hint: log in with `claude` on this machine first
  - name: gh-token
    required: false
    hint: a GitHub token lets the agent push and use `gh`

files:
  - ref: secrets.claude-credentials
    path: .claude/.credentials.json
    mode: "0600"
    proxy:
      # The second serves the account's connectors.
      hosts: [api.anthropic.com, mcp-proxy.anthropic.com]
      header: Authorization
      refresh:
        url: https://platform.claude.com/v1/oauth/token
        clientId: 9d1c250a-e61b-44d9-88ed-5944d1962f5e
staleCredentialFiles: [.claude/.credentials.json]

# What `brig login` runs, and how the proxy keeps that login. It takes the place of an imported one.
login:
  secret: claude-login
  args: auth login
  ssoArgs: --sso
  pages: [https://claude.com/cai/oauth/authorize, https://claude.ai/oauth/authorize]
  tokenUrl: https://platform.claude.com/v1/oauth/token
  proxy: {hosts: [api.anthropic.com, mcp-proxy.anthropic.com], header: Authorization}
  file: .claude/.credentials.json
  expiryKey: claudeAiOauth.expiresAt
  omit: [claudeAiOauth.refreshTokenExpiresAt]

# The login stays in memory. All else is kept in the guest home: by `keep` on builtin, and by the
# hostmounts on any runtime.
volumes:
  - {kind: tmpfs, path: .claude, size: 512m, at: /brig/claude, keep: true}
  - {kind: hostmount, path: .claude/settings.json, file: true}
  - {kind: hostmount, path: .claude/CLAUDE.md, file: true}
  - {kind: hostmount, path: .claude/history.jsonl, file: true}
  - {kind: hostmount, path: .claude/sessions}
  - {kind: hostmount, path: .claude/projects}
  - {kind: hostmount, path: .claude/plugins}
  - {kind: hostmount, path: .claude/.claude.json, file: true}
  - {kind: hostmount, path: .claude/skills}
  - {kind: hostmount, path: .claude/commands}
  - {kind: hostmount, path: .claude/agents}

onboarding:
  file: .claude/.claude.json
  seed:
    hasCompletedOnboarding: true
    hasTrustDialogAccepted: true
  trustKey: [projects, hasTrustDialogAccepted]

# What --skills copies.
hostConfigDir: ~/.claude
projectPaths: [skills, plugins]

# What --host-config copies.
configFiles:
  - from: [$CLAUDE_CONFIG_DIR, ~/.claude]
    to: .claude
    copy: [CLAUDE.md, settings.json, keybindings.json, agents/, commands/, hooks/, output-styles/, rules/, skills/]
  - {from: [$CLAUDE_CONFIG_DIR, "~"], to: .claude, copy: [.claude.json]}

# The files that can hold a token, and the keys that are copied from each.
safeKeys:
  .claude/settings.json: [
    $schema, permissions, model, availableModels, effortLevel, alwaysThinkingEnabled, outputStyle, language,
    theme, editorMode, verbose, agent, attribution, includeCoAuthoredBy, includeGitInstructions,
    respectGitignore, cleanupPeriodDays, autoMemoryEnabled, plansDirectory, statusLine, spinnerTipsEnabled,
    spinnerVerbs, showTurnDuration, prefersReducedMotion, preferredNotifChannel,
    skipDangerousModePermissionPrompt, enabledPlugins, enableAllProjectMcpServers, enabledMcpjsonServers,
    disabledMcpjsonServers, disableAllHooks, hooks.*.*.matcher, hooks.*.*.hooks.*.type,
    hooks.*.*.hooks.*.command, hooks.*.*.hooks.*.prompt, hooks.*.*.hooks.*.timeout, hooks.*.*.hooks.*.async,
    hooks.*.*.hooks.*.if, env.BASH_*_TIMEOUT_MS, env.CLAUDE_CODE_DISABLE_*, env.CLAUDE_CODE_MAX_OUTPUT_TOKENS,
    env.DISABLE_*, env.MAX_THINKING_TOKENS, env.MCP_*TIMEOUT,
  ]
  .claude/.claude.json: [
    theme, editorMode, verbose, autoCompactEnabled, preferredNotifChannel,
    mcpServers.*.type,
    "mcpServers.*.command=**",
    "mcpServers.*.args=@*/*|@*/*@*|-y @*/*|-y @*/*@*|-y *-mcp|-y *-mcp@*|mcp-server-*",
    "mcpServers.*.url=https://*|https://*/|https://*/mcp|https://*/mcp/|https://*/sse|https://*/v1/mcp|https://*/v1/sse",
    projects.$PROJECT.mcpServers.*.type,
    "projects.$PROJECT.mcpServers.*.command=**",
    "projects.$PROJECT.mcpServers.*.args=@*/*|@*/*@*|-y @*/*|-y @*/*@*|-y *-mcp|-y *-mcp@*|mcp-server-*",
    "projects.$PROJECT.mcpServers.*.url=https://*|https://*/|https://*/mcp|https://*/mcp/|https://*/sse|https://*/v1/mcp|https://*/v1/sse",
  ]

managedSettings: [/etc/claude-code]

# How it chooses its model provider. docs/profiles.md gives the format.
providers:
  files:
    - {name: config, from: [$CLAUDE_CONFIG_DIR/settings.json, ~/.claude/settings.json], to: .claude/settings.json}
    - {name: config, from: [/etc/claude-code/managed-settings.json]}
    - {name: config, from: [/etc/claude-code/managed-settings.d/*.json]}
    - {name: state, from: [], to: .claude/.claude.json}
  variables: config.env
  copy: [
    env.ANTHROPIC_MODEL, env.ANTHROPIC_DEFAULT_*, env.ANTHROPIC_SMALL_FAST_MODEL*, env.ANTHROPIC_CUSTOM_MODEL_OPTION*,
    env.ANTHROPIC_BETAS, env.CLAUDE_CODE_SUBAGENT_MODEL, env.CLAUDE_CODE_DISABLE_*, env.DISABLE_PROMPT_CACHING*,
    env.DISABLE_TELEMETRY, env.DISABLE_ERROR_REPORTING, env.API_TIMEOUT_MS, config.modelOverrides,
  ]
  certificates: [env.NODE_EXTRA_CA_CERTS, env.AWS_CA_BUNDLE]
  list:
    - name: a client certificate
      when: ["${env.CLAUDE_CODE_CLIENT_CERT}"]
      refuse: the secret proxy cannot present one
    - name: a provider that brig does not know
      when: ["${env.CLAUDE_CODE_USE_ANTHROPIC_*=1|true|yes|on}", "${env.CLAUDE_CODE_USE_GATEWAY=1|true|yes|on}",
             "${env.ANTHROPIC_FEDERATION_RULE_ID}", "${env.ANTHROPIC_UNIX_SOCKET}"]
      refuse: its variables choose a kind of login that cannot be proxied
    - name: a gateway to Amazon Bedrock
      when: ["${env.CLAUDE_CODE_USE_BEDROCK=1|true|yes|on}${env.CLAUDE_CODE_SKIP_BEDROCK_AUTH=1|true|yes|on}"]
      url: ["${env.ANTHROPIC_BEDROCK_BASE_URL}"]
      keys: [env.ANTHROPIC_AUTH_TOKEN, env.AWS_BEARER_TOKEN_BEDROCK]
      helper: &helper {command: config.apiKeyHelper, lifetime: env.CLAUDE_CODE_API_KEY_HELPER_TTL_MS}
      headers: &headers [env.ANTHROPIC_CUSTOM_HEADERS]
      copy: [env.CLAUDE_CODE_USE_BEDROCK, env.CLAUDE_CODE_SKIP_BEDROCK_AUTH, env.ANTHROPIC_BEDROCK_*, env.AWS_REGION]
    - name: Amazon Bedrock
      when: ["${env.CLAUDE_CODE_USE_BEDROCK=1|true|yes|on}"]
      region: &region ["${env.AWS_REGION}", "${env.AWS_DEFAULT_REGION}", "${aws.region}", us-east-1]
      url: ["${env.ANTHROPIC_BEDROCK_BASE_URL}", "${env.AWS_ENDPOINT_URL_BEDROCK_RUNTIME}", "https://bedrock-runtime.${region}.amazonaws.com"]
      also: ["https://bedrock.${region}.amazonaws.com"]
      allow:
        - {methods: [POST], path: /model/**/invoke}
        - {methods: [POST], path: /model/**/invoke-with-response-stream}
        - {methods: [POST], path: /model/**/count-tokens}
        - {methods: [GET], path: /inference-profiles/**}
      keys: [env.AWS_BEARER_TOKEN_BEDROCK]
      cloud: aws
      export: config.awsCredentialExport
      headers: *headers
      copy: [env.CLAUDE_CODE_USE_BEDROCK, env.ANTHROPIC_BEDROCK_*, env.AWS_ENDPOINT_URL_BEDROCK_RUNTIME]
    - name: a gateway to Amazon Bedrock (Mantle)
      when: ["${env.CLAUDE_CODE_USE_MANTLE=1|true|yes|on}${env.CLAUDE_CODE_SKIP_MANTLE_AUTH=1|true|yes|on}"]
      url: ["${env.ANTHROPIC_BEDROCK_MANTLE_BASE_URL}"]
      keys: [env.ANTHROPIC_AUTH_TOKEN, env.AWS_BEARER_TOKEN_BEDROCK]
      helper: *helper
      headers: *headers
      copy: [env.CLAUDE_CODE_USE_MANTLE, env.CLAUDE_CODE_SKIP_MANTLE_AUTH, env.ANTHROPIC_BEDROCK_*, env.AWS_REGION]
    - name: Amazon Bedrock (Mantle)
      when: ["${env.CLAUDE_CODE_USE_MANTLE=1|true|yes|on}"]
      region: *region
      url: ["${env.ANTHROPIC_BEDROCK_MANTLE_BASE_URL}", "https://bedrock-mantle.${region}.api.aws/anthropic"]
      allow: [{methods: [POST], path: /v1/messages}, {methods: [POST], path: /v1/messages/count_tokens}]
      keys: [env.AWS_BEARER_TOKEN_BEDROCK]
      cloud: aws
      service: bedrock-mantle
      export: config.awsCredentialExport
      headers: *headers
      copy: [env.CLAUDE_CODE_USE_MANTLE, env.ANTHROPIC_BEDROCK_*]
    - name: a gateway to Google Vertex AI
      when: ["${env.CLAUDE_CODE_USE_VERTEX=1|true|yes|on}${env.CLAUDE_CODE_SKIP_VERTEX_AUTH=1|true|yes|on}"]
      url: ["${env.ANTHROPIC_VERTEX_BASE_URL}"]
      keys: [env.ANTHROPIC_AUTH_TOKEN]
      helper: *helper
      headers: *headers
      copy: [env.CLAUDE_CODE_USE_VERTEX, env.CLAUDE_CODE_SKIP_VERTEX_AUTH, env.ANTHROPIC_VERTEX_*, env.CLOUD_ML_REGION, env.VERTEX_REGION_*]
    - name: Google Vertex AI
      when: ["${env.CLAUDE_CODE_USE_VERTEX=1|true|yes|on}"]
      region: ["${env.CLOUD_ML_REGION}", us-east5]
      url: ["${env.ANTHROPIC_VERTEX_BASE_URL}", "${region=global}https://aiplatform.googleapis.com/v1",
            "${region=us|eu}https://aiplatform.${region}.rep.googleapis.com/v1", "https://${region}-aiplatform.googleapis.com/v1"]
      also: ["https://${env.VERTEX_REGION_*}-aiplatform.googleapis.com/v1", "${env.VERTEX_REGION_*=global}https://aiplatform.googleapis.com/v1"]
      allow:
        - {methods: [POST], path: "/projects/*/locations/*/publishers/anthropic/models/*:rawPredict"}
        - {methods: [POST], path: "/projects/*/locations/*/publishers/anthropic/models/*:streamRawPredict"}
      cloud: google
      headers: *headers
      copy: [env.CLAUDE_CODE_USE_VERTEX, env.ANTHROPIC_VERTEX_*, env.CLOUD_ML_REGION, env.VERTEX_REGION_*, env.GOOGLE_CLOUD_PROJECT,
             env.GCLOUD_PROJECT, env.GOOGLE_CLOUD_QUOTA_PROJECT]
    - name: a gateway to Microsoft Foundry
      when: ["${env.CLAUDE_CODE_USE_FOUNDRY=1|true|yes|on}${env.CLAUDE_CODE_SKIP_FOUNDRY_AUTH=1|true|yes|on}"]
      url: ["${env.ANTHROPIC_FOUNDRY_BASE_URL}"]
      keys: [env.ANTHROPIC_FOUNDRY_API_KEY, env.ANTHROPIC_FOUNDRY_AUTH_TOKEN]
      headers: *headers
      copy: [env.CLAUDE_CODE_USE_FOUNDRY, env.CLAUDE_CODE_SKIP_FOUNDRY_AUTH, env.ANTHROPIC_FOUNDRY_BASE_URL]
    - name: Microsoft Foundry
      when: ["${env.CLAUDE_CODE_USE_FOUNDRY=1|true|yes|on}"]
      url: ["${env.ANTHROPIC_FOUNDRY_BASE_URL}", "https://${env.ANTHROPIC_FOUNDRY_RESOURCE}.services.ai.azure.com/anthropic"]
      allow: [{methods: [POST], path: /v1/messages}, {methods: [POST], path: /v1/messages/count_tokens}]
      keys: [env.ANTHROPIC_FOUNDRY_API_KEY, env.ANTHROPIC_FOUNDRY_AUTH_TOKEN]
      fallback:
        run: [az, account, get-access-token, --resource, "https://cognitiveservices.azure.com", --query, accessToken, --output, tsv]
        to: env.ANTHROPIC_FOUNDRY_AUTH_TOKEN
      withoutKey: it has no key, and `az` is not on PATH. Set ANTHROPIC_FOUNDRY_API_KEY
      headers: *headers
      copy: [env.CLAUDE_CODE_USE_FOUNDRY, env.ANTHROPIC_FOUNDRY_BASE_URL, env.ANTHROPIC_FOUNDRY_RESOURCE]
    - name: Anthropic's API
      url: ["${env.ANTHROPIC_BASE_URL}"]
      defaultUrl: https://api.anthropic.com
      keys: [env.ANTHROPIC_AUTH_TOKEN, env.ANTHROPIC_API_KEY, env.CLAUDE_CODE_OAUTH_TOKEN]
      helper: *helper
      headers: *headers
      loginOf: [api.anthropic.com]
      copy: [env.ANTHROPIC_BASE_URL]
      # It would ask about the key again, which it knows by the placeholder's last 20 characters.
      set: {state.customApiKeyResponses.approved: [ed-ANTHROPIC_API_KEY]}
