use crate::support::World;

#[test]
fn the_built_in_agents() {
    let world = World::new();
    let mut transcript = world.transcript();
    transcript.run("brig agent ls\nbrig agent show claude --json\nbrig agent show desktop --json\nbrig agent show ubuntu");
    transcript.check("built-in-agents");
}

#[test]
fn copies_and_imports_keep_the_users_comments() {
    let world = World::new();
    let text = "# mine, é\nname: 'first' # the name\ndesc: \"name: first\"\nkind: shell\nimage: host\nguestHome: /root\nmem: 1\ncpus: 1";
    world.write("in.txt", text);
    world.write(".config/brig/first.json", "stale");
    world.brig("agent import in.txt").ok();
    assert_eq!(world.shell("ls .config/brig").ok(), "first.yaml\n");
    assert_eq!(world.read(".config/brig/first.yaml"), format!("{text}\n"));

    let shown = world.brig("agent show first").ok();
    assert!(shown.starts_with("# A brig profile.") && shown.ends_with(&format!("{text}\n")));
    world.brig("agent new second --from first").ok();
    world.brig("agent export second 123").ok();
    assert_eq!(world.brig("agent export second").ok(), shown.replace("'first'", "second"));
    assert_eq!(world.read(".config/brig/123.yaml"), shown.replace("'first'", "\"123\""));

    let printed = world.brig("agent new second --from claude --json -f").ok();
    assert_eq!(world.read(".config/brig/second.json"), printed);
    world.brig("agent new third --from second").ok();
    assert_eq!(world.feed("brig agent import -", &printed).status, 0);
    assert_eq!(
        world.shell("ls .config/brig").ok(),
        "123.yaml\nfirst.yaml\nsecond.json\nthird.yaml\n"
    );
}

#[test]
fn a_refused_change_leaves_every_file_as_it_was() {
    let world = World::new();
    world.profile("mine", "kind: shell\n");
    let mine = world.read(".config/brig/mine.yaml");
    world.write(".config/brig/taken.yaml", mine.replace("mine", "other"));
    let files = || world.shell("cd .config/brig; tail -n 99 *").ok();
    let before = files();
    world
        .transcript()
        .run(
            "brig agent new mine --from claude
            brig agent new other --from claude
            brig agent new claude --from codex
            brig agent new config --from codex
            brig agent new Mine --from codex
            brig agent export codex ../out.yaml
            brig agent new x --from nosuch
            brig agent import missing.yaml
            brig agent import /dev/zero
            brig agent edit claude
            brig agent edit nosuch
            EDITOR=false brig agent edit mine
            VISUAL='sed -i s/512/lots/' EDITOR=false brig agent edit mine
            sh -c 'grep -h mem ../brig-*/mine.yaml'
            brig agent rm claude
            brig agent rm other",
        )
        .feed("brig agent import -", mine.replace("mem: 512", "mem: 0"))
        .feed("brig agent import -", mine.replace("mine", "desktop"))
        .feed("brig agent import -", mine.replace("mine", "taken"))
        .check("agent-refusals");
    assert_eq!(files(), before);
}

#[test]
fn files_override_built_ins_and_can_be_edited_and_removed() {
    let world = World::new();
    world.profile(
        "claude-code",
        "desc: \"mine\\e[2J\"\nbinary: claude\nforward: [A, A]\nstatePaths: [x]\n",
    );
    world.profile("claude", "shell: true\n");
    world.write(".config/brig/z.yml", world.read(".config/brig/claude.yaml").replace("512", "9"));
    world.write(".config/brig/codex.yaml", "name: codex\nimage: [\n");
    world.write(".config/brig/config.yaml", "not a profile");
    world.write(".config/brig/notes.txt", "not a profile");
    world.write(".config/brig/templates/old.yaml", "");
    let mut transcript = world.transcript();
    transcript.run(
        "sh -c 'brig agent ls | head -9'
        sh -c 'brig -q agent ls --json | head -27'
        brig -q agent show claude --json
        brig -q agent show claude-code --json
        EDITOR='sed -i s/9/10/' brig -q agent edit claude
        grep mem .config/brig/z.yml
        EDITOR='cp .config/brig/claude-code.yaml' brig -q agent edit codex
        brig -q agent rm claude -y
        brig -q agent rm claude -y",
    );
    transcript.check("agent-files");

    world.profile("mine", "kind: shell\n");
    world.shell("mv .config/brig/mine.yaml .config/brig/other.yaml").ok();
    for (answer, status) in [("\r", 1), ("YES\r", 0)] {
        assert_eq!(
            world.terminal("brig agent rm mine").expect("[y/N]").send(answer).process.status(),
            status
        );
        assert_eq!(world.path(".config/brig/other.yaml").exists(), status == 1);
    }
}
