//! What brig asks of a runtime: the [`Runtime`] trait for the life cycle and for commands, and a
//! trait for each feature that only some runtimes offer.
//!
//! It holds no logic that reads a guest's bytes. `sandbox` drives every runtime through these traits, and the
//! crates in `runtimes/` implement them.
#![forbid(unsafe_code)]

pub mod boot_settings;
pub mod checkpoints;
pub mod dependencies;
pub mod exec;
pub mod files;
pub mod handover;
pub mod images;
pub mod layers;
pub mod logins;
pub mod network;
pub mod requests;
pub mod review;
mod runtime;
pub mod services;

pub use crate::runtime::{Log, LogSource, Runtime, SecretFile, State};
