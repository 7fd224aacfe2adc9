//! Operations on one host file, through its path descriptor.

use std::ffi::CStr;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Statx, StatxFlags, Timestamps};
use rustix::io::{Errno, Result};

/// A file's device and inode number.
pub type Inode = (u64, u64);

/// Identifies a file. Its time of birth tells it from a later file that was given the same inode number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Identity {
    inode: Inode,
    born: (i64, u32),
    format: u16,
    /// A hash of the file's parent and name, if each of its names has a node of its own. Otherwise it is 0.
    place: u64,
}

impl Identity {
    /// The identity of this file under one name. In a layer each name of a host's file is a node, since a write
    /// copies up only that name. A directory is known by its name alone, since it may be the host's, the guest's,
    /// or both.
    pub fn in_layer(self, parent: u64, name: &CStr) -> Identity {
        let place = BuildHasherDefault::<DefaultHasher>::new().hash_one((parent, name));
        Identity { place, ..self }.without_directorys_inode()
    }

    fn without_directorys_inode(self) -> Identity {
        if self.place != 0 && self.format() == libc::S_IFDIR {
            Identity { inode: (0, 0), born: (0, 0), ..self }
        } else {
            self
        }
    }

    /// Whether `status` describes the file that has this identity.
    pub fn is_of(&self, status: &Status) -> bool {
        Identity { place: self.place, ..status.identity() }.without_directorys_inode() == *self
    }

    /// A fixed inode number for a directory in a layer. Programs that walk a tree count on its not
    /// changing.
    pub fn stable_inode(&self) -> Option<u64> {
        (self.place != 0 && self.format() == libc::S_IFDIR).then_some(self.place >> 12)
    }

    /// The file's type, as the `S_IFMT` bits of a mode.
    pub fn format(&self) -> u32 {
        self.format.into()
    }
}

/// A file's inode, size and change time, which differ whenever its content has changed.
#[derive(Clone, Copy, PartialEq)]
pub struct Version {
    inode: Inode,
    size: u64,
    changed: (i64, u32),
}

/// A host file's metadata, read without following a symlink.
#[derive(Clone, Copy)]
pub struct Status(pub Statx);

impl Status {
    pub fn of(file: impl AsFd) -> Result<Status> {
        Status::at(file, c"")
    }

    pub fn at(directory: impl AsFd, name: &CStr) -> Result<Status> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
        rustix::fs::statx(directory, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)
            .map(Status)
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.0.stx_mode.into())
    }

    pub fn permissions(&self) -> Mode {
        Mode::from_raw_mode(self.0.stx_mode.into())
    }

    pub fn mode(&self) -> u32 {
        self.0.stx_mode.into()
    }

    /// Whether every user of the host may read the file, and also enter it if it is a directory.
    pub fn is_public(&self) -> bool {
        self.permissions().contains(if self.kind().is_dir() {
            Mode::ROTH | Mode::XOTH
        } else {
            Mode::ROTH
        })
    }

    /// Whether Linux lets this type of file have `user.*` attributes.
    pub fn takes_attributes(&self) -> bool {
        self.kind().is_file() || self.kind().is_dir()
    }

    pub fn inode(&self) -> Inode {
        (rustix::fs::makedev(self.0.stx_dev_major, self.0.stx_dev_minor), self.0.stx_ino)
    }

    pub fn identity(&self) -> Identity {
        let born = (self.0.stx_btime.tv_sec, self.0.stx_btime.tv_nsec);
        Identity {
            inode: self.inode(),
            born,
            format: self.0.stx_mode & libc::S_IFMT as u16,
            place: 0,
        }
    }

    pub fn version(&self) -> Version {
        let changed = (self.0.stx_ctime.tv_sec, self.0.stx_ctime.tv_nsec);
        Version { inode: self.inode(), size: self.0.stx_size, changed }
    }
}

/// The error's number, or `EIO` if it has none.
pub fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

/// The directory `/proc/self/fd`. Its entries lead to the very file that a descriptor holds, so they serve for the
/// system calls that take no path descriptor.
pub struct ProcFds(OwnedFd);

impl ProcFds {
    pub fn open() -> Result<ProcFds> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        rustix::fs::open("/proc/self/fd", flags, Mode::empty()).map(ProcFds)
    }

    /// Opens the file behind a path descriptor with `flags`, for reading or writing.
    pub fn reopen(&self, path_fd: &OwnedFd, flags: OFlags) -> Result<OwnedFd> {
        rustix::fs::openat(&self.0, entry(path_fd), flags | OFlags::CLOEXEC, Mode::empty())
    }

    pub fn chmod(&self, path_fd: &OwnedFd, mode: Mode) -> Result<()> {
        rustix::fs::chmodat(&self.0, entry(path_fd), mode, AtFlags::empty())
    }

    pub fn set_times(&self, path_fd: &OwnedFd, times: &Timestamps) -> Result<()> {
        rustix::fs::utimensat(&self.0, entry(path_fd), times, AtFlags::empty())
    }

    pub fn link(&self, path_fd: &OwnedFd, directory: &OwnedFd, name: &CStr) -> Result<()> {
        rustix::fs::linkat(&self.0, entry(path_fd), directory, name, AtFlags::SYMLINK_FOLLOW)
    }

    /// Runs `action`. If that fails with `EACCES`, runs it again with the owner's permissions added to `files` for
    /// the moment. The guest's root expects modes not to bind it, and could `chmod` the files anyway.
    pub fn with_owner_access<T>(
        &self,
        files: &[&OwnedFd],
        action: impl Fn() -> Result<T>,
    ) -> Result<T> {
        match action() {
            Err(Errno::ACCESS) => {}
            result => return result,
        }
        let mut widened = Vec::new();
        for file in files {
            let status = Status::of(file)?;
            let rights = if status.kind().is_dir() { Mode::RWXU } else { Mode::RUSR | Mode::WUSR };
            let mode = status.permissions();
            if !mode.contains(rights) && self.chmod(file, mode | rights).is_ok() {
                widened.push((file, mode));
            }
        }
        let result = action();
        for (file, mode) in widened {
            self.chmod(file, mode)?;
        }
        result
    }
}

fn entry(descriptor: &OwnedFd) -> String {
    descriptor.as_raw_fd().to_string()
}
