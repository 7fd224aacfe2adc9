//! Where a connection may go, and through which proxy. Pure functions, shared by everything that
//! dials.
#![forbid(unsafe_code)]

mod proxy;

pub use proxy::{Proxies, Proxy, is_loopback};
