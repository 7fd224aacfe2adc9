//! What one sandbox has in place of the host's dependency directories, by path.
//!
//! Each entry that exists has a file or a directory in `objects`, which the file server serves at the entry's path. For
//! a directory that is on the guest's disk, that object is empty and serves only as the mount point.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::io::{self, Result};
use std::ops::Bound;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use brig_base::{ResultExt, files};
use brig_unix::descriptors::{open_path_beneath, path_of};
use brig_versions::directory;
use brig_versions::log::{self, Log};
use rustix::fs::{AtFlags, Mode};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::Key;
use crate::rules::Kind;

const VERSION: u32 = 1;
const FILE: &str = "table";
const DRAFT: &str = "table.draft";
const OBJECTS: &str = "objects";
const SNAPSHOTS: &str = "snapshots";
pub const MAX_ENTRIES: usize = 200_000;

/// A digest that tells one state of the host's file or directory from another.
pub type Fingerprint = [u8; 32];
/// The fingerprint that stands for a directory which has not been scanned.
pub const UNKNOWN: Fingerprint = [1; 32];

/// What the guest has at the path of one dependency directory or file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub kind: Kind,
    /// The entry's name in `objects`, and that of its snapshot. It is `None` if the guest has removed the entry.
    pub object: Option<String>,
    /// The name of the entry's directory on the guest's disk, once it has one.
    pub disk: Option<String>,
    /// The host's install that the entry starts as, which is the lower layer of its overlay.
    pub origin: Option<Origin>,
    /// Whether the guest has changed the entry. If so, the host's later changes do not reach it.
    pub is_changed: bool,
    /// The fingerprint of what the host had at this path when the guest's copy began, or `None` if it had nothing.
    pub host: Option<Fingerprint>,
    /// Whether the host has changed its copy too, and whether the user has been told.
    pub news: Divergence,
    /// Whether the entry is a `--guest-dir`, and not one that a rule has found.
    pub is_asked_for: bool,
    /// When the guest removed the entry, if it has.
    pub removed_at: Option<SystemTime>,
    /// The directory that the entry is in. The entry is found again by this if the host renames that directory.
    pub parent: Option<Key>,
}

impl Entry {
    /// Whether the entry's contents can only be seen through a mount.
    pub fn needs_disk(&self) -> bool {
        self.disk.is_some() || self.origin.is_some()
    }

    /// Whether the entry is known to differ from what the guest would get afresh.
    pub fn is_guests(&self) -> bool {
        self.is_changed || self.origin.is_none() && self.disk.is_some()
    }
}

/// The host's install that an entry starts as.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub path: OsString,
    /// The install's fingerprint, which is known from the first mount on.
    pub fingerprint: Option<Fingerprint>,
}

/// Whether the host has changed its copy of what the guest has changed too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Divergence {
    #[default]
    None,
    /// Both have changed it, and the user has not been told.
    Untold,
    /// Both have changed it, and the user has been told.
    Told,
}

/// A lock file that the guest has written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LockChange {
    /// The digest of what the file held before.
    pub before: Option<Fingerprint>,
    pub time: SystemTime,
    /// Whether the user has been told of the change.
    pub is_told: bool,
}

#[derive(Serialize, Deserialize)]
enum Record {
    /// The version of the format. It is the first record, and must stay the first variant in every version.
    Version(u32),
    Entry(OsString, Option<Entry>),
    Dormant(OsString, Option<Entry>),
    Masked(OsString, bool),
    Garbage(String, bool),
    Lock(OsString, Option<LockChange>),
}

/// All that a table holds, as read from its log.
#[derive(Default)]
pub struct Contents {
    /// The entries by their paths in the share. None lies inside another.
    pub entries: BTreeMap<PathBuf, Entry>,
    /// The entries that are out of use, because their path is live or another entry covers it. They come back when that
    /// ends.
    pub dormant: BTreeMap<PathBuf, Entry>,
    /// The directories that the guest has removed, but that stay on the host because of the dependency directories in
    /// them.
    pub masked: BTreeSet<PathBuf>,
    /// The directories of the guest's disk that PID 1 has yet to delete.
    pub garbage: BTreeSet<String>,
    /// The lock files that the guest has written, by their paths.
    pub locks: BTreeMap<PathBuf, LockChange>,
}

