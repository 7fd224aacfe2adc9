//! The session leader of a command that has a terminal.
//!
//! The kernel ignores Ctrl-Z for a process group with no parent in its session. So this program
//! runs a second time as that parent, and mirrors the command's stops and its exit to PID 1.
#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use rustix::process::{Pid, Signal, WaitOptions};

use crate::children::exit_status;
use crate::launch::CANNOT_EXECUTE;

/// Runs a command as the foreground job of a new session on the terminal at stdin. The arguments are the
/// program's path, and then its whole argv.
pub fn lead() -> ExitCode {
    ExitCode::from(run().unwrap_or_else(|error| {
        eprintln!("brig: cannot start the command: {error}");
        CANNOT_EXECUTE
    }))
}

fn run() -> io::Result<u8> {
    let mut arguments = std::env::args_os().skip(1);
    let mut command = Command::new(arguments.next().unwrap_or_default());
    command.arg0(arguments.next().unwrap_or_default()).args(arguments).process_group(0);
    rustix::process::setsid()?;
    rustix::process::ioctl_tiocsctty(io::stdin())?;
    // SAFETY: the closure makes only async-signal-safe system calls.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGTTOU, libc::SIG_IGN);
            rustix::termios::tcsetpgrp(rustix::stdio::stdin(), rustix::process::getpid())?;
            libc::signal(libc::SIGTTOU, libc::SIG_DFL);
            Ok(())
        })
    };
    let job = Pid::from_child(&command.spawn()?);
    loop {
        match rustix::process::waitpid(Some(job), WaitOptions::UNTRACED)? {
            Some((_, status)) if !status.stopped() => return Ok(exit_status(status)),
            _ => {
                rustix::process::kill_process(rustix::process::getpid(), Signal::STOP)?;
                rustix::process::kill_process_group(job, Signal::CONT)?;
            }
        }
    }
}
