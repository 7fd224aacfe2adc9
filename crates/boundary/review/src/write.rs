//! Makes a list of changes in a tree of the host's. Each file is replaced whole, and no link is followed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{self, Result};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use brig_base::ResultExt;
use brig_unix::descriptors::{open_path_beneath, path_of};
use brig_versions::attributes;
use brig_versions::content::MAX_TEXT;
use brig_versions::directory::{self, list_at, split};
use brig_versions::history::Keeper;
use brig_versions::state::{State, find, kind};
use brig_versions::version::{Stamp, Version};
use rustix::fs::{AtFlags, Mode};
use rustix::io::Errno;

use crate::change::Change;
use crate::git_role::{Role, role};
use crate::history::step::Area;

/// The temporary name under which a file is written, in the directory that it is meant for.
pub const DRAFT: &str = ".brig-apply";

/// How the modes of written files and directories are chosen.
#[derive(Clone, Copy, PartialEq)]
pub enum NewModes {
    /// Each gets exactly the mode of its version, as an undo needs.
    Exact,
    /// What is new gets its mode less the umask.
    Masked,
}

/// How a file gets its new version.
#[derive(PartialEq)]
pub enum Method {
    /// Only its mode or its attributes change.
    Metadata,
    /// The file is large, so only these ranges are written, in place.
    Patch(Vec<Range<u64>>),
    /// The history gives up the file that it has kept, which costs no copy and keeps the file's time.
    MoveBack,
    /// A copy replaces the file. The copy has a new time, so that no build takes the file for unchanged.
    Replace,
}

impl Method {
    /// Chooses the method for a change.
    pub fn of(Change { path, old, new, .. }: &Change) -> Method {
        let is_large = [old, new].iter().any(|side| side.version.stamp.size > MAX_TEXT);
        let is_own =
            || old.open_path().is_ok_and(|file| Keeper::is_linkable(&file).unwrap_or(false));
        let is_the_file = || {
            new.open_path()
                .and_then(Stamp::of)
                .is_ok_and(|kept| kept.inode == new.version.stamp.inode)
        };
        // An undo of this one compares git's files with what they were, and so needs their copies.
        let is_gits = || matches!(role(Area::Git, path), Some(Role::Ref | Role::Index));
        match new.ranges_over(old) {
            Some(ranges) if is_large && is_own() => Method::Patch(ranges),
            None if old.state().is_file() && old.version.has_data_of(&new.version) => {
                Method::Metadata
            }
            None if new.kept_at().is_some()
                && (new.version.stamp.size > MAX_TEXT
                    || old.version.is_absent() && !is_gits() && is_the_file()) =>
            {
                Method::MoveBack
            }
            _ => Method::Replace,
        }
    }
}

/// The changes that something else in the tree is in the way of: a file above one, or in a directory
/// that one replaces. `changes` are sorted by path.
pub fn blocked(tree: &OwnedFd, changes: &[Change]) -> Result<HashSet<PathBuf>> {
    blocked_where(tree, changes, &|path| Some(path.into()))
}

/// As [`blocked`], for a tree in which things are yet to be moved. `locate` says where the one is now
/// that will be at a path.
pub fn blocked_where(
    tree: &OwnedFd,
    changes: &[Change],
    locate: &dyn Fn(&Path) -> Option<PathBuf>,
) -> Result<HashSet<PathBuf>> {
    let new = |path: &Path| {
        let at = changes.binary_search_by(|change| change.path.as_path().cmp(path)).ok()?;
        Some(changes[at].new.state())
    };
    let mut blocked = HashSet::new();
    let mut checked = HashMap::new();
    for change in changes.iter().filter(|change| !change.new.version.is_absent()) {
        let mut is_blocked = false;
        for above in change.path.ancestors().skip(1).filter(|above| above.file_name().is_some()) {
            let is_in_the_way = || match (new(above), locate(above)) {
                (Some(state), _) => Ok(![State::Absent, State::Directory].contains(&state)),
                (None, Some(place)) => find(tree, &place)?
                    .map_or(Ok(false), |found| kind(&found).map(|kind| !kind.is_dir())),
                (None, None) => Ok(false),
            };
            if !checked.contains_key(above) {
                checked.insert(above, is_in_the_way()?);
            }
            is_blocked |= checked[above];
        }
        let mut inside =
            Vec::from_iter((change.new.state() != State::Directory).then(|| change.path.clone()));
        while let Some(directory) = inside.pop() {
            let Some(place) = locate(&directory) else { continue };
            for (name, kind) in list_at(tree, &place)? {
                let path = directory.join(name);
                match kind.is_dir() {
                    true => inside.push(path),
                    false => {
                        is_blocked |= new(&path) != Some(State::Absent) && locate(&path).is_some()
                    }
                }
            }
        }
        blocked.extend(is_blocked.then(|| change.path.clone()));
    }
    Ok(blocked)
}

