//! What a guest asks of the host. The runtime parses, limits and records each request, and a command
//! that is attached carries it out, since that has the user's terminal, display and keys.

use std::sync::Arc;
use std::time::Duration;

use brig_base::Result;
pub use brig_protocol::Answer;
use brig_protocol::ByteBuf;
pub use brig_requests::{Commit, Link};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// How long the `localhost` callback of a link reaches the guest.
pub const CALLBACK_TIME: Duration = Duration::from_secs(5 * 60);
/// How long the user has to agree to a link, or to unlock a key.
pub const ANSWER_TIME: Duration = Duration::from_secs(2 * 60);

pub trait Requests {
    /// Nothing for a sandbox that takes no requests. Each goes to one listener: of those that have a
    /// terminal, the one where the user last typed.
    fn listen(&self, sandbox: &str, has_terminal: bool) -> Result<Option<Arc<dyn Listener>>>;

    /// The requests, as far as they are kept, and the oldest first.
    fn handled(&self, sandbox: &str, since: Timestamp) -> Result<Vec<(Timestamp, Handled)>>;
}

pub trait Listener: Send + Sync {
    /// Gives each request to `handle`, until the sandbox stops or [`Listener::close`] is called.
    fn serve(&self, handle: &dyn Fn(Prompt) -> Answer);

    /// The user has typed on this listener's terminal.
    fn mark_active(&self);

    /// Leads that port of the host's loopback to the guest's, for [`CALLBACK_TIME`].
    fn open_callback(&self, port: u16) -> Result<()>;

    /// Whether the sandbox takes images now.
    fn takes_images(&self) -> bool;

    /// Puts an image in a new file of the guest's, and returns its path there. `name` is plain.
    fn paste(&self, name: &str, image: Vec<u8>) -> Result<String>;

    fn close(&self);
}

/// A request that the runtime has let through.
#[derive(Clone, Serialize, Deserialize)]
pub enum Prompt {
    Link(Link),
    Signature(Commit, ByteBuf),
}

/// What can pass between a guest and the user's desktop.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Link,
    Signature,
    /// The guest cannot ask for one. The user gives it.
    Image,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Handled {
    pub kind: Kind,
    /// A link less its query, a commit's subject, or an image's name. Empty if the request was not parsed.
    pub subject: String,
    /// Why it was not carried out.
    pub refusal: Option<String>,
}
