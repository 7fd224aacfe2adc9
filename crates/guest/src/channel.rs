//! One command: a thread that moves its input and output until it exits or its client leaves.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use brig_protocol::{CHUNK, ChannelId, Command, FromGuest, Input, Output, Stream, WINDOW};
use rustix::event::{EventfdFlags, PollFd, PollFlags};
use rustix::process::{Pid, Signal, WaitStatus};

use crate::children::{self, Children, exit_status};
use crate::errors::ResultExt;
use crate::launch::{self, CANNOT_EXECUTE, NOT_FOUND};
use crate::port::Port;
use crate::replay::Replay;
use crate::secret_files;
use crate::timeout::Timer;

/// How much is read from a terminal after the exit: more than it can hold, which FIONREAD
/// understates.
const TERMINAL_BACKLOG: usize = 128 << 10;

enum Event {
    Client(Input),
    Process(WaitStatus),
}

#[derive(Clone)]
struct Mailbox {
    events: Sender<Event>,
    wakeup: Arc<OwnedFd>,
}

impl Mailbox {
    fn post(&self, event: Event) {
        // The send and the wake-up fail only for a channel that has ended.
        let _ = self.events.send(event);
        let _ = rustix::io::write(&self.wakeup, &1u64.to_ne_bytes());
    }
}

/// The way to pass input to a running command. Dropping the handle hangs up on the command.
pub struct Handle(Mailbox);

impl Handle {
    pub fn deliver(&self, input: Input) {
        self.0.post(Event::Client(input));
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.deliver(Input::Hangup);
    }
}

/// Answers a question with an exit status, which is 0 for yes. `question` runs on its own thread, since it may
/// touch a slow share.
pub fn answer(id: ChannelId, port: &Port, question: impl FnOnce() -> bool + Send + 'static) {
    try_answer(id, port, || Ok(question()));
}

/// Does the same as [`answer`] for a question that can fail. The error is sent as `Output::Failed`.
pub fn try_answer(
    id: ChannelId,
    port: &Port,
    question: impl FnOnce() -> io::Result<bool> + Send + 'static,
) {
    let client = Client { id, port: port.clone() };
    let status = |is_yes: bool| Output::Exited(u8::from(!is_yes));
    std::thread::spawn(move || {
        client.send(question().map_or_else(|error| failed(1, &error), status))
    });
}

/// Runs `command` on a new thread, for at most `limit`. Returns `None`, and tells the client, if that thread
/// cannot be started.
pub fn start(
    id: ChannelId,
    command: Box<Command>,
    limit: Option<Duration>,
    port: &Port,
    children: &Arc<Children>,
    replay: &Replay,
) -> Option<Handle> {
    let client = Client { id, port: port.clone() };
    let thread_client = client.clone();
    let children = Arc::clone(children);
    let replay = replay.clone();
    let spawn = || -> io::Result<Handle> {
        let wakeup = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (events, inbox) = mpsc::channel();
        let mailbox = Mailbox { events, wakeup: Arc::new(wakeup) };
        let handle = Handle(mailbox.clone());
        std::thread::Builder::new().spawn(move || {
            replay.catch_up();
            if let Err(failure) =
                run(command, limit, &thread_client, (&children, &replay), mailbox, &inbox)
            {
                thread_client.send(failure);
            }
        })?;
        Ok(handle)
    };
    spawn().map_err(|error| client.send(failed(1, &error))).ok()
}

fn failed(status: u8, error: &io::Error) -> Output {
    Output::Failed { status, cause: error.to_string().chars().take(4096).collect() }
}

