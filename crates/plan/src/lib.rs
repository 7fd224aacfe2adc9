//! Resolves a command line, the environment, a profile, its policies and the session's record into
//! one [`Plan`]. Resolving reads files; it opens no secret, writes nothing and starts nothing.
#![forbid(unsafe_code)]

#[macro_use]
mod words;
#[macro_use]
pub mod document;

pub mod capabilities;
pub mod context;
pub mod credentials;
pub mod directory;
pub mod dirs;
pub mod exposure;
pub mod failure;
pub mod files;
pub mod git_directory;
pub mod host_agent;
pub mod image;
pub mod json;
mod network;
pub mod original;
pub mod plan;
pub mod policy;
pub mod port;
pub mod profile;
pub mod record;
pub mod reference;
pub mod resolve;
pub mod secret;
pub mod session;
pub mod text;
pub mod tool;
pub mod verify;
pub mod view;

pub use context::Context;
pub use failure::{Attempt, Failure, Notice, Result};
pub use plan::Plan;
