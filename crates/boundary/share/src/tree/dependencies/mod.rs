//! Gives the guest a directory of its own in place of each of the host's dependency directories.
//!
//! A path is claimed, that is, entered in the share's table, when the guest first looks it up or names it in a
//! change. From then on the table answers for it, so no node leads to the host's directory. The nodes at and below
//! such a path are called local, and all others ordinary. An entry's object is the file or directory that the table
//! keeps for it.

mod following;
mod mounts;
mod moves;
mod names;
mod stores;

use std::collections::HashMap;
use std::ffi::CString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use brig_dependencies::Key;
use brig_dependencies::classifier::{Classifier, Project};
use brig_dependencies::rules::{Kind, Rules};
use brig_dependencies::snapshot::fingerprint_of;
use brig_dependencies::table::{self, Entry, Origin, Table, UNKNOWN};
use brig_protocol::dependencies::Task;
use brig_versions::version::Stamp;
use brig_versions::{digest, directory, state};
use rustix::fs::inotify::ReadFlags;
use rustix::fs::{FileType, Mode};
use rustix::io::{Errno, Result};

use super::Tree;
use crate::dependency_state::Dependencies;
use crate::host::{Status, errno};
use crate::name::Name;
use crate::nodes::{NodeId, Nodes};

/// How soon a marker that the host has added to a directory keeps the guest from writing there.
const RECHECK: Duration = Duration::from_secs(1);

/// A share as the classifier sees it: as if it had no table.
struct Underlying<'a>(&'a Tree, usize);

impl Project for Underlying<'_> {
    fn top(&self) -> &Path {
        &self.0.nodes.shares[self.1].top
    }

    fn find(&self, path: &Path) -> Option<OwnedFd> {
        if path.is_relative() {
            return self.0.nodes.shares[self.1].open_underlying(path).ok();
        }
        self.0.nodes.shares.iter().find_map(|share| {
            let mut tops = share.guest_top.iter().flat_map(|guest| [&share.top, guest]);
            share.open_underlying(tops.find_map(|top| path.strip_prefix(top).ok())?).ok()
        })
    }

    fn is_committed_by_user(&self, path: &Path) -> Option<bool> {
        let protection = self
            .0
            .protections
            .get(&self.1)
            .filter(|_| self.0.nodes.shares[self.1].protected.is_some());
        Some(protection?.borrow_mut().is_committed_by_user(path))
    }
}

/// Makes `name` in `parent` a copy of a file or a link, or an empty directory that looks like one.
fn copy_entry(original: &OwnedFd, parent: &OwnedFd, name: &Path) -> io::Result<()> {
    let stamp = Stamp::of(original)?;
    let mode = Mode::from_raw_mode(stamp.mode & 0o1777);
    let copy = match stamp.kind() {
        FileType::Symlink => {
            return Ok(rustix::fs::symlinkat(
                rustix::fs::readlinkat(original, c"", Vec::new())?,
                parent,
                name,
            )?);
        }
        FileType::Directory => {
            rustix::fs::mkdirat(parent, name, mode | Mode::RWXU)?;
            state::reopen(&directory::open_path(parent, name)?)?
        }
        FileType::RegularFile => {
            let copy = directory::create_file(parent, name, mode | Mode::RUSR)?;
            digest::copy(&state::reopen(original)?, &copy).map(|()| copy)?
        }
        _ => return Err(Errno::XDEV.into()),
    };
    copy.set_modified(stamp.modified_time())
}

impl Tree {
    /// Opens each share's table, and brings it in line with the settings of this boot.
    pub(super) fn open_dependencies(&mut self) -> io::Result<()> {
        for share in 0..self.nodes.shares.len() {
            let Some((spec, [top, verdicts])) = self.nodes.shares[share].dependencies.take() else {
                continue;
            };
            let rules = Rules::new(spec.settings);
            let mut table = Table::open(top)?;
            let guest_dirs = HashMap::from_iter(spec.guest_dirs);
            brig_dependencies::boot::adjust(&mut table, &rules, &guest_dirs)?;
            self.nodes.shares[share].table = Some(table);
            let dependencies =
                Dependencies::new(Classifier::new(rules, verdicts), guest_dirs, spec.is_project);
            self.dependencies.insert(share, dependencies);
            self.collect_garbage(share);
        }
        Ok(())
    }

    /// The share of a node, if that has dependency directories.
    fn share_with_table(&self, id: NodeId) -> Option<usize> {
        self.nodes
            .get(id)
            .ok()
            .map(|node| node.share)
            .filter(|share| self.dependencies.contains_key(share))
    }

    /// The share's table of dependency directories. It panics if the share has none.
    pub fn table(&self, share: usize) -> &Table {
        self.nodes.shares[share].table.as_ref().expect("the share has dependencies")
    }

    pub fn table_mut(&mut self, share: usize) -> &mut Table {
        self.nodes.shares[share].table.as_mut().expect("the share has dependencies")
    }

    fn state(&mut self, share: usize) -> &mut Dependencies {
        self.dependencies.get_mut(&share).expect("the share has dependencies")
    }

    fn classify<T>(&self, share: usize, ask: impl FnOnce(&mut Classifier, &dyn Project) -> T) -> T {
        ask(&mut self.dependencies[&share].classifier.borrow_mut(), &Underlying(self, share))
    }

