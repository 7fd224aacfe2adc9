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

#[derive(Serialize, Deserialize)]
pub enum ToServer {
    /// Answered with the host's edits up to now, once these have been dropped from the layers.
    Edits(Discards),
    /// Answered with `Done`, as is the next.
    History(Instruction),
    /// Whether a `brig cp` or an SSH session is going on. Only then can a change count as theirs.
    Present(Kind, bool),
    /// Answered with `Dependencies`, after the edits that come of it.
    Dependencies(Request),
}

#[derive(Serialize, Deserialize)]
pub enum FromServer {
    Edits(Edits),
    Done(Option<Refusals>),
    Dependencies(Answer),
    /// For PID 1, at any time.
    Order(Order),
}

/// A directory that the file server writes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Store {
    Steps,
    /// The table of the share's dependency directories.
    Dependencies,
}

/// What the file server asks while it serves a request, on a socket of its own. The answer is a
/// `Result<u8, i32>`, whose error is an `errno`.
#[derive(Serialize, Deserialize)]
pub enum Question {
    /// Links the file at a path of the recorded share with this number to a path below a store.
    Link { tree: usize, from: OsString, store: Store, to: OsString },
    /// For whom this thread of the guest's works: a place in [`Kind::RECORDED`].
    Author(i32),
}

impl Question {
    pub(crate) fn ask(&self, supervisor: &UnixStream) -> io::Result<u8> {
        write_frame(supervisor, self)?;
        read_frame::<Result<u8, i32>>(supervisor, MAX_HOST_FRAME)?
            .map_err(io::Error::from_raw_os_error)
    }
}
