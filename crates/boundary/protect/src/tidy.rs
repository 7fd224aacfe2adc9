//! Drops from the layer all that is no change of the guest's, so that the host's files show again.

use std::ffi::OsString;
use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, SystemTime};

use brig_overlay::journal::{self, Bases};
use brig_overlay::layer::is_whiteout;
use brig_versions::directory::list_at;
use brig_versions::state::{State, find, kind};
use brig_versions::store;
use brig_versions::version::Stamp;
use rustix::fs::FileType;

use crate::names::Kind;
use crate::protection::{Protection, is_directory};

/// How long a lock file is kept. Git may be about to rename a younger one.
const LOCK_TIME: Duration = Duration::from_secs(60);

/// Tells whether the guest has a file open. Such a file is not dropped, or the guest's next write would be lost.
pub type IsOpen<'a> = &'a dyn Fn(&OwnedFd) -> bool;

impl Protection {
    /// Drops from the layer whatever is not a change of the guest's, and the changes at the `discarded` paths. Returns
    /// whether the guest's view of any file has changed.
    pub fn tidy(&mut self, discarded: &[OsString], is_open: IsOpen<'_>) -> Result<bool> {
        self.reload()?;
        self.layer.discard(discarded)?;
        self.shown_configs.retain(|path, _| self.layer.covers(path));
        let mut bases = journal::read(&self.layer.top)?;
        self.is_view_changed = !discarded.is_empty();
        self.drop_unchanged("".as_ref(), &bases, is_open)?;
        let is_view_changed = self.is_view_changed;
        let count = bases.len();
        bases.retain(|path, _| self.layer.covers(path));
        if bases.len() == count {
            return Ok(is_view_changed);
        }
        journal::replace(&self.layer.top, &bases)?;
        let wanted = std::collections::HashSet::<_>::from_iter(
            bases.into_values().filter_map(store::name_of),
        );
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
        self.bases.retain(now, |name| wanted.contains(name))?;
        Ok(is_view_changed)
    }

    /// Updates the layer after the host has changed the entry at `path`. Returns whether the guest may see a different
    /// file there as a result.
    pub fn follow_host(&mut self, path: &Path, is_open: IsOpen<'_>) -> Result<bool> {
        self.discovery.forget(path.parent());
        if !self.layer.covers(path) || self.rules().is_git_config(path) {
            return Ok(true);
        }
        self.drop_unchanged(path, &journal::read(&self.layer.top)?, is_open)?;
        if !self.layer.covers(path) {
            journal::append(&self.layer.top, path, State::Absent)?;
        }
        Ok(find(&self.layer.upper, path)?
            .map_or(!self.layer.covers(path), |theirs| is_directory(&theirs)))
    }

    /// Drops from the layer what is unchanged at and below `path`. Returns whether `path` itself was dropped.
    fn drop_unchanged(&mut self, path: &Path, bases: &Bases, is_open: IsOpen<'_>) -> Result<bool> {
        let (Some(theirs), hosts) = (find(&self.layer.upper, path)?, find(&self.layer.host, path)?)
        else {
            return Ok(false);
        };
        let covers_directory = hosts.as_ref().is_some_and(is_directory);
        let mut is_alike = covers_directory && is_directory(&theirs);
        let is_unchanged = if is_whiteout(&theirs) {
            let is_outdated = self.hides_more_than_was_removed(path, bases)?;
            if is_outdated && covers_directory {
                self.is_view_changed = true;
                self.layer.make_directory(path)?;
                return self.drop_unchanged(path, bases, is_open);
            }
            is_outdated || hosts.is_none()
        } else if is_directory(&theirs) {
            let entries = list_at(&self.layer.upper, path)?;
            let mut dropped = 0;
            for name in entries.keys() {
                dropped += usize::from(self.drop_unchanged(&path.join(name), bases, is_open)?);
            }
            let is_guests_own = entries.is_empty()
                && !covers_directory
                && self.kind(path, FileType::Directory).is_some();
            path.file_name().is_some() && dropped == entries.len() && !is_guests_own
        } else if is_open(&theirs) {
            false
        } else if self.kind(path, kind(&theirs)?) == Some(Kind::Transient) {
            let age = Stamp::of(&theirs)?.changed_time().elapsed().unwrap_or_default();
            path.extension().is_none_or(|end| end != "lock") || age > LOCK_TIME
        } else {
            (hosts.is_some() || bases.contains_key(path)) && {
                let state = State::of(Some(&theirs))?;
                is_alike = State::of(hosts.as_ref()).is_ok_and(|hosts| hosts == state);
                // A view of a config that only lacks the host's logins is kept, since it would be made again at once.
                let is_view = hosts.is_some()
                    && self.shown_configs.get(path)
                        == Some(&hosts.as_ref().map(Stamp::of).transpose()?);
                is_alike || bases.get(path) == Some(&state) && !is_view
            }
        };
        self.is_view_changed |= is_unchanged && !is_alike;
        is_unchanged.then(|| self.layer.erase(path)).transpose().map(|erased| erased.is_some())
    }

    /// Whether the host has a file at or below `path` that the guest did not remove, or whose removal does not belong
    /// in the layer.
    fn hides_more_than_was_removed(&mut self, path: &Path, bases: &Bases) -> Result<bool> {
        let Some(hosts) = find(&self.layer.host, path)? else { return Ok(false) };
        if !is_directory(&hosts) {
            let was_removed = bases.get(path).is_some_and(|base| *base != State::Absent);
            return Ok(!was_removed
                || self.kind(path, kind(&hosts)?).is_none_or(|kind| kind == Kind::Transient));
        }
        let entries = list_at(&self.layer.host, path)?;
        entries.keys().try_fold(entries.is_empty(), |is_found, name| {
            Ok(is_found || self.hides_more_than_was_removed(&path.join(name), bases)?)
        })
    }
}
