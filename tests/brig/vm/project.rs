//! `brig <agent>`, with a script as the agent.

use crate::support::{Ran, World};

const TOKEN: &str = "planted-5d1e";

/// `claude` prints where it is and what it was given, or runs the script of `-c`.
fn with_agent() -> World {
    let world = World::new().with_kernel();
    world.script("../bin/claude", "#!/bin/sh\nshift 2\nif [ \"$1\" = -c ]; then exec sh -ec \"$2\"; fi\necho \"$PWD\" \"$@\"\n");
    world.shell("mkdir -p demo/.git demo/sub other").ok();
    world
}

fn brig_in(world: &World, directory: &str, arguments: &str) -> Ran {
    world.run(&format!("env -C {directory} brig {arguments}"))
}

#[test]
fn each_project_has_a_session_that_any_of_its_directories_finds() {
    let world = with_agent();
    let home = world.home.display();
    let first =
        brig_in(&world, "demo/sub", "--cpus 1 --env GIVEN=given-4c7 claude /review -d --json -- .")
            .succeeds_with("is a new session for");
    assert_eq!(first.stdout, format!("{home}/demo/sub /review -d --json -- .\n"));
    let mut agent = world.start(
        "env -C demo brig claude -c 'mkdir sub/.git; echo ${GIVEN-unset}; read line; echo $line'",
    );
    assert_eq!(agent.first_line(), "unset");
    assert_eq!(world.brig("claude ./other x").ok(), format!("{home}/other x\n"));
    std::io::Write::write_all(agent.0.stdin.as_mut().unwrap(), b"alive\n").unwrap();
    assert_eq!(agent.first_line(), "alive");

    // The `.git` that the guest made does not move the project.
    let again = brig_in(&world, "demo/sub", "sh . -c 'pwd; readlink /work/demo'");
    assert_eq!(
        (&*again.stdout, again.stderr.contains("new session")),
        (&*format!("{home}/demo/sub\n{home}/demo\n"), false)
    );
    let label = world.brig("ls -q").ok().lines().next().unwrap().to_owned();
    assert_eq!(world.inside(&label, "pwd").ok(), format!("{home}/demo\n"));
    assert_eq!(
        world.run(&format!("BRIG_CPUS= brig --json plan {label}")).json()["data"]["limits"]["cpus"],
        1
    );
    world.brig(&format!("run {label} other")).fails(2, "takes no other project");
    world.shell("grep -rq given-4c7 .brig --exclude root.ext4").fails(1, "");

    let passed = "KEPT=1 ANTHROPIC_API_KEY=paid env -C demo brig --env KEPT --env ANTHROPIC_API_KEY claude -c 'echo $KEPT $ANTHROPIC_API_KEY'";
    assert_eq!(
        world.run(passed).succeeds_with("gets ANTHROPIC_API_KEY as it would outside").stdout,
        "1 brig-proxied-ANTHROPIC_API_KEY\n"
    );

    brig_in(&world, "other", "stop .").ok();
    world.shell("mv other demo/moved").ok();
    let listed = world.brig("ls").ok();
    assert!(
        listed.contains(&format!(" {home}/demo  "))
            && listed.contains(&format!(" {home}/other (gone) ")),
        "{listed}"
    );
    brig_in(&world, "demo/sub", "-d host").ok();
    brig_in(&world, "demo", "rm .").fails(2, "several sessions");
    brig_in(&world, "demo", "rm host@.").ok();
}

#[test]
fn a_repository_below_a_session_gets_its_own_with_the_same_restrictions() {
    let world = World::new().with_kernel();
    world.shell("git init -q code/app; touch code/{notes,app/{a.pem,key,open}}").ok();
    world.policy("closed", "default: deny");
    brig_in(&world, "code", "-d --hide '*.pem' host")
        .succeeds_with("is no repository, but holds some");
    brig_in(&world, "code", "-d --hide app/key host").ok();
    brig_in(&world, "code", "policy attach closed host@.").ok();
    assert_eq!(brig_in(&world, "code/app", "host -c 'ls . ..'").ok(), ".:\nopen\n\n..:\napp\n");
    let plan = |at: &str| brig_in(&world, at, "--json plan .").json()["data"].take();
    assert_eq!(plan("code/app")["policies"], serde_json::json!(["closed"]));
    assert_eq!(plan("code")["hide"], serde_json::json!(["*.pem", "app/key"]));
}

#[test]
fn a_restart_under_an_attached_command_asks_first() {
    let world = World::booted();
    world.mkdir("other");
    let mut attached = world.start("brig sh host -c 'echo ready; sleep 999'");
    attached.first_line();
    let mut second = world.terminal("brig run host other pwd");
    second.expect("its project has changed").expect("the ref host@2").expect("[y/N]").send("n\n");
    assert_eq!((second.process.status(), attached.0.try_wait().unwrap()), (1, None));
    world.terminal("brig run host other pwd").expect("[y/N]").send("y\n").expect("/work/other");
    assert_eq!(attached.status(), 1);
}

