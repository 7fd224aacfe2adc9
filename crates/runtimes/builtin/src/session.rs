//! One command's connection to the supervisor, as a [`Process`].

use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use brig_base::{Result, ResultExt, text};
use brig_protocol::{Input, MAX_GUEST_FRAME, Output, Sensitive, WINDOW, read_frame, write_frame};
use brig_runtime::exec::{Command, Control, Event, Exit, Process, ProcessEvents, ProcessInput};
use rustix::event::{PollFd, PollFlags};

use crate::client::Client;
use crate::request::Request;

struct Sender {
    stream: Mutex<UnixStream>,
    /// One for each chunk of stdin that the guest has room for.
    credits: Mutex<Receiver<()>>,
}

struct Events {
    client: Client,
    outputs: BufReader<UnixStream>,
    sender: Arc<Sender>,
    credits: SyncSender<()>,
    /// The caller has had a chunk of output that the guest has not been told is taken.
    owes_credit: bool,
}

/// Begins a session with the message `first`.
pub fn open(client: Client, first: &Input) -> Result<Process> {
    let stream = client.open(&Request::Session)?;
    let outputs = BufReader::new(stream.try_clone().or_cannot("reach the sandbox")?);
    let (credits, taken) = mpsc::sync_channel(WINDOW);
    while credits.try_send(()).is_ok() {}
    let sender = Arc::new(Sender { stream: Mutex::new(stream), credits: Mutex::new(taken) });
    sender.post(first);
    let events =
        Events { client, outputs, sender: Arc::clone(&sender), credits, owes_credit: false };
    Ok(Process { input: sender, events: Box::new(events) })
}

/// `command` as the guest takes it, with its own variables after `defaults`.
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
    })
}

impl Sender {
    fn send(&self, input: &Input) -> io::Result<()> {
        write_frame(&*self.stream.lock().unwrap_or_else(PoisonError::into_inner), input)
    }

    fn post(&self, input: &Input) {
        // A connection that has failed ends the events too, which report it.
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

impl Events {
    fn is_silent_for(&self, timeout: Duration) -> bool {
        let mut waits = [PollFd::new(self.outputs.get_ref(), PollFlags::IN)];
        let timeout = timeout.try_into().ok();
        self.outputs.buffer().is_empty()
            && rustix::io::retry_on_intr(|| rustix::event::poll(&mut waits, timeout.as_ref()))
                == Ok(0)
    }
}

impl ProcessEvents for Events {
    fn next(&mut self, timeout: Duration) -> Option<Event> {
        if std::mem::take(&mut self.owes_credit) {
            self.sender.post(&Input::OutputTaken);
        }
        loop {
            if self.is_silent_for(timeout) {
                return self.client.full_disk_notice().map(Event::Stalled);
            }
            return Some(match read_frame(&mut self.outputs, MAX_GUEST_FRAME) {
                Ok(Output::InputTaken) => {
                    // A guest that acknowledges more than it was sent gains nothing.
                    let _ = self.credits.try_send(());
                    continue;
                }
                Ok(Output::Data(stream, bytes)) => {
                    self.owes_credit = true;
                    Event::Output(stream, bytes.into_vec())
                }
                Ok(Output::Suspended) => Event::Suspended,
                Ok(Output::OutOfMemory) => Event::OutOfMemory,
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
        // It fails only if the supervisor has closed the connection already.
        let _ = self.outputs.get_ref().shutdown(Shutdown::Both);
    }
}
