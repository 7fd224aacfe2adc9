//! Puts together a step of one of brig's own verbs. It becomes part of the history by one rename.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brig_base::{Result, ResultExt, files};
use brig_versions::base::CONTENTS;
use brig_versions::content::Content;
use brig_versions::history::Keeper;
use brig_versions::history::record::{Bytes, Record};
use brig_versions::history::space::{Bin, Worth};
use brig_versions::history::step::{LOG, StepName};
use brig_versions::log::Log;
use brig_versions::state::{State, open_as_owner};
use brig_versions::store::Store;
use brig_versions::{digest, directory};
use rustix::fs::Mode;

use super::step::{Area, BASES, Kind, Step, UNFINISHED};
use super::store::History;
use crate::change::Change;
use crate::write::Method;

pub(super) const DRAFTS: &str = "drafts";
/// The bin for what brig's own verbs keep. That is never refused, so it does not count against the limit.
const OWN: Bin = Bin::links(Worth::Users);

/// A step that is being put together. It is deleted if it is dropped before `History::add` has taken it.
pub struct Draft {
    sandbox: String,
    kind: Kind,
    path: PathBuf,
    keeper: Keeper,
    store: Store,
    logs: Vec<((Area, &'static str), Log)>,
}

impl History {
    /// Begins a step of `sandbox`. The caller holds the sandbox's lock.
    pub(crate) fn draft(&self, sandbox: &str, kind: Kind) -> Result<Draft> {
        let path = self.top.join(DRAFTS).join(sandbox);
        let make = || -> io::Result<_> {
            files::remove_tree(&path).and_then(|()| fs::create_dir_all(&path))?;
            let directory: OwnedFd = File::open(&path)?.into();
            directory::create_file(&directory, UNFINISHED, Mode::RUSR)?;
            let store = Store::open(&directory, CONTENTS)?;
            let keeper = Keeper::new(directory);
            Ok(Draft {
                sandbox: sandbox.into(),
                kind,
                path: path.clone(),
                keeper,
                store,
                logs: Vec::new(),
            })
        };
        make().or_cannot(format_args!("write {}", path.display()))
    }

    /// Makes `draft` the newest step. It counts as unfinished until `Step::mark_finished`.
    pub(crate) fn add(&self, draft: Draft) -> Result<Step> {
        let number = self.next_number()?;
        let name =
            StepName { sandbox: draft.sandbox.clone(), number, kind: draft.kind, run: number };
        let add = || -> io::Result<()> {
            // The step is synced first, so that a power cut cannot lose the files that are about to be replaced.
            directory::sync(&draft.keeper.step)?;
            let path = name.path();
            let (parent, last) = directory::split(&path)?;
            let parent = directory::make_all(&self.steps, parent, Mode::RWXU)?;
            Ok(rustix::fs::renameat(rustix::fs::CWD, &draft.path, parent, last)?)
        };
        add().or_cannot(format_args!("write {}", self.top.display()))?;
        Ok(Step { name, steps: Arc::clone(&self.steps) })
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        files::remove_tree(&self.path).or_log("remove an unfinished step");
    }
}

impl Draft {
    fn append(&mut self, log: (Area, &'static str), record: &Record) -> io::Result<()> {
        if self.logs.iter().all(|(open, _)| *open != log) {
            let directory =
                directory::make_all(&self.keeper.step, log.0.name().as_ref(), Mode::RWXU)?;
            self.logs.push((log, Log::open(&directory, log.1)?));
        }
        self.logs
            .iter()
            .filter(|(open, _)| *open == log)
            .try_for_each(|(_, log)| log.append(record).map(drop))
    }

    /// Records a change with copies of both sides. Returns it with its bytes in the step, where nobody
    /// can alter them.
    pub(crate) fn record_copies(&mut self, area: Area, change: &Change) -> io::Result<Change> {
        let [old, new] = self.copy_both((area, LOG), &change.path, [&change.old, &change.new])?;
        Ok(Change::new(&change.path, old, new))
    }

    /// Records what the guest sees at `path`, and the base of that, each before and after.
    pub(crate) fn record_pending(
        &mut self,
        area: Area,
        path: &Path,
        view: [&Content; 2],
        base: [&Content; 2],
    ) -> io::Result<()> {
        self.copy_both((area, LOG), path, view)?;
        self.copy_both((area, BASES), path, base).map(drop)
    }

    /// Records that the guest's file `own` is discarded, after which the guest sees `base`.
    pub(crate) fn record_dropped(
        &mut self,
        area: Area,
        path: &Path,
        [own, base]: [&Content; 2],
        worth: Worth,
    ) -> io::Result<()> {
        let bytes = self.put_aside(own, worth)?;
        self.begin(area, path, own, bytes)?;
        self.copy((area, LOG), base, |version| Record::After(path.into(), version))?;
        self.copy_both((area, BASES), path, [base, base]).map(drop)
    }

    pub(crate) fn record_move(
        &mut self,
        area: Area,
        (from, to): (&Path, &Path),
        inode: u64,
    ) -> io::Result<()> {
        self.append(
            (area, LOG),
            &Record::Moved { from: from.into(), to: to.into(), inode, time: 0 },
        )
    }

    /// Records an edit of a tree of the host's with as little copying as its method allows. `worth` is
    /// that of the file that it replaces.
    pub(crate) fn record_edit(
        &mut self,
        area: Area,
        change: &Change,
        worth: Worth,
    ) -> io::Result<()> {
        let Change { path, old, new, .. } = change;
        let end =
            |bytes: Bytes, new: &Content| Record::End(path.into(), new.version.clone(), bytes);
        let method = Method::of(change);
        if let Method::Patch(ranges) = &method {
            return self.record_patch(area, change, ranges);
        } else if method == Method::Metadata {
            self.begin(area, path, old, Bytes::Unchanged)?;
            return self.append((area, LOG), &end(Bytes::Unchanged, new));
        }
        let bytes = self.put_aside(old, worth)?;
        self.begin(area, path, old, bytes)?;
        // A copy gets a new stamp, so it must be known by its digest.
        let new = &if method == Method::MoveBack { new.clone() } else { new.identified() };
        if let Some((_, kept)) = new.kept_at() {
            self.append((area, LOG), &end(Bytes::Borrowed(kept.into()), new))
        } else if new.version.is_unread() {
            let kept = self.keeper.next(OWN)?;
            self.keeper.write(kept, |file| new.write_to(file))?;
            self.append((area, LOG), &end(Bytes::Copy(kept), new))
        } else {
            self.copy((area, LOG), new, |version| Record::After(path.into(), version)).map(drop)
        }
    }

    /// Keeps only the `ranges` of a large file, as they are and as they are to be.
    fn record_patch(
        &mut self,
        area: Area,
        Change { path, old, new, .. }: &Change,
        ranges: &[Range<u64>],
    ) -> io::Result<()> {
        let present = open_as_owner(&old.open_path()?)?;
        let sizes = [old, new].map(|side| side.version.stamp.size);
        let ranges = Vec::from_iter(
            ranges.iter().cloned().chain(Some(sizes[0].min(sizes[1])..sizes[0].max(sizes[1]))),
        );
        let copy_ranges = |file: &File| {
            ranges.iter().try_for_each(|range| digest::copy_range(&present, file, range.clone()))
        };
        let [before, after] = [self.keeper.next(OWN)?, self.keeper.next(OWN)?];
        self.keeper.write(before, copy_ranges)?;
        self.keeper.write(after, |file| new.write_patches(file))?;
        self.begin(area, path, old, Bytes::Ranges(before))?;
        ranges.into_iter().try_for_each(|range| {
            self.append((area, LOG), &Record::Overwritten(path.into(), range))
        })?;
        let mut patched = new.version.clone();
        patched.stamp.inode = old.version.stamp.inode;
        self.append((area, LOG), &Record::End(path.into(), patched, Bytes::Ranges(after)))
    }

    /// Keeps a file or link that is about to lose its name.
    fn put_aside(&mut self, content: &Content, worth: Worth) -> io::Result<Bytes> {
        Ok(match content.state() {
            State::File { .. } => {
                Bytes::Link(self.keeper.keep(&content.open_path()?, Bin::links(worth))?)
            }
            State::Link { .. } => Bytes::Inline(content.text()?.ok_or(io::ErrorKind::InvalidData)?),
            _ => Bytes::Nowhere,
        })
    }

    fn begin(&mut self, area: Area, path: &Path, old: &Content, bytes: Bytes) -> io::Result<()> {
        self.append(
            (area, LOG),
            &Record::Begin { path: path.into(), version: old.version.clone(), bytes, time: 0 },
        )
    }

    fn copy_both(
        &mut self,
        log: (Area, &'static str),
        path: &Path,
        [before, after]: [&Content; 2],
    ) -> io::Result<[Content; 2]> {
        Ok([
            self.copy(log, before, |version| Record::Before(path.into(), version))?,
            self.copy(log, after, |version| Record::After(path.into(), version))?,
        ])
    }

    fn copy(
        &mut self,
        log: (Area, &'static str),
        content: &Content,
        record: impl FnOnce(brig_versions::version::Version) -> Record,
    ) -> io::Result<Content> {
        let kept = content.kept_in(&self.store)?;
        self.append(log, &record(content.version.clone())).map(|()| kept)
    }
}
