//! Plans the undo of one tree of the host's: the project, or a repository outside it.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brig_base::{Context, Result, ResultExt};
use brig_versions::content::{Content, MAX_TEXT};
use brig_versions::state::find;
use brig_versions::version::Version;

use super::git::{self, Repositories};
use super::merge_back::{force_back, take_back, undone};
use super::moved_back::MovedBack;
use super::plan::Options;
use crate::change::Change;
use crate::git_role::{self, Role};
use crate::history::{Area, History, Layout, Segment, Step, Timeline};
use crate::{ignored, write};

/// The plan of an undo for one tree. Each change in it starts from what is in the tree at present.
#[derive(Default)]
pub struct TreeUndo {
    pub layout: Layout,
    /// The new files that must be removed before the renames can be taken back, by their places.
    pub cleared: Vec<Change>,
    /// The changes to make after the renames, by their origins, and sorted.
    pub edits: Vec<Change>,
    /// Files that do not change, and that a later undo of this one needs to read.
    pub unchanged_copies: Vec<Change>,
    /// The files that someone else has changed since, in a way that does not merge.
    pub conflicts: Vec<Change>,
    /// Each place and origin of a rename where something else has taken the origin.
    pub blocked_moves: Vec<(PathBuf, PathBuf)>,
    /// Refs, worktrees and ignored files that stay as they are, since someone else has changed them too.
    pub left: BTreeSet<PathBuf>,
    /// The files whose earlier version is no longer kept.
    pub lost: Vec<Change>,
    /// The files that `--force` takes back only as far as an edit of the user's, of which there is no other copy.
    pub halted: BTreeSet<PathBuf>,
    /// The refs and indexes that stay as they are, since the objects that they would need are gone.
    pub without_objects: BTreeSet<PathBuf>,
}

