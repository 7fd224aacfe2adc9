//! Finds the bytes of a kept file that an undo has moved back into the project. The file may still be
//! there, under any name, or a later step may have kept it again.

use std::collections::HashMap;
use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brig_versions::content::Content;

use super::tree::current;
use crate::history::{Area, Segment, Step, Timeline};

/// How many undos in a row a file is followed through. A forged log could lead in a circle.
const MAX_UNDOS: usize = 200;

/// Finds the bytes of kept files that an undo among `steps` has moved back into `tree`.
pub struct MovedBack<'a> {
    steps: &'a [Step],
    area: Area,
    tree: &'a Arc<OwnedFd>,
    /// The steps' timeline, which is read when it is first needed. That is seldom.
    index: Option<Index<'a>>,
}

struct Index<'a> {
    timeline: Timeline<'a>,
    /// For each segment in which an undo restored a kept file: where the file is, and its segments from
    /// that one on.
    later: HashMap<u32, (Option<PathBuf>, Vec<u32>)>,
}

impl<'a> MovedBack<'a> {
    pub fn new(steps: &'a [Step], area: Area, tree: &'a Arc<OwnedFd>) -> MovedBack<'a> {
        MovedBack { steps, area, tree, index: None }
    }

    /// Gives its bytes to each segment whose kept file an undo has moved out of its step.
    pub fn supply(&mut self, segments: &mut [Segment]) -> Result<()> {
        if self.index.is_none() && self.steps.iter().any(Step::takes_back) {
            let mut timeline = Timeline::read(self.steps, self.area)?;
            timeline.compare_with(self.tree)?;
            self.index = Some(Index { later: timeline.since_restored(), timeline });
        }
        self.index.iter().try_for_each(|index| index.supply(self.tree, segments, MAX_UNDOS))
    }
}

impl Index<'_> {
    fn supply(&self, tree: &Arc<OwnedFd>, segments: &mut [Segment], undos: usize) -> Result<()> {
        for segment in segments.iter_mut().filter(|_| undos > 0) {
            let Some(kept) = &segment.missing else { continue };
            if let Some(found) = self.find(tree, kept, undos)?.filter(Content::is_kept) {
                let version = segment.before.version.clone().with_digest_of(&found.version);
                segment.before = found.described_as(version);
            }
        }
        Ok(())
    }

    fn find(&self, tree: &Arc<OwnedFd>, kept: &Path, undos: usize) -> Result<Option<Content>> {
        let restored = self.timeline.logs.restored_by(kept);
        let Some((place, numbers)) = restored.and_then(|number| self.later.get(&number)) else {
            return Ok(None);
        };
        let later = numbers.iter().map(|number| self.timeline.logs.segment(*number));
        let mut later = later.collect::<Result<Vec<_>>>()?;
        // Nothing is needed past the first version that was kept whole.
        let needed = later.iter().skip(1).position(|segment| !segment.before.needs_base());
        let needed = needed.map_or(later.len(), |at| at + 2);
        self.supply(tree, &mut later[1..needed], undos - 1)?;
        let now = place.as_ref().map(|place| current(tree, place, &later)).transpose()?;
        Segment::find_bytes(&mut later, now.as_ref());
        Ok(Some(later.swap_remove(0).after))
    }
}
