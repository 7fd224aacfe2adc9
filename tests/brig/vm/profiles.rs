use crate::support::World;

#[test]
fn only_bound_variables_reach_the_guest() {
    let mut world = World::new().with_kernel();
    world.script("tools/show", "#!/bin/sh\necho \"$@\"; env | grep ^X_ | sort\n");
    world.set("PATH", &format!("{0}/bin:{0}/home/tools:/usr/bin:/bin", world.top.display()));
    world.profile(
        "mine",
        "binary: show\ndeny: [X_BILLED]\nenv:
  - {name: X_LITERAL, value: 1.10}
  - {name: X_SINGLE, ref: env.X_SINGLE}
  - {name: X_CHAIN, refs: [env.FIRST, env.SECOND]}\n",
    );
    world
        .transcript()
        .run(
            "X_SINGLE=a SECOND=b X_OTHER=c brig run mine demo --help
            FIRST= SECOND=b X_SINGLE=op://vault/item brig run mine -p hi --quiet
            FIRST=https://a X_SINGLE=op://vault/item BRIG_ALLOW_REFS=yes brig run mine -- --mem 1
            X_SINGLE=a X_OTHER=c X_BILLED=d X_LITERAL=e BRIG_FORWARD_ENV='X_OTHER X_BILLED X_LITERAL' brig run mine
            X_BILLED=d BRIG_FORWARD_ENV=X_BILLED BRIG_MINE_ALLOW_DENIED=1 brig run mine --json
            rm tools/show
            brig stop mine
            brig run mine
            brig agent rm mine",
        )
        .check("variables");
}

#[test]
fn volumes_keep_only_what_is_bound_back() {
    let world = World::new().with_kernel();
    world.profile(
        "mine",
        "kind: shell
onboarding: {file: .tool/state.json, seed: {done: true}, trustKey: [projects, trusted]}
volumes:
  - {kind: hostmount, path: .tool/state.json, file: true}
  - {kind: hostmount, path: .tool/history}
  - {kind: tmpfs, path: .tool, size: 1m}
  - {kind: tmpfs, path: .moved, at: /tool/moved}
  - {kind: hostmount, path: .moved/kept}\n",
    );
    let state = world.brig("run mine demo cat /root/.tool/state.json").ok();
    assert_eq!(state, "{\"done\":true,\"projects\":{\"/work/demo\":{\"trusted\":true}}}\n");
    let mounted = world.inside("mine", "cd ~/.tool; touch login history/a /tool/moved/{lost,kept/b}; stat -fc '%T %b' .; stat -c %a .");
    assert_eq!(mounted.ok(), "tmpfs 256\n700\n");
    assert_eq!(
        world.shell("cd .brig/homes/brig-mine; find . -type f | sort").ok(),
        "./.moved/kept/b\n./.tool/history/a\n./.tool/state.json\n"
    );

    // The host renames its edit over the file that the guest has mounted.
    world.inside("mine", "echo '{\"own\": 1.50}' > ~/.tool/state.json").ok();
    let state = world.inside("mine", "cat ~/.tool/state.json").ok();
    assert_eq!(state, "{\"own\":1.50,\"projects\":{\"/work/demo\":{\"trusted\":true}}}\n");

    world.brig("stop mine").ok();
    world.write("private/key", "mine");
    world.shell("cd .brig/homes/brig-mine/.tool; rm -r history; ln -s ~/private history").ok();
    world.brig("sh mine true").fails(1, "a symlink or a file stands where a directory belongs");
}

#[test]
fn a_stop_loses_nothing_of_claude_codes_but_its_login() {
    let world = World::new().with_kernel();
    world.brig("run claude demo -d --image host").ok();
    let write =
        "cd $CLAUDE_CONFIG_DIR; mkdir -p plans file-history/one next-release skills-cache a.lock
        echo kept | tee plans/a file-history/one/b next-release/c skills-cache/d top.json > gone
        echo login | tee .credentials.json > .credentials.json.tmp.1";
    world.inside("claude", write).ok();
    world.brig("stop claude").ok();
    let again = "cd $CLAUDE_CONFIG_DIR; stat -fc %T .; grep -rl kept . | sort | xargs
        mkdir a.lock; rm gone plans/a; echo new > draft; mv draft top.json";
    assert_eq!(
        world.inside("claude", again).ok(),
        "tmpfs\n./file-history/one/b ./gone ./next-release/c ./plans/a ./skills-cache/d ./top.json\n"
    );
    // It is saved without a stop too, since the host may go down.
    let home = ".brig/homes/brig-claude-code/.claude";
    let is_saved = || world.read(format!("{home}/top.json")) == "new\n";
    crate::support::eventually("the copy", || is_saved().then_some(()));
    let left = format!("cd {home}; grep -rlE 'kept|login' . | sort | xargs");
    assert_eq!(world.shell(&left).ok(), "./file-history/one/b ./next-release/c ./skills-cache/d\n");
}

#[test]
fn sh_uses_the_images_shell_though_the_profile_brings_the_hosts_bash() {
    let world = World::new().with_kernel();
    world.small_image("small");
    world.profile("mine", "binary: bash\n");
    let ran = world.brig("sh --image oci:img:small mine -c 'echo $((6 * 7))'");
    assert_eq!(ran.ok(), "42\n");
}
