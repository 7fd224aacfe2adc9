use crate::support::{World, asset};

/// `scripts/keep-formats` makes such an archive. One that is released is never made again.
fn unpacked(archive: &[u8]) -> World {
    let mut world = World::new().with_kernel();
    world.set("BRIG_SECRET_STORE", "file");
    world.write("kept.tar.gz", archive);
    world.shell("tar --xattrs -xf kept.tar.gz; find .brig .local -name '*.json' -exec sed -i \"s|/home/user|$HOME|g\" {} +").ok();
    world
}

#[test]
fn a_stored_ledger_and_the_exposures_are_read() {
    let world = unpacked(include_bytes!("../../formats/ledger.tar.gz"));
    let path = ".brig/sandboxes/brig-kept-one/credentials.json";
    let ledger = world.read(path);
    let exposures = world.read(".brig/exposures.json");
    world.brig("run kept@one -d").ok();
    assert_eq!(world.read(".brig/exposures.json"), exposures);
    world.write(path, ledger);
    world.shell("sed -i '/^env:/,$d' .config/brig/kept.yaml").ok();
    world.brig("sh kept@one true").succeeds_with("TOKEN is withdrawn");
}

#[test]
fn recorded_owners_and_a_kept_docker_are_read() {
    let world = unpacked(include_bytes!("../../formats/owners.tar.gz"));
    let script = "stat -c '%u:%g %a' added link; getfattr --only-values -n user.k added; test -S /run/docker.sock";
    assert_eq!(world.inside("kept@one", script).ok(), "7:8 4755\n9:0 777\nv");
}

#[test]
fn what_the_first_release_stored_opens_whole() {
    unpacked(include_bytes!("../../formats/first.tar.gz"))
        .transcript()
        .run(
            "brig secret read token
        brig policy check kept
        brig network ls kept@one
        brig network log kept@one
        brig diff kept@one
        brig -q sh kept@one -c 'cat /opt/root ~/home; echo $TOKEN; ls -A . /work/extra'
        brig apply kept@one -y
        brig -q run host --image local:saved -c 'cat /opt/root'",
        )
        .check("formats");
}

