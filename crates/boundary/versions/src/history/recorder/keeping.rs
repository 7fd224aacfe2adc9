//! Keeps a version in the cheapest way that the coming change allows.

use std::fs::File;
use std::io::{self, Result};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use brig_base::ResultExt;
use rustix::io::Errno;

use super::{Recorder, Writer, is_full, over_limit};
use crate::content::MAX_TEXT;
use crate::history::keeper::Keeper;
use crate::history::open_step::{Kept, Progress, Segment};
use crate::history::record::{Bytes, KeptFile, Record};
use crate::history::space::{Bin, Worth, room_of};
use crate::state::{State, find, open_as_owner};
use crate::version::{Stamp, Version};
use crate::{digest, directory};

/// A file up to this size is copied whole before it is written.
pub(super) const SMALL: u64 = 1 << 20;
/// Ranges are kept in whole pages.
const PAGE: u64 = 4096;

/// What a change destroys.
pub enum Need {
    Metadata,
    /// These bytes are overwritten or cut off.
    Range(Range<u64>),
    /// The file loses its name. If `is_open`, the guest can still write it afterwards.
    Unlink {
        is_open: bool,
    },
    /// The name goes, but the file stays in the tree under another.
    Copy,
}

/// Whether the history may know the file by its stamp alone, so that a new time matters.
pub fn is_known_by_stamp(stamp: &Stamp) -> bool {
    stamp.kind().is_file() && stamp.size > SMALL
}

/// Reads a symbolic link's target, to be kept in the record itself.
pub fn target_of(link: &OwnedFd) -> Result<Bytes> {
    Ok(Bytes::Inline(rustix::fs::readlinkat(link, c"", Vec::new())?.into_bytes()))
}

fn is_text(file: &File) -> bool {
    let mut start = [0; 8000];
    file.read_exact_at(&mut start, 0).is_ok() && !start.contains(&0)
}

impl Recorder {
    /// Whether `path` is in a git directory. Every tree but the first is a repository.
    pub(super) fn is_in_git(&self, writer: Writer, path: &Path) -> bool {
        writer.tree > 0 || path.iter().any(|name| name == ".git")
    }

    /// Returns the version at `path`, where its bytes are now, and a segment that begins with it.
    pub(super) fn keep(
        &mut self,
        writer: Writer,
        path: &Path,
        found: Option<&OwnedFd>,
        need: &Need,
    ) -> Result<(Version, Bytes, Segment)> {
        let mut version = Version::unread(found)?;
        let tree = (writer.tree, &self.trees[writer.tree].top);
        let judged = self.judge.worth(&self.steps, tree, path, &version.stamp)?;
        // A ref or an object that the guest wrote holds the user's commits too, so it counts as the user's.
        let is_repository = self.is_in_git(writer, path) && !path.ends_with("index");
        let worth = if is_repository && judged == Worth::Guests { Worth::Users } else { judged };
        let (bytes, kept) = match (found, version.state) {
            (Some(link), State::Link { .. }) => (target_of(link)?, Kept::Whole),
            (Some(file), State::File { .. }) => {
                self.keep_file(writer, path, (file, &mut version), worth, need)?
            }
            _ => (Bytes::Nowhere, Kept::Whole),
        };
        let is_whole = matches!(kept, Kept::Whole | Kept::Link(..));
        let segment = Segment {
            left: found.map(|_| version.stamp),
            is_new: found.is_none(),
            has_past: found.is_some() || self.step(writer.kind).was_removed(writer.tree, path),
            is_guests: is_whole || self.judge.is_made(&self.steps, &version.stamp),
            is_rebuildable: worth == Worth::Rebuildable,
            is_open: false,
            progress: Progress::Writing,
            digest: None,
            merge_base: None,
            kept,
        };
        Ok((version, bytes, segment))
    }

