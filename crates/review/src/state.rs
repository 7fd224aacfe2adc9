//! What is at a path, as far as a patch can tell.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use brig_unix::descriptors::{path_of, pin_beneath};
use rustix::fs::FileType;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// A link to this, in a layer, says that the guest removed what lies below.
pub const WHITEOUT: &[u8] = b"/.brig/whiteout";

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

/// Nothing where the path leads nowhere.
pub fn find(directory: impl AsFd, path: &Path) -> io::Result<Option<OwnedFd>> {
    match pin_beneath(directory, path) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        found => Ok(Some(found?)),
    }
}

pub fn kind(pinned: &OwnedFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(pinned)?.st_mode))
}

pub fn is_whiteout(pinned: &OwnedFd) -> bool {
    rustix::fs::readlinkat(pinned, c"", Vec::new())
        .is_ok_and(|target| target.as_bytes() == WHITEOUT)
}

pub fn reopen(pinned: &OwnedFd) -> io::Result<File> {
    File::open(path_of(pinned))
}

impl State {
    pub fn of(pinned: Option<&OwnedFd>) -> io::Result<State> {
        State::copying(pinned, &mut io::sink())
    }

    /// Also writes out the very bytes that it describes: a file's, or a link's target.
    pub fn copying(pinned: Option<&OwnedFd>, to: &mut dyn Write) -> io::Result<State> {
        let Some(pinned) = pinned else { return Ok(State::Absent) };
        let mut digest = |from: &mut dyn Read| -> io::Result<[u8; 32]> {
            let (mut hash, mut buffer) = (Sha256::new(), vec![0; 64 << 10]);
            while let count @ 1.. = from.read(&mut buffer)? {
                hash.update(&buffer[..count]);
                to.write_all(&buffer[..count])?;
            }
            Ok(hash.finalize().into())
        };
        Ok(match kind(pinned)? {
            FileType::Directory => State::Directory,
            FileType::RegularFile => State::File {
                digest: digest(&mut reopen(pinned)?)?,
                is_executable: rustix::fs::fstat(pinned)?.st_mode & 0o100 != 0,
            },
            FileType::Symlink => State::Link {
                digest: digest(&mut rustix::fs::readlinkat(pinned, c"", Vec::new())?.as_bytes())?,
            },
            _ => State::Special,
        })
    }

    /// As git writes it. Nothing for what git does not track.
    pub fn mode(self) -> Option<&'static str> {
        match self {
            State::File { is_executable, .. } => {
                Some(if is_executable { "100755" } else { "100644" })
            }
            State::Link { .. } => Some("120000"),
            _ => None,
        }
    }

    pub(crate) fn tracked(self) -> State {
        if self.mode().is_some() { self } else { State::Absent }
    }
}
