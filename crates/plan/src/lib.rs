//! Resolves a run's flags, the environment, a profile, its policies and the session's record into
//! one [`Plan`]. Resolving reads files; it opens no secret, writes nothing and starts nothing.
//!
//! It trusts those inputs, but not the project or any link that a guest could have made. `sandbox`
//! calls it, and a runtime boots the result.
#![forbid(unsafe_code)]

mod access;
mod accounts;
pub mod approval;
pub mod capabilities;
pub mod credentials;
pub mod dependencies;
pub mod directory;
pub mod git_directory;
pub mod git_scope;
pub mod host_agent;
mod host_config;
pub mod host_tools;
pub mod image;
pub mod json;
pub mod known_hosts;
pub mod layers;
pub mod layout;
pub mod mount;
mod network;
pub mod origins;
pub mod package_servers;
mod patterns;
pub mod plan;
mod probe;
pub mod project_session;
pub mod request;
pub mod resolve;
mod scripts;
pub mod session;
pub mod signer;
pub mod target;
pub mod validate;
mod variables;
pub mod view;
mod workspace;

pub use plan::Plan;
