//! Kernels as distributions package them.

use crate::support::{World, asset};

/// Has a real apt offer `~/image` and `~/base`, as Debian sid splits its kernel.
fn publish(world: &mut World, version: &str) {
    world.shell(&format!(r#"
        mkdir -p repo apt/lists/partial
        package() {{
          mkdir -p $1/DEBIAN; printf "Package: $2\nVersion: 1\nArchitecture: all\nMaintainer: x\nDescription: x\nDepends: $3\n" > $1/DEBIAN/control
          dpkg-deb -Znone -b $1 repo/$1.deb
          {{ cat $1/DEBIAN/control; printf 'Filename: %s\nSize: %s\nSHA256: %s\n\n' $1.deb $(stat -c %s repo/$1.deb) $(sha256sum < repo/$1.deb | cut -c-64); }} >> repo/Packages
        }}
        package meta linux-image-cloud-$(dpkg --print-architecture) linux-image-{version}
        package image linux-image-{version} linux-base-{version}; package base linux-base-{version} linux-base
        echo "deb [trusted=yes] copy:$HOME/repo ./" > apt/sources.list; touch apt/status
        printf 'Dir::%s "%s";\n' Etc $HOME/apt State $HOME/apt State::status $HOME/apt/status Cache $HOME/apt > apt/config
        APT_CONFIG=apt/config apt-get update"#)).ok();
    world.set("APT_CONFIG", world.path("apt/config").to_str().unwrap());
}

mod slow {
    use super::*;

    #[test]
    fn a_kernel_in_another_packaging_boots() {
        let mut world = World::new().with_kernel_alone();
        world.set("BRIG_KERNEL_DIR", "");
        world.set("BRIG_COLD_BOOT", "1");
        // Packed as Fedora packs its kernels for arm64.
        world.write("zboot.js", r#"
        const fs = require('fs'), path = process.argv[2], packed = require('zlib').zstdCompressSync(fs.readFileSync(path));
        const header = Buffer.alloc(512);
        header.write('MZ\0\0zimg'); header.writeUInt32LE(512, 8); header.writeUInt32LE(packed.length, 12); header.write('zstd22', 24);
        fs.writeFileSync(path, Buffer.concat([header, packed]));"#);
        let version = world.shell(&format!(
        "kernels=({}/*/); version=$(basename $kernels); cp -r $kernels image; {} zboot.js image/boot/vmlinuz-*
        mkdir -p base/lib/modules/$version; mv image/lib/modules/$version/modules.builtin base/lib/modules/$version; printf $version",
        asset("brig/kernel").display(), asset("node/bin/node").display(),
    )).ok();
        publish(&mut world, &version);
        // As the last release left it.
        world
            .shell(&format!(
                "mkdir -p .local/share/brig/kernel; mv image .local/share/brig/kernel/{version}"
            ))
            .ok();
        let boot_line = |settings: &str| {
            world.run(&format!("{settings} brig doctor --json")).json()["data"][4].to_string()
        };
        assert!(boot_line("").contains("brig kernel update"));
        assert!(
            boot_line("BRIG_KERNEL_DIR=.local/share/brig/kernel")
                .contains("it has no modules.builtin")
        );
        world.shell("mkdir no-apt; ln -s /usr/bin/qemu-system-* ~/../bin/brig no-apt").ok();
        let no_apt = format!("PATH={}", world.path("no-apt").display());
        assert!(!boot_line(&no_apt).contains("kernel update"));
        world.run(&format!("{no_apt} brig kernel update")).fails(4, "no apt");

        world.guest("true").succeeds_with("downloading the guest kernel");
        assert!(boot_line("").contains("assets present"));
    }

    #[test]
    fn a_kernel_update_leaves_a_running_sandbox_alone() {
        let mut world = World::new().with_kernel();
        world
            .shell(&format!(
                "mkdir -p .local/share/brig; cp -a {} .local/share/brig",
                asset("brig/kernel").display()
            ))
            .ok();
        world.set("BRIG_KERNEL_DIR", "");
        let running = world.guest("uname -r; touch /tmp/same-boot").ok();

        world.shell("mkdir -p image/boot base/lib/modules/99.0; echo kernel > image/boot/vmlinuz-99.0
        printf '%s.ko\\n' virtio_{balloon,pci,console,blk,net} virtiofs overlay ext4 squashfs > base/lib/modules/99.0/modules.builtin").ok();
        publish(&mut world, "99.0");
        assert_eq!(world.brig("kernel update").ok(), "the guest kernel is Linux 99.0\n");
        assert!(world.brig("doctor").ok().contains("(Linux 99.0, 0 days old)"));
        assert_eq!(world.guest("cat /tmp/same-boot; modprobe zram; uname -r").ok(), running);
        world.shell("brig stop host; brig kernel update").ok();
        assert_eq!(world.shell("ls .local/share/brig/kernel").ok(), "99.0\n");
    }
}
