//! Starting processes that outlive the command.

use std::os::unix::process::CommandExt;
use std::process::Command;

/// This very program again, in `role`, even if an upgrade has replaced its file. It keeps neither
/// the user's variables, which hold tokens, nor their directory.
#[cfg(target_os = "linux")]
pub fn helper(role: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("brig").arg(role).env_clear().current_dir("/");
    command
}

/// The child outlives the terminal and, on Linux, keeps open no pipe that the user's shell is
/// waiting on.
#[allow(unsafe_code)]
pub fn detach(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes only async-signal-safe system calls.
    unsafe {
        command.pre_exec(|| {
            rustix::process::setsid()?;
            #[cfg(target_os = "linux")]
            libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC);
            Ok(())
        })
    }
}
