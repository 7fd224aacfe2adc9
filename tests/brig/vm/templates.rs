use crate::support::{World, asset, greet};

#[test]
fn with_no_room_for_a_template_a_start_boots_cold() {
    let world = World::new().with_kernel_alone();
    world.small_disk(".cache/brig/templates", "50m");
    world
        .brig("run host demo -d")
        .succeeds_with("booted cold")
        .succeeds_with("it needs 200.0 MiB free");
    assert_eq!(world.shell("ls .cache/brig/templates | cut -d. -f2").ok(), "lock\n");
}

mod outside {
    use super::*;

    #[test]
    fn qemu_10_restores_a_guest_with_its_layers_files_and_network() {
        let mut world = World::new().with_kernel();
        let qemu = asset(&format!("qemu-10/usr/bin/qemu-system-{}", std::env::consts::ARCH));
        world.set("BRIG_RUNTIME", "builtin");
        world.set("BRIG_RUNTIME_BIN", qemu.to_str().unwrap());
        greet("127.0.0.1:8000", "served");
        world.brigfile(
            "demo",
            "hostPorts: [8000]\nsetup: [{run: echo first > /opt/a}, {run: echo second > /opt/b}]",
        );
        world.start_target("demo", "").ok();
        world.in_demo("brig sh . -c 'cat /opt/[ab] - < /dev/tcp/host.brig.internal/8000 > seen; sync seen'; brig checkpoint create .").ok();
        assert_eq!(world.read("demo/seen"), "first\nsecond\nserved");
        let log = world.in_demo("brig logs --supervisor .").ok();
        assert!(log.contains("restored=true") && !log.contains("restored=false"), "{log}");
        let running =
            std::fs::read_link(format!("/proc/{}/exe", world.processes("qemu-system")[0]));
        assert_eq!(running.unwrap(), qemu.canonicalize().unwrap());
    }
}

mod slow {
    use super::*;

    #[test]
    fn each_start_from_a_template_is_a_sound_guest_of_its_own() {
        let world = World::new().with_kernel_alone();
        // This kernel soon reseeds by itself, so a wrapper of QEMU has it trace what PID 1 asks for.
        let qemu = format!("qemu-system-{}", std::env::consts::ARCH);
        world.script(world.top.join("bin").join(&qemu), &format!("#!/bin/bash\nexec /usr/bin/{qemu} \"${{@/audit=0/audit=0 trace_event=sys_enter_ioctl}}\"\n"));
        let start = || {
            let script = "head -c16 /dev/urandom | md5sum; cat /proc/sys/kernel/random/boot_id; date +%s; dmesg | grep -m1 'Run /init'
                mount -t tracefs none /mnt; grep ' init-1 ' /mnt/trace | grep -oE 'cmd: (40085203|5207),' | xargs";
            let before = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
            let seen: Vec<_> = world.guest(script).ok().lines().map(String::from).collect();
            assert!(seen[2].parse::<u64>().unwrap() + 1 >= before, "the clock is the template's");
            assert_eq!(seen[4], "cmd: 40085203, cmd: 5207,", "RNDADDENTROPY, then RNDRESEEDCRNG");
            world.brig("stop host").ok();
            seen
        };
        let templates = || world.shell("ls .cache/brig/templates | cut -d. -f2").ok();
        let first = start();
        let second = start();
        assert_eq!(first[3], second[3], "both come from one boot");
        assert!(first[0] != second[0] && first[1] != second[1]);

        world
            .shell(
                "printf damage | dd of=$(ls .cache/brig/templates/*.vm) bs=1 seek=100 conv=notrunc",
            )
            .ok();
        assert_ne!(start()[3], first[3]);
        assert_eq!(templates(), "lock\n");
        start();
        assert_eq!(templates(), "lock\nvm\n");
    }
}
