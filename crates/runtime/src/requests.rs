//! What a guest asks of the host. The runtime parses, limits and records each request, and a command
//! that is attached carries it out, since that has the user's terminal, display and keys.

use std::sync::Arc;
use std::time::Duration;

use brig_base::Result;
use brig_egress::Question;
pub use brig_protocol::Answer;
use brig_protocol::ByteBuf;
pub use brig_requests::{Commit, Link};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// How long the `localhost` callback of a link reaches the guest.
pub const CALLBACK_TIME: Duration = Duration::from_secs(5 * 60);
/// How long the user has to agree to a link, or to unlock a key.
pub const ANSWER_TIME: Duration = Duration::from_secs(2 * 60);

/// Access to the requests of a sandbox's guest, as they arrive and as they were recorded.
pub trait Requests {
    /// Starts to listen for the guest's requests. Returns `None` for a sandbox that takes none. Each request
    /// goes to one listener: of those that have a terminal, the one where the user last typed.
    fn listen(&self, sandbox: &str, has_terminal: bool) -> Result<Option<Arc<dyn Listener>>>;

    /// The requests that were handled since `since`, as far as they are kept, the oldest first.
    fn handled(&self, sandbox: &str, since: Timestamp) -> Result<Vec<(Timestamp, Handled)>>;
}

/// One attached command's connection for the guest's requests.
pub trait Listener: Send + Sync {
    /// Gives each request to `handle`, until the sandbox stops or [`Listener::close`] is called.
    fn serve(&self, handle: &dyn Fn(Prompt) -> Answer);

    /// Notes that the user has typed on this listener's terminal, so that the next requests come here.
    fn mark_active(&self);

    /// Has the sandbox put the questions in its queue to a terminal.
    fn ask_queued(&self);

    /// Fails if the link leads to the host or to a local network. This looks its name up, so it comes after the user's yes.
    fn check_link(&self, link: &Link) -> Result<()>;

    /// Forwards this port of the host's loopback to the guest's, for [`CALLBACK_TIME`].
    fn open_callback(&self, port: u16) -> Result<()>;

    /// Whether the sandbox takes images now.
    fn takes_images(&self) -> bool;

    /// Puts an image in a new file in the guest, and returns its path there. `name` must be a plain file name.
    fn paste(&self, name: &str, image: Vec<u8>) -> Result<String>;

    /// Stops listening, which makes [`Listener::serve`] return.
    fn close(&self);
}

/// A request that the runtime has let through.
#[derive(Clone, Serialize, Deserialize)]
pub enum Prompt {
    /// Open this link in the host's browser.
    Link(Link),
    /// Sign this commit, which is given both parsed and as the bytes to sign.
    Signature(Commit, ByteBuf),
    /// Ask the user these questions, and answer with a JSON list of their choices. Those that are not waiting come from
    /// the queue.
    Questions { questions: Vec<Question>, are_waiting: bool },
}

/// What can pass between a guest and the user's desktop.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Link,
    Signature,
    /// A pasted image. The guest cannot ask for one; only the user can give it.
    Image,
}

/// The record of one request, and of whether it was refused.
#[derive(Clone, Serialize, Deserialize)]
pub struct Handled {
    pub kind: Kind,
    /// A link without its query, a commit's subject, or an image's name. It is empty if the request was not parsed.
    pub subject: String,
    /// Why the request was not carried out. `None` if it was.
    pub refusal: Option<String>,
}
