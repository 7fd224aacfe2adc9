//! Works out what taking back some steps would change.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use brig_base::{Context, Failure, Result, ResultExt};
use brig_overlay::layer::Layer;
use brig_versions::content::Content;
use brig_versions::history::step::LOG;

use super::merge_back::take_back;
use super::tree::TreeUndo;
use crate::base::ancestor::Ancestors;
use crate::change::{self, Change};
use crate::changes::tracked;
use crate::git_role::{self, Role};
use crate::history::{Area, BASES, History, Segments, Step, Timeline};
use crate::review::Review;

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// The paths in the project to take back. With none, everything is taken back.
    pub paths: &'a [PathBuf],
    /// Whether a file goes back even where the edits of both sides do not merge.
    pub force: bool,
}

/// The plan of an undo: all that it would change, and what it cannot. Making one changes nothing.
#[derive(Default)]
pub struct Undo {
    /// The plans for the project, and for a repository outside it.
    pub(super) trees: BTreeMap<Area, TreeUndo>,
    /// The changes to what the guest sees under review, each with the path's base before and after.
    pub(super) pending: Vec<(Area, Change, [Content; 2])>,
    pending_conflicts: Vec<Change>,
}

impl Review {
    /// Opens the layer over the project or, for a git area, that over a repository outside it.
    pub(crate) fn layer_of(&self, area: Area) -> Result<Option<Layer>> {
        if area.is_git() { self.outer_layer() } else { self.layer().map(Some) }
    }
}

impl Undo {
    /// Plans how to take back `steps`, which are sorted oldest first.
    #[tracing::instrument(name = "plan_undo", level = "debug", skip_all)]
    pub fn plan(
        context: &Context,
        history: &History,
        review: Option<&Review>,
        steps: &[Step],
        options: Options<'_>,
    ) -> Result<Undo> {
        let mut undo = Undo::default();
        for area in Area::ALL.into_iter().filter(|area| options.paths.is_empty() || !area.is_git())
        {
            if !steps.iter().any(|step| step.has(area.name())) {
                continue;
            } else if !area.is_pending() {
                let Some(tree) = history.tree(area)? else { continue };
                undo.trees
                    .insert(area, TreeUndo::plan(context, history, (area, &tree), steps, options)?);
            } else if let Some(layer) = review.map_or(Ok(None), |review| review.layer_of(area))? {
                let mut plan = || {
                    let [all, bases] =
                        [LOG, BASES].map(|log| Timeline::segments(steps, area, log, options.paths));
                    undo.plan_pending(context, (area, &layer), &all?, &bases?, options.force)
                };
                plan().or_cannot("read the sandbox's changes")?;
            }
        }
        Ok(undo)
    }

    fn plan_pending(
        &mut self,
        context: &Context,
        (area, layer): (Area, &Layer),
        all: &Segments,
        bases: &Segments,
        force: bool,
    ) -> io::Result<()> {
        let ancestors = Ancestors::new(layer, false)?;
        for (path, segments) in all {
            let now = tracked(layer.content(path)?);
            let first = &segments[0].before;
            let role = git_role::role(area, path);
            let is_changed = layer.covers(path) && role != Some(Role::Index);
            let earlier =
                if is_changed { take_back(context, &now, segments) } else { Some(first.clone()) };
            let Some(earlier) = earlier.or(force.then(|| first.clone())) else {
                self.pending_conflicts.push(Change::new(path, now, first.clone()));
                continue;
            };
            if !earlier.is_kept() {
                self.trees
                    .entry(Area::Project)
                    .or_default()
                    .lost
                    .push(Change::new(path, now, earlier));
                continue;
            }
            let base = match is_changed && role.is_none() {
                true => ancestors.of(path, &tracked(Content::at(&layer.host, path)?), &now)?,
                false => now.clone(),
            };
            let first_base =
                bases.get(path).map(|bases| bases[0].before.clone()).unwrap_or_default();
            self.pending.push((area, Change::new(path, now, earlier), [base, first_base]));
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty() && self.trees.values().all(TreeUndo::is_empty)
    }

    pub(super) fn conflicts(&self) -> impl Iterator<Item = &Change> {
        self.trees.values().flat_map(|tree| &tree.conflicts).chain(&self.pending_conflicts)
    }

    /// Fails if there are conflicts, with their paths. `done` completes the message "nothing was ...".
    pub fn refuse_conflicts(&self, done: &str) -> Result<()> {
        let blocked =
            self.trees.values().flat_map(|tree| &tree.blocked_moves).map(|(_, origin)| &**origin);
        change::refuse(
            Failure::general(format!(
                "nothing was {done}: these have been changed since, in ways that do not merge"
            )),
            self.conflicts().map(|change| &*change.path).chain(blocked),
            "pass --force to take them back all the same, which can be undone too",
        )
    }

    /// Refs, worktrees and ignored files that stay, since someone else has changed them too.
    pub fn left(&self) -> impl Iterator<Item = &PathBuf> {
        self.trees.values().flat_map(|tree| &tree.left)
    }

    /// The files whose earlier version is no longer kept.
    pub fn lost(&self) -> impl Iterator<Item = &PathBuf> {
        self.trees.values().flat_map(|tree| &tree.lost).map(|change| &change.path)
    }

    /// The files that go back only as far as an edit of the user's, of which there is no other copy.
    pub fn halted(&self) -> impl Iterator<Item = &PathBuf> {
        self.trees.values().flat_map(|tree| &tree.halted)
    }

    /// The refs that stay as they are, since the commits that they would go back to are gone.
    pub fn without_objects(&self) -> impl Iterator<Item = &PathBuf> {
        self.trees.values().flat_map(|tree| &tree.without_objects)
    }

    /// Whether it changes a repository's own files.
    pub fn changes_git(&self) -> bool {
        let of_trees =
            self.trees.iter().flat_map(|(area, tree)| tree.paths().map(move |path| (*area, path)));
        let pending = self.pending.iter().map(|(area, edit, _)| (*area, &edit.path));
        of_trees.chain(pending).any(|(area, path)| git_role::role(area, path).is_some())
    }

    /// How many files it changes under review.
    pub fn pending_files(&self) -> usize {
        self.pending
            .iter()
            .filter(|(area, edit, _)| git_role::role(*area, &edit.path).is_none())
            .count()
    }
}
