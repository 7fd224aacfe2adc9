//! A directory that holds the bytes of files and the targets of links, each under its digest.

use std::fs::File;
use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brig_base::ResultExt;
use rustix::fs::{AtFlags, Mode};

use crate::directory;
use crate::state::{State, find};
use crate::version::Version;

/// An open directory of bytes by digest.
#[derive(Clone)]
pub struct Store(pub(crate) Arc<OwnedFd>);

/// A state's name in a store.
pub fn name_of(state: State) -> Option<PathBuf> {
    state.digest().map(|digest| hex::encode(digest).into())
}

impl Store {
    /// Opens the store `name` in `parent`, and makes the directory if it is missing.
    pub fn open(parent: &OwnedFd, name: impl AsRef<Path>) -> Result<Store> {
        Ok(Store(Arc::new(directory::make_all(parent, name.as_ref(), Mode::RWXU)?)))
    }

    /// Describes what a path descriptor holds, and stores its bytes.
    pub fn keep(&self, path_fd: Option<&OwnedFd>) -> Result<Version> {
        let unread = Version::unread(path_fd)?;
        if unread.state.digest().is_none() {
            return Ok(unread);
        }
        Ok(Version { state: self.add(|draft| State::copying(path_fd, Some(draft)))?, ..unread })
    }

    /// Stores what `fill` writes, under the state that it returns.
    pub(crate) fn add(&self, fill: impl FnOnce(&File) -> Result<State>) -> Result<State> {
        let draft = format!("draft-{}-{:?}", std::process::id(), std::thread::current().id());
        let add = || {
            let state = fill(&directory::create_file(&self.0, &draft, Mode::RUSR | Mode::WUSR)?)?;
            rustix::fs::renameat(&self.0, &draft, &self.0, name_of(state).unwrap_or_default())?;
            Ok(state)
        };
        // The disk may be full, and half a copy would keep it so.
        add().inspect_err(|_| self.remove(draft.as_ref()))
    }

    pub fn has(&self, state: State) -> bool {
        name_of(state).is_some_and(|name| matches!(find(&self.0, &name), Ok(Some(_))))
    }

    pub fn remove(&self, name: &Path) {
        brig_base::files::optional(
            rustix::fs::unlinkat(&self.0, name, AtFlags::empty()).map_err(Into::into),
        )
        .or_log("remove a stored file");
    }

    /// Removes the unwanted files that are older than `time`, in seconds since the epoch. A newer one
    /// may be the file server's, which has yet to name it in its log.
    pub fn retain(&self, time: i64, is_wanted: impl Fn(&Path) -> bool) -> Result<()> {
        for name in directory::list(&self.0)?.keys().map(Path::new).filter(|name| !is_wanted(name))
        {
            if rustix::fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW)
                .is_ok_and(|found| found.st_ctime < time)
            {
                self.remove(name);
            }
        }
        Ok(())
    }
}
