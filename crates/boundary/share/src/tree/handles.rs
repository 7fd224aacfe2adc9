//! The files and directories that the guest has open.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use fuse_backend_rs::api::filesystem::{Entry, OpenOptions};
use rustix::fs::{FileType, OFlags};
use rustix::io::{Errno, Result};

use super::{Creation, HandleId, Requester, Route, Tree};
use crate::host::Status;
use crate::listing::{Listing, Snapshot};
use crate::name::Name;
use crate::nodes::NodeId;
use crate::replies::NO_FLUSH;

/// The guest's open flags that are passed on to the host. O_APPEND is not, since the guest sends its own offsets,
/// and it is applied per write. For O_SYNC the guest's kernel sends a sync after each write, which holds no lock
/// here.
const OPEN_FLAGS: OFlags = OFlags::ACCMODE.union(OFlags::TRUNC);

impl Tree {
    /// Opens a regular file for the guest. If the file has changed since the guest was told its size, the first
    /// attempt fails with ESTALE, so that the guest looks it up again.
    pub fn open(&mut self, id: NodeId, thread: i32, flags: u32) -> Result<(HandleId, OpenOptions)> {
        self.check_room()?;
        let flags = OFlags::from_bits_retain(flags) & OPEN_FLAGS;
        if let Some((parent, name)) = self.nodes.get(id)?.places().last() {
            self.show_config(*parent, name)?;
        }
        is_writing(flags)
            .then(|| self.prepare_edit(id, Requester { thread, handle: None }))
            .transpose()?;
        let retry = self.retries.take(thread).filter(|retry| retry.node == id);
        // On the retry the path has been looked up again, so a nameless file is really meant:
        // it is being opened through /proc/self/fd.
        let found = if retry.is_some() {
            self.nodes.open_path_or_file(id)
        } else {
            self.nodes.open_path(id)
        };
        let reported = self.nodes.get(id)?.reported;
        let outdated =
            found.as_ref().map_or(true, |(_, status)| reported != Some(status.version()));
        if outdated && retry.is_none() {
            // The guest would read the new bytes up to the old size. Make it look again.
            return Err(Errno::STALE);
        }
        let (mut path_fd, mut status) = found?;
        if !flags.contains(OFlags::TRUNC) {
            self.note_read(id);
        }
        if is_writing(flags) {
            self.prepare_overwrite(id)?;
            (path_fd, status) = self.nodes.open_path_or_file(id)?;
        }
        let file = self.reopen(id, &path_fd, &status, flags)?;
        let version = Some(Status::of(&file)?.version());
        let node = self.nodes.get_mut(id)?;
        let mut options = NO_FLUSH;
        options.set(OpenOptions::KEEP_CACHE, node.cached == version);
        node.cached = version;
        Ok((self.add_handle(id, file)?, options))
    }

