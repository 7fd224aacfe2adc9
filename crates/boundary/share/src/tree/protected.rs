//! Sends the changes of protected files to their layer, and keeps the guest's nodes in step with that.

use std::cell::RefCell;
use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use brig_base::ResultExt;
use brig_dependencies::rules::Kind;
use brig_overlay::tidy::Discards;
use brig_protect::{OpenFiles, Protection, Request};
use brig_versions::history::recorder::{Recorder, Writer};
use fuse_backend_rs::api::filesystem::Entry;
use rustix::fs::{FileType, RenameFlags};
use rustix::io::{Errno, Result};

use super::{NameChange, Requester, Tree};
use crate::host::{Status, errno};
use crate::name::Name;
use crate::nodes::{NodeId, Nodes};

/// Where a change to a directory's entries is carried out.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// The host's kernel, or a review's layer.
    Usual,
    /// The layer of protected files, for this thread of the guest's.
    Protected { thread: i32 },
    /// The table of dependency directories. A new entry of it gets this kind.
    Local(Kind),
}

/// The nodes of one share.
struct ShareNodes<'a>(&'a mut Tree, usize);

impl OpenFiles for ShareNodes<'_> {
    fn is_open(&self, file: &OwnedFd) -> bool {
        self.0.is_open(self.1, file)
    }

    fn is_being_written(&self, file: &OwnedFd) -> bool {
        self.0.node_of(self.1, file).is_some_and(|id| self.0.is_being_written(id))
    }

    fn replace(&mut self, old: &OwnedFd, new: &OwnedFd, is_in_layer: bool) -> io::Result<()> {
        let Some(id) = self.0.node_of(self.1, old) else { return Ok(()) };
        self.0.replace_file(id, &Status::of(old)?, new)?;
        let node = self.0.nodes.get_mut(id)?;
        (node.is_copied_up, node.is_edited) = (is_in_layer, is_in_layer && node.is_edited);
        Ok(())
    }
}

impl Tree {
    fn node_of(&self, share: usize, file: &OwnedFd) -> Option<NodeId> {
        self.nodes.of_file(share, &Status::of(file).ok()?)
    }

    fn is_open(&self, share: usize, file: &OwnedFd) -> bool {
        let node = self.node_of(share, file).and_then(|id| self.nodes.get(id).ok());
        node.is_some_and(|node| node.open_file().is_some())
    }

    /// The protection of the node's share, unless that is under review.
    fn protection(&self, id: NodeId) -> Option<&RefCell<Protection>> {
        let share = self.nodes.get(id).ok().filter(|node| !node.is_local)?.share;
        self.protections.get(&share).filter(|_| self.nodes.shares[share].protected.is_some())
    }

