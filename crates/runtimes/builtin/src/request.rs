//! The supervisor's socket, and the requests that it takes.

use std::ffi::OsString;
use std::time::Duration;

use brig_gateway::Change;
use brig_plan::Plan;
use brig_protocol::{Answer, ByteBuf, LoginFile};
use brig_proxy::{Endpoint, Grant};
use brig_runtime::requests::{Kind, Prompt};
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
    /// Followed by one channel's `Input`, and answered with its `Output`.
    Channel,
    /// Answered when it is done.
    Tidy(brig_overlay::tidy::Discards),
    /// Answered with a `bool`.
    IsPaused,
    /// Answered as `Network` is, once the guest stands still. It goes on when the connection closes.
    Freeze,
    /// How long the sandbox may be idle from now on. It has no answer.
    IdleStop(Option<Duration>),
    /// Answered as `Network` is.
    Grant(Vec<Grant>),
    /// Answered as `Network` is.
    Allow(Allowed),
    /// Answered with `()`, and then the connection carries [`ToListener`] and [`FromListener`].
    Listen { has_terminal: bool },
    /// Opens the callback of a link. Answered as `Network` is.
    Callback(u16),
    /// Answered with a `Result<logins::Outcome, String>`.
    Login(Box<LoginChange>),
    /// Answered with a `Result<Option<Tokens>, String>`.
    CaptureLogin(Box<Endpoint>),
    /// Answered with a `network::Listening`.
    Listening,
    /// Answered with a `bool`.
    TakesImages,
    /// An image's name and bytes. Answered with a `Result<String, String>`, its path in the guest.
    Paste(String, ByteBuf),
    /// Answered with an `Option<Refusals>`.
    History(brig_versions::history::recorder::Instruction),
    /// Answered with its `Answer`.
    Dependencies(brig_dependencies::request::Request),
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
    Give(Endpoint, LoginSource, LoginFile),
    /// With no file, the profile has no login any more.
    Withdraw {
        store: String,
        file: Option<LoginFile>,
    },
}

/// Where a login is stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct LoginSource {
    pub secret: String,
    pub agent: String,
    /// The store's kind, and the variables that lead to it.
    pub store: String,
    pub variables: Vec<(OsString, OsString)>,
}

#[derive(Serialize, Deserialize)]
pub enum ToListener {
    /// Answered with the same number.
    Ready(u64),
    Prompt(Prompt),
}

#[derive(PartialEq, Serialize, Deserialize)]
pub enum FromListener {
    Ready(u64),
    Answer(Answer),
    /// The user has typed.
    Active,
}
