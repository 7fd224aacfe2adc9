//! What a command tells the file server, which cannot look outside the project.

use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use brig_base::Format;
use brig_base::paths::normal;
use brig_unix::descriptors::path_of;
use serde::{Deserialize, Serialize};

use crate::branches::Tip;
use crate::names::Kind;

/// The version of the settings file, with the advice that an error about that file gives.
pub const FORMAT: Format = Format { version: 1, advice: "delete that file" };
/// The name of the settings file. It lies in a layer's base directory, which the file server can only read.
pub const FILE: &str = "protection.json";

/// What the file server must know to protect the files of one share. Each command writes it again.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    /// The shared directory's path on the host.
    pub host: PathBuf,
    /// The shared directory's path in the guest.
    pub guest: PathBuf,
    /// The project's paths on the host and in the guest. They differ from the two above when the shared directory is a
    /// repository that lies outside the project.
    pub project: [PathBuf; 2],
    /// The guest's path of the project's repository, if that lies outside the project.
    pub git_directory: Option<PathBuf>,
    /// The user's home on the host, for which `~` stands in a git config.
    pub home: PathBuf,
    /// The user's own `--protect` patterns, in the syntax of `.gitignore`.
    pub patterns: Vec<String>,
    /// Each `core.hooksPath` that is relative to a worktree, from any config that the project's git reads.
    pub relative_hooks: Vec<PathBuf>,
    /// The full paths of the other files that the project's git and the user's shell read.
    pub files: Vec<(PathBuf, Kind)>,
    /// Whether the guest may read the logins in git's config.
    pub shows_logins: bool,
    /// The commits that the branches have been seen at, oldest first.
    pub tips: Vec<Tip>,
}

impl Settings {
    pub fn load(base_directory: &OwnedFd) -> Result<Option<Settings>> {
        FORMAT.read(&Path::new(&path_of(base_directory)).join(FILE)).map_err(std::io::Error::other)
    }

    /// Whether the shared directory is a repository's own, with the project elsewhere.
    pub fn is_git_directory(&self) -> bool {
        self.host != self.project[0]
    }

    /// Resolves a path that the guest has written in a file of `directory`, and returns it as a path in the guest.
    /// Returns `None` if it has a `..` after a name, since that name could be a link.
    pub(crate) fn resolve_in_guest(&self, directory: &Path, written: &Path) -> Option<PathBuf> {
        let mut parts =
            written.components().skip_while(|part| !matches!(part, Component::Normal(_)));
        parts
            .all(|part| part != Component::ParentDir)
            .then(|| normal(&self.guest.join(directory).join(written)))
    }
}
