//! Pulls from Debian's registry, some of them through a front that breaks things.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use crate::support::images::{Requests, ask_registry, reply, serve_http};
use crate::support::{Started, World, eventually, serve_tcp};

const PULL: &str = "image pull localhost:5001/small";

fn with_registry() -> (World, Started) {
    let world = World::new();
    let registry = world.registry(5000, "");
    world.small_image("one");
    world.push("one", "localhost:5000/small", "");
    (world, registry)
}

fn count(requests: &Requests, with: &str) -> usize {
    requests.lock().unwrap().iter().filter(|request| request.to_lowercase().contains(with)).count()
}

fn images(world: &World) -> Vec<serde_json::Value> {
    world.brig("image ls --json").json()["data"].as_array().unwrap().clone()
}

/// Only the layer with the shell is this large.
fn is_layer(answer: &[u8]) -> bool {
    answer.len() > 100_000
}

#[test]
fn every_form_of_one_image_makes_one_disk() {
    let (world, _registry) = with_registry();
    world.push("one", "localhost:5000/docker", "--format v2s2");
    world.run("skopeo copy -q --dest-compress-format zstd oci:img:one oci:zstd:one").ok();
    world.run("skopeo copy -q --dest-tls-verify=false --preserve-digests oci:zstd:one docker://127.0.0.1:5000/zstd").ok();
    world.shell("grep -rq tar+zstd zstd; skopeo copy -q oci:img:one oci-archive:o.tar:one; skopeo copy -q oci:img:one docker-archive:d.tar:me/small:1; gzip -k d.tar").ok();
    let digest = world
        .run("skopeo inspect --tls-verify=false -f {{.Digest}} docker://localhost:5000/small")
        .ok();
    let by_digest = format!("localhost:5000/small@{}", digest.trim());
    for image in
        ["127.0.0.1:5000/zstd", &by_digest, "oci:zstd", "oci:./img/:one", "oci-archive:o.tar"]
    {
        world.brig("image prune").ok();
        let pulled = world.brig(&format!("image pull {image} --json")).json();
        world.brig("image pull localhost:5000/small").ok();
        assert!(
            images(&world).iter().all(|listed| listed["id"] == pulled["data"]["id"]),
            "{image}"
        );
        assert_eq!(world.shell("ls .cache/brig/images/*.squashfs | wc -l").ok(), "1\n");
    }
    for image in
        ["localhost:5000/docker", "docker-archive:d.tar", "docker-archive:d.tar.gz:me/small:1"]
    {
        world.brig("image prune").ok();
        world.brig(&format!("image pull {image}")).ok();
        assert_eq!(world.shell("sqfscat .cache/brig/images/*.squashfs tag").ok(), "one");
    }
}

#[test]
fn an_index_gives_the_image_for_this_cpu() {
    let (world, _registry) = with_registry();
    world.small_image("other");
    world.run("umoci config --image img:other --architecture s390x").ok();
    world.push("other", "localhost:5000/small:other", "");
    let ours = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    for (kind, format) in
        [("oci.image.index.v1", "oci"), ("docker.distribution.manifest.list.v2", "v2s2")]
    {
        let part = |tag: &str, architecture: &str| {
            world.push(
                tag,
                "localhost:5000/small:part",
                &format!("--format {format} --digestfile digest"),
            );
            let manifest = world
                .run("skopeo inspect --tls-verify=false --raw docker://localhost:5000/small:part")
                .ok();
            json!({"mediaType": "application/vnd.oci.image.manifest.v1+json", "digest": world.read("digest"), "size": manifest.len(), "platform": {"os": "linux", "architecture": architecture}})
        };
        let foreign = part("other", "s390x");
        let native = part("one", ours);
        let kind = format!("application/vnd.{kind}+json");
        for (tag, parts) in [("both", json!([foreign, native])), ("foreign", json!([foreign]))] {
            world.write(
                "index",
                json!({"schemaVersion": 2, "mediaType": kind, "manifests": parts}).to_string(),
            );
            world.run(&format!("curl -fsS -T index -H 'Content-Type: {kind}' localhost:5000/v2/small/manifests/{tag}")).ok();
        }
        let pulled = world.brig("image pull localhost:5000/small:both --json").json();
        assert_eq!(world.shell("sqfscat .cache/brig/images/*.squashfs tag").ok(), "one");
        assert_ne!(pulled["data"]["digest"], native["digest"], "a signature covers the index");
        world.brig("image pull localhost:5000/small:foreign").fails(1, "it offers: linux/s390x");
        world.brig("image prune").ok();
    }
    world.shell("find ../registry -name data -size +100k -exec truncate -s 100k {} +").ok();
    world.brig("image pull localhost:5000/small").fails(1, "has only part of blobs/");
    world.brig("image pull localhost:5000/small:other").fails(1, "not built for linux/");
    world
        .brig("image pull localhost:5000/small:nosuch")
        .fails(1, "has no image")
        .fails(1, "check its name and tag");
}

