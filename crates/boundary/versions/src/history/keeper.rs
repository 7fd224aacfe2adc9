//! Puts files into the bins of one step.

use std::fs::File;
use std::io::Result;
use std::ops::Range;
use std::os::fd::OwnedFd;

use brig_base::ResultExt;
use brig_unix::descriptors::path_of;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};

use super::record::KeptFile;
use super::space::{Bin, Size, Worth, room_of};
use crate::state::{find, open_as_owner};
use crate::{digest, directory};

/// Keeps files in one step, each under a number in one of the step's bins.
pub struct Keeper {
    /// The step's directory.
    pub step: OwnedFd,
    bins: Vec<(Bin, OwnedFd)>,
    sizes: Vec<(Bin, Size)>,
    count: u64,
}

fn write_new<T>(bin: &OwnedFd, name: &str, fill: impl FnOnce(&File) -> Result<T>) -> Result<T> {
    let written =
        directory::create_file(bin, name, Mode::RUSR | Mode::WUSR).and_then(|file| fill(&file));
    // The disk may be full, and half a copy would keep it so.
    written.inspect_err(|_| _ = rustix::fs::unlinkat(bin, name, AtFlags::empty()))
}

impl Keeper {
    pub fn new(step: OwnedFd) -> Keeper {
        Keeper { step, bins: Vec::new(), sizes: Vec::new(), count: 0 }
    }

    fn bin(&mut self, bin: Bin) -> Result<&OwnedFd> {
        let known = self.bins.iter().position(|(open, _)| *open == bin);
        if known.is_none() {
            self.bins
                .push((bin, directory::make_all(&self.step, bin.name().as_ref(), Mode::RWXU)?));
        }
        Ok(&self.bins[known.unwrap_or(self.bins.len() - 1)].1)
    }

    /// Picks a free name in `bin`, and makes the bin if it is missing.
    pub fn next(&mut self, bin: Bin) -> Result<KeptFile> {
        self.count += 1;
        let number = self.count;
        self.bin(bin).map(|_| KeptFile { bin, number })
    }

    /// Whether a hard link would keep the file as it is. One that has a second name could still be changed by that.
    pub fn is_linkable(file: &OwnedFd) -> Result<bool> {
        Ok(rustix::fs::fstat(file)?.st_nlink == 1)
    }

    /// Hard-links `file` into the step as `kept`.
    pub fn link(&mut self, file: &OwnedFd, kept: KeptFile) -> Result<()> {
        let name = kept.number.to_string();
        Ok(rustix::fs::linkat(
            CWD,
            path_of(file),
            self.bin(kept.bin)?,
            name,
            AtFlags::SYMLINK_FOLLOW,
        )?)
    }

    /// Makes the file `kept` of what `fill` writes. No record may name it until this has returned.
    pub fn write<T>(&mut self, kept: KeptFile, fill: impl FnOnce(&File) -> Result<T>) -> Result<T> {
        write_new(self.bin(kept.bin)?, &kept.number.to_string(), fill)
    }

    /// As [`Keeper::write`], for a file that a record names, and that must therefore be whole at all times.
    pub fn replace(
        &mut self,
        kept: KeptFile,
        fill: impl FnOnce(&File) -> Result<()>,
    ) -> Result<()> {
        const DRAFT: &str = "draft";
        let bin = self.bin(kept.bin)?;
        write_new(bin, DRAFT, |draft| {
            fill(draft)?;
            Ok(rustix::fs::renameat(bin, DRAFT, bin, kept.number.to_string())?)
        })
    }

    /// Copies a range of `from` to the same offset in `kept`.
    pub fn add_range(&mut self, kept: KeptFile, from: &File, range: Range<u64>) -> Result<()> {
        let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let to =
            rustix::fs::openat(self.bin(kept.bin)?, kept.number.to_string(), flags, Mode::empty())?;
        digest::copy_range(from, &to.into(), range)
    }

    pub fn find(&self, kept: KeptFile) -> Result<Option<OwnedFd>> {
        find(&self.step, &kept.path())
    }

    /// Opens the recorded size of a bin. Once this has succeeded, counting needs no room on the disk.
    pub(super) fn size(&mut self, bin: Bin) -> Result<&Size> {
        let known = self.sizes.iter().position(|(open, _)| *open == bin);
        if known.is_none() {
            let size = Size::open(self.bin(bin)?)?;
            self.sizes.push((bin, size));
        }
        Ok(&self.sizes[known.unwrap_or(self.sizes.len() - 1)].1)
    }

    /// Adds to the recorded size of a bin.
    pub fn count(&mut self, bin: Bin, bytes: i64) -> Result<()> {
        self.size(bin)?.add(bytes)
    }

    /// Deletes a kept file, and returns the room that it took. That is 0 if it was evicted already.
    pub fn remove(&mut self, kept: KeptFile) -> u64 {
        let mut remove = || -> Result<u64> {
            let Some(room) = self.find(kept)?.as_ref().map(room_of).transpose()? else {
                return Ok(0);
            };
            rustix::fs::unlinkat(self.bin(kept.bin)?, kept.number.to_string(), AtFlags::empty())?;
            self.count(kept.bin, -(room as i64)).map(|()| room)
        };
        remove().or_log("remove a kept file").unwrap_or(0)
    }

    /// Keeps a file that is about to be deleted or replaced: by a link where that is enough, and
    /// else by a copy.
    pub fn keep(&mut self, file: &OwnedFd, bin: Bin) -> Result<KeptFile> {
        let kept = self.next(bin)?;
        if !Keeper::is_linkable(file)? || self.link(file, kept).is_err() {
            self.write(kept, |copy| digest::copy(&open_as_owner(file)?, copy))?;
        }
        (bin.worth != Worth::Users).then(|| self.count(bin, room_of(file)? as i64)).transpose()?;
        Ok(kept)
    }
}
