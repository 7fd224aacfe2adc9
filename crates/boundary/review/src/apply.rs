//! Writes changes into the project.
//!
//! Each file is replaced whole, and the layer keeps it until all are done. So an apply that is cut
//! short leaves the rest pending, and the next one finishes it.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use brig_base::{Failure, Result, ResultExt, files};
use brig_overlay::layer::{Layer, list_at};
use brig_overlay::state::{State, find};
use brig_overlay::{attributes, content, journal};
use brig_unix::descriptors::pin_beneath;
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use crate::changes::Change;
use crate::review::Review;

const DRAFT: &str = ".brig-apply";

pub fn conflicts<'a>(paths: impl Iterator<Item = &'a Path>) -> Result<()> {
    let named: Vec<_> = paths.map(|path| crate::patch::quoted("", path)).collect();
    if named.is_empty() {
        return Ok(());
    }
    let failure = Failure::general(
        "nothing was applied: the host has changed these too, since the sandbox did",
    );
    Err(named.iter().fold(failure, Failure::note).action("see both with `brig diff`; then discard the sandbox's, undo your own, or apply other paths"))
}

/// Applies exactly what `changes` describes, or fails before it has changed anything.
pub fn run(review: &Review, changes: &[Change]) -> Result<()> {
    clean_up(review)?;
    files::make_private_directory(&review.staging())?;
    let applied = stage_and_write(review, changes);
    applied.and(files::remove_tree(&review.staging()).or_cannot("finish applying"))
}

/// Removes what an `apply` that was killed has left, in the project too.
pub fn clean_up(review: &Review) -> Result<()> {
    if !review.staging().exists() {
        return Ok(());
    }
    remove_drafts(&review.layer()?, "".as_ref())
        .and_then(|()| files::remove_tree(&review.staging()))
        .or_cannot("clear an earlier apply")
}

/// Removes our temporary files. One can only be in a directory that the layer has too.
fn remove_drafts(layer: &Layer, directory: &Path) -> io::Result<()> {
    let draft = directory.join(DRAFT);
    if find(&layer.lower, &draft)?.is_some() {
        unlink(layer, &draft, AtFlags::empty())?;
    }
    let below =
        list_at(&layer.upper, directory)?.into_iter().filter(|(_, (_, kind))| kind.is_dir());
    below.into_iter().try_for_each(|(name, _)| remove_drafts(layer, &directory.join(name)))
}

fn stage_and_write(review: &Review, changes: &[Change]) -> Result<()> {
    let (layer, staging) = (review.layer()?, review.staging());
    for (number, Change { path, new, .. }) in
        changes.iter().enumerate().filter(|(_, change)| change.new != State::Absent)
    {
        let stage = || {
            State::copying(
                layer.pin(path).ok().as_ref(),
                Some(&File::create(staging.join(number.to_string()))?),
            )
        };
        if stage().or_cannot(format_args!("copy {}", path.display()))? != *new {
            let failure = Failure::general(format!(
                "nothing was applied: the sandbox has just changed {}",
                path.display()
            ));
            return Err(failure.action("look again, or stop the sandbox first"));
        }
    }
    let has_moved = |change: &&Change| {
        find(&layer.lower, &change.path)
            .and_then(|now| State::of(now.as_ref()))
            .map_or(true, |now| now.tracked() != change.old)
    };
    conflicts(changes.iter().filter(has_moved).map(|change| change.path.as_path()))?;
    // Removals first, since a file may give way to a directory.
    let (removals, writes): (Vec<_>, Vec<_>) =
        changes.iter().enumerate().partition(|(_, change)| change.new == State::Absent);
    for (number, change) in removals.into_iter().chain(writes) {
        let done = match change.new {
            State::Absent => remove(&layer, &change.path),
            _ => write(&layer, change, &staging.join(number.to_string())),
        };
        let noted = done.and_then(|()| journal::append(&layer.top, &change.path, change.new));
        noted
            .or_cannot(format_args!("apply {}", change.path.display()))
            .map_err(|failure| failure.action("mend that, and apply again for the rest"))?;
    }
    // The layer's copies go next, so the project's must be on the disk.
    #[cfg(target_os = "linux")]
    File::open(&review.project)
        .and_then(|project| Ok(rustix::fs::syncfs(project)?))
        .or_cannot("finish applying")?;
    Ok(())
}

