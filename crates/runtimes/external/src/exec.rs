//! Runs the user's command through the program's `exec`.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use brig_base::sync::locked;
use brig_base::{Result, ResultExt};
use brig_plan::Plan;
use brig_runtime::exec::{
    Command, Control, Event, Exit, Process, ProcessEvents, ProcessInput, Stream,
};
use brig_runtime::handover::{Handover, relay};
use rustix::process::{Pid, Signal};

use crate::dialect::Dialect;
use crate::program::{self, Program};

const QUEUED_EVENTS: usize = 16;
const POLL: Duration = Duration::from_millis(2);

/// Builds the `exec` command line that runs `command` in the plan's sandbox, without starting it.
pub fn prepare(
    program: &Program,
    dialect: &Dialect,
    plan: &Plan,
    command: &Command,
    on_terminal: bool,
) -> Result<Handover> {
    let mut exec = program.command();
    exec.args(dialect.exec)
        .args(on_terminal.then_some("-t"))
        .args([dialect.directory, &plan.directory]);
    program::forward(&mut exec, dialect, plan, &command.env)?;
    exec.arg(&plan.sandbox).args(dialect.before_command).args(&command.argv);
    Ok(Handover { program: exec, logged_status: dialect.logs_status.then_some(logged_status) })
}

/// The program while it runs, with pipes for its standard streams.
struct Piped {
    child: Mutex<Child>,
    stdin: Mutex<Option<ChildStdin>>,
    /// Whether stdout, and then stderr, has lost its reader.
    is_closed: [AtomicBool; 2],
}

struct Events(Receiver<Event>, Arc<Piped>);

/// Starts a prepared `exec`, with pipes for its standard streams.
pub fn spawn(mut handover: Handover) -> Result<Process> {
    let program = &mut handover.program;
    // The program gets its own process group, so that a signal from the terminal reaches it only once, through
    // the caller.
    program.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child =
        program.spawn().or_cannot(format_args!("run {}", program.get_program().display()))?;
    let stdin = child.stdin.take();
    let stdout = child.stdout.take();
    let stderr = child.stderr.take();
    let piped = Arc::new(Piped {
        child: Mutex::new(child),
        stdin: Mutex::new(stdin),
        is_closed: Default::default(),
    });
    let (events, received) = mpsc::sync_channel(QUEUED_EVENTS);
    let running = Arc::clone(&piped);
    thread::spawn(move || {
        let pass_on = |stream: Stream, bytes: &[u8]| {
            !running.is_closed[usize::from(stream == Stream::Stderr)].load(Ordering::Relaxed)
                && events.send(Event::Output(stream, bytes.to_vec())).is_ok()
        };
        let held = thread::scope(|scope| {
            scope.spawn(|| {
                stdout.map(|stdout| relay(stdout, None, |bytes| pass_on(Stream::Stdout, bytes)))
            });
            stderr.map(|stderr| {
                relay(stderr, handover.logged_status, |bytes| pass_on(Stream::Stderr, bytes))
            })
        });
        let Ok(status) = running.wait() else { return events.send(Event::Ended(Exit::Lost)) };
        let (status, unread) = handover.guest_status(status, held.unwrap_or_default());
        if !unread.is_empty() {
            pass_on(Stream::Stderr, &unread);
        }
        events.send(Event::Ended(Exit::Status(status)))
    });
    Ok(Process { input: Arc::clone(&piped) as _, events: Box::new(Events(received, piped)) })
}

impl Piped {
    /// Waits for the program. It polls, since a signal needs the child too, and must never go to a
    /// pid that was reaped.
    fn wait(&self) -> io::Result<ExitStatus> {
        loop {
            let ended = locked(&self.child).try_wait()?;
            match ended {
                Some(status) => return Ok(status),
                None => thread::sleep(POLL),
            }
        }
    }

    fn signal(&self, signal: Signal) {
        let mut child = locked(&self.child);
        if matches!(child.try_wait(), Ok(None)) {
            rustix::process::kill_process(Pid::from_child(&child), signal)
                .or_log("signal the runtime's program");
        }
    }
}

impl ProcessInput for Piped {
    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        locked(&self.stdin).as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(bytes)
    }

    fn control(&self, control: Control) {
        match control {
            Control::CloseStdin => *locked(&self.stdin) = None,
            Control::CloseOutput(stream) => {
                self.is_closed[usize::from(stream == Stream::Stderr)].store(true, Ordering::Relaxed)
            }
            Control::Signal(number) => {
                Signal::from_named_raw(number).into_iter().for_each(|signal| self.signal(signal))
            }
            Control::Resize(_) => {}
        }
    }
}

impl ProcessEvents for Events {
    fn next(&mut self, timeout: Duration) -> Option<Event> {
        match self.0.recv_timeout(timeout) {
            Err(RecvTimeoutError::Disconnected) => Some(Event::Ended(Exit::Lost)),
            received => received.ok(),
        }
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.1.signal(Signal::HUP);
    }
}

/// Where nerdctl's report of a failed command begins, and the status in it.
fn logged_status(bytes: &[u8]) -> Option<(usize, u8)> {
    const OPENING: &[u8] = b"time=\"";
    let start = bytes.windows(OPENING.len()).rposition(|window| window == OPENING)?;
    let line = str::from_utf8(&bytes[start..]).ok()?.strip_suffix("\"\n")?;
    let (time, status) = line.split_once("\" level=fatal msg=\"exec failed with exit code ")?;
    Some((start, status.parse().ok().filter(|_| !time.contains('\n'))?))
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn only_the_last_logged_status_is_held_back(noise: Vec<u8>, status: u8) {
            let line = format!("time=\"2026-01-01T00:00:00Z\" level=fatal msg=\"exec failed with exit code {status}\"\n");
            let earlier = [&noise, line.as_bytes()].concat();
            let mut passed = Vec::new();
            let held = relay(earlier.chain(&earlier[..]), Some(logged_status), |bytes| passed.write_all(bytes).is_ok());
            prop_assert_eq!(logged_status(&held), Some((0, status)));
            prop_assert_eq!(passed, [earlier, noise].concat());
        }
    }
}
