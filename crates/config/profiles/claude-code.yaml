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
