//! Carries each client's channel over the one control port.
//!
//! The guest is hostile: its frames are bounded, and a channel that ignores its window is dropped.

use std::collections::HashMap;
use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Sender, SyncSender};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, SystemTime};

use brig_base::sync::locked;
use brig_dependencies::request as dependencies;
use brig_overlay::tidy::Discards;
use brig_protocol::{
    Author, ChannelId, FromGuest, Input, MAX_GUEST_FRAME, MAX_HOST_FRAME, Output, Request, ToGuest,
    WINDOW, read_frame, write_frame,
};
use brig_share::control::ToServer;
use brig_versions::history::recorder::{Instruction, Refusals};

use super::event::Event;
use super::file_server::{FileServer, Sockets};

/// The length of a channel's queue: a window of output, a window of acknowledgements, and the few messages that
/// need no credit.
const QUEUE: usize = 2 * WINDOW + 8;

const CLOCK_PERIOD: Duration = Duration::from_secs(2);

const SYNC_TIMEOUT: Duration = Duration::from_secs(60);

/// How long the guest gets to name a thread's author. It is short, since the file server answers no other
/// request while it waits.
const AUTHOR_TIMEOUT: Duration = Duration::from_secs(5);

/// The host's end of the control port, which all channels share.
pub struct Router {
    port: Mutex<UnixStream>,
    channels: Mutex<HashMap<ChannelId, SyncSender<Output>>>,
    next_channel: AtomicU64,
    halting: AtomicBool,
    was_used: AtomicBool,
    file_server: OnceLock<FileServer>,
}

impl Router {
    /// Starts the thread that reads the guest's frames from `port`. `requests` has a queue for each kind of request.
    pub fn start(
        port: UnixStream,
        events: Sender<Event>,
        requests: Vec<SyncSender<Request>>,
    ) -> io::Result<Arc<Router>> {
        let reader = BufReader::new(port.try_clone()?);
        let (channels, next_channel, halting, was_used, file_server) = Default::default();
        let router = Arc::new(Router {
            port: Mutex::new(port),
            channels,
            next_channel,
            halting,
            was_used,
            file_server,
        });
        let listening = Arc::clone(&router);
        thread::spawn(move || events.send(listening.listen(reader, &events, &requests)));
        Ok(router)
    }

