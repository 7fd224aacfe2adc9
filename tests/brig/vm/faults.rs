use rustix::mount::MountFlags;
use rustix::process::Signal;

use crate::support::{World, asset, eventually, greet, signal};

fn wait_until_nothing_runs(world: &World) {
    eventually("every process to end", || world.processes("").is_empty().then_some(()));
}

#[test]
fn an_interrupted_boot_leaves_nothing_running() {
    let world = World::new().with_kernel();
    let booting = world.start("BRIG_COLD_BOOT=1 BRIG_ACCEL=tcg brig run host demo -d");
    eventually("QEMU", || world.processes("qemu-system").pop());
    drop(booting);
    wait_until_nothing_runs(&world);
    assert_eq!(world.guest("pwd").ok(), "/work/demo\n");
}

#[test]
fn an_unreadable_record_stops_a_run_and_not_a_removal() {
    let world = World::booted();
    let path = ".brig/sandboxes/brig-host/record.json";
    let sound = world.read(path);
    for damaged in [
        "",
        &sound.replace("\"version\": 1", "\"version\": 2"),
        &sound.replacen('{', "{\"unheardOf\": [],", 1),
    ] {
        world.write(path, damaged);
        world.brig("sh host true").fails(1, "record.json: ");
        assert_eq!(world.read(path), damaged);
    }
    assert!(world.brig("ls").ok().contains("-   brig-host running"));
    world.brig("rm host").ok();
    assert!(world.processes("").is_empty() && world.path(".brig/homes/brig-host").exists());
}

#[test]
fn a_guest_that_has_hung_holds_neither_a_new_command_nor_an_attached_one() {
    let world = World::booted();
    let try_port = "(until [ -e go ]; do sleep 0.2; done
        cat < /dev/tcp/host.brig.internal/7001 || echo -n closed; echo) > answer 2> /dev/null &";
    world.guest(try_port).ok();
    let mut attached = world.start("brig sh host -c 'echo ready; sleep 999'");
    attached.first_line();
    let qemu = world.processes("qemu-system")[0];
    signal(qemu, Signal::STOP);
    let mut stdin = attached.0.stdin.take().unwrap();
    std::thread::spawn(move || std::io::copy(&mut std::io::repeat(0), &mut stdin));
    greet("127.0.0.1:7001", "open");
    world.run("BRIG_READY_TIMEOUT=2 brig sh host --host-port 7001 true").fails(1, "brig stop host");
    let ended = eventually("brig to give up", || {
        signal(attached.0.id(), Signal::TERM);
        attached.0.try_wait().unwrap()
    });
    assert_eq!(ended.code(), Some(143));
    signal(qemu, Signal::CONT);
    // Asked by the guest itself, since a new command would set the ports again.
    world.write("demo/go", "");
    let answer = eventually("the guest to try the port", || {
        std::fs::read_to_string(world.path("demo/answer")).ok().filter(|text| text.ends_with('\n'))
    });
    assert_eq!(answer, "closed\n");
    assert_eq!(world.guest("echo back").ok(), "back\n");
}

#[test]
fn trouble_on_the_host_costs_no_sandbox() {
    let world = World::new().with_kernel();
    let state = world.mkdir(".brig");
    rustix::mount::mount("tmpfs", &state, "tmpfs", MountFlags::empty(), c"size=16k").unwrap();
    world.brig("run host demo -d").fails(1, "No space left");
    assert_eq!(world.processes("").len(), 0);
    rustix::mount::unmount(&state, rustix::mount::UnmountFlags::DETACH).unwrap();

    world.brig("run host demo -c 'echo kept > /opt/file'").ok();
    let supervisor = world.processes("__supervisor");
    world.shell("brig=$(command -v brig); cp $brig $brig.new; mv $brig.new $brig").ok();
    assert_eq!(world.guest("cat /opt/file").ok(), "kept\n");
    assert_eq!(world.processes("__supervisor"), supervisor);

    world.shell("rmdir demo").ok();
    world.brig("sh host true").succeeds_with("is gone, so none is mounted");
    world.shell("mkdir demo; echo again > demo/file").ok();
    assert_eq!(world.brig("run host demo -c 'cat file'").ok(), "again\n");

    world.shell("brig stop host; find .brig ! -type s ! -type l -exec chmod a-w {} +").ok();
    world.brig("sh host true").fails(1, "Permission denied");
    assert!(world.brig("ls").ok().contains("stopped"));
    world.shell("chmod -R u+w .brig").ok();
    assert_eq!(world.guest("cat /opt/file").ok(), "kept\n");
}

