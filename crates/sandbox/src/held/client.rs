//! A connection to a holder, in the form of a [`Process`]. Closing it leaves the command running.

use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use brig_base::secret::Secret;
use brig_base::sync::locked;
use brig_base::{Context, Result, ResultExt};
use brig_protocol::{MAX_HOST_FRAME, Sensitive, read_frame, write_frame};
use brig_runtime::exec::{
    Control, Event, Exit, Process, ProcessEvents, ProcessInput, Stream, WindowSize,
};
use brig_screen::input::DetachFilter;
use brig_state::runs::{self, Run};
use brig_unix::sockets::{at_short_path, is_silent_for};

use super::messages::{ToHolder, ToViewer, sensitive};
use crate::recording;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

struct Sender {
    connection: UnixStream,
    /// Watches the input for the keys that detach. Its lock also keeps two threads' frames from interleaving.
    filter: Mutex<DetachFilter>,
    has_detached: AtomicBool,
}

struct Events {
    messages: BufReader<UnixStream>,
    sender: Arc<Sender>,
    run: Run,
}

/// Calls `action` with a path to the run's socket that is short enough for a socket address.
pub(super) fn at_socket<T>(
    run: &Run,
    action: impl FnOnce(String) -> io::Result<T>,
) -> io::Result<T> {
    let path = run.beside(runs::SOCKET);
    at_short_path(
        path.parent().unwrap_or(&path),
        &path.file_name().unwrap_or_default().to_string_lossy(),
        action,
    )
}

/// Attaches a terminal of `size` to a held command. The first output that it gets draws the current screen.
pub fn attach(run: &Run, size: WindowSize) -> Result<Process> {
    let connection = at_socket(run, UnixStream::connect)
        .and_then(|connection| {
            write_frame(&connection, &ToHolder::Attach(size)).map(|()| connection)
        })
        .or_cannot(format_args!("attach to {}", run.start.name))
        .map_err(|failure| failure.action("it is starting or ending; try again"))?;
    process(connection, run)
}

/// Wraps a connection to the holder of `run` as a [`Process`].
pub(super) fn process(connection: UnixStream, run: &Run) -> Result<Process> {
    let messages = BufReader::new(connection.try_clone().or_cannot("attach")?);
    let sender =
        Arc::new(Sender { connection, filter: Mutex::default(), has_detached: false.into() });
    let events = Events { messages, sender: Arc::clone(&sender), run: run.reload()? };
    Ok(Process { input: sender, events: Box::new(events) })
}

/// Has the sandbox's holders mask `values`, before the guest gets them.
pub fn send_masks(context: &Context, sandbox: &str, values: &[Secret]) {
    let is_due = !values.is_empty() && Run::is_any_held(context, sandbox);
    let runs = is_due.then(|| Run::held_now(context, sandbox).or_log("list the runs")).flatten();
    for run in runs.iter().flatten() {
        // A holder with no socket is ending, or is starting and has the values to mask from its own launch.
        let Ok(connection) = at_socket(run, UnixStream::connect) else { continue };
        let sent = (connection.set_read_timeout(Some(ANSWER_TIMEOUT)))
            .and_then(|()| {
                write_frame(&connection, &ToHolder::Mask(values.iter().map(sensitive).collect()))
            })
            .and_then(|()| read_frame::<()>(&connection, MAX_HOST_FRAME));
        if let Err(failure) = sent
            .or_cannot(format_args!("mask the new credentials in the output of run {}", run.number))
        {
            context.warn(failure.notice);
        }
    }
}

impl Sender {
    fn detach(&self) {
        self.has_detached.store(true, Ordering::Relaxed);
        // The shutdown fails only if the holder has closed the connection already.
        let _ = self.connection.shutdown(Shutdown::Both);
    }
}

impl ProcessInput for Sender {
    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let mut filter = locked(&self.filter);
        let (passed, detaches) = filter.feed(bytes);
        if !passed.is_empty() {
            write_frame(&self.connection, &ToHolder::Stdin(Sensitive(passed)))?;
        }
        if detaches {
            self.detach();
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        Ok(())
    }

    fn control(&self, control: Control) {
        let message = match control {
            Control::CloseStdin | Control::CloseOutput(_) => return self.detach(),
            Control::Resize(size) => ToHolder::Resize(size),
            Control::Signal(number) => ToHolder::Signal(number),
        };
        let _turn = locked(&self.filter);
        // The error is ignored: a failed connection also ends the events, and those report it.
        let _ = write_frame(&self.connection, &message);
    }
}

impl ProcessEvents for Events {
    fn next(&mut self, timeout: Duration) -> Option<Event> {
        if is_silent_for(&self.messages, timeout) {
            return None;
        }
        Some(match read_frame(&mut self.messages, MAX_HOST_FRAME) {
            Ok(ToViewer::Output(bytes)) => Event::Output(Stream::Terminal, bytes.into_vec()),
            Ok(ToViewer::Suspended) => Event::Suspended,
            Ok(ToViewer::Stalled(notice)) => Event::Stalled(notice),
            Err(_) => {
                let has_detached = self.sender.has_detached.load(Ordering::Relaxed);
                let run = if has_detached { self.run.reload() } else { self.run.wait() };
                Event::Ended(match run.ok().and_then(|run| run.end) {
                    Some(end) => recording::exit(end.outcome),
                    None if has_detached => Exit::Detached,
                    None => Exit::Lost,
                })
            }
        })
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.sender.detach();
    }
}