    /// Passes on the guest's frames until it halts or is lost, and returns the event that says which.
    fn listen(
        &self,
        mut port: BufReader<UnixStream>,
        events: &Sender<Event>,
        requests: &[SyncSender<Request>],
    ) -> Event {
        // Each of these events is passed on only once, so that the guest cannot fill the queue of events.
        let mut listening = Some(Event::Listening);
        let mut ready = Some(Event::Ready);
        loop {
            let event = match read_frame(&mut port, MAX_GUEST_FRAME) {
                Ok(FromGuest::Channel(id, output)) => {
                    let mut channels = locked(&self.channels);
                    // A command that `stop` killed did not end by itself. Its exit status is dropped and its
                    // channel closed, so that its client can tell.
                    let killed = self.is_halting() && matches!(output, Output::Exited(_));
                    if channels
                        .get(&id)
                        .is_some_and(|client| killed || client.try_send(output).is_err())
                    {
                        channels.remove(&id);
                    }
                    None
                }
                Ok(FromGuest::Request(request)) => {
                    // A guest that has more than one of a kind open gets no answer to the rest.
                    let _ = requests[request.kind as usize].try_send(request);
                    None
                }
                Ok(FromGuest::Listening) => listening.take(),
                Ok(FromGuest::Ready) => ready.take(),
                Ok(FromGuest::Halted) => return Event::Halted,
                Ok(FromGuest::BootFailed(cause)) if ready.is_some() => return Event::Lost(cause),
                // By now the guest has credentials, so its text stays out of the log.
                Ok(FromGuest::BootFailed(_)) => {
                    return Event::Lost("the guest broke the protocol".into());
                }
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    return Event::Lost(format!("the guest broke the protocol: {error}"));
                }
                Err(_) => return Event::Lost("QEMU ended".into()),
            };
            if event.is_some_and(|event| events.send(event).is_err()) {
                return Event::Halted;
            }
        }
    }

    /// Keeps a guest that is ready up to date with the host's clock and files.
    pub fn follow_host(self: &Arc<Self>, sockets: Sockets) -> io::Result<()> {
        let [ticking, passing, asking] = [self; 3].map(Arc::clone);
        let author_of = move |thread: i32| match asking.ask(Input::AuthorOf(thread), AUTHOR_TIMEOUT)
        {
            Some(Output::Exited(author)) => author,
            _ => Author::Run as u8,
        };
        let file_server =
            FileServer::start(sockets, move |message| passing.send(&message), author_of)?;
        self.file_server.get_or_init(|| file_server);
        thread::spawn(move || -> io::Result<()> {
            loop {
                thread::sleep(CLOCK_PERIOD);
                ticking
                    .send(&ToGuest::Clock(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()))?;
            }
        });
        Ok(())
    }

    /// Sends the guest the host's edits up to now, so that the command that follows reads what the
    /// host last wrote.
    pub fn pass_on_edits(&self, discards: &Discards) {
        if let Some(file_server) = self.file_server.get() {
            file_server.ask(&ToServer::Edits(discards.clone()));
        }
    }

    pub fn instruct_history(&self, instruction: Instruction) -> Option<Refusals> {
        self.file_server.get()?.ask(&ToServer::History(instruction))
    }

    /// Has the guest write out what it holds in memory, and the file server complete its records.
    pub fn sync_guest(&self) -> io::Result<()> {
        self.ask(Input::Sync, SYNC_TIMEOUT)
            .ok_or_else(|| io::Error::other("the guest did not write out its files"))?;
        self.flush();
        Ok(())
    }

    /// Has the file server write out its records and snapshots.
    pub fn flush(&self) {
        self.instruct_history(Instruction::Flush);
        // The answer can be ignored: the file server tells the next command about a snapshot that it could not store.
        let _ = self.ask_about_dependencies(dependencies::Request::Store);
    }

    pub fn ask_about_dependencies(&self, request: dependencies::Request) -> dependencies::Answer {
        let answer =
            self.file_server.get().and_then(|server| server.ask_about_dependencies(request));
        answer.unwrap_or_else(|| Err("the file server has ended".into()))
    }

    /// Asks PID 1 a question that has one answer.
    pub fn ask(&self, question: Input, timeout: Duration) -> Option<Output> {
        let id = self.next_channel.fetch_add(1, Ordering::Relaxed);
        let (queue, outputs) = mpsc::sync_channel(1);
        locked(&self.channels).insert(id, queue);
        let answer = self
            .send(&ToGuest::Channel(id, question))
            .ok()
            .and_then(|()| outputs.recv_timeout(timeout).ok());
        locked(&self.channels).remove(&id);
        answer
    }

    /// Whether a client's channel has ended since this was last asked.
    pub fn take_was_used(&self) -> bool {
        self.was_used.swap(false, Ordering::Relaxed)
    }

    /// Sends without waiting, since the guest may never read it.
    pub fn post(self: &Arc<Self>, message: ToGuest) {
        let router = Arc::clone(self);
        thread::spawn(move || router.send(&message));
    }

    /// Asks the guest to halt, without waiting for it.
    pub fn halt(self: &Arc<Self>) {
        self.halting.store(true, Ordering::Relaxed);
        self.post(ToGuest::Halt);
    }

    pub fn is_halting(&self) -> bool {
        self.halting.load(Ordering::Relaxed)
    }

    pub fn send(&self, message: &ToGuest) -> io::Result<()> {
        write_frame(&*locked(&self.port), message)
    }

    /// Carries one channel between `client` and the guest, until either side ends it.
    pub fn relay(&self, client: UnixStream) -> io::Result<()> {
        let id = self.next_channel.fetch_add(1, Ordering::Relaxed);
        let (queue, outputs) = mpsc::sync_channel(QUEUE);
        let writer = client.try_clone()?;
        thread::Builder::new().spawn(move || {
            // A client that has left ends the reading side too.
            let _ = outputs.iter().try_for_each(|output: Output| write_frame(&writer, &output));
            writer.shutdown(Shutdown::Both)
        })?;
        locked(&self.channels).insert(id, queue);
        let _span = tracing::debug_span!("channel", id).entered();
        let mut started = None;
        let mut sent = Ok(());
        // The client is read without a buffer, so that no copy of a secret outlives its frame.
        while sent.is_ok()
            && let Ok(input) = read_frame(&client, MAX_HOST_FRAME)
        {
            match (&input, started, self.file_server.get()) {
                (Input::Start(command) | Input::StartFor(_, command), None, Some(file_server)) => {
                    started = Some((command.author, command.terminal.is_some()));
                    file_server.count_channel(command.author, true);
                    self.pass_on_edits(&Vec::new());
                }
                // The step ends before the guest gets the line, so that all that the line causes is in the next step.
                (Input::Stdin(bytes), Some((author, true)), Some(file_server))
                    if submits_a_line(bytes) =>
                {
                    file_server.end_step(author)
                }
                _ => {}
            }
            sent = self.send(&ToGuest::Channel(id, input));
        }
        if let Some(((author, _), file_server)) = started.zip(self.file_server.get()) {
            file_server.count_channel(author, false);
        }
        locked(&self.channels).remove(&id);
        self.was_used.store(true, Ordering::Relaxed);
        sent.and_then(|()| self.send(&ToGuest::Channel(id, Input::Hangup)))
    }
}

fn submits_a_line(typed: &[u8]) -> bool {
    brig_screen::input::typed(typed).any(|key| matches!(key, '\r' | '\n'))
}