    /// Runs `action` on a [`Request`], which has the protection of the node's share and the history's recorder.
    pub(super) fn with_request<T>(
        &mut self,
        id: NodeId,
        thread: i32,
        action: impl FnOnce(&mut Request<'_>) -> io::Result<T>,
    ) -> Result<T> {
        let share = self.nodes.get(id)?.share;
        let mut protection = self.protections.remove(&share).ok_or(Errno::INVAL)?;
        let run = |tree: &mut Tree, history: Option<(&mut Recorder, Writer)>| {
            let mut files = ShareNodes(tree, share);
            let mut request = Request {
                protection: protection.get_mut(),
                history,
                files: &mut files,
                written: Vec::new(),
            };
            let outcome = action(&mut request);
            let written = request.written;
            tree.also_written.extend(written);
            outcome
        };
        let outcome = match self.recorded_tree(id) {
            Some(tree) => self.with_recorder(
                tree,
                Requester { thread, handle: None },
                |tree, recorder, writer| run(tree, Some((recorder, writer))),
            ),
            None => run(self, None),
        };
        self.protections.insert(share, protection);
        outcome.map_err(errno)
    }

    /// Decides whether the change goes to the layer of protected files, and readies the host's directory for it.
    pub fn route(&mut self, thread: i32, names: NameChange<'_>) -> Result<Route> {
        let entries = names.entries();
        let first = entries[0];
        let last = entries[entries.len() - 1];
        let from = (first.0, Name::new(first.1)?);
        let to = (last.0, Name::new(last.1)?);
        let kind = match names {
            NameChange::Link { source, .. } => {
                self.check_same_share(source, to.0)?;
                self.nodes.open_path(source)?.1.kind()
            }
            _ if self.protection(to.0).is_none() => return Ok(Route::Usual),
            NameChange::Create { kind, .. } => kind,
            NameChange::Remove(_) => {
                self.status_at(to.0, to.1).map_or(FileType::RegularFile, |found| found.kind())
            }
            NameChange::Rename { flags, .. } => self.check_rename(from, to, flags)?.0.kind(),
        };
        self.directory_for(
            to.0,
            to.1,
            kind.is_dir() && matches!(names, NameChange::Create { .. }),
        )?;
        let old = self.nodes.path(first.0, first.1)?;
        let new = self.nodes.path(last.0, last.1)?;
        let is_protected = self.protection(to.0).is_some() && {
            let source = match names {
                NameChange::Link { source, .. } => self.nodes.locate(source)?.2,
                _ => old,
            };
            self.with_request(to.0, thread, |request| match names {
                NameChange::Create { .. } => request.prepare_entry(&new, kind),
                NameChange::Link { .. } => {
                    Ok(request.prepare_entry(&new, kind)?
                        || request.protection.takes(&source, kind))
                }
                NameChange::Remove(_) => Ok(request.protection.takes(&new, kind)),
                NameChange::Rename { flags, .. } => Ok(!request.is_plain_rename(&source, &new)?
                    || flags.contains(RenameFlags::EXCHANGE)
                        && !request.is_plain_rename(&new, &source)?),
            })?
        };
        Ok(if is_protected { Route::Protected { thread } } else { Route::Usual })
    }

    /// Moves a protected file of the host's to the layer. Returns whether the node is in the layer now.
    pub(super) fn protect_edit(
        &mut self,
        id: NodeId,
        thread: i32,
        (file, status): (&OwnedFd, &Status),
        path: &Path,
    ) -> Result<bool> {
        let Some(protection) = self.protection(id) else { return Ok(false) };
        if protection.borrow().holds(path, file) {
            return Ok(true);
        } else if status.kind().is_dir()
            || protection.borrow_mut().kind(path, status.kind()).is_none()
        {
            return Ok(false);
        }
        let copy = self.with_request(id, thread, |request| request.copy_up(path))?;
        self.replace_file(id, status, &copy).map(|()| true)
    }

    /// A link to or from a protected file is a copy, so that no other name leads to the host's.
    pub(super) fn link_by_copy(
        &mut self,
        id: NodeId,
        (parent, name): (NodeId, Name<'_>),
        thread: i32,
    ) -> Result<Entry> {
        let (_, status, from) = self.nodes.locate(id)?;
        let to = self.nodes.path(parent, name.as_c_str())?;
        if status.kind().is_dir() || self.nodes.share_of(parent)?.open_path(&to).is_ok() {
            return Err(if status.kind().is_dir() { Errno::PERM } else { Errno::EXIST });
        }
        self.with_request(parent, thread, |request| {
            request.copy(&from, &to).map(|_| request.settle(&to))
        })?;
        self.lookup(parent, name, thread)
    }

    /// Sets the flags of a node that the guest has just made. If it is protected, passes on to the host what may pass.
    pub(super) fn note_made(&mut self, id: NodeId, route: Route) -> Result<()> {
        let is_in_layer = route != Route::Usual || self.nodes.share_of(id)?.layer.is_some();
        let node = self.nodes.get_mut(id)?;
        let is_directory = node.is_directory();
        (node.is_copied_up, node.may_change) = (is_in_layer && !is_directory, !is_directory);
        if let Route::Protected { thread } = route {
            node.is_edited = true;
            self.settle(id, thread);
        }
        Ok(())
    }

    /// Passes on to the host the changes that may pass of a protected file, once the guest has edited it and no
    /// longer has it open for writing.
    pub fn settle(&mut self, id: NodeId, thread: i32) {
        if self.nodes.get(id).is_ok_and(|node| node.is_edited) && !self.is_being_written(id) {
            self.nodes.get_mut(id).into_iter().for_each(|node| node.is_edited = false);
            if let Ok((.., path)) = self.nodes.locate(id) {
                let settle = |request: &mut Request<'_>| {
                    request.settle(&path);
                    Ok(())
                };
                self.with_request(id, thread, settle).or_log("pass a change to the host");
            }
        }
    }

    /// Passes on to the host the removals of protected files that may pass. It acts only if the guest has renamed a
    /// file to `index`, which is how git writes its index. It covers every share, since a worktree's index lies in
    /// another share than its files.
    pub fn settle_removals(&mut self, name: &CStr, thread: i32) {
        for share in Vec::from_iter(self.protections.keys().copied().filter(|_| name == c"index")) {
            let settle = |request: &mut Request<'_>| {
                request.settle_removals();
                Ok(())
            };
            self.with_request(Nodes::root_of(share), thread, settle)
                .or_log("pass a change to the host");
        }
    }

