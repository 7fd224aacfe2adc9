//! Gives the terminal to the program, for the user's command.

use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use brig_base::{Attempt, Result};
use brig_plan::Plan;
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
    program::forward(&mut command, &dialect, plan, &exec.env)?;
    command.arg(&plan.sandbox).args(dialect.before_command).args(&exec.argv);
    if exec.adds_to_stdout && !io::stdout().is_terminal() {
        command.stdout(Stdio::piped());
    }
    if dialect.logs_status {
        command.stderr(Stdio::piped());
    }
    let ended = if exec.is_last && !dialect.logs_status {
        Err(command.exec())
    } else {
        as_child(&mut command)
    };
    ended.or_cannot(format_args!("run {}", program.bin.display()))
}

fn as_child(command: &mut Command) -> io::Result<Exit> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let mut child = command.spawn()?;
    let errors =
        child.stderr.take().map(|stderr| std::thread::spawn(|| relay_errors(stderr, io::stderr())));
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
    let status = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8;
    let last_line = errors.and_then(|errors| errors.join().ok()).unwrap_or_default();
    let logged = logged_status(&last_line).filter(|_| status == 1).map(|(_, logged)| logged);
    if logged.is_none() {
        let _ = io::stderr().write_all(&last_line);
    }
    Ok(Exit::Ended { status: logged.unwrap_or(status), mid_line })
}

/// Passes on all but a final line in which nerdctl logs the command's status, and returns that.
/// The line is one write, so a read as large as the pipe never splits it.
fn relay_errors(mut from: impl Read, mut to: impl Write) -> Vec<u8> {
    let (mut held, mut buffer) = (Vec::new(), vec![0; 1 << 20]);
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        let chunk = &buffer[..count];
        let (passed, last) = chunk.split_at(logged_status(chunk).map_or(count, |(start, _)| start));
        // A reader that has left must not hide the status.
        let _ = to.write_all(&held).and_then(|()| to.write_all(passed));
        held = last.to_vec();
    }
    held
}

/// Where nerdctl's last words begin, and the status in them.
fn logged_status(bytes: &[u8]) -> Option<(usize, u8)> {
    const OPENING: &[u8] = b"time=\"";
    let start = bytes.windows(OPENING.len()).rposition(|window| window == OPENING)?;
    let line = str::from_utf8(&bytes[start..]).ok()?.strip_suffix("\"\n")?;
    let (time, status) = line.split_once("\" level=fatal msg=\"exec failed with exit code ")?;
    Some((start, status.parse().ok().filter(|_| !time.contains('\n'))?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn only_the_last_logged_status_is_held_back(noise: Vec<u8>, status: u8) {
            let line = format!("time=\"2026-01-01T00:00:00Z\" level=fatal msg=\"exec failed with exit code {status}\"\n");
            let (earlier, mut passed) = ([&noise, line.as_bytes()].concat(), Vec::new());
            let held = relay_errors(earlier.chain(&earlier[..]), &mut passed);
            prop_assert_eq!(logged_status(&held), Some((0, status)));
            prop_assert_eq!(passed, [earlier, noise].concat());
        }
    }
}
