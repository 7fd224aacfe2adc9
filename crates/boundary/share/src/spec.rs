//! What the supervisor asks the file server to share.

use std::path::PathBuf;

use brig_dependencies::rules::Settings;
use brig_dependencies::stores::Manager;
use serde::{Deserialize, Serialize};

/// One share: a host directory or file, and the rules under which the guest gets it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ShareSpec {
    /// The share's entry in the device's root.
    pub name: String,
    /// The host directory or file. No part of the path may be a symlink.
    pub path: PathBuf,
    /// If set, the share is whatever has this name under `path`, even after the host renames a file over it.
    pub member: Option<PathBuf>,
    pub writable: bool,
    /// The share is taken not to change, so it is not watched and the guest may cache it for long.
    pub is_fixed: bool,
    /// Host paths that do not exist for the guest, and that it cannot create.
    pub hidden: Vec<PathBuf>,
    /// Patterns for further paths to hide.
    pub hidden_patterns: Option<Patterns>,
    /// Patterns for the paths that the guest may read, but not change.
    pub frozen_patterns: Option<Patterns>,
    /// Under review, the directory of the layer that takes the guest's changes in place of `path`.
    pub layer: Option<PathBuf>,
    /// The directory of the layer that takes the guest's changes to protected files.
    pub protected: Option<PathBuf>,
    /// The guest gets only what every user of the host may read.
    pub only_public: bool,
    /// The share's name in the history, if what the guest replaces in it is kept there.
    pub history: Option<String>,
    pub grafts: Vec<Graft>,
    /// The share's path in the guest, if a `.git` file that the guest writes can name it.
    pub guest_path: Option<PathBuf>,
    pub dependencies: Option<DependencySpec>,
}

/// The directories of a share that are the guest's own.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DependencySpec {
    pub settings: Settings,
    /// Each `--guest-dir`, with its name on the guest's disk.
    pub guest_dirs: Vec<(PathBuf, String)>,
    /// The directory of the sandbox's table of dependency directories.
    pub table: PathBuf,
    /// The directory of the verdicts, which the sandbox shares with others.
    pub verdicts: PathBuf,
    /// Whether the share is the project. The only other share with dependency directories is the guest home.
    pub is_project: bool,
}

/// Where the file server keeps what the guest replaces.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HistorySpec {
    /// The project's directory of steps.
    pub steps: PathBuf,
    /// The name of the sandbox that the steps belong to.
    pub sandbox: String,
    /// The most bytes that the history may take, or `None` for the default.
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
    /// As `Public`, for apt's lists. Each list is named after its URL, so one whose name holds a token is left out.
    PackageLists,
    /// The programs and links at the graft's top. A script that holds a token is left out, unless it is `allowed`.
    Programs {
        allowed: Vec<PathBuf>,
    },
    /// The part of this package manager's store that the project's installs refer to. The path is where the manager
    /// has the store.
    Referred(Manager, PathBuf),
}

/// Lines of a `.gitignore` that stands in `top`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Patterns {
    pub top: PathBuf,
    pub lines: Vec<String>,
}
