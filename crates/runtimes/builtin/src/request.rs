//! The supervisor's socket, and the requests that it takes.

use std::ffi::OsString;
use std::time::Duration;

use brig_accounts::Source;
use brig_gateway::Change;
use brig_plan::Plan;
use brig_protocol::account::Account;
use brig_protocol::{Answer, ByteBuf, LoginFile};
use brig_proxy::{Endpoint, Grant};
use brig_runtime::requests::{Kind, Link, Prompt};
use serde::{Deserialize, Serialize};

pub const SOCKET: &str = "control.sock";
/// How long the guest gets to halt before it is killed.
pub const HALT_TIMEOUT: Duration = Duration::from_secs(20);

/// The first frame of a connection. `Stop` and `Ping` keep their places and meanings for good, so
/// that any brig can end a sandbox that another started.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Halts the sandbox. There is no answer; the connection closes when the sandbox has ended.
    Stop,
    /// Asks whether the supervisor is serving. Answered with the protocol's version, unless the guest is halting.
    Ping,
    /// Has the gateway put these changes in force. Answered with a `Result<(), String>`.
    Network(Vec<Change>),
    /// Opens a channel to the guest. The connection then carries that channel's `Input` and `Output`.
    Channel,
    /// Has the file server discard these pending changes. Answered with `()` when that is done.
    Tidy(brig_overlay::tidy::Discards),
    /// Asks whether the guest is paused because the host's disk is full. Answered with a `bool`.
    IsPaused,
    /// Has the guest sync its files, and pauses it until the connection closes. Answered as `Network` is, once
    /// the guest is paused.
    Freeze,
    /// Sets how long the sandbox may be idle from now on. It has no answer.
    IdleStop(Option<Duration>),
    /// Gives the secret proxy these credentials. Answered as `Network` is.
    Grant(Vec<Grant>),
    /// Sets what may pass between the guest and the user's desktop. Answered as `Network` is.
    Allow(Allowed),
    /// Offers to carry out the guest's requests. Answered with `()`, and then the connection carries
    /// [`ToListener`] and [`FromListener`].
    Listen { has_terminal: bool },
    /// Forwards this loopback port to the guest for a while, for a link that leads back to it. Answered as
    /// `Network` is.
    Callback(u16),
    /// Gives the sandbox a login, or withdraws it. Answered with a `Result<logins::Outcome, String>`.
    Login(Box<LoginChange>),
    /// Has the secret proxy capture a new login at this endpoint. Answered with a
    /// `Result<Option<Tokens>, String>`, which holds the tokens once it has them.
    CaptureLogin(Box<Endpoint>),
    /// Asks which ports the guest listens on. Answered with a `network::Listening`.
    Listening,
    /// Asks whether the user may paste images into the guest. Answered with a `bool`.
    TakesImages,
    /// Gives the guest a pasted image, by its name and bytes. Answered with a `Result<String, String>`, which
    /// holds its path in the guest.
    Paste(String, ByteBuf),
    /// Passes an instruction about the history to the file server. Answered with an `Option<Refusals>`.
    History(brig_versions::history::recorder::Instruction),
    /// Passes a request about dependency directories to the file server. Answered with that request's `Answer`.
    Dependencies(brig_dependencies::request::Request),
    /// Reads the user's answers again, and puts them in force. Answered as `Network` is.
    ReloadAnswers,
    /// Puts the questions in the queue to a terminal. It has no answer.
    AskQueued,
    /// Checks where a link leads, once the user has agreed to it. Answered as `Network` is.
    CheckLink(Link),
    /// Gives the sandbox the user's accounts. Answered as `Network` is.
    Accounts(GivenAccounts),
}

/// What a sandbox is given of the user's provider and registries.
#[derive(Serialize, Deserialize)]
pub struct GivenAccounts {
    pub accounts: Vec<Account>,
    /// Where new values come from, by placeholder.
    pub sources: Vec<(String, Source)>,
    /// The user's variables, which their helpers run with.
    pub variables: Vec<(OsString, OsString)>,
    /// The ports of the guest's loopback that lead to the host's.
    pub ports: Vec<u16>,
}

/// What a plan lets pass between the guest and the user's desktop. It can change while the guest runs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Allowed {
    pub kinds: Vec<Kind>,
    pub auto_publish: bool,
}

impl Allowed {
    pub fn of(plan: &Plan) -> Allowed {
        let kinds = [
            (plan.settings.browser, Kind::Link),
            (plan.sign.is_some(), Kind::Signature),
            (plan.settings.clipboard, Kind::Image),
        ];
        let kinds = kinds.into_iter().filter_map(|(is_on, kind)| is_on.then_some(kind)).collect();
        Allowed { kinds, auto_publish: plan.settings.auto_publish }
    }
}

#[derive(Serialize, Deserialize)]
#[allow(clippy::large_enum_variant)]
pub enum LoginChange {
    /// Gives the sandbox a login: what the proxy needs, where the login is stored, and the agent's file.
    Give(Endpoint, LoginSource, LoginFile),
    /// Takes away a login that came from the secret store `store`. If `file` is `None`, the profile no longer
    /// has a login, and it is taken away whichever store it came from.
    Withdraw { store: String, file: Option<LoginFile> },
}

/// Where a login is stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct LoginSource {
    /// The name of the secret that holds the login.
    pub secret: String,
    /// The agent's name, for the advice to run `brig login`.
    pub agent: String,
    /// The kind of secret store.
    pub store: String,
    /// The environment variables with which the helper that refreshes the login finds that store.
    pub variables: Vec<(OsString, OsString)>,
}

/// What the supervisor sends to an attached command that carries out the guest's requests.
#[derive(Serialize, Deserialize)]
pub enum ToListener {
    /// Checks that the command is not suspended. It answers with the same number.
    Ready(u64),
    /// A request of the guest's for the command to carry out.
    Prompt(Prompt),
}

/// What an attached command that carries out the guest's requests sends to the supervisor.
#[derive(PartialEq, Serialize, Deserialize)]
pub enum FromListener {
    Ready(u64),
    Answer(Answer),
    /// The user has typed in this command's terminal, so it is preferred for the next request.
    Active,
}
