//! Takes the guest's changes out of one file, and leaves everyone else's in it.

use brig_base::Context;
use brig_versions::content::Content;

use crate::history::{Segment, Step};
use crate::merge::{self, Merged};

/// Applies the reverse of each segment's change to `now`, the newest first. Returns `None` on a conflict.
pub fn take_back(context: &Context, now: &Content, segments: &[Segment]) -> Option<Content> {
    // If the user has put the file back already, there is nothing to do.
    let is_guests = segments.last().is_some_and(|last| now.version.is_like(&last.after.version));
    if !is_guests && now.version.is_like(&segments[0].before.version) {
        return Some(now.clone());
    }
    segments.iter().rev().try_fold(now.clone(), |content, Segment { before, after, .. }| {
        match merge::three_way(context, after, &content, before) {
            Merged::Clean(earlier) => Some(earlier),
            Merged::Conflict(_) => None,
        }
    })
}

/// The versions that earlier undos among `steps` have replaced. The user has seen those, and can have them back.
pub fn undone(recorded: &[Segment], steps: &[Step]) -> Vec<Content> {
    let of_undos = recorded.iter().filter(|segment| steps[segment.step as usize].takes_back());
    of_undos.map(|segment| segment.before.clone()).collect()
}

/// As `take_back`, but a conflict goes to the older side. It stops at one with an edit of the user's that
/// is in neither `now` nor a version that is `reachable`, and returns whether it got to the end.
pub fn force_back(
    context: &Context,
    now: &Content,
    segments: &[Segment],
    reachable: &[Content],
) -> (Content, bool) {
    let can_be_had = |content: &Content| {
        let own = content.identified();
        reachable
            .iter()
            .chain([now])
            .any(|other| other.identified().version.has_data_of(&own.version))
    };
    let mut content = now.clone();
    for (at, Segment { before, after, .. }) in segments.iter().enumerate().rev() {
        let is_in_now = || {
            segments[at + 1..].iter().all(|later| {
            matches!(merge::three_way(context, after, now, &later.before), Merged::Clean(both) if both.state() == now.state())
        })
        };
        content = match merge::three_way(context, after, &content, before) {
            Merged::Clean(earlier) => earlier,
            Merged::Conflict(_) if can_be_had(&content) || is_in_now() => {
                // Of a large file only the overwritten ranges were kept, so they are laid over the present content.
                before.over(&content)
            }
            Merged::Conflict(_) => return (content, false),
        };
    }
    (content, true)
}
