//! Begins and ends the segments of a step.

use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::Path;

use brig_base::ResultExt;

use super::keeping::Need;
use super::{Recorder, Writer};
use crate::content::MAX_TEXT;
use crate::history::open_step::{Kept, Progress, Segment};
use crate::history::rebuildable;
use crate::history::record::{Bytes, Record};
use crate::history::step::Kind;
use crate::state::{find, open_as_owner};
use crate::version::{Stamp, Version};

/// A file up to this size is read as soon as it is closed. A larger one waits for the end of the step,
/// since it may well be written again.
const READ_AT_ONCE: u64 = 256 << 10;

impl Recorder {
    pub(super) fn find(&self, writer: Writer, path: &Path) -> Result<Option<OwnedFd>> {
        find(&self.trees[writer.tree].top, path)
    }

    pub(super) fn stamp(&self, writer: Writer, path: &Path) -> Option<Stamp> {
        Stamp::of(self.find(writer, path).ok()??).ok()
    }

    pub(super) fn segment(&mut self, writer: Writer, path: &Path) -> Option<&mut Segment> {
        self.open[writer.kind as usize].as_mut()?.segments.get_mut(&(writer.tree, path.into()))
    }

    pub(super) fn append(&mut self, writer: Writer, record: &Record) -> Result<()> {
        let step = self.open[writer.kind as usize].as_mut();
        step.map_or(Ok(()), |step| step.append(&self.trees[writer.tree].name, record))
    }

    /// Whether the guest has made the file at `path` in this step, and nobody else has changed it.
    pub(super) fn is_new(&mut self, writer: Writer, path: &Path) -> bool {
        let now = self.stamp(writer, path);
        self.segment(writer, path)
            .is_some_and(|segment| segment.is_new && segment.is_as_left(now.as_ref()))
    }

    /// As `begin_at`, for whatever is at `path`.
    pub(super) fn begin(&mut self, writer: Writer, path: &Path, need: &Need) -> Result<()> {
        self.begin_at(writer, path, self.find(writer, path)?.as_ref(), need)
    }

    /// Makes sure that `path` has a segment which has kept what `need` asks for. `found` is the file at `path`.
    pub(super) fn begin_at(
        &mut self,
        writer: Writer,
        path: &Path,
        found: Option<&OwnedFd>,
        need: &Need,
    ) -> Result<()> {
        let now = found.map(Stamp::of).transpose()?;
        let serves = |segment: &&mut Segment| {
            let keeps_enough = matches!(
                (&segment.kept, need),
                (Kept::Whole, _) | (_, Need::Metadata) | (Kept::Ranges { .. }, Need::Range(_))
            );
            keeps_enough && segment.is_as_left(now.as_ref())
        };
        if self.segment(writer, path).filter(serves).is_none() {
            // Another kind of step may hold the path too, and must say how it left the file.
            Kind::RECORDED.into_iter().for_each(|kind| self.close(Writer { kind, ..writer }, path));
            let (version, bytes, segment) = self.keep(writer, path, found, need)?;
            let time = self.step(writer.kind).time();
            let record = Record::Begin { path: path.into(), version, bytes: bytes.clone(), time };
            self.append(writer, &record).inspect_err(|_| self.release(writer, &bytes))?;
            self.step(writer.kind).segments.insert((writer.tree, path.into()), segment);
        }
        match (need, found) {
            (Need::Range(range), Some(file)) => self.keep_range(writer, path, file, range.clone()),
            _ => Ok(()),
        }
    }

    /// Records a removal before it is made. The `End` is written too, so that neither a crash nor a
    /// full disk leaves the removal unrecorded.
    pub(super) fn begin_removal(
        &mut self,
        writer: Writer,
        path: &Path,
        is_open: bool,
    ) -> Result<()> {
        // Segments count in the order in which they began, and a directory must go after its entries.
        if self
            .segment(writer, path)
            .is_some_and(|segment| segment.left.is_some_and(|left| left.kind().is_dir()))
        {
            self.close(writer, path);
        }
        self.begin(writer, path, &Need::Unlink { is_open })?;
        let ended =
            self.append(writer, &Record::End(path.into(), Version::default(), Bytes::Nowhere));
        ended.inspect_err(|_| self.settle(writer, path, Progress::Recorded))
    }

