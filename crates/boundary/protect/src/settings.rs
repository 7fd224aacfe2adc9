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

pub const FORMAT: Format = Format { version: 1, advice: "delete that file" };
/// In a layer's base directory, which the file server can only read.
pub const FILE: &str = "protection.json";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    /// The shared directory, on the host and in the guest.
    pub host: PathBuf,
    pub guest: PathBuf,
    /// The project in the same way. It differs for a repository that lies outside the project.
    pub project: [PathBuf; 2],
    /// Where the guest has such a repository.
    pub git_directory: Option<PathBuf>,
    pub home: PathBuf,
    /// The user's own lines, in the syntax of `.gitignore`.
    pub patterns: Vec<String>,
    /// Each `core.hooksPath` that is relative to a worktree, from any config that the project's git reads.
    pub relative_hooks: Vec<PathBuf>,
    /// The other files that this git and the user's shell read, by their full paths.
    pub files: Vec<(PathBuf, Kind)>,
    /// The guest may read the logins in git's config.
    pub shows_logins: bool,
    /// The oldest first.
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

    /// Where a path that the guest has written in a file of `directory` leads, as the guest has it.
    /// Nothing if it has a `..` after a name, since that name could be a link.
    pub(crate) fn resolve_in_guest(&self, directory: &Path, written: &Path) -> Option<PathBuf> {
        let mut parts =
            written.components().skip_while(|part| !matches!(part, Component::Normal(_)));
        parts
            .all(|part| part != Component::ParentDir)
            .then(|| normal(&self.guest.join(directory).join(written)))
    }
}
