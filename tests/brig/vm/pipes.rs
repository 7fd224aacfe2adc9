use std::io::Read;

use rustix::process::Signal;

use crate::support::{World, eventually, finish, signal};

#[test]
fn streams_words_and_the_status_are_the_guests() {
    let world = World::booted();
    world.guest("echo 'export FROM=profile; false' > ~/.bash_profile; echo data > plain").ok();
    world
        .transcript()
        .run(
            r#"brig sh host -c 'echo out; echo err >&2; exit 42'
            brig sh host printf '[%s]' 'a b' '*' '$HOME' '' ';' -d
            brig sh host -c 'echo $0 $1 $FROM ~' zero one
            brig sh host -ec 'false; echo not reached'
            brig sh host -eo pipefail -c 'false | true; echo not reached'
            brig sh host -xc 'echo traced'
            brig sh host -uc 'echo $UNSET'
            brig sh host 'ls | wc -l'
            brig sh host -c 'kill -9 $$'
            brig sh host -d --json printf 'no newline'
            brig --json sh host -c 'kill -TERM $$'
            brig --json run host -d
            brig create host
            brig exec host -- sh -c 'echo ${FROM-no login shell}'
            brig -q exec host -- nosuchprogram
            brig -q exec host -- ./plain
            brig --verbose sh host true"#,
        )
        .check("guest-commands");
    assert_eq!(world.feed("brig sh host", "echo $FROM").ok(), "profile\n");
    let not_text = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"\xff\xfe");
    assert_eq!(
        finish(world.command("brig sh host printf %s").arg(not_text), b"").bytes,
        b"\xff\xfe"
    );

    world.guest("rm /usr/bin/bash").ok();
    assert_eq!(world.brig("sh host -c 'echo $0'").ok(), "/bin/sh\n");
}

#[test]
fn no_command_waits_for_what_it_does_not_need() {
    let world = World::booted();
    assert_eq!(world.start("brig sh host true").status(), 0, "with stdin held open");
    assert_eq!(world.shell("brig sh host yes | head -1; echo ${PIPESTATUS[0]}").ok(), "y\n141\n");

    // A background child neither holds the command up nor dies when it next prints.
    world.guest("(until [ -e go ]; do sleep 0.1; done; echo late; touch survived) &").ok();
    world.write("demo/go", "");
    eventually("the background child", || world.path("demo/survived").exists().then_some(()));

    let mut stalled = world.start("brig sh host yes");
    assert_eq!(stalled.first_line(), "y");
    assert_eq!(world.guest("head -c 5000000 /dev/zero").bytes.len(), 5_000_000);
}

#[test]
fn signals_reach_the_command() {
    let world = World::booted();
    let waits = "echo ready; while sleep 0.1; do :; done";
    let mut trapping = world.start(&format!("brig sh host -c 'trap \"exit 7\" TERM; {waits}'"));
    trapping.first_line();
    signal(trapping.0.id(), Signal::TERM);
    assert_eq!(trapping.status(), 7);

    let mut orphaned = world
        .start(&format!("brig sh host -c 'exec 2>/dev/null; trap \"touch hung-up\" HUP; {waits}'"));
    orphaned.first_line();
    drop(orphaned);
    eventually("the hang-up", || world.path("demo/hung-up").exists().then_some(()));
}

mod slow {
    use super::*;

    #[test]
    fn a_hundred_megabytes_pass_through_unchanged() {
        let world = World::booted();
        let mut bytes = vec![0; 100_000_000];
        std::fs::File::open("/dev/urandom").unwrap().read_exact(&mut bytes).unwrap();
        let ran = world.feed("brig sh host cat", &bytes);
        assert!(
            ran.status == 0 && ran.bytes == bytes,
            "{} of {} bytes: {}",
            ran.bytes.len(),
            bytes.len(),
            ran.stderr
        );
    }
}
