//! Making and removing the entries of a share's table, and what must come before any change in such a share.

use std::ffi::{CStr, CString};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use brig_base::ResultExt;
use brig_dependencies::rules::Kind;
use brig_dependencies::table::{self, Entry, Fingerprint, LockChange, Table};
use brig_versions::{digest, directory, state};
use rustix::fs::FileType;
use rustix::io::{Errno, Result};

use crate::host::{Status, errno};
use crate::name::Name;
use crate::nodes::NodeId;
use crate::tree::{NameChange, Route, Tree};

/// How many of the guest's newest files are remembered. A marker file, such as a venv's, makes a directory the
/// guest's own only if the directory and all in it are among them.
const MAX_MADE: usize = 4096;

impl Tree {
    /// Runs before a change of entries. It claims the dependency directories that the change names, and has the
    /// classifier note the verdicts whose markers the change could remove.
    pub(in crate::tree) fn prepare_names(
        &mut self,
        thread: i32,
        names: NameChange<'_>,
    ) -> Result<()> {
        let entries = names.entries();
        self.walk_once(entries[0].0)?;
        for (at, (parent, name)) in entries.iter().copied().enumerate() {
            let Some(share) =
                self.share_with_table(parent).filter(|_| !self.nodes.is_local(parent))
            else {
                continue;
            };
            let path = self.nodes.path(parent, Name::new(name)?.as_c_str())?;
            self.prepare_ordinary(share, parent, &path)?;
            self.claim_path(share, &path)?;
            let arrives = at + 1 == entries.len() && !matches!(names, NameChange::Remove(_));
            if !(arrives && self.take_over_for_marker(thread, parent, &path)?) {
                self.classify(share, |classifier, project| {
                    classifier.before_change(project, &path, arrives)
                })
                .map_err(errno)?;
            }
        }
        Ok(())
    }

    /// As [`Tree::prepare_names`], for a change of a file itself.
    pub(in crate::tree) fn prepare_file(&mut self, id: NodeId) -> Result<()> {
        self.walk_once(id)?;
        let Some(share) = self.share_with_table(id) else { return Ok(()) };
        let (Some(parent), Ok(path)) = (self.nodes.get(id)?.parent(), self.nodes.path_of(id))
        else {
            return Ok(());
        };
        match self.nodes.get(id)?.is_local {
            // The mode or time of a directory that is to be mounted is no change of what it holds.
            true if self.is_mount_point(id) => Ok(()),
            true => self.note_changed(share, &path),
            false => self.prepare_ordinary(
                share,
                if self.nodes.get(id)?.is_directory() { id } else { parent },
                &path,
            ),
        }
    }

    /// Classifies the whole project before the first change to it or to its repository, since that change could be
    /// to git's index. This is skipped under review, where no change reaches the host.
    fn walk_once(&mut self, changed: NodeId) -> Result<()> {
        let own = self.nodes.share_of(changed)?;
        let is_due = |share: &usize| {
            !self.dependencies[share].has_walked && own.guest_top.is_some() && own.layer.is_none()
        };
        if let Some(share) = self.project_share().filter(is_due) {
            self.classify(share, |classifier, project| classifier.walk(project, "".as_ref()))
                .map_err(errno)?;
            self.state(share).has_walked = true;
        }
        Ok(())
    }

    fn prepare_ordinary(&mut self, share: usize, directory: NodeId, path: &Path) -> Result<()> {
        self.note_lock_file(share, path);
        self.check_still_ordinary(share, directory)
    }

    fn note_changed(&mut self, share: usize, path: &Path) -> Result<()> {
        let Some(top) = self.table(share).top_of(path).map(Path::to_owned) else { return Ok(()) };
        self.table_mut(share).update(&top, |entry| entry.is_changed = true).map_err(errno)
    }

    pub(super) fn digest_at(&self, share: usize, path: &Path) -> Option<Fingerprint> {
        let file = self.nodes.shares[share]
            .open_path(path)
            .ok()
            .filter(|file| state::kind(file).is_ok_and(FileType::is_file))?;
        digest::of_file(&state::reopen(&file).ok()?, None).ok()
    }

