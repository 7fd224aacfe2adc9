//! What a command asks of a running sandbox about its dependency directories.

use std::ffi::OsString;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered once the disk has a snapshot of each install that the guest has changed.
    Store,
    /// What the user has not been told, and all about a run that began at this time.
    TakeNews(SystemTime),
    /// Drops what the guest has at and below these paths of the project.
    Discard(Vec<OsString>),
    /// Shows the guest again the host's directories that it has removed from this time on.
    RestoreRemoved(SystemTime),
}

/// Paths are below the project's top.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct News {
    /// What both sides have changed. The guest keeps its own.
    pub diverged: Vec<OsString>,
    /// The lock files that the guest has changed, each with the command that installs from it.
    pub lock_files: Vec<(OsString, String)>,
    /// The installs that could not be given to the guest, or kept for it, each with the cause.
    pub failures: Vec<(OsString, String)>,
    /// What git tracks now, and could not be moved to the host.
    pub not_exported: Vec<OsString>,
}

pub type Answer = Result<News, String>;
