//! What makes a step, and what a project's history outlives.

use super::review::with_repository;
use super::undo::run;
use crate::support::{World, eventually};

fn kinds(world: &World) -> String {
    let listed = world.in_demo("brig undo . --list --json").json();
    let steps = listed["data"]["steps"].as_array().unwrap();
    Vec::from_iter(steps.iter().map(|step| step["kind"].as_str().unwrap())).join(" ")
}

#[test]
fn each_line_that_the_user_submits_begins_a_step() {
    let world = with_repository("echo 0 > a");
    run(&world, "echo earlier >> a").ok();
    let mut terminal = world.terminal("env -C demo brig -q sh host@.");
    for (number, line) in
        ["echo 1 >> a", "cat a", "echo 2 >> a; mv a b", "echo 3 >> b"].iter().enumerate()
    {
        terminal
            .send(&format!("{line}; echo done$(({number}))\r"))
            .expect(&format!("done{number}"));
    }
    assert_eq!(kinds(&world), "run run run run");
    let added = |flags: &str| {
        world.in_demo(&format!("brig diff . {flags} | grep '^+[0-9a-z]' | xargs")).ok()
    };
    assert_eq!(
        [added(""), added("--steps 1"), added("--steps 4")],
        ["+1 +2 +3\n", "+3\n", "+earlier +1 +2 +3\n"]
    );
    assert_eq!(world.in_demo("brig -q undo . -y >&2; xargs < b").ok(), "0 earlier 1 2\n");
    assert_eq!(world.in_demo("brig -q undo . -y --run >&2; ls; xargs < a").ok(), "a\n0 earlier\n");

    run(&world, "echo shown >> a").ok();
    run(&world, "mkdir build; echo > build/out").ok();
    assert_eq!(added(""), "+shown\n");
}

#[test]
fn what_the_user_copies_in_or_writes_over_ssh_is_passed_over() {
    let world = with_repository("echo 0 > a");
    world.name_user();
    run(&world, "true").ok();
    world.shell("brig ssh-config --install -y; echo mine > mine").ok();
    let host = world.in_demo("brig ssh-config . | head -n1").ok();
    let mut editor = world.start(&format!(
        "ssh {} 'echo ready; while read name; do echo edit > $name; done'",
        host.split_whitespace().next().unwrap()
    ));
    assert_eq!(editor.first_line(), "ready");
    run(&world, "echo 1 >> a").ok();
    let mut agent = world.start(
        "env -C demo brig -q sh host@. -ec 'echo 2 >> a; echo ready; read line; echo 3 >> a'",
    );
    assert_eq!(agent.first_line(), "ready");
    std::io::Write::write_all(editor.0.stdin.as_mut().unwrap(), b"edited\n").unwrap();
    eventually("the editor's file", || world.path("demo/edited").exists().then_some(()));
    std::io::Write::write_all(agent.0.stdin.as_mut().unwrap(), b"\n").unwrap();
    assert_eq!(agent.status(), 0);
    world.in_demo("brig cp ../mine .:mine").ok();
    assert_eq!(kinds(&world), "cp ssh run run");

    let look = "cat * | xargs";
    assert_eq!(world.in_demo(&format!("brig undo . -y >&2; {look}")).ok(), "0 1 edit mine\n");
    assert_eq!(
        world.in_demo(&format!("brig undo . -y --mine mine >&2; {look}")).ok(),
        "0 1 edit\n"
    );
}

#[test]
fn the_history_of_every_run_outlives_its_sandbox() {
    let world = with_repository("echo 0 | tee a b > c");
    world.brig("run host demo -c 'rm a'").ok();
    world.brig("run --rm host@once demo -c 'rm b'").ok();
    world.brig("run --history off host@off demo -c 'rm c'").ok();
    assert_eq!(world.shell("brig undo host -y >&2; ls demo").ok(), "a\n");
    assert_eq!(world.shell("brig undo host@once -y >&2; ls demo | xargs").ok(), "a b\n");
    world.brig("undo host@off -y").fails(1, "nothing to undo");
    world.brig("checkpoint create host@off").succeeds_with("does not hold the project");
    // `.` has the steps of all its sessions.
    assert_eq!(kinds(&world), "undo undo run run");

    world.shell("brig sh host rm a b; brig rm --all -y --purge; mv demo moved").ok();
    assert_eq!(world.shell("cd moved; brig undo . -y >&2; ls | xargs").ok(), "a b\n");
    world.shell("cd moved; brig undo . --forget").fails(1, "pass -y");
    world.shell("cd moved; brig undo . --forget -y; brig undo . -y").fails(1, "nothing to undo");
}

