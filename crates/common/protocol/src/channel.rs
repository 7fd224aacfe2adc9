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

/// A program for PID 1 to start, with its environment.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Command {
    /// The program and its arguments. If it is empty, `files` are delivered and nothing is run.
    pub argv: Vec<ByteBuf>,
    /// The program to run in place of `argv[0]` when the guest has no such program.
    pub fallback: Option<String>,
    pub env: Vec<(String, Sensitive)>,
    /// The working directory, in the guest.
    pub directory: String,
    /// The credential files to deliver. `None` leaves those that were delivered before as they are.
    pub files: Option<Vec<SecretFile>>,
    /// The terminal to give the command, or `None` to give it only pipes.
    pub terminal: Option<Terminal>,
    pub author: Author,
}

/// On whose behalf a command changes the project. Each author has steps of its own in the history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Author {
    /// The agent, `brig sh`, and all else that runs in the guest.
    #[default]
    Run,
    /// `brig cp`.
    Copy,
    /// An SSH session.
    Ssh,
}

impl Author {
    pub const ALL: [Author; 3] = [Author::Run, Author::Copy, Author::Ssh];
}

/// A credential's file, which PID 1 writes to a tmpfs before the command starts.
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
    /// The login, as a JSON object. `None` removes the login that has the placeholder.
    pub content: Option<String>,
}

/// The terminal of a command whose stdin is one. `stdout` and `stderr` say whether those are the terminal too. One that
/// is not gets a pipe, so that its bytes pass unchanged.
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

/// One of a command's outputs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
    Terminal,
}

/// A message from the host on one channel. The first is `Start`, or a request that is sent in its place.
#[derive(Debug, Serialize, Deserialize)]
pub enum Input {
    Start(Box<Command>),
    Stdin(ByteBuf),
    StdinEnd,
    Resize(WindowSize),
    /// A Linux signal number, for the command's process group.
    Signal(i32),
    /// Acknowledges one chunk of output, so that the guest may send another.
    OutputTaken,
    /// Nobody reads this stream any more, so its writer should get a SIGPIPE.
    Close(Stream),
    /// The client has gone.
    Hangup,
    /// Asks whether PID 1 is alive, in place of `Start`. The answer is `InputTaken`.
    Ping,
    /// Asks for a tar archive of the root on stdout, in place of `Start`.
    Archive,
    /// Asks whether the guest has the command's program, in place of `Start`. It exits 0 if so, and runs nothing.
    Find(Box<Command>),
    /// Syncs every file system, in place of `Start`. It exits 0 when that is done.
    Sync,
    /// Starts a command with a time limit. When the time is up, the command and all that it started are ended.
    StartFor(std::time::Duration, Box<Command>),
    /// Asks whether the guest is idle, in place of `Start`. It exits 0 if the user has left no process running.
    Idle,
    /// Updates an agent's login file, in place of `Start`. It exits 0 when that is done, and 1 if the file has a login
    /// of the guest's own.
    Login(Box<LoginFile>),
    /// Asks which ports the guest listens on, in place of `Start`. The answer is `Listening`.
    Ports,
    /// Writes pasted bytes to a new file at this path, in place of `Start`. It exits 0 when they are there.
    Paste(String, ByteBuf),
    /// Asks for the author of a thread, in place of `Start`. It exits with that author's index in [`Author::ALL`].
    AuthorOf(i32),
}

/// A message from PID 1 on one channel.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Output {
    Data(Stream, ByteBuf),
    /// Acknowledges one chunk of stdin, so that the host may send another. It also answers `Ping`.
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
    /// The guest's kernel has killed a process for lack of memory. This comes before `Exited`.
    OutOfMemory,
    /// The command was ended at its time limit. This comes in place of `Exited`.
    TimedOut,
    /// The TCP ports on which the guest's programs listen.
    Listening(Vec<u16>),
}
