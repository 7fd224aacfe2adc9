//! Follows each file and directory through the renames of some steps.
//!
//! A file's *origin* is its path before the steps, and its *place* is its path after them. Undo moves
//! each renamed file or directory from its place to its origin, and edits the rest at their origins.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use brig_versions::history::step::LOG;
use brig_versions::state::find;
use brig_versions::version::Stamp;

use super::events::{Event, Logs, Moved, Shape};
use super::segment::{Segment, Segments};
use super::step::{Area, Step};
use crate::change::is_selected;

/// A file or directory that the steps have touched.
#[derive(Default)]
struct Node {
    /// Its path before the steps. `None` while that is still its place.
    origin: Option<PathBuf>,
    segments: Vec<u32>,
    /// Whether the steps made it.
    is_new: bool,
    /// Its inode, if it was itself renamed and not just carried along with a directory.
    inode: u64,
}

/// The files and directories that some steps touched, each followed through their renames.
pub struct Timeline<'a> {
    pub logs: Logs<'a>,
    /// What the steps left, by its place.
    present: BTreeMap<PathBuf, Node>,
    /// What the steps removed, by its origin.
    removed: BTreeMap<PathBuf, Node>,
    has_moves: bool,
}

/// The renames that are to be taken back.
#[derive(Default)]
pub struct Layout {
    /// A map from the place of each renamed file or directory to its origin.
    pub origins: BTreeMap<PathBuf, PathBuf>,
    places: BTreeMap<PathBuf, PathBuf>,
    /// New files that have the name of a directory which is needed again.
    pub in_the_way: BTreeSet<PathBuf>,
}

/// The changes of one file or directory.
pub struct Slot {
    pub origin: PathBuf,
    place: Place,
    /// Whether it is new, and must be removed before the renames can be taken back.
    pub is_in_the_way: bool,
    segments: Vec<u32>,
}

enum Place {
    Origin,
    Other(PathBuf),
    /// The steps have put something else where it would be.
    Taken,
}

impl Slot {
    fn new(
        origin: PathBuf,
        place: Option<PathBuf>,
        is_in_the_way: bool,
        segments: Vec<u32>,
    ) -> Slot {
        let place = place.map_or(Place::Taken, |place| {
            if place == origin { Place::Origin } else { Place::Other(place) }
        });
        Slot { origin, place, is_in_the_way, segments }
    }

    /// Where the file is to be looked for. `None` if the steps have put something else there.
    pub fn place(&self) -> Option<&Path> {
        match &self.place {
            Place::Origin => Some(&self.origin),
            Place::Other(place) => Some(place),
            Place::Taken => None,
        }
    }

    /// Whether the slot is one of `paths` or lies below one, as opposed to being only a directory above one.
    pub fn is_at(&self, paths: &[PathBuf]) -> bool {
        is_selected(&self.origin, paths)
            || !paths.iter().any(|named| named.starts_with(&self.origin))
    }
}

/// `path` with its nearest ancestor among the keys of `map` replaced by that key's value.
fn translate(map: &BTreeMap<PathBuf, PathBuf>, path: &Path) -> PathBuf {
    let mut above = path.ancestors().filter(|_| !map.is_empty());
    above.find_map(|top| Some(rebase(path, top, map.get(top)?))).unwrap_or_else(|| path.into())
}

fn rebase(path: &Path, from: &Path, to: &Path) -> PathBuf {
    to.iter().chain(path.strip_prefix(from).unwrap_or(path)).collect()
}

impl Layout {
    pub fn add(&mut self, place: PathBuf, origin: PathBuf) {
        self.places.insert(origin.clone(), place.clone());
        self.origins.insert(place, origin);
    }

    pub fn remove(&mut self, place: &Path) {
        self.origins.remove(place).map(|origin| self.places.remove(&origin));
    }

    pub fn origin_of(&self, place: &Path) -> PathBuf {
        translate(&self.origins, place)
    }

    pub fn place_of(&self, origin: &Path) -> PathBuf {
        translate(&self.places, origin)
    }

    /// Where the file is now that will be at `origin` once the renames are taken back.
    pub fn locate(&self, origin: &Path) -> Option<PathBuf> {
        Some(self.place_of(origin))
            .filter(|place| self.origin_of(place) == origin && !self.in_the_way.contains(place))
    }

    /// Where `origin` lies before the directories above it are moved back: its name, in its parent's place.
    pub fn beside(&self, origin: &Path) -> Option<PathBuf> {
        Some(self.locate(origin.parent()?)?.join(origin.file_name()?))
    }
}