#[test]
fn a_session_and_its_pending_changes_follow_a_project_that_moves() {
    let world = with_repository("echo 0 > a");
    world.in_demo("brig run --review --guest-dir deps host@. -c 'echo 1 | tee ~/home deps/kept >> a'; brig checkpoint create . one").ok();
    let reference = world.brig("ls -q").ok();
    world.shell("mkdir far; mv demo far/app; git clone -q far/app demo").ok();
    let look = "brig -q sh host@. -c 'cat a ~/home deps/kept | xargs'";
    assert_eq!(
        world.shell(&format!("cd far/app; brig checkpoint restore . one -y >&2; {look}")).ok(),
        "0 1 1 1\n"
    );
    assert_eq!(
        world.shell("cd far/app; brig apply . -y >&2; xargs < a; brig ls -q").ok(),
        format!("0 1\n{reference}")
    );
    // The clone in its old place is another project.
    assert_eq!(run(&world, "xargs < a; test ! -e ~/home").ok(), "0\n");
    assert_eq!(world.brig("ls -q").ok().lines().count(), 2);
}

/// As under systemd, where the file server has a root of its own and the supervisor makes the links.
#[test]
fn a_deleted_file_is_kept_by_a_link_whether_or_not_mounts_are_shared() {
    use rustix::mount::MountPropagationFlags as Flags;
    let world = with_repository("head -c 3000000 /dev/urandom > large");
    let inode = world.in_demo("stat -c %i large").ok();
    for propagation in [Flags::PRIVATE, Flags::SHARED] {
        rustix::mount::mount_change("/", propagation | Flags::REC).unwrap();
        world.in_demo("brig run --history 1M host@. -c 'rm large'; brig stop .").ok();
        assert_eq!(world.in_demo("brig undo . -y >&2; stat -c %i large").ok(), inode);
    }
}

#[test]
fn at_the_historys_limit_the_guests_change_fails() {
    let world =
        with_repository("seq 100000 | tee a > b; mkdir out; cp a out; touch out/CACHEDIR.TAG");
    world.in_demo("brig run -d --history 1M host@.").ok();
    let ran = run(&world, "echo > out/a; echo > a; echo > b").fails(1, "Disk quota exceeded");
    assert!(
        ran.stderr.contains("the first was of b")
            && ran.stderr.contains("brig run -d --history 2G host@"),
        "{ran:?}"
    );
    world.in_demo("brig undo . -y").fails(1, "↳ out/a");
    world.in_demo("git diff --quiet a b; brig run -d --history 2G host@.").ok();
    run(&world, "echo | tee a > b").ok();
    world.in_demo("brig undo . -y; git diff --quiet a b").ok();
}

mod slow {
    use super::*;

    #[test]
    fn a_worktree_that_the_guest_has_wiped_comes_back_after_another_start() {
        let world = with_repository("echo 0 > a");
        world
            .shell("mv demo main; git -C main worktree add -q ../demo; echo mine > demo/notes")
            .ok();
        let wipe = "find . -mindepth 1 -delete";
        let look = "git status --short; cat a notes";
        run(&world, "true").ok();
        world.in_demo("brig checkpoint create . whole").ok();
        for back in ["undo . -y", "checkpoint restore . whole -y"] {
            run(&world, wipe).ok();
            world.in_demo(&format!("brig stop .; brig sh . ls; brig {back}")).ok();
            assert_eq!(world.in_demo(look).ok(), "?? notes\n0\nmine\n");
            assert_eq!(run(&world, look).ok(), "?? notes\n0\nmine\n");
        }
    }
}
