//! Keeps what each file was before the guest changed it, and how the guest left it.
//!
//! The file server runs each change through one of the methods here, which first keeps what the change
//! destroys. If that cannot be kept and may not be lost, the change is not made.
//!
//! A step begins with the first change after the last one was ended, so no step is empty for want of work.

mod keeping;
mod moves;
mod segments;

use std::collections::HashMap;
use std::io::{self, Result};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use brig_base::ResultExt;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use self::keeping::Need;
use super::open_step::{Key, OpenStep, Progress};
use super::record::KeptFile;
use super::space::{Space, Worth};
use super::step::{self, Kind, StepName};
use super::worth::Classifier;
use crate::version::Stamp;

/// How often the free disk is looked at while the guest changes files.
const DISK_PERIOD: Duration = Duration::from_millis(500);
/// Past this many segments, all are ended. A later change of one of those files then costs a copy.
const MAX_SEGMENTS: usize = 300_000;

/// How many bytes are evicted at a time when the disk is full.
const ROOM_AT_ONCE: u64 = 16 << 20;

/// What a command asks of a running sandbox's recorder. Each completes the records so far.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Instruction {
    /// Only completes the records, so that a command can read them.
    Flush,
    /// Asks for the changes that have been refused since this was last asked.
    Report,
    /// The next change of this kind begins a step.
    EndStep(Kind),
    /// The next change of any kind begins a step.
    EndSteps,
    /// The next change begins a step, and a run too.
    EndRun,
    /// Sets the history's limit in bytes, or with `None` the default.
    Limit(Option<u64>),
}

/// A shared directory whose changes are recorded.
pub struct Tree {
    pub top: OwnedFd,
    /// The name of the tree's directory in a step.
    pub name: String,
}

/// Hard-links the file at a path of a tree to a path below the directory of steps. A confined file
/// server has those on two mounts, which no link can cross, so it must ask the supervisor.
pub type Linker = Box<dyn Fn(usize, &Path, &Path) -> Result<()> + Send>;

/// The author of a change, and the tree that it changes.
#[derive(Clone, Copy)]
pub struct Writer {
    /// The kind of step that the change belongs to, which is one of [`Kind::RECORDED`].
    pub kind: Kind,
    /// The index of the tree among the recorder's.
    pub tree: usize,
}

/// What a request does to a file that stays where it is.
#[derive(Clone, PartialEq)]
pub enum Edit {
    Times,
    /// Changes its mode, owner or attributes.
    Metadata,
    /// Writes these bytes, as one of many requests that end with [`Recorder::closed`].
    Write(Range<u64>),
    /// Sets its size.
    Truncate(u64),
}

/// The guest's changes that were refused because the history could not keep what they replace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusals {
    pub count: usize,
    /// The first path that could not be changed.
    pub path: std::ffi::OsString,
    /// Why the first was refused.
    pub cause: Cause,
}

/// Why the history could not keep a version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    /// The history would have exceeded its limit, which is this many bytes.
    Limit(u64),
    FullDisk,
    Other(String),
}

/// Writes one sandbox's changes to the project's history, as the file server makes them.
pub struct Recorder {
    steps: OwnedFd,
    sandbox: String,
    trees: Vec<Tree>,
    linker: Linker,
    run: u64,
    /// The open step of each of [`Kind::RECORDED`].
    open: [Option<OpenStep>; 3],
    space: Space,
    looked_at_disk: Instant,
    judge: Classifier,
    /// The files that were kept by a link while the guest had them open, by inode, each with its step.
    still_open: HashMap<u64, (PathBuf, KeptFile)>,
    /// The user's files to which the guest has added a name, under which it could write them. Each
    /// inode maps to the file's earlier path.
    linked: HashMap<u64, Key>,
    refusals: Option<Refusals>,
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// The error for a copy that the limit has no room for.
fn over_limit() -> io::Error {
    io::ErrorKind::FileTooLarge.into()
}

impl Recorder {
    /// Makes a recorder that writes below `steps`. With no `limit`, the history takes its share of the free disk.
    pub fn new(
        steps: OwnedFd,
        sandbox: String,
        trees: Vec<Tree>,
        limit: Option<u64>,
        linker: Linker,
    ) -> Recorder {
        Recorder {
            steps,
            sandbox,
            trees,
            linker,
            run: 0,
            open: Default::default(),
            space: Space::new(limit),
            looked_at_disk: Instant::now(),
            judge: Classifier::default(),
            still_open: HashMap::new(),
            linked: HashMap::new(),
            refusals: None,
        }
    }

