name: copilot
desc: Copilot CLI (GitHub)
binary: copilot
image: ghcr.io/brig-sh/copilot:latest
unpublished: true
guestHome: /root
headless: true
mem: 4096
cpus: 4
network: isolated

env:
  - name: GH_TOKEN
    ref: env.GH_TOKEN
    proxy: {hosts: [github.com, api.github.com, uploads.github.com], header: Authorization}

# The host's own agent is read-only in the guest.
hostImageEnv: {COPILOT_AUTO_UPDATE: "false"}

hosts: ["*.githubcopilot.com"]
# GitHub's MCP server can do all that the account can, whatever --git-scope says.
connectorUrls: [githubcopilot.com/mcp/**]
instructions: [.copilot/copilot-instructions.md]

# What --host-config copies.
configFiles:
  - {from: [$COPILOT_HOME, ~/.copilot], to: .copilot, copy: [copilot-instructions.md, settings.json, agents/, instructions/, skills/]}

# The files that can hold a token, and the keys that are copied from each.
safeKeys:
  .copilot/settings.json: [$schema, model, effortLevel, theme, banner, renderMarkdown, screenReader, allowedUrls, deniedUrls, includeCoAuthoredBy]

# How it chooses its model provider. docs/profiles.md gives the format.
providers:
  copy: [env.COPILOT_MODEL, env.COPILOT_OFFLINE]
  list:
    - name: your own provider
      when: ["${env.COPILOT_PROVIDER_BASE_URL}"]
      url: ["${env.COPILOT_PROVIDER_BASE_URL}"]
      keys: [env.COPILOT_PROVIDER_API_KEY, env.COPILOT_PROVIDER_BEARER_TOKEN]
      helper: {command: env.COPILOT_PROVIDER_API_KEY_COMMAND}
      headers: [env.COPILOT_PROVIDER_HEADERS]
      copy: [env.COPILOT_PROVIDER_BASE_URL, env.COPILOT_PROVIDER_TYPE, env.COPILOT_PROVIDER_WIRE_*, env.COPILOT_PROVIDER_TRANSPORT,
             env.COPILOT_PROVIDER_AZURE_API_VERSION, env.COPILOT_PROVIDER_MODEL_ID, env.COPILOT_PROVIDER_MAX_*]
    - &github
      name: GitHub Copilot
      when: ["${env.COPILOT_GH_HOST=github.com}", "${env.GH_HOST=github.com}"]
      defaultUrl: https://api.githubcopilot.com
      also: [https://api.individual.githubcopilot.com, https://api.business.githubcopilot.com, https://api.enterprise.githubcopilot.com, https://api.github.com]
      allow:
        - {methods: [GET], path: /user}
        - {methods: [GET], path: /copilot_internal/user}
        - {methods: [GET], path: /copilot_internal/managed_settings}
        - {methods: [GET], path: /copilot_internal/content_exclusion}
        - {methods: [GET], path: /copilot_internal/team_customizations}
        - {path: /models/**}
        - {path: /mcp/**}
        - {methods: [POST], path: /chat/completions}
        - {methods: [POST], path: /responses}
        - {methods: [POST], path: /v1/messages/**}
      keys: [env.COPILOT_GITHUB_TOKEN]
      fallback: {from: [env.GH_TOKEN, env.GITHUB_TOKEN], run: [gh, auth, token, --hostname, github.com], to: env.COPILOT_GITHUB_TOKEN}
      withoutKey: it has no token. Set COPILOT_GITHUB_TOKEN, or run `gh auth login`
    - name: an enterprise's own GitHub
      when: ["${env.COPILOT_GH_HOST}", "${env.GH_HOST}"]
      refuse: brig knows Copilot's hosts only for github.com. Unset GH_HOST and COPILOT_GH_HOST
    - {<<: *github, when: []}
