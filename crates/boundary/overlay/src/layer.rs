//! Copy on write. `upper` mirrors the paths that the guest has changed, and `lower` is only read.
//!
//! overlayfs does not define what happens when the lower layer is edited, and here it will be.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Result};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use brig_base::ResultExt;
use brig_unix::descriptors::{pin_absolute, pin_beneath};
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::attributes::{self, Owner};
use crate::journal;
use crate::state::{self, State, WHITEOUT, find, is_whiteout, kind};

const DRAFT: &str = "draft";

pub struct Layer {
    /// Holds `upper`, the journal and one draft.
    pub top: OwnedFd,
    pub upper: OwnedFd,
    pub lower: OwnedFd,
}

/// Each name's inode number and type.
pub type Listed = BTreeMap<OsString, (u64, FileType)>;

pub fn list_directory(pinned: &OwnedFd) -> Result<Listed> {
    let mut listed = Listed::new();
    for entry in Dir::new(rustix::fs::openat(
        pinned,
        ".",
        OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
    )?)? {
        let entry = entry?;
        let kind = match entry.file_type() {
            FileType::Unknown => FileType::from_raw_mode(
                rustix::fs::statat(pinned, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW)?.st_mode,
            ),
            known => known,
        };
        listed.insert(OsString::from_vec(entry.file_name().to_bytes().into()), (entry.ino(), kind));
    }
    listed.retain(|name, _| name != "." && name != "..");
    Ok(listed)
}

pub fn list_at(top: &OwnedFd, path: &Path) -> Result<Listed> {
    match find(top, path)? {
        Some(found) if kind(&found)?.is_dir() => list_directory(&found),
        _ => Ok(Listed::new()),
    }
}

/// Makes a copy look to the guest as its original did, though its mode on the host may be another.
fn copy_attributes(original: &OwnedFd, copy: impl AsFd) -> Result<()> {
    attributes::copy(original, &copy)?;
    let mode = |file: BorrowedFd<'_>| {
        File::from(file.try_clone_to_owned()?).metadata().map(|file| file.mode())
    };
    let owner = Owner::of(original);
    let owner = owner.showing(owner.mode(mode(original.as_fd())?), mode(copy.as_fd())?);
    Ok(attributes::where_possible(owner.record(copy)).map(drop)?)
}

impl Layer {
    pub fn open(directory: &Path, lower: &Path) -> Result<Layer> {
        let lower = pin_absolute(lower)?;
        if !kind(&lower)?.is_dir() {
            return Err(Errno::NOTDIR.into());
        }
        std::fs::create_dir_all(directory.join("upper"))?;
        Layer::over(File::open(directory)?.into(), lower)
    }

    /// As [`Layer::open`], for directories that are held.
    pub fn over(top: OwnedFd, lower: OwnedFd) -> Result<Layer> {
        Ok(Layer { upper: pin_beneath(&top, "upper".as_ref())?, top, lower })
    }

    /// Whether a link to `target` is one that the guest may not make.
    pub fn reserves(target: &[u8]) -> bool {
        target == WHITEOUT
    }

    /// What the guest sees at `path`.
    pub fn pin(&self, path: &Path) -> Result<OwnedFd> {
        match pin_beneath(&self.upper, path) {
            Err(Errno::NOENT) => find(&self.lower, path)?,
            Err(Errno::NOTDIR | Errno::LOOP) => None,
            upper => Some(upper?).filter(|upper| !is_whiteout(upper)),
        }
        .ok_or(Errno::NOENT.into())
    }

    /// Whether the guest's own has taken the place of the host's.
    pub fn covers(&self, path: &Path) -> bool {
        !matches!(pin_beneath(&self.upper, path), Err(Errno::NOENT))
    }

    pub fn pin_lower(&self, path: &Path) -> Result<OwnedFd> {
        Ok(pin_beneath(&self.lower, path)?)
    }

    pub fn list(&self, path: &Path) -> Result<Listed> {
        let mut listed = list_at(&self.lower, path)?;
        for (name, entry) in list_at(&self.upper, path)? {
            match entry.1.is_symlink() && self.pin(&path.join(&name)).is_err() {
                true => listed.remove(&name),
                false => listed.insert(name, entry),
            };
        }
        Ok(listed)
    }

