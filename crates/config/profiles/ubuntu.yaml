name: ubuntu
desc: Ubuntu root shell
kind: shell
binary: bash
image: docker.io/library/ubuntu:latest
guestHome: /root/work
mem: 2048
cpus: 2
hypervisor: hvi
network: isolated
genericBoot: true

env:
  - name: GH_TOKEN
    ref: env.GH_TOKEN
    proxy: {hosts: [github.com, api.github.com, uploads.github.com], header: Authorization}
