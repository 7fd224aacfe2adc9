//! The kernel's settings and device nodes. They are the same for every sandbox, and so are made
//! before a template is saved.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;

use rustix::fs::{CWD, FileType, Mode};
use rustix::process::{Resource, Rlimit};

use crate::errors::ResultExt;

/// The sysctls that are raised or opened up. Most defaults follow the size of memory, and are too low for
/// watchers, databases and builds.
const SETTINGS: [(&str, &str); 10] = [
    ("fs/aio-max-nr", "1048576"),
    ("fs/file-max", "8388608"),
    ("fs/inotify/max_queued_events", "65536"),
    ("fs/inotify/max_user_instances", "1024"),
    ("fs/inotify/max_user_watches", "1048576"),
    ("kernel/pid_max", "131072"),
    ("kernel/threads-max", "131072"),
    ("net/ipv4/ip_unprivileged_port_start", "0"),
    ("net/ipv4/ping_group_range", "0 2147483647"),
    ("vm/max_map_count", "1048576"),
];
const LIMITS: [(Resource, Option<u64>); 3] =
    [(Resource::Nofile, Some(1 << 20)), (Resource::Nproc, None), (Resource::Memlock, None)];
/// The device nodes to create, each with its minor number among the miscellaneous devices, and its mode.
/// Opening one loads its module.
const DEVICES: [(&str, u32, u32); 4] = [
    ("/dev/fuse", 229, 0o666),
    ("/dev/loop-control", 237, 0o660),
    ("/dev/mapper/control", 236, 0o600),
    ("/dev/net/tun", 200, 0o666),
];
const MISCELLANEOUS: u32 = 10;
/// Free memory goes back to the host in blocks of 2^n pages. The default, 2 MB, leaves much behind.
const REPORTING_ORDER: (&str, &str) =
    ("/sys/module/page_reporting/parameters/page_reporting_order", "3");

/// Applies the kernel's settings and the resource limits, and creates the device nodes.
pub fn prepare() -> io::Result<()> {
    for (name, value) in SETTINGS {
        fs::write(format!("/proc/sys/{name}"), value)
            .unwrap_or_else(|error| eprintln!("brig-init: cannot set {name}: {error}"));
    }
    // Before Linux 5.14 there is no such setting.
    let _ = fs::write(REPORTING_ORDER.0, REPORTING_ORDER.1);
    for (resource, limit) in LIMITS {
        rustix::process::setrlimit(resource, Rlimit { current: limit, maximum: limit })
            .or_cannot("raise a limit")?;
    }
    ["/dev/mapper", "/dev/net"].iter().try_for_each(fs::create_dir_all)?;
    for (path, minor, mode) in DEVICES {
        if !fs::exists(path)? {
            let number = rustix::fs::makedev(MISCELLANEOUS, minor);
            rustix::fs::mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), number)?;
        }
        fs::set_permissions(path, Permissions::from_mode(mode))?;
    }
    Ok(())
}