/// Gives a file or directory a name that is free. It does nothing if there is none at `from`.
pub fn rename(tree: &OwnedFd, from: &Path, to: &Path) -> Result<()> {
    let Some(moved) = find(tree, from)? else { return Ok(()) };
    let (source, from_name) = split(from)?;
    let (target, to_name) = split(to)?;
    let source = directory::open_path(tree, source)?;
    let target = directory::make_all(tree, target, Mode::from_raw_mode(0o777))?;
    if find(&target, to_name.as_ref())?.is_some() {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    // A directory that moves has its `..` written.
    let written = [&source, &target, &moved]
        .into_iter()
        .filter(|found| kind(found).is_ok_and(|kind| kind.is_dir()));
    while_writable(written, || Ok(rustix::fs::renameat(&source, from_name, &target, to_name)?))
}

/// Runs `action` with the owner's right to write added to those of `files` that lack it.
fn while_writable<'a>(
    files: impl Iterator<Item = &'a OwnedFd>,
    action: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let mut widened = Vec::new();
    for file in files {
        let mode = Mode::from_raw_mode(Stamp::of(file)?.mode as _);
        if !mode.contains(Mode::WUSR) && rustix::fs::chmod(path_of(file), mode | Mode::WUSR).is_ok()
        {
            widened.push((file, mode));
        }
    }
    let done = action();
    widened.into_iter().try_for_each(|(file, mode)| rustix::fs::chmod(path_of(file), mode))?;
    done
}

/// Makes `changes` in `tree`. They are sorted by path, and each one's `old` is what was there a moment ago.
pub fn run(tree: &OwnedFd, changes: &[Change], modes: NewModes) -> brig_base::Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    // The guest may have made a read-only directory writable for its change, and then read-only again.
    let parents: BTreeSet<_> = changes.iter().filter_map(|change| change.path.parent()).collect();
    let is_changed =
        |path: &Path| changes.binary_search_by(|change| change.path.as_path().cmp(path)).is_ok();
    let closed = |path: &'_ Path| {
        let stamp = Stamp::of(find(tree, path).ok()??).ok()?;
        let is_closed = stamp.kind().is_dir() && stamp.mode & 0o200 == 0;
        (is_closed && modes == NewModes::Exact && !is_changed(path))
            .then(|| (path.to_owned(), Mode::from_raw_mode(stamp.mode as _)))
    };
    let closed: Vec<_> = parents.into_iter().filter_map(closed).collect();
    let add = |bits: Mode| {
        closed.iter().try_for_each(|(path, mode)| {
            directory::chmod(tree, path, *mode | bits)
                .or_cannot(format_args!("write {}", path.display()))
        })
    };
    add(Mode::WUSR).and_then(|()| make(tree, changes, modes)).and(add(Mode::empty()))
}

fn make(tree: &OwnedFd, changes: &[Change], modes: NewModes) -> brig_base::Result<()> {
    let each = |changes: &mut dyn Iterator<Item = &Change>,
                action: &dyn Fn(&Change) -> Result<()>|
     -> brig_base::Result<()> {
        for change in changes {
            action(change).or_cannot(format_args!("write {}", change.path.display()))?;
        }
        Ok(())
    };
    let is_directory = |version: &Version| version.state == State::Directory;
    let chmod = |path: &Path, mode: u32| -> Result<()> {
        directory::chmod(tree, path, Mode::from_raw_mode(mode as _))
    };
    // A directory that changes may deny its owner access, so it gets full access until its entries are done.
    let is_closed = |change: &&Change| {
        is_directory(&change.old.version) && change.old.version.permissions() & 0o700 != 0o700
    };
    each(&mut changes.iter().filter(is_closed), &|change| {
        chmod(&change.path, change.old.version.permissions() | 0o700)
    })?;
    // Removals come first, since a directory may replace a file.
    each(&mut changes.iter().rev(), &|change @ Change { old, new, .. }| {
        let gives_way =
            new.version.is_absent() || is_directory(&old.version) != is_directory(&new.version);
        if gives_way && !old.version.is_absent() { remove(tree, change) } else { Ok(()) }
    })?;
    each(&mut changes.iter(), &|change| match change.new.state() {
        State::Absent | State::Special => Ok(()),
        State::Directory => directory::make_all(tree, &change.path, Mode::from_raw_mode(0o777))
            .and_then(|_| {
                Ok(attributes::replace(
                    directory::open_path(tree, &change.path)?,
                    &change.new.version.attributes,
                )?)
            }),
        _ => write(tree, change, modes),
    })?;
    let has_mode = |change: &&Change| is_directory(&change.new.version) && modes == NewModes::Exact;
    each(&mut changes.iter().rev().filter(has_mode), &|change| {
        chmod(&change.path, change.new.version.permissions())
    })?;
    directory::sync(tree).or_cannot("write the project")
}

