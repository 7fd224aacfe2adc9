//! Renames that concern a share's table, which the host's kernel cannot make in one call.

use std::ffi::{CStr, CString, OsStr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use brig_dependencies::rules::Kind;
use brig_dependencies::table::{self, Entry, Table};
use brig_protocol::dependencies::Task;
use brig_versions::directory;
use rustix::fs::{AtFlags, FileType, RenameFlags};
use rustix::io::{Errno, Result};

use super::copy_entry;
use crate::host::{Status, errno};
use crate::name::Name;
use crate::nodes::NodeId;
use crate::tree::{Creation, NameChange, Route, Tree};

type Place<'a> = (NodeId, Name<'a>);

/// The greatest depth at which a directory is still moved or copied entry by entry.
const MAX_DEPTH: usize = 128;

fn c_string(name: &OsStr) -> Result<CString> {
    CString::new(name.as_bytes()).map_err(|_| Errno::INVAL)
}

impl Tree {
    /// Carries out a rename, through the table if that is concerned. Every rename of the guest's comes through here.
    pub fn move_entry(
        &mut self,
        thread: i32,
        from: (NodeId, &CStr),
        to: (NodeId, &CStr),
        flags: RenameFlags,
    ) -> Result<()> {
        let names = NameChange::Rename { from, to, flags };
        let from = (from.0, Name::new(from.1)?);
        let to = (to.0, Name::new(to.1)?);
        if let Some(share) = self.share_with_table(from.0) {
            self.check_same_share(from.0, to.0)?;
            self.prepare_names(thread, names)?;
            if self.move_with_table(thread, share, (from, to), flags)? {
                self.gather_events(|_, parent, name| names.entries().contains(&(parent, name)));
                return Ok(());
            }
        }
        self.change_names(thread, names, |tree, route| tree.rename(from, to, route, flags))
    }

    /// Carries out a rename that concerns the table. Returns false, having moved nothing, for an ordinary rename.
    fn move_with_table(
        &mut self,
        thread: i32,
        share: usize,
        (from, to): (Place<'_>, Place<'_>),
        flags: RenameFlags,
    ) -> Result<bool> {
        let old = self.nodes.path(from.0, from.1.as_c_str())?;
        let new = self.nodes.path(to.0, to.1.as_c_str())?;
        let (moved, replaced) = self.check_rename(from, to, flags)?;
        let table = self.table(share);
        let is_directory = moved.kind().is_dir();
        let [leaves_local, enters_local] = [from.0, to.0].map(|parent| self.nodes.is_local(parent));
        if old == new || leaves_local && enters_local {
            return Ok(old == new);
        } else if new.starts_with(&old) {
            return Err(Errno::INVAL);
        }
        let is_entry = table.entries.contains_key(&old);
        let is_masked = table.masked.contains(&new);
        let kind = if enters_local {
            Some(Kind::Cache)
        } else {
            self.kind_of_new(share, &new, moved.kind())
        };
        if flags.contains(RenameFlags::EXCHANGE) {
            let has_entries = |path: &Path| table.below(path).next().is_some();
            let is_ordinary =
                !leaves_local && kind.is_none() && !has_entries(&old) && !has_entries(&new);
            return if is_ordinary { Ok(false) } else { Err(Errno::INVAL) };
        } else if flags.contains(RenameFlags::NOREPLACE) && replaced.is_some() {
            return Err(Errno::EXIST);
        } else if leaves_local
            || is_entry && (enters_local || is_masked)
            || enters_local && replaced.is_some()
        {
            // On EXDEV, `mv` falls back to copying.
            return Err(Errno::XDEV);
        }
        self.check_entry_replaceable(share, &new, is_directory)?;
        let is_ordinary_replaced = replaced.is_some() && !table.decides(&new);
        let is_in_the_way = is_masked || is_ordinary_replaced && self.stays_on_host(share, &new)?;
        let node = self.nodes.known(from, &moved);
        if is_in_the_way && (is_entry || !is_directory) {
            return Err(if is_entry { Errno::XDEV } else { Errno::BUSY });
        } else if is_entry {
            is_ordinary_replaced
                .then(|| self.remove_ordinary(thread, to, is_directory))
                .transpose()?;
            let entry = self.take_entry(share, &old, true)?;
            self.put_entry(share, &new, Entry { kind: kind.unwrap_or(entry.kind), ..entry })?;
        } else if let Some(kind) = kind {
            self.move_into_table(thread, from, to, kind)?;
            self.state(share).absorbed.extend(node.filter(|_| is_directory));
        } else if is_directory
            && (is_in_the_way || self.would_carry_hosts(thread, share, (from, to))?)
        {
            return self
                .move_piecewise(thread, (from, to), (&moved, replaced.is_some()))
                .map(|()| true);
        } else {
            return Ok(false);
        }
        self.state(share).exempt = None;
        node.map_or(Ok(()), |id| self.retarget(id, to)).map(|()| true)
    }

