name: host
desc: Root shell with this machine's own tools
kind: shell
binary: bash
image: host
guestHome: /root
mem: 2048
cpus: 2
network: isolated

env:
  - name: GH_TOKEN
    ref: env.GH_TOKEN
    proxy: {hosts: [github.com, api.github.com, uploads.github.com], header: Authorization}
