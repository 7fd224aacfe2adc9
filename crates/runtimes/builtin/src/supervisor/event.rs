//! What the supervisor's threads tell its main one.

use std::os::unix::net::UnixStream;

pub enum Event {
    Listening,
    Ready,
    Halted,
    /// The guest cannot go on, for this reason.
    Lost(String),
    /// The guest still runs, and can sync its disk.
    HelperEnded(&'static str),
    LauncherLeft,
    /// The connection, if there is one, stays open until the process ends.
    Stop(Option<UnixStream>),
}
