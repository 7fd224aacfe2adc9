//! Checks the renames that an undo takes back against the tree as it is now.

use std::collections::HashSet;
use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use brig_versions::content::Content;
use brig_versions::directory::list_at;
use brig_versions::state::{State, find, kind};

use super::tree::TreeUndo;
use crate::change::{Change, is_selected};

/// The suffix that `--force` adds to the name of what has taken the origin of a rename.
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
        // A file that a directory replaces must be removed before anything is moved into that directory.
        let parents = HashSet::<&Path>::from_iter(
            moves.values().flat_map(|origin| origin.ancestors().skip(1)),
        );
        for edit in self
            .edits
            .iter_mut()
            .filter(|edit| edit.new.state() == State::Directory && parents.contains(&*edit.path))
        {
            if let Some(place) =
                self.layout.locate(&edit.path).filter(|_| edit.old.state().mode().is_some())
            {
                self.cleared.push(Change::new(
                    &place,
                    std::mem::take(&mut edit.old),
                    Content::default(),
                ));
                self.layout.in_the_way.insert(place);
            }
        }
        let going = HashSet::from_iter(
            self.cleared.iter().map(|change| change.path.clone()).chain(moves.keys().cloned()),
        );
        for (place, origin) in &moves {
            // The user has used the name again between two renames, and only one can have it back.
            if self.layout.place_of(origin) != *place
                && self.layout.origins.get(place) == Some(origin)
            {
                match force {
                    true => self.layout.add(place.clone(), self.name_aside(tree, origin)?),
                    false => self.blocked_moves.push((place.clone(), origin.clone())),
                }
                continue;
            }
            let is_no_directory = |place: &PathBuf| {
                find(tree, place).is_ok_and(|found| {
                    found.is_some_and(|found| kind(&found).is_ok_and(|kind| !kind.is_dir()))
                })
            };
            let above = origin.ancestors().skip(1).find_map(|above| {
                Some((above, self.layout.locate(above).filter(is_no_directory)?))
            });
            let Some((needed, taken)) =
                above.or_else(|| Some((origin, self.layout.beside(origin)?)))
            else {
                continue;
            };
            // A file that will be above the origin is in the way even if it is moved there itself.
            let is_moved = |path: &Path| needed == origin && moves.contains_key(path);
            let is_staying = needed != origin && moves.contains_key(&taken);
            if !is_staying && will_be_free(tree, &taken, &going, &is_moved)? {
                continue;
            } else if !force {
                self.blocked_moves.push((place.clone(), origin.clone()));
                continue;
            }
            let aside = self.name_aside(tree, needed)?;
            self.layout.remove(&taken);
            self.layout.add(taken, aside);
        }
        self.cleared.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(())
    }

    /// A name beside `origin` that nothing has, or will have.
    fn name_aside(&self, tree: &OwnedFd, origin: &Path) -> Result<PathBuf> {
        let mut name = origin.to_owned();
        name.as_mut_os_string().push(PUT_ASIDE);
        while self.layout.locate(&name).map_or(Ok(None), |place| find(tree, &place))?.is_some() {
            name.as_mut_os_string().push("~");
        }
        Ok(name)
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
