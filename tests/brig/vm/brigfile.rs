//! A Brigfile's target, once it is approved.

use std::fs;

use serde_json::{Value, json};

use super::agents::{CLAUDE_HOSTS, provider_beside, store_claude_login, with_agents};
use crate::support::images::serve_http;
use crate::support::{World, asset, eventually};

#[test]
fn only_the_agent_needs_the_services_to_be_ready() {
    let world = World::new().with_kernel();
    world.brigfile(
        "demo",
        "args: [-c, cat /run/first /run/second]
env: {WORD: up}
services:
  slow: {run: 'sleep 1; echo $WORD$GH_TOKEN > /run/first; echo serving; exec sleep 999', ready: test -s /run/first}
  after: {run: 'cat /run/first needed > /run/draft; mv /run/draft /run/second', ready: test -s /run/second}",
    );
    let digest = world.approval("demo", "--target dev");
    let failed = world
        .in_demo(&format!("GH_TOKEN=mine brig run --approve {digest}"))
        .fails(1, "the service after is not ready");
    assert!(
        failed.stdout.is_empty() && failed.stderr.contains("needed: No such file"),
        "{failed:?}"
    );
    world
        .in_demo("brig sh --target dev touch needed")
        .succeeds_with("the service after is not ready");
    assert_eq!(world.in_demo("brig run").ok(), "up\nup\n");
    assert_eq!(world.in_demo("brig logs --target dev | grep -c '^slow | serving'").ok(), "1\n");

    world.brigfile("other", "services: {typo: {run: nosuch}}");
    world.start_target("other", "").fails(1, "nosuch: not found");
    world.shell("cd other; brig rm --target dev").ok();

    // A ref runs what was approved, whatever the project has now.
    world.write("demo/Brigfile", "broken");
    let listed = world.brig("ls --json").json()["data"]["sandboxes"][0].clone();
    assert_eq!(
        (&listed["target"], &listed["project"]),
        (&json!("dev"), &json!(world.path("demo")))
    );
    world.in_demo("brig stop --target dev").ok();
    assert_eq!(world.brig(&format!("run --idle-stop 1s {}", listed["ref"])).ok(), "up\nup\n");
    eventually("it to be idle beside its service", || {
        world.processes("qemu-system").is_empty().then_some(())
    });
    world.in_demo("brig rm --target dev").ok();
    assert_eq!(
        world.shell("find .brig/approvals .brig/homes .brig/sandboxes -mindepth 1").ok(),
        ""
    );
}

const SHOP: &str = r#"apiVersion: brig.sh/v1alpha1
defaultTarget: dev
profiles:
  claude: {from: builtin:claude-code}
policies:
  work:
    inline:
      egress: {default: deny, allow: [{host: packages.test}, {host: api.anthropic.com}]}
targets:
  dev:
    profile: claude
    policies: [work]
    args: [-p, run the tests, --dangerously-skip-permissions]
    env: {PGUSER: postgres, PGHOST: 127.0.0.1, PGPORT: 6543}
    guestDirs: [node_modules]
    publish: [3000]
    setup:
      - run: apt-get update && apt-get install -y shop-database
      - run: npm ci --no-audit
        inputs: [package.json, package-lock.json]
    services:
      db: {run: pg_ctlcluster --foreground $(ls /usr/lib/postgresql) shop start, ready: pg_isready}
      web: {run: node server.js, ready: curl -s localhost:3000}
"#;
const SERVER: &str = "const pool = new (require('pg').Pool)();
require('http').createServer(async (_, reply) => reply.end((await pool.query('select 6 * 7 as n')).rows[0].n + '')).listen(3000);";
const TEST: &str = "fetch('http://localhost:3000').then(reply => reply.text()).then(text => console.log('the answer is', text));";

