//! Everything that can be done to a sandbox: resolve its plan, start it, run commands in it, and
//! list, review, undo, copy, stop and remove it.
//!
//! It trusts the user's settings and brig's own state, and leaves a guest's bytes to the crates in
//! `boundary/`. The command line, brigd and `batch` call it. It never prints, reads stdin or exits: warnings
//! go to the `Context`, stages and questions to a `Progress`, and a command's streams to the caller.

#![forbid(unsafe_code)]
#![deny(clippy::print_stdout, clippy::print_stderr, clippy::exit)]

pub mod approval;
mod attached;
pub mod checkpoint;
mod copy;
pub mod credentials;
pub mod dependencies;
mod first_run;
pub mod git_access;
pub mod git_scope;
mod git_watch;
pub mod held;
mod helpers;
mod history;
mod home;
pub mod host_config;
pub mod housekeeping;
pub mod images;
pub mod inventory;
pub mod live;
pub mod login;
mod origin;
mod output;
pub mod pending;
pub mod ports;
mod programs;
pub mod projects;
pub mod protected;
mod recording;
pub mod remove;
pub mod report;
pub mod requests;
mod resolve;
pub mod review;
mod running;
mod runtimes;
mod sandbox;
mod services;
pub mod setup;
pub mod shell;
pub mod ssh;
mod start;
pub mod undo;
mod variables;

pub use crate::helpers::run_helper;
pub use crate::origin::Origin;
pub use crate::recording::exit as exit_of;
pub use crate::resolve::{Resolved, recorded_request};
pub use crate::running::{Running, Watch};
pub use crate::runtimes::RuntimeSelection;
pub use crate::sandbox::Sandbox;
pub use crate::start::start;