    /// Completes the records so far, and carries out `instruction`. Only `Report` has an answer.
    pub fn follow(&mut self, instruction: Instruction) -> Option<Refusals> {
        self.flush();
        match instruction {
            Instruction::Flush => {}
            Instruction::Report => return self.refusals.take(),
            Instruction::EndStep(kind) => {
                self.open.get_mut(kind as usize).into_iter().for_each(|step| *step = None)
            }
            Instruction::EndSteps => self.open = Default::default(),
            // The judge is reset too, since a checkpoint may have made the guest's versions the user's.
            Instruction::EndRun => (self.open, self.run, self.judge) = Default::default(),
            Instruction::Limit(limit) => self.space.setting = limit,
        }
        None
    }

    /// Evicts some kept files, for a change that has found the disk full. Returns whether any room came free.
    pub fn evict(&mut self) -> bool {
        let freed = self.space.free_up(&self.steps, Worth::Guests, ROOM_AT_ONCE);
        freed.or_log("make room on the disk").unwrap_or(false)
    }

    /// Runs a change that makes `path`. `is_open` says that writes and [`Recorder::closed`] follow.
    pub fn create<T>(
        &mut self,
        writer: Writer,
        path: &Path,
        is_open: bool,
        change: impl FnOnce() -> rustix::io::Result<T>,
    ) -> rustix::io::Result<T> {
        self.prepare(writer, path, |recorder| recorder.begin(writer, path, &Need::Metadata))?;
        let changed = change();
        self.settle(
            writer,
            path,
            if is_open && changed.is_ok() { Progress::Writing } else { Progress::Recorded },
        );
        self.note_marker(writer, path);
        changed
    }

    /// Runs a change that gives `file`, which the guest knows under these `paths`, one more name.
    pub fn link<T>(
        &mut self,
        writer: Writer,
        (file, paths): (&OwnedFd, Vec<PathBuf>),
        path: &Path,
        change: impl FnOnce() -> rustix::io::Result<T>,
    ) -> rustix::io::Result<T> {
        let stamp = Stamp::of(file).map_err(|_| Errno::IO)?;
        let mut sources = self.names_of(writer, &stamp, paths);
        if !sources.is_empty() && sources.iter().all(|source| self.is_new(writer, source)) {
            return self.create(writer, path, false, change);
        }
        self.prepare(writer, path, |recorder| recorder.begin(writer, path, &Need::Metadata))?;
        let changed = change();
        // The name is new but the bytes are not, so a write through it must keep them.
        self.segment(writer, path).into_iter().for_each(|segment| segment.is_guests = false);
        self.settle(writer, path, Progress::Recorded);
        self.close(writer, path);
        self.note_marker(writer, path);
        if let Some(source) = sources.pop() {
            self.linked.insert(stamp.inode, (writer.tree, source));
        }
        changed
    }

    /// Runs a change that removes `path`. `is_open` says that the guest still has the file open.
    pub fn remove<T>(
        &mut self,
        writer: Writer,
        path: &Path,
        is_open: bool,
        change: impl FnOnce() -> rustix::io::Result<T>,
    ) -> rustix::io::Result<T> {
        self.prepare(writer, path, |recorder| recorder.begin_removal(writer, path, is_open))?;
        let changed = change();
        if changed.is_err() {
            self.settle(writer, path, Progress::Recorded);
        }
        self.forget(writer, path);
        changed
    }

    /// Runs an edit of `file`, which the guest knows under these `paths`.
    pub fn edit<T, E: From<Errno>>(
        &mut self,
        writer: Writer,
        (file, paths): (&OwnedFd, Vec<PathBuf>),
        edit: &Edit,
        change: impl FnOnce() -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let stamp = Stamp::of(file).map_err(|_| Errno::IO)?;
        let mut paths = self.names_of(writer, &stamp, paths);
        let need = match edit {
            Edit::Times | Edit::Metadata => Need::Metadata,
            Edit::Write(range) => Need::Range(range.clone()),
            Edit::Truncate(size) => Need::Range(*size..u64::MAX),
        };
        if paths.is_empty() {
            self.prepare(writer, "".as_ref(), |recorder| {
                recorder.keep_nameless(writer, file, &need)
            })?;
        } else if *edit == Edit::Times && !keeping::is_known_by_stamp(&stamp) {
            paths.retain(|path| {
                self.segment(writer, path).is_some_and(|segment| segment.is_as_left(Some(&stamp)))
            });
        }
        let is_write = matches!(edit, Edit::Write(_));
        for path in &paths {
            self.prepare(writer, path, |recorder| {
                recorder.begin_at(writer, path, Some(file), &need)?;
                recorder.expect_edit(writer, path, &need, is_write)
            })?;
        }
        let changed = change();
        for path in &paths {
            let is_writing = self.segment(writer, path).is_some_and(|segment| segment.is_open);
            let progress = if is_writing { Progress::Writing } else { Progress::Recorded };
            self.settle_at(writer, path, Some(file), progress);
        }
        changed
    }

