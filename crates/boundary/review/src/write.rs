//! Makes a list of changes in a tree of the host's. Each file is replaced whole, and no link is followed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, Result};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use brig_base::ResultExt;
use brig_unix::descriptors::pin_beneath;
use brig_versions::attributes;
use brig_versions::directory::{self, list_at, split};
use brig_versions::state::{State, find, kind};
use brig_versions::version::{Stamp, Version};
use rustix::fs::{AtFlags, Mode};

use crate::change::Change;

/// The name under which a file is written, in its own directory.
pub const DRAFT: &str = ".brig-apply";

#[derive(Clone, Copy, PartialEq)]
pub enum NewModes {
    Exact,
    /// What is new gets its mode less the umask.
    Masked,
}

/// The changes that something else in the tree is in the way of: a file above one, or in a directory
/// that one replaces.
pub fn blocked(tree: &OwnedFd, changes: &[Change]) -> Result<HashSet<PathBuf>> {
    let new: HashMap<_, _> =
        changes.iter().map(|change| (&*change.path, change.new.state())).collect();
    let (mut blocked, mut checked) = (HashSet::new(), HashMap::new());
    for change in changes.iter().filter(|change| !change.new.version.is_absent()) {
        let mut is_blocked = false;
        for above in change.path.ancestors().skip(1).filter(|above| above.file_name().is_some()) {
            let is_in_the_way = || match new.get(above) {
                Some(state) => Ok(![State::Absent, State::Directory].contains(state)),
                None => find(tree, above)?
                    .map_or(Ok(false), |found| kind(&found).map(|kind| !kind.is_dir())),
            };
            if !checked.contains_key(above) {
                checked.insert(above, is_in_the_way()?);
            }
            is_blocked |= checked[above];
        }
        let mut inside =
            Vec::from_iter((change.new.state() != State::Directory).then(|| change.path.clone()));
        while let Some(directory) = inside.pop() {
            for (name, kind) in list_at(tree, &directory)? {
                match kind.is_dir() {
                    true => inside.push(directory.join(name)),
                    false => is_blocked |= new.get(&*directory.join(name)) != Some(&State::Absent),
                }
            }
        }
        blocked.extend(is_blocked.then(|| change.path.clone()));
    }
    Ok(blocked)
}

/// `changes` are sorted by path, and each one's `old` is what was there a moment ago.
pub fn run(tree: &OwnedFd, changes: &[Change], modes: NewModes) -> brig_base::Result<()> {
    // The guest may have opened a read-only directory for its change, and closed it again.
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
    // A directory that changes may be closed, so it is open until its entries are done.
    let is_closed = |change: &&Change| {
        is_directory(&change.old.version) && change.old.version.permissions() & 0o700 != 0o700
    };
    each(&mut changes.iter().filter(is_closed), &|change| {
        chmod(&change.path, change.old.version.permissions() | 0o700)
    })?;
    // Removals first, since a file may give way to a directory.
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
                    directory::pin(tree, &change.path)?,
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
        // One that still holds something stays. If a file is to take its place, that reports it.
        let _ = remove_if_empty(tree, &change.path);
        return Ok(());
    }
    check_unchanged(tree, change)?;
    unlink(tree, &change.path, AtFlags::empty())
}

pub fn unlink(tree: &OwnedFd, path: &Path, flags: AtFlags) -> Result<()> {
    let (parent, name) = split(path)?;
    Ok(rustix::fs::unlinkat(pin_beneath(tree, parent)?, name, flags)?)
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
    let (parent, mode) =
        (directory::make_all(tree, parent, Mode::from_raw_mode(0o777))?, new.version.permissions());
    let replace = || {
        let draft = new.create(&parent, DRAFT.as_ref(), mode)?;
        if let Some(draft) = draft.filter(|_| modes == NewModes::Exact || old.state().is_file()) {
            rustix::fs::fchmod(&draft, Mode::from_raw_mode(mode as _))?;
        }
        check_unchanged(tree, change)?;
        Ok(rustix::fs::renameat(&parent, DRAFT, &parent, name)?)
    };
    // One that stays is removed by the next attempt.
    replace().inspect_err(|_| _ = rustix::fs::unlinkat(&parent, DRAFT, AtFlags::empty()))
}