/// Fails if someone has written the file since it was looked at.
fn check_unchanged(tree: &OwnedFd, Change { path, old, .. }: &Change) -> Result<()> {
    match find(tree, path)?.map(Stamp::of).transpose()? {
        Some(now) if !now.kind().is_dir() && !now.has_data_of(&old.version.stamp) => {
            Err(io::Error::other("it has just changed"))
        }
        _ => Ok(()),
    }
}

fn remove(tree: &OwnedFd, change: &Change) -> Result<()> {
    if change.old.state() == State::Directory {
        // A directory that still holds a file stays. If a file is to take its place, writing that
        // reports the error.
        let _ = remove_if_empty(tree, &change.path);
        return Ok(());
    }
    check_unchanged(tree, change)?;
    unlink(tree, &change.path, AtFlags::empty())
}

pub fn unlink(tree: &OwnedFd, path: &Path, flags: AtFlags) -> Result<()> {
    let (parent, name) = split(path)?;
    Ok(rustix::fs::unlinkat(open_path_beneath(tree, parent)?, name, flags)?)
}

/// Removes a directory that holds only directories.
fn remove_if_empty(tree: &OwnedFd, path: &Path) -> Result<()> {
    list_at(tree, path)?.keys().try_for_each(|name| remove_if_empty(tree, &path.join(name)))?;
    unlink(tree, path, AtFlags::REMOVEDIR)
}

fn write(
    tree: &OwnedFd,
    change @ Change { path, old, new, .. }: &Change,
    modes: NewModes,
) -> Result<()> {
    let (parent, name) = split(path)?;
    let parent = directory::make_all(tree, parent, Mode::from_raw_mode(0o777))?;
    let mode = new.version.permissions();
    let describe = |file: &OwnedFd| -> Result<()> {
        attributes::replace(file, &new.version.attributes)?;
        Ok(rustix::fs::chmod(path_of(file), Mode::from_raw_mode(mode as _))?)
    };
    let method = if modes == NewModes::Exact { Method::of(change) } else { Method::Replace };
    match (&method, new.kept_at()) {
        (Method::Metadata, _) => return describe(&old.open_path()?),
        (Method::Patch(_), _) => {
            let path_fd = old.open_path()?;
            while_writable([&path_fd].into_iter(), || {
                let file = File::options().read(true).write(true).open(path_of(&path_fd))?;
                new.write_patches(&file)
                    .and_then(|()| file.set_modified(new.version.stamp.modified_time()))
            })?;
            return describe(&path_fd);
        }
        (Method::MoveBack, Some((steps, kept))) => {
            let (bin, number) = split(kept)?;
            let file = new.open_path()?;
            if Stamp::of(&file)?.mode != new.version.stamp.mode
                || attributes::all(&file) != new.version.attributes
            {
                describe(&file)?;
            }
            check_unchanged(tree, change)?;
            match rustix::fs::renameat(open_path_beneath(steps, bin)?, number, &parent, name) {
                Err(Errno::XDEV) => {}
                moved => return Ok(moved?),
            }
        }
        _ => {}
    }
    let replace = || {
        let draft = new.create(&parent, DRAFT.as_ref(), mode)?;
        if let Some(draft) = draft.filter(|_| modes == NewModes::Exact || old.state().is_file()) {
            rustix::fs::fchmod(&draft, Mode::from_raw_mode(mode as _))?;
        }
        check_unchanged(tree, change)?;
        Ok(rustix::fs::renameat(&parent, DRAFT, &parent, name)?)
    };
    // A draft that cannot be removed here is removed by the next attempt.
    replace().inspect_err(|_| _ = rustix::fs::unlinkat(&parent, DRAFT, AtFlags::empty()))
}
