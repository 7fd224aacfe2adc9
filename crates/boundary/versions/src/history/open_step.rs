//! A step that the file server is writing: its logs, and the segments that may still grow.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::hash::BuildHasher;
use std::io::Result;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use brig_unix::descriptors::path_of;
use rustix::fs::Mode;

use super::keeper::Keeper;
use super::record::{KeptFile, Record};
use super::step::{self, LOG, StepName};
use super::worth::Made;
use crate::directory;
use crate::log::Log;
use crate::version::Stamp;

/// How far a log's time of modification may be behind the guest's last write.
const HEARTBEAT: Duration = Duration::from_millis(20);

/// A tree's number, and a path in that tree.
pub type Key = (usize, PathBuf);

/// A step that the file server is still writing.
pub struct OpenStep {
    pub name: StepName,
    pub keeper: Keeper,
    pub segments: BTreeMap<Key, Segment>,
    /// The versions that the guest has made, and that are not yet saved in the step.
    pub made: Made,
    /// The open logs by the tree's name, each with the time of its last heartbeat.
    logs: BTreeMap<String, (Log, Instant)>,
    /// Hashes of the paths where a file that existed before was removed, as git does before it writes one anew.
    removed: HashSet<u64>,
    last_time: u64,
    /// A shared lock on the step's directory, which tells a `prune` that the step is in use.
    _lock: File,
}

/// The guest's changes of one path, since it began or since someone else came between.
pub struct Segment {
    /// The file's stamp as the guest left it, or `None` if it left nothing there.
    pub left: Option<Stamp>,
    pub kept: Kept,
    /// Whether nothing was at the path when the segment began.
    pub is_new: bool,
    /// Whether something was at the path when the segment began, or earlier in the step.
    pub has_past: bool,
    /// Whether all that the file holds is the guest's work, or is kept elsewhere.
    pub is_guests: bool,
    /// Whether the file is in a directory of dependencies or build output.
    pub is_rebuildable: bool,
    /// Whether the file is being written through a handle that has not been closed.
    pub is_open: bool,
    pub progress: Progress,
    /// The digest in the segment's last `End` record.
    pub digest: Option<[u8; 32]>,
    /// A copy of the file as the guest left it, which a merge with the user's later edits needs.
    pub merge_base: Option<KeptFile>,
}

/// How much of the version before a segment has been kept.
pub enum Kept {
    /// Nothing yet, since only metadata has changed.
    Nothing,
    /// The overwritten ranges of a file of this size.
    Ranges { file: KeptFile, size: u64, saved: Box<Ranges> },
    /// The file itself, which has this inode and is about to lose its name.
    Link(KeptFile, u64),
    /// Nothing more needs keeping: the whole version was kept, or it may be lost.
    Whole,
}

/// How far the log is up to date with a segment's file.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    /// The log does not say how the file is now.
    Writing,
    /// The log has the file's stamp, and reading it is left for the end of the step.
    Unread,
    /// The log says how the guest left the file.
    Recorded,
}

impl Segment {
    /// Whether the file, whose stamp is `now`, is still as the guest left it. A directory changes with
    /// each entry, so only its mode counts.
    pub fn is_as_left(&self, now: Option<&Stamp>) -> bool {
        match (&self.left, now) {
            (Some(left), Some(now)) => {
                left.mode == now.mode && (now.kind().is_dir() || left.has_data_of(now))
            }
            (left, now) => left.as_ref() == now,
        }
    }

    /// Whether the user's later edits could be merged with the version before.
    pub fn needs_merge_base(&self) -> bool {
        self.has_past && matches!(self.kept, Kept::Whole)
    }
}

impl OpenStep {
    pub fn create(steps: &OwnedFd, name: StepName) -> Result<OpenStep> {
        let directory = directory::make_all(steps, &name.path(), Mode::RWXU)?;
        let lock = File::open(path_of(&directory))?;
        lock.lock_shared()?;
        Ok(OpenStep {
            keeper: Keeper::new(directory),
            segments: BTreeMap::new(),
            made: Made::default(),
            logs: BTreeMap::new(),
            removed: HashSet::new(),
            last_time: name.number,
            name,
            _lock: lock,
        })
    }

    /// Remembers that what was at `path` has been removed or moved away in this step.
    pub fn note_removed(&mut self, tree: usize, path: &Path) {
        self.removed.insert(self.removed.hasher().hash_one((tree, path)));
    }

    pub fn was_removed(&self, tree: usize, path: &Path) -> bool {
        self.removed.contains(&self.removed.hasher().hash_one((tree, path)))
    }

    /// The time for a record, which is after that of the last.
    pub fn time(&mut self) -> u64 {
        self.last_time = step::now().max(self.last_time + 1);
        self.last_time
    }

    pub fn append(&mut self, tree: &str, record: &Record) -> Result<()> {
        if !self.logs.contains_key(tree) {
            let directory = directory::make_all(&self.keeper.step, tree.as_ref(), Mode::RWXU)?;
            self.logs.insert(tree.into(), (Log::open(&directory, LOG)?, Instant::now()));
        }
        self.logs[tree].0.append(record).map(drop)
    }

    /// The heartbeat: sets the log's time of modification, at most once in `HEARTBEAT`. If the host
    /// goes down, that time tells the guest's last writes from the user's later ones.
    pub fn beat(&mut self, tree: &str) -> Result<()> {
        match self.logs.get_mut(tree) {
            Some((log, last)) if last.elapsed() > HEARTBEAT => {
                *last = Instant::now();
                log.touch()
            }
            _ => Ok(()),
        }
    }
}

/// A set of byte ranges: the end of each by its start.
#[derive(Default)]
pub struct Ranges(BTreeMap<u64, u64>);

impl Ranges {
    /// The parts of `range` that are not in the set.
    pub fn missing(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let before = self.0.range(..range.start).next_back();
        let mut from = range.start;
        let mut gaps = Vec::new();
        for (&start, &end) in
            before.into_iter().chain(self.0.range(range.start..range.end.max(range.start)))
        {
            gaps.extend((start > from).then_some(from..start));
            from = from.max(end);
        }
        gaps.extend((range.end > from).then_some(from..range.end));
        gaps
    }

    /// Adds `range`, which must not overlap the set.
    pub fn add(&mut self, range: Range<u64>) {
        let end = self.0.remove(&range.end).unwrap_or(range.end);
        match self.0.range_mut(..range.start).next_back() {
            Some((_, before)) if *before == range.start => *before = end,
            _ => drop(self.0.insert(range.start, end)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_byte_is_missing_once(writes in prop::collection::vec((0..40u64, 0..40u64), 0..12)) {
            let mut ranges = Ranges::default();
            let mut saved = [false; 40];
            for (start, end) in writes {
                let missing = ranges.missing(start..end);
                let expected = Vec::from_iter((start..end).filter(|at| !saved[*at as usize]));
                prop_assert_eq!(Vec::from_iter(missing.iter().cloned().flatten()), expected);
                (start..end).for_each(|at| saved[at as usize] = true);
                missing.into_iter().for_each(|range| ranges.add(range));
            }
        }
    }
}