#[test]
fn the_program_that_makes_a_disk_is_confined() {
    let (world, _open) = with_registry();
    let attempt = format!(
        "#!/bin/sh\necho > {}/escaped\nexec /usr/bin/sqfstar \"$@\"\n",
        world.home.display()
    );
    world.script("../bin/sqfstar", &attempt);
    world.brig("image pull localhost:5000/small").ok();
    assert!(!world.path("escaped").exists());
}

#[test]
fn a_password_comes_from_dockers_config_or_its_helper() {
    let (world, _open) = with_registry();
    world.shell("htpasswd -Bbn me pass:word > users").ok();
    let _closed = world.registry(
        5001,
        "REGISTRY_AUTH=htpasswd REGISTRY_AUTH_HTPASSWD_REALM=r REGISTRY_AUTH_HTPASSWD_PATH=users",
    );
    world.brig(PULL).fails(1, "needs a login").fails(1, "docker login localhost:5001");
    let config = ".docker/config.json";
    world.write(
        config,
        r#"{"auths": {"localhost:5001": {"username": "me", "password": "marked"}}}"#,
    );
    assert!(!world.brig(PULL).fails(1, "refused your login").stderr.contains("marked"));
    world.write(config, r#"{"auths": "marked"}"#);
    assert!(
        !world.brig(PULL).fails(1, "config.json is damaged at line 1").stderr.contains("marked")
    );

    world.write(config, "{}");
    world.run("skopeo login --tls-verify=false --authfile other/config.json -u me -p pass:word localhost:5001").ok();
    world.write(
        "other/config.json",
        format!("\u{feff}{}", world.read("other/config.json").replace('\n', "\r\n")),
    );
    world.run(&format!("DOCKER_CONFIG=other brig {PULL}")).ok();

    world.write(
        config,
        r#"{"credsStore": "absent", "credHelpers": {"http://localhost:5001/v2/": "mine"}}"#,
    );
    world.brig(PULL).fails(1, "docker-credential-mine is not on PATH");
    world.brig("image pull localhost:5000/small").ok();
    let helper = r#"#!/bin/sh
[ "$1 $(cat)" = "get localhost:5001" ] && echo '{"Username": "me", "Secret": "pass:word"}'"#;
    world.script(world.top.join("bin/docker-credential-mine"), helper);
    world.brig(PULL).ok();
}

#[test]
fn a_registrys_token_does_not_follow_a_redirect() {
    let (world, _open) = with_registry();
    let token = world.shell(r#"
        openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=issuer -keyout issuer.key -out issuer.crt 2>/dev/null
        encode() { basenc --base64url -w0 | tr -d =; }
        head=$(printf '{"alg":"RS256","x5c":["%s"]}' "$(openssl x509 -in issuer.crt -outform der | base64 -w0)" | encode)
        claims=$(printf '{"iss":"i","aud":"s","exp":99999999999,"access":[{"type":"repository","name":"small","actions":["pull"]}]}' | encode)
        printf %s "$head.$claims.$(printf %s "$head.$claims" | openssl dgst -sha256 -sign issuer.key | encode)""#).ok();
    let settings =
        ["REALM=http://localhost:5003/token", "SERVICE=s", "ISSUER=i", "ROOTCERTBUNDLE=issuer.crt"];
    let _closed = world.registry(
        5002,
        &settings.map(|setting| format!("REGISTRY_AUTH_TOKEN_{setting}")).join(" "),
    );
    serve_http("127.0.0.1:5003", move |request| {
        // The first is me:pass.
        let known = ["Basic bWU6cGFzcw==", "refresh_token=long-lived"]
            .iter()
            .any(|login| request.contains(login));
        match known && request.contains("service=s&scope=repository%3Asmall%3Apull") {
            true => reply("200 OK", &json!({"access_token": token}).to_string()),
            false => reply("401 Unauthorized", ""),
        }
    });
    let storage = serve_http("127.0.0.1:5004", |request| ask_registry(5000, request));
    serve_http("127.0.0.1:5001", |request| {
        match request.split(' ').nth(1).filter(|path| path.contains("/blobs/")) {
            Some(path) => reply(&format!("307 Moved\r\nLocation: http://localhost:5004{path}"), ""),
            None => ask_registry(5002, request),
        }
    });
    world.brig(PULL).fails(1, "needs a login");
    for login in [json!({"auth": "bWU6cGFzcw=="}), json!({"identitytoken": "long-lived"})] {
        world.write(".docker/config.json", json!({"auths": {"localhost:5001": login}}).to_string());
        world.brig(PULL).ok();
    }
    assert!(count(&storage, "/blobs/") >= 3 && count(&storage, "authorization") == 0);
}

#[test]
fn a_pull_keeps_to_the_hosts_network_settings() {
    let (world, _plain) = with_registry();
    let _secure = world.registry(443, world.certificates("DNS:registry.test"));
    world
        .brig("image pull registry.test/small")
        .fails(1, "cannot reach registry.test")
        .fails(1, "--image host");

    // Only the proxy knows the name.
    serve_tcp("127.0.0.1:3128", |mut client| {
        let head: Vec<_> = BufReader::new(&client)
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .collect();
        assert!(
            head[0].starts_with("CONNECT registry.test:443")
                && head.concat().contains("Basic bWU6cEA=")
        );
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        let server = TcpStream::connect("127.0.0.1:443").unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &server, &mut &client));
            let _ = io::copy(&mut &client, &mut &server);
        });
    });
    let pull = "HTTPS_PROXY=http://me:p%40@localhost:3128 brig image pull registry.test/small";
    world.run(pull).fails(1, "SSL_CERT_FILE");
    world.run(&format!("SSL_CERT_FILE=ca.crt {pull}")).ok();
    world.run(&format!("NO_PROXY=.test SSL_CERT_FILE=ca.crt {pull}")).fails(1, "cannot reach");

    world.hosts("127.0.0.1 registry.test");
    world.write(".docker/certs.d/registry.test/ca.crt", world.read("ca.crt"));
    world.brig("image pull registry.test/small").ok();
    world.brig("image pull registry.test:5000/small").fails(1, "plain HTTP is for loopback only");
}

