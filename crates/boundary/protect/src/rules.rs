//! Which paths are protected: by their names, by their place in a repository, or by what `discovery` has found.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brig_base::gitignore::{self, Gitignore};
use rustix::fs::FileType;

use crate::names::{self, Kind, fold, fold_path};
use crate::settings::Settings;

/// The rules that decide whether a path is protected. The paths in its sets are folded. A repository stays in them for
/// as long as its directory exists, or a guest could take it apart, edit it and put it together again.
#[derive(Clone)]
pub struct Rules {
    pub settings: Arc<Settings>,
    /// The user's own patterns, compiled.
    pub(crate) patterns: Option<Arc<Gitignore>>,
    /// The directories that git takes for git directories, besides those named `.git`.
    pub(crate) git_directories: BTreeSet<PathBuf>,
    /// The `worktrees/<name>` entries of the worktrees that the guest does not have.
    pub(crate) other_worktrees: BTreeSet<PathBuf>,
    /// The paths that a repository's settings name, and those that protected links lead to.
    pub(crate) found: BTreeMap<PathBuf, Kind>,
}

impl Rules {
    pub(crate) fn new(settings: Settings) -> Rules {
        let mut rules = Rules {
            settings: Arc::default(),
            patterns: None,
            git_directories: BTreeSet::from_iter(settings.is_git_directory().then(PathBuf::new)),
            other_worktrees: BTreeSet::new(),
            found: BTreeMap::new(),
        };
        rules.set(settings);
        rules
    }

    /// Replaces the settings, and keeps what has been found so far.
    pub(crate) fn set(&mut self, settings: Settings) {
        // The error can be ignored, since a plan has only patterns that compile.
        let patterns = gitignore::matcher(&settings.patterns).ok();
        self.patterns = patterns.filter(|patterns| !patterns.is_empty()).map(Arc::new);
        self.settings = Arc::new(settings);
    }

    /// Returns why a file of this type would be protected at `path`, or `None` if it would not be.
    pub fn kind(&self, path: &Path, file_type: FileType) -> Option<Kind> {
        let users = self.patterns.as_ref().filter(|_| path.file_name().is_some());
        let users = users.map(|users| users.matched_path_or_any_parents(path, file_type.is_dir()));
        if users.as_ref().is_some_and(|verdict| verdict.is_whitelist()) {
            return None;
        }
        let mut names = Vec::from_iter(path.iter().map(fold));
        let mut above = PathBuf::new();
        let mut in_git = None;
        let mut found = None;
        let mut in_refs = names.len();
        for (at, name) in names.iter().enumerate() {
            if self.is_folded_git_directory(&above) {
                in_git = in_git.or(self.in_git_directory(&above, &names[at..], file_type));
                in_refs =
                    in_refs.min(if ["refs", "logs"].contains(&&**name) { at } else { in_refs });
            }
            above.push(&**name);
            found = found.or_else(|| self.found.get(&above).copied());
        }
        // A branch may have any name that does not begin with a dot, so such names must not match the built-in list.
        names[in_refs..]
            .iter_mut()
            .filter(|name| !name.starts_with('.'))
            .for_each(|name| *name = "".into());
        let is_pointer = !file_type.is_dir() && above.ends_with(".git");
        // A link above a protected path is protected too, since it could lead git to other hooks.
        let leads_there = || self.found_below(&above).next().map(|(_, kind)| *kind);
        in_git
            .or(is_pointer.then_some(Kind::GitSetting))
            .or(names::kind_of(&names, file_type).map(|(kind, _)| kind))
            .or(found)
            .or_else(|| file_type.is_symlink().then(leads_there)?)
            .or(users.filter(|verdict| verdict.is_ignore()).map(|_| Kind::ToolSetting))
    }

    /// Returns the kind of a file in the git directory `top`. `inner` has the folded names that lead from `top` to the
    /// file.
    fn in_git_directory(
        &self,
        top: &Path,
        inner: &[Cow<'_, str>],
        file_type: FileType,
    ) -> Option<Kind> {
        let inner = Vec::from_iter(inner.iter().map(|name| &**name));
        let inner = match &inner[..] {
            ["worktrees", name, ..]
                if self.other_worktrees.contains(&top.join("worktrees").join(name)) =>
            {
                return Some(Kind::Transient);
            }
            ["worktrees", _, rest @ ..] if !rest.is_empty() => rest,
            all => all,
        };
        match inner {
            ["hooks" | "remotes" | "branches"] if file_type.is_dir() => None,
            ["hooks", name] if name.ends_with(".sample") && file_type.is_file() => None,
            ["hooks", ..] => Some(Kind::Hook),
            ["config.lock" | "config.worktree.lock", ..] => Some(Kind::Transient),
            // `git commit` copies each file that `MERGE_RR` names into the repository, from anywhere.
            ["merge_rr", ..] => Some(Kind::Transient),
            // `git commit` applies the stash in `MERGE_AUTOSTASH` to the worktree, hooks included.
            ["merge_autostash", ..] => Some(Kind::GitSetting),
            [
                "config" | "config.worktree" | "commondir" | "gitdir" | "remotes" | "branches",
                ..,
            ]
            | ["info", "attributes", ..]
            | ["objects", "info", "alternates" | "http-alternates", ..] => Some(Kind::GitSetting),
            // Git would write its logs and messages through a link, and so to any file of the user's.
            _ => file_type.is_symlink().then_some(Kind::GitSetting),
        }
    }

    fn is_folded_git_directory(&self, folded: &Path) -> bool {
        folded.ends_with(".git") || self.git_directories.contains(folded)
    }

    pub fn is_git_directory(&self, path: &Path) -> bool {
        self.is_folded_git_directory(&fold_path(path))
    }

    /// Whether `path` is the `worktrees/<name>` entry that a repository has for one of its linked worktrees.
    pub(crate) fn is_worktree_entry(&self, path: &Path) -> bool {
        let folded = fold_path(path);
        let list = folded.parent().filter(|list| list.ends_with("worktrees"));
        list.and_then(Path::parent).is_some_and(|top| self.is_folded_git_directory(top))
    }

    /// Whether a checkout in this directory could write a protected file under an ordinary name.
    pub(crate) fn is_protected_directory(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.is_git_directory(above))
            || self.kind(path, FileType::Directory).is_some()
    }

    /// Whether git reads the file as a repository's settings.
    pub fn is_git_config(&self, path: &Path) -> bool {
        let name = path.file_name().map(fold).unwrap_or_default();
        let is_read = |top: &Path| self.is_git_directory(top) || self.is_worktree_entry(top);
        ["config", "config.worktree"].contains(&&*name) && path.parent().is_some_and(is_read)
    }

    fn found_below<'a>(
        &'a self,
        folded: &'a Path,
    ) -> impl Iterator<Item = (&'a PathBuf, &'a Kind)> {
        let from_here = self.found.range::<Path, _>((Bound::Included(folded), Bound::Unbounded));
        from_here.take_while(move |(path, _)| path.starts_with(folded))
    }

    /// Whether an entry below `directory` can be protected though no name on the way to it is.
    pub(crate) fn reaches_below(&self, directory: &Path) -> bool {
        let folded = fold_path(directory);
        self.patterns.is_some()
            || self.found_below(&folded).next().is_some()
            || folded.ancestors().any(|above| self.is_folded_git_directory(above))
            || self.git_directories.iter().any(|top| top.starts_with(&folded))
    }
}
