//! Reads the logs of some steps as one list of events. A segment's versions stay on the disk until
//! they are asked for, so that a step of any size fits in memory.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::BuildHasher;
use std::io::{self, Result};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use brig_versions::base::CONTENTS;
use brig_versions::content::{Content, Patch};
use brig_versions::history::record::{Bytes, Record};
use brig_versions::log::{Position, Reader};
use brig_versions::state::{State, find};
use brig_versions::store;
use brig_versions::version::{Stamp, Version};

use super::segment::{Kept, Segment};
use super::step::{Area, Kind, Step, is_inside};

const MAX_OPEN: usize = 128;

/// What is at a path, as far as the shape of the tree goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Absent,
    Directory,
    Other,
}

impl Shape {
    fn of(version: &Version) -> Shape {
        match version.state {
            State::Absent => Shape::Absent,
            State::Directory => Shape::Directory,
            _ => Shape::Other,
        }
    }
}

/// Something that a step did to a tree.
pub enum Event {
    /// A segment began at this path. The number is the segment's in its [`Logs`].
    Segment(PathBuf, u32),
    Moved(Box<Moved>),
}

/// A rename of a file or a whole directory.
pub struct Moved {
    pub from: PathBuf,
    pub to: PathBuf,
    pub inode: u64,
}

/// Where a segment's records are.
struct Entry {
    step: u32,
    begin: Position,
    /// The position of the last record. `None` if the file server ended while the guest was writing.
    end: Option<Position>,
    shapes: [Shape; 2],
}

/// The logs that some steps have for one tree.
pub struct Logs<'a> {
    steps: &'a [Step],
    area: Area,
    name: &'a str,
    entries: Vec<Entry>,
    overwritten: HashMap<u32, Vec<Range<u64>>>,
    /// For each kept file that an undo put back in the project, the segment of the last such undo. The
    /// key is a hash of the kept file's path.
    restored: HashMap<u64, u32>,
    open: RefCell<HashMap<u32, Reader>>,
}

impl<'a> Logs<'a> {
    /// Reads the log called `name` that each of `steps` has for `area`. The events are in the order in
    /// which they began.
    pub fn read(steps: &'a [Step], area: Area, name: &'a str) -> Result<(Logs<'a>, Vec<Event>)> {
        let (entries, overwritten, restored, open) = Default::default();
        let mut logs = Logs { steps, area, name, entries, overwritten, restored, open };
        let mut events = Vec::new();
        (0..steps.len() as u32).try_for_each(|step| logs.add(step, &mut events))?;
        if !events.is_sorted_by_key(|(time, _)| *time) {
            events.sort_by_key(|(time, _)| *time);
        }
        let is_valid = |event: &Event| match event {
            Event::Segment(path, _) => is_inside(path),
            Event::Moved(moved) => is_inside(&moved.from) && is_inside(&moved.to),
        };
        Ok((logs, events.into_iter().map(|(_, event)| event).filter(is_valid).collect()))
    }

    fn reader(&self, step: u32) -> Result<Option<Reader>> {
        let step = &self.steps[step as usize];
        Reader::open(&step.steps, &step.path().join(self.area.name()).join(self.name))
    }

    fn add(&mut self, step: u32, events: &mut Vec<(u64, Event)>) -> Result<()> {
        let Some(reader) = self.reader(step)? else { return Ok(()) };
        // The newest segment of each path, by a hash whose key no guest knows.
        let mut newest = HashMap::<u64, u32>::new();
        let first = events.len();
        let hasher = newest.hasher().clone();
        let mut now = self.steps[step as usize].number;
        let visit = |record: Record, position: Position| {
            if let Record::Begin { time, .. } | Record::Moved { time, .. } = record {
                now = now.max(time);
            }
            if let Record::End(path, _, Bytes::Borrowed(kept)) = &record {
                let key = self.restored.hasher().hash_one(kept);
                self.restored
                    .extend(newest.get(&hasher.hash_one(path)).map(|number| (key, *number)));
            }
            match record {
                Record::Before(path, version) | Record::Begin { path, version, .. } => {
                    let number = self.entries.len() as u32;
                    let shapes = [Shape::of(&version), Shape::Other];
                    self.entries.push(Entry { step, begin: position, end: None, shapes });
                    newest.insert(hasher.hash_one(&path), number);
                    events.push((now, Event::Segment(path.into(), number)));
                }
                Record::After(path, version) | Record::End(path, version, _) => {
                    if let Some(number) = newest.get(&hasher.hash_one(&path)) {
                        let entry = &mut self.entries[*number as usize];
                        (entry.end, entry.shapes[1]) = (Some(position), Shape::of(&version));
                    }
                }
                Record::Reopened(path) => {
                    if let Some(number) = newest.get(&hasher.hash_one(&path)) {
                        self.entries[*number as usize].end = None;
                    }
                }
                Record::Overwritten(path, range) => {
                    if let Some(number) = newest.get(&hasher.hash_one(&path)) {
                        let ranges = self.overwritten.entry(*number).or_default();
                        match ranges.last_mut() {
                            Some(last) if last.end == range.start => last.end = range.end,
                            _ => ranges.push(range),
                        }
                    }
                }
                Record::Moved { from, to, inode, .. } => {
                    events.push((
                        now,
                        Event::Moved(Moved { from: from.into(), to: to.into(), inode }.into()),
                    ));
                }
                Record::NotMoved => {
                    let own = events.len() > first;
                    events.pop_if(|(_, last)| own && matches!(last, Event::Moved(_)));
                }
            }
        };
        reader.visit(0, visit).map(drop)
    }

