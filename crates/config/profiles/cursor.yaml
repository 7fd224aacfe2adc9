name: cursor
desc: Cursor Agent
binary: cursor-agent
image: ghcr.io/brig-sh/cursor:latest
unpublished: true
guestHome: /home/cursor
headless: true
mem: 4096
cpus: 4

hosts: ["*.cursor.sh"]

env:
  - name: CURSOR_API_KEY
    ref: env.CURSOR_API_KEY
    proxy: {hosts: [api2.cursor.sh], header: Authorization}
  - name: GH_TOKEN
    ref: env.GH_TOKEN
    proxy: {hosts: [github.com, api.github.com, uploads.github.com], header: Authorization}
