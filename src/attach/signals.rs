//! Signals sent to brig while a command is attached.

use std::io;
use std::sync::{Arc, mpsc};

use brig_runtime::exec::{Control, ProcessInput};
use nix::sys::signal::{SigSet, Signal};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::Signals;

use super::terminal::Terminal;

const ENDING: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// brig itself exits at this many ending signals, so that a hung guest cannot hold the user's shell.
const MAX_ENDINGS: usize = 3;

/// Starts catching the signals that [`forward`] handles. An ending signal that the parent left ignored stays ignored.
pub fn listen(has_terminal: bool) -> io::Result<Signals> {
    let others = if has_terminal { [SIGWINCH, SIGCONT] } else { [SIGUSR1, SIGUSR2] };
    let wanted: Vec<_> =
        ENDING.into_iter().filter(|signal| !is_ignored(*signal)).chain(others).collect();
    let signals = Signals::new(&wanted)?;
    // A signal mask is inherited, so the signals that our parent had blocked must be unblocked here.
    wanted.into_iter().flat_map(Signal::try_from).collect::<SigSet>().thread_unblock()?;
    Ok(signals)
}

/// Handles signals while a command is attached. With a terminal, Ctrl-C travels to the guest as a byte, so an
/// ending signal is meant for brig itself, which restores the terminal and exits. Without one, signals go to the
/// command.
pub fn forward(mut signals: Signals, input: Arc<dyn ProcessInput>, terminal: Option<&Terminal>) {
    // Sending to the guest can block for good. Another thread does it, so that this one goes on counting signals.
    let (queue, controls) = mpsc::channel();
    std::thread::spawn(move || controls.iter().for_each(|control| input.control(control)));
    let send =
        |control: Control| queue.send(control).expect("that thread ends only with the queue");
    let mut endings = 0;
    for signal in signals.forever() {
        endings += usize::from(ENDING.contains(&signal));
        match (signal, terminal) {
            (SIGWINCH, Some(terminal)) => send(Control::Resize(terminal.describe().size)),
            (SIGCONT, Some(terminal)) => terminal.reapply(),
            (_, None) if endings < MAX_ENDINGS => send(Control::Signal(signal)),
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

/// Whether a signal is ignored, as `nohup` leaves SIGHUP, and a script leaves SIGINT for its
/// background jobs.
#[allow(unsafe_code)]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: `sigaction` is plain data, and with no new action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}
