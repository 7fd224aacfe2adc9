use std::io::Write;

use serde_json::json;

use super::agents::with_agents;
use crate::support::{REMOTE_ADDRESS, Started, World, eventually};

const TOKEN: &str = "real-token-0123456789";
const PLACEHOLDER: &str = "brig-proxied-TOKEN";
const STARS: &str = "*********************";
const PROFILE: &str = "kind: shell\nproxySecrets: true
env: [{name: TOKEN, ref: env.TOKEN, proxy: {hosts: [api.test, wrong.test], header: Authorization}}, {name: OTHER, ref: env.OTHER}]\n";

/// Notes each request's `Authorization` and `X-Other` in `~/seen`, and echoes the first as the path says.
const SERVER: &str = r#"
    const fs = require('fs'), zlib = require('zlib');
    const tls = { key: fs.readFileSync('server.key'), cert: fs.readFileSync('server.crt'), allowHTTP1: true };
    let issued = 0;
    require('http2').createSecureServer(tls, (request, reply) => {
      const said = request.headers.authorization ?? '', path = request.url.slice(1);
      fs.appendFileSync('seen', `${request.httpVersion} ${said} ${request.headers['x-other'] ?? ''}\n`);
      reply.setHeader('x-echo', said);
      const pack = { gzip: zlib.gzipSync, deflate: zlib.deflateSync, br: zlib.brotliCompressSync }[path];
      if (pack) return reply.setHeader('content-encoding', path), reply.end(pack(said + '\n'));
      if (path == 'events') return reply.write(`data: ${said}\n\n`);
      if (path == 'token') return request.on('data', body => {
        if (JSON.parse(body).refresh_token != `refresh-${issued}`) return reply.statusCode = 400, reply.end();
        issued++;
        reply.end(JSON.stringify({ access_token: `access-token-${issued}`, refresh_token: `refresh-${issued}`, expires_in: issued == 1 ? 320 : 9999 }));
      });
      reply.write(said.slice(0, 12));
      setTimeout(() => reply.end(said.slice(12) + '\n'), 100);
    }).on('upgrade', (request, socket) => {
      const said = request.headers.authorization;
      socket.on('error', () => {}).write('HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n');
      socket.once('data', () => socket.write(Buffer.from(`\x01\x0c${said.slice(0, 12)}\x80${String.fromCharCode(said.length - 12)}${said.slice(12)}`, 'latin1')));
    }).listen(443, () => console.log());
"#;

fn with_server() -> (World, Started) {
    let mut world = with_agents();
    world.certificates("DNS:api.test,DNS:other.test");
    world.hosts(&format!("{REMOTE_ADDRESS} api.test other.test wrong.test"));
    world.write("server.js", SERVER);
    let mut server = world.remote(|| world.start("node server.js"));
    server.first_line();
    world.set("SSL_CERT_FILE", "ca.crt");
    (world, server)
}