impl TreeUndo {
    pub fn plan(
        context: &Context,
        history: &History,
        (area, tree): (Area, &Arc<OwnedFd>),
        steps: &[Step],
        Options { paths, force }: Options<'_>,
    ) -> Result<TreeUndo> {
        let closed = |failure: brig_base::Failure| {
            failure.action("if the sandbox has closed it, `chmod -R u+rwX` the project")
        };
        let mut timeline = Timeline::read(steps, area).or_cannot("read the history")?;
        timeline.compare_with(tree).or_cannot("look at the project").map_err(closed)?;
        let mut undo = TreeUndo { layout: timeline.layout_at(paths), ..TreeUndo::default() };
        undo.drop_vanished_moves(tree, paths).or_cannot("look at the project").map_err(closed)?;
        let mut repositories = Repositories::new(area, tree);
        let mut moved_back = MovedBack::new(steps, area, tree);
        let mut slots = timeline.take_slots(&mut undo.layout, paths);
        undo.edits.reserve(slots.len());
        while let Some(slot) = slots.pop() {
            if slots.len() < slots.capacity() / 2 {
                slots.shrink_to_fit();
            }
            let recorded = timeline.load(&slot).or_cannot("read the history")?;
            let path = slot.place().filter(|_| slot.is_in_the_way).unwrap_or(&slot.origin);
            let now = slot
                .place()
                .map_or(Ok(Content::default()), |place| current(tree, place, &recorded));
            let now = now.or_cannot(format_args!("read {}", path.display())).map_err(closed)?;
            let role = git_role::role(area, path).filter(|_| !slot.is_in_the_way);
            repositories.note_tables(path, &recorded);
            let reachable = undone(&recorded, steps);
            let mut segments = Segment::join(recorded, Some(&now));
            if segments.iter().any(|segment| !segment.before.is_kept()) {
                let mut again = || -> io::Result<_> {
                    let mut recorded = timeline.load(&slot)?;
                    moved_back.supply(&mut recorded).map(|()| Segment::join(recorded, Some(&now)))
                };
                segments = again().or_cannot("read the history")?;
            }
            if segments.is_empty() {
                continue;
            }
            let earlier = match role {
                None | Some(Role::Setting) => take_back(context, &now, &segments),
                Some(role) => {
                    let (earlier, is_whole) = role.take_back(&now, &segments);
                    undo.left
                        .extend((!is_whole && role != Role::Bookkeeping).then(|| path.to_owned()));
                    Some(earlier)
                }
            };
            let is_merged = earlier.is_some();
            let (new, is_whole) = earlier.map_or_else(
                || force_back(context, &now, &segments, &reachable),
                |earlier| (earlier, true),
            );
            undo.halted.extend((force && !is_whole).then(|| path.to_owned()));
            let change = Change::new(path, now, new);
            if matches!(role, Some(Role::Ref | Role::Index)) {
                repositories.segments.insert(path.into(), segments);
            }
            if change.old.version.is_like(&change.new.version) && is_merged {
                continue;
            }
            match change {
                _ if !change.new.is_kept() => undo.lost.push(change),
                _ if !is_merged && !force => undo.conflicts.push(change),
                _ if change.old.version.is_like(&change.new.version) => {}
                _ if slot.is_in_the_way => undo.cleared.push(change),
                _ if role.is_some_and(|role| role != Role::Object) => {
                    drop(repositories.edits.insert(path.into(), change))
                }
                _ => undo.edits.push(change),
            }
        }
        drop((timeline, moved_back));
        let TreeUndo {
            layout,
            edits,
            conflicts,
            lost,
            unchanged_copies,
            left,
            without_objects,
            ..
        } = &mut undo;
        repositories.settle(
            history,
            git::Plan { layout, edits, conflicts, lost, unchanged_copies, left, without_objects },
        );
        undo.settle_moves(tree, force).or_cannot("look at the project")?;
        undo.edits.sort_unstable_by(|one, other| one.path.cmp(&other.path));
        let blocked = write::blocked_where(tree, &undo.edits, &|origin| undo.layout.locate(origin));
        let blocked = blocked.or_cannot("look at the project")?;
        undo.conflicts.extend(undo.edits.extract_if(.., |edit| blocked.contains(&edit.path)));

        // The user and the guest both build, so a conflict in an ignored file must not stop the undo.
        let paths = undo
            .conflicts
            .iter()
            .map(|change| &change.path)
            .filter(|path| git_role::role(area, path).is_none());
        let ignored = ignored::ignored(context, (&history.project, tree), paths, &|_| false);
        undo.conflicts.retain(|change| !ignored.contains(&change.path));
        undo.left.extend(ignored);
        for list in [&mut undo.conflicts, &mut undo.lost] {
            list.sort_by(|one, other| one.path.cmp(&other.path));
        }
        Ok(undo)
    }

    pub fn is_empty(&self) -> bool {
        self.paths().next().is_none()
    }

    /// Every path that the undo changes.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.edits
            .iter()
            .chain(&self.cleared)
            .map(|edit| &edit.path)
            .chain(self.layout.origins.values())
    }
}

/// Describes what is at `path`. The file is read only if no stamp in `segments` matches it, and a large
/// one only if a recorded digest could.
pub fn current(tree: &Arc<OwnedFd>, path: &Path, segments: &[Segment]) -> io::Result<Content> {
    let unread = Version::unread(find(tree, path)?.as_ref())?;
    let versions =
        || segments.iter().flat_map(|segment| [&segment.before.version, &segment.after.version]);
    let may_match =
        |version: &Version| !version.is_unread() && version.stamp.size == unread.stamp.size;
    match versions().find(|version| version.state.is_file() && version.stamp == unread.stamp) {
        Some(same) => Ok(Content::known(tree, path, unread.with_digest_of(same))),
        None if unread.is_unread()
            && (unread.stamp.size <= MAX_TEXT || versions().any(may_match)) =>
        {
            Content::at(tree, path)
        }
        None => Ok(Content::known(tree, path, unread)),
    }
}
