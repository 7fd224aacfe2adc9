//! Walks and copies a tree that a guest may be writing.
//!
//! There is one rule for links: a link is an entry like any other, and is never followed. Each
//! directory is opened from its parent's descriptor, so one that is swapped for a link leads nowhere.

use std::ffi::{OsStr, OsString};
use std::io::{Error, Result};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

/// The most directories above an entry that stay open. A guest can nest more of them than a process may hold open.
const MAX_OPEN: usize = 64;
const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// One entry of a tree.
pub struct Entry<'a> {
    pub parent: BorrowedFd<'a>,
    pub name: &'a OsStr,
    /// The entry's path, relative to the top of the walk.
    pub path: &'a Path,
    /// The number of directories between the top and the entry.
    pub depth: usize,
    pub status: &'a Stat,
}

impl Entry<'_> {
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.status.st_mode)
    }

    /// Lists the entry, which is a directory. Each of its own entries is visited with `state`.
    pub fn enter<S>(&self, state: S) -> Result<Listing<S>> {
        Listing::of(self.parent, self.name, state)
    }

    /// Opens the entry to read it. It may have become a FIFO, so this does not wait.
    pub fn open(&self) -> Result<std::fs::File> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(self.parent, self.name, flags, Mode::empty())?.into())
    }
}

/// A directory whose entries are to be visited.
pub struct Listing<S> {
    directory: OwnedFd,
    /// The entries still to visit, in reverse order of their names, so that `pop` gives the next.
    entries: Vec<(OsString, Stat)>,
    state: S,
}

impl<S> Listing<S> {
    /// Lists all that `directory` holds.
    pub fn all(directory: impl AsFd, state: S) -> Result<Listing<S>> {
        Listing::of(directory.as_fd(), ".".as_ref(), state)
    }

    /// Lists only the entry `name` of `directory`. The directory need not be readable.
    pub fn one(directory: impl AsFd, name: &OsStr, state: S) -> Result<Listing<S>> {
        let status = rustix::fs::statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(Listing {
            directory: directory.as_fd().try_clone_to_owned()?,
            entries: vec![(name.into(), status)],
            state,
        })
    }

    fn of(parent: BorrowedFd<'_>, name: &OsStr, state: S) -> Result<Listing<S>> {
        let directory = rustix::fs::openat(parent, name, DIRECTORY, Mode::empty())?;
        let mut entries = Vec::new();
        for entry in Dir::read_from(&directory)? {
            let name = OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned();
            if name == "." || name == ".." {
                continue;
            }
            match rustix::fs::statat(&directory, &name, AtFlags::SYMLINK_NOFOLLOW) {
                // The entry has been removed since the directory was read.
                Err(Errno::NOENT) => {}
                status => entries.push((name, status?)),
            }
        }
        entries.sort_unstable_by(|one, other| other.0.cmp(&one.0));
        Ok(Listing { directory, entries, state })
    }

