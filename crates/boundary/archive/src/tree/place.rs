//! Opens a path that the user typed, through no link but the system's.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Stat};

use super::at;

/// The flags for opening a directory only to pass through it, which needs no right to list it.
#[cfg(target_os = "linux")]
const SEARCH: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const SEARCH: OFlags = OFlags::RDONLY;

/// Opens `name` in `directory`, and does not follow it if it is a link.
pub fn open(directory: impl AsFd, name: &OsStr, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat(directory, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// Opens the subdirectory `name`, to pass through it. A link is refused.
pub fn enter(directory: impl AsFd, name: &OsStr) -> rustix::io::Result<OwnedFd> {
    open(directory, name, SEARCH | OFlags::DIRECTORY)
}

pub fn status(directory: impl AsFd, name: &OsStr) -> rustix::io::Result<(FileType, Stat)> {
    let status = rustix::fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?;
    Ok((FileType::from_raw_mode(status.st_mode), status))
}

/// Whether no guest can have made or moved a link, as with `/home` on some distributions.
fn is_system_link(directory: &OwnedFd, link: &Stat) -> io::Result<bool> {
    let holder = rustix::fs::fstat(directory)?;
    let is_closed = holder.st_uid == 0 && holder.st_mode & 0o022 == 0;
    Ok(is_closed && link.st_uid == 0 && !rustix::process::geteuid().is_root())
}

/// Opens the directory that holds `path`, and returns it with the last name. That entry need not exist, but must not be
/// a link.
pub fn find(path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    let mut directory = enter(CWD, ".".as_ref())?;
    let mut walked = PathBuf::new();
    let mut names = path.iter().peekable();
    while let Some(name) = names.next() {
        walked.push(name);
        if let Ok((FileType::Symlink, link)) = status(&directory, name) {
            if names.peek().is_some() && is_system_link(&directory, &link)? {
                let flags = SEARCH | OFlags::DIRECTORY | OFlags::CLOEXEC;
                directory = rustix::fs::openat(&directory, name, flags, Mode::empty())
                    .map_err(at(&walked))?;
                continue;
            }
            let target = rustix::fs::readlinkat(&directory, name, Vec::new())?;
            return Err(io::Error::other(format!(
                "{} is a link to {target:?}, and a guest may have made it; name the real path",
                walked.display()
            )));
        } else if names.peek().is_none() {
            return Ok((directory, name));
        }
        directory = enter(&directory, name).map_err(at(&walked))?;
    }
    Err(io::Error::other("the path is empty"))
}