    fn note_lock_file(&mut self, share: usize, path: &Path) {
        let is_lock_file =
            self.classify(share, |classifier, _| classifier.rules.install_command(path).is_some());
        if is_lock_file && self.table(share).locks.get(path).is_none_or(|known| known.is_told) {
            let change = LockChange {
                before: self.digest_at(share, path),
                time: SystemTime::now(),
                is_told: false,
            };
            let table = self.table_mut(share);
            table
                .check_room()
                .and_then(|()| table.set_lock(path, Some(change)))
                .or_log("note a lock file");
        }
    }

    /// The kind of the entry that a new file of this type at `path` would be.
    pub(super) fn kind_of_new(
        &self,
        share: usize,
        path: &Path,
        file_type: FileType,
    ) -> Option<Kind> {
        match self.table(share).entries.get(path) {
            Some(entry) => Some(entry.kind),
            None if self.dependencies[&share].guest_dirs.contains_key(path) => Some(Kind::Build),
            None => self
                .classify(share, |classifier, project| {
                    classifier.new_entry(project, path, file_type)
                })
                .filter(|_| self.nodes.shares[share].open_underlying(path).is_err()),
        }
    }

    /// Returns [`Route::Local`] if the change is one to the table or inside one of its directories, and otherwise
    /// `None`.
    pub(in crate::tree) fn local_route(&self, names: NameChange<'_>) -> Result<Option<Route>> {
        let (parent, name) = *names.entries().last().ok_or(Errno::INVAL)?;
        let Some(share) = self.share_with_table(parent) else { return Ok(None) };
        let path = self.nodes.path(parent, Name::new(name)?.as_c_str())?;
        let table = self.table(share);
        let is_inside = self.nodes.is_local(parent);
        let kind = match names {
            NameChange::Link { source, .. } => {
                let is_top = !is_inside
                    && (table.decides(&path)
                        || self
                            .kind_of_new(share, &path, self.nodes.open_path(source)?.1.kind())
                            .is_some());
                if is_top || self.nodes.is_local(source) != is_inside {
                    return Err(Errno::XDEV);
                }
                is_inside.then_some(Kind::Cache)
            }
            _ if is_inside || table.masked.contains(&path) => Some(Kind::Cache),
            NameChange::Create { kind, .. } => self.kind_of_new(share, &path, kind),
            NameChange::Remove(_) if table.entries.contains_key(&path) => Some(Kind::Cache),
            NameChange::Remove(_) => self.stays_on_host(share, &path)?.then_some(Kind::Cache),
            NameChange::Rename { .. } => None,
        };
        Ok(kind.map(Route::Local))
    }

    /// Whether an ordinary directory that the guest removes or replaces must stay on the host, since the host has
    /// dependency directories in it. Fails with `ENOTEMPTY` if it has entries of the table and is not empty for the
    /// guest.
    pub(super) fn stays_on_host(&self, share: usize, path: &Path) -> Result<bool> {
        let own = &self.nodes.shares[share];
        if self.table(share).names_in(path).is_empty() {
            return Ok(false);
        } else if !own.list(path)?.is_empty() {
            return Err(Errno::NOTEMPTY);
        }
        Ok(!own.list_underlying(path)?.is_empty())
    }

    /// Fails for a local directory whose content is on the guest's disk, or on its way there, and so is not the
    /// file server's to change.
    pub(in crate::tree) fn check_served(&self, directory: NodeId) -> Result<()> {
        let Some(share) =
            self.share_with_table(directory).filter(|_| self.nodes.is_local(directory))
        else {
            return Ok(());
        };
        let path = self.nodes.path_of(directory)?;
        let entry = self.table(share).around(&path).ok_or(Errno::STALE)?.0;
        let ticket =
            entry.object.as_ref().and_then(|object| self.dependencies[&share].mounting.get(object));
        match entry.needs_disk() {
            true => Err(Errno::ROFS),
            false if ticket.is_some_and(|ticket| self.mounting.orders.is_pending(*ticket)) => {
                Err(Errno::STALE)
            }
            false => Ok(()),
        }
    }