fn run(
    mut command: Box<Command>,
    limit: Option<Duration>,
    client: &Client,
    (children, replay): (&Children, &Replay),
    mailbox: Mailbox,
    inbox: &Receiver<Event>,
) -> Result<(), Output> {
    command
        .files
        .take()
        .map_or(Ok(()), secret_files::deliver)
        .map_err(|error| failed(1, &error))?;
    let Some(name) = command.argv.first().map(|name| String::from_utf8_lossy(name)) else {
        client.send(Output::Exited(0));
        return Ok(());
    };
    let not_started = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => failed(NOT_FOUND, &error),
        _ => failed(CANNOT_EXECUTE, &error),
    };
    let launch::Launch { mut process, stdin, outputs } =
        launch::prepare(&command).map_err(not_started)?;
    let timer = limit.map(|limit| Timer::start(client.id, limit, &mut process)).transpose();
    let timer = timer.or_cannot("time the command").map_err(|error| failed(1, &error))?;
    let wakeup = Arc::clone(&mailbox.wakeup);
    let watcher = Box::new(move |status| mailbox.post(Event::Process(status)));
    let leader = children
        .spawn(&mut process, watcher)
        .or_cannot(format_args!("run {name} in {}", command.directory))
        .map_err(not_started)?;
    let has_terminal = command.terminal.is_some();
    // Our copies of the child's descriptors would keep its pipes from ever closing.
    drop((process, command));

    let mut channel = Channel {
        client,
        replay,
        leader,
        has_terminal,
        stdin: Some(stdin),
        pending_input: VecDeque::new(),
        input_ended: false,
        outputs,
        credit: WINDOW,
        buffer: vec![0; CHUNK],
    };
    match channel.relay(&wakeup, inbox) {
        Some(_) if timer.is_some_and(Timer::stop) => channel.finish(Output::TimedOut, inbox),
        Some(status) => channel.finish(Output::Exited(status), inbox),
        None => channel.signal(Signal::HUP),
    }
    Ok(())
}

#[derive(Clone)]
struct Client {
    id: ChannelId,
    port: Port,
}

impl Client {
    fn send(&self, output: Output) {
        // If the port has failed, the main thread finds that out and ends the guest.
        let _ = self.port.send(&FromGuest::Channel(self.id, output));
    }
}

struct Channel<'a> {
    client: &'a Client,
    replay: &'a Replay,
    leader: Pid,
    has_terminal: bool,
    stdin: Option<File>,
    pending_input: VecDeque<io::Cursor<Vec<u8>>>,
    input_ended: bool,
    outputs: Vec<(Stream, File)>,
    credit: usize,
    buffer: Vec<u8>,
}

