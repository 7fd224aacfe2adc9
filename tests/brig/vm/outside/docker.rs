//! `--docker`, with Debian's engine as the host's own.

use std::io::Read;
use std::net::TcpStream;

use crate::support::images::file;
use crate::support::{REMOTE_ADDRESS, World, asset};

const COMPOSE: &str = r#"
services:
  web:
    image: registry.test:5000/box
    command: [sh, -c, "httpd -f -h /site"]
    volumes: ["./site:/site:ro"]
    ports: ["8080:80"]
    stop_grace_period: 0s
  client:
    image: built
    depends_on: [web]
    command: [sh, -c, "until wget -qO- web; do sleep 1; done; cat /made; wget -qO- other.test:5000 || echo refused"]
"#;

/// A machine with Docker in its `/usr/local`.
pub fn with_engine() -> World {
    let world = World::new().with_kernel();
    world
        .shell(&format!(
            "mkdir -p local/bin local/sbin; cd {}; cp bin/containerd bin/containerd-shim-runc-v2 bin/docker bin/runc ~/local/bin
            cp sbin/dockerd sbin/docker-proxy ~/local/sbin; cp -L {} ~/local/bin",
            asset("docker/usr").display(),
            asset("docker-compose/bin/docker-compose").display(),
        ))
        .ok();
    world.cover("/usr/local", "local");
    world
}

#[test]
fn compose_runs_two_services_under_the_sandboxs_policy() {
    let mut world = with_engine();
    let tls = world.certificates("DNS:registry.test");
    world.hosts(&format!("{REMOTE_ADDRESS} registry.test other.test"));
    world.set("SSL_CERT_FILE", "ca.crt");
    world.small_image("box");
    world.layer("users.tar", &[file("etc/passwd", "root:x:0:0::/:/bin/sh\n")]);
    world.run("umoci raw add-layer --image img:box users.tar").ok();
    let _registry = world.remote(|| world.registry(5000, tls));
    world.push("box", "registry.test:5000/box", "");
    world.write(".config/brig/policies/only.yaml", "apiVersion: brig.sh/v1alpha1\nname: only\negress:\n  default: deny\n  allow: [{host: registry.test}]\n");
    world.brig("policy attach only host").ok();
    world.write("demo/site/index.html", "from the project\n");
    world.write("demo/compose.yaml", COMPOSE);
    world.write("demo/build/Dockerfile", "FROM registry.test:5000/box\nRUN grep -c BEGIN $NODE_EXTRA_CA_CERTS > /dev/null && echo trusted > /made\n");

    world.brig("run --docker --guest-dir deps host demo -d --publish 8080").ok();
    assert_eq!(world.guest("pgrep -c dockerd || true").ok(), "0\n");
    let ran = world.guest(
        "docker info -f '{{.Driver}}'; docker build -q -t built build >&2
        docker-compose --progress quiet run -T client; docker run --rm built sh -c 'cat $SSL_CERT_FILE' > bundle",
    );
    assert_eq!(
        ran.succeeds_with("other.test").stdout,
        "overlay2\nfrom the project\ntrusted\nrefused\n"
    );
    assert!(world.read("demo/bundle").contains(&world.read("ca.crt")));
    let mut page = String::new();
    let mut web = TcpStream::connect("127.0.0.1:8080").unwrap();
    std::io::Write::write_all(&mut web, b"GET / HTTP/1.0\r\n\r\n").unwrap();
    web.read_to_string(&mut page).unwrap();
    assert!(page.ends_with("from the project\n"), "{page}");

    // A container is the first to touch a directory of the guest's own, and replaces it.
    let inside = "cd /app; touch deps/old; rm -r deps; mkdir deps; echo made > deps/new";
    assert_eq!(
        world
            .guest(&format!("docker run --rm -v $PWD:/app built sh -ec '{inside}'; cat deps/*"))
            .ok(),
        "made\n"
    );
    assert!(!world.path("demo/deps").exists());

    world.brig("stop host").ok();
    assert_eq!(world.guest("docker images --format '{{.Repository}}' built").ok(), "built\n");
}

#[test]
fn with_no_engine_the_error_says_how_to_get_one() {
    let world = World::new().with_kernel();
    world.debian_image("");
    world
        .brig("run --docker host demo --image oci:img:base -d")
        .succeeds_with("apt-get install docker.io");
    let ask = "curl -s --unix-socket /var/run/docker.sock http://docker/info";
    assert!(world.guest(ask).ok().contains("apt-get install docker.io"));
    world
        .brig("sh --no-docker host test ! -e /run/docker.sock")
        .succeeds_with("its --docker has changed");
    // After the ref it is the command's, as it was before there was such a flag.
    assert_eq!(world.brig("sh host echo --docker").ok(), "--docker\n");
}
