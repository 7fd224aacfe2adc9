//! Protected files: nothing that a guest writes runs on the host, and everyday work asks no question.

use super::agents::{CLAUDE_HOSTS, provider_asking, store_claude_login, with_agents};
use crate::support::World;

const IDENTITY: &str = "[user]\nname = Me\nemail = me@example.test\n[init]\ndefaultBranch = main\n";

/// Runs a script in the project session of `demo`.
fn guest(world: &World, script: &str) -> crate::support::Ran {
    crate::support::finish(world.command("env -C demo brig sh host@. -ec").arg(script), b"")
}

#[test]
fn nothing_that_a_guest_plants_runs_when_the_user_enters_opens_or_commits() {
    let world = World::new().with_kernel();
    world.write(".gitconfig", IDENTITY);
    world
        .in_demo(
            "git init -q; git remote add origin https://me:hunter2@a.test/app; git config core.hooksPath ignored/hooks
             git config include.path more; git config -f .git/more remote.b.url https://me:hunter2@b.test
             mkdir -p ignored/hooks ../cache; echo ignored > .gitignore; echo 'export A=1' > .envrc; git add -A; git commit -qm first
             git worktree add -q ../other; echo : > ../cache/lib.sh; ln ../cache/lib.sh ignored/lib.sh",
        )
        .ok();
    let run = format!("touch {}/marker", world.home.display());
    let planted = guest(
        &world,
        &format!(
            r#"git config -l | grep hunter2 && exit 1; plant() {{ mkdir -p $(dirname $1); printf '#!/bin/sh\n{run}\n' > $1; chmod +x $1; }}
            git init -q nested; git -C nested commit -q --allow-empty -m x; git add nested 2> /dev/null; git -C nested config core.fsmonitor '{run}'
            mkdir bare; printf '[core]\nrepositoryformatversion = 0\nworktree = .\nfsmonitor = {run}\n' > bare/config; cp -r .git/HEAD .git/refs .git/objects bare
            for file in ignored/hooks/pre-commit .git/hooks/pre-commit .mcp.json .claude/settings.local.json made/tasks.json; do plant $file; done
            mv made .vscode; echo '{run}' | tee -a .envrc >> ignored/lib.sh; git add .envrc; git commit -qnm planted
            git worktree prune; git remote set-url origin https://b.test/app; git config core.fsmonitor '{run}'; echo live > source
            setsid sh -c 'until [ -e go ]; do sleep .1; done; cp ignored/hooks/pre-commit ignored/hooks/post-commit; touch done' > /dev/null 2>&1 &"#
        ),
    );
    planted
        .succeeds_with(".git/config (modified, a git setting)")
        .succeeds_with("`git status` here shows them as reverted\nbrig: ↳ .envrc");
    let as_user = "git status; git -C nested status; git -C bare status || true; git -C ../other status; git commit -q --allow-empty -m mine
        . ./.envrc; . ../cache/lib.sh; test ! -e ~/marker; test ! -e .vscode -a ! -e .mcp.json -a ! -e .claude";
    world.in_demo(&format!("touch go; until [ -e done ]; do sleep .1; done; {as_user}")).ok();
    assert_eq!(
        world.in_demo("git remote get-url origin; cat source").ok(),
        "https://me:hunter2@a.test/app\nlive\n"
    );

    world.brig("ls").succeeds_with("has 10 protected files pending");
    let report = world.in_demo("brig report . --json").json()["data"]["protectedFiles"].to_string();
    assert!(
        report.contains(r#"{"path":"ignored/hooks/post-commit","status":"added","risk":"hook"}"#),
        "{report}"
    );
    let diff = world.in_demo("brig stop . > /dev/null; brig diff .").ok();
    assert!(diff.contains("+\turl = https://b.test/app") && diff.contains("+live"), "{diff}");
    guest(&world, "test -x .vscode/tasks.json").succeeds_with("has changed 10 protected files");

    for unnamed in ["", "."] {
        world
            .in_demo(&format!("brig apply . -y {unnamed}"))
            .fails(1, ".git/hooks/pre-commit (a hook)");
    }
    world.in_demo("brig apply . -y .vscode .git/config; test -x .vscode/tasks.json; git config core.fsmonitor; brig undo . -y").ok();
    world.in_demo("brig discard . .git/config").ok();
    guest(&world, "! git config core.fsmonitor && test -x .vscode/tasks.json").ok();
    world.in_demo(as_user).ok();
    world.in_demo("brig rm --purge .").succeeds_with("are kept for 30 days");
    world.shell("grep -q '^+++ b/.mcp.json' .brig/set-aside/*/changes.patch").ok();
}

#[test]
fn a_run_on_a_terminal_asks_about_protected_files() {
    let world = World::booted();
    world.mkdir("other");
    let mut terminal = world.terminal("brig sh host -c 'echo first > .envrc'");
    terminal
        .expect("+first")
        .expect("a tool's setting")
        .expect("[y/N]")
        .send("y\n")
        .expect("applied 1 file");
    assert_eq!((terminal.process.status(), world.read("demo/.envrc")), (0, "first\n".into()));
    let mut terminal = world.terminal("brig sh host -c 'echo second > .envrc'");
    terminal.expect("[y/N]").send("\n").expect("`brig apply host` takes them");
    assert_eq!(
        world.terminal("brig sh host true").expect("has changed 1 protected file").process.status(),
        0
    );
    world
        .terminal("brig apply host")
        .expect("+second")
        .expect("[y/N]")
        .send("y\n")
        .expect("applied 1 file");

    world.guest("rm .envrc; echo a > a").ok();
    world.brig("undo host -y").ok();
    assert_eq!(world.guest("cat .envrc; echo third > .envrc").ok(), "second\n");
    world.brig("run -d host other").succeeds_with("are kept for 30 days");
    world
        .brig("run --rm host@once demo -c 'echo fourth > .envrc'")
        .succeeds_with(".envrc (modified, a tool's setting)");
    assert_eq!(
        (world.brig("ls -q").ok(), world.read("demo/.envrc")),
        ("host\n".into(), "second\n".into())
    );

    world.brig("run --review host demo -c 'echo fifth | tee a > .envrc'").ok();
    world.brig("apply host -y").succeeds_with(".envrc (a tool's setting)");
    assert_eq!(world.in_demo("cat a .envrc").ok(), "fifth\nsecond\n");
    world
        .brig("run --no-review --protect none host -c 'echo sixth > .envrc'")
        .succeeds_with("are kept for 30 days");
    assert_eq!(world.read("demo/.envrc"), "sixth\n");
}

#[test]
fn a_worktrees_own_repository_takes_only_everyday_settings() {
    let world = World::new().with_kernel();
    world.write(".gitconfig", IDENTITY);
    world.shell("git init -q main; cd main; git remote add origin https://me:hunter2@a.test; git commit -q --allow-empty -m first; git worktree add -q ../demo").ok();
    guest(&world, "git config -l | grep hunter2 && exit 1; git branch -qu main; git worktree add -q inner; git config core.pager planted").succeeds_with("main/.git/config (modified");
    assert_eq!(world.in_demo("git config branch.demo.merge; git config core.pager || git -C inner log --format=%s").ok(), "refs/heads/main\nfirst\n");
    assert_eq!(
        world.in_demo("brig apply . -y ~/main/.git/config > /dev/null; git config core.pager").ok(),
        "planted\n"
    );
    let reviewed = "brig run --review host@. -c 'git remote get-url origin'; brig diff . --stat";
    assert_eq!(world.in_demo(reviewed).ok(), "https://a.test\n0 files changed\n");
}

mod outside {
    use super::*;

    #[test]
    fn claude_code_does_a_days_git_work_with_no_question_asked() {
        let mut world = with_agents();
        world.write(".gitconfig", IDENTITY);
        world
        .in_demo(
            "git init -q; mkdir .vscode; echo 1 | tee a > .vscode/settings.json; git add -A; git commit -qm first; git clone -q . ../linked; git init -q --bare served.git
             git switch -qc feature; mkdir .husky; echo 2 | tee .husky/x > .vscode/settings.json; git add .husky .vscode; git commit -qm feature
             git switch -q main; git remote add origin $PWD/served.git; printf 'served.git\\n.claude\\n' > .git/info/exclude; echo mine > .vscode/settings.json",
        )
        .ok();
        let work = "set -e; cd $(git worktree list | head -n 1 | cut -d' ' -f1)
        git stash -q; git switch -q feature; git switch -qc fix main; echo b > b; git add b; git commit -qm fix; git push -qu origin fix
        git rebase -q feature; git branch -m fixed; git switch -q main; git stash pop -q
        git worktree add -q tree feature; git clone -q . copy; git init -q new; git -C new commit -q --allow-empty -m new; mv new moved
        git clone -q . gone; git worktree add -q went; git worktree remove went; rm -rf gone; git gc -q; echo ALL-DONE";
        let _model = provider_asking(&mut world, &CLAUDE_HOSTS, work);
        store_claude_login(&mut world, &["user:inference"]);
        let mut terminal = world.terminal(
            "env -C demo brig claude -p go --worktree day --dangerously-skip-permissions",
        );
        assert_eq!(terminal.expect("DONE").process.status(), 0);
        let log = world.read("../mock_model.py.log");
        assert!(log.contains("ALL-DONE"), "{log}");
        assert_eq!(
            world.in_demo("brig report . --json").json()["data"]["protectedFiles"],
            serde_json::json!([])
        );
        let seen = "git status --short; git config branch.fixed.remote; git log --format=%s fixed; git -C moved log --format=%s
        for other in tree copy .claude/worktrees/day; do git -C $other status --short; done";
        assert_eq!(
            world.in_demo(seen).ok(),
            " M .vscode/settings.json\n?? copy/\n?? moved/\n?? tree/\norigin\nfix\nfeature\nfirst\nnew\n"
        );
    }
}
