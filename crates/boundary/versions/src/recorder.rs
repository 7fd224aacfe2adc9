//! Keeps what each file was before the guest changed it, and how the guest left it.
//!
//! The history has a numbered directory for each run, and in that a store and a log for each tree. The
//! recorder writes to the newest. It never makes a change fail: what it cannot keep shows in the log.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use brig_base::ResultExt;
use brig_unix::descriptors::pin_beneath;
use rustix::fs::{AtFlags, Mode};
use serde::{Deserialize, Serialize};

use crate::base::CONTENTS;
use crate::content::MAX_TEXT;
use crate::directory;
use crate::log::Log;
use crate::state::find;
use crate::store::{self, Store};
use crate::version::{Stamp, Version};

/// The end of the name of a run's directory.
pub const RUN: &str = "run";
pub const LOG: &str = "log";
/// An empty file in a run's directory. It is removed when a record is lost, which needs no room.
pub const COMPLETE: &str = "complete";
/// What one run keeps of small files, and again of large ones. They count apart, so that build
/// output cannot take the room of sources.
pub const RUN_BYTES: u64 = 2 << 30;
const SMALL: u64 = 256 << 10;
/// What a file takes on the disk at least.
const BLOCK: u64 = 4096;

#[derive(Serialize, Deserialize)]
pub enum Record {
    /// The guest begins to change the path, for the first time or after the host has.
    Before(OsString, Version),
    /// How the guest has left it for now.
    After(OsString, Version),
}

pub struct Recorder {
    tree: OwnedFd,
    history: OwnedFd,
    /// The tree's name in a run's directory.
    name: String,
    run: Option<Run>,
    limit: u64,
}

struct Run {
    name: OsString,
    directory: OwnedFd,
    log: Log,
    store: Store,
    /// Bytes for small files and records, and for large files.
    room: [u64; 2],
    /// The last part of the room for small files is for the records, which say what was not kept.
    reserve: u64,
    paths: HashMap<PathBuf, Changed>,
    /// How many records that still count name each stored file.
    uses: HashMap<PathBuf, usize>,
    /// The paths whose last record lacks something that [`Recorder::flush`] adds.
    unflushed: HashSet<PathBuf>,
}

struct Changed {
    /// As the guest left it. Nothing for what is absent.
    left: Option<Stamp>,
    /// There was a file before, so the host's later edits can be merged.
    can_merge: bool,
    after: Version,
}

impl Recorder {
    /// `limit` is [`RUN_BYTES`], but in tests.
    pub fn new(tree: OwnedFd, history: OwnedFd, name: String, limit: u64) -> Recorder {
        let mut recorder = Recorder { tree, history, name, run: None, limit };
        recorder.flush();
        recorder
    }

    pub fn is_recording(&self) -> bool {
        self.run.is_some()
    }

    /// Completes the records so far, and goes on to a newer run if there is one.
    pub fn flush(&mut self) {
        for path in
            self.run.as_mut().map(|run| std::mem::take(&mut run.unflushed)).unwrap_or_default()
        {
            self.on_run(&path, |run, found| match run.paths.get(&path) {
                Some(changed) if is_as_left(changed.left, found)? => {
                    run.record_after(&path, found, MAX_TEXT)
                }
                _ => Ok(()),
            });
        }
        let names = directory::list(&self.history).or_log("list the history").unwrap_or_default();
        let newest =
            names.into_keys().rfind(|name| name.as_encoded_bytes().ends_with(RUN.as_bytes()));
        if newest.as_ref() != self.run.as_ref().map(|run| &run.name) {
            self.run = newest.and_then(|name| self.open_run(name).or_log("begin to record a run"));
        }
    }

    fn open_run(&self, name: OsString) -> Result<Run> {
        let directory = pin_beneath(&self.history, name.as_ref())?;
        let open = || {
            let own = directory::make_all(&directory, self.name.as_ref(), Mode::RWXU)?;
            let store = Store::open(&own, CONTENTS)?;
            // What an earlier file server has kept is in use.
            let uses =
                directory::list(&store.0)?.into_keys().map(|name| (name.into(), 1)).collect();
            Ok((Log::open(&own, LOG)?, store, uses))
        };
        let (log, store, uses) =
            open().inspect_err(|_: &std::io::Error| mark_incomplete(&directory))?;
        let (paths, unflushed) = Default::default();
        Ok(Run {
            name,
            directory,
            log,
            store,
            room: [self.limit; 2],
            reserve: self.limit / 10,
            paths,
            uses,
            unflushed,
        })
    }

    /// Called before each change of `path`.
    pub fn before(&mut self, path: &Path) {
        self.on_run(path, |run, found| {
            if let Some(changed) = run.paths.get(path)
                && is_as_left(changed.left, found)?
            {
                return Ok(());
            }
            let version = run.keep(found)?;
            let left = found.map(Stamp::of).transpose()?;
            let changed =
                Changed { left, can_merge: version.state.is_file(), after: Version::default() };
            run.paths.insert(path.into(), changed);
            run.append(&Record::Before(path.into(), version))
        });
    }

    /// Called after each change of `path`. `is_open` says that more writes may follow, so that the
    /// file need not be read yet.
    pub fn after(&mut self, path: &Path, is_open: bool) {
        self.on_run(path, |run, found| {
            let Some(changed) = run.paths.get_mut(path) else { return Ok(()) };
            changed.left = found.map(Stamp::of).transpose()?;
            // An editor's `git status` may replace the index at any moment.
            let limit = if path.ends_with("index") { MAX_TEXT } else { SMALL };
            if is_open || changed.left.is_some_and(|left| left.size > limit) {
                run.unflushed.insert(path.into());
            } else {
                run.unflushed.remove(path);
            }
            if is_open { Ok(()) } else { run.record_after(path, found, limit) }
        });
    }

