//! Commands that outlive their terminal.

use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;

use super::agents::with_agents;
use crate::support::{World, eventually, signal};

pub const DETACH: &str = "\x1cd";
const AGENT: &str = "env -C demo brig claude";

/// `claude` is a shell with a prompt of its own.
fn with_shell_as_agent() -> World {
    let world = World::new().with_kernel();
    world.script("../bin/claude", "#!/bin/sh\nshift 2\nPS1='agent> ' exec sh \"$@\"\n");
    world.mkdir("demo/.git");
    world
}

fn running(world: &World) -> serde_json::Value {
    world.brig("ls --json").json()["data"]["sandboxes"][0]["running"].clone()
}

#[test]
fn an_agent_outlives_its_terminal() {
    let world = with_shell_as_agent();
    let modes = world.terminal("true").modes();
    let mut first = world.terminal(AGENT);
    first
        .expect("Ctrl-\\ d detaches")
        .expect("agent> ")
        .send("kept=yes; seq 100 200; stty size\r")
        .expect("30 100");
    let meanwhile = first.send("sleep 1; echo slept$kept\r").read_until("sleptyes");
    assert!(!meanwhile.contains("starting"), "the spinner draws over the agent: {meanwhile:?}");
    first
        .send("while [ ! -e go ]; do sleep .1; done; printf '\\a'; echo on$kept\r")
        .expect("on$kept");
    signal(first.process.0.id(), Signal::KILL);
    first.process.0.wait().unwrap();
    assert_eq!(
        (&running(&world)[0]["command"], running(&world)[0].get("alert")),
        (&"claude".into(), None)
    );
    world.write("demo/go", "");
    eventually("the bell", || world.brig("ls").ok().contains("(wants you)").then_some(()));

    // Nothing restarts it unasked, and a refusal changes nothing.
    world.run("env -C demo brig sh --review . true").fails(1, "that would end its claude");
    assert_eq!(world.in_demo("brig report . --json").json()["data"]["review"], false);
    world
        .terminal("env -C demo brig --docker claude")
        .expect("Restart?")
        .send("n\r")
        .expect("nothing was changed");

    let mut second = world.terminal(AGENT);
    second.expect("101").expect("onyes").resize(41, 121);
    second.send("until [ \"$(stty size)\" != '30 100' ]; do :; done; stty size\r").expect("41 121");
    assert!(running(&world)[0].get("alert").is_none());
    let mut third = world.terminal("env -C demo brig attach .");
    third.expect("41 121").send("stty size\r");
    second.expect("30 100").send(DETACH).expect("detached; claude goes on");
    assert_eq!((second.process.status(), second.modes()), (0, modes));

    let mut waiting = world.start("env -C demo brig wait .");
    third.send("touch .git/config.worktree; mkdir .git/hooks; touch .git/HEAD .git/hooks/pre-push; exit 9\r").expect("new file mode").expect("[y/N]").send("\r");
    assert_eq!((third.process.status(), waiting.status()), (9, 9));
    world.run("env -C demo brig wait .").fails(9, "pre-push");
    world.terminal("env -C demo brig attach .").expect("claude has ended").expect("exit 9");

    // A piped run is not held, and a hang-up of a held one is only a detach.
    assert_eq!(world.feed(&format!("{AGENT} -c cat"), "a\nb").ok(), "a\nb");
    let mut last = world.terminal(AGENT);
    last.expect("agent> ");
    signal(last.process.0.id(), Signal::HUP);
    assert_eq!(last.process.status(), 129);
    let mut waiting = world.start("env -C demo brig wait .");
    signal(world.processes("qemu-system")[0], Signal::KILL);
    assert_eq!(waiting.status(), 1);
    world.run("env -C demo brig wait .").fails(1, "stopped while the command was running");
    assert!(world.run("env -C demo brig report .").ok().contains("sandbox stopped"));
}