    /// Copies `path` up unless it is there, and pins the copy.
    pub fn copy_up(&self, path: &Path) -> Result<OwnedFd> {
        let seen = self.pin(path)?;
        if self.covers(path) {
            return Ok(seen);
        }
        let ((parent, name), status) = (self.copy_up_parent(path)?, rustix::fs::fstat(&seen)?);
        let mode = Mode::from_raw_mode(status.st_mode & 0o1777);
        match kind(&seen)? {
            FileType::Directory => {
                rustix::fs::mkdirat(&parent, name, mode | Mode::RWXU)?;
                copy_attributes(&seen, &self.pin(path)?)?;
            }
            FileType::Symlink => {
                self.note_base(path)?;
                rustix::fs::symlinkat(
                    rustix::fs::readlinkat(&seen, c"", Vec::new())?,
                    &parent,
                    name,
                )?;
            }
            FileType::RegularFile => {
                // There is a draft only after a crash. If it stays, creating the next one fails.
                let _ = rustix::fs::unlinkat(&self.top, DRAFT, AtFlags::empty());
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let copy =
                    File::from(rustix::fs::openat(&self.top, DRAFT, flags, mode | Mode::RUSR)?);
                let fill = || -> Result<()> {
                    journal::append(&self.top, path, State::copying(Some(&seen), Some(&copy))?)?;
                    copy_attributes(&seen, &copy)?;
                    copy.set_modified(state::reopen(&seen)?.metadata()?.modified()?)?;
                    copy.sync_all()?;
                    Ok(rustix::fs::renameat(&self.top, DRAFT, &parent, name)?)
                };
                // The disk may be full, and half a copy would keep it so.
                fill().inspect_err(|_| {
                    rustix::fs::unlinkat(&self.top, DRAFT, AtFlags::empty())
                        .or_log("remove an unfinished copy");
                })?;
            }
            _ => return Err(Errno::PERM.into()),
        }
        self.pin(path)
    }

    /// Runs `make`, which puts something new at `path` in the directory that it is given.
    pub fn make<T>(&self, path: &Path, make: impl FnOnce(&OwnedFd) -> Result<T>) -> Result<T> {
        if self.pin(path).is_ok() {
            return Err(Errno::EXIST.into());
        }
        let (parent, name) = self.copy_up_parent(path)?;
        let was_removed = rustix::fs::unlinkat(&parent, name, AtFlags::empty()).is_ok();
        let made = make(&parent).inspect_err(|_| {
            was_removed.then(|| self.white_out(path).or_log("restore a whiteout"));
        })?;
        self.mask_lower(path).map(|()| made)
    }

    pub fn remove(&self, path: &Path, is_directory: bool) -> Result<()> {
        self.check_replaceable(path, is_directory)?;
        self.note_base(path)?;
        self.erase(path)?;
        self.white_out(path)
    }

    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        let is_directory = kind(&self.pin(from)?)?.is_dir();
        if to.starts_with(from) {
            return if to == from { Ok(()) } else { Err(Errno::INVAL.into()) };
        } else if self.pin(to).is_ok() {
            self.check_replaceable(to, is_directory)?;
        }
        self.copy_up_tree(from)?;
        self.note_base(to)?;
        let ((source, old), (target, new)) = (self.copy_up_parent(from)?, self.copy_up_parent(to)?);
        if is_directory {
            self.erase(to)?;
        }
        rustix::fs::renameat(source, old, target, new)?;
        self.mask_lower(to)?;
        // It fails where there is nothing to hold.
        let _ = self.hold_refs(to);
        self.white_out(from)
    }

    fn check_replaceable(&self, path: &Path, by_directory: bool) -> Result<()> {
        match (kind(&self.pin(path)?)?.is_dir(), by_directory) {
            (true, false) => Err(Errno::ISDIR.into()),
            (false, true) => Err(Errno::NOTDIR.into()),
            (true, true) if !self.list(path)?.is_empty() => Err(Errno::NOTEMPTY.into()),
            _ => Ok(()),
        }
    }

    fn copy_up_tree(&self, path: &Path) -> Result<()> {
        let is_directory = kind(&self.copy_up(path)?)?.is_dir();
        if is_directory {
            self.list(path)?.keys().try_for_each(|name| self.copy_up_tree(&path.join(name)))
        } else {
            Ok(())
        }
    }

    pub fn copy_up_parent<'a>(&self, path: &'a Path) -> Result<(OwnedFd, &'a std::ffi::OsStr)> {
        let (parent, name) =
            path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        Ok((self.copy_up(parent)?, name))
    }

    fn note_base(&self, path: &Path) -> Result<()> {
        match find(&self.lower, path)?.filter(|_| !self.covers(path)) {
            Some(lower) => journal::append(&self.top, path, State::of(Some(&lower))?),
            None => Ok(()),
        }
    }

    fn white_out(&self, path: &Path) -> Result<()> {
        if find(&self.lower, path)?.is_some() {
            let (parent, name) = self.copy_up_parent(path)?;
            rustix::fs::symlinkat(WHITEOUT, parent, name)?;
        }
        Ok(())
    }

    /// A directory that takes the place of one of the host's does not get what that held.
    pub fn mask_lower(&self, path: &Path) -> Result<()> {
        if !kind(&self.pin(path)?)?.is_dir() {
            return Ok(());
        }
        let own = list_at(&self.upper, path)?;
        list_at(&self.lower, path)?.keys().try_for_each(|name| match own.get(name) {
            Some((_, FileType::Directory)) => self.mask_lower(&path.join(name)),
            Some(_) => Ok(()),
            None => self.white_out(&path.join(name)),
        })
    }

    /// Takes `path` out of `upper`, with all below it.
    pub fn erase(&self, path: &Path) -> Result<()> {
        let Some(found) = find(&self.upper, path)? else { return Ok(()) };
        list_at(&self.upper, path)?.keys().try_for_each(|name| self.erase(&path.join(name)))?;
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        let flags = if kind(&found)?.is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        Ok(rustix::fs::unlinkat(pin_beneath(&self.upper, parent)?, name, flags)?)
    }
}
