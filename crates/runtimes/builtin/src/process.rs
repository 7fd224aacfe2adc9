//! The programs that this runtime starts, brig's own helper processes among them.

use std::io;
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::Signal;

/// The first argument that makes brig run as a supervisor. The constants below do the same for the other helpers.
pub const SUPERVISOR: &str = "__supervisor";
pub const FILE_SERVER: &str = "__share";
pub const PROXY: &str = "__proxy";
pub const GATEWAY: &str = "__gateway";
pub const PARSER: &str = "__parser";
pub const LOGIN_STORE: &str = "__login";
pub const RENEWAL: &str = "__renewal";
pub const QEMU: &str = "__qemu";

/// Makes the child inherit `descriptors`, and has it killed when the thread that starts it ends.
#[allow(unsafe_code)]
pub fn bind_to_parent(command: &mut Command, descriptors: Vec<RawFd>) -> &mut Command {
    let parent = rustix::process::getpid();
    // SAFETY: the closure makes only async-signal-safe system calls.
    unsafe {
        command.pre_exec(move || {
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if rustix::process::getppid() != Some(parent) {
                return Err(rustix::io::Errno::SRCH.into());
            }
            for descriptor in &descriptors {
                libc::fcntl(*descriptor, libc::F_SETFD, 0);
            }
            Ok(())
        })
    }
}

/// Runs a program, and returns its stdout. If it fails, the error holds its stderr.
pub fn output_of(command: &mut Command) -> io::Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.env("LC_ALL", "C").stdin(Stdio::null()).output();
    let output =
        output.map_err(|error| io::Error::new(error.kind(), format!("{name}: {error}")))?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!(
            "{name} failed ({}): {}",
            output.status,
            stderr.trim()
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
