//! Only Linux can open a path through no symlink. Elsewhere that is refused, and no runtime offers
//! the reviews that need it.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::io::{Errno, Result};

/// Always fails, since this system cannot open a path through no symlink.
pub fn open_path_beneath(_: impl AsFd, _: &Path) -> Result<OwnedFd> {
    Err(Errno::NOSYS)
}

/// Always fails, as [`open_path_beneath`] does.
pub fn open_path_absolute(_: &Path) -> Result<OwnedFd> {
    Err(Errno::NOSYS)
}

/// A short path to the file that a descriptor holds.
pub fn path_of(held: impl AsFd) -> String {
    format!("/dev/fd/{}", held.as_fd().as_raw_fd())
}