impl<'a> Timeline<'a> {
    /// Reads what `steps`, which are sorted oldest first, did to `area`.
    pub fn read(steps: &'a [Step], area: Area) -> Result<Timeline<'a>> {
        let (logs, events) = Logs::read(steps, area, LOG)?;
        let mut timeline =
            Timeline { logs, present: BTreeMap::new(), removed: BTreeMap::new(), has_moves: false };
        for event in events {
            match event {
                Event::Segment(path, number) => timeline.add_segment(path, number),
                Event::Moved(moved) => timeline.add_move(&moved),
            }
        }
        Ok(timeline)
    }

    /// All the segments of a log that has no renames, as they were recorded.
    pub fn segments(
        steps: &'a [Step],
        area: Area,
        name: &'a str,
        paths: &[PathBuf],
    ) -> Result<Segments> {
        let (logs, events) = Logs::read(steps, area, name)?;
        let mut all = Segments::new();
        for event in events {
            if let Event::Segment(path, number) = event
                && is_selected(&path, paths)
            {
                all.entry(path).or_default().push(logs.segment(number)?);
            }
        }
        Ok(all)
    }

    /// The origin of what is at `place`, if a directory above it has taken it along.
    fn carried_from(&self, place: &Path) -> Option<PathBuf> {
        place.ancestors().skip(1).filter(|_| self.has_moves).find_map(|top| {
            let node = self.present.get(top).filter(|node| !node.is_new)?;
            Some(rebase(place, top, node.origin.as_ref()?))
        })
    }

    fn add_segment(&mut self, path: PathBuf, number: u32) {
        let [before, after] = self.logs.shapes(number);
        let mut node = self.present.remove(&path).unwrap_or_else(|| Node {
            origin: self.carried_from(&path),
            segments: Vec::with_capacity(1),
            is_new: before == Shape::Absent,
            inode: 0,
        });
        node.segments.push(number);
        if after != Shape::Absent {
            self.present.insert(path, node);
            return;
        }
        let origin = node.origin.take().unwrap_or(path);
        match self.removed.get_mut(&origin) {
            // The segments of the original file come first, even if it was moved aside and outlived the
            // file that replaced it.
            Some(earlier) if earlier.is_new && !node.is_new => {
                earlier.segments.splice(..0, node.segments);
                earlier.is_new = false;
            }
            Some(earlier) => earlier.segments.extend(node.segments),
            None => drop(self.removed.insert(origin, node)),
        }
    }

    fn add_move(&mut self, Moved { from, to, inode }: &Moved) {
        if from.starts_with(to) || to.starts_with(from) {
            return;
        }
        let origin = self.carried_from(from);
        self.present.entry(from.clone()).or_insert(Node { origin, ..Node::default() }).inode =
            *inode;
        self.has_moves = true;
        self.exchange(from, to);
    }

    /// Swaps all that is at and below two places.
    fn exchange(&mut self, one: &Path, other: &Path) {
        let mut moved = Vec::new();
        for (from, to) in [(one, other), (other, one)] {
            let below = self.present.range(from.to_owned()..).map(|(place, _)| place);
            for place in Vec::from_iter(below.take_while(|place| place.starts_with(from)).cloned())
            {
                let mut node = self.present.remove(&place).unwrap_or_default();
                let new_place = rebase(&place, from, to);
                node.origin.get_or_insert(place);
                moved.push((new_place, node));
            }
        }
        self.present.extend(moved);
    }

    /// Every rename that still counts after the steps.
    pub fn layout(&self) -> Layout {
        let mut layout = Layout::default();
        for (place, node) in self.present.iter().filter(|(_, node)| !node.is_new) {
            // A directory comes before its entries, so an entry that only moved with it is not added.
            let origin = node.origin.as_ref().unwrap_or(place);
            if *origin != layout.origin_of(place) {
                layout.add(place.clone(), origin.clone());
            }
        }
        layout
    }

    /// Notes the renames that someone has taken back in `tree` already.
    pub fn compare_with(&mut self, tree: &OwnedFd) -> Result<()> {
        let layout = self.layout();
        let inode = |path: &Path| {
            Ok::<_, std::io::Error>(
                find(tree, path)?.map(Stamp::of).transpose()?.map(|stamp| stamp.inode),
            )
        };
        // The deepest places come first, so that no exchange changes a place that is yet to be looked at.
        for (place, origin) in layout.origins.iter().rev() {
            let Some(node) =
                self.present.get(place).filter(|node| node.origin.as_ref() == Some(origin))
            else {
                continue;
            };
            let is_back = match inode(origin)? {
                Some(found) => {
                    found == node.inode
                        || inode(place)?.is_none() && !self.present.contains_key(origin)
                }
                None => false,
            };
            if is_back && !origin.starts_with(place) && !place.starts_with(origin) {
                self.exchange(place, origin);
            }
        }
        Ok(())
    }

    /// The renames at or below `paths`. A path in a renamed directory is moved by itself.
    pub fn layout_at(&self, paths: &[PathBuf]) -> Layout {
        let all = self.layout();
        if paths.is_empty() {
            return all;
        }
        let mut layout = Layout::default();
        let named = paths.iter().flat_map(|path| [all.place_of(path), path.clone()]);
        let inner = named.filter(|place| {
            self.present.get(place).is_none_or(|node| !node.is_new)
                || self.is_replacement(&all, place)
        });
        let inner = inner
            .map(|place| (all.origin_of(&place), place))
            .filter(|(origin, place)| origin != place && all.place_of(origin) == *place);
        let whole = all.origins.iter().map(|(place, origin)| (origin.clone(), place.clone()));
        for (origin, place) in inner.chain(whole) {
            if is_selected(&origin, paths) || is_selected(&place, paths) {
                layout.add(place, origin);
            }
        }
        layout
    }

    /// Whether the new file at `place` stands for one that the steps have removed.
    fn is_replacement(&self, all: &Layout, place: &Path) -> bool {
        let origin = all.origin_of(place);
        self.removed.contains_key(&origin) && all.place_of(&origin) == place
    }

    /// Takes the slots at or below `paths`, and those of removed directories above them. `layout` has the
    /// renames that are taken back with them.
    pub fn take_slots(&mut self, layout: &mut Layout, paths: &[PathBuf]) -> Vec<Slot> {
        let all = self.layout();
        let mut slots = Vec::new();
        slots.reserve_exact(self.present.len() + self.removed.len());
        for (place, mut node) in std::mem::take(&mut self.present) {
            let origin = all.origin_of(&place);
            if node.is_new
                && all.place_of(&origin) == place
                && let Some(earlier) = self.removed.get(&origin)
            {
                let was_directory = self.logs.shapes(earlier.segments[0])[0] == Shape::Directory;
                let is_directory = node
                    .segments
                    .last()
                    .is_some_and(|last| self.logs.shapes(*last)[1] == Shape::Directory);
                if was_directory && !is_directory && !layout.origins.is_empty() {
                    layout.in_the_way.insert(place.clone());
                } else {
                    let earlier = self.removed.remove(&origin).unwrap_or_default();
                    node.segments.splice(..0, earlier.segments);
                    node.is_new = earlier.is_new;
                }
            } else if !node.is_new
                && !node.segments.is_empty()
                && self.removed.get(&origin).is_some_and(|other| !other.is_new)
            {
                // The user has made the file anew since its removal. One path takes only one edit, so
                // the segments are joined.
                node.segments.extend(self.removed.remove(&origin).unwrap_or_default().segments);
                node.segments.sort_unstable();
            }
            let is_in_the_way = layout.locate(&origin).as_ref() != Some(&place);
            let is_wanted = is_selected(&origin, paths) || is_selected(&place, paths);
            if is_wanted && !node.segments.is_empty() && (node.is_new || !is_in_the_way) {
                slots.push(Slot::new(origin, Some(place), is_in_the_way, node.segments));
            }
        }
        for (origin, node) in std::mem::take(&mut self.removed) {
            let is_parent = self.logs.shapes(node.segments[0])[0] == Shape::Directory
                && paths.iter().any(|named| named.starts_with(&origin));
            // A file that was made and removed again where a renamed file was must not stand for the renamed one.
            let is_shadow = node.is_new && all.place_of(&origin) != origin;
            if (is_parent
                || is_selected(&origin, paths)
                || is_selected(&all.place_of(&origin), paths))
                && !is_shadow
            {
                let place = layout.locate(&origin);
                slots.push(Slot::new(origin, place, false, node.segments));
            }
        }
        slots
    }

    /// For each segment in which an undo put a kept file in the project: where that file is now, and
    /// its segments from that one on.
    pub fn since_restored(&self) -> HashMap<u32, (Option<PathBuf>, Vec<u32>)> {
        let restored = HashSet::<u32>::from_iter(self.logs.restored());
        let mut found = HashMap::new();
        let present = self.present.iter().map(|(place, node)| (Some(place), node));
        for (place, node) in present.chain(self.removed.values().map(|node| (None, node))) {
            for (at, number) in
                node.segments.iter().enumerate().filter(|(_, number)| restored.contains(number))
            {
                found.insert(*number, (place.cloned(), node.segments[at..].to_vec()));
            }
        }
        found
    }

    /// The slot's segments as they were recorded.
    pub fn load(&self, slot: &Slot) -> Result<Vec<Segment>> {
        slot.segments.iter().map(|number| self.logs.segment(*number)).collect()
    }
}
