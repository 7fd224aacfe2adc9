//! Starting processes that outlive the command.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit};
use rustix::stdio;

static HELPER_PROGRAM: std::sync::OnceLock<std::path::PathBuf> = std::sync::OnceLock::new();

/// Sets the `brig` executable that [`helper`] runs, for a program that is not `brig` itself. Only the first call
/// counts.
pub fn set_helper_program(program: &std::path::Path) {
    HELPER_PROGRAM.get_or_init(|| program.to_owned());
}

/// A command that runs this same program as the helper `role`, even if an upgrade has replaced its file. It starts in
/// `/`, and of the user's variables, which hold tokens, it gets only `BRIG_LOG`.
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

/// Takes over a helper's stdin and stdout, as descriptors that close when they are dropped. `/dev/null` takes their
/// places.
pub fn take_standard_streams() -> io::Result<(OwnedFd, OwnedFd)> {
    let taken = (stdio::stdin().try_clone_to_owned()?, stdio::stdout().try_clone_to_owned()?);
    let null = File::options().read(true).write(true).open("/dev/null")?;
    stdio::dup2_stdin(&null)?;
    stdio::dup2_stdout(&null)?;
    Ok(taken)
}

/// Turns core dumps off, for a process that secrets pass through.
pub fn forbid_core_dumps() -> io::Result<()> {
    Ok(rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?)
}