#[test]
fn a_project_sessions_settings_and_its_copied_config_are_read() {
    let world = unpacked(include_bytes!("../../formats/project.tar.gz"));
    world.write(".claude/settings.json", r#"{"model": "second", "theme": "dark"}"#);
    let reference = world.shell("brig ls -q | grep ^own@").ok().trim().to_owned();
    let script = "stat -fc %T target; tr -d ' \n' < ~/.claude/settings.json";
    assert_eq!(
        world.inside(&reference, script).ok(),
        "ext2/ext3\n{\"model\":\"second\",\"theme\":\"light\"}"
    );
    let plan = world.run(&format!("BRIG_MEM= brig --json plan {reference}")).json();
    assert_eq!(plan["data"]["limits"]["mem"], 640);
}

#[test]
fn a_history_a_checkpoint_and_a_snapshot_are_read() {
    let world = unpacked(include_bytes!("../../formats/versions.tar.gz"));
    let reference = world.shell("brig ls -q | grep ^own@app").ok().trim().to_owned();
    let words = "grep '[a-z]' tracked | xargs";
    assert_eq!(world.inside("own@fixed", words).ok(), "guest fork\n");
    world
        .shell(&format!("brig apply own@fixed -y; brig checkpoint restore {reference} before -y"))
        .ok();
    assert_eq!(
        world.inside(&reference, &format!("{words}; tail -n1 untracked; test ! -e /opt/root")).ok(),
        "fork host\n9\n"
    );
}

#[test]
fn a_projects_history_and_a_removed_sandbox_are_read() {
    let world = unpacked(include_bytes!("../../formats/history.tar.gz"));
    let look =
        "cat edited deleted old/file | xargs; git log -1 --format=%s side; git fsck --no-dangling";
    // Its name is the time of its removal, which must be within the week.
    world.shell("cd .brig/removed/1/*; mv * $(date +%s)000000").ok();
    let undone = world.shell(&format!("cd notes; brig undo . --steps 3 -y >&2; {look}")).ok();
    assert_eq!(undone, format!("{}\nside\n", ["1 2 3 4 5 6 7 8 9"; 3].join(" ")));
    assert_eq!(
        world.shell("cd notes; brig rm --undo . >&2; brig -q sh . -c 'cat ~/talk'").ok(),
        "talk\n"
    );
}

#[test]
fn pending_protected_files_are_read() {
    let world = unpacked(include_bytes!("../../formats/protected.tar.gz"));
    let script = "echo more >> Makefile; cat .envrc";
    assert_eq!(world.inside("host@kept", script).ok(), "first\nguest\n");
    let look = "cd site; test ! -e Makefile; brig apply host@kept -y .envrc Makefile >&2; cat .envrc Makefile";
    assert_eq!(world.shell(look).ok(), "first\nguest\nguest\nmore\n");
}

#[test]
fn runs_and_the_use_of_credentials_are_read() {
    let world = unpacked(include_bytes!("../../formats/runs.tar.gz"));
    for (name, sample) in [
        ("credential-use.json", include_str!("../../formats/credential-use.json")),
        ("proxied-requests.jsonl", include_str!("../../formats/proxied-requests.jsonl")),
        ("guest-requests.jsonl", include_str!("../../formats/guest-requests.jsonl")),
    ] {
        world.write(format!(".brig/sandboxes/brig-kept-one/vm/{name}"), sample);
    }
    world.brig("wait kept@one").fails(7, "");
    assert_eq!(world.brig("logs --output kept@one").ok(), "held\n");
    let report = world.brig("report kept@one --all").ok();
    for text in [
        "exit 7",
        "TOKEN for api.example.com",
        "GET api.example.com/items: 200",
        "refused https://example.com/login",
        "signed Fix the tests",
        "given clipboard.png",
    ] {
        assert!(report.contains(text), "{report}");
    }
}

#[test]
fn a_target_its_layers_and_its_approval_are_read() {
    let world = unpacked(include_bytes!("../../formats/brigfile.tar.gz"));
    let ran = world.shell("cd shop; brig sh . cat /opt/first deps/lock /opt/own /run/service");
    assert!(!ran.stderr.contains("set-up"), "{ran:?}");
    assert_eq!(ran.ok(), "first\nlocked\nown\nservice\n");
    world.shell("cd shop; brig run --target dev").fails(8, "limits.mem\n    - 512");
}

#[test]
fn a_batch_goes_on_from_its_stored_snapshot() {
    let world = unpacked(include_bytes!("../../formats/batch.tar.gz"));
    world.write("work/file", "edited since\n");
    let more = "s/}]$/}, {name: more, args: [-c, cat file]}]/";
    let ran =
        world.shell(&format!("sed -i '{more}' night.yaml; cd work; brig batch run ../night.yaml"));
    ran.fails(1, "going on with 1 task of night");
    assert_eq!(world.outcomes(), ["done passed 0 0 1", "more failed 0 1 0"]);
    let said = "brig logs --output host@night-done; brig logs --output host@night-more";
    assert_eq!(world.shell(said).ok(), "said\nold\n");
    assert!(world.brig("diff host@night-done").ok().contains("-old\n+new"));
}

/// This archive is of a client that was killed once it had fetched a result.
#[test]
fn a_submission_to_a_cluster_and_a_fetched_result_are_read() {
    let world = unpacked(include_bytes!("../../formats/cluster.tar.gz"));
    world.link(asset("kubectl/bin/kubectl"), "../bin/kubectl");
    world.shell("kubectl config set-cluster other --server https://127.0.0.1:1; kubectl config set-context test --cluster other").ok();
    let ran = world.shell("cd work; brig batch run ../far.yaml");
    ran.fails(1, "the batch far is on https://127.0.0.1:6443, and test now leads elsewhere");
    assert_eq!(world.brig("logs --output ubuntu@far-back").ok(), "said\n");
    assert!(world.brig("diff ubuntu@far-back").ok().contains("-old\n+new"));
}

#[test]
fn a_stored_login_is_read() {
    let mut world = World::new().with_kernel();
    world.set("BRIG_SECRET_STORE", "file");
    world.feed("brig secret create claude-login", include_str!("../../formats/login.json")).ok();
    let ran = world.brig("sh claude --image host cat /brig/claude/.credentials.json");
    let file = ran.succeeds_with("the login has ended").stdout;
    assert!(file.ends_with(r#"login-refresh","expiresAt":1798798140000}}"#), "{file}");
}

#[test]
fn a_sessions_own_dependency_directories_are_read() {
    let world = unpacked(include_bytes!("../../formats/dependencies.tar.gz"));
    let script = "ls; cat node_modules/a/small {node_modules,target,__pycache__}/own .pnp.cjs $YARN_GLOBAL_FOLDER/cache/*; wc -c < node_modules/a/large";
    let expected = "Cargo.toml __pycache__ node_modules target host guest guest guest a.zip/ guest archive 1048576\n";
    assert_eq!(world.shell(&format!("cd tool; brig sh . -c '{script}' | xargs")).ok(), expected);
}