    fn keep_file(
        &mut self,
        writer: Writer,
        path: &Path,
        (file, version): (&OwnedFd, &mut Version),
        worth: Worth,
        need: &Need,
    ) -> Result<(Bytes, Kept)> {
        let size = version.stamp.size;
        match need {
            Need::Metadata => return Ok((Bytes::Unchanged, Kept::Nothing)),
            Need::Unlink { is_open } if Keeper::is_linkable(file)? => {
                if let Some(kept) = self.keep_link(writer, path, file, worth)? {
                    let step = self.step(writer.kind).name.path();
                    self.still_open.extend(is_open.then_some((version.stamp.inode, (step, kept))));
                    return Ok((Bytes::Link(kept), Kept::Link(kept, version.stamp.inode)));
                }
            }
            Need::Range(range) if size > SMALL && (range.start > 0 || range.end < size) => {
                // Only a whole text can be merged with the user's later edits.
                let is_cheap =
                    size <= MAX_TEXT && self.space.used() + size <= self.space.limit() / 2;
                if !is_cheap || worth == Worth::Rebuildable || !is_text(&open_as_owner(file)?) {
                    let keeper = &mut self.step(writer.kind).keeper;
                    let kept = keeper.next(Bin::copies(worth))?;
                    keeper.write(kept, |_| Ok(()))?;
                    return Ok((
                        Bytes::Ranges(kept),
                        Kept::Ranges { file: kept, size, saved: Box::default() },
                    ));
                }
            }
            _ => {}
        }
        let copied =
            self.within_limit(writer, worth, room_of(file)?, |keeper| copy(keeper, file, worth))?;
        if let Some((_, Some(digest))) = copied {
            *version = version.clone().with_digest(digest);
        }
        Ok((copied.map_or(Bytes::Nowhere, |(kept, _)| Bytes::Copy(kept)), Kept::Whole))
    }

