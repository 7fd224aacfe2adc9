//! Debian's docker.io and gVisor's runsc, inside one of our own guests.

use crate::support::{World, asset};

#[test]
fn brig_drives_the_real_docker() {
    let world = World::new().with_kernel();
    world
        .shell(&format!(
            "cp $(command -v brig) demo/; cp -r {}/usr demo/docker",
            asset("docker").display()
        ))
        .ok();
    world.write("demo/config/brig/box.yaml", "name: box\nbinary: sh\nimage: box\nguestHome: /root\nmem: 256\ncpus: 1
secrets: [login]\nenv: [{name: LOGIN, ref: secrets.login}]\nfiles: [{ref: secrets.login, path: .tool/login}]\nvolumes: [{kind: tmpfs, path: .tool}]\n");
    world.script("demo/inner", r#"#!/bin/bash -e
        export PATH=$PWD:$PWD/docker/bin:$PWD/docker/sbin:$PATH XDG_CONFIG_HOME=$PWD/config HOME=/tmp/home
        export BRIG_RUNTIME=docker BRIG_CONTAINERD_RUNTIME=runsc BRIG_SECRET_STORE=file BRIG_READY_TIMEOUT=200
        mkdir -p /tmp/home/project /tmp/image/bin; cd
        modprobe -a bridge veth
        echo '{"runtimes": {"runsc": {"path": "runsc", "runtimeArgs": ["--ignore-cgroups"]}}}' > daemon.json
        # dockerd gives a containerd of its own 15 seconds to start, which emulation can take.
        printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n' > containerd.toml
        containerd -l warn -c containerd.toml --root /tmp/containerd -a /run/c.sock &> /dev/console &
        cp /bin/busybox /tmp/image/bin
        for tool in sh true cat sleep stat mkdir dirname chown chmod rm dmesg; do ln -s busybox /tmp/image/bin/$tool; done
        listening() { until [ -S $1 ]; do sleep 1; kill -0 $!; done; }
        listening /run/c.sock
        dockerd -l warn --containerd /run/c.sock --config-file daemon.json --iptables=false --data-root /tmp/docker --storage-driver vfs &> /dev/console &
        listening /run/docker.sock
        tar -C /tmp/image -c . | docker import - box > /dev/null
        printf hush | brig secret create login > /dev/null
        brig -q run box project --publish 8080:80 -- -c 'dmesg | cat > proof; echo $LOGIN $PWD; cat ~/.tool/login; echo; exit 9' || echo $?
        grep -o -m1 gVisor project/proof
        docker inspect -f '{{.HostConfig.NetworkMode}} {{.HostConfig.PortBindings}}' brig-box
        brig ls | grep -o ' Up '
        brig rm --all -y > /dev/null
        docker ps -aq; docker network ls -q -f name=brig; ls .brig/homes"#);
    assert_eq!(
        world.brig("run host demo ./inner").ok(),
        "hush /work/project\nhush\n9\ngVisor\nbrig-box map[80/tcp:[{127.0.0.1 8080}]]\n Up \n"
    );
}
