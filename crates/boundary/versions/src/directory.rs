//! Listing and making directories through descriptors, so that no link is followed.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{ErrorKind, Result};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use brig_unix::descriptors::{open_path_beneath, path_of};
use brig_unix::tree::Listing;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::state::{find, kind};

/// A directory's entries: each name with its type.
pub type Listed = BTreeMap<OsString, FileType>;

pub fn list(path_fd: &OwnedFd) -> Result<Listed> {
    let mut listed = Listed::new();
    for entry in Dir::new(rustix::fs::openat(
        path_fd,
        ".",
        OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
    )?)? {
        let entry = entry?;
        let kind = match entry.file_type() {
            FileType::Unknown => FileType::from_raw_mode(
                rustix::fs::statat(path_fd, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW)?.st_mode,
            ),
            known => known,
        };
        listed.insert(OsString::from_vec(entry.file_name().to_bytes().into()), kind);
    }
    listed.retain(|name, _| name != "." && name != "..");
    Ok(listed)
}

/// Lists the directory at `path` below `top`. The list is empty if no directory is there.
pub fn list_at(top: &OwnedFd, path: &Path) -> Result<Listed> {
    match find(top, path)? {
        Some(found) if kind(&found)?.is_dir() => list(&found),
        _ => Ok(Listed::new()),
    }
}

/// A path's parent and last name.
pub fn split(path: &Path) -> Result<(&Path, &OsStr)> {
    Ok(path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?)
}

/// Opens a path descriptor for the directory at `path`, after making it and its parents where they are missing.
pub fn make_all(top: &OwnedFd, path: &Path, mode: Mode) -> Result<OwnedFd> {
    if let (Err(Errno::NOENT), Ok((parent, name))) = (open_path_beneath(top, path), split(path)) {
        match rustix::fs::mkdirat(make_all(top, parent, mode)?, name, mode) {
            Err(Errno::EXIST) => {}
            made => made?,
        }
    }
    Ok(open_path_beneath(top, path)?)
}

/// Opens a path descriptor for the directory at `path`. Fails for anything else, even a link to a directory.
pub fn open_path(top: &OwnedFd, path: &Path) -> Result<OwnedFd> {
    let found = open_path_beneath(top, path)?;
    if kind(&found)?.is_dir() { Ok(found) } else { Err(ErrorKind::NotADirectory.into()) }
}

/// Sets the mode of the directory at `path`.
pub fn chmod(top: &OwnedFd, path: &Path, mode: Mode) -> Result<()> {
    let directory = open_path(top, path)?;
    Ok(rustix::fs::chmod(path_of(&directory), mode)?)
}

/// Makes a new file, in place of any that a killed process has left under that name.
pub fn create_file(
    directory: impl std::os::fd::AsFd,
    name: impl AsRef<Path>,
    mode: Mode,
) -> Result<File> {
    // Most often there is no old file. If one cannot be removed, creating the new one reports the error.
    let _ = rustix::fs::unlinkat(&directory, name.as_ref(), AtFlags::empty());
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(directory, name.as_ref(), flags, mode)?.into())
}

/// The room that all below `top` takes on the disk, but for the files that have another link too.
pub fn size(top: &OwnedFd) -> Result<u64> {
    let mut size = 0;
    // A directory that cannot be read counts as empty.
    let Ok(listing) = Listing::all(top, ()) else { return Ok(0) };
    listing.walk(|entry, ()| {
        let is_directory = entry.kind().is_dir();
        size += if is_directory || entry.status.st_nlink == 1 {
            entry.status.st_blocks as u64 * 512
        } else {
            0
        };
        Ok(is_directory.then(|| entry.enter(()).ok()).flatten())
    })?;
    Ok(size)
}

/// Waits until all that has been written on the file system of `directory` is on the disk.
pub fn sync(directory: &OwnedFd) -> Result<()> {
    let opened = File::open(path_of(directory))?;
    #[cfg(target_os = "linux")]
    rustix::fs::syncfs(&opened)?;
    opened.sync_all()
}
