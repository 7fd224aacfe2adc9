//! Gives this process's standard streams to a runtime's own program, which runs the command.

use std::io::{self, IsTerminal, Write};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::thread;

use brig_base::{Result, ResultExt};
use brig_runtime::exec::Exit;
use brig_runtime::handover::{Handover, relay};
use rustix::process::{Pid, Signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use super::{Afterwards, Ended};

/// Runs the runtime's program to its end. The program replaces this process, unless brig has something to do
/// afterwards or must read the command's exit status from the program's stderr.
pub fn run(mut handover: Handover, afterwards: Afterwards) -> Result<Ended> {
    let name = handover.program.get_program().display().to_string();
    if afterwards == Afterwards::Report && !io::stdout().is_terminal() {
        handover.program.stdout(Stdio::piped());
    }
    let ended = if handover.logged_status.is_some() {
        handover.program.stderr(Stdio::piped());
        as_child(handover)
    } else if afterwards == Afterwards::Nothing {
        Err(handover.program.exec())
    } else {
        as_child(handover)
    };
    ended.or_cannot(format_args!("run {name}"))
}

fn as_child(mut handover: Handover) -> io::Result<Ended> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let mut child = handover.program.spawn()?;
    let pid = Pid::from_child(&child);
    let listening = signals.handle();
    let find = handover.logged_status;
    let pass_on = |bytes: &[u8]| {
        // A reader that has left must not hide the status, so the relay goes on.
        let _ = io::stderr().write_all(bytes);
        true
    };
    let errors =
        child.stderr.take().map(|stderr| thread::spawn(move || relay(stderr, find, pass_on)));
    thread::spawn(move || {
        // A terminal sends SIGINT and SIGQUIT to the child as well, so on a terminal those are not forwarded.
        let is_ours_alone =
            |signal: &i32| [SIGHUP, SIGTERM].contains(signal) || !io::stdin().is_terminal();
        for signal in signals.forever().filter(is_ours_alone).filter_map(Signal::from_named_raw) {
            rustix::process::kill_process(pid, signal).or_log("signal the runtime's program");
        }
    });
    let mut is_mid_line = false;
    if let Some(output) = child.stdout.take() {
        relay(output, None, |bytes| {
            is_mid_line = !bytes.ends_with(b"\n");
            io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()).is_ok()
        });
    }
    let status = child.wait()?;
    listening.close();
    let held = errors.and_then(|errors| errors.join().ok()).unwrap_or_default();
    let (status, unread) = handover.guest_status(status, held);
    pass_on(&unread);
    Ok(Ended { exit: Exit::Status(status), is_mid_line, ran_out_of_memory: false })
}
