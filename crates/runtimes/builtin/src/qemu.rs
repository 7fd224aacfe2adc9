//! QEMU's command line. Everything reaches it as a descriptor, so no path needs its option syntax.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use brig_base::{Context, Failure, Result};
use brig_gateway::{GUEST_MAC, MTU};
use brig_protocol::SHARES_TAG;
use serde_json::json;

use crate::accelerator::Accelerator;
use crate::machine::Machine;
use crate::process;

struct Platform {
    program: &'static str,
    package: &'static str,
    machine: &'static str,
    emulated_cpu: &'static str,
    kernel_options: &'static str,
    emulated_options: &'static str,
}

#[cfg(target_arch = "x86_64")]
const PLATFORM: Platform = Platform {
    program: "qemu-system-x86_64",
    package: "qemu-system-x86",
    // On `pc`, the guest computes the whole interrupt table anew for each device that it enables.
    machine: "q35,smm=off,usb=off,vmport=off,sata=off,smbus=off",
    // Five-level paging is slow to emulate, and breaks KVM inside the guest.
    // With `erms` and `fsrm`, memory is copied by an instruction that QEMU runs a byte at a time.
    emulated_cpu: "max,la57=off,erms=off,fsrm=off",
    // ACPI's hot-plug event is masked, since PID 1 finds the plugged device much sooner than ACPI's handler would.
    kernel_options: "console=ttyS0 no_timer_check i8042.nokbd i8042.noaux pci=lastbus=0 acpi_mask_gpe=0x01",
    // Without this, a kernel with two processors would distrust the TSC, and read the time from an emulated device.
    emulated_options: " tsc=reliable",
};

#[cfg(target_arch = "aarch64")]
const PLATFORM: Platform = Platform {
    program: "qemu-system-aarch64",
    package: "qemu-system-arm",
    machine: "virt,gic-version=max",
    emulated_cpu: "max,pauth-impdef=on",
    kernel_options: "console=ttyAMA0",
    emulated_options: "",
};

/// The version of the machine that this file describes. Raise it with any change to that machine: it is part of
/// each template's key, so the old templates are no longer used.
pub const MACHINE_VERSION: u32 = 4;
const OLDEST_VERSION: [u32; 2] = [7, 2];
const KERNEL_OPTIONS: &str = "loglevel=4 panic=-1 cryptomgr.notests noresume audit=0";
const SECCOMP: &str = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny";

fn install_hint() -> String {
    format!("run `sudo apt-get install {}`, or your distribution's equivalent", PLATFORM.package)
}

/// Finds the QEMU for this architecture on `PATH`.
pub fn find(context: &Context) -> Result<PathBuf> {
    context.which(PLATFORM.program).ok_or_else(|| {
        Failure::runtime(format!("QEMU is not installed: {} is not on PATH", PLATFORM.program))
            .action(install_hint())
    })
}

/// QEMU's version. Fails for one that does not run, or is too old.
pub fn version(program: &Path) -> Result<String> {
    let broken = |cause: String| Failure::runtime(cause).action(install_hint());
    let banner = process::output_of(Command::new(program).arg("--version"))
        .map_err(|e| broken(e.to_string()))?;
    let version = banner
        .strip_prefix("QEMU emulator version ")
        .and_then(|rest| rest.split_whitespace().next());
    let version = version.ok_or_else(|| broken(format!("{} is not QEMU", program.display())))?;
    if crate::kernel::numbers(version)[..] < OLDEST_VERSION[..] {
        return Err(broken(format!("QEMU {version} is too old; brig needs 7.2 or newer")));
    }
    Ok(version.to_owned())
}

/// QEMU's end of each device.
pub struct Devices {
    pub disk: File,
    /// The disks that `disk` lies over, the lowest first. Each but the lowest of all is in qcow2.
    pub lower: Vec<File>,
    pub image: Option<File>,
    pub console: UnixStream,
    /// The control port, on which PID 1 talks to the supervisor.
    pub control: UnixStream,
    pub monitor: UnixStream,
    /// The socket to the file server. A guest that is booted to become a template has none.
    pub shares: Option<UnixStream>,
    /// The socket to the gateway. An offline sandbox has none.
    pub network: Option<UnixStream>,
    /// The files for saving or restoring a template, or `None` for an ordinary cold boot.
    pub managed: Option<Managed>,
}

/// The files of a guest that is saved as a template or restored from one. brig reads or fills its memory itself.
pub struct Managed {
    pub memory: File,
    /// The start of the kernel's image, for a guest that is restored. QEMU needs a kernel to make the same
    /// machine, but keeps all of it in its own memory, so it gets only this much.
    pub kernel_header: Option<File>,
}

/// The virtio-fs device that carries the shares, as both `-device` and `device_add` take it.
pub fn shares_device() -> serde_json::Value {
    json!({"driver": "vhost-user-fs-pci", "chardev": "shares", "queue-size": 1024, "tag": SHARES_TAG, "bus": "plug"})
}

