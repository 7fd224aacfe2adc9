//! What the file server and its supervisor say to each other.

use std::ffi::OsString;
use std::io;
use std::os::unix::net::UnixStream;

use brig_dependencies::request::{Answer, Request};
use brig_overlay::tidy::Discards;
use brig_protocol::dependencies::Order;
use brig_protocol::{Edits, MAX_HOST_FRAME, read_frame, write_frame};
use brig_versions::history::recorder::{Instruction, Refusals};
use brig_versions::history::step::Kind;
use serde::{Deserialize, Serialize};

/// A message from the supervisor to the file server.
#[derive(Serialize, Deserialize)]
pub enum ToServer {
    /// Drops these changes from the layers, and then asks for the host's edits so far. The answer is `Edits`.
    Edits(Discards),
    /// An instruction for the history's recorder. The answer is `Done`.
    History(Instruction),
    /// Says whether a `brig cp` or an SSH session is going on, since only then can a change count as theirs. The
    /// answer is `Done`.
    Present(Kind, bool),
    /// A request about dependency directories. The answer is `Dependencies`, after any `Edits` that the request causes.
    Dependencies(Request),
}

/// A message from the file server to the supervisor.
#[derive(Serialize, Deserialize)]
pub enum FromServer {
    /// The host's edits, for the guest to repeat. They are also sent unasked, as they happen.
    Edits(Edits),
    /// The answer to `History` or `Present`.
    Done(Option<Refusals>),
    Dependencies(Answer),
    /// An order to pass on to the guest's PID 1. It may be sent at any time.
    Order(Order),
}

/// A directory that the file server writes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Store {
    /// The project's directory of steps, which holds its history.
    Steps,
    /// The table of the share's dependency directories.
    Dependencies,
}

/// What the file server asks the supervisor while it serves a request, on a separate socket. The answer is a
/// `Result<u8, i32>`, whose error is an `errno`.
#[derive(Serialize, Deserialize)]
pub enum Question {
    /// Asks for a hard link to the file at `from` in the recorded share number `tree`, at `to` below `store`.
    Link { tree: usize, from: OsString, store: Store, to: OsString },
    /// Asks for the author of this guest thread's changes. The answer is an index into [`Kind::RECORDED`].
    Author(i32),
}

impl Question {
    pub(crate) fn ask(&self, supervisor: &UnixStream) -> io::Result<u8> {
        write_frame(supervisor, self)?;
        read_frame::<Result<u8, i32>>(supervisor, MAX_HOST_FRAME)?
            .map_err(io::Error::from_raw_os_error)
    }
}