/// A sandbox's table, open for changes. Each change is appended to a log before it takes effect.
pub struct Table {
    /// The table's directory, which has the log, `objects` and `snapshots`.
    pub top: OwnedFd,
    pub objects: OwnedFd,
    pub snapshots: OwnedFd,
    contents: Contents,
    log: Log,
    appended: usize,
}

fn put<T>(map: &mut BTreeMap<PathBuf, T>, path: OsString, value: Option<T>) {
    match value {
        Some(value) => map.insert(path.into(), value),
        None => map.remove(Path::new(&path)),
    };
}

fn mark<T: Ord>(set: &mut BTreeSet<T>, member: T, is_in: bool) {
    if is_in {
        set.insert(member)
    } else {
        set.remove(&member)
    };
}

impl Contents {
    /// Reads the table in `top`, which a file server may have open.
    pub fn read(top: &OwnedFd) -> Result<Contents> {
        let records = log::read::<Record>(top, FILE, 0)?.0;
        let mut contents = Contents::default();
        if let Some(Record::Version(other)) =
            records.first().filter(|first| !matches!(first, Record::Version(VERSION)))
        {
            return Err(io::Error::other(format!(
                "its dependency directories have version {other}, so it needs a newer brig"
            )));
        }
        records.into_iter().for_each(|record| contents.apply(record));
        Ok(contents)
    }

    fn apply(&mut self, record: Record) {
        match record {
            Record::Version(_) => {}
            Record::Entry(path, entry) => put(&mut self.entries, path, entry),
            Record::Dormant(path, entry) => put(&mut self.dormant, path, entry),
            Record::Masked(path, is_masked) => mark(&mut self.masked, path.into(), is_masked),
            Record::Garbage(name, is_garbage) => mark(&mut self.garbage, name, is_garbage),
            Record::Lock(path, change) => put(&mut self.locks, path, change),
        }
    }

    fn records(&self) -> impl Iterator<Item = Record> {
        let entries = self
            .entries
            .iter()
            .map(|(path, entry)| Record::Entry(path.into(), Some(entry.clone())));
        let dormant = self
            .dormant
            .iter()
            .map(|(path, entry)| Record::Dormant(path.into(), Some(entry.clone())));
        let masked = self.masked.iter().map(|path| Record::Masked(path.into(), true));
        let garbage = self.garbage.iter().map(|name| Record::Garbage(name.clone(), true));
        let locks =
            self.locks.iter().map(|(path, change)| Record::Lock(path.into(), Some(change.clone())));
        [Record::Version(VERSION)]
            .into_iter()
            .chain(entries)
            .chain(dormant)
            .chain(masked)
            .chain(garbage)
            .chain(locks)
    }

    fn count(&self) -> usize {
        self.entries.len()
            + self.dormant.len()
            + self.masked.len()
            + self.garbage.len()
            + self.locks.len()
    }

    /// The path of the entry that `path` is, or lies in.
    pub fn top_of(&self, path: &Path) -> Option<&Path> {
        let (top, _) =
            self.entries.range::<Path, _>((Bound::Unbounded, Bound::Included(path))).next_back()?;
        path.starts_with(top).then_some(top)
    }

    /// The entry that `path` is, or lies in, and the rest of the path.
    pub fn around<'a>(&self, path: &'a Path) -> Option<(&Entry, &'a Path)> {
        let top = self.top_of(path)?;
        Some((&self.entries[top], path.strip_prefix(top).ok()?))
    }

    /// Whether the table, and not the host's directory, says what is at `path`.
    pub fn decides(&self, path: &Path) -> bool {
        self.top_of(path).is_some() || self.masked.contains(path)
    }

    /// The paths of the host's directories and files that the guest has removed since that time.
    pub fn removed(&self, since: SystemTime) -> Vec<PathBuf> {
        let removed = self.entries.iter().filter(|(_, entry)| entry.removed_at >= Some(since));
        removed.map(|(path, _)| path.clone()).collect()
    }

    /// The entries that go when `top` is discarded, dormant ones among them. A `--guest-dir` goes only by its own path.
    pub fn discarded_by(&self, top: &Path) -> BTreeSet<PathBuf> {
        let all =
            self.below(top).chain(self.dormant.iter().filter(|(path, _)| path.starts_with(top)));
        all.filter(|(path, entry)| !entry.is_asked_for || *path == top)
            .map(|(path, _)| path.clone())
            .collect()
    }

    /// The entries at and below `top`.
    pub fn below<'a>(&'a self, top: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Entry)> {
        let from_here = self.entries.range::<Path, _>((Bound::Included(top), Bound::Unbounded));
        from_here.take_while(move |(path, _)| path.starts_with(top))
    }

    pub fn masked_below<'a>(&'a self, top: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let from_here = self.masked.range::<Path, _>((Bound::Included(top), Bound::Unbounded));
        from_here.take_while(move |path| path.starts_with(top))
    }

    /// The names in `directory` that the table decides, each with whether it exists for the guest.
    pub fn names_in(&self, directory: &Path) -> BTreeMap<OsString, bool> {
        let entries = self.below(directory).map(|(path, entry)| (path, entry.object.is_some()));
        let all = entries.chain(self.masked_below(directory).map(|path| (path, false)));
        let direct = all.filter(|(path, _)| path.parent() == Some(directory));
        direct.filter_map(|(path, exists)| Some((path.file_name()?.to_owned(), exists))).collect()
    }
}

