//! Carries out an undo. It is written down as a step first, so that it can be finished after a
//! crash, and undone in turn.

use brig_base::{Context, Result, ResultExt};
use brig_versions::content::Content;
use brig_versions::state::State;

use super::git;
use super::plan::Undo;
use crate::base::update::{NewBases, Rescan};
use crate::change::Change;
use crate::changes::tracked;
use crate::history::{Area, History, Kind, Step};
use crate::review::Review;
use crate::write::{self, NewModes};

impl Undo {
    /// Under review, the caller then has the layer drop the files that no longer differ.
    #[tracing::instrument(name = "undo", level = "debug", skip_all)]
    pub fn run(
        &self,
        context: &Context,
        history: &History,
        review: Option<&Review>,
        kind: Kind,
    ) -> Result<()> {
        let draft = history.draft(kind)?;
        for (area, edit) in
            self.edits.iter().flat_map(|(area, edits)| edits.iter().map(move |edit| (*area, edit)))
        {
            let recorded = match self.bases.get(&(area, edit.path.clone())) {
                Some([old, new]) => {
                    draft.record_pending(area, &edit.path, [&edit.old, &edit.new], [old, new])
                }
                None => draft.record(area, edit).map(drop),
            };
            recorded.or_cannot(format_args!("keep a copy of {}", edit.path.display())).map_err(
                |failure| {
                    history.remove_draft();
                    failure.note("nothing was changed")
                },
            )?;
        }
        history.add(draft)?.finish(context, history, review)
    }
}

impl History {
    /// An `undo` or `restore` that was cut short.
    pub fn unfinished(&self) -> Result<Option<Step>> {
        Ok(self
            .steps()?
            .into_iter()
            .rfind(|step| [Kind::Undo, Kind::Restore].contains(&step.kind) && !step.is_finished()))
    }
}

impl Step {
    /// Makes those of its changes that are still to be made. A file that someone has changed since stays.
    pub fn finish(
        &self,
        context: &Context,
        history: &History,
        review: Option<&Review>,
    ) -> Result<()> {
        let again = |failure: brig_base::Failure| {
            failure.action("mend that, and run this again for the rest")
        };
        for area in [Area::Project, Area::Git] {
            let (segments, Some(tree)) = (self.segments(area)?, history.tree(area)?) else {
                continue;
            };
            let mut edits = Vec::new();
            for (path, segment) in segments.iter().map(|(path, segments)| (path, &segments[0])) {
                let now =
                    Content::at(&tree, path).or_cannot(format_args!("read {}", path.display()))?;
                let is_directory = |content: &Content| content.state() == State::Directory;
                let has_given_way = now.version.is_absent()
                    && is_directory(&segment.before) != is_directory(&segment.after);
                if now.version.has_data_of(&segment.before.version)
                    || has_given_way
                    || is_directory(&now) && is_directory(&segment.after)
                {
                    edits.push(Change::new(path, now, segment.after.clone()));
                }
            }
            (!edits.is_empty())
                .then(|| write::run(&tree, &edits, NewModes::Exact))
                .transpose()
                .map_err(again)?;
        }
        review.map_or(Ok(()), |review| self.finish_pending(context, review)).map_err(again)?;
        self.mark_finished()
    }

    fn finish_pending(&self, context: &Context, review: &Review) -> Result<()> {
        for area in [Area::Pending, Area::PendingGit] {
            let (segments, Some(layer)) = (self.segments(area)?, review.layer_of(area)?) else {
                continue;
            };
            let bases =
                self.bases(area)?.into_iter().filter(|(path, _)| git::role(area, path).is_none());
            let bases: NewBases =
                bases.map(|(path, bases)| (path, bases[0].after.clone())).collect();
            (!bases.is_empty())
                .then(|| review.update_base(context, Rescan::No, bases))
                .transpose()?;
            // The base may have changed what lies below.
            let layer = review.layer_of(area)?.unwrap_or(layer);
            let mut ordered: Vec<_> =
                segments.iter().map(|(path, segments)| (path, &segments[0])).collect();
            // Removals first, since a file may give way to a directory.
            ordered.sort_by_key(|(_, segment)| !segment.after.version.is_absent());
            for (path, segment) in ordered {
                let put = || match layer
                    .covers(path)
                    .then(|| layer.content(path).map(tracked))
                    .transpose()?
                {
                    Some(now)
                        if now.state() != segment.before.state()
                            || now.state() == segment.after.state() =>
                    {
                        Ok(())
                    }
                    _ => layer.put(path, &segment.after),
                };
                put().or_cannot(format_args!("bring back {}", path.display()))?;
            }
        }
        Ok(())
    }
}
