//! What a guest has written must not turn against the host later.

use crate::support::World;

#[test]
fn a_program_or_config_that_a_guest_wrote_is_not_run_or_waited_for() {
    let mut world = World::new().with_kernel();
    let path =
        format!("{}:{}/bin:/usr/bin:/bin", world.path("demo/bin").display(), world.top.display());
    world.shell("git init -q demo; mkfifo demo/.git/fifo").ok();
    for program in ["git", "mke2fs", "qemu-system-x86_64", "qemu-system-aarch64"] {
        world.script(format!("demo/bin/{program}"), "#!/bin/sh\ntouch ~/ran\n");
    }
    world.set("PATH", &path);
    world.brig("run --protect none host demo -d").ok();
    world.guest("printf '[include]\\npath = fifo\\n' >> .git/config").ok();
    world.run("env -C demo brig sh host true").succeeds_with("cannot read git's settings");
    world.brig("doctor").ok();
    assert!(!world.path("ran").exists());

    // Nor does a link in one sandbox's project choose what another is given.
    world.link(world.script("private/key", "private"), "demo/bin/codex");
    world.brig("run codex --image host -d").fails(1, "a link that a sandbox can write");
    world.script("private/node_modules/own/key", "private");
    world.script(
        "demo/bin/gemini",
        "#!/bin/sh\nexec \"$basedir/../../private/node_modules/own/key\" \"$@\"\n",
    );
    world.brig("run gemini --image host -d").fails(1, "a link that a sandbox can write");
}

#[test]
fn what_a_guest_wrote_is_not_run_without_its_record_or_after_rm() {
    let mut world = World::new().with_kernel();
    let own = |name: &str| format!("#!/bin/sh\necho {name} >> ~/ran\nexec /usr/bin/git \"$@\"\n");
    world.script("demo/bin/cosign", &own("the user's"));
    let project = world.path("demo/bin");
    let tools = world.top.join("bin");
    world.set("PATH", &format!("{}:{}:/usr/bin:/bin", project.display(), tools.display()));
    world.brig("run host demo -d").ok();
    world.guest(&format!("echo '{}' > bin/git; chmod +x bin/git", own("planted"))).ok();
    let runs_it = || {
        let said = world.brig("info ubuntu").succeeds_with("").stderr;
        let has_run = std::fs::remove_file(world.path("ran")).is_ok();
        assert_eq!(has_run, !said.contains("a sandbox could have written it"), "{said}");
        has_run
    };
    assert!(!runs_it());
    world.write(".brig/sandboxes/brig-host/record.json", "");
    assert!(!runs_it());
    let exposures = world.read(".brig/exposures.json");
    for damaged in [Some("{"), None] {
        world.shell("rm .brig/exposures.json").ok();
        damaged.map(|text| world.write(".brig/exposures.json", text));
        assert!(!runs_it());
    }
    world.write(".brig/exposures.json", exposures);
    world.brig("rm host").ok();
    assert!(!runs_it());

    // A tool that no guest changed is the user's again, and so is one that they touch.
    assert!(world.brig("doctor").ok().contains("demo/bin/cosign"));
    world.shell("touch demo/bin/git").ok();
    assert!(runs_it());
}

#[test]
fn a_linked_profile_is_hidden_where_it_really_is() {
    let mut world = World::new().with_kernel();
    world.profile("mine", "kind: shell\n");
    world
        .shell(
            "mv .config/brig/mine.yaml demo; ln -s ~/demo/mine.yaml .config/brig; touch demo/other",
        )
        .ok();
    assert_eq!(world.brig("run mine demo ls").ok(), "other\n");
    assert_ne!(world.inside("mine", "mv other mine.yaml").status, 0);
    world.brig("rm mine").ok();

    world.set("BRIG_STATE_DIR", "elsewhere");
    world.shell("mkdir -p .local/share; chmod 0 .local/share").ok();
    world.brig("run host . -d").fails(1, "cannot hide");
    world.shell("chmod 700 .local/share").ok();
}

#[test]
fn rm_deletes_only_what_brig_made_for_that_session() {
    let world = World::new().with_kernel();
    world.profile("host-x", "kind: shell\n");
    world.brig("run host@x -d").ok();
    for verb in ["rm", "stop", "logs"] {
        world.brig(&format!("{verb} host-x")).fails(3, "belongs to host@x");
    }
    let made = ".brig/homes/brig-host-x";
    world
        .shell(&format!(
            "cd {made}; mkdir .0; for n in {{1..300}}; do mkdir d; cd d; done; chmod 0 ../.. ."
        ))
        .ok();
    world.brig("run host@x -d --home named").ok();
    let said = world.shell("ulimit -n 64; brig rm host@x").ok();
    assert!(said.contains("deleted") && said.contains("left"), "{said}");
    assert!(!world.path(made).exists() && world.path("named-x").exists());

    world.write(format!("{made}/project/work"), "kept");
    world.brig(&format!("run host@x {made}/project -d")).ok();
    assert!(world.brig("rm host@x").ok().contains("project is in it"));
    assert_eq!(world.read(format!("{made}/project/work")), "kept");
}
