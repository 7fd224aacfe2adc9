//! The supervisor's socket, and the requests that it takes.

use std::time::Duration;

use brig_gateway::Change;
use serde::{Deserialize, Serialize};

pub const SOCKET: &str = "control.sock";
pub const HALT_TIMEOUT: Duration = Duration::from_secs(20);

/// The first frame of a connection. `Stop` and `Ping` keep their places and meanings for good, so
/// that any brig can end a sandbox that another started.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The connection closes when the sandbox has ended.
    Stop,
    /// Answered with the protocol's version.
    Ping,
    /// Answered with a `Result<(), String>`.
    Network(Vec<Change>),
    /// Followed by one session's `Input`, and answered with its `Output`.
    Session,
    /// Answered as `Network` is.
    Grant(Vec<brig_proxy::Grant>),
    /// Answered when it is done.
    Tidy(brig_overlay::tidy::Discards),
    /// Answered with a `bool`. A supervisor that does not know it closes the connection.
    IsPaused,
    /// Answered as `Network` is, once the guest stands still. It goes on when the connection closes.
    Freeze,
    /// How long the sandbox may be idle from now on. It has no answer.
    IdleStop(Option<Duration>),
}