    /// Notes that the last `End` of `path` is about to be out of date.
    pub(super) fn expect_edit(
        &mut self,
        writer: Writer,
        path: &Path,
        need: &Need,
        is_write: bool,
    ) -> Result<()> {
        if self.segment(writer, path).is_some_and(|segment| segment.progress != Progress::Writing)
            && is_write
        {
            self.append(writer, &Record::Reopened(path.into()))?;
        }
        if let Some(segment) = self.segment(writer, path) {
            segment.is_open |= is_write;
            segment.digest.take_if(|_| !matches!(need, Need::Metadata));
        }
        let step = self.open[writer.kind as usize].as_mut();
        step.map_or(Ok(()), |step| step.beat(&self.trees[writer.tree].name))
    }

    /// As `settle_at`, for whatever is at `path`. The digest that the segment had is dropped.
    pub(super) fn settle(&mut self, writer: Writer, path: &Path, progress: Progress) {
        if let Some(found) = self.find(writer, path).or_log("look at a changed file") {
            self.segment(writer, path).into_iter().for_each(|segment| segment.digest = None);
            self.settle_at(writer, path, found.as_ref(), progress);
        }
    }

    /// Notes how a change has left `path`, and records that unless more writes are to follow.
    pub(super) fn settle_at(
        &mut self,
        writer: Writer,
        path: &Path,
        found: Option<&OwnedFd>,
        progress: Progress,
    ) {
        let now = found.and_then(|found| Stamp::of(found).ok());
        let Some(segment) = self.segment(writer, path) else { return };
        (segment.left, segment.progress) = (now, Progress::Writing);
        segment.is_open = progress == Progress::Writing;
        match segment.kept {
            // The change failed, so the link is a second name of a file that can still be written.
            Kept::Link(kept, inode) if now.is_some_and(|now| now.inode == inode) => {
                segment.is_guests = false;
                self.release(writer, &Bytes::Link(kept));
                return self.close(writer, path);
            }
            Kept::Link(..) => segment.kept = Kept::Whole,
            _ => {}
        }
        if progress != Progress::Writing {
            self.record(writer, path, found, false).or_log("record a change");
        }
    }

    /// Records how the guest left `path`. If someone has changed it since, only its stamp is known.
    pub(super) fn record_if_as_left(&mut self, writer: Writer, path: &Path, is_final: bool) {
        let mut record = || {
            let found = self.find(writer, path)?;
            let now = found.as_ref().map(Stamp::of).transpose()?;
            match self.segment(writer, path) {
                Some(segment) if segment.is_as_left(now.as_ref()) => {
                    self.record(writer, path, found.as_ref(), is_final)
                }
                Some(segment) => {
                    let left = segment.left.map(Version::stamped).unwrap_or_default();
                    match std::mem::replace(&mut segment.progress, Progress::Recorded) {
                        Progress::Writing => {
                            self.append(writer, &Record::End(path.into(), left, Bytes::Nowhere))
                        }
                        _ => Ok(()),
                    }
                }
                None => Ok(()),
            }
        };
        record().or_log("record a change");
    }

