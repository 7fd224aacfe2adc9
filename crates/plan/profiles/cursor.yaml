name: cursor
desc: Cursor Agent
binary: cursor-agent
image: ghcr.io/brig-sh/cursor:latest
unpublished: true
guestHome: /home/cursor
headless: true
mem: 4096
cpus: 4

env:
  - name: CURSOR_API_KEY
    ref: env.CURSOR_API_KEY
  - name: GH_TOKEN
    ref: env.GH_TOKEN
