//! What a command asks of a running sandbox about its dependency directories.

use std::ffi::OsString;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Asks for a stored snapshot of each install that the guest has changed. It is answered once they are on disk.
    Store,
    /// Asks for the [`News`] that the user has not been told, and for the lock files changed since this start of a run.
    TakeNews(SystemTime),
    /// Drops what the guest has at and below these paths of the project.
    Discard(Vec<OsString>),
    /// Brings back into the guest's view the host's directories that it has removed since this time.
    RestoreRemoved(SystemTime),
}

/// What the user should be told about a sandbox's dependency directories. Paths are relative to the project.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct News {
    /// The directories that both the host and the guest have changed. The guest keeps its own.
    pub diverged: Vec<OsString>,
    /// The lock files that the guest has changed, each with the command that installs from it.
    pub lock_files: Vec<(OsString, String)>,
    /// The installs that could not be given to the guest, or kept for it, each with the cause.
    pub failures: Vec<(OsString, String)>,
    /// The directories that git has come to track, but that could not be moved to the host.
    pub not_exported: Vec<OsString>,
}

/// The reply to a [`Request`]. The news is empty for all but [`Request::TakeNews`].
pub type Answer = Result<News, String>;
