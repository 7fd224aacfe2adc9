//! The store of a batch on a cluster: it gives each task the project, and takes one result from each.
//!
//! This is a trust boundary: a task's pod, and whatever else reaches the port, is hostile. The store
//! reads nothing in a result. `batch` calls it, in the store's pod and in each task's.
#![cfg_attr(not(test), forbid(unsafe_code))]

mod client;
mod keys;
mod server;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod wire;

pub use crate::client::Access;
pub use crate::keys::Keys;
pub use crate::server::Store;
pub use crate::wire::{MAX_RESULT, receive, send};
