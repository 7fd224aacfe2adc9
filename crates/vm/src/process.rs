//! The programs that this runtime starts, brig's own helper processes among them.

use std::io;
use std::os::fd::{AsFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use brig_protocol::{MAX_HOST_FRAME, read_frame};
use rustix::process::Signal;

pub const SUPERVISOR: &str = "__supervisor";
pub const FILE_SERVER: &str = "__share";
pub const PROXY: &str = "__proxy";
pub const GATEWAY: &str = "__gateway";

/// Runs the helper that `role` names, if it names one. A helper's sockets are its stdin and stdout.
pub fn run_helper(role: &str) -> Option<ExitCode> {
    let run = match role {
        SUPERVISOR => crate::supervisor::main,
        FILE_SERVER => file_server,
        GATEWAY => gateway,
        PROXY => proxy,
        _ => return None,
    };
    let _ = rustix::thread::set_name(c"brig");
    Some(match run() {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
            eprintln!("{}: {error}", role.trim_start_matches('_'));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    })
}

fn file_server() -> io::Result<()> {
    let supervisor =
        std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let shares: Vec<_> = read_frame(&supervisor, MAX_HOST_FRAME)?;
    brig_share::serve(&shares, io::stdout().as_fd().try_clone_to_owned()?.into(), supervisor)
}

/// Its one argument, if it has one, is the descriptor that leads to the secret proxy.
#[allow(unsafe_code)]
fn gateway() -> io::Result<()> {
    let control = io::stdin().as_fd().try_clone_to_owned()?;
    let number = std::env::args().nth(2).and_then(|number| number.parse().ok());
    // SAFETY: the supervisor left it open for us, and nothing else here knows of it.
    let proxy = number.map(|number| unsafe { std::os::fd::FromRawFd::from_raw_fd(number) });
    brig_gateway::serve(control.into(), io::stdout().as_fd().try_clone_to_owned()?.into(), proxy)
}

fn proxy() -> io::Result<()> {
    let control = io::stdin().as_fd().try_clone_to_owned()?;
    brig_proxy::serve(control.into(), io::stdout().as_fd().try_clone_to_owned()?)
}

/// This very program again, in `role`, even if an upgrade has replaced its file.
pub fn helper(role: &str) -> Command {
    let mut command = bare("/proc/self/exe".as_ref());
    command.arg0("brig").arg(role);
    command
}

/// A long-lived process keeps neither the user's variables, which hold tokens, nor their directory.
pub fn bare(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().current_dir("/");
    command
}

/// The child gets `descriptors`, and is killed when the thread that starts it ends.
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

#[allow(unsafe_code)]
pub fn confine(command: &mut Command, mut walls: brig_confine::Walls) -> &mut Command {
    // SAFETY: the rules are built already, so the closure only hands them to the kernel.
    unsafe { command.pre_exec(move || walls.raise()) }
}

/// The child outlives the terminal, and keeps open no pipe that the user's shell is waiting on.
#[allow(unsafe_code)]
pub fn detach(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes only async-signal-safe system calls.
    unsafe {
        command.pre_exec(|| {
            rustix::process::setsid()?;
            libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC);
            Ok(())
        })
    }
}

/// The stdout of a tool that succeeds. One that fails gives its stderr as the error.
pub fn output_of(command: &mut Command) -> io::Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.env("LC_ALL", "C").stdin(Stdio::null()).output();
    let output =
        output.map_err(|error| io::Error::new(error.kind(), format!("{name}: {error}")))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!(
            "{name} failed ({}): {}",
            output.status,
            said.trim()
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