#[test]
fn a_bad_answer_is_retried_or_named_and_never_kept() {
    let (world, _registry) = with_registry();
    let fault = Arc::new(AtomicUsize::new(0));
    let asked = AtomicUsize::new(0);
    let chosen = Arc::clone(&fault);
    let requests = serve_http("127.0.0.1:5001", move |request| {
        let mut answer = ask_registry(5000, request);
        let last = answer.len() - 1;
        match chosen.load(Ordering::Relaxed) {
            0 => return reply("429 Slow Down\r\nRetry-After: 3600", ""),
            1 => return reply("200 OK", &" ".repeat(5 << 20)),
            2 if is_layer(&answer) => answer[last] ^= 1,
            3 if is_layer(&answer) => {
                answer.truncate(answer.windows(4).position(|at| at == b"\r\n\r\n").unwrap() + 4)
            }
            4 if request.contains("manifests/sha256") => answer[last] = b' ',
            5 if asked.fetch_add(1, Ordering::Relaxed) < 2 => return reply("503 Busy", ""),
            5 if is_layer(&answer) => answer.truncate(300_000),
            _ => {}
        }
        answer
    });
    for (number, said) in [
        "limiting the rate",
        "over the limit",
        "does not match that digest",
        "cannot read the layer",
    ]
    .iter()
    .enumerate()
    {
        fault.store(number, Ordering::Relaxed);
        world.brig(PULL).fails(1, said);
        assert_eq!(images(&world).len(), 0);
    }
    fault.store(4, Ordering::Relaxed);
    let digest = world
        .run("skopeo inspect --tls-verify=false -f {{.Digest}} docker://localhost:5000/small")
        .ok();
    world.brig(&format!("{PULL}@{digest}")).fails(1, "does not match that digest");

    fault.store(5, Ordering::Relaxed);
    world.brig(PULL).ok();
    assert!(count(&requests, "range: bytes=") >= 2);
    world.shell("sqfscat .cache/brig/images/*.squashfs bin/busybox | cmp - /bin/busybox").ok();
}

