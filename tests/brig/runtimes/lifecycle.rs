//! One suite for every runtime.

use std::io::Write;

use serde_json::json;

use super::{Engine, IMAGE};
use crate::support::World;

const FIELDS: &str = "kind: shell
hypervisor: hvi
secrets: [token, {name: login, required: false}]
env: [{name: TOKEN, ref: secrets.token}, {name: PLAIN, ref: env.PLAIN}]
files: [{ref: secrets.login, path: .tool/deep/login, mode: '0640'}]
volumes: [{kind: tmpfs, path: .tool, at: /brig/tool}, {kind: hostmount, path: .tool/kept}, {kind: hostmount, path: .tool/notes, file: true}]
";

fn suite(world: &World, kind: &str, image: &str) {
    world.write(
        ".config/brig/box.yaml",
        format!("name: box\nimage: {image}\nguestHome: /root\nmem: 2048\ncpus: 1\n{FIELDS}"),
    );
    let login: String = (0..1500).map(|number| format!("{number} ")).collect();
    world.brig("run box demo -d").fails(6, "token");
    world.feed("brig secret create token", "hush-hush").ok();
    world.feed("brig secret create login", &login).ok();
    let listed = || world.brig("ls --json").json()["data"].clone();

    assert_eq!(world.brig("run box demo -d").ok(), "brig-box\n");
    let script = "pwd; echo $HOME $TOKEN $PLAIN; echo edit > file; cd /brig/tool; echo a > kept/a; echo b >> notes; touch lost
        stat -f -c %T deep/login; stat -c %a deep/login; cat deep/login";
    let said =
        crate::support::finish(world.command("PLAIN=not-in-argv brig sh box -ec").arg(script), b"")
            .ok();
    assert_eq!(said, format!("/work/demo\n/root hush-hush not-in-argv\ntmpfs\n640\n{login}"));
    assert_eq!(world.shell("cat demo/file .brig/homes/brig-box/.tool/{kept/a,notes}; ls .brig/homes/brig-box/.tool").ok(), "edit\na\nb\nkept\nnotes\n");
    assert_eq!(world.feed("brig sh box cat", [0, 255, b'\r']).bytes, [0, 255, b'\r']);
    let failed = world.brig("-q sh box -c 'printf half >&2; exit 42'");
    assert_eq!((failed.status, &*failed.stderr), (42, "half"));
    let ran = world.brig("--json sh box -c 'printf half; exit 3'").fails(3, "").stdout;
    assert!(ran.starts_with("half\n{") && ran.contains(r#""stage":"agent","exit":3"#), "{ran}");
    assert_eq!(
        (&listed()["runtime"]["kind"], &listed()["sandboxes"][0]["ref"]),
        (&json!(kind), &json!("box"))
    );
    assert!(!world.brig("logs box").ok().contains('\x1b'));
    assert_eq!(world.brig("logs --supervisor box").status, if kind == "builtin" { 0 } else { 7 });
    assert!(world.brig("doctor box").ok().contains(&format!("ok  runtime   {kind} ")));
    world.brig("agent rm box").fails(1, "brig rm box");

    // A login that the agent has refreshed gives way only to a new stored value.
    world.inside("box", "echo refreshed > /brig/tool/deep/login").ok();
    assert_eq!(world.inside("box", "cat /brig/tool/deep/login").ok(), "refreshed\n");
    let script = "echo; read; cat /brig/tool/deep/login; read; echo left: $(ls /brig/tool/deep)";
    let mut agent = world.start(&format!("brig sh box -c '{script}'"));
    let mut next_line = |input: &[u8]| {
        agent.0.stdin.as_mut().unwrap().write_all(input).unwrap();
        agent.first_line()
    };
    next_line(b"");
    world.feed("brig secret update login", "newer\n\n").succeeds_with("login is renewed in box");
    assert_eq!(next_line(b"\n"), "newer");
    world.brig("secret delete login -y").succeeds_with("login is withdrawn from box");
    assert_eq!(next_line(b"\n"), "left:");
    assert_eq!(agent.status(), 0);

    world.shell("git init -q demo").ok();
    world.inside("box", "echo > .git/hooks/pre-push").succeeds_with("↳ .git/hooks/pre-push");
    world.mkdir("other");
    world.brig("run box other -d").succeeds_with("its project has changed");
    assert_eq!(
        world.inside("box", "pwd; ls /brig/tool; cat /brig/tool/notes").ok(),
        "/work/other\nkept\nnotes\nb\n"
    );
    world
        .brig("run box -d --offline")
        .succeeds_with("its network changes from isolated to offline");
    assert_eq!(world.brig("plan box --json").json()["data"]["posture"], "offline");

    let running = listed()["sandboxes"][0]["state"].clone();
    world.brig("stop box").ok();
    world.brig("stop box").ok();
    assert_ne!(listed()["sandboxes"][0]["state"], running);
    let mut daemon = crate::vm::daemon::start(world);
    let answers = crate::vm::daemon::ask(
        world,
        "{\"op\":\"ensure\",\"agent\":\"box\"}\n{\"op\":\"stop\",\"agent\":\"box\"}",
    );
    assert!(
        answers[0]["sessions"][0]["running"] == true && answers[1]["ok"] == true,
        "{answers:?}"
    );
    daemon.0.kill().unwrap();

    assert!(world.brig("rm box").ok().contains("deleted the guest home"));
    world.brig("rm box").fails(3, "no sandbox");
    assert_eq!(listed()["sandboxes"], json!([]));
    assert_eq!(
        world.shell("ls .brig/homes .brig/sandboxes demo | xargs").ok(),
        ".brig/homes: .brig/sandboxes: demo: file\n"
    );
}

fn on_stand_in(kind: &str) {
    let mut engine = Engine::new(kind);
    engine.world.set("BRIG_SECRET_STORE", "file");
    suite(&engine, kind, IMAGE);
    let calls = engine.calls("");
    assert!(
        !calls.contains("hush") && !calls.contains("not-in-argv") && !calls.contains("1499"),
        "{calls}"
    );
    engine.run("BRIG_ENV_ARGV=1 PLAIN=shown brig sh box true").ok();
    assert!(engine.calls("PLAIN=shown").lines().all(|call| call.contains(" TOKEN ")));
}

#[test]
fn builtin() {
    let mut world = World::new().with_kernel();
    world.set("BRIG_SECRET_STORE", "file");
    suite(&world, "builtin", "host");
}

#[test]
fn hull() {
    on_stand_in("hull");
}

#[test]
fn nerdctl() {
    on_stand_in("nerdctl");
}

#[test]
fn docker() {
    on_stand_in("docker");
}

#[test]
fn a_sandbox_stays_with_its_runtime() {
    let engine = Engine::new("nerdctl");
    let world = &engine.world;
    world.shell("cp ../bin/nerdctl ../bin/docker").ok();
    world.brig("run box@one -d").ok();
    world.run("BRIG_RUNTIME_BIN=docker brig run box@two -d").ok();
    engine.calls("");
    world.run("BRIG_RUNTIME=builtin brig sh box@two true").ok();
    assert!(engine.calls("").lines().all(|call| call.starts_with("docker ")));
    assert_eq!(world.run("BRIG_RUNTIME=builtin brig ls -q").ok(), "box@one\nbox@two\n");
    world.run("BRIG_RUNTIME=builtin brig rm --all -y").ok();
    assert_eq!(world.shell("nerdctl ps -a --format {{.Names}}; docker ps -a --format {{.Names}}; ls .brig/homes").ok(), "");
}