impl Channel<'_> {
    /// Moves the command's input and output until it exits. Returns its status, or `None` if the client left first.
    fn relay(&mut self, wakeup: &OwnedFd, inbox: &Receiver<Event>) -> Option<u8> {
        loop {
            self.wait(wakeup);
            for event in inbox.try_iter() {
                match event {
                    Event::Client(Input::Hangup) => return None,
                    Event::Client(input) => self.apply(input),
                    Event::Process(status) if !status.stopped() => {
                        return Some(exit_status(status));
                    }
                    Event::Process(_) if self.has_terminal => {
                        // What the command printed as it was suspended must arrive before the host's shell
                        // prints its prompt.
                        self.forward_output();
                        self.client.send(Output::Suspended);
                    }
                    Event::Process(_) => {}
                }
            }
            self.feed_input();
            self.forward_output();
        }
    }

    fn wait(&self, wakeup: &OwnedFd) {
        let mut waits = vec![PollFd::new(wakeup, PollFlags::IN)];
        let stdin = self.stdin.iter().filter(|_| !self.pending_input.is_empty());
        waits.extend(stdin.map(|file| PollFd::new(file, PollFlags::OUT)));
        let outputs = self.outputs.iter().filter(|_| self.credit > 0);
        waits.extend(outputs.map(|(_, file)| PollFd::new(file, PollFlags::IN)));
        // A failed wait counts as a wake-up with nothing to do.
        let _ = rustix::event::poll(&mut waits, None);
        let _ = rustix::io::read(wakeup, &mut [0; 8]);
    }

    fn apply(&mut self, input: Input) {
        match input {
            Input::Stdin(bytes) => {
                // A line typed at a terminal may start a program too, so the host's edits are replayed first.
                // The program then finds what the host has just installed.
                (self.has_terminal && bytes.contains(&b'\r')).then(|| self.replay.catch_up());
                self.pending_input.push_back(io::Cursor::new(bytes.into_vec()))
            }
            Input::StdinEnd => self.input_ended = !self.has_terminal,
            // A command with no terminal has no size to change.
            Input::Resize(size) => drop(self.stdin.as_ref().map(|file| launch::resize(file, size))),
            Input::Signal(number) => {
                Signal::from_named_raw(number).into_iter().for_each(|signal| self.signal(signal));
            }
            Input::OutputTaken => self.credit += 1,
            Input::Close(closed) => self.outputs.retain(|(stream, _)| *stream != closed),
            Input::Start(_)
            | Input::Hangup
            | Input::Ping
            | Input::Archive
            | Input::Find(_)
            | Input::StartFor(..)
            | Input::Idle
            | Input::Login(_)
            | Input::Ports
            | Input::Paste(..)
            | Input::AuthorOf(_)
            | Input::Sync => {}
        }
    }

    fn signal(&self, signal: Signal) {
        // Signalling fails if the command has just ended.
        let _ = rustix::process::kill_process_group(self.leader, signal);
        if signal == Signal::HUP {
            self.signal(Signal::CONT);
        }
    }

    fn feed_input(&mut self) {
        while let (Some(chunk), Some(stdin)) = (self.pending_input.front_mut(), &mut self.stdin) {
            let rest = &chunk.get_ref()[chunk.position() as usize..];
            match stdin.write(rest) {
                Ok(count) if count < rest.len() => {
                    chunk.set_position(chunk.position() + count as u64)
                }
                Ok(_) => {
                    self.pending_input.pop_front();
                    self.client.send(Output::InputTaken);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                // The chunk is not acknowledged, so the client runs out of credit and stops reading its own stdin.
                Err(_) => self.stdin = None,
            }
        }
        if self.input_ended {
            self.stdin = None;
        }
    }

    fn forward_output(&mut self) {
        let streams: Vec<Stream> = self.outputs.iter().map(|(stream, _)| *stream).collect();
        for stream in streams {
            if self.credit > 0 {
                self.forward(stream);
            }
        }
        // The streams take turns at going first, so that a flood on one cannot take all the credit.
        self.outputs.reverse();
    }

    /// Sends one chunk, and returns its size.
    fn forward(&mut self, stream: Stream) -> usize {
        let Some(index) = self.outputs.iter().position(|(open, _)| *open == stream) else {
            return 0;
        };
        match self.outputs[index].1.read(&mut self.buffer) {
            Ok(count) if count > 0 => {
                self.credit -= 1;
                self.client.send(Output::Data(stream, self.buffer[..count].to_vec().into()));
                return count;
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => drop(self.outputs.remove(index)),
        }
        0
    }

    /// Sends what was written before the exit. Waiting for the pipes to close would wait for every
    /// background child too.
    fn finish(mut self, last: Output, inbox: &Receiver<Event>) {
        let backlog = |(stream, file): &(Stream, File)| match stream {
            Stream::Terminal => (*stream, TERMINAL_BACKLOG),
            _ => (*stream, rustix::io::ioctl_fionread(file).unwrap_or(0) as usize),
        };
        for (stream, mut left) in self.outputs.iter().map(backlog).collect::<Vec<_>>() {
            while left > 0 {
                while self.credit == 0 {
                    match inbox.recv() {
                        Ok(Event::Client(Input::Hangup)) | Err(_) => return,
                        Ok(Event::Client(input)) => self.apply(input),
                        Ok(Event::Process(_)) => {}
                    }
                }
                left = match self.forward(stream) {
                    0 => 0,
                    sent => left.saturating_sub(sent),
                };
            }
        }
        if last != Output::Exited(0) && children::has_killed_for_memory() {
            self.client.send(Output::OutOfMemory);
        }
        self.client.send(last);
        self.stdin = None;
        self.outputs.retain(|(stream, _)| *stream != Stream::Terminal);
        self.discard_output();
    }

    /// Reads and drops later output. Otherwise a server left in the background would die of SIGPIPE at its next
    /// log line.
    fn discard_output(mut self) {
        while !self.outputs.is_empty() {
            let mut waits: Vec<_> =
                self.outputs.iter().map(|(_, file)| PollFd::new(file, PollFlags::IN)).collect();
            // A failed wait counts as a wake-up with nothing to do.
            let _ = rustix::event::poll(&mut waits, None);
            self.outputs.retain_mut(|(_, file)| !matches!(file.read(&mut self.buffer), Ok(0)));
        }
    }
}
