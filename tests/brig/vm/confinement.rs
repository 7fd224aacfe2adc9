use std::fs;

use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};

use crate::support::World;

#[test]
fn all_of_a_sandbox_on_the_host_is_confined() {
    let world = World::new().with_kernel();
    world.shell("umask 0; brig run host demo -d --proxy-secrets --review --network shared").ok();
    for (part, filters) in [("__share", 1), ("__gateway", 1), ("__proxy", 1), ("qemu-system", 2)] {
        let count = |status: String| -> u32 {
            status
                .lines()
                .find_map(|line| line.strip_prefix("Seccomp_filters:\t"))
                .unwrap()
                .parse()
                .unwrap()
        };
        let inherited = count(fs::read_to_string("/proc/self/status").unwrap());
        for thread in fs::read_dir(format!("/proc/{}/task", world.processes(part)[0])).unwrap() {
            // QEMU's helper threads come and go.
            if let Ok(status) = fs::read_to_string(thread.unwrap().path().join("status")) {
                assert_eq!(count(status) - inherited, filters, "{part}");
            }
        }
    }
    for (part, seen) in
        [("__share", "proc"), ("__proxy", ""), ("qemu-system", "usr"), ("__gateway", "run")]
    {
        let process = format!("/proc/{}", world.processes(part)[0]);
        let is_own = |kind: &str| {
            fs::read_link(format!("{process}/ns/{kind}")).unwrap()
                != fs::read_link(format!("/proc/thread-self/ns/{kind}")).unwrap()
        };
        assert_eq!(
            ["user", "mnt", "ipc", "net"].map(is_own),
            [true, true, true, part != "__gateway"],
            "{part}"
        );
        let has = |path: &str| fs::exists(format!("{process}/root/{path}")).unwrap();
        assert!(has(seen) && !has(world.path("demo").to_str().unwrap()), "{part}");
        assert!(
            fs::read_to_string(format!("{process}/status"))
                .unwrap()
                .contains("CapPrm:\t0000000000000000")
        );
    }
    // Below a closed directory, nothing else counts.
    assert_eq!(world.shell("find .brig ! -perm /077 -prune -o -print").ok(), "");
}

#[test]
fn a_host_that_grants_no_namespaces_still_boots() {
    let world = World::new().with_kernel();
    assert!(world.brig("doctor").ok().contains("seccomp, Landlock and namespaces on QEMU"));
    let said = world.run("bwrap --dev-bind / / --unshare-user --disable-userns sh -ec 'brig doctor; brig run host demo touch made; brig stop host'").ok();
    assert!(
        said.contains("seccomp and Landlock on QEMU") && said.contains("no namespaces"),
        "{said}"
    );
    assert!(world.path("demo/made").exists());
}

#[test]
fn a_header_that_the_guest_writes_on_its_disk_names_no_host_file() {
    let world = World::booted();
    // A qcow2 image with no clusters of its own. QEMU may read what it names as its backing file.
    let backing = "/etc/passwd";
    let mut header = b"QFI\xfb\0\0\0\x02".to_vec();
    for field in [72, (backing.len() as u64) << 32 | 16, 1 << 20, 1, 1 << 40, 1 << 41, 1 << 32, 0] {
        header.extend(u64::to_be_bytes(field));
    }
    world.write("demo/header", [&header, backing.as_bytes()].concat());
    world.guest("echo own > /opt/file; dd if=header of=/dev/vda conv=fsync").ok();
    world.brig("stop host").ok();
    assert_eq!(world.guest("head -c3 /dev/vda; cat /opt/file").ok(), "QFIown\n");
}

#[test]
fn the_guest_follows_the_hosts_mounts_whether_or_not_they_are_shared() {
    let mut world = World::new().with_kernel();
    let tmpfs = |path: &std::path::Path| {
        mount::mount("tmpfs", path, "tmpfs", MountFlags::empty(), c"").unwrap()
    };
    // One that cannot be bound, where the gateway looks; and a way to its switch that it cannot see.
    tmpfs("/run".as_ref());
    mount::mount_change("/run", MountPropagationFlags::UNBINDABLE).unwrap();
    world.link(world.mkdir("elsewhere"), "/run/link");
    world.set("BRIG_GATEWAY_DIR", "/run/link");
    let late = world.mkdir("demo/late");
    for kind in [MountPropagationFlags::SHARED, MountPropagationFlags::PRIVATE] {
        mount::mount_change("/", kind).unwrap();
        let is_spared = world.brig("doctor").ok().contains("only Landlock limits the file server");
        assert_eq!(is_spared, kind == MountPropagationFlags::PRIVATE);
        world.brig("run host demo -d --network shared").ok();
        tmpfs(&late);
        world.guest("echo seen > late/file").ok();
        assert_eq!(world.read("demo/late/file"), "seen\n");
        world.brig("stop host").ok();
        mount::unmount(&late, UnmountFlags::DETACH).unwrap();
    }
}

#[test]
fn the_guests_disk_takes_no_more_of_the_hosts_than_its_size() {
    let world = World::booted();
    world
        .guest("dd if=/dev/zero of=/dev/vda bs=4k count=2 seek=$(((64 << 18) - 1)) oflag=direct")
        .fails(1, "No space left")
        .fails(1, "1+0 records out");
    let disk = fs::metadata(world.path(".brig/sandboxes/brig-host/vm/root.ext4")).unwrap();
    assert_eq!(disk.len(), 64 << 30);
}

#[test]
fn a_qemu_that_is_named_through_a_link_boots() {
    let world = World::new().with_kernel();
    world.link(format!("/usr/bin/qemu-system-{}", std::env::consts::ARCH), "tools/linked");
    world.run("BRIG_COLD_BOOT=1 BRIG_RUNTIME=builtin BRIG_RUNTIME_BIN=tools/linked brig run host demo touch made").ok();
    assert!(world.path("demo/made").exists());
}
