//! Gives the terminal to the program, for the user's command.

use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use brig_plan::{Attempt, Plan, Result};
use brig_runtime::{Exec, Exit};
use rustix::process::{Pid, Signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::driver::Driver;
use crate::program::{self, Program};

pub fn run(program: &Program<'_>, driver: &dyn Driver, plan: &Plan, exec: &Exec) -> Result<Exit> {
    let (mut command, dialect) = (program.command(), driver.dialect());
    let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    command
        .args(dialect.exec)
        .args(has_terminal.then_some("-t"))
        .args([dialect.directory, &plan.directory]);
    program::forward(&mut command, dialect.variable, plan, &exec.env);
    command.arg(&plan.sandbox).args(dialect.before_command).args(&exec.argv);
    let ended = if exec.is_last { Err(command.exec()) } else { as_child(&mut command) };
    ended.or_cannot(format_args!("run {}", program.bin.display()))
}

fn as_child(command: &mut Command) -> io::Result<Exit> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    if !io::stdout().is_terminal() {
        command.stdout(Stdio::piped());
    }
    let mut child = command.spawn()?;
    let (pid, listening) = (Pid::from_child(&child), signals.handle());
    let passing = std::thread::spawn(move || {
        // A terminal has sent the other two to the child already.
        let is_ours_alone =
            |signal: &i32| [SIGHUP, SIGTERM].contains(signal) || !io::stdin().is_terminal();
        for signal in signals.forever().filter(is_ours_alone).filter_map(Signal::from_named_raw) {
            let _ = rustix::process::kill_process(pid, signal);
        }
    });
    let (mut mid_line, mut buffer) = (false, [0; 1 << 16]);
    if let Some(mut output) = child.stdout.take() {
        while let count @ 1.. = output.read(&mut buffer)? {
            mid_line = buffer[count - 1] != b'\n';
            if io::stdout().write_all(&buffer[..count]).and_then(|()| io::stdout().flush()).is_err()
            {
                break;
            }
        }
    }
    let status = child.wait()?;
    listening.close();
    let _ = passing.join();
    Ok(Exit::Ended {
        status: status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8,
        mid_line,
    })
}
