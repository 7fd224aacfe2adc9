//! Where a connection may go, and through which proxy. Pure functions, shared by everything that
//! judges or dials.
#![forbid(unsafe_code)]

pub mod address;
mod filter;
mod glob;
mod host;
mod proxy;
mod traffic;

pub use filter::{Filter, Pattern, Rule, Ruling};
pub use host::{HOST_NAME, Host};
pub use proxy::{Proxies, Proxy, is_loopback};
pub use traffic::{Destination, Traffic, Transport};
