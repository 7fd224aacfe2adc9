//! One host directory or file that the guest may see, and the rules that go with it.

use std::collections::HashSet;
use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::io::{Errno, Result};

use crate::ShareSpec;
use crate::host::{self, Inode, Status};

pub struct Share {
    pub name: CString,
    pub base: OwnedFd,
    pub writable: bool,
    pub is_fixed: bool,
    member: Option<PathBuf>,
    device: u64,
    /// By inode, so that they stay hidden when the host renames a parent.
    hidden: HashSet<Inode>,
    /// By path below the share too, so that the guest cannot make one that is absent.
    reserved: Vec<PathBuf>,
    /// What leads to a hidden directory. Moving it aside would let the guest plant its own there.
    anchored: HashSet<Inode>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Free,
    /// On the way to something hidden. The guest may make it, but only as an empty directory.
    Anchor,
    Hidden,
}

impl Share {
    pub fn open(spec: &ShareSpec) -> io::Result<Share> {
        let base = host::pin_absolute(&spec.path).map_err(|error| {
            let cause = match error {
                Errno::LOOP => "it is behind a symlink".to_owned(),
                other => other.to_string(),
            };
            io::Error::other(format!("cannot share {}: {cause}", spec.path.display()))
        })?;
        let top: PathBuf = [&spec.path].into_iter().chain(&spec.member).collect();
        let (mut hidden, mut reserved, mut anchored) = (HashSet::new(), Vec::new(), HashSet::new());
        for path in &spec.hidden {
            let real = path.canonicalize();
            let spellings = || [path].into_iter().chain(&real);
            let below = spellings().filter_map(|path| path.strip_prefix(&top).ok());
            reserved.extend(below.filter(|path| path.file_name().is_some()).map(Path::to_owned));
            hidden.extend(real.iter().filter_map(|real| inode_of(real)));
            anchored.extend(spellings().flat_map(|path| path.ancestors()).filter_map(inode_of));
        }
        Ok(Share {
            name: CString::new(spec.name.as_str())?,
            device: Status::of(&base)?.inode().0,
            base,
            writable: spec.writable,
            is_fixed: spec.is_fixed,
            member: spec.member.clone(),
            hidden,
            reserved,
            anchored,
        })
    }

    pub fn pin_root(&self) -> Result<OwnedFd> {
        match &self.member {
            Some(member) => host::pin_beneath(&self.base, member.as_os_str().as_bytes()),
            None => rustix::io::fcntl_dupfd_cloexec(&self.base, 0),
        }
    }

    pub fn check_writable(&self) -> Result<()> {
        if self.writable { Ok(()) } else { Err(Errno::ROFS) }
    }

    pub fn hides(&self, status: &Status) -> bool {
        self.hidden.contains(&status.inode())
    }

    /// `path` gives the entry's path below the share. It is asked only when the name could matter.
    pub fn standing(
        &self,
        name: &CStr,
        path: impl FnOnce() -> Result<PathBuf>,
    ) -> Result<Standing> {
        let name = OsStr::from_bytes(name.to_bytes());
        if !self.reserved.iter().flatten().any(|part| part == name) {
            return Ok(Standing::Free);
        }
        let path = path()?;
        Ok(if self.reserved.iter().any(|reserved| path.starts_with(reserved)) {
            Standing::Hidden
        } else if self.reserved.iter().any(|reserved| reserved.starts_with(&path)) {
            Standing::Anchor
        } else {
            Standing::Free
        })
    }

    /// Whether the file may be removed, renamed or replaced, or have its mode changed.
    pub fn check_movable(&self, status: &Status) -> Result<()> {
        if self.anchored.contains(&status.inode()) { Err(Errno::BUSY) } else { Ok(()) }
    }

    pub fn is_member(&self) -> bool {
        self.member.is_some()
    }

    /// The inode number that the guest sees. A share can span filesystems, whose numbers collide.
    pub fn guest_inode(&self, (device, inode): Inode) -> u64 {
        inode ^ ((device ^ self.device) << 44)
    }
}

fn inode_of(path: &Path) -> Option<Inode> {
    path.symlink_metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}
