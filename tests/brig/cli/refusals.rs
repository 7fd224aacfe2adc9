use crate::support::World;

#[test]
fn a_run_that_cannot_be_honoured_is_refused_before_anything_exists() {
    let world = World::new();
    world.write("real/project/file", "");
    world.link("real", "link");
    world.mkdir(".brig/inside");
    world.profile("dangling", "kind: shell\npolicy: [gone]\n");
    world.profile("team-bot", "kind: shell\nreserved: true\n");
    world.profile("team", "kind: shell\n");
    world
        .transcript()
        .run(
            "brig run host missing
            brig plan host missing
            brig run host real/project/file
            brig run host /
            brig run host link/project
            brig plan host link/project
            brig run host --home link/home
            brig run host .brig/inside
            brig run cursor
            brig info cursor
            brig -q run desktop
            brig run desktop -- word
            brig run dangling
            brig run host --offline --publish 80
            brig run team@bot
            BRIG_NAME=mine brig run host
            BRIG_NAME=brig-../x brig run host
            brig stop codex
            brig rm codex
            brig rm codex --dry-run
            brig logs codex
            brig logs --gateway
            brig rm --all
            ls .brig",
        )
        .check("refusals");
    assert_eq!(
        world.brig("plan claude@desktop --json").json()["data"]["sandbox"],
        "brig-claude-code-desktop"
    );
}

#[test]
fn with_no_runtime_or_kernel_a_run_exits_4_and_names_the_fix() {
    let world = World::new();
    let bare = format!("PATH={}/bin", world.top.display());
    world.profile("own", "kind: shell\nruntimeBin: ~/nothing\n");
    world.run(&format!("{bare} brig run host")).fails(4, "sudo apt-get install qemu-system-");
    assert_eq!(
        world.run(&format!("{bare} brig ls --json")).json()["data"]["runtime"]["available"],
        false
    );
    let plan = world.run(&format!("{bare} brig plan codex --json")).json();
    assert!(plan["data"]["runtime"]["available"] == false && plan["data"].get("refused").is_none());

    let qemu = format!("qemu-system-{}", std::env::consts::ARCH);
    world.link(format!("/usr/bin/{qemu}"), format!("../bin/{qemu}"));
    // In this test's own mount namespace, so that there is no host kernel to fall back on.
    rustix::mount::mount_bind(world.mkdir("empty"), "/boot").unwrap();
    world
        .transcript()
        .run(&format!(
            "{bare} brig run host
            BRIG_KERNEL_DIR=nowhere brig run host
            BRIG_ACCEL=hvf brig run host
            BRIG_RUNTIME=podman brig ls
            BRIG_RUNTIME_BIN=nothing brig run host
            brig run own
            BRIG_RUNTIME=podman brig agent rm own"
        ))
        .check("no-runtime");
    assert_eq!(
        world.shell("find .brig/homes .brig/sandboxes -mindepth 1 2>/dev/null || true").ok(),
        ""
    );
}

#[test]
fn a_link_that_the_guest_can_write_does_not_choose_what_is_shared() {
    let mut world = World::new();
    world.script("private/tool", "#!/bin/sh\n");
    world.link("../../private/tool", "demo/bin/claude");
    world.write(
        "demo/node_modules/codex/package.json",
        r#"{"dependencies": {"helper": "1", "../../private": "1"}}"#,
    );
    world.script("demo/node_modules/codex/main", "#!/bin/sh\n");
    world.link("../node_modules/codex/main", "demo/bin/codex");
    world.set("PATH", &format!("{0}/bin:{0}/home/demo/bin:/usr/bin:/bin", world.top.display()));

    world.brig("run claude demo --image host").fails(1, "a link that a sandbox can write");
    let shared = || world.brig("plan codex demo --image host --json").json()["data"].clone();
    assert_eq!(shared()["agentMounts"].as_array().unwrap().len(), 1);
    world.link("../../private", "demo/node_modules/helper");
    assert!(shared()["refused"].is_object() && shared().get("agentMounts").is_none());
}

#[test]
fn the_originals_records_open_whole() {
    let world = World::new();
    let home = world.mkdir(".brig/homes/brig-host-my-idea");
    let project = world.mkdir("demo");
    let sessions = serde_json::json!({
        "host@my-idea": {"home": home, "sandbox": "brig-host-my-idea", "project": project, "ephemeral": true},
        "ubuntu": {"home": world.mkdir("brig/ubuntu"), "sandbox": "brig-ubuntu", "ephemeral": true},
        "codex": {"home": "/elsewhere", "sandbox": "brig-another-name"},
    });
    world.write(".brig/sessions.json", sessions.to_string());
    world.write(".brig/slug-claims.json", r#"{"brig-host-my-idea": "My Idea"}"#);
    world.write(".brig/networks.json", r#"{"brig-host-my-idea": "none", "brig-ubuntu": "shared"}"#);
    let ports = r#"[{"hostPort": 80, "guestPort": 8}, {"protocol": "udp", "hostAddr": "0.0.0.0", "hostPort": 53, "guestPort": 5}]"#;
    world.write(".brig/published.json", format!(r#"{{"brig-ubuntu": {ports}}}"#));
    let rows = "| grep -E -A0 --no-group-separator \"^(HOME|PROJECT|NETWORK|PORTS| +[0-9])\"";
    world
        .transcript()
        .run(&format!(
            "sh -c 'brig plan host@my-idea {rows}'
            sh -c 'brig plan ubuntu {rows}'
            sh -c 'brig plan codex {rows}'
            brig run host@my-idea
            brig __complete -- rm ''
            brig rm host@my-idea --dry-run
            brig rm host@my-idea
            brig rm ubuntu
            cat .brig/sessions.json .brig/slug-claims.json .brig/networks.json .brig/published.json
            ls .brig/homes brig"
        ))
        .feed("tee .brig/sessions.json", "{\n")
        .run("brig stop host")
        .feed("tee .brig/networks.json", "{\n")
        .run("brig -q run host")
        .check("original-records");
}