impl std::ops::Deref for Table {
    type Target = Contents;

    fn deref(&self) -> &Contents {
        &self.contents
    }
}

impl Table {
    /// Opens the table in the directory `top`. Only one process may have it open: the file server, or a command while
    /// the sandbox is stopped.
    pub fn open(top: OwnedFd) -> Result<Table> {
        let [objects, snapshots] =
            [OBJECTS, SNAPSHOTS].map(|name| directory::make_all(&top, name.as_ref(), Mode::RWXU));
        let contents = Contents::read(&top)?;
        let log = Log::open(&top, FILE)?;
        let mut table =
            Table { objects: objects?, snapshots: snapshots?, contents, log, top, appended: 0 };
        // A failure is only logged, since a sandbox whose disk is full must still start.
        table.compact().or_log("rewrite the table of dependency directories");
        Ok(table)
    }

    /// Whether the file at this path below a table's directory never changes, so that a copy can be a link.
    pub fn is_immutable(path: &Path) -> bool {
        path.iter().any(|name| name == SNAPSHOTS) && !path.iter().any(|name| name == OBJECTS)
    }

    /// Turns a path relative to `snapshots` into one relative to the table's directory.
    pub fn snapshot_path(inner: &Path) -> PathBuf {
        Path::new(SNAPSHOTS).join(inner)
    }

    /// Returns a new name for an object or a directory of the disk. It is random, since restoring a checkpoint would
    /// take a counter back.
    pub fn new_name() -> Result<String> {
        Ok(format!("{:016x}", getrandom::u64()?))
    }

    /// Opens what the guest finds at `path`. Returns `None` if the table does not decide that path.
    pub fn open_path(&self, path: &Path) -> Option<rustix::io::Result<OwnedFd>> {
        match self.around(path) {
            Some((Entry { object: Some(object), .. }, rest)) => Some(open_path_beneath(
                &self.objects,
                &Path::new(object).iter().chain(rest).collect::<PathBuf>(),
            )),
            Some(_) => Some(Err(Errno::NOENT)),
            None => self.masked.contains(path).then_some(Err(Errno::NOENT)),
        }
    }

    /// Fails with `EDQUOT` if the table is full.
    pub fn check_room(&self) -> Result<()> {
        if self.count() < MAX_ENTRIES { Ok(()) } else { Err(Errno::DQUOT.into()) }
    }

    /// Adds, changes or removes the entry at `path`. Unlike [`Table::replace`], it keeps the old entry's data.
    pub fn set(&mut self, path: &Path, entry: Option<Entry>) -> Result<()> {
        self.record(Record::Entry(path.into(), entry))
    }

    /// Adds an entry, and makes the entries at and below its path dormant.
    pub fn cover(&mut self, path: &Path, entry: Entry) -> Result<()> {
        let covered = Vec::from_iter(self.below(path).map(|(inner, _)| inner.clone()));
        for inner in covered {
            // A `--guest-dir` need not be dormant, since the disk keeps it under its fixed name.
            if self.entries[&inner].is_asked_for {
                self.set(&inner, None)
            } else {
                self.set_dormant(&inner, true)
            }?;
        }
        self.set(path, Some(entry))
    }

