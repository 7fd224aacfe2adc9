//! Checks that what an undo makes git refer to is there, or can be brought back from a saved pack.
//!
//! git never deletes an object that a surviving one leads to. So if a commit is there, its history is too.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use brig_overlay::repository::is_id;
use brig_versions::content::Content;
use brig_versions::directory::list_at;
use brig_versions::state::{find, open_as_owner};
use brig_versions::version::Version;

use super::current_tree::{CurrentTree, Edits, Plan, text};
use super::refs::PACKED;
use crate::change::Change;
use crate::git_index;
use crate::git_role::{Role, common_of, role, top_of};
use crate::history::{Area, History};
use crate::refs::packed_refs;

/// A step's directory of saved packs. Beside each is a list of the commits that it builds on.
pub const PACKS: &str = "packs";
/// The extension of the file beside a saved pack that lists the commits it builds on.
pub const NEEDS: &str = "needs";

/// Whether a pack's index, of version 2, lists the object.
pub fn is_in_index(index: &File, id: &str) -> bool {
    const FANOUT: u64 = 8;
    let search = || {
        let wanted = hex::decode(id).ok()?;
        let count_up_to = |byte: u8| {
            let mut count = [0; 4];
            index.read_exact_at(&mut count, FANOUT + 4 * u64::from(byte)).ok()?;
            Some(u64::from(u32::from_be_bytes(count)))
        };
        let first = *wanted.first()?;
        let mut low = first.checked_sub(1).map_or(Some(0), count_up_to)?;
        let mut high = count_up_to(first)?;
        let mut found = vec![0; wanted.len()];
        while low < high {
            let middle = low.midpoint(high);
            index
                .read_exact_at(&mut found, FANOUT + 4 * 256 + middle * wanted.len() as u64)
                .ok()?;
            match found.cmp(&wanted) {
                std::cmp::Ordering::Equal => return Some(()),
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
            }
        }
        None
    };
    search().is_some()
}

/// The indexes of the packs that steps have saved, by their paths below the directory of steps.
pub fn saved_indexes(history: &History) -> Vec<PathBuf> {
    let of_step = |step: &crate::history::Step| {
        let packs = step.path().join(PACKS);
        let names = list_at(&history.steps, &packs).unwrap_or_default().into_keys();
        names.map(move |name| packs.join(name)).filter(|path| is_index(path))
    };
    history.steps().unwrap_or_default().iter().flat_map(of_step).collect()
}

/// Whether the saved pack whose index is at `index` holds the object `id`.
pub fn is_saved_in(history: &History, index: &Path, id: &str) -> bool {
    let file =
        find(&history.steps, index).ok().flatten().and_then(|found| open_as_owner(&found).ok());
    file.is_some_and(|file| is_in_index(&file, id))
}

fn is_index(path: &Path) -> bool {
    path.extension().is_some_and(|end| end == "idx")
}

/// The ids in a file of refs or a reflog.
pub fn ids_in(path: &Path, content: &Content) -> Vec<String> {
    let text = text(content);
    let words = match path.ends_with(PACKED) {
        true => packed_refs(&text).map(|(_, id)| id).collect(),
        false => {
            Vec::from_iter(text.lines().flat_map(|line| line.split(' ').take(2)).map(String::from))
        }
    };
    words
        .into_iter()
        .filter(|word| is_id(word) && word.bytes().any(|digit| digit != b'0'))
        .collect()
}

/// Tells which git objects the repositories will have after an undo, and collects the saved packs that it needs.
pub struct Objects<'a> {
    history: &'a History,
    present: &'a CurrentTree<'a>,
    /// The files of objects that the undo brings back, with the bytes of each pack's index.
    restored: HashMap<PathBuf, Option<Content>>,
    /// The repositories of which some object cannot be brought back.
    damaged: HashSet<PathBuf>,
    indexes: HashMap<PathBuf, Vec<File>>,
    saved: Option<Vec<PathBuf>>,
    /// The files of the saved packs that are needed.
    packs: Vec<Change>,
}

