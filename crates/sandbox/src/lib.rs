//! Everything that can be done to a sandbox: resolve its plan, start it, run commands in it, and
//! list, review, undo, copy, stop and remove it.
//!
//! It trusts the user's settings and brig's own state, and leaves a guest's bytes to the crates in
//! `boundary/`. The command line, brigd and `batch` call it. It never prints, reads stdin or exits: warnings
//! go to the `Context`, stages and questions to a `Progress`, and a command's streams to the caller.
//!
//! A client needs no other crate. It makes a [`context()`], finds a [`Sandbox`] and calls that;
//! `tests/brig/vm/library.rs` is an example.

#![forbid(unsafe_code)]
#![deny(clippy::print_stdout, clippy::print_stderr, clippy::exit)]

mod accounts;
pub mod agent;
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
pub mod network;
mod offers;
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

pub use brig_base::failure::{Hint, Kind, Reason};
pub use brig_base::progress::{Progress, Silent};
pub use brig_base::{Context, Failure, Notice, Result};
pub use brig_config::profile::Catalog;
pub use brig_config::settings;
pub use brig_plan::Plan;
pub use brig_plan::request::{CommandOptions, Request};
pub use brig_plan::session::Session;
pub use brig_runtime::{State, exec};
pub use brig_state::runs::Run;
pub use brig_unix::process::set_helper_program;

/// Makes the context for a client with these environment variables and this working directory. `warnings` is
/// called with each notice that the user should see.
pub fn context(
    variables: impl IntoIterator<Item = (std::ffi::OsString, std::ffi::OsString)>,
    directory: std::path::PathBuf,
    warnings: impl Fn(Notice) + Send + Sync + 'static,
) -> Result<Context> {
    Context::new(variables, directory, Box::new(warnings), brig_state::exposure::load)
}