    pub fn update(&mut self, path: &Path, change: impl FnOnce(&mut Entry)) -> Result<()> {
        let Some(old) = self.entries.get(path) else { return Ok(()) };
        let mut entry = old.clone();
        change(&mut entry);
        if entry == *old { Ok(()) } else { self.set(path, Some(entry)) }
    }

    /// Puts another entry at `path`, or none, and deletes the old entry's data.
    pub fn replace(&mut self, path: &Path, entry: Option<Entry>) -> Result<()> {
        let old = self.entries.get(path).cloned();
        self.set(path, entry)?;
        old.map_or(Ok(()), |old| self.delete_data(old))
    }

    fn delete_data(&mut self, entry: Entry) -> Result<()> {
        entry.disk.map_or(Ok(()), |name| self.set_garbage(name, true))?;
        for parent in [&self.objects, &self.snapshots] {
            entry.object.iter().for_each(|name| delete(parent, name));
        }
        Ok(())
    }

    /// Makes the entry at `path` dormant, or brings the dormant one back.
    pub fn set_dormant(&mut self, path: &Path, is_dormant: bool) -> Result<()> {
        let entry = self.entries.get(path).cloned();
        let dormant = self.dormant.get(path).cloned();
        if is_dormant {
            self.record(Record::Dormant(path.into(), entry))?;
            self.set(path, None)?;
            dormant.map_or(Ok(()), |older| self.delete_data(older))
        } else {
            self.replace(path, dormant)?;
            self.record(Record::Dormant(path.into(), None))
        }
    }

    pub fn set_masked(&mut self, path: &Path, is_masked: bool) -> Result<()> {
        self.record(Record::Masked(path.into(), is_masked))
    }

    pub fn set_garbage(&mut self, name: String, is_garbage: bool) -> Result<()> {
        self.record(Record::Garbage(name, is_garbage))
    }

    pub fn set_lock(&mut self, path: &Path, change: Option<LockChange>) -> Result<()> {
        self.record(Record::Lock(path.into(), change))
    }

    /// Drops what the guest has at and below `top`, so that it has the host's again. Returns the paths that change.
    pub fn discard(&mut self, top: &Path) -> Result<Vec<PathBuf>> {
        let paths = Vec::from_iter(self.discarded_by(top));
        for path in &paths {
            self.dormant.contains_key(path).then(|| self.set_dormant(path, false)).transpose()?;
            self.replace(path, None)?;
        }
        let masked =
            self.masked.iter().filter(|path| path.starts_with(top) || top.starts_with(path));
        let masked = Vec::from_iter(masked.cloned());
        masked.iter().try_for_each(|path| self.set_masked(path, false))?;
        Ok([masked, paths].concat())
    }

    /// Deletes the objects and snapshots that a crash has left without an entry.
    pub fn sweep(&self) -> Result<()> {
        let entries = self.entries.values().chain(self.dormant.values());
        let used = HashSet::<_>::from_iter(entries.filter_map(|entry| entry.object.as_deref()));
        for parent in [&self.objects, &self.snapshots] {
            let names =
                directory::list(parent)?.into_keys().filter_map(|name| name.into_string().ok());
            names.filter(|name| !used.contains(&**name)).for_each(|name| delete(parent, &name));
        }
        Ok(())
    }

    fn record(&mut self, record: Record) -> Result<()> {
        self.log.append(&record)?;
        self.contents.apply(record);
        self.appended += 1;
        (self.appended > self.count() + 10_000).then(|| self.compact().or_log("rewrite a table"));
        Ok(())
    }

    fn compact(&mut self) -> Result<()> {
        self.appended = 0;
        files::optional(
            rustix::fs::unlinkat(&self.top, DRAFT, AtFlags::empty()).map_err(Into::into),
        )?;
        let draft = Log::open(&self.top, DRAFT)?;
        self.records().try_for_each(|record| draft.append(&record).map(drop))?;
        (self.count() > 0).then(|| draft.sync()).transpose()?;
        rustix::fs::renameat(&self.top, DRAFT, &self.top, FILE)?;
        self.log = draft;
        Ok(())
    }
}

/// Deletes a file or a tree. A failure is only logged, since the next start sweeps up what is left.
pub fn delete(parent: &OwnedFd, name: impl AsRef<Path>) {
    files::remove_tree(&Path::new(&path_of(parent)).join(name))
        .or_log("delete a dependency directory");
}