fn unlink(layer: &Layer, path: &Path, flags: AtFlags) -> rustix::io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    rustix::fs::unlinkat(pin_beneath(&layer.lower, parent)?, name, flags)
}

fn remove(layer: &Layer, path: &Path) -> io::Result<()> {
    unlink(layer, path, AtFlags::empty())?;
    let is_gone = |parent: &&Path| {
        State::of(layer.pin(parent).ok().as_ref()).is_ok_and(|seen| seen != State::Directory)
    };
    path.ancestors()
        .skip(1)
        .take_while(is_gone)
        // One that still holds something stays.
        .for_each(|parent| drop(remove_if_empty(layer, parent)));
    Ok(())
}

/// Removes a directory that holds only directories.
fn remove_if_empty(layer: &Layer, path: &Path) -> io::Result<()> {
    list_at(&layer.lower, path)?
        .keys()
        .try_for_each(|name| remove_if_empty(layer, &path.join(name)))?;
    Ok(unlink(layer, path, AtFlags::REMOVEDIR)?)
}

fn make_directory(layer: &Layer, path: &Path) -> io::Result<OwnedFd> {
    if let (Err(Errno::NOENT), Some(parent), Some(name)) =
        (pin_beneath(&layer.lower, path), path.parent(), path.file_name())
    {
        rustix::fs::mkdirat(make_directory(layer, parent)?, name, Mode::from_raw_mode(0o777))?;
        attributes::copy(layer.pin(path)?, pin_beneath(&layer.lower, path)?)?;
    }
    Ok(pin_beneath(&layer.lower, path)?)
}

fn write(layer: &Layer, change: &Change, staged: &Path) -> io::Result<()> {
    let path = &change.path;
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let parent = make_directory(layer, parent)?;
    // Most often there is none. One that stays is removed by the next `apply` or `discard`.
    let remove_draft = || _ = rustix::fs::unlinkat(&parent, DRAFT, AtFlags::empty());
    remove_draft();
    write_draft(layer, change, staged, &parent)
        .and_then(|()| {
            // It fails unless a directory is in the way, and the rename reports one that stays.
            let _ = remove_if_empty(layer, path);
            Ok(rustix::fs::renameat(&parent, DRAFT, &parent, name)?)
        })
        .inspect_err(|_| remove_draft())
}

fn write_draft(
    layer: &Layer,
    Change { path, old, new, .. }: &Change,
    staged: &Path,
    parent: &OwnedFd,
) -> io::Result<()> {
    if let State::File { is_executable, .. } = *new {
        let mode_of = |pinned: OwnedFd| rustix::fs::fstat(pinned).map(|status| status.st_mode);
        // The host's file keeps who may read it. A new one is no more open than the guest made it.
        let is_kept = matches!(old, State::File { .. });
        let model =
            mode_of(if is_kept { pin_beneath(&layer.lower, path)? } else { layer.pin(path)? })?;
        let runners = match (old.mode() == new.mode(), is_executable) {
            (true, _) => model & 0o111,
            (_, true) => (model & 0o444) >> 2,
            _ => 0,
        };
        let mode = Mode::from_raw_mode(model & 0o666 | runners);
        let draft = File::from(rustix::fs::openat(
            parent,
            DRAFT,
            OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
            mode,
        )?);
        content::digest(&File::open(staged)?, Some(&draft))?;
        attributes::copy(layer.pin(path)?, &draft)?;
        is_kept.then(|| rustix::fs::fchmod(&draft, mode)).transpose()?;
        draft.sync_all()
    } else {
        Ok(rustix::fs::symlinkat(fs::read(staged)?, parent, DRAFT)?)
    }
}
