//! What the supervisor's threads tell its main one.

use std::os::unix::net::UnixStream;

pub enum Event {
    /// PID 1 has started, and waits for the boot message.
    Listening,
    /// The guest has built its root, and takes commands.
    Ready,
    Halted,
    /// The guest cannot go on, for this reason.
    Lost(String),
    /// The helper process of this name has ended. The guest still runs, and can sync its disk.
    HelperEnded(&'static str),
    /// The command that started the supervisor has closed its socket.
    LauncherLeft,
    /// The sandbox is to stop. The connection of the client that asked, if any, stays open until the supervisor ends.
    Stop(Option<UnixStream>),
}