    /// Creates a regular file and opens it.
    pub fn create(
        &mut self,
        (parent, name): (NodeId, Name<'_>),
        route: Route,
        creation: Creation,
        flags: u32,
    ) -> Result<(Entry, HandleId)> {
        self.check_room()?;
        let asked = OFlags::from_bits_retain(flags);
        let share = self.nodes.share_of(parent)?;
        let exclusive = asked & OPEN_FLAGS | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = share.safe_mode(creation.mode, FileType::RegularFile, route != Route::Usual);
        let open =
            |directory: &OwnedFd, name: &CStr| rustix::fs::openat(directory, name, exclusive, mode);
        let opened = match route {
            Route::Local(kind) => self
                .place_locally((parent, name), (kind, false), open)
                .and_then(|file| file.ok_or(Errno::EXIST)),
            _ => self.place((parent, name), route, false, open),
        };
        let file = match opened {
            // The host has created the file meanwhile. The guest's kernel will look again, and open that one.
            Err(Errno::EXIST) if !asked.contains(OFlags::EXCL) => return Err(Errno::STALE),
            created => created?,
        };
        let entry = self.adopt_new(parent, name, &file, creation)?;
        let handle = self.add_handle(entry.inode, file)?;
        self.note_made(entry.inode, route).map(|()| (entry, handle))
    }

    pub fn open_directory(&mut self, id: NodeId) -> Result<(HandleId, OpenOptions)> {
        self.check_room()?;
        self.prepare_stores(id);
        let (path_fd, status) = self.nodes.open_path(id)?;
        let directory = self.descriptors.reopen(&path_fd, OFlags::RDONLY | OFlags::DIRECTORY)?;
        let mut options = OpenOptions::empty();
        let share = self.nodes.share_of(id)?;
        if share.differs_in(&self.nodes.path_of(id)?) {
            self.nodes.get_mut(id)?.cached = None;
        } else if self.watch.sees_all_in(id) && share.is_watchable() || share.is_fixed {
            let is_unchanged =
                self.nodes.get_mut(id)?.cached.replace(status.version()) == Some(status.version());
            options = OpenOptions::CACHE_DIR;
            options.set(OpenOptions::KEEP_CACHE, is_unchanged);
        }
        Ok((self.add_handle(id, directory)?, options))
    }

    /// Reads a batch of an open directory's entries, from `offset` on. A directory that is made of several is
    /// listed whole at offset 0, and later batches come from that copy.
    pub fn list(
        &mut self,
        id: NodeId,
        handle: HandleId,
        offset: u64,
        size: u32,
    ) -> io::Result<Listing> {
        let directory = self.shared_file(id, handle)?;
        let share = self.nodes.share_of(id)?;
        let differs = match offset {
            0 => self
                .nodes
                .path_of(id)
                .is_ok_and(|path| share.differs_in(&path) || share.table_differs_in(&path)),
            _ => self.snapshots.contains_key(&handle),
        };
        if !share.is_composed() && !differs {
            self.snapshots.remove(&handle);
            return Listing::read(&self.nodes, id, &directory, offset, size);
        } else if offset == 0 || !self.snapshots.contains_key(&handle) {
            self.snapshots.remove(&handle);
            // Only the other open directories count against the quota, so that one of any size can be listed.
            if self.snapshots.values().map(Snapshot::count).sum::<usize>() >= self.quota.listed {
                return Err(Errno::NFILE.into());
            }
            self.snapshots.insert(handle, Snapshot::take(&self.nodes, id)?);
        }
        Ok(self.snapshots[&handle].batch(offset, size))
    }

    /// The open file behind a handle. Fails with `EBADF` unless the handle is the node's.
    pub fn file(&self, id: NodeId, handle: HandleId) -> Result<&File> {
        self.open_file(id, handle).map(|file| &**file)
    }

    /// As [`Tree::file`], for I/O that is done without the tree's lock.
    pub fn shared_file(&self, id: NodeId, handle: HandleId) -> Result<Arc<File>> {
        self.open_file(id, handle).cloned()
    }

    fn open_file(&self, id: NodeId, handle: HandleId) -> Result<&Arc<File>> {
        let open = self.handles.get(&handle).filter(|(owner, _)| *owner == id);
        open.map(|(_, file)| file).ok_or(Errno::BADF)
    }

    /// Runs the guest's write on an open file. What the guest has cached of the file stays valid, since the change
    /// is its own.
    pub fn write<T, E: From<Errno>>(
        &mut self,
        id: NodeId,
        handle: HandleId,
        write: impl FnOnce(&File) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        self.nodes.check_changeable(id)?;
        let file = self.file(id, handle)?;
        let before = Some(Status::of(file)?.version());
        let written = write(file)?;
        let after = Some(Status::of(file)?.version());
        let node = self.nodes.get_mut(id)?;
        for known in [&mut node.reported, &mut node.cached] {
            if *known == before {
                *known = after;
            }
        }
        Ok(written)
    }

    /// Closes a handle, without telling the history's recorder. [`Tree::release_file`] does both.
    pub fn release(&mut self, handle: HandleId) {
        self.handles.remove(&handle);
        self.snapshots.remove(&handle);
    }

    /// Reopens each of the node's handles on the file `to`, in place of the file that it has open.
    pub(super) fn move_handles(&mut self, id: NodeId, to: &OwnedFd) -> Result<()> {
        let node = self.nodes.get_mut(id)?;
        for (_, file) in self.handles.values_mut().filter(|(owner, _)| *owner == id) {
            let flags = rustix::fs::fcntl_getfl(&**file)? & OFlags::ACCMODE;
            let reopened =
                self.descriptors.with_owner_access(&[to], || self.descriptors.reopen(to, flags))?;
            *file = Arc::new(File::from(reopened));
            node.note_open(file);
        }
        Ok(())
    }

    pub(super) fn is_being_written(&self, id: NodeId) -> bool {
        let is_writer = |file: &File| rustix::fs::fcntl_getfl(file).is_ok_and(is_writing);
        self.nodes.get(id).is_ok_and(|node| node.open_files().any(|file| is_writer(&file)))
    }

    /// Checks the quota of handles. It is checked first, since an open may create or truncate.
    fn check_room(&self) -> Result<()> {
        if self.handles.len() < self.quota.open { Ok(()) } else { Err(Errno::NFILE) }
    }

    fn add_handle(&mut self, id: NodeId, file: OwnedFd) -> Result<HandleId> {
        let file = Arc::new(File::from(file));
        self.nodes.get_mut(id)?.note_open(&file);
        self.next_handle += 1;
        self.handles.insert(self.next_handle, (id, file));
        Ok(self.next_handle)
    }

    pub(super) fn reopen(
        &self,
        id: NodeId,
        path_fd: &OwnedFd,
        status: &Status,
        flags: OFlags,
    ) -> Result<OwnedFd> {
        // The guest's kernel serves its own FIFOs and devices. Opening one here would reach the host's.
        if !status.kind().is_file() {
            return Err(Errno::PERM);
        }
        let share = self.nodes.share_of(id)?;
        if is_writing(flags) {
            share.check_writable()?;
        }
        let may_widen =
            self.nodes.check_changeable(id).is_ok() && (share.layer.is_none() || is_writing(flags));
        let widenable: &[&OwnedFd] = if may_widen { &[path_fd] } else { &[] };
        self.descriptors.with_owner_access(widenable, || self.descriptors.reopen(path_fd, flags))
    }
}

fn is_writing(flags: OFlags) -> bool {
    flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC)
}
