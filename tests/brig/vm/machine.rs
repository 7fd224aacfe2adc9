//! What every image gets.

use crate::support::{World, asset};

#[test]
fn the_guests_limits_suit_a_developer() {
    let world = World::booted();
    world.guest("fallocate -l 2500M /tmp/large; mkdir /tmp/deep; echo kept | tee /tmp/deep/file /var/tmp/file").ok();
    let limits = "cat /proc/sys/fs/inotify/max_user_watches /proc/sys/vm/max_map_count; ulimit -n; ulimit -u";
    assert_eq!(world.guest(limits).ok(), "1048576\n1048576\n1048576\nunlimited\n");
    world.brig("image save host saved").ok();
    world.brig("stop host").ok();
    let script = "ls -A /tmp; cat /var/tmp/file; stat -c %a /tmp /var/tmp
        while (($(df --output=used /tmp | tail -1) > 1000000)); do sleep 0.2; done";
    assert_eq!(world.guest(script).ok(), "kept\n1777\n1777\n");
    assert_eq!(
        world
            .shell("unsquashfs -l .local/share/brig/images/*.squashfs | grep -c tmp/ || true")
            .ok(),
        "0\n"
    );
}

#[test]
fn a_bare_image_gets_modules_the_time_zone_and_the_terminal() {
    let mut world = World::new().with_kernel();
    world.small_image("bare");
    world.write("own.ti", "own-term|a terminal of the user's own,\n\tcolors#8,\n");
    world.run("tic -o .terminfo own.ti").ok();
    for (name, value) in [("TZ", "Asia/Tokyo"), ("TERM", "own-term"), ("TERM_PROGRAM", "own")] {
        world.set(name, value);
    }
    world.brig("run host demo --image oci:img:bare -d").ok();
    let script = "date +%z; readlink /etc/localtime; echo $TERM_PROGRAM; ls /etc/terminfo/o
        /usr/local/sbin/modprobe nf_tables; ip link add one type veth; : < /dev/net/tun
        grep -oE '^(nf_tables|veth|tun) ' /proc/modules | sort | xargs";
    assert_eq!(
        world.guest(script).ok(),
        "+0900\n/usr/share/zoneinfo/Asia/Tokyo\nown\nown-term\nnf_tables tun veth\n"
    );
    world.guest("/usr/local/sbin/modprobe nosuch").fails(1, "no module nosuch");
    assert_eq!(world.run("TZ=Asia/Kolkata brig sh host date +%z").ok(), "+0530\n");
}

mod slow {
    use super::*;

    #[test]
    fn modules_load_from_a_kernel_that_has_no_index() {
        let mut world = World::new().with_kernel();
        let kernel = asset("brig/kernel");
        world.shell(&format!("cp -rs {}/* kernel; cd kernel/lib/modules/*; rm modules.dep* modules.alias* modules.softdep", kernel.display())).ok();
        world.shell("cd kernel/lib/modules/*/kernel; for link in $(find net drivers/net lib crypto -type l); do cp --remove-destination $(readlink $link) $link; done").ok();
        world.set("BRIG_KERNEL_DIR", world.path("kernel").to_str().unwrap());
        world.set("BRIG_COLD_BOOT", "1");
        let script = "modprobe nf_tables; ip link add one type bridge; grep -oE '^(nf_tables|bridge|stp) ' /proc/modules | sort | xargs";
        assert_eq!(world.guest(script).ok(), "bridge nf_tables stp\n");
    }

    #[test]
    fn an_image_without_the_agent_gets_the_hosts() {
        let world = World::new().with_kernel();
        world.small_image("bare");
        world.script("../bin/tool", "#!/bin/sh\necho the host tool\n");
        world.write(
            ".config/brig/tool.yaml",
            "name: tool\nbinary: tool\nimage: oci:img:bare\nguestHome: /root\nmem: 512\ncpus: 1\n",
        );
        assert!(world.brig("plan tool --json").json()["data"]["agentMounts"].is_null());
        assert_eq!(
            world
                .brig("run tool demo")
                .succeeds_with("has no tool, so the sandbox gets this machine's")
                .stdout,
            "the host tool\n"
        );
        assert_eq!(
            world.brig("plan tool --json").json()["data"]["agentMounts"][0]["guest"],
            "/opt/brig/agent/tool"
        );

        // One that needs the host's C library cannot run there, and the image's own comes first.
        world.brig("stop tool").ok();
        world.shell("cp /usr/bin/true ../bin/tool").ok();
        world
            .brig("run tool")
            .fails(127, "lacks something that it needs")
            .fails(127, "--image host");
        world
            .inside("tool", "printf '#!/bin/sh\\necho its own' > /bin/tool; chmod +x /bin/tool")
            .ok();
        assert_eq!(world.brig("run tool").ok(), "its own\n");
    }
}
