//! What was at a path at some time.

use std::io::Result;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, SystemTime};

use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};

use crate::attributes::{self, Attributes};
use crate::state::State;

/// Stands for the digest of a file that was not read.
const UNREAD: [u8; 32] = [0; 32];

/// A file's metadata, which tells without reading it that it has not changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    /// The `st_mode`, which includes the file's type.
    pub mode: u32,
    /// The mtime, in seconds and nanoseconds.
    pub modified: (i64, u32),
    /// The ctime, in seconds and nanoseconds.
    pub changed: (i64, u32),
}

impl Stamp {
    pub fn of(file: impl AsFd) -> Result<Stamp> {
        Ok(Stamp::from(&rustix::fs::fstat(file)?))
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode as _)
    }

    /// Whether it is the same file, and has not been written. It may have been moved or linked.
    pub fn has_data_of(&self, other: &Stamp) -> bool {
        (self.inode, self.size, self.modified) == (other.inode, other.size, other.modified)
    }

    pub fn modified_time(&self) -> SystemTime {
        time(self.modified)
    }

    pub fn changed_time(&self) -> SystemTime {
        time(self.changed)
    }
}

fn time((seconds, nanoseconds): (i64, u32)) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(seconds.clamp(0, 1 << 40) as u64, nanoseconds)
}

impl From<&Stat> for Stamp {
    // The fields' types differ between systems.
    #[allow(clippy::unnecessary_cast)]
    fn from(status: &Stat) -> Stamp {
        Stamp {
            inode: status.st_ino,
            size: status.st_size as u64,
            mode: status.st_mode as u32,
            modified: (status.st_mtime as i64, status.st_mtime_nsec as u32),
            changed: (status.st_ctime as i64, status.st_ctime_nsec as u32),
        }
    }
}

/// What was at a path at some time: its type and digest, its metadata, and the guest's attributes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub state: State,
    pub stamp: Stamp,
    pub attributes: Attributes,
}

impl Version {
    /// Describes what a path descriptor holds, which reads all of a file. `None` gives an absent version.
    pub fn of(path_fd: Option<&OwnedFd>) -> Result<Version> {
        // The stamp is taken before the file is read, so that a write meanwhile leaves it out of date.
        let unread = Version::unread(path_fd)?;
        Ok(Version { state: State::of(path_fd)?, ..unread })
    }

    /// As [`Version::of`], but a regular file is known by its stamp alone.
    pub fn unread(path_fd: Option<&OwnedFd>) -> Result<Version> {
        let Some(path_fd) = path_fd else { return Ok(Version::default()) };
        let stamp = Stamp::of(path_fd)?;
        let attributes = match stamp.kind() {
            FileType::RegularFile | FileType::Directory => attributes::all(path_fd),
            _ => Attributes::new(),
        };
        Ok(match stamp.kind() {
            FileType::RegularFile => Version { attributes, ..Version::stamped(stamp) },
            _ => Version { state: State::of(Some(path_fd))?, stamp, attributes },
        })
    }

    /// A regular file that is known by its stamp alone. With the default stamp, it matches no file that exists.
    pub fn stamped(stamp: Stamp) -> Version {
        let state = State::File { digest: UNREAD, is_executable: stamp.mode & 0o100 != 0 };
        Version { state, stamp, attributes: Attributes::new() }
    }

    /// A version of which only the state was recorded. It gets the usual permissions.
    pub fn of_state(state: State) -> Version {
        let mode = match state {
            State::File { is_executable: true, .. } | State::Directory => 0o755,
            _ => 0o644,
        };
        Version { state, ..Version::default() }.with_permissions(mode)
    }

    pub fn is_absent(&self) -> bool {
        self.state == State::Absent
    }

    /// Whether it is a regular file that is known by its stamp alone, and has no real digest.
    pub fn is_unread(&self) -> bool {
        self.state.digest() == Some(UNREAD)
    }

    /// The permission bits and the sticky bit. The set-id bits are left out, since the guest may have
    /// had a hand in the record.
    pub fn permissions(&self) -> u32 {
        self.stamp.mode & 0o1777
    }

    pub fn with_permissions(mut self, mode: u32) -> Version {
        if let State::File { is_executable, .. } = &mut self.state {
            *is_executable = mode & 0o100 != 0;
        }
        self.stamp.mode = self.stamp.mode & !0o7777 | mode & 0o1777;
        self
    }

    /// Sets the digest of a regular file whose bytes have been read since it was described.
    pub fn with_digest(mut self, read: [u8; 32]) -> Version {
        if let State::File { digest, .. } = &mut self.state {
            *digest = read;
        }
        self
    }

    /// Gives an unread regular file the digest of `other`, whose bytes it is known to hold.
    pub fn with_digest_of(self, other: &Version) -> Version {
        match other.state {
            State::File { digest, .. } if self.is_unread() => self.with_digest(digest),
            _ => self,
        }
    }

    /// Whether both are of one type and hold the same bytes.
    pub fn has_data_of(&self, other: &Version) -> bool {
        match (self.state, other.state) {
            (State::File { .. }, State::File { .. }) if self.is_unread() || other.is_unread() => {
                self.stamp.inode != 0 && self.stamp.has_data_of(&other.stamp)
            }
            (State::File { digest, .. }, State::File { digest: others, .. }) => digest == others,
            (one, other) => one == other,
        }
    }

    /// Whether both hold the same data, and have the same permissions, owners and attributes.
    pub fn is_like(&self, other: &Version) -> bool {
        let has_mode = self.state.is_file() || self.state == State::Directory;
        self.has_data_of(other)
            && (!has_mode
                || (self.permissions(), &self.attributes)
                    == (other.permissions(), &other.attributes))
    }
}
