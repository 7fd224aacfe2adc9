//! Dependency directories: those that a package manager or a build makes, such as `node_modules` and `target`.
//! The guest has its own in their place, and never writes the host's.
//!
//! [`rules::Rules`] and a [`classifier::Classifier`] say which paths those are. A [`table::Table`] holds what one
//! sandbox has at each, and a [`snapshot::Snapshot`] is the host's install as the guest first found it.
//! [`stores`] finds what those installs refer to outside the project.
//!
//! This is a trust boundary. Names, markers and git's index may be the guest's, so no link is followed. The
//! file server calls it, and so do the commands that list or drop a sandbox's directories.
#![forbid(unsafe_code)]

pub mod boot;
pub mod classifier;
pub mod request;
pub mod rules;
pub mod snapshot;
pub mod stores;
pub mod table;
mod tracked;
mod verdicts;

pub use crate::verdicts::Key;
