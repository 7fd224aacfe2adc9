//! What a task and the store say to each other, inside TLS: a request, a reply, and then a file.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The size of the largest result that the store takes, in bytes.
pub const MAX_RESULT: u64 = 512 << 20;
/// The size of the largest request or reply, in bytes.
pub const MAX_FRAME: usize = 1024;
/// How long either side may be silent.
pub const SILENCE: Duration = Duration::from_secs(60);
/// The name in the store's certificate.
pub const NAME: &str = "store";

/// A task's first message, which says who it is and what it wants.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub task: String,
    pub token: Vec<u8>,
    /// Whether the task delivers its result. If not, it asks for the project.
    pub delivers: bool,
}

/// The store's answer to a [`Request`].
#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The request is accepted, and the file follows.
    Go,
    /// The store has this task's result.
    Done,
    /// The task has another connection.
    Busy,
    /// The token is not this task's.
    Refused,
}

/// Sends a file. Its size goes first, so that a stream which is cut off cannot pass for the whole file.
pub fn send(mut file: &File, to: impl Write) -> io::Result<()> {
    let mut to = BufWriter::with_capacity(1 << 16, to);
    file.rewind()?;
    to.write_all(&file.metadata()?.len().to_le_bytes())?;
    io::copy(&mut file, &mut to)?;
    to.flush()
}

/// Receives into `file` what [`send`] wrote, if that is within `limit`, and rewinds the file.
pub fn receive(mut from: impl Read, limit: u64, mut file: &File) -> io::Result<()> {
    let mut size = [0; size_of::<u64>()];
    from.read_exact(&mut size)?;
    let size = u64::from_le_bytes(size);
    if size > limit {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("it is over the limit of {} MiB", limit >> 20),
        ));
    }
    file.set_len(0).and_then(|()| file.rewind())?;
    if io::copy(&mut from.take(size), &mut file)? < size {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    file.rewind()
}