    /// Called when the guest closes the file at `path`.
    pub fn closed(&mut self, path: &Path) {
        if self.run.as_ref().is_some_and(|run| run.unflushed.contains(path)) && self.has_begun(path)
        {
            self.after(path, false);
        }
    }

    /// Whether the guest has changed `path` in this run, and nobody else has since.
    pub fn has_begun(&self, path: &Path) -> bool {
        let changed = self.run.as_ref().and_then(|run| run.paths.get(path));
        changed.is_some_and(|changed| {
            find(&self.tree, path)
                .and_then(|found| is_as_left(changed.left, found.as_ref()))
                .unwrap_or(false)
        })
    }

    /// All that lies below the directory at `path`, relative to it.
    pub fn below(&mut self, path: &Path) -> Vec<PathBuf> {
        let (mut found, mut waiting) = (Vec::new(), vec![PathBuf::new()]);
        while let Some(inner) = waiting.pop() {
            let listed = directory::list_at(&self.tree, &path.join(&inner));
            for (name, kind) in listed.inspect_err(|_| self.lose()).unwrap_or_default() {
                found.push(inner.join(&name));
                waiting.extend(kind.is_dir().then(|| inner.join(name)));
            }
        }
        found
    }

    fn on_run(
        &mut self,
        path: &Path,
        action: impl FnOnce(&mut Run, Option<&OwnedFd>) -> Result<()>,
    ) {
        let Some(run) = self.run.as_mut().filter(|_| path.file_name().is_some()) else { return };
        if find(&self.tree, path).and_then(|found| action(run, found.as_ref())).is_err() {
            self.lose();
        }
    }

    fn lose(&self) {
        self.run.iter().for_each(|run| mark_incomplete(&run.directory));
    }
}

impl Run {
    fn spend(&mut self, bytes: u64, is_large: bool) -> bool {
        let room = &mut self.room[usize::from(is_large)];
        room.checked_sub(bytes).map(|left| *room = left).is_some()
    }

    /// Describes what is there, and keeps its bytes if there is room.
    fn keep(&mut self, found: Option<&OwnedFd>) -> Result<Version> {
        let unread = Version::unread(found)?;
        let used = found
            .map(rustix::fs::fstat)
            .transpose()?
            .map_or(0, |status| status.st_blocks as u64 * 512);
        let is_spare = used > SMALL || self.room[0] > self.reserve;
        if unread.state.digest().is_none()
            || !is_spare
            || !self.spend(used.max(BLOCK), used > SMALL)
        {
            return Ok(unread);
        }
        let Some(kept) = self.store.keep(found).ok() else { return Ok(unread) };
        *self.uses.entry(store::name_of(kept.state).unwrap_or_default()).or_default() += 1;
        Ok(kept)
    }

    /// A file of up to `limit` bytes is read.
    fn record_after(&mut self, path: &Path, found: Option<&OwnedFd>, limit: u64) -> Result<()> {
        let (unread, Some(Changed { can_merge, after: last, .. })) =
            (Version::unread(found)?, self.paths.get(path))
        else {
            return Ok(());
        };
        let (can_merge, last) = (*can_merge, last.clone());
        let version = match unread.state {
            state if state.is_file() && unread.stamp.size <= limit && !can_merge => {
                Version::of(found).unwrap_or(unread)
            }
            _ if unread.stamp.size <= limit && (can_merge || !unread.state.is_file()) => {
                self.keep(found)?
            }
            _ => unread,
        };
        self.paths.entry(path.into()).and_modify(|changed| changed.after = version.clone());
        self.append(&Record::After(path.into(), version))?;
        if can_merge {
            self.release(&last);
        }
        Ok(())
    }

    /// Deletes the bytes of an outdated record, so that a file that is written often is kept once.
    fn release(&mut self, version: &Version) {
        let Some(name) = store::name_of(version.state) else { return };
        let Some(uses) = self.uses.get_mut(&name) else { return };
        *uses -= 1;
        if *uses == 0 {
            self.uses.remove(&name);
            self.store.remove(&name);
        }
        self.room[usize::from(version.stamp.size > SMALL)] += version.stamp.size.max(BLOCK);
    }

    fn append(&mut self, record: &Record) -> Result<()> {
        if self.room[0] == 0 {
            return Err(std::io::ErrorKind::QuotaExceeded.into());
        }
        self.room[0] = self.room[0].saturating_sub(self.log.append(record)? as u64);
        Ok(())
    }
}

/// Whether nobody but the guest has changed it since. A directory changes with each entry, so only
/// its mode counts.
fn is_as_left(left: Option<Stamp>, found: Option<&OwnedFd>) -> Result<bool> {
    Ok(match (left, found.map(Stamp::of).transpose()?) {
        (Some(left), Some(now)) => {
            left.mode == now.mode && (now.kind().is_dir() || left.has_data_of(&now))
        }
        (left, now) => left == now,
    })
}

fn mark_incomplete(run: &OwnedFd) {
    // It fails when that has been done already.
    let _ = rustix::fs::unlinkat(run, COMPLETE, AtFlags::empty());
}