#[test]
fn a_held_commands_output_is_kept_safely() {
    let mut world = World::new().with_kernel();
    world.set("BRIG_SECRET_STORE", "file");
    world.profile("own", "kind: shell\nsecrets: [{name: login}]\nvolumes: [{kind: tmpfs, path: .own}]\nfiles: [{path: .own/login, ref: secrets.login}]\n");
    world.feed("brig secret create login", r#"{"token": "first-0123456789abcdef"}"#).ok();
    let script = "echo $TOKEN; cat ~/.own/login; while read line; do eval \"$line\"; done";
    world.brig("wait own").fails(3, "no sandbox");
    assert_eq!(
        world
            .run(&format!("TOKEN=tok-5e1f0 brig sh --background --env TOKEN own -c '{script}'"))
            .ok(),
        "own\n"
    );
    let mut follower = world.start("brig logs --output own --follow");
    assert_eq!(follower.first_line(), "*********");
    let mut terminal = world.terminal("brig attach own");
    terminal.expect("tok-5e1f0");
    world.feed("brig secret update login", r#"{"token": "second-0123456789abcdef"}"#).ok();
    terminal.send("cat ~/.own/login; echo; echo se$?en\r").expect("second-0").expect("se0en");
    let logged = eventually("the log", || {
        Some(world.brig("logs --output own").ok()).filter(|log| log.contains("se0en"))
    });
    assert!(
        logged.matches(&"*".repeat(35)).count() == 2 && !logged.contains("0123456789"),
        "{logged}"
    );
    drop(follower);

    signal(terminal.process.0.id(), Signal::STOP);
    let mut typist = world.terminal("brig attach own");
    typist.expect("se0en").send("read a; stty -opost; yes $(seq -s x 200) | head -c 24000000; stty opost; echo; echo do$?ne\r\r").send(DETACH);
    assert_eq!(typist.process.status(), 0);
    eventually("the flood", || {
        world.brig("logs --output own --tail 2").ok().contains("do0ne").then_some(())
    });
    let log = world.path(".brig/sandboxes/brig-own/runs/1.log").metadata().unwrap();
    assert!(log.len() <= 16 << 20 && log.mode() & 0o777 == 0o600);
    signal(terminal.process.0.id(), Signal::CONT);
    terminal.expect("do0ne");

    signal(world.processes("__held")[0], Signal::KILL);
    world.brig("wait own").fails(1, "was interrupted");
}

mod outside {
    use super::*;

    #[test]
    fn a_full_screen_program_survives_a_detach() {
        let world = World::booted();
        world.write("demo/notes", "first line\n");
        world.brig("sh --background host vim -u NONE -N -n notes").ok();
        let mut terminal = world.terminal("brig attach host");
        terminal
            .expect("first line")
            .send("oadded")
            .expect("added")
            .send(DETACH)
            .expect("\x1b[?1049l")
            .expect("vim goes on");
        let mut shell = world.terminal("PS1=host> bash --norc");
        shell
            .send("brig attach host\r")
            .expect("\x1b[?1049h")
            .expect("first line")
            .expect("added")
            .expect("INSERT");
        shell
            .send("\x03")
            .expect("\x1b[K")
            .send(":suspend\r")
            .expect("Stopped")
            .send("kill -9 %1\r");
        let mut last = world.terminal("brig attach host");
        last.expect("added").send(":wq\r");
        assert_eq!(
            (last.process.status(), world.read("demo/notes")),
            (0, "first line\nadded\n".into())
        );
    }

    #[test]
    fn codex_starts_with_no_terminal_to_answer_it() {
        let world = with_agents();
        world.run("env -C demo brig --offline --background codex").ok();
        eventually("its first screen", || {
            world.run("env -C demo brig logs --output .").ok().contains("ChatGPT").then_some(())
        });
        let mut terminal = world.terminal("env -C demo brig codex");
        terminal.expect("ChatGPT").send("\x1b[92;5u\x1b[92;5:3ud").expect("codex goes on");
    }
}
