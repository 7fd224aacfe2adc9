//! What `rm` keeps, and how it is taken back.

use super::review::with_repository;
use super::undo::run;
use crate::support::World;

const LOOK: &str = "cat ~/talk /opt/root | xargs";

fn with_session() -> World {
    let world = with_repository("echo 0 > a");
    run(&world, "echo talk > ~/talk; echo root > /opt/root").ok();
    world
}

#[test]
fn a_removed_session_comes_back_with_all_but_its_login() {
    let world = with_repository("echo 0 > a");
    let own = "name: own\nextends: codex\nkind: shell\nimage: host\nmem: 512\ncpus: 1\n";
    world.write(".config/brig/own.yaml", own);
    let work = "mkdir -p ~/.codex; echo the-login > ~/.codex/auth.json; echo talk > ~/talk; echo root > /opt/root; echo dep > deps/kept";
    world.in_demo(&format!("brig run --guest-dir deps own@. -c '{work}'; brig checkpoint create . one; brig sh . rm a")).ok();
    assert!(
        world
            .brig("rm --all --purge --dry-run")
            .ok()
            .contains("would delete the checkpoint one of brig-own-demo")
    );
    let planned = world.in_demo("brig rm . --dry-run --purge").ok();
    for what in ["the checkpoint one", "the guest directory deps", "the guest home"] {
        assert!(planned.contains(&format!("would delete {what}")), "{planned}");
    }
    assert_eq!(
        world.in_demo("brig rm . --dry-run").ok().matches("would delete the login").count(),
        2
    );
    assert!(world.in_demo("brig rm .").ok().contains("for 7 days"));
    assert_eq!(
        world.shell("brig ls -q; ls .brig/homes; ! grep -rl --include=auth.json . .brig").ok(),
        ""
    );
    assert!(world.brig("rm --undo").ok().contains("own@demo"));

    world
        .in_demo("brig undo . -y; test -f a; brig rm --undo .; brig checkpoint restore . one -y")
        .ok();
    assert_eq!(
        world.in_demo(&format!("brig -q sh . -c '{LOOK}; cat deps/kept'")).ok(),
        "talk root\ndep\n"
    );
    world.in_demo("brig rm . --purge; brig rm --undo .").fails(3, "no removed sandbox is kept");
}

#[test]
fn a_session_that_has_taken_its_name_is_kept_in_its_place() {
    let world = with_session();
    world.in_demo("brig rm .").ok();
    run(&world, "echo second | tee ~/talk > /opt/root").ok();
    for expected in ["talk root\n", "second second\n"] {
        world.in_demo("brig rm --undo .").ok();
        assert_eq!(run(&world, LOOK).ok(), expected);
    }
}

#[test]
fn a_fresh_clone_inherits_only_the_policies_at_its_path() {
    let world = with_session();
    world.policy("closed", "default: deny");
    world
        .shell("mv demo first; cd first; brig policy attach closed host@.; cd; mv first demo")
        .ok();
    world.shell("cd demo; brig rm .; cd; mv demo old; git clone -q old demo").ok();
    assert_eq!(world.in_demo("brig policy check host@.").ok(), "closed\n");
    run(&world, "test ! -e ~/talk").ok();
    world.in_demo("brig rm . --purge").ok();
    let back =
        format!("cd old; brig rm --undo . >&2; brig policy check host@.; brig -q sh . -c '{LOOK}'");
    assert_eq!(world.shell(&back).ok(), "closed\ntalk root\n");
}

#[test]
fn removed_sandboxes_are_kept_within_their_limits() {
    let world = with_session();
    world.shell("brig run -d host demo; brig run -d host@saved demo; brig checkpoint create host@saved; brig fork host copy").ok();
    world.in_demo("BRIG_REMOVED_LIMIT=1k brig rm .").fails(1, "brig rm --purge");
    world.in_demo("BRIG_REMOVED_LIMIT=lots brig rm .").fails(1, "BRIG_REMOVED_LIMIT");
    assert_eq!(run(&world, LOOK).ok(), "talk root\n");
    world.shell("brig rm host; brig rm host@copy; brig rm host@saved").ok();
    let kept = || world.shell("brig rm --undo | grep -o '^host[^ -]*' | xargs").ok();
    assert_eq!(kept(), "host@saved host@copy\n");

    let old = "cd .brig/removed/1/brig-host-copy; mv * $(date -d '-8 days' +%s)000000";
    world.shell(&format!("({old}); brig rm --undo host@copy")).fails(3, "no removed sandbox");
    assert!(!world.path(".brig/removed/1/brig-host-copy").exists());
    let room = "$(( $(du -sB1 ~/.brig/sandboxes/*demo* | cut -f1) + 200000 ))B";
    let remove = format!("brig stop .; BRIG_REMOVED_LIMIT={room} brig rm .");
    world.in_demo(&remove).fails(1, "is left for removed sandboxes");
    assert_eq!(kept(), "host@saved\n");
    world.in_demo(&format!("brig rm --purge host@saved; {remove}")).ok();
    assert_eq!(kept(), "host@demo\n");
}

mod slow {
    use super::*;

    #[test]
    fn what_a_killed_rm_or_fork_has_begun_is_ended_by_the_next_command() {
        let world = with_session();
        world.shell("cd demo; brig stop .; cd; mkdir kept; cp -a .brig kept").ok();
        let left = "brig ls -q | wc -l; brig rm --undo | grep -c ^host || true; ls -A ~/.brig/homes | wc -l; ls -A ~/.brig/sandboxes | wc -l; ls -A ~/.brig/forks 2>&- | wc -l";
        let untouched = "1 0 1 1 0";
        for (line, done) in
            [("rm .", "0 1 0 0 0"), ("rm . --purge", "0 0 0 0 0"), ("fork . copy", "2 0 2 2 0")]
        {
            // Each is killed at a rename, which is where one state becomes the next.
            for rename in 1.. {
                let calls = "rename,renameat,renameat2";
                let ran = world.in_demo(&format!(
                "rm -rf ~/.brig; cp -a ~/kept/.brig ~; strace -o /dev/null -e trace={calls} -e inject={calls}:signal=KILL:when={rename} brig {line} >&2 && echo whole; {{ {left}; }} | xargs"
            ));
                let state = ran.ok();
                assert!(
                    [untouched, done].iter().any(|fine| state.trim().ends_with(fine)),
                    "{line}, at {rename}: {state}"
                );
                if state.starts_with("whole") {
                    assert!(rename > 1 && state.trim().ends_with(done));
                    break;
                }
            }
        }
    }
}