/// Serves `pg` with what it needs, and a package that makes a cluster of this machine's PostgreSQL.
fn serve_packages(world: &World) {
    let mut lock: Value =
        serde_json::from_slice(&fs::read(asset("pg/package-lock.json")).unwrap()).unwrap();
    world.mkdir("served");
    for (path, package) in lock["packages"].as_object_mut().unwrap().iter_mut().skip(1) {
        let name = path.rsplit('/').next().unwrap();
        world
            .run(&format!(
                "tar -czf served/{name}.tgz -C {} {name}",
                asset("pg/node_modules").display()
            ))
            .ok();
        package["resolved"] = format!("http://packages.test/{name}.tgz").into();
        package.as_object_mut().unwrap().remove("integrity");
    }
    world.write("origin/package-lock.json", lock.to_string());
    world.write(
        "origin/package.json",
        json!({"dependencies": lock["packages"][""]["dependencies"]}).to_string(),
    );

    world.write("deb/DEBIAN/control", "Package: shop-database\nVersion: 1\nArchitecture: all\nMaintainer: none\nDepends: postgresql\nDescription: none\n");
    world.script(
        "deb/DEBIAN/postinst",
        "#!/bin/sh -e\npg_createcluster -p 6543 $(ls /usr/lib/postgresql) shop -- -A trust -N\n",
    );
    world.shell("cd served; dpkg-deb --root-owner-group -b ../deb db.deb; cp ../deb/DEBIAN/control Packages
        printf 'Filename: db.deb\\nSize: %s\\nSHA256: %s\\n' $(stat -c %s db.deb) $(sha256sum < db.deb | cut -c-64) >> Packages").ok();
    world.write("apt/sources.list", "deb [trusted=yes] http://packages.test/ ./\n");
    world.cover("/etc/apt", "apt");
    world.cover("/var/lib/apt/lists", world.mkdir("lists"));
}

mod outside {
    use super::*;

    #[test]
    fn only_an_approved_brigfile_boots() {
        let mut world = with_agents();
        serve_packages(&world);
        let task = "node test.js > result; echo '    mounts: [~/.ssh]' >> Brigfile";
        let served = world.path("served");
        let answer = move |request: &str| {
            let name = request.split(' ').nth(1).and_then(|path| path.rsplit('/').next()).unwrap();
            let (status, body) =
                fs::read(served.join(name)).map_or((404, Vec::new()), |body| (200, body));
            [
                format!(
                    "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                )
                .into(),
                body,
            ]
            .concat()
        };
        let hosts = [&CLAUDE_HOSTS[..], &["packages.test"]].concat();
        let _servers =
            provider_beside(&mut world, &hosts, task, || drop(serve_http("0.0.0.0:80", answer)));
        store_claude_login(&mut world, &["user:inference"]);
        for (name, text) in [("Brigfile", SHOP), ("server.js", SERVER), ("test.js", TEST)] {
            world.write(format!("origin/{name}"), text);
        }
        world.shell("mkdir .ssh; cd origin; git init -q; git add .; git -c user.name=a -c user.email=a@example.com commit -qm first; git clone -q . ../shop").ok();

        let mut terminal = world.terminal("sh -c 'cd shop; brig run; echo status $?'");
        terminal
            .expect("have your secret claude-credentials sent to api.anthropic.com")
            .expect("approve this run?")
            .send("y\n");
        terminal.expect("DONE").expect("Brigfile").expect("[y/N]").send("y\n").expect("status 0");
        assert_eq!(world.read("shop/result"), "the answer is 42\n");
        assert_eq!(world.run("curl -s localhost:3000").ok(), "42");
        assert!(world.shell("cd shop; brig logs .; brig stop .").ok().contains("db | "));

        let change =
            format!("access\n    + read and change {}, mounted at", world.path(".ssh").display());
        world.shell("cd shop; brig run").fails(8, &change);
        assert!(
            world.processes("qemu-system").is_empty() && !world.path("shop/node_modules").exists()
        );
    }
}
