//! What is at a path, as far as a patch can tell.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use brig_unix::descriptors::{open_path_beneath, path_of};
use rustix::fs::{FileType, Mode};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::digest;

/// The type of what is at a path, with the digest of a file's bytes or a link's target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum State {
    #[default]
    Absent,
    Directory,
    File {
        digest: [u8; 32],
        is_executable: bool,
    },
    Link {
        digest: [u8; 32],
    },
    /// A FIFO, socket or device.
    Special,
}

/// Opens a path descriptor for `path`, following no link. Returns `None` if the path leads nowhere.
pub fn find(directory: impl AsFd, path: &Path) -> io::Result<Option<OwnedFd>> {
    match open_path_beneath(directory, path) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        found => Ok(Some(found?)),
    }
}

pub fn kind(path_fd: &OwnedFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(path_fd)?.st_mode))
}

/// Opens for reading the file that a path descriptor holds.
pub fn reopen(path_fd: &OwnedFd) -> io::Result<File> {
    File::open(path_of(path_fd))
}

/// Opens a file for reading, also one whose mode closes it to its owner, as the guest's root can.
pub fn open_as_owner(path_fd: &OwnedFd) -> io::Result<File> {
    let path = path_of(path_fd);
    match File::open(&path) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let mode = Mode::from_raw_mode(rustix::fs::fstat(path_fd)?.st_mode);
            rustix::fs::chmod(&path, mode | Mode::RUSR).map_err(|_| error)?;
            let opened = File::open(&path);
            rustix::fs::chmod(&path, mode).map_err(Into::into).and(opened)
        }
        opened => opened,
    }
}

impl State {
    /// Describes what a path descriptor holds, which reads all of a file. `None` gives `Absent`.
    pub fn of(path_fd: Option<&OwnedFd>) -> io::Result<State> {
        State::copying(path_fd, None)
    }

    /// As [`State::of`], and also fills the empty file `copy` with the very bytes that it describes: a
    /// file's, or a link's target.
    pub fn copying(path_fd: Option<&OwnedFd>, copy: Option<&File>) -> io::Result<State> {
        let Some(path_fd) = path_fd else { return Ok(State::Absent) };
        Ok(match kind(path_fd)? {
            FileType::Directory => State::Directory,
            FileType::RegularFile => State::File {
                digest: digest::of_file(&reopen(path_fd)?, copy)?,
                is_executable: rustix::fs::fstat(path_fd)?.st_mode & 0o100 != 0,
            },
            FileType::Symlink => {
                let target = rustix::fs::readlinkat(path_fd, c"", Vec::new())?;
                copy.map_or(Ok(()), |mut copy| copy.write_all(target.as_bytes()))?;
                State::Link { digest: Sha256::digest(target.as_bytes()).into() }
            }
            _ => State::Special,
        })
    }

    /// The mode as git writes it, or `None` for what git does not track.
    pub fn mode(self) -> Option<&'static str> {
        match self {
            State::File { is_executable, .. } => {
                Some(if is_executable { "100755" } else { "100644" })
            }
            State::Link { .. } => Some("120000"),
            _ => None,
        }
    }

    /// The digest of a file's bytes or a link's target.
    pub fn digest(self) -> Option<[u8; 32]> {
        match self {
            State::File { digest, .. } | State::Link { digest } => Some(digest),
            _ => None,
        }
    }

    pub fn is_file(self) -> bool {
        matches!(self, State::File { .. })
    }

    /// This state if it is a file or a link, which git can track, and else `Absent`.
    pub fn tracked(self) -> State {
        if self.mode().is_some() { self } else { State::Absent }
    }
}
