//! The changes of one file, joined up so that each version has its bytes.
//!
//! The file server reads as little as it can. So a version may be known only by its stamp, and its bytes
//! may lie in the next version, or in the file as it is now.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use brig_versions::content::Content;
use brig_versions::version::Stamp;

/// How long after its last heartbeat the file server may still have written.
const SLACK: Duration = Duration::from_millis(50);

/// A file before some changes that nobody else came between, and after them.
#[derive(Clone)]
pub struct Segment {
    pub before: Content,
    pub after: Content,
    /// The step that it began in, as an index into the steps that were read.
    pub step: u32,
    /// Where the version before was kept, below the directory of steps, if it is no longer there.
    pub missing: Option<PathBuf>,
    /// How the version before was kept.
    pub(super) kept: Kept,
    /// When the file server last wrote, if it ended before it could say how the guest left the file.
    pub(super) last_write: Option<SystemTime>,
}

/// How the version before a segment was kept, which tells what the segment did to the file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kept {
    /// Only metadata was kept, since the file's bytes did not change.
    Metadata,
    /// The file was put aside as it was.
    Whole,
    /// The file was copied, so it may have been written in place.
    Copied,
}

/// The segments of each path, the oldest first.
pub type Segments = BTreeMap<PathBuf, Vec<Segment>>;

impl Segment {
    /// Whether the version before it is gone for good.
    pub fn is_lost(&self) -> bool {
        !self.before.is_kept() && !self.before.needs_base()
    }

    /// Joins the segments of one file that follow on from each other, and drops those that changed
    /// nothing. `now` is what is there, if that is known.
    pub fn join(mut all: Vec<Segment>, now: Option<&Content>) -> Vec<Segment> {
        Segment::find_bytes(&mut all, now);
        let mut joined = Vec::<Segment>::with_capacity(1);
        for mut segment in all {
            if let Some(last) = joined.last() {
                segment.before = comparable(&segment.before, &last.after);
            }
            match joined.last_mut() {
                Some(last) if last.after.version.is_like(&segment.before.version) => {
                    (last.after, last.kept) = (segment.after, last.kept.max(segment.kept));
                }
                _ => joined.push(segment),
            }
        }
        joined.retain_mut(|segment| {
            segment.correct_stamp();
            for other in [Some(&segment.after), now].into_iter().flatten() {
                segment.before = comparable(&segment.before, other);
            }
            !segment.before.version.is_like(&segment.after.version)
        });
        joined
    }

    /// Fills in the bytes of each version that were kept only with the next one, or are only in the file `now`.
    pub fn find_bytes(all: &mut [Segment], now: Option<&Content>) {
        let mut next = now.cloned();
        for segment in all.iter_mut().rev() {
            let is_guests = |next: &Content, last: SystemTime| {
                !next.state().is_file() || next.version.stamp.changed_time() <= last + SLACK
            };
            match (next.map(|next| comparable(&next, &segment.after)), segment.last_write) {
                (Some(next), Some(last)) if is_guests(&next, last) => segment.after = next,
                (Some(next), None)
                    if next.state().is_file()
                        && next.version.has_data_of(&segment.after.version)
                        && (next.is_kept() || !segment.after.is_kept()) =>
                {
                    segment.after = next
                        .described_as(segment.after.version.clone().with_digest_of(&next.version));
                }
                _ => {}
            }
            if segment.after.is_kept()
                || segment.after.needs_base()
                || segment.kept == Kept::Metadata
            {
                segment.before = segment.before.over(&segment.after);
            }
            next = Some(segment.before.clone());
        }
    }

    /// Makes the stamp of an unread `before` agree with what the segment did. A guest can set a file's
    /// time, so the record counts for more than the stamps.
    fn correct_stamp(&mut self) {
        let mut before = self.before.version.clone();
        let after = &self.after.version;
        if !before.is_unread() || !after.state.is_file() {
            return;
        } else if self.kept == Kept::Metadata
            && self.after.version.stamp.inode == before.stamp.inode
        {
            before.stamp = Stamp { mode: before.stamp.mode, ..after.stamp };
        } else if self.kept == Kept::Copied
            && before.stamp != after.stamp
            && before.stamp.has_data_of(&after.stamp)
        {
            before.stamp.inode = 0;
        }
        self.before = self.before.described_as(before);
    }
}

/// Reads `content`, if only that can tell whether it has the bytes of `other`.
fn comparable(content: &Content, other: &Content) -> Content {
    let own = &content.version;
    let other = &other.version;
    let may_be_same =
        other.state.is_file() && !other.is_unread() && own.stamp.size == other.stamp.size;
    if may_be_same && !own.has_data_of(other) { content.identified() } else { content.clone() }
}
