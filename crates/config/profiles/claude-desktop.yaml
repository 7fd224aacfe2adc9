name: claude-desktop
desc: Claude Desktop (Anthropic)
kind: gui
guiTitle: Claude Desktop
image: ghcr.io/nofireai/urunc-claude-desktop:aarch64
guestHome: /home/claude
mem: 6144
cpus: 4
network: shared
reserved: true

env:
  - name: GH_TOKEN
    refs: [env.GH_TOKEN, secrets.gh-token]
    proxy: {hosts: [github.com, api.github.com, uploads.github.com], header: Authorization}

# Paid keys that would bill the account without a word. BRIG_ALLOW_DENIED=1 lets them in.
deny: [ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN]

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
staleCredentialFiles: [.claude/.credentials.json]

# The login stays in memory. All else is kept in the guest home.
volumes:
  - {kind: tmpfs, path: .claude, size: 512m, keep: true}
  - {kind: hostmount, path: .claude/settings.json, file: true}
  - {kind: hostmount, path: .claude/CLAUDE.md, file: true}
  - {kind: hostmount, path: .claude/history.jsonl, file: true}
  - {kind: hostmount, path: .claude/sessions}
  - {kind: hostmount, path: .claude/projects}
  - {kind: hostmount, path: .claude/plugins}
