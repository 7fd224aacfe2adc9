//! Writes an undo down as a step, before anything is changed. So it can be finished after a crash, and
//! undone in turn.
//!
//! Renames are taken back by way of temporary names, since one may need the place of another. The log
//! has, in order: the moves to those names, the removals of what is in the way, the moves to the origins,
//! and the edits.

use std::collections::HashSet;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use brig_base::{Result, ResultExt};
use brig_versions::history::Classifier;
use brig_versions::history::space::Worth;
use brig_versions::history::step;
use brig_versions::state::find;
use brig_versions::version::Stamp;

use super::plan::Undo;
use super::tree::TreeUndo;
use crate::change::Change;
use crate::history::{Area, Draft, History, Kind, Layout, Step};

impl Undo {
    /// Writes the undo down as a step, which [`Step::finish`] then carries out. The caller holds the
    /// sandbox's lock.
    #[tracing::instrument(name = "record_undo", level = "debug", skip_all)]
    pub fn record(self, history: &History, sandbox: &str, kind: Kind) -> Result<Step> {
        let mut draft = history.draft(sandbox, kind)?;
        let record = || {
            for (area, undo) in self.trees.into_iter().filter(|(_, undo)| !undo.is_empty()) {
                history
                    .tree(area)?
                    .map_or(Ok(()), |tree| undo.record(history, &mut draft, (area, &tree)))?;
            }
            self.pending.iter().try_for_each(|(area, edit, [old, new])| {
                let recorded =
                    draft.record_pending(*area, &edit.path, [&edit.old, &edit.new], [old, new]);
                recorded.or_cannot(format_args!("keep a copy of {}", edit.path.display()))
            })
        };
        record().map_err(|failure| failure.note("nothing was changed"))?;
        history.add(draft)
    }
}

impl TreeUndo {
    fn record(
        self,
        history: &History,
        draft: &mut Draft,
        (area, tree): (Area, &OwnedFd),
    ) -> Result<()> {
        let mut judge = Classifier::default();
        let mut record_edit = |draft: &mut Draft, place: &Path, edit: &Change| {
            let mut record = || {
                // What an undo removes has no other copy, so the history may evict it only if it is rebuildable.
                let judged =
                    judge.worth(&history.steps, (0, tree), place, &edit.old.version.stamp)?;
                draft.record_edit(
                    area,
                    edit,
                    if judged == Worth::Rebuildable { judged } else { Worth::Users },
                )
            };
            record().or_cannot(format_args!("keep a copy of {}", place.display()))
        };
        let staged = self.temporary_names();
        let record_move =
            |draft: &mut Draft, place: &Path, ends: (&Path, &Path)| -> io::Result<()> {
                let inode = Stamp::of(find(tree, place)?.ok_or(io::ErrorKind::NotFound)?)?.inode;
                draft.record_move(area, ends, inode)
            };
        // The deepest paths move first, so that each is still at its place when its turn comes.
        for (place, aside) in staged.origins.iter().rev() {
            record_move(draft, place, (place, aside))
                .or_cannot(format_args!("move {}", place.display()))?;
        }
        for change in self.cleared.iter().rev() {
            record_edit(
                draft,
                &change.path,
                &Change { path: staged.origin_of(&change.path), ..change.clone() },
            )?;
        }
        let mut by_origin =
            Vec::from_iter(self.layout.origins.iter().map(|(place, origin)| (origin, place)));
        by_origin.sort();
        for (origin, place) in by_origin {
            record_move(draft, place, (&staged.origins[place], origin))
                .or_cannot(format_args!("move {}", place.display()))?;
        }
        for witness in &self.unchanged_copies {
            draft
                .record_copies(area, witness)
                .or_cannot(format_args!("keep a copy of {}", witness.path.display()))?;
        }
        // The log has the order of the changes, in which a directory goes after its entries.
        let is_removal = |edit: &&Change| edit.new.version.is_absent();
        let removals = self.edits.iter().rev().filter(is_removal);
        let mut edits = removals.chain(self.edits.iter().filter(|edit| !is_removal(edit)));
        edits.try_for_each(|edit| record_edit(draft, &self.layout.place_of(&edit.path), edit))
    }

    /// Gives each renamed path a temporary name, in the nearest directory that is above both its place
    /// and its origin and that stays where it is.
    fn temporary_names(&self) -> Layout {
        let ends = self.layout.origins.iter().flat_map(|(place, origin)| [place, origin]);
        let changing = HashSet::<&Path>::from_iter(
            ends.chain(self.cleared.iter().map(|change| &change.path)).map(PathBuf::as_path),
        );
        let mut names = Layout::default();
        let time = step::now();
        for (number, (place, origin)) in self.layout.origins.iter().enumerate() {
            let mut common = place
                .ancestors()
                .skip(1)
                .filter(|above| origin.starts_with(above) && origin != above);
            let stays = |above: &&Path| !above.ancestors().any(|above| changing.contains(above));
            let directory = common.find(stays).unwrap_or("".as_ref());
            names.add(place.clone(), directory.join(format!(".brig-undo-{time}-{number}")));
        }
        names
    }
}
