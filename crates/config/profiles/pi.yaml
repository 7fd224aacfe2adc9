name: pi
desc: pi
binary: pi
image: ghcr.io/brig-sh/pi:latest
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
hostImageEnv: {PI_SKIP_VERSION_CHECK: "1"}

# What it reaches by itself, beside its providers: its list of models.
hosts: [pi.dev]
instructions: [.pi/agent/AGENTS.md, .pi/agent/AGENTS.override.md]

# What --host-config copies.
configFiles:
  - from: [$PI_CODING_AGENT_DIR, ~/.pi/agent]
    to: .pi/agent
    copy: [AGENTS.md, AGENTS.override.md, SYSTEM.md, APPEND_SYSTEM.md, settings.json, keybindings.json, extensions/, prompts/, skills/, themes/]

# The files that can hold a token, and the keys that are copied from each.
safeKeys:
  .pi/agent/settings.json: [
    $schema, defaultProvider, defaultModel, defaultThinkingLevel, enabledModels, hideThinkingBlock, theme, compaction, retry,
    steeringMode, followUpMode, quietStartup, collapseChangelog, lastChangelogVersion, terminal, images,
  ]

# How it chooses its model providers. docs/profiles.md gives the format.
providers:
  files:
    - {name: config, from: [$PI_CODING_AGENT_DIR/settings.json, ~/.pi/agent/settings.json], to: .pi/agent/settings.json}
    - {name: models, from: [$PI_CODING_AGENT_DIR/models.json, ~/.pi/agent/models.json], to: .pi/agent/models.json}
    - {name: auth, from: [$PI_CODING_AGENT_DIR/auth.json, ~/.pi/agent/auth.json], to: .pi/agent/auth.json}
  references: {"${*}": variable, "$*": variable, "!*": command}
  known:
    keyed:
      anthropic: {url: "https://api.anthropic.com", key: ANTHROPIC_API_KEY}
      cerebras: {url: "https://api.cerebras.ai", key: CEREBRAS_API_KEY}
      deepseek: {url: "https://api.deepseek.com", key: DEEPSEEK_API_KEY}
      google: {url: "https://generativelanguage.googleapis.com", key: GEMINI_API_KEY}
      groq: {url: "https://api.groq.com", key: GROQ_API_KEY}
      mistral: {url: "https://api.mistral.ai", key: MISTRAL_API_KEY}
      moonshotai: {url: "https://api.moonshot.ai", key: MOONSHOT_API_KEY}
      openai: {url: "https://api.openai.com", key: OPENAI_API_KEY}
      opencode: {url: "https://opencode.ai", key: OPENCODE_API_KEY}
      openrouter: {url: "https://openrouter.ai", key: OPENROUTER_API_KEY}
      xai: {url: "https://api.x.ai", key: XAI_API_KEY}
    aws: {amazon-bedrock: {}}
  chosen: ["${config.defaultProvider}"]
  copy: [config.defaultProvider, config.defaultModel]
  list:
    - name: "${id}"
      each: [auth]
      when: ["${auth.${id}.type=oauth}"]
      refuse: a login that rotates cannot be shared. Store a key with pi's /login, or log in inside the sandbox
    - name: Amazon Bedrock
      each: [known.aws]
      when: ["${chosen=amazon-bedrock}", "${env.AWS_BEARER_TOKEN_BEDROCK}"]
      region: ["${env.AWS_REGION}", "${env.AWS_DEFAULT_REGION}", "${aws.region}", us-east-1]
      url: ["https://bedrock-runtime.${region}.amazonaws.com"]
      allow:
        - {methods: [POST], path: /model/**/invoke*}
        - {methods: [POST], path: /model/**/converse*}
      keys: [env.AWS_BEARER_TOKEN_BEDROCK]
      cloud: aws
    - name: "${id}"
      each: [models.providers, auth, known.keyed]
      url: ["${models.providers.${id}.baseUrl}"]
      defaultUrl: ${known.keyed.${id}.url}
      keys: ["auth.${id}.key", "models.providers.${id}.apiKey", "env.${known.keyed.${id}.key}"]
      billed: true
      headers: ["models.providers.${id}.headers"]
      copy: ["models.providers.${id}", "auth.${id}.type"]
