//! Decides where a connection may go, and through which proxy.
//!
//! The rules are the user's and are trusted; names and addresses are the guest's. These are pure
//! functions, which the gateway, the firewall, `config` and `web` call.
#![forbid(unsafe_code)]

pub mod address;
mod filter;
mod host;
mod origin;
mod pattern;
mod proxy;
mod question;
mod ruleset;
mod traffic;

pub use crate::origin::{LOOPBACK_NAMES, Origin};
pub use filter::{Filter, Refusal, Rule, Verdict};
pub use host::{HOST_NAME, Host};
pub use pattern::{Pattern, Target};
pub use proxy::{Proxies, Proxy, is_loopback};
pub use question::{Answer, Choice, Question, Subject, repository_path};
pub use ruleset::{Access, DENIED_BY_USER, KnownHost, Ruleset};
pub use traffic::{CredentialUse, Destination, ProxiedRequest, Traffic, Transport};
