//! What a holder and the commands that talk to it say. A holder outlives an upgrade of brig, so
//! variants are only ever added, at the end.

use std::ffi::OsString;
use std::time::Duration;

use brig_base::secret::Secret;
use brig_protocol::{ByteBuf, Sensitive, WindowSize};
use serde::{Deserialize, Serialize};

pub const ROLE: &str = "__held";

/// The first frame on a holder's stdin. It is answered with a `Result<(), String>`.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub variables: Vec<(OsString, OsString)>,
    pub cwd: OsString,
    pub agent: String,
    pub session: Option<String>,
    pub run: u64,
    /// Where the command starts, in the guest.
    pub directory: String,
    pub argv: Vec<OsString>,
    pub fallback: Option<String>,
    pub env: Vec<(String, Sensitive)>,
    pub size: WindowSize,
    pub timeout: Option<Duration>,
    pub masks: Vec<Sensitive>,
    /// The sandbox goes when the command has ended.
    pub remove: bool,
    /// The connection goes on as that of the first terminal.
    pub is_attached: bool,
}

#[derive(Serialize, Deserialize)]
pub enum ToHolder {
    /// First on a terminal's connection.
    Attach(WindowSize),
    Stdin(Sensitive),
    Resize(WindowSize),
    Signal(i32),
    /// Alone on its connection: more values to keep out of the log. Answered with `()`.
    Mask(Vec<Sensitive>),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum ToViewer {
    Output(ByteBuf),
    Suspended,
    Stalled(brig_base::Notice),
}

pub fn sensitive(secret: &Secret) -> Sensitive {
    Sensitive(secret.expose().to_vec())
}
