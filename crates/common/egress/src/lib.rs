//! Decides where a connection may go, and through which proxy.
//!
//! The rules are the user's and are trusted; names and addresses are the guest's. These are pure
//! functions, which the gateway, the firewall, `config` and `web` call.
#![forbid(unsafe_code)]

pub mod address;
mod filter;
mod host;
mod proxy;
mod traffic;

pub use filter::{Filter, Pattern, Rule, Verdict};
pub use host::{HOST_NAME, Host};
pub use proxy::{Proxies, Proxy, is_loopback};
pub use traffic::{CredentialUse, Destination, ProxiedRequest, Traffic, Transport};
