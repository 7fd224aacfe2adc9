//! What the guest sees: `--hide`, `--mount`, and the repository of a worktree or a submodule.

use crate::support::World;

/// Prints those of the commands that succeed.
fn succeeding(world: &World, commands: &[&str]) -> String {
    world
        .guest(
            &commands
                .iter()
                .map(|command| format!("if ({command}) &> /dev/null; then echo '{command}'; fi\n"))
                .collect::<String>(),
        )
        .ok()
}

#[test]
fn the_guest_sees_just_what_was_asked_for() {
    let world = World::new().with_kernel();
    world.shell("mkdir -p demo/{conf,keys,many} data 'a:b'; echo private | tee demo/{.env,conf/prod.yml,keys/id,many/{1..300}.pem} > /dev/null; touch demo/{ok.pem,conf/dev.yml,many/z} data/set").ok();
    let attempts = [
        "cat .env",
        "cat .ENV",
        "ln .env x",
        "mv .env x",
        "echo > .env",
        "rm .env",
        "ls keys",
        "mv keys x",
        "mv conf x",
        "rm -r conf/../many",
        "ln -s .env y; cat y",
        "grep -r private . /mnt/whole",
        "touch /work/data/new",
    ];
    world.brig("run host demo -d --hide .env --hide /conf/prod.yml --hide keys/ --hide '*.pem' --hide '!ok.pem' --mount data:ro --mount a:b:/mnt/out --mount .:/mnt/whole:ro").ok();
    assert_eq!(
        world.guest("ls -A . conf many /work/data | xargs; echo made > /mnt/out/file").ok(),
        ".: conf many ok.pem /work/data: set conf: dev.yml many: z\n"
    );
    assert_eq!(succeeding(&world, &attempts), "");
    assert_eq!(world.read("a:b/file"), "made\n");
    world.write("data/set", "fresh");
    assert_eq!(world.guest("cat /work/data/set").ok(), "fresh");

    world.brig("run host -d --review").succeeds_with("restarting");
    assert_eq!(succeeding(&world, &attempts), "");
    world.link("data", "link");
    world
        .transcript()
        .run(
            "sh -c 'brig plan host | sed -n /^REVIEW/,/^DIGEST/p'
        brig run host --mount demo/conf:/mnt/conf
        brig run host --mount link
        brig run host --mount nosuch
        brig run host --mount data:/etc/x
        brig run host --mount data:/work/demo/x
        brig run host --hide '[a'
        brig run host --hide none --hide x
        brig run host --review --no-review
        brig -q sh host --hide none --mount none -c 'cat .env; ls /work'",
        )
        .check("view");
}

#[test]
fn with_no_protected_files_an_outer_git_directory_takes_no_hook() {
    let world = World::new().with_kernel();
    world.write(
        ".gitconfig",
        "[user]\nname = Me\nemail = me@example.test\n[protocol \"file\"]\nallow = always\n",
    );
    world.shell("for name in main lib private; do git init -q $name; git -C $name commit -q --allow-empty -m first; done
        cd main; git worktree add -q ../tree; git worktree add -q ../other; git submodule add -q ../lib deep/lib").ok();
    let attempts = [
        "echo > $(git rev-parse --git-path hooks)/pre-commit",
        "git config core.fsmonitor x",
        "cd $(git rev-parse --git-common-dir); mv hooks h || ln config c || chmod 777 config || mv worktrees w",
        "echo / > $(git rev-parse --git-dir)/commondir",
    ];
    for project in ["main/deep/lib", "tree"] {
        assert!(world.brig(&format!("plan host {project}")).ok().contains("\nGIT "));
        world
            .brig(&format!(
                "run --protect none host {project} -c 'echo > a; git add a; git commit -qm second'"
            ))
            .ok();
        assert_eq!(world.shell(&format!("git -C {project} log -1 --format=%s")).ok(), "second\n");
        assert_eq!(succeeding(&world, &attempts), "");
    }
    world.brig("run host --review -c 'git commit -q --allow-empty -m third'").ok();
    world.brig("apply host -y").ok();
    assert_eq!(
        world.shell("git -C main show -s --format=%s tree brig/host/tree").ok(),
        "second\nthird\n"
    );

    for elsewhere in ["private/.git", "main/.git/worktrees/other"] {
        world.write("tree/.git", format!("gitdir: {}", world.path(elsewhere).display()));
        assert!(!world.brig("plan host").succeeds_with("is not shared").stdout.contains("\nGIT "));
    }
}

fn unprotected() -> World {
    let world = World::new().with_kernel();
    world.mkdir("demo");
    world.brig("run -d --protect none host demo").ok();
    world
}

#[test]
fn a_new_hook_or_a_setting_that_runs_a_program_is_named() {
    let world = unprotected();
    world.shell("git init -q demo").ok();
    assert_eq!(world.guest("git config user.name Me").succeeds_with("").stderr, "");
    let plant =
        "echo 'touch ~/ran' > .git/hooks/pre-commit; git config core.fsmonitor 'touch ~/ran'";
    world
        .guest(plant)
        .succeeds_with("↳ .git/hooks/pre-commit")
        .succeeds_with("↳ .git/config: core.fsmonitor = touch");
    world.shell("cd demo; brig run host --review -c 'echo > a'; brig apply host -y").ok();
    assert!(!world.path("ran").exists());
}

#[test]
fn both_configs_hold_in_the_guest() {
    let world = World::new().with_kernel();
    world.shell("cd demo; touch mine theirs open").ok();
    world.brig("config set hide mine").ok();
    world.system_config("restrictions: {hide: [theirs], cpus: 1}");
    let seen = world.run("BRIG_CPUS=2 brig run --hide '!theirs' host demo -c 'ls; nproc'");
    assert_eq!(
        seen.succeeds_with("`cpus: 1` takes the place of the value from: BRIG_CPUS").stdout,
        "open\n1\n"
    );
}

mod slow {
    use super::*;

    #[test]
    fn a_flood_of_directories_does_not_hide_a_hook() {
        let world = unprotected();
        world.shell("git init -q demo; mkdir -p demo/.git/hooks/z/{1..4200}").ok();
        world
            .guest("echo > .git/hooks/pre-commit")
            .succeeds_with("↳ .git/hooks/pre-commit")
            .succeeds_with("cannot check all of git's hooks");
        world.shell("cd demo/.git/hooks; mv z/* .").ok();
        world.guest("echo > .git/hooks/pre-push").succeeds_with("they have over 4096 entries");
    }
}
