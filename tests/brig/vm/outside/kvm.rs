//! Most users run under KVM. An emulated CPU can virtualise, so this needs no KVM on the machine.

use crate::support::{World, asset};

#[test]
fn brig_boots_under_kvm_inside_an_emulated_guest() {
    let world = World::new().with_kernel();
    world
        .shell(&format!(
            "cp $(command -v brig) demo/; cp -r {} demo/kernel",
            asset("brig/kernel").display()
        ))
        .ok();
    world.script(
        "demo/as-user",
        "#!/bin/sh -e
        export HOME=/home/user BRIG_KERNEL_DIR=/work/demo/kernel BRIG_READY_TIMEOUT=300 PATH=/work/demo:$PATH
        cd; mkdir inner
        brig run host inner --mem 512 --cpus 1 -c 'dmesg | grep -o \"Hypervisor detected: KVM\" > proof'
        cat inner/proof
        brig info host | grep ISOLATION
        brig doctor | grep virtual
        ls .cache/brig/templates | cut -d. -f2
        brig rm host > /dev/null",
    );
    world.run("BRIG_ACCEL=tcg brig run host demo -d").ok();
    let said = world.guest(
        "modprobe kvm-amd; chmod 666 /dev/kvm; install -d -o 1234 /home/user
         setpriv --reuid 1234 --regid 1234 --clear-groups ./as-user",
    );
    assert_eq!(
        said.ok(),
        "Hypervisor detected: KVM\nISOLATION    microVM (builtin, QEMU with KVM)\n  ok  virtual   KVM, through /dev/kvm\nlock\nvm\n"
    );
}
