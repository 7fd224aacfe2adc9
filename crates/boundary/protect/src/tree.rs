//! Reads the host's directory, or the guest's view of it, without following links.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use brig_base::files::read_limited;
use brig_overlay::layer::Layer;
use brig_versions::directory::{Listed, list_at};
use brig_versions::state::{find, kind, reopen};

use crate::git_config::MAX_SIZE;

/// A directory tree to search for protected paths: the host's directory, or the guest's view of it.
pub trait Tree {
    /// Opens a path descriptor for `path`, without following links.
    fn find(&self, path: &Path) -> Option<OwnedFd>;
    /// Lists the directory at `path`. The list is empty if that is not a directory, or cannot be read.
    fn entries(&self, path: &Path) -> Listed;

    /// Reads the regular file at `path`, within the size limit of a git config.
    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        let file = self.find(path).filter(|file| kind(file).is_ok_and(|kind| kind.is_file()))?;
        read_limited(reopen(&file).ok()?, MAX_SIZE).ok()
    }
}

impl Tree for OwnedFd {
    fn find(&self, path: &Path) -> Option<OwnedFd> {
        find(self, path).ok()?
    }

    fn entries(&self, path: &Path) -> Listed {
        list_at(self, path).unwrap_or_default()
    }
}

impl Tree for Layer {
    fn find(&self, path: &Path) -> Option<OwnedFd> {
        self.open_path(path).ok()
    }

    fn entries(&self, path: &Path) -> Listed {
        self.list(path).unwrap_or_default()
    }
}

/// The target of the link at `path`, if that is one.
pub(crate) fn target_of(tree: &dyn Tree, path: &Path) -> Option<PathBuf> {
    let target = rustix::fs::readlinkat(tree.find(path)?, c"", Vec::new()).ok()?;
    Some(OsString::from_vec(target.into_bytes()).into())
}
