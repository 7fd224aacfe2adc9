//! What the supervisor asks the file server to share.

use std::path::PathBuf;

use brig_dependencies::rules::Settings;
use brig_dependencies::stores::Manager;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ShareSpec {
    /// Its entry in the device's root.
    pub name: String,
    /// A directory or a file. No part of the path may be a symlink.
    pub path: PathBuf,
    /// Serve whatever has this name under `path`, even after the host renames a file over it.
    pub member: Option<PathBuf>,
    pub writable: bool,
    /// The guest may cache it for good.
    pub is_fixed: bool,
    pub hidden: Vec<PathBuf>,
    pub hidden_patterns: Option<Patterns>,
    /// Readable, and not to be changed.
    pub frozen_patterns: Option<Patterns>,
    /// Where the guest's changes go, in place of `path`.
    pub layer: Option<PathBuf>,
    /// Where its changes to protected files go.
    pub protected: Option<PathBuf>,
    /// The guest gets only what every user of the host may read.
    pub only_public: bool,
    /// Its name in the history, if what the guest replaces in it is kept there.
    pub history: Option<String>,
    pub grafts: Vec<Graft>,
    /// Where the guest has it, if a `.git` file that the guest writes can name it.
    pub guest_path: Option<PathBuf>,
    pub dependencies: Option<DependencySpec>,
}

/// The directories of a share that are the guest's own.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DependencySpec {
    pub settings: Settings,
    /// Each `--guest-dir`, with its name on the guest's disk.
    pub guest_dirs: Vec<(PathBuf, String)>,
    /// The directories of the sandbox's table, and of the verdicts that it shares with others.
    pub table: PathBuf,
    pub verdicts: PathBuf,
    /// The other such share is the guest home.
    pub is_project: bool,
}

/// Where the file server keeps what the guest replaces.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HistorySpec {
    /// The project's directory of steps.
    pub steps: PathBuf,
    pub sandbox: String,
    /// In bytes. Absent for the default.
    pub limit: Option<u64>,
}

/// A host file or directory that is served, read-only, at `path` in a share.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Graft {
    pub path: PathBuf,
    pub host: PathBuf,
    pub selection: Selection,
}

/// What the guest gets of a graft.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Selection {
    All,
    /// What every user of the host may read.
    Public,
    /// As `Public`, for apt's lists, each of which is named after its address. That may hold a token.
    PackageLists,
    /// The programs and links at its top, but for a script that holds a token and is not among these names.
    Programs {
        allowed: Vec<PathBuf>,
    },
    /// What the project's installs refer to in this manager's store, which it has at this path.
    Referred(Manager, PathBuf),
}

/// Lines of a `.gitignore` that stands in `top`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Patterns {
    pub top: PathBuf,
    pub lines: Vec<String>,
}
