//! Copy on write. `upper` mirrors the paths that the guest has changed. Below it lies the host's
//! directory, as the layer's base serves it, and that is only read.
//!
//! overlayfs does not define what happens when the lower layer is edited, and here it will be.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brig_base::ResultExt;
use brig_unix::descriptors::{open_path_absolute, open_path_beneath};
use brig_versions::attributes::{self, Owner};
use brig_versions::base::Base;
use brig_versions::content::Content;
use brig_versions::directory::{self, Listed, list_at};
use brig_versions::state::{self, State, find, kind};
use rustix::fs::{AtFlags, FileType, Mode};
use rustix::io::Errno;

use crate::journal;

/// The target of a whiteout: a symbolic link in a layer which says that the guest removed what lies below.
pub const WHITEOUT: &[u8] = b"/.brig/whiteout";
const UPPER: &str = "upper";
const DRAFT: &str = "draft";
/// The temporary file of [`Layer::put`]. It has its own name, since that runs beside the file server.
const HOSTS_DRAFT: &str = "draft.host";

/// A directory of the guest's changes, over a host directory that stays as it is.
pub struct Layer {
    /// The layer's directory, which holds `upper`, the journal, drafts, and what the base keeps of the
    /// host's files.
    pub top: OwnedFd,
    /// The guest's changed files and whiteouts, each at its path.
    pub upper: Arc<OwnedFd>,
    /// The host directory below the layer.
    pub host: Arc<OwnedFd>,
    /// The directory of the base's manifest and git objects.
    pub base_directory: OwnedFd,
    /// The base. It is `None` until the host directory has been scanned, as in a review of an older release.
    pub base: Option<Base>,
}

pub fn is_whiteout(path_fd: &OwnedFd) -> bool {
    rustix::fs::readlinkat(path_fd, c"", Vec::new())
        .is_ok_and(|target| target.as_bytes() == WHITEOUT)
}

