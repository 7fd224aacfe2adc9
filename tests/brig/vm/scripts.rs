//! `--timeout`, `--rm`, and stopping when idle.

use crate::support::{World, eventually};

#[test]
fn rm_removes_only_what_its_run_can_spare() {
    let world = World::new().with_kernel();
    world.brig("run --rm host demo -- -c 'touch made; exit 4'").fails(4, "");
    assert!(world.path("demo/made").exists() && !world.path(".brig/homes/brig-host").exists());
    assert_eq!(world.brig("ls -q").ok(), "");

    world
        .brig("run --rm --review host demo -- touch pending")
        .succeeds_with("1 changed file pending");
    world.brig("sh --rm host true").fails(1, "removes only what its own run makes");
    assert!(world.brig("diff host --stat").ok().contains("pending"));
    // It is not remembered: the sandbox outlasts a later run that leaves nothing pending.
    world.guest("rm pending").ok();
    assert_eq!(world.brig("ls -q").ok(), "host\n");

    world.brig("run --rm --background host@held demo -- -c 'read a; exit 6'").ok();
    let mut terminal = world.terminal("brig attach host@held");
    terminal.send("\r");
    assert_eq!((terminal.process.status(), world.brig("ls -q").ok()), (6, "host\n".into()));
}

#[test]
fn only_an_idle_sandbox_stops_by_itself() {
    let world = World::new().with_kernel();
    let is_running = || world.brig("ls").ok().contains("running");
    let stays = |why: &str| {
        std::thread::sleep(std::time::Duration::from_secs(3));
        assert!(is_running(), "{why}");
    };
    assert_eq!(world.brig("plan host@. demo --json").json()["data"]["idleStop"], "30m");
    assert!(world.brig("plan host demo --json").json()["data"].get("idleStop").is_none());
    world.profile("own", "kind: shell\nidleStop: 2H\n");
    for (variable, flag, expected) in
        [("", "", "2h"), ("3h", "", "3h"), ("3h", "--idle-stop 4h", "4h")]
    {
        let plan =
            world.run(&format!("BRIG_IDLE_STOP={variable} brig plan {flag} own demo --json"));
        assert_eq!(plan.json()["data"]["idleStop"], expected);
    }
    world.brig("run host demo -- -c 'sleep 999 >/dev/null 2>&1 &'").ok();
    world.brig("run -d --idle-stop 1s host").ok();
    stays("a process is left");
    world.brig("network publish host 8123").ok();
    world.guest("pkill sleep").ok();
    stays("a port is published");
    world.brig("network unpublish host --all").ok();
    eventually("the stop", || (!is_running()).then_some(()));
    assert!(world.brig("logs --supervisor host").ok().contains("it is idle"));
}

mod slow {
    use super::*;

    #[test]
    fn a_timeout_ends_just_the_commands_own_tree() {
        let world = World::booted();
        world.guest("sleep 777 >/dev/null 2>&1 &").ok();
        let stubborn =
            "(setsid sh -c \"trap \\\"\\\" TERM HUP; sleep 888\" &); echo begun; sleep 888";
        let ended =
            world.brig(&format!("sh --timeout 4s host -c '{stubborn}'")).fails(124, "--timeout");
        assert_eq!(ended.stdout, "begun\n");
        assert_eq!(world.guest("pgrep -af '^sleep' | cut -d' ' -f2-").ok(), "sleep 777\n");
        let tidy = "trap \"sleep 0.2; echo saved; exit\" TERM; sleep 888 & wait";
        assert_eq!(
            world.brig(&format!("sh --timeout 4s host -c '{tidy}'")).fails(124, "").stdout,
            "saved\n"
        );
        world.brig("sh --timeout 1h host -c 'exit 5'").fails(5, "");
        world.brig("sh --timeout 1s --background host sleep 888").ok();
        assert!(world.brig("wait host --json").fails(124, "").stdout.contains("timed-out"));
        // It is not remembered, and after the ref the new flags are the command's.
        world.guest("sleep 2").ok();
        let words = "--timeout 1s --rm --background --idle-stop";
        assert_eq!(world.brig(&format!("sh host echo {words}")).ok(), format!("{words}\n"));
        world.brig("sh --timeout 30 host true").fails(2, "with its unit");
        world.brig("run -d --timeout 1m host").fails(2, "starts none");
    }
}