#[test]
fn commands_at_once_on_many_refs_end_in_one_state() {
    let world = World::new().with_kernel();
    world.write(
        ".config/brig/policies/open.yaml",
        "{apiVersion: brig.sh/v1alpha1, name: open, egress: {default: allow}}",
    );
    // Only a removal may fail, for finding nothing.
    world.shell(r#"try() { brig "$@" || [ $? = 3 ] || touch failed; }
        for n in 1 2 3; do
            try run host@$n demo -d --network shared --publish 300$n & try policy attach open host -n $n &
            (try ls; try stop host@$n; try rm host@$((n % 3 + 1))) &
        done
        try rm --all -y & wait; [ ! -e failed ]
        for n in 1 2 3; do brig run host@$n -d --network shared & done; wait"#).ok();
    assert_eq!(world.brig("ls").ok().matches("running").count(), 3);
    assert_eq!(world.processes("qemu-system").len(), 3);
    assert_eq!(world.shell("readlink .brig/switch/brig-* | sort -u | wc -l").ok(), "3\n");
    assert_eq!(world.brig("policy ls").ok().matches("host -n").count(), 3);
    world.shell("for n in 1 2 3; do brig rm host@$n & brig rm --all -y & done; wait").ok();
    assert_eq!(world.processes("").len(), 0);
    assert_eq!(world.shell("find .brig/homes .brig/sandboxes -mindepth 1").ok(), "");
}

#[test]
fn a_sandbox_of_another_protocol_is_restarted_before_it_is_used() {
    let world = World::booted();
    let make_foreign = || {
        world.shell(r#"sed -i 's/"version": [0-9]*/"version": 0/' .brig/sandboxes/brig-host/vm/booted.json"#).ok();
        world.processes("__supervisor")
    };
    world.guest("echo kept > /opt/file").ok();
    let supervisor = make_foreign();
    assert!(world.brig("ls").ok().contains("running"));
    assert_eq!(
        world.guest("cat /opt/file").succeeds_with("another version of brig started it").stdout,
        "kept\n"
    );
    assert_ne!(world.processes("__supervisor"), supervisor);

    world.brig("sh --background host sleep 999").ok();
    let supervisor = make_foreign();
    world.brig("sh host true").fails(1, "that would end its sleep");
    world.brig("cp host:/opt/file copy").fails(1, "that would end its sleep");
    assert_eq!(world.processes("__supervisor"), supervisor);
    world
        .terminal("brig cp host:/opt/file copy")
        .expect("Restart?")
        .send("y\r")
        .expect("stopping brig-host")
        .process
        .status();
    assert_eq!(world.read("copy"), "kept\n");

    world.brig("run host -d").ok();
    make_foreign();
    world.brig("rm host").ok();
    eventually("its processes to end", || world.processes("").is_empty().then_some(()));
}

mod slow {
    use super::*;

    #[test]
    fn the_next_command_recovers_from_any_killed_process() {
        let mut world = World::new().with_kernel();
        world.set("BRIG_PROXY_SECRETS", "1");
        for part in ["__supervisor", "__share", "__gateway", "__proxy", "qemu-system"] {
            world.guest(&format!("echo {part} > /opt/synced; sync")).ok();
            signal(world.processes(part)[0], Signal::KILL);
            wait_until_nothing_runs(&world);
            assert_eq!(world.brig("ls --json").json()["data"]["sandboxes"][0]["state"], "stopped");
            assert_eq!(world.guest("cat /opt/synced").ok().trim(), part);
        }
        let log = world.brig("logs --supervisor host").ok();
        assert!(
            log.contains("the file server ended") && log.matches("booting").count() == 6,
            "{log}"
        );
    }

    #[test]
    fn a_guest_that_fills_the_hosts_disk_waits_for_room() {
        let world = World::new().with_kernel();
        let state = world.mkdir(".brig");
        rustix::mount::mount("tmpfs", &state, "tmpfs", MountFlags::empty(), c"size=6m").unwrap();
        let resize =
            |size| rustix::mount::mount_remount(&state, MountFlags::empty(), size).unwrap();
        let start_until = |warning: &str, arguments: &str| {
            // A new file, since an earlier command may still write to the old.
            world.shell("rm -f said; touch said").ok();
            let started = world.start(&format!("sh -c \"brig {arguments} 2> said\""));
            eventually(warning, || world.read("said").contains(warning).then_some(()));
            started
        };
        let write = "yes | head -c 8M | dd conv=fsync status=none";
        let read = "dd if=/opt/big iflag=direct bs=1M status=none | md5sum";
        let written = world.shell("yes | head -c 8M | md5sum").ok();

        let mut writing =
            start_until("is full", &format!("run host demo -c '{write} of=/opt/big; {read}'"));
        world.brig("sh host true").fails(1, "free some space");
        resize("size=14m");
        assert_eq!(writing.first_line(), written.trim());
        assert_eq!(writing.status(), 0);

        eventually("the pause to end", || (world.brig("sh host true").status == 0).then_some(()));
        let _writing = start_until("is full", &format!("sh host -c '{write} of=/opt/more'"));
        let mut stopping = start_until("what it has not synced is lost", "stop host");
        resize("size=64m");
        assert_eq!(stopping.status(), 0);
        assert_eq!(world.guest(read).ok(), written);
        world.brig("rm host").ok();
        rustix::mount::unmount(&state, rustix::mount::UnmountFlags::DETACH).unwrap();
    }

    #[test]
    fn a_failed_boot_leaves_only_its_consoles_last_lines() {
        let mut world = World::new().with_kernel();
        world.set("BRIG_COLD_BOOT", "1");
        // A real kernel, with a module that it refuses.
        let kernel = asset("brig/kernel");
        world.shell(&format!("cp -rL {}/* kernel; cd kernel/lib/modules/*/kernel/fs; cp ../net/802/stp.ko* overlayfs/; cd overlayfs; rm overlay.*; for f in stp.*; do mv $f overlay.${{f#stp.}}; done", kernel.display())).ok();
        world.set("BRIG_KERNEL_DIR", "kernel");
        world
            .brig("run host demo -d")
            .fails(1, "did not boot")
            .fails(1, "brig-init: cannot mount overlay");
        assert_eq!(world.processes("").len(), 0);

        world
            .run("BRIG_READY_TIMEOUT=1 BRIG_ACCEL=tcg brig run host demo -d")
            .fails(1, "BRIG_READY_TIMEOUT");
        world.brig("run host demo -d --mem 4").fails(1, "for 4 GB, give 4096");
        world.shell("echo junk > $(ls kernel/boot/vmlinuz-*)").ok();
        world.brig("run host demo -d").fails(1, "qemu");
        assert_eq!(world.processes("").len(), 0);
        assert_eq!(world.shell("find .brig/homes .brig/sandboxes -mindepth 1").ok(), "");
    }
}