    /// Brings the guest's view of the entry up to date, if it is a git config.
    pub(super) fn show_config(&self, parent: NodeId, name: &CStr) -> Result<()> {
        let is_its_name = |own: &&RefCell<Protection>| {
            own.borrow().may_be_config(OsStr::from_bytes(name.to_bytes()))
        };
        let share = self.nodes.get(parent)?.share;
        let Some(protection) = self
            .protections
            .get(&share)
            .filter(|_| !self.nodes.is_local(parent))
            .filter(is_its_name)
        else {
            return Ok(());
        };
        let is_review = self.nodes.shares[share].layer.is_some();
        protection
            .borrow_mut()
            .show_config(&self.nodes.path(parent, name)?, is_review)
            .map_err(errno)
    }

    fn is_protected_as(&self, id: NodeId, file_type: FileType) -> bool {
        let Some(protection) = self.protection(id) else { return false };
        let is_hosts_directory = |(file, status, path): &(OwnedFd, Status, std::path::PathBuf)| {
            status.kind().is_dir() && !protection.borrow().holds(path, file)
        };
        let is_directory = self.nodes.get(id).is_ok_and(|node| node.is_directory());
        let found =
            is_directory.then(|| self.nodes.locate(id).ok()).flatten().filter(is_hosts_directory);
        found.is_some_and(|(.., path)| protection.borrow_mut().kind(&path, file_type).is_some())
    }

    /// Whether the node is a protected directory of the host's. A change of its mode or times succeeds and does
    /// nothing, since `tar` and `cp -a` would fail otherwise.
    pub(super) fn is_protected_directory(&self, id: NodeId) -> bool {
        self.is_protected_as(id, FileType::Directory)
    }

    /// Whether the file's owner must keep access to it, whatever mode the guest sets. A closed directory on the way
    /// to git's settings or hooks would hide them from the rules. Such directories are found as the paths at which
    /// a symlink would be protected.
    pub(super) fn stays_open(&self, id: NodeId, status: &Status) -> bool {
        self.nodes.get(id).is_ok_and(|node| node.is_copied_up || node.is_local)
            || status.kind().is_dir() && self.is_protected_as(id, FileType::Symlink)
    }

    /// Whether the guest sees the host's edit at `path`, below the share of the node.
    pub(super) fn protected_follows_host(&self, id: NodeId, path: &Path) -> Result<bool> {
        let Some(protection) = self.protection(id) else { return Ok(true) };
        let share = self.nodes.get(id)?.share;
        protection.borrow_mut().follow_host(path, &|file| self.is_open(share, file)).map_err(errno)
    }

    /// Reloads each share's protection, and drops the `discards` from its layer of protected files. It runs before
    /// each command, and when a command has changed a layer.
    pub(super) fn tidy_protected(&mut self, discards: &Discards) {
        let mut is_view_changed = false;
        for (share, protection) in &self.protections {
            let mut protection = protection.borrow_mut();
            let Some((directory, _)) = &self.nodes.shares[*share].protected else {
                protection.reload().or_log("read the settings of protected files");
                continue;
            };
            let paths =
                discards.iter().find(|(layer, _)| layer == directory).map(|(_, paths)| &paths[..]);
            let tidied =
                protection.tidy(paths.unwrap_or_default(), &|file| self.is_open(*share, file));
            is_view_changed |= tidied.or_log("drop changes") != Some(false) || paths.is_some();
        }
        self.watch.has_lost_events |= is_view_changed;
    }
}
