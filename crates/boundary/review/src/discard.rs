//! What comes before and after a layer drops changes: keeping them for `undo`, and moving the base on.

use std::io;
use std::path::PathBuf;

use brig_base::{Context, Result, ResultExt};
use brig_overlay::layer::Layer;
use brig_versions::content::Content;
use brig_versions::history::space::Worth;

use crate::base::ancestor::Ancestors;
use crate::base::update::{NewBases, Rescan};
use crate::change::{Changes, Sides, is_selected};
use crate::changes::{touched, tracked};
use crate::history::{Area, Draft, History, Kind};
use crate::repository::is_in_git;
use crate::review::Review;

impl Review {
    /// Keeps the guest's files at `paths`, or all if there are none, in a step of `sandbox`, so that
    /// `undo` can bring them back. Each is kept by a hard link where possible, so any size fits.
    pub fn record_discard(
        &self,
        context: &Context,
        (history, sandbox): (&History, &str),
        paths: &[PathBuf],
    ) -> Result<()> {
        let mut draft = history.draft(sandbox, Kind::Discard)?;
        let mut is_empty = true;
        let outer = self.outer_layer()?.filter(|_| is_selected("".as_ref(), paths));
        for (area, layer) in [(Area::Pending, self.layer()?)]
            .into_iter()
            .chain(outer.map(|layer| (Area::PendingGit, layer)))
        {
            let ancestors = Ancestors::new(&layer, self.has_git_work().unwrap_or(true));
            let ancestors = ancestors.or_cannot("list the sandbox's changes")?;
            let mut all = touched(&layer, &|_| false).or_cannot("list the sandbox's changes")?;
            all.retain(|path| is_selected(path, paths));
            let outside_git = all.iter().filter(|path| area == Area::Pending && !is_in_git(path));
            let ignored = self.ignored(context, &layer, outside_git);
            for path in all {
                // An ignored file is the guest's work and mostly build output, so the history may evict it.
                let worth = if ignored.contains(&path) { Worth::Guests } else { Worth::Users };
                record(&mut draft, (area, &layer), &ancestors, &path, worth)
                    .or_cannot(format_args!("keep {}", path.display()))?;
                is_empty = false;
            }
        }
        if is_empty { Ok(()) } else { history.add(draft)?.mark_finished() }
    }

    /// As [`Review::record_discard`], for the `changes` of a partial review.
    pub fn record_partial_discard(
        &self,
        (history, sandbox): (&History, &str),
        changes: &Changes,
    ) -> Result<()> {
        let mut draft = history.draft(sandbox, Kind::Discard)?;
        for part in self.parts()? {
            for (path, Sides { theirs, base, .. }) in
                changes.sides.iter().filter_map(|(path, sides)| Some((part.inner(path)?, sides)))
            {
                let recorded =
                    draft.record_dropped(part.areas[1], path, [theirs, base], Worth::Users);
                recorded.or_cannot(format_args!("keep {}", path.display()))?;
            }
        }
        history.add(draft)?.mark_finished()
    }

    /// Takes a new base after all changes were discarded, unless the review has a snapshot.
    pub fn restart(&self, context: &Context) -> Result<()> {
        match self.snapshot {
            true => Ok(()),
            false => self.update_base(context, Rescan::KeepingObjects, NewBases::new()),
        }
    }
}

fn record(
    draft: &mut Draft,
    (area, layer): (Area, &Layer),
    ancestors: &Ancestors<'_>,
    path: &std::path::Path,
    worth: Worth,
) -> io::Result<()> {
    let theirs = tracked(layer.content(path)?);
    let base = match area == Area::PendingGit || is_in_git(path) {
        true => Content::default(),
        false => ancestors.of(path, &tracked(Content::at(&layer.host, path)?), &theirs)?,
    };
    draft.record_dropped(area, path, [&theirs, &base], worth)
}