#[test]
fn a_value_goes_only_to_its_host() {
    let (mut world, _server) = with_server();
    world.profile("box", PROFILE);
    world.set("TOKEN", TOKEN);
    let ran = world
        .run("OTHER=x brig run box demo -c 'echo $TOKEN $OTHER'")
        .succeeds_with("not forwarding OTHER");
    assert_eq!(ran.stdout, format!("{PLACEHOLDER}\n"));
    assert!(
        world.brig("plan box").ok().contains("proxied to api.test, wrong.test in Authorization")
    );
    let curl = |words: &str| {
        world.write("seen", "");
        let said = world
            .inside(
                "box",
                &format!(
                    "curl -sS -H \"Authorization: Bearer $TOKEN\" -H \"X-Other: $TOKEN\" {words}"
                ),
            )
            .ok();
        (said, world.read("seen"))
    };
    let masked = format!("Bearer {STARS}\n");
    let sent = format!(" Bearer {TOKEN} {PLACEHOLDER}\n");
    assert_eq!(curl("https://api.test/"), (masked.clone(), format!("2.0{sent}")));
    assert_eq!(
        curl("--http1.1 https://api.test/{gzip,deflate,split}"),
        (masked.repeat(3), format!("1.1{sent}").repeat(3))
    );
    assert!(curl("-i https://API.test./").0.contains(&format!("x-echo: Bearer {STARS}")));
    assert_eq!(curl("https://other.test/").1, format!("2.0 Bearer {PLACEHOLDER} {PLACEHOLDER}\n"));
    assert!(curl("https://api.test/br").0.contains("an encoding that cannot be checked"));
    for (words, why) in [
        ("-H 'Host: other.test' https://api.test/", "is not the connection's TLS name"),
        ("-X TRACE https://api.test/", "TRACE"),
        ("https://wrong.test/", "not trusted"),
    ] {
        let (said, seen) = curl(words);
        assert!(said.contains(why) && seen.is_empty(), "{words}: {said}");
    }
    assert!(world.brig("logs --gateway box").ok().contains("proxy refused wrong.test"));

    let basic = world.inside("box", "curl -sS -u me:$TOKEN https://api.test/").ok();
    assert_eq!(basic, format!("Basic bWU6{}\n", "*".repeat(28)));
    let mut events = world
        .start("brig sh box -c 'curl -sN -H \"Authorization: $TOKEN\" https://api.test/events'");
    assert_eq!(events.first_line(), format!("data: {STARS}"));
    world.write("demo/socket.py", format!(r#"import socket, ssl
link = ssl.create_default_context().wrap_socket(socket.create_connection(("api.test", 443)), server_hostname="api.test")
link.send(b"GET / HTTP/1.1\r\nHost: api.test\r\nConnection: upgrade\r\nUpgrade: websocket\r\nAuthorization: {PLACEHOLDER}\r\n\r\n")
link.recv(999); link.send(b"\x81\x80mask"); print(link.recv(999))"#));
    assert_eq!(
        world.inside("box", "/usr/bin/python3 -I socket.py").ok(),
        format!("b'\\x81\\x15{STARS}'\n")
    );

    world.policy("closed", "default: deny");
    world.brig("policy attach closed box").ok();
    world.inside("box", "curl -sS https://api.test/").fails(6, "");
    assert_eq!(
        world
            .brig("sh box --no-proxy-secrets printenv TOKEN")
            .succeeds_with("restarting")
            .stdout
            .trim(),
        TOKEN
    );
}

#[test]
fn a_credential_is_added_only_to_the_requests_that_its_rules_allow() {
    let (mut world, _server) = with_server();
    let rules = "allow: [{methods: [get, POST], path: /repos/me/app/**}]";
    let profile = |rules: &str| {
        PROFILE
            .replace("proxySecrets: true", "")
            .replace("Authorization", &format!("Authorization, {rules}"))
    };
    world.profile("box", &profile("allow: "));
    world.brig("plan box").fails(3, "allow is empty");
    world.profile("box", &profile(rules));
    world.set("TOKEN", TOKEN);
    assert!(world.brig("plan box").ok().contains("only for GET|POST /repos/me/app/**"));
    let app = "https://api.test/repos/me/app";
    let curl = |words: &str| {
        format!(
            "curl -sS --path-as-is -w '%{{http_code}}\\n' -H \"Authorization: $TOKEN\" {words}\n"
        )
    };
    let refused = [
        format!("-X DELETE {app}"),
        "https://api.test/repos/me/other".into(),
        format!("{app}/../other"),
        format!("--http1.1 {app}/..%2fother"),
        format!("-H 'X-HTTP-Method-Override: DELETE' {app}"),
        format!("-d _method=DELETE {app}"),
    ];
    let said =
        world.inside("box", &String::from_iter(refused.iter().map(|words| curl(words)))).ok();
    assert_eq!(
        said.matches("allows TOKEN only for GET|POST /repos/me/app/**").count(),
        5,
        "{said}"
    );
    assert_eq!(said.matches("\n403\n").count(), refused.len(), "{said}");
    assert!(!world.path("seen").exists());

    let script = curl(&format!("-d private=body {app}/issues?private=query"))
        + "curl -sS https://api.test/public";
    world.inside("box", &script).ok();
    assert_eq!(world.read("seen"), format!("2.0 {TOKEN} \n2.0  \n"));
    let report = world.brig("report box --all").ok();
    for line in
        ["POST api.test/repos/me/app/issues: 200", "DELETE api.test/repos/me/app: refused TOKEN"]
    {
        assert!(report.contains(line), "{report}");
    }
    let requests = &world.brig("report box --json").json()["data"]["credentials"][0]["requests"];
    assert_eq!((requests.as_array().unwrap().len(), &requests[0]["status"]), (7, &json!(403)));
    world.shell("grep -r private= .brig/sandboxes/*/vm/*.json*").fails(1, "");
    world
        .brig("sh box --no-proxy-secrets printenv TOKEN")
        .fails(1, "holds only under --proxy-secrets");
}

#[test]
fn a_token_host_gets_a_connection_that_no_other_reply_can_stall() {
    let (mut world, _server) = with_server();
    world.set("BRIG_SECRET_STORE", "file");
    world.profile("box", "binary: bash\nlogin: {secret: own, args: x, file: f, tokenUrl: 'https://other.test/token', proxy: {hosts: [api.test], header: Authorization}}\n");
    world.feed("brig secret create own", include_str!("../../formats/login.json")).ok();
    world.inside("box", "curl -sS https://api.test https://other.test").ok();
    assert_eq!(world.read("seen"), "2.0  \n1.1  \n");
}

mod slow {
    use super::*;

    #[test]
    fn a_login_is_refreshed_once_on_the_host_for_all_sandboxes() {
        let (mut world, _server) = with_server();
        world.set("BRIG_SECRET_STORE", "file");
        world.profile("box", "kind: shell\nproxySecrets: true\nsecrets: [login]\nvolumes: [{kind: tmpfs, path: .tool}]
files: [{ref: secrets.login, path: .tool/login, proxy: {hosts: [api.test], header: Authorization, refresh: {url: 'https://api.test/token', clientId: c}}}]\n");
        world.feed("brig secret create login", json!({"claudeAiOauth": {"accessToken": "old", "refreshToken": "refresh-0", "expiresAt": 1}, "other": "kept"}).to_string()).ok();
        let asking = |label: &str| {
            world.start(&format!("brig sh box@{label} -c 'cat ~/.tool/login; echo; while sleep 1; do curl -so /dev/null -H \"Authorization: brig-proxied-login\" -H \"X-Other: {label}\" https://api.test; done'"))
        };
        let mut attached = [asking("one"), asking("two")];
        for guest in &mut attached {
            let file = guest.first_line();
            assert!(
                file.contains("brig-proxied-login")
                    && !file.contains("refresh-1")
                    && !file.contains("kept"),
                "{file}"
            );
        }
        eventually("the second token", || {
            ["one", "two"]
                .iter()
                .all(|label| world.read("seen").contains(&format!("access-token-2 {label}")))
                .then_some(())
        });
        let stored = world.brig("secret read login").json();
        assert_eq!(
            (&stored["claudeAiOauth"]["refreshToken"], &stored["other"]),
            (&json!("refresh-2"), &json!("kept"))
        );
        assert_eq!(world.read("seen").lines().filter(|line| line.trim() == "1.1").count(), 2);
    }

    #[test]
    fn a_grant_follows_its_secret_and_its_binding_in_a_running_sandbox() {
        let (mut world, _server) = with_server();
        world.set("BRIG_SECRET_STORE", "file");
        let binding = |name: &str, source: &str| {
            format!(
                "- {{name: {name}, ref: {source}, proxy: {{hosts: [api.test], header: Authorization}}}}\n"
            )
        };
        let stored = binding("STORED", "secrets.key");
        let forwarded = binding("TOKEN", "env.TOKEN");
        let bind = |bindings: &str| {
            world.profile(
                "box",
                &format!("kind: shell\nproxySecrets: true\nsecrets: [key]\nenv:\n{bindings}"),
            )
        };
        bind(&format!("{stored}{forwarded}"));
        world.feed("brig secret create key", "first-value").ok();
        world.write("demo/socket.py", r#"import socket, ssl
link = ssl.create_default_context().wrap_socket(socket.create_connection(("api.test", 443)), server_hostname="api.test")
link.send(b"GET / HTTP/1.1\r\nHost: api.test\r\nConnection: upgrade\r\nUpgrade: websocket\r\nAuthorization: brig-proxied-STORED\r\n\r\n")
print(link.recv(999)[:12], flush=True); link.recv(1)"#);
        // One command throughout, since a new one would bring its own grants.
        let script = "while read; do for key in $STORED $TOKEN; do curl -so /dev/null -H \"Authorization: $key\" https://api.test; done; done";
        let mut agent = world.start(&format!("TOKEN=from-shell brig run box demo -c '{script}'"));
        let mut sent = || {
            world.write("seen", "");
            agent.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
            let seen = eventually("both requests", || {
                Some(world.read("seen")).filter(|seen| seen.lines().count() == 2)
            });
            seen.split_whitespace().filter(|word| *word != "2.0").collect::<Vec<_>>().join(" ")
        };
        assert_eq!(sent(), "first-value from-shell");
        let mut socket = world.start("brig sh box /usr/bin/python3 -I socket.py");
        assert!(socket.first_line().contains("101"));
        world
            .feed("brig secret update key", "second-value")
            .succeeds_with("STORED is renewed in box");
        world.run("BRIG_SECRET_STORE= brig sh box true").fails(6, "key");
        assert_eq!(sent(), "second-value from-shell");
        assert!(socket.0.try_wait().unwrap().is_none());

        world.brig("secret delete key -y").succeeds_with("STORED is withdrawn from box");
        assert_eq!(sent(), "brig-proxied-STORED from-shell");
        assert_eq!(socket.status(), 0);
        world.feed("brig secret create key", "third-value").ok();
        assert_eq!(sent(), "third-value from-shell");

        // As for a sandbox that the last release booted.
        let ledger = ".brig/sandboxes/brig-box/credentials.json";
        let kept = world.read(ledger);
        assert!(!kept.contains("-value") && !kept.contains("from-shell"), "{kept}");
        world.shell(&format!("rm {ledger}; brig secret delete key -y")).ok();
        assert_eq!(sent(), "brig-proxied-STORED from-shell");
        world.write(ledger, kept);
        world.feed("brig secret create key", "fourth-value").ok();

        bind(&stored);
        world.brig("sh box true").succeeds_with("TOKEN is withdrawn from box");
        assert_eq!(sent(), "fourth-value brig-proxied-TOKEN");
        world.shell("sed s/api.test/other.test/ .config/brig/box.yaml | brig agent import -").ok();
        assert_eq!(sent(), "brig-proxied-STORED brig-proxied-TOKEN");
    }
}

mod outside {
    use super::*;

    #[test]
    fn git_pushes_through_the_proxy() {
        let mut world = World::new().with_kernel();
        world.certificates_beside_all_roots("DNS:host.brig.internal");
        world.shell("git init -q --bare remote/repo.git; git init -q -b main demo; git -C demo -c user.name=a -c user.email=a@b.test commit -q --allow-empty -m made").ok();
        let (_server, port) = world.stand_in(
            "git_server.py",
            &["remote", "server.crt", "server.key", &format!("me:{TOKEN}")],
        );
        world.profile("box", &PROFILE.replace("api.test", "host.brig.internal"));
        world.set("TOKEN", TOKEN);
        let push = format!(
            "brig run box demo --host-port {port} -c 'git push -q https://me:$TOKEN@host.brig.internal:{port}/repo.git main'"
        );
        world.run(&push).fails(128, "502");
        world.brig("stop box").ok();
        world.run(&format!("SSL_CERT_FILE=ca.crt {push}")).ok();
        assert_eq!(world.shell("git -C remote/repo.git log --format=%s main").ok(), "made\n");
    }
}
