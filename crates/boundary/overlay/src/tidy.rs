//! Drops from a layer what was discarded, and what no longer differs, so that the host's shows again.

use std::ffi::OsString;
use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use brig_versions::attributes;
use brig_versions::directory::list_at;
use brig_versions::state::{State, find, kind};
use rustix::fs::Stat;

use crate::journal::{self, Bases};
use crate::layer::{Layer, is_whiteout};

/// What to drop from each layer, by its directory. An empty path is all of it.
pub type Discards = Vec<(PathBuf, Vec<OsString>)>;

impl Layer {
    /// Drops what was discarded and what no longer differs. A file for which `is_open` holds stays, or
    /// the guest's next write to it would be lost.
    pub fn tidy(&self, discarded: &[OsString], is_open: &dyn Fn(&Stat) -> bool) -> Result<()> {
        self.discard(discarded)?;
        let mut bases = journal::read(&self.top)?;
        self.drop_unchanged("".as_ref(), &bases, is_open)?;
        bases.retain(|path, _| self.covers(path));
        journal::replace(&self.top, &bases)
    }

    /// Drops the guest's changes at and below each of `paths`.
    pub fn discard(&self, paths: &[OsString]) -> Result<()> {
        let discard = |path: &Path| self.uncover_parents(path).and_then(|()| self.erase(path));
        paths.iter().map(Path::new).try_for_each(discard)
    }

    /// Restores the removed directories above `path`, so that one file in them can come back.
    fn uncover_parents(&self, path: &Path) -> Result<()> {
        let Some(parent) = path.parent() else { return Ok(()) };
        self.uncover_parents(parent)?;
        if find(&self.upper, parent)?.is_some_and(|found| is_whiteout(&found))
            && self.find_lower(path)?.is_some()
        {
            self.make_directory(parent)?;
        }
        Ok(())
    }

    fn drop_unchanged(
        &self,
        directory: &Path,
        bases: &Bases,
        is_open: &dyn Fn(&Stat) -> bool,
    ) -> Result<()> {
        if self.is_repository(directory) {
            return if self.holds_git_work(directory, bases)? {
                Ok(())
            } else {
                self.erase(directory)
            };
        }
        for path in list_at(&self.upper, directory)?.keys().map(|name| directory.join(name)) {
            let (Some(upper), lower) = (find(&self.upper, &path)?, self.find_lower(&path)?) else {
                continue;
            };
            // A change of owner is in no patch and lasts only as long as the copy, so such a copy stays.
            let has_same_records =
                lower.as_ref().map(attributes::all) == Some(attributes::all(&upper));
            let is_unchanged = if kind(&upper)?.is_dir() {
                self.drop_unchanged(&path, bases, is_open)?;
                has_same_records
                    && lower.is_some_and(|lower| kind(&lower).is_ok_and(|kind| kind.is_dir()))
                    && list_at(&self.upper, &path)?.is_empty()
            } else if is_whiteout(&upper) {
                // A removed directory shows again if its removal was applied, but ignored files keep it
                // on the host.
                let is_applied = |(below, base): (&std::path::PathBuf, &State)| {
                    *base == State::Absent && below.starts_with(&path)
                };
                if !self.list_lower(&path)?.is_empty() && bases.iter().any(is_applied) {
                    self.make_directory(&path)?;
                    self.drop_unchanged(&path, bases, is_open)?;
                }
                // A whiteout also goes if its base is absent: the host's file is then newer than the removal.
                let is_settled = |lower: &OwnedFd| {
                    bases.get(&path) == Some(&State::Absent)
                        && kind(lower).is_ok_and(|kind| !kind.is_dir())
                };
                lower.as_ref().is_none_or(is_settled)
            } else if lower.is_none() && !bases.contains_key(&path)
                || is_open(&rustix::fs::fstat(&upper)?)
            {
                false
            } else {
                let own = State::of(Some(&upper))?;
                match State::of(lower.as_ref()).is_ok_and(|hosts| hosts == own) {
                    true => has_same_records,
                    false => bases.get(&path) == Some(&own),
                }
            };
            if is_unchanged {
                self.erase(&path)?;
            }
        }
        Ok(())
    }
}