    /// Whether the rename of this directory would copy a dependency directory of the host's, or change which
    /// directories count as dependency directories. Only the host's kernel can move one without a copy.
    fn would_carry_hosts(
        &mut self,
        thread: i32,
        share: usize,
        (from, to): (Place<'_>, Place<'_>),
    ) -> Result<bool> {
        let from = (from.0, from.1.as_c_str());
        let to = (to.0, to.1.as_c_str());
        let old = self.nodes.path(from.0, from.1)?;
        let new = self.nodes.path(to.0, to.1)?;
        if self.dependencies[&share]
            .guest_dirs
            .keys()
            .any(|path| path.starts_with(&old) || path.starts_with(&new))
        {
            return Ok(true);
        }
        let found = self
            .classify(share, |classifier, project| classifier.walk(project, &old))
            .map_err(errno)?;
        let names = NameChange::Rename { from, to, flags: RenameFlags::empty() };
        Ok(self.classify(share, |classifier, project| {
            classifier.would_change_by(project, (&old, &new), &found)
        }) || !found.is_empty()
            && (self.nodes.shares[share].layer.is_some()
                || self.route(thread, names)? != Route::Usual))
    }

    /// Moves each entry of a directory to a new one. A failure may leave some of them moved.
    fn move_piecewise(
        &mut self,
        thread: i32,
        (from, to): (Place<'_>, Place<'_>),
        (moved, exists): (&Status, bool),
    ) -> Result<()> {
        let share = self.nodes.get(from.0)?.share;
        let old = self.nodes.path(from.0, from.1.as_c_str())?;
        self.nodes.shares[share]
            .check_contents_movable(&old, &self.nodes.path(to.0, to.1.as_c_str())?)?;
        if old.iter().count() > MAX_DEPTH {
            return Err(Errno::LOOP);
        }
        let target = self.lookup(from.0, from.1, thread)?.inode;
        let mut work = || {
            if !exists {
                let owner = self.owner(target, self.nodes.open_path(target)?.0, moved);
                let creation = Creation { owner, mode: owner.mode(moved.mode()) };
                let entry = (to.0, to.1.as_c_str());
                let names = NameChange::Create { entry, kind: FileType::Directory, is_open: false };
                let made = self.change_names(thread, names, |tree, route| {
                    let make = |parent: &OwnedFd, name: &CStr, mode| {
                        rustix::fs::mkdirat(parent, name, mode)
                    };
                    tree.make(to, route, (FileType::Directory, creation), make)
                })?;
                self.forget(made.inode, 1);
            }
            // The guest's kernel takes its node for the new directory, so the old one gets another.
            self.retarget(target, to)?;
            let emptied = self.with_children(thread, from, |tree, (parent, name)| {
                tree.move_entry(
                    thread,
                    (parent, name.as_c_str()),
                    (target, name.as_c_str()),
                    RenameFlags::empty(),
                )
            });
            let removed = emptied.and_then(|()| self.remove_ordinary(thread, from, true));
            removed.or_else(|error| self.retarget(target, from).and(Err(error)))
        };
        let outcome = work();
        self.forget(target, 1);
        outcome
    }

