//! What the `host` image takes from the host's `/etc` and `/var`, so that the programs of `/usr` work.
//!
//! This crate trusts the host's package database. Nothing private may reach the guest, so a file stays out
//! unless [`select`] has a rule for it. `builtin` calls the crate, and serves the [`Snapshot`] to the guest.
#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

mod accounts;
mod defaults;
mod filters;
mod packages;
mod select;
mod snapshot;
#[cfg(test)]
mod tests;

pub use crate::snapshot::{Snapshot, hold};