/// Starts QEMU, confined, with its output going to `log`. It is killed when the calling thread ends.
pub fn spawn(
    machine: &Machine,
    devices: &Devices,
    log: BorrowedFd<'_>,
) -> io::Result<std::process::Child> {
    let kernel = File::open(&machine.kernel)?;
    let initramfs = File::open(&machine.initramfs)?;
    let mut inherited = Vec::new();
    let mut pass = |file: &dyn AsRawFd| -> RawFd {
        inherited.push(file.as_raw_fd());
        file.as_raw_fd()
    };
    let (accelerator, cpu, emulated) = match machine.accelerator {
        Accelerator::Kvm => ("kvm", "host", ""),
        // With more threads, the guest can panic while its kernel patches its own code.
        Accelerator::Emulation => {
            ("tcg,thread=single,tb-size=512", PLATFORM.emulated_cpu, PLATFORM.emulated_options)
        }
    };
    let mut command = brig_unix::process::helper(process::QEMU);
    let kernel_header = devices.managed.as_ref().and_then(|managed| managed.kernel_header.as_ref());
    let boot_files =
        if kernel_header.is_none() { vec![pass(&kernel), pass(&initramfs)] } else { Vec::new() };
    let disks = devices.image.iter().chain(&devices.lower);
    let read_only = boot_files.iter().copied().chain(disks.map(File::as_raw_fd));
    command.args(read_only.map(|number| number.to_string())).arg("--").arg(&machine.qemu);
    command.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"]);
    let mut option = |name: &str, value: String| {
        command.arg(name).arg(value);
    };
    option("-name", machine.boot.hostname.clone());
    option("-sandbox", SECCOMP.into());
    option("-accel", accelerator.into());
    option("-cpu", cpu.into());
    option("-smp", machine.cpus.to_string());
    option("-m", format!("{}M", machine.mem));
    option("-chardev", format!("socket,id=monitor,fd={}", pass(&devices.monitor)));
    option("-qmp", "chardev:monitor".into());
    // Memory holds secrets, so it is never a file on disk. The file server maps it too.
    let mut backend = "memfd".to_owned();
    if let Some(Managed { memory, .. }) = &devices.managed {
        backend = format!("file,mem-path=/proc/self/fd/{}", pass(memory));
    }
    if let Some(header) = kernel_header {
        option("-incoming", "defer".into());
        option("-kernel", format!("/proc/self/fd/{}", pass(header)));
    }
    option("-object", format!("memory-backend-{backend},id=ram,size={}M,share=on", machine.mem));
    option("-machine", format!("{},memory-backend=ram,dump-guest-core=off", PLATFORM.machine));
    for (name, file) in ["-kernel", "-initrd"].into_iter().zip(&boot_files) {
        option(name, format!("/proc/self/fd/{file}"));
    }
    option("-append", format!("{} {KERNEL_OPTIONS}{emulated}", PLATFORM.kernel_options));
    option("-chardev", format!("socket,id=console,fd={}", pass(&devices.console)));
    option("-serial", "chardev:console".into());
    option("-chardev", format!("socket,id=control,fd={}", pass(&devices.control)));
    option("-device", "virtio-serial-pci,max_ports=2".into());
    option("-device", "virtserialport,chardev=control".into());
    // The guest reports what it frees, and QEMU gives that back to the host.
    option("-device", "virtio-balloon-pci,free-page-reporting=on".into());
    option("-device", "pcie-root-port,id=plug,chassis=1,io-reserve=0".into());
    if let Some(shares) = &devices.shares {
        option("-chardev", format!("socket,id=shares,fd={}", pass(shares)));
        if devices.managed.is_none() {
            option("-device", shares_device().to_string());
        }
    }
    // The format is stated: a probed header, which the guest writes, could name a host file.
    let mut add_disk = |disk: &File, mode: &str, backing: Option<&str>| {
        let number = pass(disk);
        let format = backing.map_or("raw".into(), |backing| format!("qcow2,backing={backing}"));
        let file = format!("file.driver=file,file.filename=/dev/fdset/{number},file.locking=off");
        option("-add-fd", format!("fd={number},set={number}"));
        option("-blockdev", format!("driver={format},node-name=disk{number},{mode},{file}"));
        format!("disk{number}")
    };
    let below = devices.lower.iter().fold(None, |below: Option<String>, disk| {
        Some(add_disk(disk, "read-only=on", below.as_deref()))
    });
    let root = add_disk(&devices.disk, "discard=unmap", below.as_deref());
    let image = devices.image.as_ref().map(|image| add_disk(image, "read-only=on", None));
    for node in [root].into_iter().chain(image) {
        option("-device", format!("virtio-blk-pci,drive={node},num-queues=1"));
    }
    if let Some(network) = &devices.network {
        let mac = GUEST_MAC.map(|byte| format!("{byte:02x}")).join(":");
        option("-netdev", format!("socket,id=net,fd={}", pass(network)));
        option(
            "-device",
            format!(
                "virtio-net-pci,netdev=net,mac={mac},host_mtu={MTU},rx_queue_size=1024,guest_announce=off,romfile="
            ),
        );
    }
    let output = || log.try_clone_to_owned();
    command.stdin(std::process::Stdio::null()).stdout(output()?).stderr(output()?);
    process::bind_to_parent(&mut command, inherited).spawn()
}