    /// What the segment's path held before it, and after.
    pub fn shapes(&self, segment: u32) -> [Shape; 2] {
        self.entries[segment as usize].shapes
    }

    /// The segment in which an undo put this kept file in the project.
    pub fn restored_by(&self, kept: &Path) -> Option<u32> {
        self.restored.get(&self.restored.hasher().hash_one(kept.as_os_str())).copied()
    }

    /// The segments in which an undo put a kept file back in the project.
    pub fn restored(&self) -> impl Iterator<Item = u32> {
        self.restored.values().copied()
    }

    /// Loads the segment with this number, as it was recorded.
    pub fn segment(&self, number: u32) -> Result<Segment> {
        let entry = &self.entries[number as usize];
        let mut open = self.open.borrow_mut();
        if !open.contains_key(&entry.step) {
            if open.len() >= MAX_OPEN {
                open.clear();
            }
            open.insert(entry.step, self.reader(entry.step)?.ok_or(io::ErrorKind::NotFound)?);
        }
        let reader = &open[&entry.step];
        let step = &self.steps[entry.step as usize];
        let ranges = self.overwritten.get(&number).map_or(&[][..], Vec::as_slice);
        let load = |position: Position| -> Result<(Content, Kept)> {
            Ok(match reader.at(position)? {
                Record::Before(_, version) | Record::After(_, version) => {
                    (stored(step, self.area, version), Kept::Whole)
                }
                Record::Begin { version, bytes, .. } | Record::End(_, version, bytes) => {
                    content(step, version, bytes, ranges)
                }
                _ => return Err(io::ErrorKind::InvalidData.into()),
            })
        };
        let (mut before, mut kept) = load(entry.begin)?;
        let (after, last_write) = match entry.end {
            Some(end) => (load(end)?.0, None::<SystemTime>),
            None => (Version::stamped(Stamp::default()).into(), Some(reader.modified()?)),
        };
        // The kept link is gone but the file is unchanged: its removal failed, and the file server
        // deleted the link.
        if kept == Kept::Whole
            && !before.is_kept()
            && before.version.stamp.has_data_of(&after.version.stamp)
        {
            (before, kept) = content(step, before.version.clone(), Bytes::Unchanged, &[]);
        }
        let missing = match (!before.is_kept()).then(|| reader.at(entry.begin)).transpose()? {
            Some(Record::Begin { bytes: Bytes::Link(file) | Bytes::Copy(file), .. }) => {
                Some(step.path().join(file.path()))
            }
            _ => None,
        };
        Ok(Segment { before, after, step: entry.step, missing, kept, last_write })
    }
}

/// Pairs `version` with its bytes in the store of `step`, if they are there.
pub fn stored(step: &Step, area: Area, version: Version) -> Content {
    let area = if step.kind == Kind::Run { area.name() } else { "" };
    let path =
        store::name_of(version.state).map(|name| step.path().join(area).join(CONTENTS).join(name));
    match path.filter(|path| matches!(find(&step.steps, path), Ok(Some(_)))) {
        Some(path) => Content::known(&step.steps, &path, version),
        None => version.into(),
    }
}

/// Pairs a version that `step` recorded with its bytes, and says how they were kept.
pub fn content(
    step: &Step,
    version: Version,
    bytes: Bytes,
    ranges: &[Range<u64>],
) -> (Content, Kept) {
    let whole = |path: &Path, version: Version| Content::kept(&step.steps, path, version);
    match bytes {
        Bytes::Inline(target) if version.stamp.kind().is_symlink() => {
            (Content::of_bytes(target, &version), Kept::Whole)
        }
        _ if !version.state.is_file() => (version.into(), Kept::Whole),
        Bytes::Nowhere | Bytes::Inline(_) => (version.into(), Kept::Copied),
        Bytes::Unchanged => (Content::patched(version, Patch::default()), Kept::Metadata),
        Bytes::Link(kept) => (whole(&step.path().join(kept.path()), version), Kept::Whole),
        Bytes::Borrowed(path) => (whole(path.as_ref(), version), Kept::Whole),
        Bytes::Copy(kept) => (whole(&step.path().join(kept.path()), version), Kept::Copied),
        Bytes::Ranges(kept) => {
            let path = step.path().join(kept.path());
            let has_given_way = !matches!(find(&step.steps, &path), Ok(Some(_)));
            let patch = Patch { file: Some((step.steps.clone(), path)), ranges: ranges.into() };
            (
                if has_given_way { version.into() } else { Content::patched(version, patch) },
                Kept::Copied,
            )
        }
    }
}
