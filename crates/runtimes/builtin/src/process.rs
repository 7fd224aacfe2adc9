//! The programs that this runtime starts, brig's own helper processes among them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;

use std::process::{Command, ExitCode, Stdio};

use brig_confine::{Means, Walls};
use brig_protocol::{MAX_HOST_FRAME, read_frame};
use rustix::process::Signal;

pub const SUPERVISOR: &str = "__supervisor";
pub const FILE_SERVER: &str = "__share";
pub const PROXY: &str = "__proxy";
pub const GATEWAY: &str = "__gateway";
pub const QEMU: &str = "__qemu";

/// Runs the helper that `role` names, if it names one. A helper's sockets are its stdin and stdout.
pub fn run_helper(role: &str) -> Option<ExitCode> {
    let run = match role {
        SUPERVISOR => crate::supervisor::main,
        FILE_SERVER => file_server,
        GATEWAY => gateway,
        PROXY => proxy,
        QEMU => qemu,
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

/// Becomes QEMU, behind its walls. Arguments: the descriptors that it may only read, `--`, the
/// program, and its own.
#[allow(unsafe_code)]
fn qemu() -> io::Result<()> {
    let mut words = std::env::args_os().skip(2);
    let numbers = words.by_ref().map_while(|word| word.to_str()?.parse().ok());
    // SAFETY: the supervisor left them open for us, and nothing here closes them.
    let reopened: Vec<_> =
        numbers.map(|number| unsafe { BorrowedFd::borrow_raw(number) }).collect();
    let program = words.next().unwrap_or_default();
    Walls::qemu(Means::of_host(), program.as_ref(), &reopened)?.raise()?;
    Err(Command::new(program).args(words).exec())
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
