//! An SSH channel, joined to a process in the guest by one thread for each direction.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use brig_runtime::exec::{
    CHUNK, Control, Event, Exit, Process, ProcessEvents, ProcessInput, Stream,
};
use brig_screen::{Filter, KeyPress};
use russh::server::{ChannelOpenHandle, Msg};
use russh::{ChannelOpenFailure, ChannelWriteHalf};
use rustix::process::Signal;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};

/// Pairs of a size and a time. When the backlog is above the size, each packet waits up to that time for the
/// guest to take some input.
const BACKLOG_DELAYS: [(usize, Duration); 2] =
    [(256 << 20, Duration::from_secs(5)), (4 << 20, Duration::from_millis(5))];
/// How often a quiet process's thread looks whether its channel has closed.
const SILENCE: Duration = Duration::from_secs(3);
/// The exit status for a command that has none. `ssh` itself uses the same one.
const NO_STATUS: u8 = 255;

/// The input that no process has taken yet.
///
/// `russh` opens a channel's window whether or not its data is read. To stop reading would stop all channels,
/// and also the output for which the guest may be waiting. So reading only slows down.
#[derive(Default)]
pub struct Backlog {
    bytes: AtomicUsize,
    shrunk: Notify,
}

impl Backlog {
    /// If the backlog is large, waits for a short time or until it shrinks.
    pub async fn slow_down(&self) {
        let bytes = self.bytes.load(Ordering::Relaxed);
        if let Some((_, wait)) = BACKLOG_DELAYS.iter().find(|(size, _)| bytes > *size) {
            // The server reads on after a timeout too, so the result does not matter.
            let _ = tokio::time::timeout(*wait, self.shrunk.notified()).await;
        }
    }
}

/// A channel that is joined to a process in the guest. Dropping it hangs up on the process.
pub struct Joined {
    process: Arc<dyn ProcessInput>,
    input: Option<mpsc::Sender<Vec<u8>>>,
    backlog: Arc<Backlog>,
    open: watch::Sender<()>,
    /// Tells the output's filter of the user's keys. It is set only if the process has a terminal.
    keys: Option<KeyPress>,
}

impl Joined {
    /// Starts the threads that join `process` to `channel`. For a forwarded connection, `opening` is the
    /// client's request, which is confirmed once the guest has connected.
    pub fn new(
        (process, has_terminal): (Process, bool),
        channel: ChannelWriteHalf<Msg>,
        opening: Option<ChannelOpenHandle>,
        backlog: &Arc<Backlog>,
    ) -> Joined {
        let (input, queue) = mpsc::channel::<Vec<u8>>();
        let (open, closed) = watch::channel(());
        let stdin = Arc::clone(&process.input);
        let taken = Arc::clone(backlog);
        let tasks = Handle::current();
        thread::spawn(move || {
            while let Ok(mut bytes) = queue.recv() {
                // Small packets are joined, since each message costs the guest as much as a full one.
                while let Some(more) =
                    (bytes.len() <= CHUNK / 2).then(|| queue.try_recv().ok()).flatten()
                {
                    bytes.extend(more);
                }
                // Input for a process that has gone is dropped.
                let _ = bytes.chunks(CHUNK).try_for_each(|chunk| stdin.write(chunk));
                taken.bytes.fetch_sub(bytes.len(), Ordering::Relaxed);
                taken.shrunk.notify_waiters();
            }
            stdin.control(Control::CloseStdin);
        });
        let keys = has_terminal.then(KeyPress::default);
        let output = Output {
            filter: keys.clone().map(Filter::new),
            events: process.events,
            process: Arc::clone(&process.input),
            channel,
            opening,
        };
        thread::spawn(move || tasks.block_on(output.send_until(closed)));
        Joined {
            process: process.input,
            input: Some(input),
            backlog: Arc::clone(backlog),
            open,
            keys,
        }
    }

    /// Queues input for the process, without waiting.
    pub fn write(&self, bytes: &[u8]) {
        self.keys.iter().for_each(|keys| keys.note(bytes));
        if let Some(input) = &self.input {
            self.backlog.bytes.fetch_add(bytes.len(), Ordering::Relaxed);
            input.send(bytes.into()).expect("that thread ends only with the queue");
        }
    }

    /// Closes the process's stdin once the queued input has been written.
    pub fn end_input(&mut self) {
        self.input = None;
    }

    pub fn control(&self, control: Control) {
        self.process.control(control);
    }

    pub fn has_ended(&self) -> bool {
        self.open.is_closed()
    }
}

struct Output {
    filter: Option<Filter>,
    events: Box<dyn ProcessEvents>,
    process: Arc<dyn ProcessInput>,
    channel: ChannelWriteHalf<Msg>,
    opening: Option<ChannelOpenHandle>,
}

impl Output {
    async fn send_until(mut self, mut closed: watch::Receiver<()>) {
        tokio::select! {
            biased;
            _ = closed.changed() => {}
            // Sending fails only when the client has left, so the result does not matter.
            _ = self.send() => {}
        }
    }

    async fn send(&mut self) -> Result<(), russh::Error> {
        let is_session = self.opening.is_none();
        let (status, message) = loop {
            let mut event = self.events.next(SILENCE);
            if let (Some(Event::Output(_, bytes)), Some(filter)) = (&mut event, &mut self.filter) {
                *bytes = filter.feed(bytes);
            }
            match event {
                Some(Event::Output(Stream::Stderr, _)) if !is_session => {}
                Some(Event::Output(Stream::Stderr, bytes)) => {
                    self.channel.extended_data_bytes(1, bytes).await?
                }
                Some(Event::Output(_, mut bytes)) => {
                    if let Some(opening) = self.opening.take() {
                        opening.accept().await;
                        bytes.drain(..bytes.len().min(1));
                    }
                    self.channel.data_bytes(bytes).await?;
                }
                // No shell above the command could continue it, so that is done at once.
                Some(Event::Suspended) => {
                    self.process.control(Control::Signal(Signal::CONT.as_raw()))
                }
                Some(Event::Ended(Exit::Status(status))) => break (status, None),
                Some(Event::Ended(Exit::NotStarted { status, cause })) => {
                    break (status, Some(cause));
                }
                Some(Event::Ended(_)) => break (NO_STATUS, Some("the sandbox has stopped".into())),
                Some(Event::OutOfMemory | Event::Stalled(_)) | None => {}
            }
            tokio::task::yield_now().await;
        };
        if let Some(opening) = self.opening.take() {
            opening.reject(ChannelOpenFailure::ConnectFailed).await;
            return Ok(());
        } else if is_session {
            if let Some(message) = message {
                self.channel.extended_data_bytes(1, format!("brig: {message}\n")).await?;
            }
            self.channel.exit_status(status.into()).await?;
        }
        self.channel.eof().await?;
        self.channel.close().await
    }
}
