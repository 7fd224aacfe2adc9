//! Turns an undo's plan into the list of changes that the user is shown. Reversed, the list shows what
//! the steps did.

use std::path::{Path, PathBuf};

use brig_base::{Context, Result};

use super::plan::Undo;
use crate::change::{Change, Changes, Rename};
use crate::changes::tracked;
use crate::git_role;
use crate::history::{Area, History};
use crate::ignored::ignored;

/// How many paths git is asked about at a time, which bounds the memory for its answers.
const BATCH: usize = 50_000;

impl Undo {
    /// Lists what the undo does to the project's files or, with `is_reversed`, what the steps did to them.
    pub fn changes(
        &self,
        context: &Context,
        history: &History,
        named: &[PathBuf],
        is_reversed: bool,
    ) -> Result<Changes> {
        let (Some(tree), mut changes) = (history.tree(Area::Project)?, Changes::default()) else {
            return Ok(Changes::default());
        };
        let own = self.trees.get(&Area::Project);
        let is_directory = |path: &Path| history.project.join(path).is_dir();
        let moves = own.iter().flat_map(|own| &own.layout.origins);
        for (place, origin) in moves.filter(|(place, origin)| {
            [place, origin].iter().any(|path| git_role::role(Area::Project, path).is_none())
        }) {
            let (from, to) = if is_reversed { (origin, place) } else { (place, origin) };
            let is_conflict = own
                .is_some_and(|own| own.blocked_moves.iter().any(|(blocked, _)| blocked == place));
            let is_directory =
                history.project.join(place).symlink_metadata().is_ok_and(|found| found.is_dir());
            changes.renames.push(Rename {
                from: from.clone(),
                to: to.clone(),
                is_directory,
                is_conflict,
            });
        }
        let edits = own
            .iter()
            .flat_map(|own| own.edits.iter().chain(own.lost.iter().filter(|_| is_reversed)));
        let edits = edits.map(|edit| {
            // A file that is still there is shown under the name that it has.
            let place = own
                .filter(|_| is_reversed && !edit.old.version.is_absent())
                .map(|own| own.layout.place_of(&edit.path));
            Change {
                path: place.unwrap_or_else(|| edit.path.clone()),
                old: edit.old.clone(),
                new: edit.new.clone(),
                is_conflict: false,
            }
        });
        let cleared = own.iter().flat_map(|own| &own.cleared).cloned();
        let conflicts =
            self.conflicts().map(|change| Change { is_conflict: true, ..change.clone() });
        let mut files = edits.chain(cleared).chain(conflicts).filter_map(
            |Change { path, old, new, is_conflict }| {
                let (old, new) = if is_reversed {
                    (tracked(new), tracked(old))
                } else {
                    (tracked(old), tracked(new))
                };
                let differs = old.state() != new.state()
                    || old.version.is_unread() && !old.version.has_data_of(&new.version);
                (differs && git_role::role(Area::Project, &path).is_none()).then_some(Change {
                    path,
                    old,
                    new,
                    is_conflict,
                })
            },
        );
        loop {
            let batch = Vec::from_iter(files.by_ref().take(BATCH));
            if batch.is_empty() {
                break;
            }
            let paths = batch.iter().map(|change| &change.path).chain(named);
            let ignored = ignored(context, (&history.project, &tree), paths, &is_directory);
            let is_asked_for = |path: &Path| {
                named.iter().any(|named| path.starts_with(named) && ignored.contains(named))
            };
            for change in batch {
                if ignored.contains(&change.path) && !is_asked_for(&change.path) {
                    changes.ignored_bytes +=
                        change.old.version.stamp.size.max(change.new.version.stamp.size);
                    changes.ignored.push(change.path);
                } else {
                    changes.files.push(change);
                }
            }
        }
        changes.files.sort_unstable_by(|one, other| one.path.cmp(&other.path));
        changes.ignored.sort_unstable();
        Ok(changes)
    }
}
