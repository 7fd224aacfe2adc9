//! The room that a history takes, and which kept files are evicted when there is too little.
//!
//! Copies count against the limit. Links cost no room when they are made, so they do not. But they keep
//! a deleted file's room from coming free, so those that may be evicted have a bound of their own.

use std::fs::File;
use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::Path;

use brig_base::ResultExt;
use rustix::fs::{AtFlags, Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::step::{self, StepName};
use crate::directory;
use crate::state::find;
use crate::version::Stamp;

/// By default the history may take one part in this many of the room that is free without it.
const SHARE: u64 = 4;
/// A sparse file in each bin, whose length is the room that the bin takes. Changing that length needs no room.
const SIZE: &str = "size";
const BLOCK: u64 = 4096;
/// Of the versions that the guest made, those over this size go before any source file does.
const LARGE: u64 = 1 << 20;

/// What would be lost with a version. The lowest is evicted first.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Worth {
    /// The file is in a directory of dependencies or build output.
    Rebuildable,
    /// The guest made it, and what it replaced was kept.
    Guests,
    /// The file may hold the user's work, so it is never evicted.
    Users,
}

/// One of a step's directories of kept files.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bin {
    pub worth: Worth,
    /// Whether its files count against the limit, as copies do and links do not.
    pub is_counted: bool,
}

impl Bin {
    pub const fn copies(worth: Worth) -> Bin {
        Bin { worth, is_counted: true }
    }

    pub const fn links(worth: Worth) -> Bin {
        Bin { worth, is_counted: false }
    }

    /// The name of the bin's directory in a step.
    pub fn name(self) -> &'static str {
        let names = match self.is_counted {
            true => ["rebuildable-copies", "guest-copies", "user-copies"],
            false => ["rebuildable-links", "guest-links", "user-links"],
        };
        names[self.worth as usize]
    }

    fn size(self, steps: &OwnedFd, step: &StepName) -> u64 {
        let found = find(steps, &step.path().join(self.name()).join(SIZE)).ok().flatten();
        found.and_then(|size| Stamp::of(size).ok()).map_or(0, |size| size.size)
    }
}

/// The recorded size of a bin.
pub(super) struct Size(File);

impl Size {
    pub fn open(bin: &OwnedFd) -> Result<Size> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        let file = rustix::fs::openat(bin, SIZE, flags | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR);
        Ok(Size(file?.into()))
    }

    pub fn add(&self, bytes: i64) -> Result<()> {
        self.0.set_len(self.0.metadata()?.len().saturating_add_signed(bytes))
    }
}

/// The room that a file takes, and at least that of one block.
pub(super) fn room_of(file: &OwnedFd) -> Result<u64> {
    Ok((rustix::fs::fstat(file)?.st_blocks as u64 * 512).max(BLOCK))
}

/// The history's use of the disk, as last measured and counted on from there.
#[derive(Default)]
pub struct Space {
    /// The limit in bytes that the user has set, or `None` for the default share of the free disk.
    pub setting: Option<u64>,
    /// The bytes of copies, by their worth. Those of the user's that are past their week are left out.
    copies: [u64; 3],
    /// The bytes of the links that may be evicted.
    links: u64,
    free: u64,
}

impl Space {
    pub fn new(setting: Option<u64>) -> Space {
        Space { setting, ..Space::default() }
    }

    /// Reads the recorded sizes of all the steps' bins, and the free room on the disk.
    pub fn measure(&mut self, steps: &OwnedFd) -> Result<()> {
        let all = step::list(steps)?;
        let total = |bin: Bin| -> u64 {
            let counts = |step: &&StepName| bin.worth != Worth::Users || !step.is_expired();
            all.iter().filter(counts).map(|step| bin.size(steps, step)).sum()
        };
        self.copies = [Worth::Rebuildable, Worth::Guests, Worth::Users]
            .map(|worth| total(Bin::copies(worth)));
        self.links = total(Bin::links(Worth::Rebuildable)) + total(Bin::links(Worth::Guests));
        self.look_at_disk(steps)
    }

    pub(super) fn look_at_disk(&mut self, steps: &OwnedFd) -> Result<()> {
        let disk = rustix::fs::fstatvfs(steps)?;
        self.free = disk.f_bavail.saturating_mul(disk.f_frsize);
        Ok(())
    }

    /// The bytes that count against the limit.
    pub fn used(&self) -> u64 {
        self.copies.iter().sum()
    }

    fn share(&self) -> u64 {
        self.free.saturating_add(self.used() + self.links) / SHARE
    }

