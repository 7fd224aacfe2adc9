//! The messages between a holder and the commands that talk to it. A holder outlives an upgrade of brig, so
//! variants are only ever added, at the end.

use std::ffi::OsString;
use std::time::Duration;

use brig_base::secret::Secret;
use brig_protocol::{ByteBuf, Sensitive, WindowSize};
use serde::{Deserialize, Serialize};

/// The first argument with which brig runs as a holder.
pub const ROLE: &str = "__held";

/// The command that a new holder is to run. This is the first frame on its stdin, and is answered with a
/// `Result<(), String>`.
#[derive(Serialize, Deserialize)]
pub struct Job {
    /// The launcher's environment on the host.
    pub variables: Vec<(OsString, OsString)>,
    /// The launcher's working directory on the host.
    pub cwd: OsString,
    /// The agent's name, by which the holder finds the session.
    pub agent: String,
    /// The session's label, if the holder needs one to find it.
    pub session: Option<String>,
    /// The number of the run, whose record the launcher has begun.
    pub run: u64,
    /// Where the command starts, in the guest.
    pub directory: String,
    pub argv: Vec<OsString>,
    /// The program to run if the guest lacks `argv[0]`.
    pub fallback: Option<String>,
    /// The command's variables in the guest, credentials among them.
    pub env: Vec<(String, Sensitive)>,
    pub size: WindowSize,
    pub timeout: Option<Duration>,
    /// The values to keep out of the log of the command's output.
    pub masks: Vec<Sensitive>,
    /// Whether to remove the sandbox when the command has ended, as `--rm` asks.
    pub remove: bool,
    /// Whether the launcher's connection stays open as that of the first attached terminal.
    pub is_attached: bool,
}

/// A message to a holder, from a terminal or another command.
#[derive(Serialize, Deserialize)]
pub enum ToHolder {
    /// Attaches a terminal of this size. It is the first message on a terminal's connection.
    Attach(WindowSize),
    Stdin(Sensitive),
    Resize(WindowSize),
    Signal(i32),
    /// More values to keep out of the log. It is the only message on its connection, and is answered with `()`.
    Mask(Vec<Sensitive>),
}

/// A message from a holder to an attached terminal. Each variant passes on the command's event of that name.
#[derive(Clone, Serialize, Deserialize)]
pub enum ToViewer {
    Output(ByteBuf),
    Suspended,
    Stalled(brig_base::Notice),
}

/// Copies a secret into the type that a frame can carry.
pub fn sensitive(secret: &Secret) -> Sensitive {
    Sensitive(secret.expose().to_vec())
}