/// Where the base of the layer in `directory` has its manifest and git's objects.
pub fn base_directory(directory: &Path) -> PathBuf {
    directory.with_extension("base")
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
    /// Opens the layer in `directory` over the directory `host`, and makes it if it is missing.
    pub fn open(directory: &Path, host: &Path) -> Result<Layer> {
        let host = open_path_absolute(host)?;
        let base = base_directory(directory);
        if !kind(&host)?.is_dir() {
            return Err(Errno::NOTDIR.into());
        }
        std::fs::create_dir_all(directory.join(UPPER)).and(std::fs::create_dir_all(&base))?;
        Layer::over(File::open(directory)?.into(), File::open(base)?.into(), host)
    }

    /// As [`Layer::open`], for directories that are open already.
    pub fn over(top: OwnedFd, base_directory: OwnedFd, host: OwnedFd) -> Result<Layer> {
        let upper = open_path_beneath(&top, UPPER.as_ref())?.into();
        let base = Base::open(&base_directory, &top)?;
        Ok(Layer { upper, top, host: host.into(), base_directory, base })
    }

    /// Another handle on the same layer.
    pub fn try_clone(&self) -> Result<Layer> {
        Layer::over(self.top.try_clone()?, self.base_directory.try_clone()?, self.host.try_clone()?)
    }

    /// Reads the base again, which a command may have replaced.
    pub fn reload(&mut self) -> Result<()> {
        Base::open(&self.base_directory, &self.top).map(|base| self.base = base)
    }

    /// What the guest would see at `path` if it had changed nothing.
    pub fn find_lower(&self, path: &Path) -> Result<Option<OwnedFd>> {
        self.base
            .as_ref()
            .map_or_else(|| find(&self.host, path), |base| base.find(&self.host, path))
    }

    /// The entries that the guest would see in the directory `path` if it had changed nothing.
    pub fn list_lower(&self, path: &Path) -> Result<Listed> {
        self.base
            .as_ref()
            .map_or_else(|| list_at(&self.host, path), |base| base.list(&self.host, path))
    }

    /// Whether the host's edits at `path` are kept from the guest.
    pub fn is_fixed(&self, path: &Path) -> bool {
        self.base.as_ref().is_some_and(|base| base.is_fixed(path))
    }

    /// Tells the base that the guest is about to read what it sees at `path`, or to build on it.
    pub fn note_read(&self, path: &Path) -> Result<()> {
        let Some(base) = self.base.as_ref().filter(|_| !self.covers(path)) else { return Ok(()) };
        find(&self.host, path)?.map_or(Ok(()), |file| base.note(path, &file, true))
    }

    /// Whether a link to `target` is one that the guest may not make, since it would be a whiteout.
    pub fn is_reserved_target(target: &[u8]) -> bool {
        target == WHITEOUT
    }

    /// Opens a path descriptor for what the guest sees at `path`.
    pub fn open_path(&self, path: &Path) -> Result<OwnedFd> {
        match open_path_beneath(&self.upper, path) {
            Err(Errno::NOENT) => self.find_lower(path)?,
            Err(Errno::NOTDIR | Errno::LOOP) => None,
            upper => Some(upper?).filter(|upper| !is_whiteout(upper)),
        }
        .ok_or(Errno::NOENT.into())
    }

    /// Whether the layer hides what lies below at `path`, by an entry there or by a file or whiteout above it.
    pub fn covers(&self, path: &Path) -> bool {
        !matches!(open_path_beneath(&self.upper, path), Err(Errno::NOENT))
    }

    /// As [`Layer::find_lower`], but it fails if nothing is there.
    pub fn open_lower(&self, path: &Path) -> Result<OwnedFd> {
        self.find_lower(path)?.ok_or(Errno::NOENT.into())
    }

    /// Opens a path descriptor for what the host has at `path`, even under a snapshot.
    pub fn open_host_path(&self, path: &Path) -> Result<OwnedFd> {
        Ok(open_path_beneath(&self.host, path)?)
    }

    /// What the guest sees at `path`, with its digest.
    pub fn content(&self, path: &Path) -> Result<Content> {
        match &self.base {
            _ if self.covers(path) && self.open_path(path).is_err() => Ok(Content::default()),
            _ if self.covers(path) => Content::at(&self.upper, path),
            Some(base) if base.is_fixed(path) => {
                Ok(base.content(base.manifest.find(path)?.map(|(entry, _)| entry).as_ref()))
            }
            _ => Content::at(&self.host, path),
        }
    }

    /// Makes the guest see `content` at `path`: a file or a link, or nothing if it is absent.
    pub fn put(&self, path: &Path, content: &Content) -> Result<()> {
        let seen = self.open_path(path).ok().as_ref().map(kind).transpose()?;
        if content.version.is_absent() {
            return seen.filter(|kind| !kind.is_dir()).map_or(Ok(()), |_| self.remove(path, false));
        } else if seen == Some(FileType::Directory) {
            self.remove_empty(path)?;
        }
        self.make_parents(path)?;
        let (parent, name) = self.copy_up_parent(path)?;
        if let Some(file) = content.create(&self.top, HOSTS_DRAFT.as_ref(), 0o600)? {
            rustix::fs::fchmod(
                &file,
                Mode::from_raw_mode(content.version.permissions() as _) | Mode::RUSR,
            )?;
        }
        Ok(rustix::fs::renameat(&self.top, HOSTS_DRAFT, parent, name)?)
    }

    /// Whether the guest sees a directory at `path`, with nothing but directories below it.
    pub fn has_only_directories(&self, path: &Path) -> bool {
        let is_directory =
            self.open_path(path).is_ok_and(|found| kind(&found).is_ok_and(|kind| kind.is_dir()));
        is_directory
            && self.list(path).is_ok_and(|listed| {
                listed.keys().all(|name| self.has_only_directories(&path.join(name)))
            })
    }

    /// Removes a directory that holds only directories.
    pub fn remove_empty(&self, path: &Path) -> Result<()> {
        self.list(path)?.keys().try_for_each(|name| self.remove_empty(&path.join(name)))?;
        self.remove(path, true)
    }

    fn make_parents(&self, path: &Path) -> Result<()> {
        let parent = directory::split(path)?.0;
        match self.open_path(parent) {
            Ok(found) if kind(&found)?.is_dir() => return Ok(()),
            // A file of the host's is removed to make way for the directory. One that the guest made is not.
            Ok(_) if !self.covers(parent) => self.remove(parent, false)?,
            _ => self.make_parents(parent)?,
        }
        self.make_directory(parent)
    }

    pub fn make_directory(&self, path: &Path) -> Result<()> {
        let name = directory::split(path)?.1;
        self.make(path, |parent| Ok(rustix::fs::mkdirat(parent, name, Mode::from_raw_mode(0o755))?))
    }

    /// The entries that the guest sees in the directory `path`.
    pub fn list(&self, path: &Path) -> Result<Listed> {
        let mut listed = self.list_lower(path)?;
        for (name, entry) in list_at(&self.upper, path)? {
            match entry.is_symlink() && self.open_path(&path.join(&name)).is_err() {
                true => listed.remove(&name),
                false => listed.insert(name, entry),
            };
        }
        Ok(listed)
    }

    /// Copies `path` into `upper` unless it is there, and returns a path descriptor for the copy.
    pub fn copy_up(&self, path: &Path) -> Result<OwnedFd> {
        let seen = self.open_path(path)?;
        if self.covers(path) {
            return Ok(seen);
        }
        let (parent, name) = self.copy_up_parent(path)?;
        let status = rustix::fs::fstat(&seen)?;
        let mode = Mode::from_raw_mode(status.st_mode & 0o1777);
        match kind(&seen)? {
            FileType::Directory => {
                rustix::fs::mkdirat(&parent, name, mode | Mode::RWXU)?;
                copy_attributes(&seen, &self.open_path(path)?)?;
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
                self.base.iter().try_for_each(|base| base.note(path, &seen, false))?;
                let copy = directory::create_file(&self.top, DRAFT, mode | Mode::RUSR)?;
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
        self.open_path(path)
    }

    /// Runs `make`, which puts something new at `path` in the directory that it is given.
    pub fn make<T>(&self, path: &Path, make: impl FnOnce(&OwnedFd) -> Result<T>) -> Result<T> {
        if self.open_path(path).is_ok() {
            return Err(Errno::EXIST.into());
        }
        let (parent, name) = self.copy_up_parent(path)?;
        let was_removed = rustix::fs::unlinkat(&parent, name, AtFlags::empty()).is_ok();
        let made = make(&parent).inspect_err(|_| {
            was_removed.then(|| self.white_out(path).or_log("restore a whiteout"));
        })?;
        self.mask_lower(path).map(|()| made)
    }

    /// Removes `path` from the guest's view, and fails as `unlink` or `rmdir` would.
    pub fn remove(&self, path: &Path, is_directory: bool) -> Result<()> {
        self.check_replaceable(path, is_directory)?;
        self.note_base(path)?;
        self.erase(path)?;
        self.white_out(path)
    }

    /// Renames `from` in the guest's view, after copying it and all below it into `upper`.
    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        let is_directory = kind(&self.open_path(from)?)?.is_dir();
        if to.starts_with(from) {
            return if to == from { Ok(()) } else { Err(Errno::INVAL.into()) };
        } else if self.open_path(to).is_ok() {
            self.check_replaceable(to, is_directory)?;
        }
        self.copy_up_tree(from)?;
        self.note_base(to)?;
        let (source, old) = self.copy_up_parent(from)?;
        let (target, new) = self.copy_up_parent(to)?;
        if is_directory {
            self.erase(to)?;
        }
        rustix::fs::renameat(source, old, target, new)?;
        self.mask_lower(to)?;
        // The error is ignored, since this fails where there is no ref to hold.
        let _ = self.copy_up_refs(to);
        self.white_out(from)
    }

    /// Fails as `rename` would, for something that is to take the place of what is at `path`.
    pub fn check_replaceable(&self, path: &Path, by_directory: bool) -> Result<()> {
        match (kind(&self.open_path(path)?)?.is_dir(), by_directory) {
            (true, false) => Err(Errno::ISDIR.into()),
            (false, true) => Err(Errno::NOTDIR.into()),
            (true, true) if !self.list(path)?.is_empty() => Err(Errno::NOTEMPTY.into()),
            _ => Ok(()),
        }
    }

    fn copy_up_tree(&self, path: &Path) -> Result<()> {
        self.note_read(path)?;
        let is_directory = kind(&self.copy_up(path)?)?.is_dir();
        if is_directory {
            self.list(path)?.keys().try_for_each(|name| self.copy_up_tree(&path.join(name)))
        } else {
            Ok(())
        }
    }

    /// Copies the parent of `path` into `upper`, and returns it with the last name of `path`.
    pub fn copy_up_parent<'a>(&self, path: &'a Path) -> Result<(OwnedFd, &'a OsStr)> {
        let (parent, name) = directory::split(path)?;
        Ok((self.copy_up(parent)?, name))
    }

    /// Notes what the host has at `path`, before the layer first covers it.
    pub fn note_base(&self, path: &Path) -> Result<()> {
        let Some(lower) = self.find_lower(path)?.filter(|_| !self.covers(path)) else {
            return Ok(());
        };
        self.base.iter().try_for_each(|base| base.note(path, &lower, false))?;
        journal::append(&self.top, path, State::of(Some(&lower))?)
    }

    fn white_out(&self, path: &Path) -> Result<()> {
        if self.find_lower(path)?.is_some() {
            let (parent, name) = self.copy_up_parent(path)?;
            rustix::fs::symlinkat(WHITEOUT, parent, name)?;
        }
        Ok(())
    }

    /// Hides the host's entries below the new directory `path`, so that it does not inherit those of
    /// one it replaces.
    pub fn mask_lower(&self, path: &Path) -> Result<()> {
        if !kind(&self.open_path(path)?)?.is_dir() {
            return Ok(());
        }
        let own = list_at(&self.upper, path)?;
        self.list_lower(path)?.keys().try_for_each(|name| match own.get(name) {
            Some(FileType::Directory) => self.mask_lower(&path.join(name)),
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
        Ok(rustix::fs::unlinkat(open_path_beneath(&self.upper, parent)?, name, flags)?)
    }
}