    /// Visits the entries in the order of their names, a directory before what it holds. To go into a
    /// directory, `visit` returns what [`Entry::enter`] gives.
    pub fn walk(
        self,
        mut visit: impl FnMut(&Entry<'_>, &S) -> Result<Option<Listing<S>>>,
    ) -> Result<()> {
        let mut directories = Descent::new(self.directory);
        let mut levels = vec![(self.entries, self.state)];
        let mut path = PathBuf::new();
        while let Some(depth) = levels.len().checked_sub(1) {
            let (entries, state) = &mut levels[depth];
            if let Some((name, status)) = entries.pop() {
                path.push(&name);
                let entry = Entry {
                    parent: directories.current.as_fd(),
                    name: &name,
                    path: &path,
                    depth,
                    status: &status,
                };
                if let Some(inner) = visit(&entry, state)? {
                    directories.push(inner.directory)?;
                    levels.push((inner.entries, inner.state));
                    continue;
                }
            } else {
                levels.pop();
                directories.pop()?;
            }
            path.pop();
        }
        Ok(())
    }
}

/// Copies the entries of `from` into the directory `to`, with the permissions of the directories.
/// Devices, FIFOs and sockets are left out.
///
/// `name_of` gives the name of an entry's copy, or nothing to leave it out. `fill` gets an entry with
/// its copy's parent and name: it makes the copy of a file, and may add to that of a directory.
pub fn copy(
    from: Listing<()>,
    to: impl AsFd,
    name_of: impl Fn(&Entry<'_>) -> Option<OsString>,
    mut fill: impl FnMut(&Entry<'_>, BorrowedFd<'_>, &OsStr) -> Result<()>,
) -> Result<()> {
    let mut targets = Descent::new(to.as_fd().try_clone_to_owned()?);
    let mut modes = Vec::new();
    // A directory gets its mode only once it is filled, since that mode may forbid writing to it.
    let leave = |targets: &mut Descent, modes: &mut Vec<Mode>, depth: usize| {
        modes.drain(depth..).rev().try_for_each(|mode| {
            targets.pop()?.map_or(Ok(()), |full| Ok(rustix::fs::fchmod(full, mode)?))
        })
    };
    from.walk(|entry, ()| {
        leave(&mut targets, &mut modes, entry.depth)?;
        let Some(name) = name_of(entry) else { return Ok(None) };
        let target = targets.current.as_fd();
        match entry.kind() {
            FileType::Directory => {
                rustix::fs::mkdirat(target, &name, Mode::RWXU)?;
                fill(entry, target, &name)?;
                targets.push(rustix::fs::openat(target, &name, DIRECTORY, Mode::empty())?)?;
                modes.push(Mode::from_raw_mode(entry.status.st_mode & 0o1777));
                return entry.enter(()).map(Some);
            }
            FileType::Symlink => rustix::fs::symlinkat(
                rustix::fs::readlinkat(entry.parent, entry.name, Vec::new())?,
                target,
                &name,
            )?,
            FileType::RegularFile => fill(entry, target, &name)?,
            _ => {}
        }
        Ok(None)
    })?;
    leave(&mut targets, &mut modes, 0)
}

/// The current directory of a walk, and the directories above it.
struct Descent {
    current: OwnedFd,
    above: Vec<Above>,
}

enum Above {
    Open(OwnedFd),
    /// A directory whose descriptor was closed. It is opened again through `..`, and checked against this status.
    Closed(Box<Stat>),
}

impl Descent {
    fn new(top: OwnedFd) -> Descent {
        Descent { current: top, above: Vec::new() }
    }

    fn push(&mut self, inner: OwnedFd) -> Result<()> {
        let outer = std::mem::replace(&mut self.current, inner);
        let is_kept = self.above.len() < MAX_OPEN;
        self.above.push(if is_kept {
            Above::Open(outer)
        } else {
            Above::Closed(rustix::fs::fstat(outer)?.into())
        });
        Ok(())
    }

    /// Goes up one directory, and returns the one that it has left. Returns `None` at the top.
    fn pop(&mut self) -> Result<Option<OwnedFd>> {
        let outer = match self.above.pop() {
            None => return Ok(None),
            Some(Above::Open(outer)) => outer,
            Some(Above::Closed(known)) => {
                let outer = rustix::fs::openat(&self.current, "..", DIRECTORY, Mode::empty())?;
                let found = rustix::fs::fstat(&outer)?;
                if (found.st_dev, found.st_ino) != (known.st_dev, known.st_ino) {
                    return Err(Error::other("a directory was moved while it was read"));
                }
                outer
            }
        };
        Ok(Some(std::mem::replace(&mut self.current, outer)))
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn paths(top: &Path, on_entry: impl Fn(&Entry<'_>)) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        Listing::all(File::open(top)?, ())?.walk(|entry, ()| {
            paths.push(entry.path.to_owned());
            on_entry(entry);
            entry.kind().is_dir().then(|| entry.enter(())).transpose()
        })?;
        Ok(paths)
    }

    #[test]
    fn a_copy_has_links_as_links_and_closed_directories_full_at_any_depth() {
        let [from, to] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let deep = from.path().join("d/".repeat(3 * MAX_OPEN));
        fs::create_dir_all(&deep).unwrap();
        deep.ancestors()
            .take(3 * MAX_OPEN)
            .for_each(|directory| symlink("/", directory.join("link")).unwrap());
        fs::set_permissions(&deep, fs::Permissions::from_mode(0o500)).unwrap();
        let listing = Listing::all(File::open(&from).unwrap(), ()).unwrap();
        copy(listing, File::open(&to).unwrap(), |entry| Some(entry.name.into()), |_, _, _| Ok(()))
            .unwrap();
        let copied = paths(to.path(), |_| ()).unwrap();
        assert_eq!((copied.len(), &copied), (6 * MAX_OPEN, &paths(from.path(), |_| ()).unwrap()));
        let deep_copy = to.path().join("d/".repeat(3 * MAX_OPEN));
        assert_eq!(deep_copy.metadata().unwrap().permissions().mode() & 0o777, 0o500);
        [deep, deep_copy].iter().for_each(|closed| {
            fs::set_permissions(closed, fs::Permissions::from_mode(0o700)).unwrap()
        });
    }

    #[test]
    fn a_directory_that_becomes_a_link_is_not_entered() {
        let top = tempfile::tempdir().unwrap();
        let inner = top.path().join("inner");
        fs::create_dir(&inner).unwrap();
        let swap =
            |_: &Entry<'_>| fs::remove_dir(&inner).and_then(|()| symlink(".", &inner)).unwrap();
        assert!(paths(top.path(), swap).is_err());
    }

    #[test]
    fn a_deep_directory_that_is_moved_does_not_lead_the_walk_elsewhere() {
        let top = tempfile::tempdir().unwrap();
        let deep = top.path().join("d/".repeat(MAX_OPEN + 2));
        fs::create_dir_all(deep.join("last")).unwrap();
        let moved = paths(top.path(), |entry| {
            if entry.name == "last" {
                fs::rename(&deep, top.path().join("moved")).unwrap();
            }
        });
        assert!(moved.unwrap_err().to_string().contains("was moved"));
    }
}
