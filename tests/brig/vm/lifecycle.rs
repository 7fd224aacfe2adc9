use crate::support::World;

#[test]
fn the_root_lasts_until_rm() {
    let world = World::booted();
    assert_eq!(world.guest("uname -r").ok(), world.shell("ls $BRIG_KERNEL_DIR").ok());
    world.guest("for place in /opt /usr/local ~ /tmp; do echo $place > $place/kept; done").ok();
    let mut transcript = world.transcript();
    transcript.run(
        "brig ls
        brig stop host
        brig stop host
        brig ls --json
        brig ls -q
        brig sh host -c 'pwd; cat /opt/kept /usr/local/kept ~/kept /tmp/kept'
        brig rm host --dry-run
        brig rm --all --dry-run
        brig rm --all
        brig rm host
        brig ls
        ls .brig/homes .brig/sandboxes
        brig rm host
        brig sh host -c 'pwd; ls /opt ~'
        brig reset -y",
    );
    transcript.check("lifecycle");
    assert_eq!(world.processes("").len(), 0);
}

#[test]
fn ten_runs_at_once_make_one_vm() {
    let world = World::new().with_kernel();
    let ids = world.shell("for i in {1..10}; do brig run host demo cat /proc/sys/kernel/random/boot_id & done | uniq -c").ok();
    assert!(ids.trim().starts_with("10 ") && ids.lines().count() == 1, "{ids}");
    assert_eq!(world.processes("qemu-system").len(), 1);
}

#[test]
fn logs_give_the_console_without_its_escapes() {
    let world = World::booted();
    let steps = world.run("BRIG_LOG=debug brig sh host true");
    assert!(
        steps.stdout.is_empty()
            && steps.stderr.contains("resolve")
            && steps.stderr.contains("time.busy"),
        "{steps:?}"
    );
    world.run("BRIG_LOG=loud brig ls").succeeds_with("BRIG_LOG: \"loud\" is not one of");

    let mut following = world.start("brig logs host --follow");
    assert!(following.first_line().contains("brig-host is up"));
    world
        .guest(r"printf 'one\n\033[31mtwo\033[0m\n' > /dev/console; stty -F /dev/console -echo")
        .ok();
    assert_eq!(world.brig("logs host --tail 2").ok(), "one\ntwo\n");
    assert_eq!(world.brig("logs host --tail=1 --raw").ok(), "\x1b[31mtwo\x1b[0m\r\n");
    world.brig("stop host").ok();
    assert_eq!(following.status(), 0);
    let rest = std::io::read_to_string(following.0.stdout.take().unwrap()).unwrap();
    assert!(rest.contains("two\n"), "{rest}");

    let log = world.brig("logs --supervisor host").ok();
    let events = ["booting", "started QEMU", "ready after", "halting the guest", "stopped"];
    assert!(events.map(|event| log.find(event).expect(&log)).is_sorted(), "{log}");
}

#[test]
fn a_user_of_the_original_keeps_home_and_project() {
    let world = World::new().with_kernel();
    let home = world.mkdir(".brig/homes/brig-host-old");
    let project = world.path("demo");
    world.write(home.join("notes"), "kept\n");
    let entry = serde_json::json!({"home": home, "sandbox": "brig-host-old", "project": project, "ephemeral": true});
    let other = serde_json::json!({"home": "/elsewhere", "sandbox": "brig-codex", "later": 1});
    world.write(
        ".brig/sessions.json",
        serde_json::json!({"host@old": entry, "codex": other}).to_string(),
    );
    world.write(".brig/networks.json", r#"{"brig-host-old": "none"}"#);

    assert_eq!(
        world.inside("host@old", "pwd; cat ~/notes; ls /sys/class/net").ok(),
        "/work/demo\nkept\nlo\n"
    );
    world.brig("rm host@old").ok();
    assert!(!home.exists());
    let left: serde_json::Value = serde_json::from_str(&world.read(".brig/sessions.json")).unwrap();
    assert_eq!(left, serde_json::json!({"codex": other}));
}

mod slow {
    use super::*;

    #[test]
    fn each_session_keeps_to_its_own_project() {
        let world = World::booted();
        world.mkdir("other");
        world.mkdir("named-two/sub");
        world.guest("touch ~/first /opt/first").ok();
        world
        .transcript()
        .run(
            "brig run host@two other --home named --cpus 2 --mem 600 -c 'pwd; nproc; ls ~ /opt; free -m | awk \"/Mem/ { print int(\\$2 / 100) }\"'
            brig run host other -c 'pwd; ls /work/*'
            brig run host@two --no-project -c pwd
            env -C named-two/sub brig sh host@two pwd
            brig sh host --name Two true
            brig ls
            brig rm host@two
            ls named-two",
        )
        .check("sessions");

        // A project that was deleted and made again is not the one that the guest holds.
        world.shell("mv other old; mkdir other; touch other/new").ok();
        assert_eq!(world.guest("ls").ok(), "new\n");
        world.shell("rm -r other; ln -s old other").ok();
        world
            .transcript()
            .run("brig sh host true\nbrig plan host\nbrig stop host\nbrig rm host")
            .check("project-behind-link");
    }
}
