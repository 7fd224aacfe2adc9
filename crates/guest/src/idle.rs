//! Whether the user has left any process running.

use std::fs;

use crate::service::GROUP;

/// The daemons that do not count as use, since they only wait for work. A running container counts by its own
/// processes.
const SERVICES: [&str; 2] = ["dockerd", "containerd"];
/// `PF_KTHREAD`, in a process's flags.
const KERNEL_THREAD: u64 = 0x0020_0000;

pub fn is_idle() -> bool {
    let Ok(entries) = fs::read_dir("/proc") else { return false };
    let pids =
        entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let of_services =
        fs::read_to_string(format!("/sys/fs/cgroup/{GROUP}/cgroup.procs")).unwrap_or_default();
    let is_users =
        |pid: &u32| *pid != 1 && !of_services.lines().any(|line| line.parse() == Ok(*pid));
    let mut stats = pids.filter(is_users).flat_map(|pid| fs::read(format!("/proc/{pid}/stat")));
    stats.all(|stat| is_background(&String::from_utf8_lossy(&stat)) == Some(true))
}

/// Whether a process is a kernel thread, a zombie or one of [`SERVICES`]. `stat` has the form
/// `pid (name) state parent group session tty foreground flags ...`.
fn is_background(stat: &str) -> Option<bool> {
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    let flags: u64 = rest.split(' ').nth(6)?.parse().ok()?;
    Some(flags & KERNEL_THREAD != 0 || rest.starts_with('Z') || SERVICES.contains(&name))
}