#[test]
fn settings_go_one_way_less_their_tokens() {
    let world = with_agent();
    let settings =
        serde_json::json!({"permissions": {"deny": ["Bash(git push:*)"]}, "env": {"KEY": TOKEN}});
    world.write("dotfiles/settings.json", format!("\u{feff}{settings:#}").replace('\n', "\r\n"));
    world.write("dotfiles/commands/ship.md", "ship it\n");
    world.link("../dotfiles/settings.json", ".claude/settings.json");
    world.link("../dotfiles/commands", ".claude/commands");
    world.write(".claude/CLAUDE.md", "be brief\n");
    let servers = serde_json::json!({"docs": {"command": "docs"}, "paid": {"command": "paid", "args": [TOKEN]}});
    world.write(
        ".claude.json",
        serde_json::json!({"mcpServers": servers, "oauthAccount": TOKEN}).to_string(),
    );
    for path in [
        ".claude/.credentials.json",
        ".claude/projects/other/log",
        ".claude/skills/a/.env",
        "private",
    ] {
        world.write(path, TOKEN);
    }
    // As an earlier guest could have left it.
    world.link("../private", "demo/skill");
    world.link("../../demo/skill", ".claude/skills/planted");
    world.write("ignore", "*.swp\n");
    world.write(".gitconfig", format!("[alias]\nhi = !echo \\\"a  b\\\"\n[core]\nexcludesFile = ~/ignore\n[url \"https://{TOKEN}@a.test\"]\ninsteadOf = a\n"));
    let guest = |script: &str| {
        crate::support::finish(world.command("env -C demo brig claude -c").arg(script), b"")
    };

    let first = guest(
        "git hi; git init -q /tmp/r; git -C /tmp/r check-ignore a.swp; cd $CLAUDE_CONFIG_DIR; head -1 CLAUDE.md; cat commands/ship.md
        grep -oh -e 'git push' -e docs -e paid settings.json .claude.json | uniq
        echo mine > commands/mine.md; echo remember >> CLAUDE.md; echo '{\"theme\": \"own\"}' > settings.json",
    );
    for named in [
        "settings.json: env.KEY",
        "mcpServers.paid (for its args)",
        "skills/planted: a sandbox could",
        "git: url.insteadof",
    ] {
        assert!(
            first.stderr.contains(named) && !first.stderr.contains(TOKEN),
            "{named}: {}",
            first.stderr
        );
    }
    assert_eq!(first.ok(), "a  b\na.swp\nbe brief\nship it\ngit push\ndocs\n");

    world.write(".claude/CLAUDE.md", "be kind\n");
    let shown = "cd $CLAUDE_CONFIG_DIR; sed '/^$/,$d' CLAUDE.md; cat commands/*; grep -oh -e 'git push' -e own settings.json";
    let later = guest(shown);
    assert_eq!(
        (&*later.stdout, later.stderr.contains("stay on this machine")),
        ("be kind\nremember\nmine\nship it\nown\ngit push\n", false)
    );
    brig_in(&world, "demo", "stop .").ok();
    assert_eq!(guest(shown).ok(), later.stdout);
    assert!(
        world.read(".claude/CLAUDE.md") == "be kind\n"
            && !world.path("dotfiles/commands/mine.md").exists()
    );
    world.shell(&format!("grep -rq {TOKEN} .brig --exclude root.ext4")).fails(1, "");
    assert_eq!(
        brig_in(&world, "demo", "--no-host-config claude -c 'ls $CLAUDE_CONFIG_DIR/commands'").ok(),
        "mine.md\n"
    );
}

fn guest_dirs_are_the_guests_own(flags: &str) {
    let world = World::new().with_kernel();
    world.write("demo/node_modules/host", "");
    world.mkdir("demo/web");
    world
        .brig(&format!(
            "run --guest-dir node_modules/ --guest-dir ./web/target host demo -d {flags}"
        ))
        .ok();
    assert_eq!(
        world.guest("find . | sort | xargs; touch node_modules/guest web/target/guest").ok(),
        ". ./node_modules ./web ./web/target\n"
    );
    assert_eq!(
        world.shell("cd demo; find . | sort | xargs").ok(),
        ". ./node_modules ./node_modules/host ./web\n"
    );
    world
        .shell("rm -r demo/node_modules; mkdir demo/node_modules; touch demo/node_modules/again")
        .ok();
    assert_eq!(world.guest("ls node_modules").ok(), "guest\n");
    // Under the mount, the host's own is still out of reach. This group is served what lies there.
    let script = "umount node_modules; setpriv --regid 4294967044 --clear-groups sh -c '! ls node_modules/again && touch node_modules/x'";
    world.guest(script).fails(1, "Read-only");
    world.guest("mv node_modules old; mkdir node_modules; mv web site; mv site web; rmdir node_modules; mv old node_modules").ok();
    world.brig("stop host").ok();
    assert_eq!(
        world.guest("echo node_modules/* web/target/*").ok(),
        "node_modules/guest web/target/guest\n"
    );
    world.guest("rm -rf node_modules web; test -z \"$(ls)\"").ok();
    assert_eq!(world.shell("ls demo/node_modules").ok(), "again\n");
    world.brig("rm host").ok();
}

#[test]
fn a_guest_dir_leaves_the_hosts_own_untouched() {
    guest_dirs_are_the_guests_own("");
}

#[test]
fn a_guest_dir_is_no_change_under_review() {
    guest_dirs_are_the_guests_own("--review");
}

#[test]
fn mounts_work_in_awkward_places() {
    let world = with_agent();
    world.write("notes/one", "first\n");
    world.write("notes/beside", "");
    world.write("commands/ship.md", "");
    world.brig("run claude demo -d --image host --mount notes/one:ro --mount commands:/brig/claude/commands").ok();
    assert_eq!(
        world.inside("claude", "cat /work/one; ls /work /brig/claude/commands | xargs").ok(),
        "first\n/brig/claude/commands: ship.md /work: demo one\n"
    );
    world.shell("echo second > notes/draft; mv notes/draft notes/one").ok();
    assert_eq!(
        world.inside("claude", "cat /work/one; echo > /work/one").fails(1, "Read-only").stdout,
        "second\n"
    );
}