impl<'a> Objects<'a> {
    pub fn new(history: &'a History, present: &'a CurrentTree<'a>, plan: &Plan<'_>) -> Objects<'a> {
        let repository = |path: &Path| {
            Some(
                path.ancestors()
                    .nth(2)
                    .filter(|above| above.ends_with("objects"))?
                    .parent()?
                    .to_owned(),
            )
        };
        let restored = plan
            .edits
            .iter()
            .filter(|edit| edit.new.state().is_file() && repository(&edit.path).is_some());
        Objects {
            history,
            present,
            restored: restored
                .map(|edit| (edit.path.clone(), is_index(&edit.path).then(|| edit.new.clone())))
                .collect(),
            damaged: plan.lost.iter().filter_map(|lost| repository(&lost.path)).collect(),
            indexes: HashMap::new(),
            saved: None,
            packs: Vec::new(),
        }
    }

    fn is_there(&mut self, repository: &Path, id: &str) -> bool {
        let objects = repository.join("objects");
        let present = self.present;
        let restored = &self.restored;
        let exists = |path: &Path| restored.contains_key(path) || present.find(path).is_some();
        if exists(&objects.join(&id[..2]).join(&id[2..])) {
            return true;
        }
        let open_all = || {
            let packs = objects.join("pack");
            let now = present.list(&packs).into_keys().map(|name| packs.join(name));
            let paths = BTreeSet::from_iter(
                now.chain(restored.keys().filter(|path| path.starts_with(&packs)).cloned()),
            );
            let open = |path: &PathBuf| {
                let path_fd = restored
                    .get(path)
                    .and_then(Option::as_ref)
                    .map_or_else(|| present.find(path), |index| index.open_path().ok());
                open_as_owner(&path_fd?).ok()
            };
            paths
                .iter()
                .filter(|path| is_index(path) && exists(&path.with_extension("pack")))
                .filter_map(open)
                .collect()
        };
        let indexes = self.indexes.remove(repository).unwrap_or_else(open_all);
        let is_packed = indexes.iter().any(|index| is_in_index(index, id));
        self.indexes.insert(repository.into(), indexes);
        is_packed
    }

    /// Whether the repository will have the object. A saved pack that holds it is added to the undo.
    pub fn provide(&mut self, repository: &Path, id: &str) -> bool {
        if self.damaged.contains(repository) {
            return false;
        } else if self.is_there(repository, id) {
            return true;
        }
        let history = self.history;
        self.saved.get_or_insert_with(|| saved_indexes(history));
        // Each pack is tried once, so that the search ends even if packs need each other.
        while let Some(at) =
            self.saved.iter().flatten().position(|index| is_saved_in(history, index, id))
        {
            let index = self.saved.get_or_insert_default().swap_remove(at);
            if self.add_pack(repository, &index).is_some() {
                return true;
            }
        }
        // A repository with alternates is taken to have the object, since the other repository is not looked at.
        let alternates = repository.join("objects/info/alternates");
        self.present.find(&alternates).is_some()
    }

    fn add_pack(&mut self, repository: &Path, index: &Path) -> Option<()> {
        let steps = &self.history.steps;
        let needs = text(&Content::at(steps, &index.with_extension(NEEDS)).ok()?);
        needs.lines().all(|id| is_id(id) && self.provide(repository, id)).then_some(())?;
        let mut files = Vec::new();
        for saved in [index.with_extension("pack"), index.into()] {
            let version =
                Version::of(Some(&find(steps, &saved).ok()??)).ok()?.with_permissions(0o444);
            let path = repository.join("objects/pack").join(saved.file_name()?);
            files.push(Change::new(
                &path,
                self.present.content(&path),
                Content::known(steps, &saved, version),
            ));
        }
        self.packs.extend(files);
        self.indexes
            .entry(repository.into())
            .or_default()
            .push(open_as_owner(&find(steps, index).ok()??).ok()?);
        Some(())
    }

    /// Takes from `edits` each ref and index that would lack its objects, and returns their paths.
    pub fn skip_refs_lacking_objects(&mut self, area: Area, edits: &mut Edits) -> Vec<PathBuf> {
        let mut is_whole = |Change { path, old, new, .. }: &Change| {
            let ids = |content: &Content| match role(area, path) {
                Some(Role::Ref) => ids_in(path, content),
                // An index that comes back with the whole repository has its objects as before.
                Some(Role::Index) if old.state().is_file() => {
                    let entries =
                        content.bytes().ok().flatten().and_then(|bytes| git_index::parse(&bytes));
                    entries
                        .iter()
                        .flatten()
                        .filter(|entry| entry.is_blob())
                        .map(|entry| hex::encode(entry.id))
                        .collect()
                }
                _ => Vec::new(),
            };
            let top = top_of(area, path);
            let known = HashSet::<String>::from_iter(ids(old));
            ids(new).iter().all(|id| known.contains(id) || self.provide(common_of(&top), id))
        };
        edits.extract_if(.., |_, edit| !is_whole(edit)).map(|(path, _)| path).collect()
    }

    /// Drops from each edited reflog the entries whose commits are gone, as `git reflog expire` does.
    pub fn trim_reflogs(&mut self, area: Area, edits: &mut Edits) {
        for (path, edit) in edits.iter_mut().filter(|(path, edit)| {
            edit.new.state().is_file() && role(area, path) == Some(Role::Bookkeeping)
        }) {
            let logs = path
                .ancestors()
                .filter(|above| above.ends_with("logs") && role(area, above).is_some())
                .last();
            let (Some(top), Ok(Some(bytes))) = (logs.and_then(Path::parent), edit.new.text())
            else {
                continue;
            };
            let mut known = HashMap::<String, bool>::from_iter(
                ids_in(path, &edit.old).into_iter().map(|id| (id, true)),
            );
            let is_whole = |line: &&[u8]| {
                let line = String::from_utf8_lossy(line);
                let mut ids = line
                    .split(' ')
                    .take(2)
                    .filter(|id| is_id(id) && id.bytes().any(|digit| digit != b'0'));
                ids.all(|id| {
                    *known.entry(id.into()).or_insert_with(|| self.provide(common_of(top), id))
                })
            };
            let kept =
                Vec::from_iter(bytes.split_inclusive(|byte| *byte == b'\n').filter(is_whole))
                    .concat();
            if kept.len() < bytes.len() {
                edit.new = Content::of_bytes(kept, &edit.new.version);
            }
        }
    }

    /// The changes that copy the needed saved packs into their repositories.
    pub fn into_packs(self) -> Vec<Change> {
        self.packs
    }
}