    fn record(
        &mut self,
        writer: Writer,
        path: &Path,
        found: Option<&OwnedFd>,
        is_final: bool,
    ) -> Result<()> {
        let mut version = Version::unread(found)?;
        let Some(segment) = self.segment(writer, path) else { return Ok(()) };
        let is_guests = segment.is_guests;
        let mut digest = segment.digest;
        let mut base = segment.merge_base;
        // An index is read at once, since an editor's `git status` may replace it at any moment.
        let at_once = if is_final || path.ends_with("index") { MAX_TEXT } else { READ_AT_ONCE };
        let is_worth_reading =
            version.state.is_file() && !segment.is_rebuildable && version.stamp.size <= MAX_TEXT;
        let needs_base = segment.needs_merge_base();
        let outdated = base.filter(|_| digest.is_none());
        if let Some(outdated) = outdated {
            base = None;
            self.release(writer, &Bytes::Copy(outdated));
        }
        let is_deferred = is_worth_reading && digest.is_none() && version.stamp.size > at_once;
        if let Some(file) = found.filter(|_| is_worth_reading && digest.is_none() && !is_deferred) {
            let copied = needs_base.then(|| self.keep_merge_base(writer, file)).flatten();
            base = copied.map(|(kept, _)| kept);
            let read = || crate::digest::of_file(&open_as_owner(file).ok()?, None).ok();
            digest = copied.map(|(_, digest)| digest).or_else(read);
        }
        if let Some(digest) = digest {
            version = version.with_digest(digest);
        }
        let bytes = match (found, base) {
            (Some(link), _) if version.stamp.kind().is_symlink() => {
                super::keeping::target_of(link)?
            }
            (_, Some(base)) => Bytes::Copy(base),
            _ => Bytes::Nowhere,
        };
        if let Some(segment) = self.segment(writer, path) {
            (segment.digest, segment.merge_base) = (digest, base);
        }
        let stamp = version.stamp;
        self.append(writer, &Record::End(path.into(), version, bytes))?;
        if let Some(segment) = self.segment(writer, path) {
            segment.progress = if is_deferred { Progress::Unread } else { Progress::Recorded };
            segment.is_open = false;
        }
        if is_guests && writer.kind == Kind::Run && stamp.kind().is_file() && found.is_some() {
            let step = self.open[writer.kind as usize].as_mut();
            step.into_iter()
                .for_each(|step| self.judge.note_made(&self.steps, &stamp, &mut step.made));
        }
        Ok(())
    }

    /// Completes the segment of `path`, so that its next change begins another.
    pub(super) fn close(&mut self, writer: Writer, path: &Path) {
        if self.segment(writer, path).is_some_and(|segment| segment.progress != Progress::Recorded)
        {
            self.record_if_as_left(writer, path, true);
        }
        if let Some(step) = &mut self.open[writer.kind as usize] {
            step.segments.remove(&(writer.tree, path.into()));
        }
    }

    /// Drops the segment of a path whose removal has been recorded.
    pub(super) fn forget(&mut self, writer: Writer, path: &Path) {
        let step = self.step(writer.kind);
        let Some(segment) = step.segments.remove(&(writer.tree, path.into())) else { return };
        if segment.has_past {
            step.note_removed(writer.tree, path);
        }
        if let Some(base) = segment.merge_base.filter(|_| self.stamp(writer, path).is_none()) {
            self.release(writer, &Bytes::Copy(base));
        }
    }

    /// Notes that the guest has put the file at `path` there, if its name marks a directory as rebuildable.
    pub(super) fn note_marker(&mut self, writer: Writer, path: &Path) {
        if path.file_name().is_some_and(rebuildable::is_marker)
            && let Some(stamp) = self.stamp(writer, path)
        {
            self.judge.note_placed(&self.steps, stamp.inode).or_log("note a marker");
        }
    }

    /// Completes the records so far. The steps go on.
    pub(super) fn flush(&mut self) {
        for kind in Kind::RECORDED {
            let segments = self.open[kind as usize].iter().flat_map(|step| &step.segments);
            let unfinished = segments.filter(|(_, segment)| segment.progress != Progress::Recorded);
            for (tree, path) in Vec::from_iter(unfinished.map(|(key, _)| key.clone())) {
                self.record_if_as_left(Writer { kind, tree }, &path, true);
            }
            if let Some(step) = &mut self.open[kind as usize] {
                step.made.save(&step.keeper.step);
            }
        }
    }
}
