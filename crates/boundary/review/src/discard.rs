//! What comes before and after a layer drops changes: keeping them for `undo`, and moving the base on.

use std::io;
use std::path::PathBuf;

use brig_base::{Context, Result, ResultExt};
use brig_overlay::layer::Layer;
use brig_versions::content::Content;

use crate::base::ancestor::Ancestors;
use crate::base::update::{NewBases, Rescan};
use crate::change::is_selected;
use crate::changes::{touched, tracked};
use crate::history::{Area, Draft, History, Kind, MAX_BYTES};
use crate::repository::is_in_git;
use crate::review::Review;

impl Review {
    /// Keeps what the guest has at `paths`, or all of it, in a step of the history. Returns whether
    /// all of it fitted.
    pub fn record_discard(&self, history: &History, paths: &[PathBuf]) -> Result<bool> {
        let (draft, mut room) = (history.draft(Kind::Discard)?, MAX_BYTES / 2);
        let outer = self
            .outer_layer()?
            .filter(|_| is_selected("".as_ref(), paths))
            .map(|layer| (Area::PendingGit, layer));
        let (mut count, mut is_whole) = (0, true);
        for (area, layer) in [(Area::Pending, self.layer()?)].into_iter().chain(outer) {
            let keep = || -> io::Result<_> {
                let ancestors = Ancestors::new(&layer, self.is_git_held().unwrap_or(true))?;
                let used = |path: &PathBuf| {
                    layer
                        .pin(path)
                        .ok()
                        .and_then(|own| rustix::fs::fstat(own).ok())
                        .map_or(0, |own| own.st_blocks as u64 * 512)
                };
                let mut all: Vec<_> = touched(&layer, &|_| false)?
                    .into_iter()
                    .filter(|path| is_selected(path, paths))
                    .map(|path| (used(&path), path))
                    .collect();
                // The smallest first, so that build output cannot take the room of sources.
                all.sort();
                Ok((ancestors, all))
            };
            let (ancestors, all) = keep().or_cannot("list the sandbox's changes")?;
            for (size, path) in all {
                let Some(left) = room.checked_sub(size) else {
                    is_whole = false;
                    break;
                };
                record(&draft, (area, &layer), &ancestors, &path)
                    .or_cannot(format_args!("copy {}", path.display()))?;
                (room, count) = (left, count + 1);
            }
        }
        if count > 0 {
            history.add(draft)?.mark_finished()?;
        }
        Ok(is_whole)
    }

    /// After all changes were dropped, a review with no fixed view begins anew.
    pub fn restart(&self, context: &Context) -> Result<()> {
        match self.snapshot {
            true => Ok(()),
            false => self.update_base(context, Rescan::KeepingObjects, NewBases::new()),
        }
    }
}

fn record(
    draft: &Draft,
    (area, layer): (Area, &Layer),
    ancestors: &Ancestors<'_>,
    path: &std::path::Path,
) -> io::Result<()> {
    let own = tracked(layer.content(path)?);
    let base = match area == Area::PendingGit || is_in_git(path) {
        true => Content::default(),
        false => ancestors.of(path, &tracked(Content::at(&layer.host, path)?), &own)?,
    };
    draft.record_pending(area, path, [&own, &base], [&base, &base])
}
