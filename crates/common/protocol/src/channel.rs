//! One command in the guest, from its start to its exit.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use zeroize::Zeroize;

/// The most data in one message.
pub const CHUNK: usize = 64 << 10;
/// Chunks that a sender may have unacknowledged, per channel and direction.
pub const WINDOW: usize = 16;

/// Bytes on their way to the guest that may be a credential.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sensitive(#[serde(with = "serde_bytes")] pub Vec<u8>);

impl fmt::Debug for Sensitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sensitive(..)")
    }
}

impl Drop for Sensitive {
    fn drop(&mut self) {
        self.0.zeroize();
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Command {
    /// Empty to deliver `files` and run nothing.
    pub argv: Vec<ByteBuf>,
    /// Run in place of `argv[0]` when the guest has no such program.
    pub fallback: Option<String>,
    pub env: Vec<(String, Sensitive)>,
    pub directory: String,
    /// Absent to leave the delivered ones as they are.
    pub files: Option<Vec<SecretFile>>,
    pub terminal: Option<Terminal>,
    pub author: Author,
}

/// For whom a command changes the project. Each has steps of its own in the history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Author {
    /// The agent, `brig sh`, and all else that runs in the guest.
    #[default]
    Run,
    /// `brig cp`.
    Copy,
    Ssh,
}

impl Author {
    pub const ALL: [Author; 3] = [Author::Run, Author::Copy, Author::Ssh];
}

/// Written to tmpfs before the command starts.
#[derive(Debug, Serialize, Deserialize)]
pub struct SecretFile {
    pub path: String,
    pub mode: u32,
    pub content: Sensitive,
}

/// An agent's login file. It holds only placeholders, so it may be on a disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoginFile {
    pub path: String,
    pub placeholder: String,
    /// A JSON object. Absent to remove what has the placeholder.
    pub content: Option<String>,
}

/// Stdin is a terminal. An output that is not one gets a pipe, and so stays byte-exact.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Terminal {
    pub size: WindowSize,
    pub stdout: bool,
    pub stderr: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
    Terminal,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Input {
    Start(Box<Command>),
    Stdin(ByteBuf),
    StdinEnd,
    Resize(WindowSize),
    /// A Linux signal number, for the command's process group.
    Signal(i32),
    OutputTaken,
    /// Nobody reads this stream any more, so its writer is due a SIGPIPE.
    Close(Stream),
    /// The client has gone.
    Hangup,
    /// In place of `Start`. PID 1 answers with `InputTaken`.
    Ping,
    /// In place of `Start`. Stdout is a tar of the root.
    Archive,
    /// In place of `Start`. It exits 0 if the guest has the command's program, and runs nothing.
    Find(Box<Command>),
    /// In place of `Start`. It exits 0 when every file system has been synced.
    Sync,
    /// As `Start`. When the time is up, the command and all that it started are ended.
    StartFor(std::time::Duration, Box<Command>),
    /// In place of `Start`. It exits 0 if the user has left no process running.
    Idle,
    /// In place of `Start`. It exits 0 when it is done, and 1 if the file has a login of the guest's own.
    Login(Box<LoginFile>),
    /// In place of `Start`. Answered with `Listening`.
    Ports,
    /// In place of `Start`. It exits 0 when the bytes are in a new file at that path.
    Paste(String, ByteBuf),
    /// In place of `Start`. It exits with the place in [`Author::ALL`] of that thread's author.
    AuthorOf(i32),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Output {
    Data(Stream, ByteBuf),
    InputTaken,
    /// Job control stopped the command.
    Suspended,
    /// The command's status, or 128 plus the signal that ended it.
    Exited(u8),
    /// The command never started.
    Failed {
        status: u8,
        cause: String,
    },
    /// Before `Exited`: the guest's kernel has killed a process for memory.
    OutOfMemory,
    /// In place of `Exited`.
    TimedOut,
    /// The TCP ports on which the guest's programs listen.
    Listening(Vec<u16>),
}
