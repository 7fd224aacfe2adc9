//! Starting processes that outlive the command.

use std::os::unix::process::CommandExt;
use std::process::Command;

#[cfg(target_os = "linux")]
static HELPER_PROGRAM: std::sync::OnceLock<std::path::PathBuf> = std::sync::OnceLock::new();

/// Names the `brig` that runs the helpers of a program which is not `brig` itself. The first counts.
#[cfg(target_os = "linux")]
pub fn set_helper_program(program: &std::path::Path) {
    HELPER_PROGRAM.get_or_init(|| program.to_owned());
}

/// This very program again, in `role`, even if an upgrade has replaced its file. It keeps neither
/// the user's variables, which hold tokens, nor their directory: only the level of the log.
#[cfg(target_os = "linux")]
pub fn helper(role: &str) -> Command {
    let mut command = Command::new(
        HELPER_PROGRAM.get().map_or("/proc/self/exe".as_ref(), |named| named.as_path()),
    );
    command.arg0("brig").arg(role).env_clear().current_dir("/");
    command.envs(std::env::var_os("BRIG_LOG").map(|level| ("BRIG_LOG", level)));
    command
}

/// Makes the child outlive the terminal and, on Linux, keep open no pipe that the user's shell is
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
