//! The bytes of a snapshot's files.
//!
//! A package manager replaces files and does not rewrite them, so a file that is held open keeps its bytes, and
//! nothing is copied. A person's edit does rewrite one. So small files are copied after all, up to a budget, and
//! a held file that has been written is refused.

use std::fs::File;
use std::io::Result;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use brig_versions::directory;
use brig_versions::state::{find, reopen};
use brig_versions::version::Stamp;
use rustix::fs::{AtFlags, Mode};
use rustix::io::Errno;

use super::Listing;
use crate::table::Table;

const SMALL: u64 = 16 << 10;
/// The size up to which a file at the top of an install is copied. Package managers do rewrite their own records, which
/// lie there.
const SMALL_AT_TOP: u64 = 8 << 20;
const BUDGET: u64 = 32 << 20;

/// A count of how many more files the snapshots of one process may hold open. When it runs out, they copy files.
#[derive(Clone)]
pub struct Descriptors(Arc<AtomicUsize>);

impl Descriptors {
    pub fn new(count: usize) -> Descriptors {
        Descriptors(Arc::new(count.into()))
    }

    fn take(&self) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
    }
}

/// Where the bytes of one of a snapshot's files are.
pub(super) enum Source {
    /// The bytes have been copied to this offset of the pack.
    Packed(u64),
    /// The host's file is held open.
    Held(File),
    /// A stored snapshot has the bytes in a file that is named after the node's index in the listing.
    Stored { is_link: bool },
}

/// A fixed view of one install: its listing, and a source for the bytes of each file.
pub struct Snapshot {
    pub listing: Listing,
    /// The host's directory, or the directory of a stored snapshot.
    pub(super) top: Option<OwnedFd>,
    pub(super) is_stored: bool,
    pub(super) sources: Vec<OnceLock<Source>>,
    /// The one file that all copies are appended to. It is `None` if it could not be made, as on a full disk.
    pub(super) pack: Option<File>,
    /// How many bytes of the pack are taken.
    pub(super) packed: AtomicU64,
    pub(super) descriptors: Descriptors,
}

pub(super) fn copy_bytes(
    (from, start): (&File, u64),
    (to, offset): (&File, u64),
    size: u64,
) -> Result<()> {
    let mut buffer = vec![0; size.min(1 << 20) as usize];
    for done in (0..size).step_by(1 << 20) {
        let part = &mut buffer[..(size - done).min(1 << 20) as usize];
        from.read_exact_at(part, start + done)?;
        to.write_all_at(part, offset + done)?;
    }
    Ok(())
}

impl Snapshot {
    /// Makes a snapshot of the host's directory `top`, of which `listing` is a scan. Copies go to a nameless file in
    /// `scratch`.
    pub fn of_host(
        listing: Listing,
        top: Option<OwnedFd>,
        scratch: &OwnedFd,
        descriptors: Descriptors,
    ) -> Snapshot {
        let make_pack = || {
            let name = Table::new_name()?;
            let pack = directory::create_file(scratch, &name, Mode::RUSR | Mode::WUSR)?;
            rustix::fs::unlinkat(scratch, &name, AtFlags::empty())?;
            Result::Ok(pack)
        };
        let sources = listing.nodes.iter().map(|_| OnceLock::new()).collect();
        Snapshot {
            listing,
            top,
            is_stored: false,
            sources,
            pack: make_pack().ok(),
            packed: 0.into(),
            descriptors,
        }
    }

    pub fn is_stored(&self) -> bool {
        self.is_stored
    }

    /// Copies or holds open every file, so that the host's next install cannot change it. Stops once `goes_on` is
    /// false.
    pub fn hold_all(&self, goes_on: impl Fn() -> bool) {
        let files =
            (0..self.sources.len()).filter(|at| self.listing.nodes[*at].stamp.kind().is_file());
        // A file that fails here is tried again when the guest reads it.
        files.take_while(|_| goes_on()).for_each(|at| _ = self.source(at));
    }

    /// Calls `read` with a file that has the bytes of the node `at`, and the offset at which they begin.
    pub fn read<T>(&self, at: usize, read: impl FnOnce(&File, u64) -> Result<T>) -> Result<T> {
        let checked = |file: &File, read: Result<T>| self.check(at, file).and(read);
        match self.source(at) {
            Ok(Source::Packed(offset)) => read(self.pack.as_ref().ok_or(Errno::IO)?, *offset),
            Ok(Source::Held(file)) => checked(file, read(file, 0)),
            Ok(Source::Stored { is_link }) => {
                let file = self.open(at.to_string().as_ref())?;
                if *is_link { checked(&file, read(&file, 0)) } else { read(&file, 0) }
            }
            Err(_) if !self.is_stored => {
                let file = self.open(&self.listing.path(at))?;
                checked(&file, read(&file, 0))
            }
            Err(error) => Err(error),
        }
    }

    fn open(&self, path: &std::path::Path) -> Result<File> {
        let found = find(self.top.as_ref().ok_or(Errno::IO)?, path)?.ok_or(Errno::IO)?;
        if Stamp::of(&found)?.kind().is_file() { reopen(&found) } else { Err(Errno::IO.into()) }
    }

    /// Fails if `file` is not the one that was listed, or has been written since. The inode number is not compared for
    /// a stored snapshot, which may have been moved to another disk.
    pub(super) fn check(&self, at: usize, file: &File) -> Result<()> {
        let listed = &self.listing.nodes[at].stamp;
        let now = Stamp::of(file)?;
        let now = if self.is_stored { Stamp { inode: listed.inode, ..now } } else { now };
        if now.has_data_of(listed) { Ok(()) } else { Err(Errno::IO.into()) }
    }

    /// Returns where the bytes of the node `at` are. On first use, the host's file is copied or held open.
    pub(super) fn source(&self, at: usize) -> Result<&Source> {
        let (node, known) =
            self.listing.nodes.get(at).zip(self.sources.get(at)).ok_or(Errno::STALE)?;
        if let Some(source) = known.get() {
            return Ok(source);
        } else if self.is_stored {
            return Err(Errno::IO.into());
        }
        let file = self.open(&self.listing.path(at))?;
        let size = node.stamp.size;
        self.check(at, &file)?;
        let is_small = size <= if node.parent == 0 { SMALL_AT_TOP } else { SMALL };
        let pack = || {
            let offset = self.packed.fetch_add(size, Relaxed);
            copy_bytes((&file, 0), (self.pack.as_ref().ok_or(Errno::NOSPC)?, offset), size)?;
            self.check(at, &file).map(|()| Source::Packed(offset))
        };
        let source = match (is_small && self.packed.load(Relaxed) < BUDGET).then(pack) {
            Some(Ok(packed)) => packed,
            _ if self.descriptors.take() => Source::Held(file),
            tried => tried.unwrap_or_else(pack)?,
        };
        if let Err(Source::Held(_)) = known.set(source) {
            self.descriptors.0.fetch_add(1, Relaxed);
        }
        Ok(known.get().ok_or(Errno::IO)?)
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        let held =
            self.sources.iter().filter(|source| matches!(source.get(), Some(Source::Held(_))));
        self.descriptors.0.fetch_add(held.count(), Relaxed);
    }
}