    /// As [`Tree::place`], for the route [`Route::Local`]. If the guest has removed a directory there that the host
    /// still has, that one is shown again, nothing is made, and the result is `None`.
    pub(in crate::tree) fn place_locally<T>(
        &mut self,
        (parent, name): (NodeId, Name<'_>),
        (kind, is_directory): (Kind, bool),
        make: impl Fn(&OwnedFd, &CStr) -> Result<T>,
    ) -> Result<Option<T>> {
        let share = self.nodes.get(parent)?.share;
        let path = self.nodes.path(parent, name.as_c_str())?;
        if self.nodes.is_local(parent) {
            self.note_changed(share, &path)?;
            return self.place((parent, name), Route::Local(kind), is_directory, make).map(Some);
        }
        self.directory_for(parent, name, is_directory)?;
        if self.nodes.shares[share].open_path(&path).is_ok() {
            return Err(Errno::EXIST);
        } else if self.table(share).masked.contains(&path) {
            return match is_directory {
                true => {
                    self.table_mut(share).set_masked(&path, false).map(|()| None).map_err(errno)
                }
                false => Err(Errno::BUSY),
            };
        }
        self.add_object(share, &path, kind, |objects, object| make(objects, object)).map(Some)
    }

    /// Makes an object of the guest's own with `make`, and puts it at `path`.
    pub(super) fn add_object<T>(
        &mut self,
        share: usize,
        path: &Path,
        kind: Kind,
        make: impl FnOnce(&OwnedFd, &CStr) -> Result<T>,
    ) -> Result<T> {
        let object =
            self.table(share).check_room().and_then(|()| Table::new_name()).map_err(errno)?;
        let made =
            make(&self.table(share).objects, &CString::new(&*object).map_err(|_| Errno::INVAL)?)?;
        let entry = Entry { kind, object: Some(object.clone()), ..Entry::default() };
        self.put_entry(share, path, entry)
            .inspect_err(|_| table::delete(&self.table(share).objects, &object))?;
        Ok(made)
    }

    /// Puts an entry of the guest's own at `path`, in place of any that is there.
    pub(super) fn put_entry(&mut self, share: usize, path: &Path, mut entry: Entry) -> Result<()> {
        let old = self.table(share).entries.get(path).cloned().unwrap_or_default();
        (entry.host, entry.news, entry.is_changed) = (old.host, old.news, true);
        self.table_mut(share)
            .replace(path, Some(Entry { object: None, disk: None, origin: None, ..old }))
            .map_err(errno)?;
        // A `--guest-dir` may get the name on the disk that the old one had.
        let has_replaced = self.order_deletions(share);
        self.fit_disk_name(share, path, &mut entry)?;
        entry.parent = self.parent_key(share, path);
        let table = self.table_mut(share);
        table.set(path, None).and_then(|()| table.cover(path, entry)).map_err(errno)?;
        has_replaced.then(|| self.retire_snapshots());
        Ok(())
    }

    /// Takes the entry from `path`, and returns it. Whatever the host has there stays out of the guest's sight.
    /// With `keeps_data` the entry's content is not deleted, so that it can be put elsewhere.
    pub(super) fn take_entry(
        &mut self,
        share: usize,
        path: &Path,
        keeps_data: bool,
    ) -> Result<Entry> {
        let entry = self.table(share).entries.get(path).cloned().ok_or(Errno::NOENT)?;
        let removed = Entry {
            object: None,
            disk: None,
            origin: None,
            is_changed: true,
            removed_at: Some(SystemTime::now()),
            ..entry.clone()
        };
        let left = self.nodes.shares[share].open_underlying(path).is_ok().then_some(removed);
        let table = self.table_mut(share);
        if keeps_data { table.set(path, left) } else { table.replace(path, left) }
            .map_err(errno)?;
        self.collect_garbage(share);
        Ok(entry)
    }

    /// Fails as `rename` would, for something that is to take the place of the entry at `path`.
    pub(super) fn check_entry_replaceable(
        &self,
        share: usize,
        path: &Path,
        by_directory: bool,
    ) -> Result<()> {
        let Some((entry, object)) = self
            .table(share)
            .entries
            .get(path)
            .and_then(|entry| Some((entry, entry.object.as_ref()?)))
        else {
            return Ok(());
        };
        let file = self.nodes.shares[share].open_path(path)?;
        let is_empty = || match entry.needs_disk() {
            true => self.dependencies[&share].empty.contains(object),
            false => directory::list(&file).is_ok_and(|names| names.is_empty()),
        };
        match (Status::of(&file)?.kind().is_dir(), by_directory) {
            (true, false) => Err(Errno::ISDIR),
            (false, true) => Err(Errno::NOTDIR),
            (true, true) if !is_empty() => Err(Errno::NOTEMPTY),
            _ => Ok(()),
        }
    }

    /// Removes an entry of the table, or an ordinary directory that has to stay on the host.
    pub(in crate::tree) fn remove_locally(
        &mut self,
        share: usize,
        path: &Path,
        is_directory: bool,
    ) -> Result<()> {
        if self.table(share).entries.contains_key(path) {
            self.check_entry_replaceable(share, path, is_directory)?;
            self.take_entry(share, path, false).map(drop)
        } else if is_directory {
            let table = self.table_mut(share);
            table.check_room().and_then(|()| table.set_masked(path, true)).map_err(errno)
        } else {
            Err(Errno::ISDIR)
        }
    }

    /// Keeps the table in step with an ordinary change that has been made.
    pub(in crate::tree) fn finish_names(&mut self, names: NameChange<'_>) -> Result<()> {
        let (parent, name) = *names.entries().last().ok_or(Errno::INVAL)?;
        let Some(share) = self.share_with_table(parent) else { return Ok(()) };
        let path = self.nodes.path(parent, name)?;
        let status = self.status_at(parent, Name::new(name)?);
        if let Ok(status) = status {
            self.classify(share, |classifier, project| {
                project
                    .find(&path)
                    .map(|file| classifier.after_placing(project, &path, (&file, status.kind())))
                    .transpose()
            })
            .map_err(errno)?;
        }
        if let (NameChange::Create { .. }, Ok(status)) = (names, status) {
            let made = &mut self.state(share).made;
            made.truncate(MAX_MADE - 1);
            made.push_front(status.identity());
        }
        // No directory was here, or an empty one, so what the table still has below is left from an earlier one.
        let is_left = |entry: &Entry| !entry.is_asked_for || status.is_err();
        let left = Vec::from_iter(
            self.table(share)
                .below(&path)
                .filter(|(_, entry)| is_left(entry))
                .map(|(inner, _)| inner.clone()),
        );
        left.iter()
            .try_for_each(|inner| self.table_mut(share).replace(inner, None))
            .map_err(errno)?;
        self.collect_garbage(share);
        match names {
            NameChange::Rename { from, .. } => {
                self.move_entries_below(share, &self.nodes.path(from.0, from.1)?, &path)
            }
            _ => Ok(()),
        }
    }

    /// Whether the guest has lately made the file or directory at `path`, and all that it holds.
    pub(super) fn is_all_new(&self, share: usize, path: PathBuf) -> bool {
        let own = &self.nodes.shares[share];
        let mut waiting = vec![path];
        while let Some(path) = waiting.pop() {
            let Ok(status) = own.open_path(&path).and_then(Status::of) else { return false };
            if !self.dependencies[&share].made.contains(&status.identity()) {
                return false;
            } else if status.kind().is_dir() {
                waiting
                    .extend(own.list(&path).unwrap_or_default().iter().map(|name| path.join(name)));
            }
        }
        true
    }
}