    fn with_children(
        &mut self,
        thread: i32,
        (parent, name): Place<'_>,
        mut action: impl FnMut(&mut Tree, Place<'_>) -> Result<()>,
    ) -> Result<()> {
        let id = self.lookup(parent, name, thread)?.inode;
        let names = self.nodes.path_of(id).and_then(|path| self.nodes.share_of(id)?.list(&path));
        let outcome = names.and_then(|names| {
            names.iter().try_for_each(|name| action(self, (id, Name::new(&c_string(name)?)?)))
        });
        self.forget(id, 1);
        outcome
    }

    fn remove_ordinary(&mut self, thread: i32, place: Place<'_>, is_directory: bool) -> Result<()> {
        let flags = if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        let names = NameChange::Remove((place.0, place.1.as_c_str()));
        self.change_names(thread, names, |tree, route| tree.remove(place, route, flags))
    }

    fn remove_tree(&mut self, thread: i32, place: Place<'_>) -> Result<()> {
        let is_directory = self.status_at(place.0, place.1)?.kind().is_dir();
        is_directory
            .then(|| {
                self.with_children(thread, place, |tree, child| tree.remove_tree(thread, child))
            })
            .transpose()?;
        self.remove_ordinary(thread, place, is_directory)
    }

    /// Makes a directory the guest's own if the file that arrives at `path` in it is its marker, and the guest has
    /// just made it, as for a venv. Returns whether it did.
    pub(super) fn take_over_for_marker(
        &mut self,
        thread: i32,
        id: NodeId,
        path: &Path,
    ) -> Result<bool> {
        let share = self.nodes.get(id)?.share;
        let (directory, marker) = directory::split(path).map_err(errno)?;
        let kind = self.classify(share, |classifier, project| {
            classifier.with_marker(project, directory, marker)
        });
        let Some(kind) = kind.filter(|_| {
            self.is_all_new(share, directory.to_owned()) && !self.is_open_below(share, directory)
        }) else {
            return Ok(false);
        };
        let (parent, name) = self.nodes.get(id)?.places().last().cloned().ok_or(Errno::STALE)?;
        let place = (parent, Name::new(&name)?);
        self.move_into_table(thread, place, place, kind)?;
        self.retarget(id, place).map(|()| true)
    }

    /// Whether the guest has a file or directory open below `directory`, or a file at it.
    pub(super) fn is_open_below(&self, share: usize, directory: &Path) -> bool {
        self.handles.values().any(|(id, _)| {
            self.share_with_table(*id) == Some(share)
                && self
                    .nodes
                    .path_of(*id)
                    .is_ok_and(|path| path.starts_with(directory) && path != directory)
        })
    }

    /// Moves what is at the ordinary place `from` into the table, as the guest's own at `to`. For the host and the
    /// history, it is deleted.
    fn move_into_table(
        &mut self,
        thread: i32,
        from: Place<'_>,
        to: Place<'_>,
        kind: Kind,
    ) -> Result<()> {
        let share = self.nodes.get(from.0)?.share;
        let old = self.nodes.path(from.0, from.1.as_c_str())?;
        let new = self.nodes.path(to.0, to.1.as_c_str())?;
        if self.is_open_below(share, &old) {
            return Err(Errno::XDEV);
        }
        let object =
            self.table(share).check_room().and_then(|()| Table::new_name()).map_err(errno)?;
        let objects = rustix::io::fcntl_dupfd_cloexec(&self.table(share).objects, 0)?;
        let copied = self.copy_tree(thread, from, (&objects, object.as_ref()), 0);
        let is_file = copied.inspect_err(|_| table::delete(&objects, &object))?;
        let node = self.status_at(from.0, from.1).map(|status| self.nodes.known(from, &status))?;
        let removed = self.remove_tree(thread, from);
        if removed.is_err() && is_file {
            table::delete(&objects, &object);
            return removed;
        }
        // What has been removed is only in the copy, so that is put in place even after a failure.
        if self.nodes.is_local(to.0) {
            rustix::fs::renameat(
                &objects,
                &object,
                self.nodes.open_path(to.0)?.0,
                to.1.as_c_str(),
            )?;
        } else {
            self.put_entry(share, &new, Entry { kind, object: Some(object), ..Entry::default() })?;
        }
        let copy = self.nodes.shares[share].open_path(&new)?;
        node.filter(|_| is_file).map_or(Ok(()), |id| self.move_handles(id, &copy)).and(removed)
    }

    /// Copies what the guest can read at `from` to a name in a directory. Returns whether that was no directory.
    fn copy_tree(
        &mut self,
        thread: i32,
        from: Place<'_>,
        (parent, name): (&OwnedFd, &Path),
        depth: usize,
    ) -> Result<bool> {
        let id = self.lookup(from.0, from.1, thread).map_err(|_| Errno::XDEV)?.inode;
        let is_on_disk = self.check_served(id).is_err();
        let original = self.nodes.open_path(id);
        self.forget(id, 1);
        let (original, status) = original?;
        if is_on_disk || depth > MAX_DEPTH {
            return Err(Errno::XDEV);
        }
        copy_entry(&original, parent, name).map_err(errno)?;
        if status.kind().is_dir() {
            let copy = directory::open_path(parent, name).map_err(errno)?;
            self.with_children(thread, from, |tree, child| {
                let name = OsStr::from_bytes(child.1.as_c_str().to_bytes());
                tree.copy_tree(thread, child, (&copy, name.as_ref()), depth + 1).map(drop)
            })?;
        }
        Ok(!status.kind().is_dir())
    }

    /// Points a node at what is at `place`, and renews its watch.
    fn retarget(&mut self, id: NodeId, place: Place<'_>) -> Result<()> {
        let status = self.status_at(place.0, place.1)?;
        self.nodes.retarget(id, place, &status)?;
        self.watch.remove(id);
        self.keep_watch(id, &status)
    }

    /// Renames the entry's directory on the guest's disk when the entry arrives at a `--guest-dir`, or leaves one.
    /// A `--guest-dir` has a fixed name on the disk, by which a sandbox finds what a set-up has put there.
    pub(super) fn fit_disk_name(
        &mut self,
        share: usize,
        path: &Path,
        entry: &mut Entry,
    ) -> Result<()> {
        let is_plain = entry.origin.is_none()
            && entry.object.as_ref().is_some_and(|object| {
                directory::open_path(&self.table(share).objects, object.as_ref()).is_ok()
            });
        let fixed = self.dependencies[&share].guest_dirs.get(path).filter(|_| is_plain).cloned();
        let was_asked_for = std::mem::replace(&mut entry.is_asked_for, fixed.is_some());
        let wanted = fixed.or(entry.object.clone().filter(|_| was_asked_for));
        if let Some((from, to)) = entry.disk.clone().zip(wanted).filter(|(from, to)| from != to) {
            entry.disk = Some(to.clone());
            self.mounting.orders.send(Task::Rename { from, to });
        }
        Ok(())
    }

    /// Moves the table's entries below `from` to `to`, after the rename of an ordinary directory.
    pub(super) fn move_entries_below(
        &mut self,
        share: usize,
        from: &Path,
        to: &Path,
    ) -> Result<()> {
        let moved = |path: &Path| {
            path.strip_prefix(from).map_or_else(|_| path.to_owned(), |inner| to.join(inner))
        };
        let table = self.table_mut(share);
        let entries =
            Vec::from_iter(table.below(from).map(|(path, entry)| (path.clone(), entry.clone())));
        for (path, mut entry) in entries {
            entry
                .origin
                .iter_mut()
                .for_each(|origin| origin.path = moved(origin.path.as_ref()).into());
            table
                .set(&moved(&path), Some(entry))
                .and_then(|()| table.set(&path, None))
                .map_err(errno)?;
        }
        for path in Vec::<PathBuf>::from_iter(table.masked_below(from).cloned()) {
            table
                .set_masked(&moved(&path), true)
                .and_then(|()| table.set_masked(&path, false))
                .map_err(errno)?;
        }
        Ok(())
    }
}