#[test]
fn pulls_share_only_a_sound_download() {
    let (world, _registry) = with_registry();
    let stall = Arc::new(AtomicUsize::new(1));
    let requests = serve_http("127.0.0.1:5001", move |request| {
        let answer = ask_registry(5000, request);
        if is_layer(&answer) && stall.swap(0, Ordering::Relaxed) == 1 {
            std::thread::sleep(crate::support::DEADLINE);
        }
        answer
    });
    // The second layer arrives while the first is held up.
    let pulling = world.start(&format!("brig {PULL}"));
    let partial = ".cache/brig/images/work/*/";
    eventually("the second layer", || {
        (world.shell(&format!("test -s {partial}1-*")).status == 0).then_some(())
    });
    drop(pulling);
    assert_eq!(images(&world).len(), 0);
    world.shell(&format!("for f in {partial}[01]-*; do echo forged > $f; done")).ok();
    world.brig(PULL).ok();

    world.brig("image prune").ok();
    requests.lock().unwrap().clear();
    let said = world.shell(&format!("for n in 1 2 3 4; do brig {PULL} & done; wait")).ok();
    assert_eq!(said.matches("pulled").count(), 4);
    let layer = world.run("skopeo inspect -f '{{index .Layers 0}}' oci:img:one").ok();
    assert_eq!(count(&requests, layer.trim()), 1);
}

#[test]
fn a_new_version_fetches_only_its_new_layers_until_they_are_pruned() {
    let (world, _registry) = with_registry();
    let requests = serve_http("127.0.0.1:5001", |request| ask_registry(5000, request));
    let shell = world.run("skopeo inspect -f '{{index .Layers 0}}' oci:img:one").ok();
    let fetches_after = |version: &str| {
        world.layer("tag.tar", &[crate::support::images::file("tag", version)]);
        world.image(version, "shell.tar tag.tar");
        world.push(version, "localhost:5000/small", "");
        world.brig(PULL).ok();
        count(&requests, shell.trim())
    };
    assert_eq!(["two", "three"].map(fetches_after), [1, 1]);
    world
        .shell("for layer in .cache/brig/images/layers/*/*; do printf damage 1<> $layer; done")
        .ok();
    assert_eq!(["four", "five"].map(fetches_after), [2, 2]);
    world.brig("image prune").succeeds_with("of downloaded layers");
    assert_eq!(fetches_after("six"), 3);
}

#[test]
fn a_full_disk_is_named_and_leaves_no_image() {
    let (world, _registry) = with_registry();
    let cache = world.mkdir(".cache");
    // Too small for the download, then for the disk.
    for size in [c"size=500k", c"size=1500k"] {
        rustix::mount::mount("tmpfs", &cache, "tmpfs", rustix::mount::MountFlags::empty(), size)
            .unwrap();
        world
            .brig("image pull localhost:5000/small")
            .fails(1, "No space left")
            .fails(1, "brig image prune");
        assert_eq!(images(&world).len(), 0);
        world.brig("image prune").ok();
        assert_eq!(world.shell("find .cache -type f -size +0").ok(), "");
        rustix::mount::unmount(&cache, rustix::mount::UnmountFlags::DETACH).unwrap();
    }
}
