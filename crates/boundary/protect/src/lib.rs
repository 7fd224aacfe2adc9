//! Protected files: those that run programs when the user only enters, opens or commits in a project.
//!
//! The guest's changes to them go to a layer, and reach the host by `apply`. [`rules::Rules`] says which
//! paths those are. [`Protection`] keeps the layer, and a [`Request`] carries out one change of the guest's,
//! after which it passes on to the host what is everyday work.
//!
//! This is a trust boundary. Every name and byte here may be the guest's, so no link is followed by the
//! kernel, and what passes is written anew. The file server and `review` call it.
#![forbid(unsafe_code)]

pub mod branches;
mod config_view;
mod discovery;
pub mod draft;
mod envrc;
pub mod everyday;
pub mod git_config;
pub mod names;
mod passed;
mod passing;
mod protection;
mod request;
pub mod rules;
pub mod settings;
mod tidy;
mod tree;

pub use crate::names::Kind;
pub use crate::protection::{Protection, view};
pub use crate::request::{OpenFiles, Request};
pub use crate::tree::Tree;
