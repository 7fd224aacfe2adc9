//! Checks the renames that an undo takes back against the tree as it is now.

use std::collections::HashSet;
use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use brig_versions::directory::list_at;
use brig_versions::state::{find, kind};

use super::tree::TreeUndo;
use crate::change::is_selected;

/// Ends the name under which `--force` leaves what had taken the origin of a rename.
const PUT_ASIDE: &str = ".before-undo";

impl TreeUndo {
    /// Drops the renames of what someone has since removed, or moved on.
    pub(super) fn drop_vanished_moves(&mut self, tree: &OwnedFd, named: &[PathBuf]) -> Result<()> {
        for (place, origin) in self.layout.origins.clone() {
            if find(tree, &place)?.is_none() {
                self.layout.remove(&place);
                // A path that was named in a renamed directory may be that of a removed file.
                let is_guess = named.iter().any(|named| [&place, &origin].contains(&named));
                let is_back = find(tree, &origin)?.is_some();
                self.left.extend(
                    (is_selected(&origin, named) && !is_guess && !is_back).then_some(origin),
                );
            }
        }
        Ok(())
    }

    /// Finds the renames whose origin will not be free. With `force`, what is there gets another name.
    pub(super) fn settle_moves(&mut self, tree: &OwnedFd, force: bool) -> Result<()> {
        self.cleared.retain(|change| {
            let is_removal = change.new.version.is_absent();
            self.left.extend((!is_removal).then(|| change.path.clone()));
            is_removal
        });
        if self.layout.origins.is_empty() {
            self.edits.append(&mut self.cleared);
            return Ok(());
        }
        let moves = self.layout.origins.clone();
        let going = HashSet::from_iter(
            self.cleared.iter().map(|change| change.path.clone()).chain(moves.keys().cloned()),
        );
        for (place, origin) in &moves {
            let Some(taken) = self.layout.beside(origin) else { continue };
            if moves.contains_key(&taken)
                || will_be_free(tree, &taken, &going, &|path| moves.contains_key(path))?
            {
                continue;
            } else if !force {
                self.blocked_moves.push((place.clone(), origin.clone()));
                continue;
            }
            let mut suffix = std::ffi::OsString::from(PUT_ASIDE);
            let with = |path: &Path, suffix: &std::ffi::OsStr| {
                PathBuf::from([path.as_os_str(), suffix].join("".as_ref()))
            };
            while find(tree, &with(&taken, &suffix))?.is_some() {
                suffix.push("~");
            }
            self.layout.add(taken, with(origin, &suffix));
        }
        self.cleared.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(())
    }
}

/// Whether nothing is left at `path` once those that are `going` have gone.
fn will_be_free(
    tree: &OwnedFd,
    path: &Path,
    going: &HashSet<PathBuf>,
    is_moved: &dyn Fn(&Path) -> bool,
) -> Result<bool> {
    let mut waiting = vec![path.to_owned()];
    while let Some(path) = waiting.pop() {
        let Some(found) = find(tree, &path)?.filter(|_| !is_moved(&path)) else { continue };
        if !going.contains(&path) {
            return Ok(false);
        } else if kind(&found)?.is_dir() {
            waiting.extend(list_at(tree, &path)?.into_keys().map(|name| path.join(name)));
        }
    }
    Ok(true)
}