    /// Called when the guest closes the file at `paths`. `last_of` is its inode, if no other handle is open.
    pub fn closed(&mut self, tree: usize, paths: &[PathBuf], last_of: Option<u64>) {
        if let Some(inode) = last_of {
            self.still_open.remove(&inode);
        }
        for (kind, path) in
            Kind::RECORDED.iter().flat_map(|kind| paths.iter().map(move |path| (*kind, path)))
        {
            let writer = Writer { kind, tree };
            if self
                .segment(writer, path)
                .is_some_and(|segment| segment.progress == Progress::Writing)
            {
                self.record_if_as_left(writer, path, false);
            }
        }
    }

    /// Returns those of `paths` that lead to the file, followed by the name that it had before the guest linked it.
    fn names_of(&self, writer: Writer, stamp: &Stamp, mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
        if let Some((_, first)) =
            self.linked.get(&stamp.inode).filter(|(tree, _)| *tree == writer.tree)
        {
            paths.retain(|path| path != first);
            paths.push(first.clone());
        }
        paths.retain(|path| {
            self.stamp(writer, path).is_some_and(|found| found.inode == stamp.inode)
        });
        paths
    }

    /// Runs `write`, which records what must be on the disk before `path` changes. If it fails, the
    /// refusal is noted, and the error is the one to give the guest.
    fn prepare(
        &mut self,
        writer: Writer,
        path: &Path,
        mut write: impl FnMut(&mut Recorder) -> Result<()>,
    ) -> rustix::io::Result<()> {
        let error = loop {
            match self.open_step(writer.kind).and_then(|()| write(self)) {
                Ok(()) => return Ok(()),
                Err(error) if is_full(&error) && self.evict() => {}
                Err(error) => break error,
            }
        };
        let (cause, errno) = match error.kind() {
            io::ErrorKind::FileTooLarge => (Cause::Limit(self.space.limit()), Errno::DQUOT),
            _ if is_full(&error) => (Cause::FullDisk, Errno::NOSPC),
            _ => {
                (Cause::Other(error.to_string()), Errno::from_io_error(&error).unwrap_or(Errno::IO))
            }
        };
        let first = || {
            tracing::warn!(
                "a change was refused, since the history cannot keep what it replaces: {cause:?}"
            );
            Refusals { count: 0, path: path.into(), cause }
        };
        self.refusals.get_or_insert_with(first).count += 1;
        Err(errno)
    }

    fn open_step(&mut self, kind: Kind) -> Result<()> {
        if self.open[kind as usize].is_none() {
            let number = step::next_number(&step::list(&self.steps)?);
            let run = if kind == Kind::Run && self.run > 0 { self.run } else { number };
            let name = StepName { sandbox: self.sandbox.clone(), number, kind, run };
            self.space.measure(&self.steps)?;
            self.open[kind as usize] = Some(OpenStep::create(&self.steps, name)?);
            self.run = if kind == Kind::Run { run } else { self.run };
            self.judge.begin_step();
        } else if self.step(kind).segments.len() > MAX_SEGMENTS {
            self.flush();
            self.step(kind).segments.clear();
        }
        if self.looked_at_disk.elapsed() > DISK_PERIOD {
            self.looked_at_disk = Instant::now();
            self.space.look_at_disk(&self.steps)?;
        }
        self.space.bound_links(&self.steps)
    }

    /// The open step of this kind. The caller must have prepared a change, which opens it.
    fn step(&mut self, kind: Kind) -> &mut OpenStep {
        self.open[kind as usize].as_mut().expect("a change was prepared")
    }
}
