//! One host directory or file that the guest may see, and the rules that go with it.

use std::collections::HashSet;
use std::ffi::CString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::{Errno, Result};

use crate::ShareSpec;
use crate::host::{self, Inode, Status};

pub struct Share {
    pub name: CString,
    pub base: OwnedFd,
    pub writable: bool,
    member: Option<PathBuf>,
    device: u64,
    /// By inode, so that they stay hidden when a parent is renamed.
    hidden: HashSet<Inode>,
    /// What leads to a hidden directory. Moving it aside would let the guest plant its own there.
    anchored: HashSet<Inode>,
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
        let (mut hidden, mut anchored) = (HashSet::new(), HashSet::new());
        for path in &spec.hidden {
            let Ok(real) = path.canonicalize() else { continue };
            hidden.extend(inode_of(&real));
            anchored.extend(path.ancestors().chain(real.ancestors()).filter_map(inode_of));
        }
        Ok(Share {
            name: CString::new(spec.name.as_str())?,
            device: Status::of(&base)?.inode().0,
            base,
            writable: spec.writable,
            member: spec.member.clone(),
            hidden,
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

    /// Whether the file may be removed, renamed or replaced.
    pub fn check_movable(&self, status: &Status) -> Result<()> {
        if self.anchored.contains(&status.inode()) { Err(Errno::BUSY) } else { Ok(()) }
    }

    /// How long the guest may trust a name or attributes. An open is checked whatever this says.
    pub fn lease(&self) -> Duration {
        Duration::from_secs(if self.writable { 1 } else { 3600 })
    }

    /// The inode number that the guest sees. A share can span filesystems, whose numbers collide.
    pub fn guest_inode(&self, (device, inode): Inode) -> u64 {
        inode ^ ((device ^ self.device) << 44)
    }
}

fn inode_of(path: &Path) -> Option<Inode> {
    path.symlink_metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}