    /// Keeps a file by a hard link. Returns `None` where none can be made, as across file systems or to
    /// another user's file.
    fn keep_link(
        &mut self,
        writer: Writer,
        path: &Path,
        file: &OwnedFd,
        worth: Worth,
    ) -> Result<Option<KeptFile>> {
        let stamp = rustix::fs::fstat(file)?;
        let room = room_of(file)?;
        let bin = Bin::links(worth);
        let is_one_disk = stamp.st_dev == rustix::fs::fstat(&self.steps)?.st_dev;
        let Some(step) = self.open[writer.kind as usize].as_mut().filter(|_| is_one_disk) else {
            return Ok(None);
        };
        let kept = step.keeper.next(bin)?;
        let linked = match step.keeper.link(file, kept) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                (self.linker)(writer.tree, path, &step.name.path().join(kept.path()))
            }
            linked => linked,
        };
        match linked {
            Err(error) if is_full(&error) => return Err(error),
            Err(_) => return Ok(None),
            Ok(()) if worth == Worth::Users => {}
            Ok(()) => {
                step.keeper
                    .count(bin, room as i64)
                    .inspect_err(|_| _ = step.keeper.remove(kept))?;
                self.space.count(bin, room as i64);
            }
        }
        Ok(Some(kept))
    }

    /// Makes `room` in the bin of copies, and runs `write`. If that fails, the result is an error for a
    /// version of the user's, and `None` for any other, which may be lost.
    fn within_limit<T>(
        &mut self,
        writer: Writer,
        worth: Worth,
        room: u64,
        mut write: impl FnMut(&mut Keeper) -> Result<T>,
    ) -> Result<Option<T>> {
        let bin = Bin::copies(worth);
        let error = loop {
            if !self.space.make_room(&self.steps, worth, room)? {
                break over_limit();
            }
            let keeper = &mut self.step(writer.kind).keeper;
            match keeper.size(bin).map(drop).and_then(|()| write(keeper)) {
                Ok(written) => {
                    keeper.count(bin, room as i64)?;
                    self.space.count(bin, room as i64);
                    return Ok(Some(written));
                }
                Err(error)
                    if is_full(&error) && self.space.free_up(&self.steps, worth, room)? => {}
                Err(error) => break error,
            }
        };
        if worth == Worth::Users { Err(error) } else { Ok(None) }
    }

    /// Keeps the bytes in `range` that the segment has not kept yet, if it keeps ranges.
    pub(super) fn keep_range(
        &mut self,
        writer: Writer,
        path: &Path,
        file: &OwnedFd,
        range: Range<u64>,
    ) -> Result<()> {
        let Some(Segment { kept: Kept::Ranges { file: kept, size, saved }, .. }) =
            self.segment(writer, path)
        else {
            return Ok(());
        };
        let end = range.end.min(*size).next_multiple_of(PAGE).min(*size);
        let missing = if range.start < *size {
            saved.missing(range.start / PAGE * PAGE..end)
        } else {
            Vec::new()
        };
        let kept = *kept;
        for range in missing {
            let room = (range.end - range.start).min(room_of(file)?);
            let from = open_as_owner(file)?;
            let add = |keeper: &mut Keeper| keeper.add_range(kept, &from, range.clone());
            let is_saved = self.within_limit(writer, kept.bin.worth, room, add)?.is_some();
            if is_saved {
                self.append(writer, &Record::Overwritten(path.into(), range.clone()))?;
            } else {
                // An incomplete set of ranges would restore a wrong file, so all of them are dropped.
                self.release(writer, &Bytes::Ranges(kept));
            }
            match self.segment(writer, path).map(|segment| &mut segment.kept) {
                Some(Kept::Ranges { saved, .. }) if is_saved => saved.add(range),
                lost => {
                    lost.into_iter().for_each(|kept| *kept = Kept::Whole);
                    break;
                }
            }
        }
        Ok(())
    }

    /// Copies a file as the guest left it, so that the user's later edits can be merged.
    pub(super) fn keep_merge_base(
        &mut self,
        writer: Writer,
        file: &OwnedFd,
    ) -> Option<(KeptFile, [u8; 32])> {
        let room = room_of(file).ok()?;
        // A merge base is not worth evicting any other version, so it must fit as things are.
        (self.space.used() + room <= self.space.limit()).then_some(())?;
        let copied = self
            .within_limit(writer, Worth::Guests, room, |keeper| copy(keeper, file, Worth::Guests));
        let (kept, digest) = copied.or_log("keep a file for merging")??;
        Some((kept, digest?))
    }

    /// Deletes bytes that no record needs.
    pub(super) fn release(&mut self, writer: Writer, bytes: &Bytes) {
        if let Bytes::Link(kept) | Bytes::Copy(kept) | Bytes::Ranges(kept) = bytes {
            let room = self.step(writer.kind).keeper.remove(*kept);
            self.space.count(kept.bin, -(room as i64));
        }
    }

    /// Prepares an edit of an open file that has no name here any more.
    pub(super) fn keep_nameless(
        &mut self,
        writer: Writer,
        file: &OwnedFd,
        need: &Need,
    ) -> Result<()> {
        let status = rustix::fs::fstat(file)?;
        let is_it =
            |found: &OwnedFd| Stamp::of(found).is_ok_and(|found| found.inode == status.st_ino);
        if let Some((step, kept)) = self.still_open.get(&status.st_ino).cloned()
            && find(&self.steps, &step.join(kept.path()))?.is_some_and(|found| is_it(&found))
        {
            // The history has a link to this very file, which the edit would change, so a copy takes
            // its place there.
            let mut keeper = Keeper::new(directory::open_path(&self.steps, &step)?);
            let detach = |_: &mut Keeper| {
                keeper.replace(kept, |copy| digest::copy(&open_as_owner(file)?, copy))
            };
            if self.within_limit(writer, kept.bin.worth, room_of(file)?, detach)?.is_none() {
                keeper.remove(kept);
            }
            return Ok(());
        }
        match need {
            // The file has a name that is not known here, so what is overwritten could not be put back.
            Need::Range(range) if status.st_nlink > 0 && range.start < status.st_size as u64 => {
                Err(Errno::STALE.into())
            }
            _ => Ok(()),
        }
    }
}

/// Copies a file into the step. Returns the copy, with its digest if it is small enough to be compared by that.
fn copy(keeper: &mut Keeper, file: &OwnedFd, worth: Worth) -> Result<(KeptFile, Option<[u8; 32]>)> {
    let kept = keeper.next(Bin::copies(worth))?;
    let from = open_as_owner(file)?;
    let digest = keeper.write(kept, |to| match from.metadata()?.len() <= MAX_TEXT {
        true => digest::of_file(&from, Some(to)).map(Some),
        false => digest::copy(&from, to).map(|()| None),
    })?;
    Ok((kept, digest))
}
