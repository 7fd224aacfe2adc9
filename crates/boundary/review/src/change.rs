//! A list of changed files, as `diff`, `apply` and `undo` show it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use brig_base::{Failure, Result};
use brig_protect::Kind;
use brig_versions::content::Content;
use brig_versions::state::State;

const MAX_NAMED: usize = 50;

/// One path's change from `old` to `new`. Either side may be absent.
#[derive(Clone)]
pub struct Change {
    pub path: PathBuf,
    pub old: Content,
    pub new: Content,
    /// Whether the host has changed the file too, in a way that does not merge.
    pub is_conflict: bool,
}

/// A file or a whole directory that gets another name.
pub struct Rename {
    pub from: PathBuf,
    pub to: PathBuf,
    pub is_directory: bool,
    /// Whether something else has taken its earlier name.
    pub is_conflict: bool,
}

/// The changes of a review, or of some steps of the history.
#[derive(Default)]
pub struct Changes {
    /// The renames, which only the history knows. A review shows a rename as a removal and an addition.
    pub renames: Vec<Rename>,
    /// The changed files, sorted by path. Each change leads from the host's file to that file with the
    /// guest's work merged in. A conflict leads from the file that the guest began with to the guest's
    /// own.
    pub files: Vec<Change>,
    /// The changed paths that the host's git ignores, and that were not asked for by name.
    pub ignored: Vec<PathBuf>,
    /// The total size of the `ignored` files.
    pub ignored_bytes: u64,
    /// The paths where the guest has only taken back an edit of the host's, and that were not asked for by name.
    pub reverted: Vec<PathBuf>,
    /// The paths where the guest's file lacks an edit of the host's that it had read. The edit stays,
    /// since the file may have been written from an older copy.
    pub stale: Vec<PathBuf>,
    /// The changed files that could run a program on the host.
    pub protected: BTreeMap<PathBuf, Protected>,
    /// When the guest made the newest of a partial review's changes.
    pub(crate) last_changed: Option<SystemTime>,
    /// The sides of the merge for every path that the guest has touched, except the ignored ones.
    pub(crate) sides: BTreeMap<PathBuf, Sides>,
}

/// Why a changed file is protected, and whether the user asked for it.
#[derive(Clone, Copy)]
pub struct Protected {
    pub kind: Kind,
    /// Whether the user has named the file, or a protected directory that it is in.
    pub is_named: bool,
}

/// The three versions of a merge.
pub(crate) struct Sides {
    pub base: Content,
    pub host: Content,
    /// The guest's file.
    pub theirs: Content,
    /// The merged text with git's conflict markers, if the conflict is between texts.
    pub markers: Option<Content>,
}

impl Change {
    pub fn new(path: &Path, old: Content, new: Content) -> Change {
        Change { path: path.into(), old, new, is_conflict: false }
    }

    /// The word that lists show for the change: `added`, `deleted` or `modified`.
    pub fn status(&self) -> &'static str {
        match (self.old.state().tracked(), self.new.state().tracked()) {
            (State::Absent, _) => "added",
            (_, State::Absent) => "deleted",
            _ => "modified",
        }
    }
}

impl Changes {
    /// The number of changed and renamed files. A renamed directory counts as one.
    pub fn count(&self) -> usize {
        self.renames.len() + self.files.len()
    }

    pub fn conflicts(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().filter(|change| change.is_conflict).map(|change| &*change.path)
    }

    pub(crate) fn file(&self, path: &Path) -> Option<&Change> {
        self.files
            .binary_search_by(|change| change.path.as_path().cmp(path))
            .ok()
            .map(|at| &self.files[at])
    }

    /// Takes the guest's file as it is for each conflict, and for each of the `named` files.
    pub fn prefer_theirs(&mut self, named: &[PathBuf]) {
        for change in &mut self.files {
            let Sides { host, theirs, .. } = &self.sides[&change.path];
            if change.is_conflict || named.contains(&change.path) {
                *change = Change::new(&change.path, host.clone(), theirs.clone());
            }
        }
        self.stale.retain(|path| !named.contains(path));
    }

    /// Adds the files of `other`, each below `top`. Where both have a path, it is listed twice.
    pub fn append(&mut self, other: Changes, top: &Path) {
        self.files.extend(
            other.files.into_iter().map(|change| Change { path: top.join(change.path), ..change }),
        );
        self.files.sort_by(|one, other| one.path.cmp(&other.path));
        self.last_changed = self.last_changed.max(other.last_changed);
        self.sides.extend(other.sides.into_iter().map(|(path, sides)| (top.join(path), sides)));
        self.protected
            .extend(other.protected.into_iter().map(|(path, theirs)| (top.join(path), theirs)));
    }

    pub fn only_protected(mut self) -> Changes {
        self.files.retain(|change| self.protected.contains_key(&change.path));
        self
    }

    /// The protected files that the user has not named.
    pub fn unnamed_protected(&self) -> impl Iterator<Item = (&Path, Kind)> {
        self.protected
            .iter()
            .filter(|(_, theirs)| !theirs.is_named)
            .map(|(path, theirs)| (&**path, theirs.kind))
    }

    /// Takes the protected files that the user has not named off the list, so that they stay pending.
    pub fn leave_out_unnamed_protected(&mut self) {
        for (path, _) in self.protected.extract_if(.., |_, theirs| !theirs.is_named) {
            self.sides.remove(&path);
        }
        self.files.retain(|change| self.sides.contains_key(&change.path));
    }

    /// Whether the guest has made any of its pending changes from `time` on.
    pub fn has_any_since(&self, time: SystemTime) -> bool {
        self.last_changed.is_some_and(|last| last >= time)
    }

    /// Whether the conflict at `path` can be written with git's markers.
    pub fn has_markers(&self, path: &Path) -> bool {
        self.sides.get(path).is_some_and(|sides| sides.markers.is_some())
    }

    /// Whether `change` is a clean merge that holds edits of the host's as well as the guest's.
    pub fn is_merged(&self, change: &Change) -> bool {
        let theirs = self.sides.get(&change.path).map(|sides| &sides.theirs.version);
        !change.is_conflict && theirs.is_some_and(|theirs| !theirs.has_data_of(&change.new.version))
    }
}

/// Fails with `failure` and the paths, if there are any.
pub fn refuse<'a>(
    failure: Failure,
    paths: impl Iterator<Item = &'a Path>,
    action: &str,
) -> Result<()> {
    let named = names(paths);
    if named.is_empty() {
        Ok(())
    } else {
        Err(named.iter().fold(failure, Failure::note).action(action))
    }
}

/// Quotes the first `MAX_NAMED` paths for a message, and adds a line that counts the rest.
pub fn names<'a>(mut paths: impl Iterator<Item = &'a Path>) -> Vec<String> {
    let mut named: Vec<_> =
        paths.by_ref().take(MAX_NAMED).map(|path| crate::patch::quoted("", path)).collect();
    named.extend(
        Some(paths.count()).filter(|more| *more > 0).map(|more| format!("and {more} more")),
    );
    named
}

/// Whether `path` is one of `named` or lies below one. With none named, every path is.
pub(crate) fn is_selected(path: &Path, named: &[PathBuf]) -> bool {
    named.is_empty() || named.iter().any(|named| path.starts_with(named))
}
