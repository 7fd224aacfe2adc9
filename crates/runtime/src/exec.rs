//! A command in a guest, as streams and a status. A terminal is only one user of these.

use std::ffi::OsString;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use brig_base::Notice;
use brig_base::secret::Secret;
pub use brig_protocol::{Author, CHUNK, Stream, Terminal, WindowSize};

/// A program to run in the guest, and how to run it.
#[derive(Clone, Debug, Default)]
pub struct Command {
    pub argv: Vec<OsString>,
    /// The program to run in place of `argv[0]` if the guest does not have that.
    pub fallback: Option<String>,
    /// The command's variables. If two have the same name, the later one counts.
    pub env: Vec<(String, Secret)>,
    /// The terminal to give the command, if it is to have one.
    pub terminal: Option<Terminal>,
    /// The name that `ls` and `report` show for the command, in place of its program's.
    pub title: Option<String>,
    /// The time after which the command and all that it started are ended.
    pub timeout: Option<Duration>,
    /// Whose steps in the history the command's changes belong to.
    pub author: Author,
}

impl Command {
    pub fn new(argv: impl IntoIterator<Item = impl Into<OsString>>) -> Command {
        Command { argv: argv.into_iter().map(Into::into).collect(), ..Command::default() }
    }
}

/// A command that has been started. Dropping `events` hangs up on it.
pub struct Process {
    pub input: Arc<dyn ProcessInput>,
    pub events: Box<dyn ProcessEvents>,
}

/// The sending side of a started command. Several threads can share it.
pub trait ProcessInput: Send + Sync {
    /// Writes up to [`CHUNK`] bytes to stdin. It waits while the command does not read, or while
    /// nobody takes its events, and fails once the command has gone.
    fn write(&self, bytes: &[u8]) -> io::Result<()>;

    /// Sends `control` to the command. If the command has gone, this does nothing, and its events report the end.
    fn control(&self, control: Control);
}

/// What can be sent to a command apart from its input.
#[derive(Clone, Copy, Debug)]
pub enum Control {
    CloseStdin,
    /// Nobody reads this stream any more, so its writer is due a SIGPIPE.
    CloseOutput(Stream),
    Resize(WindowSize),
    /// A signal, by this host's number for it.
    Signal(i32),
}

/// The receiving side of a started command: its output, and what happens to it.
pub trait ProcessEvents: Send {
    /// Waits for the next event, or returns `None` if `timeout` passes first. The command is held up while
    /// its output is not taken.
    fn next(&mut self, timeout: Duration) -> Option<Event>;
}

/// Something that a command wrote, or that happened to it.
#[derive(Debug)]
pub enum Event {
    Output(Stream, Vec<u8>),
    /// Job control stopped the command, which has a terminal.
    Suspended,
    /// The guest's kernel has killed a process for lack of memory.
    OutOfMemory,
    /// The guest is waiting, for this reason, and will go on by itself.
    Stalled(Notice),
    /// The command has ended. No event follows this one.
    Ended(Exit),
}

/// How a command ended, as its caller sees it.
#[derive(Debug, PartialEq)]
pub enum Exit {
    /// The command's status, or 128 plus the signal that ended it.
    Status(u8),
    /// The guest could not start the command. The status is the one that a shell would give.
    NotStarted {
        status: u8,
        cause: String,
    },
    /// The sandbox stopped before the command ended.
    Lost,
    TimedOut,
    /// The command is held, and goes on without this terminal.
    Detached,
}

impl Process {
    /// Gives a command no input, and copies its stdout to `to`. Fails if it does not exit 0, or if it stays
    /// silent for `timeout`.
    pub fn capture(self, to: &mut dyn Write, timeout: Duration) -> io::Result<()> {
        self.input.control(Control::CloseStdin);
        self.finish(to, timeout)
    }

    /// As [`Process::capture`], for a command that another thread gives its input.
    pub fn finish(mut self, to: &mut dyn Write, timeout: Duration) -> io::Result<()> {
        let mut last_error = String::new();
        loop {
            let cause = match self.events.next(timeout) {
                Some(Event::Output(Stream::Stdout, bytes)) => {
                    to.write_all(&bytes)?;
                    continue;
                }
                Some(Event::Output(_, bytes)) => {
                    last_error = String::from_utf8_lossy(&bytes).into_owned();
                    continue;
                }
                Some(Event::Suspended | Event::OutOfMemory) => continue,
                Some(Event::Ended(Exit::Status(0))) => return Ok(()),
                Some(Event::Ended(Exit::Status(_))) => last_error,
                Some(Event::Ended(Exit::NotStarted { cause, .. })) => cause,
                Some(Event::Ended(Exit::Lost)) => "the sandbox has stopped".into(),
                Some(Event::Ended(Exit::TimedOut | Exit::Detached)) => "it was cut short".into(),
                Some(Event::Stalled(notice)) => notice.text,
                None => format!("it has not answered in {} s", timeout.as_secs()),
            };
            return Err(io::Error::other(cause));
        }
    }
}