    pub fn limit(&self) -> u64 {
        self.setting.unwrap_or(self.share())
    }

    /// Evicts copies that are worth at most `worth` until a copy of `bytes` fits, and returns whether it does.
    pub(super) fn make_room(&mut self, steps: &OwnedFd, worth: Worth, bytes: u64) -> Result<bool> {
        let could_fit = |space: &Space| {
            let staying = &space.copies[(worth as usize + 1).min(Worth::Users as usize)..];
            staying.iter().sum::<u64>().saturating_add(bytes) <= space.limit()
        };
        if self.used().saturating_add(bytes) <= self.limit() {
            return Ok(true);
        } else if worth != Worth::Users && !could_fit(self) {
            return Ok(false);
        }
        self.measure(steps)?;
        let excess = self.used().saturating_add(bytes).saturating_sub(self.limit());
        if excess > 0 && could_fit(self) {
            // More than is needed is evicted, or each further file would cost a look at every step.
            self.evict(steps, true, worth, excess + self.limit() / 16)?;
        }
        Ok(self.used().saturating_add(bytes) <= self.limit())
    }

    /// Adds to the totals the `bytes` that were put in `bin`, or taken out if they are negative.
    pub(super) fn count(&mut self, bin: Bin, bytes: i64) {
        let add = |total: &mut u64, bytes: i64| *total = total.saturating_add_signed(bytes);
        if bin.is_counted {
            add(&mut self.copies[bin.worth as usize], bytes);
            add(&mut self.free, -bytes);
        } else if bin.worth != Worth::Users {
            add(&mut self.links, bytes);
        }
    }

    /// Evicts links until they are within their bound, which shrinks as the disk fills.
    pub fn bound_links(&mut self, steps: &OwnedFd) -> Result<()> {
        match self.links.saturating_sub(self.share()) {
            0 => Ok(()),
            excess => self.evict(steps, false, Worth::Guests, excess + self.links / 16).map(drop),
        }
    }

    /// Evicts at least `bytes` from a full disk, if so many are worth at most `up_to`. Returns whether
    /// any came free.
    pub(super) fn free_up(&mut self, steps: &OwnedFd, up_to: Worth, bytes: u64) -> Result<bool> {
        let mut freed = 0;
        for worth in [Worth::Rebuildable, Worth::Guests].into_iter().filter(|worth| *worth <= up_to)
        {
            for is_counted in [false, true] {
                freed += self.evict(steps, is_counted, worth, bytes.saturating_sub(freed))?;
            }
        }
        Ok(freed > 0)
    }

    /// Deletes copies or links that are worth at most `up_to`, and never the user's. Within each
    /// worth the oldest step's go first. Returns the bytes that came free.
    fn evict(
        &mut self,
        steps: &OwnedFd,
        is_counted: bool,
        up_to: Worth,
        wanted: u64,
    ) -> Result<u64> {
        let all = step::list(steps)?;
        let mut freed = 0;
        let order = [(Worth::Rebuildable, 0), (Worth::Guests, LARGE), (Worth::Guests, 0)];
        for (worth, from_size) in order.into_iter().filter(|(worth, _)| *worth <= up_to) {
            let bin = Bin { worth, is_counted };
            for step in &all {
                if freed < wanted && bin.size(steps, step) > from_size {
                    let path = step.path().join(bin.name());
                    let emptied = empty(steps, &path, from_size, wanted - freed);
                    freed += emptied.or_log("make room in the history").unwrap_or(0);
                }
            }
        }
        self.measure(steps).map(|()| freed)
    }
}

/// Deletes the bin's files of at least `from_size`, until `wanted` bytes have come free.
fn empty(steps: &OwnedFd, path: &Path, from_size: u64, wanted: u64) -> Result<u64> {
    let bin = directory::open_path(steps, path)?;
    let mut freed = 0;
    for name in directory::list(&bin)?.keys().filter(|name| *name != SIZE) {
        let room = find(&bin, name.as_ref())?.map_or(Ok(0), |file| room_of(&file))?;
        if room >= from_size && rustix::fs::unlinkat(&bin, name, AtFlags::empty()).is_ok() {
            freed += room;
        }
        if freed >= wanted {
            return Size::open(&bin)?.add(-(freed as i64)).map(|()| freed);
        }
    }
    // An undo takes files out of a bin, so one that is empty now may have been counted too high.
    Size::open(&bin)?.add(if from_size == 0 { i64::MIN } else { -(freed as i64) }).map(|()| freed)
}