    /// Claims the entry `name` of `parent`, if the host's `file` there is a dependency directory. Returns whether it was.
    pub(super) fn claim_entry(
        &mut self,
        (parent, name): (NodeId, Name<'_>),
        file: (&OwnedFd, &Status),
    ) -> Result<bool> {
        match self.share_with_table(parent).filter(|_| !self.nodes.is_local(parent)) {
            Some(share) => {
                self.claim(share, &self.nodes.path(parent, name.as_c_str())?, file).map_err(errno)
            }
            None => Ok(false),
        }
    }

    fn claim(
        &mut self,
        share: usize,
        path: &Path,
        (file, status): (&OwnedFd, &Status),
    ) -> io::Result<bool> {
        let disk = self.dependencies[&share].guest_dirs.get(path).cloned();
        if self.table(share).decides(path) {
            return Ok(false);
        } else if let Some(disk) = disk {
            return brig_dependencies::boot::add_guest_dir(self.table_mut(share), path, disk)
                .map(|()| true);
        }
        if status.kind().is_dir() && !self.dependencies[&share].missing.is_empty() {
            let old =
                self.state(share).missing.remove(&Key::of(file, path)?).filter(|old| old != path);
            old.map_or(Ok(()), |old| self.move_entries_below(share, &old, path))?;
        }
        let kind = self.classify(share, |classifier, project| {
            classifier.existing(project, path, (file, status.kind()))
        })?;
        // A directory in which a layer already holds changes is not claimed, so that those stay pending.
        let own = &self.nodes.shares[share];
        let is_pending = || own.layer().or(own.protected()).is_some_and(|layer| layer.covers(path));
        let Some(kind) = kind.filter(|_| !is_pending()) else { return Ok(false) };
        let parent = self.parent_key(share, path);
        let table = self.table_mut(share);
        let object = Table::new_name()?;
        table.check_room()?;
        let is_directory = status.kind().is_dir();
        let entry = Entry {
            kind,
            object: Some(object.clone()),
            parent,
            origin: (is_directory && kind == Kind::Install)
                .then(|| Origin { path: path.into(), fingerprint: None }),
            host: Some(if is_directory { UNKNOWN } else { fingerprint_of(&Stamp::of(file)?) }),
            ..Entry::default()
        };
        copy_entry(file, &table.objects, object.as_ref())
            .and_then(|()| table.cover(path, entry))
            .inspect_err(|_| table::delete(&table.objects, &object))?;
        Ok(true)
    }

    fn parent_key(&self, share: usize, path: &Path) -> Option<Key> {
        let parent = path.parent()?;
        Key::of(&self.nodes.shares[share].open_underlying(parent).ok()?, parent).ok()
    }

    fn claim_path(&mut self, share: usize, path: &Path) -> Result<bool> {
        let Ok(file) = self.nodes.shares[share].open_underlying(path) else { return Ok(false) };
        self.claim(share, path, (&file, &Status::of(&file)?)).map_err(errno)
    }

    /// Fails if the directory, or one above it, has become a dependency directory since the guest looked it up.
    /// Its kernel then looks again.
    fn check_still_ordinary(&mut self, share: usize, directory: NodeId) -> Result<()> {
        let mut next = Some(directory);
        while let Some(id) = next {
            let node = self.nodes.get(id)?;
            let is_recent = |time: Instant| time > self.command_began && time.elapsed() < RECHECK;
            if node.is_share_root() || node.is_local || node.found_ordinary.is_some_and(is_recent) {
                break;
            }
            next = node.parent();
            if self.claim_path(share, &self.nodes.path_of(id)?)? {
                return Err(Errno::STALE);
            }
            self.nodes.get_mut(id)?.found_ordinary = Some(Instant::now());
        }
        Ok(())
    }

    /// The node at `path`, if the guest has looked it up.
    fn node_at(&self, share: usize, path: &Path) -> Option<NodeId> {
        path.iter().try_fold(Nodes::root_of(share), |parent, name| {
            let name = CString::new(name.as_bytes()).ok()?;
            let place = (parent, Name::new(&name).ok()?);
            self.nodes.known(place, &self.status_at(place.0, place.1).ok()?)
        })
    }

    /// Tells the guest of a change to the table that it has not made itself, in the same way as of a host's edit.
    fn announce(&mut self, share: usize, path: &Path) {
        let parent = path.parent().and_then(|parent| self.node_at(share, parent));
        let name = path.file_name().and_then(|name| CString::new(name.as_bytes()).ok());
        if let Some(place) = parent.zip(name) {
            self.watch.add_event(place.clone(), ReadFlags::CREATE);
            self.announced.insert(place);
        }
    }

    /// Whether the guest has yet to be told of a change to a table or to a package manager's store.
    pub fn has_announcements(&self) -> bool {
        !self.announced.is_empty() || self.sources.have_grown
    }

    /// Has PID 1 delete the directories that the table has given up, and lets go of their snapshots.
    pub fn collect_garbage(&mut self, share: usize) {
        self.order_deletions(share).then(|| self.retire_snapshots());
    }

    /// Returns whether there were any.
    fn order_deletions(&mut self, share: usize) -> bool {
        let garbage = self.table(share).garbage.iter();
        let new = Vec::from_iter(
            garbage.filter(|name| !self.dependencies[&share].deleting.contains(*name)).cloned(),
        );
        self.state(share).deleting.extend(new.clone());
        new.iter().for_each(|name| self.mounting.orders.send(Task::Delete(name.clone())));
        !new.is_empty()
    }

    fn retire_snapshots(&self) {
        self.mounting.installs.retire(|object| self.find_object(object).is_none());
    }

    /// The share and the path of the entry that has this name for its object, or on the guest's disk.
    pub fn find_object(&self, name: &str) -> Option<(usize, PathBuf)> {
        self.dependencies.keys().find_map(|share| {
            let is_its = |entry: &Entry| {
                [&entry.object, &entry.disk].into_iter().flatten().any(|own| own == name)
            };
            let (path, _) = self.table(*share).entries.iter().find(|(_, entry)| is_its(entry))?;
            Some((*share, path.clone()))
        })
    }
}
