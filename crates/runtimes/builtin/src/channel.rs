//! One command's connection to the supervisor, as a [`Process`].

use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use brig_base::{Notice, Result, ResultExt, text};
use brig_protocol::{Input, MAX_GUEST_FRAME, Output, Sensitive, WINDOW, read_frame, write_frame};
use brig_runtime::exec::{Command, Control, Event, Exit, Process, ProcessEvents, ProcessInput};
use brig_unix::sockets::is_silent_for;

use crate::client::Client;
use crate::request::Request;

/// How long a guest gets to end a command whose time is up. It may have hung, or be hostile.
const MAX_OVERDUE: Duration = Duration::from_secs(30);

struct Sender {
    stream: Mutex<UnixStream>,
    /// Holds one credit for each chunk of stdin that the guest has room for. A write waits for one.
    credits: Mutex<Receiver<()>>,
}

struct Events {
    client: Client,
    outputs: BufReader<UnixStream>,
    sender: Arc<Sender>,
    credits: SyncSender<()>,
    /// Whether the caller has taken a chunk of output that has not yet been acknowledged to the guest.
    owes_credit: bool,
    deadline: Option<Deadline>,
}

/// When the guest should end a command that has a time limit.
struct Deadline {
    at: Instant,
    /// How long the caller has waited for the guest since `at`.
    overdue: Duration,
    has_warned: bool,
}

/// Opens a channel to the guest, and sends `first` as its first message.
pub fn open(client: Client, first: &Input) -> Result<Process> {
    let stream = client.open(&Request::Channel)?;
    let outputs = BufReader::new(stream.try_clone().or_cannot("reach the sandbox")?);
    let (credits, taken) = mpsc::sync_channel(WINDOW);
    while credits.try_send(()).is_ok() {}
    let sender = Arc::new(Sender { stream: Mutex::new(stream), credits: Mutex::new(taken) });
    sender.post(first);
    let deadline = match first {
        Input::StartFor(limit, _) => Some(Deadline {
            at: Instant::now() + *limit,
            overdue: Duration::ZERO,
            has_warned: false,
        }),
        _ => None,
    };
    let events = Events {
        client,
        outputs,
        sender: Arc::clone(&sender),
        credits,
        owes_credit: false,
        deadline,
    };
    Ok(Process { input: sender, events: Box::new(events) })
}

/// Converts `command` to the protocol's form. Its own variables come after `defaults`, and so override them.
pub fn message(
    directory: &str,
    defaults: Vec<(String, String)>,
    command: Command,
) -> Box<brig_protocol::Command> {
    let defaults = defaults.into_iter().map(|(name, value)| (name, Sensitive(value.into_bytes())));
    let bound =
        command.env.into_iter().map(|(name, value)| (name, Sensitive(value.expose().to_vec())));
    Box::new(brig_protocol::Command {
        argv: command.argv.into_iter().map(|word| word.into_vec().into()).collect(),
        fallback: command.fallback,
        env: defaults.chain(bound).collect(),
        directory: directory.into(),
        files: None,
        terminal: command.terminal,
        author: command.author,
    })
}

impl Sender {
    fn send(&self, input: &Input) -> io::Result<()> {
        write_frame(&*self.stream.lock().unwrap_or_else(PoisonError::into_inner), input)
    }

    fn post(&self, input: &Input) {
        // The error can be ignored: a failed connection also ends the stream of events, which reports it.
        let _ = self.send(input);
    }
}

impl ProcessInput for Sender {
    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let credit = self.credits.lock().unwrap_or_else(PoisonError::into_inner).recv();
        credit.map_err(|_| io::ErrorKind::BrokenPipe)?;
        self.send(&Input::Stdin(bytes.to_vec().into()))
    }

    fn control(&self, control: Control) {
        self.post(&match control {
            Control::CloseStdin => Input::StdinEnd,
            Control::CloseOutput(stream) => Input::Close(stream),
            Control::Resize(size) => Input::Resize(size),
            Control::Signal(number) => Input::Signal(number),
        });
    }
}

impl ProcessEvents for Events {
    fn next(&mut self, timeout: Duration) -> Option<Event> {
        if let Some(deadline) = &mut self.deadline
            && deadline.overdue > MAX_OVERDUE
        {
            if std::mem::replace(&mut deadline.has_warned, true) {
                return Some(Event::Ended(Exit::TimedOut));
            }
            let notice =
                Notice::new("the sandbox did not end the command in time, so it may still run");
            return Some(Event::Stalled(notice.action("`brig stop` ends it").essential()));
        }
        let began = Instant::now();
        let event = self.receive(timeout);
        // Only the time spent waiting here counts as overdue, so that a slow reader does not lose the last output.
        if let Some(deadline) = &mut self.deadline {
            deadline.overdue += began.max(deadline.at).elapsed();
        }
        event
    }
}

impl Events {
    fn receive(&mut self, timeout: Duration) -> Option<Event> {
        if std::mem::take(&mut self.owes_credit) {
            self.sender.post(&Input::OutputTaken);
        }
        let began = Instant::now();
        loop {
            if is_silent_for(&self.outputs, timeout) {
                return self.client.full_disk_notice().map(Event::Stalled);
            }
            return Some(match read_frame(&mut self.outputs, MAX_GUEST_FRAME) {
                Ok(Output::InputTaken) => {
                    // The queue of credits is bounded, so a guest gains nothing by acknowledging more than it was sent.
                    let _ = self.credits.try_send(());
                    if began.elapsed() > timeout && self.deadline.is_some() {
                        return None;
                    }
                    continue;
                }
                Ok(Output::Data(stream, bytes)) => {
                    self.owes_credit = true;
                    Event::Output(stream, bytes.into_vec())
                }
                Ok(Output::Listening(_)) => Event::Ended(Exit::Lost),
                Ok(Output::Suspended) => Event::Suspended,
                Ok(Output::OutOfMemory) => Event::OutOfMemory,
                Ok(Output::TimedOut) => Event::Ended(Exit::TimedOut),
                Ok(Output::Exited(status)) => Event::Ended(Exit::Status(status)),
                Ok(Output::Failed { status, cause }) => Event::Ended(Exit::NotStarted {
                    status: status.max(1),
                    cause: text::printable(&cause),
                }),
                Err(_) => Event::Ended(Exit::Lost),
            });
        }
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        // The shutdown fails only if the supervisor has closed the connection already.
        let _ = self.outputs.get_ref().shutdown(Shutdown::Both);
    }
}
