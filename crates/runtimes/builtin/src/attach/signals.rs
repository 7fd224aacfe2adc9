//! Signals sent to brig while a command is attached.

use std::io;

use brig_protocol::Input;
use nix::sys::signal::{SigSet, Signal};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::Signals;

use super::Session;
use super::terminal::Terminal;

const ENDING: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// So that a guest that has hung cannot hold the user's shell.
const PATIENCE: usize = 3;

pub fn listen(has_terminal: bool) -> io::Result<Signals> {
    let others = if has_terminal { [SIGWINCH, SIGCONT] } else { [SIGUSR1, SIGUSR2] };
    let wanted: Vec<_> =
        ENDING.into_iter().filter(|signal| !is_ignored(*signal)).chain(others).collect();
    let signals = Signals::new(&wanted)?;
    // What our parent had blocked stays blocked in us.
    wanted.into_iter().flat_map(Signal::try_from).collect::<SigSet>().thread_unblock()?;
    Ok(signals)
}

/// With a terminal, Ctrl-C travels as a byte, so a signal here is meant for brig itself: it hangs
/// up. Without one, each signal goes to the command.
pub fn forward(mut signals: Signals, session: &Session, terminal: Option<&Terminal>) {
    // A send can block for good, and this thread must go on counting.
    let ((queue, inputs), session) = (std::sync::mpsc::channel(), session.clone());
    std::thread::spawn(move || inputs.iter().for_each(|input| session.send(&input)));
    let mut endings = 0;
    for signal in signals.forever() {
        endings += usize::from(ENDING.contains(&signal));
        match (signal, terminal) {
            (SIGWINCH, Some(terminal)) => drop(queue.send(Input::Resize(terminal.describe().size))),
            (SIGCONT, Some(terminal)) => terminal.reapply(),
            (_, None) if endings < PATIENCE => drop(queue.send(Input::Signal(signal))),
            _ => {
                terminal.inspect(|terminal| {
                    terminal.reset_screen();
                    terminal.restore();
                });
                std::process::exit(128 + signal);
            }
        }
    }
}

/// As `nohup` leaves SIGHUP, and a script leaves SIGINT for its background jobs.
#[allow(unsafe_code)]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: `sigaction` is plain data, and with no new action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}
