//! The owners, modes and attributes that the guest sees. On the host they are only recorded.

use std::os::fd::{AsFd, OwnedFd};

use brig_base::ResultExt;
use brig_versions::attributes::{self, Owner, where_possible};
use fuse_backend_rs::api::filesystem::{Entry, ROOT_ID};
use rustix::fs::{Mode, XattrFlags};
use rustix::io::{Errno, Result};

use super::{HandleId, Tree};
use crate::host::Status;
use crate::name::Name;
use crate::nodes::NodeId;

/// Who makes a file, and with which mode.
#[derive(Clone, Copy)]
pub struct Creation {
    pub owner: Owner,
    pub mode: u32,
}

/// The mode without its set-id bits, as after a write or a `chown`. `S_ISGID` stays if the group may not execute
/// the file, since it is then no set-id bit.
pub fn without_set_id(mode: u32) -> u32 {
    mode & !libc::S_ISUID & !if mode & libc::S_IXGRP == 0 { 0 } else { libc::S_ISGID }
}

impl Tree {
    pub(super) fn owner(&self, id: NodeId, file: impl AsFd, status: &Status) -> Owner {
        if status.takes_attributes() {
            return Owner::of(file);
        }
        let place = self.nodes.get(id).ok().and_then(|node| node.places().last());
        place.map(|(parent, name)| self.entry_owner(*parent, name.to_bytes())).unwrap_or_default()
    }

    pub(super) fn entry_owner(&self, parent: NodeId, name: &[u8]) -> Owner {
        self.nodes
            .open_path(parent)
            .map(|(directory, _)| Owner::of_entry(directory, name))
            .unwrap_or_default()
    }

    /// Records on its directory the owner of a symlink, FIFO or socket, which can have no attributes itself. A
    /// failure is only logged, since the entry has already been made, moved or removed.
    pub(super) fn record_entry(&self, (parent, name): (NodeId, Name<'_>), owner: Owner) {
        let record = |(directory, _)| {
            where_possible(owner.record_entry(directory, name.as_c_str().to_bytes()))
        };
        self.nodes.open_path(parent).and_then(record).or_log("record the owner of a link");
    }

    /// Gives the node this owner and mode. The caller has prepared the change.
    pub(super) fn set_owner(
        &self,
        id: NodeId,
        path_fd: &OwnedFd,
        status: &Status,
        owner: Owner,
        mode: u32,
    ) -> Result<()> {
        let safe =
            self.nodes.share_of(id)?.safe_mode(mode, status.kind(), self.stays_open(id, status));
        // A directory keeps a set-group-id bit that the host gave it, and gains none.
        let mut host_mode = safe - (Mode::SGID - status.permissions());
        if status.takes_attributes() {
            if !where_possible(owner.showing(mode, host_mode.bits()).record(path_fd))? {
                host_mode = safe;
            }
        } else {
            for (parent, name) in self.nodes.get(id)?.places() {
                self.record_entry((*parent, Name::new(name)?), Owner::new(owner.uid, owner.gid));
            }
        }
        if host_mode == status.permissions() || status.kind().is_symlink() {
            return Ok(());
        }
        self.descriptors.chmod(path_fd, host_mode)
    }

    /// Looks up a file that the guest has just made, and records whose it is.
    pub(super) fn adopt_new(
        &mut self,
        parent: NodeId,
        name: Name<'_>,
        file: &OwnedFd,
        creation: Creation,
    ) -> Result<Entry> {
        let Creation { mut owner, mut mode } = creation;
        let status = Status::of(file)?;
        let (directory, above) = self.nodes.open_path(parent)?;
        let parents = Owner::of(directory);
        if parents.mode(above.mode()) & libc::S_ISGID != 0 {
            owner.gid = parents.gid;
            mode |= if status.kind().is_dir() { libc::S_ISGID } else { 0 };
        }
        if !status.takes_attributes() {
            self.record_entry((parent, name), owner);
            return self.adopt(parent, name, file, status);
        }
        // Only the owner's permissions that brig added are hidden from the guest. The host's default ACL may have
        // widened the group's and the others'.
        let owner = owner.showing(mode | 0o077, status.mode());
        if owner != Owner::default() {
            where_possible(owner.record(file)).or_log("record the owner of a new file");
        }
        self.adopt(parent, name, file, Status::of(file)?)
    }

    /// Clears the set-id bits of a file that is written by a user who may not keep them.
    pub fn drop_set_id(&mut self, id: NodeId, handle: HandleId) -> Result<()> {
        self.nodes.check_changeable(id)?;
        let file = self.file(id, handle)?;
        let owner = Owner::of(file);
        let status = Status::of(file)?;
        let mode = owner.mode(status.mode());
        if without_set_id(mode) == mode {
            return Ok(());
        }
        self.set_owner(
            id,
            &rustix::io::fcntl_dupfd_cloexec(file, 0)?,
            &status,
            owner,
            without_set_id(mode),
        )
    }

    /// The names of the guest's extended attributes on the node, each followed by a NUL.
    pub fn list_attributes(&self, id: NodeId) -> Result<Vec<u8>> {
        if id == ROOT_ID {
            return Ok(Vec::new());
        }
        let names = attributes::list(self.nodes.open_path_or_file(id)?.0);
        Ok(names.into_iter().flat_map(|name| name.into_iter().chain([0])).collect())
    }

    /// The value of one of the guest's extended attributes on the node.
    pub fn attribute(&self, id: NodeId, name: &[u8]) -> Result<Vec<u8>> {
        attributes::check_name(name)?;
        let (path_fd, _) = self.nodes.open_path_or_file(id)?;
        let may_widen =
            self.nodes.check_changeable(id).is_ok() && self.nodes.share_of(id)?.layer.is_none();
        let widenable: &[&OwnedFd] = if may_widen { &[&path_fd] } else { &[] };
        self.descriptors.with_owner_access(widenable, || attributes::get(&path_fd, name))
    }

    /// Sets an extended attribute, or removes it if `value` is `None`.
    pub fn set_attribute(
        &mut self,
        id: NodeId,
        name: &[u8],
        value: Option<&[u8]>,
        flags: u32,
    ) -> Result<()> {
        self.nodes.check_changeable(id)?;
        attributes::check_name(name)?;
        let flags = XattrFlags::from_bits(flags).ok_or(Errno::INVAL)?;
        if self.is_protected_directory(id) {
            return Ok(());
        }
        self.prepare_change(id)?;
        attributes::set(self.nodes.open_path_or_file(id)?.0, name, value, flags)
    }
}
