//! Decides whether a path is a dependency directory.
//!
//! The guest can place and remove markers, and write git's index. Neither may open the host's directory to the guest,
//! nor make one of the user's disappear. So the verdict that a directory got before such a change stays in force.

use std::ffi::OsStr;
use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use brig_versions::directory::{self, split};
use brig_versions::state::kind;
use brig_versions::version::Stamp;
use rustix::fs::{AtFlags, FileType};

use crate::rules::{Kind, Rule, Rules, is_named};
use crate::tracked::Indexes;
use crate::verdicts::{Key, Verdict, Verdicts};

/// A shared directory, as it would be with no dependency directories.
pub trait Project {
    /// The directory's path on the host.
    fn top(&self) -> &Path;
    /// Opens a path descriptor for `path`. An absolute path may lead to a repository that lies outside the project.
    fn find(&self, path: &Path) -> Option<OwnedFd>;
    /// Whether a commit of the user's has this path, or `None` if that is not known.
    fn is_committed_by_user(&self, path: &Path) -> Option<bool>;
}

/// Applies the rules to a project's paths, taking earlier verdicts and git's indexes into account.
pub struct Classifier {
    pub rules: Rules,
    verdicts: Verdicts,
    indexes: Indexes,
}

fn has_marker_beside(project: &dyn Project, rule: &Rule, path: &Path) -> bool {
    rule.beside.is_empty()
        || rule.beside.iter().any(|name| project.find(&path.with_file_name(name)).is_some())
}

impl Classifier {
    /// Makes a classifier that keeps its verdicts in the directory `verdicts`, which all sandboxes of the project
    /// share.
    pub fn new(rules: Rules, verdicts: OwnedFd) -> Classifier {
        Classifier { rules, verdicts: Verdicts::new(verdicts), indexes: Indexes::default() }
    }

    /// Classifies the host's `file`, which is at `path`, and records the verdict. Returns `None` for an ordinary file.
    /// A link that has the name of a dependency directory counts as one.
    pub fn existing(
        &mut self,
        project: &dyn Project,
        path: &Path,
        (file, file_type): (&OwnedFd, FileType),
    ) -> Result<Option<Kind>> {
        let spelt = self.spelling(project, path, file);
        let has_inside = |rule: &&Rule| {
            let holds =
                |name: &String| rustix::fs::statat(file, name, AtFlags::SYMLINK_NOFOLLOW).is_ok();
            rule.inside.is_empty() || file_type.is_dir() && rule.inside.iter().any(holds)
        };
        let as_directory = self.rules.naming(&spelt, true).filter(|_| !file_type.is_file());
        let as_file = self.rules.naming(&spelt, false).filter(|_| !file_type.is_dir());
        let candidates = Vec::from_iter(as_directory.chain(as_file).filter(has_inside));
        if candidates.is_empty() || self.rules.is_live(&spelt) {
            return Ok(None);
        }
        let key = Key::of(file, &spelt)?;
        let known = self.verdicts.get(key)?;
        let holds = |rule: &&Rule| match known {
            Some(Verdict::Dependency | Verdict::WasTracked) => true,
            Some(Verdict::Unmarked) => rule.inside.is_empty() && rule.beside.is_empty(),
            _ => has_marker_beside(project, rule, path),
        };
        let Some(rule) = candidates.into_iter().find(holds) else { return Ok(None) };
        // The verdict by path counts too, since a guest may have staged a file there before the user installed afresh.
        let at_path = self.verdicts.get(Key::of_path(&spelt))?;
        let is_tracked = match (known.or(at_path), self.indexes.tracks(project, &spelt)) {
            (Some(Verdict::Dependency | Verdict::WasTracked), in_index @ true)
            | (Some(Verdict::Tracked), in_index @ false) => {
                project.is_committed_by_user(&spelt).unwrap_or(in_index)
            }
            (_, in_index) => in_index,
        };
        let verdict = match known {
            _ if is_tracked => Verdict::Tracked,
            None | Some(Verdict::Dependency) => Verdict::Dependency,
            Some(_) => Verdict::WasTracked,
        };
        self.verdicts.set(key, verdict)?;
        (!is_tracked)
            .then(|| self.verdicts.set(Key::of_path(&spelt), Verdict::Dependency))
            .transpose()?;
        Ok((!is_tracked).then_some(rule.kind))
    }

    /// Classifies a file of this type that the guest is about to make at `path`, where the host has none.
    pub fn new_entry(
        &mut self,
        project: &dyn Project,
        path: &Path,
        file_type: FileType,
    ) -> Option<Kind> {
        let as_directory =
            self.rules.naming(path, true).filter(|_| file_type.is_dir() || file_type.is_symlink());
        let mut rules =
            as_directory.chain(self.rules.naming(path, false).filter(|_| !file_type.is_dir()));
        let rule =
            rules.find(|rule| rule.inside.is_empty() && has_marker_beside(project, rule, path))?;
        (!self.rules.is_live(path) && !self.indexes.tracks(project, path)).then_some(rule.kind)
    }

    /// Records that `file` is tracked, after the guest has put it at `path` on the host. The guest may do that under
    /// the name of a dependency directory if git tracks the path.
    pub fn after_placing(
        &mut self,
        project: &dyn Project,
        path: &Path,
        (file, file_type): (&OwnedFd, FileType),
    ) -> Result<()> {
        let is_named = self
            .rules
            .naming(path, !file_type.is_file())
            .chain(self.rules.naming(path, false))
            .any(|rule| rule.inside.is_empty());
        if is_named && self.indexes.tracks(project, path) {
            self.verdicts.set(Key::of(file, path)?, Verdict::Tracked)
        } else {
            Ok(())
        }
    }

    /// Whether renaming the ordinary directory `old` to `new` would take a dependency directory out from under its
    /// rule, or put another directory under a rule. `found` is what [`Classifier::walk`] has found in `old`.
    pub fn would_change_by(
        &self,
        project: &dyn Project,
        (old, new): (&Path, &Path),
        found: &[PathBuf],
    ) -> bool {
        let count = |path: &Path| {
            self.rules.naming(path, true).count() + self.rules.naming(path, false).count()
        };
        let is_freed = |path: &PathBuf| {
            let moved = new.join(path.strip_prefix(old).unwrap_or(path));
            self.rules.is_live(&moved) || count(&moved) < count(path)
        };
        let names = self
            .rules
            .settings
            .rules
            .iter()
            .flat_map(|rule| rule.directories.iter().chain(&rule.files));
        let mut parts = names.flat_map(|name| {
            name.match_indices('/').map(move |(at, _)| (&name[..at], &name[at + 1..]))
        });
        found.iter().any(is_freed)
            || parts.any(|(start, rest)| {
                new.ends_with(start)
                    && !old.ends_with(start)
                    && project.find(&old.join(rest)).is_some()
            })
    }

    /// The kind that `directory` would have with this marker in it.
    pub fn with_marker(
        &mut self,
        project: &dyn Project,
        directory: &Path,
        marker: &OsStr,
    ) -> Option<Kind> {
        let is_its_marker = |rule: &&Rule| rule.inside.iter().any(|name| marker == &**name);
        let mut rules = self.rules.naming(directory, true).filter(is_its_marker);
        let rule = rules.find(|rule| has_marker_beside(project, rule, directory))?;
        let is_free = directory.file_name().is_some() && !self.rules.is_live(directory);
        (is_free && !self.indexes.tracks(project, directory)).then_some(rule.kind)
    }

    /// Records the verdicts that a change at `path` could affect, since that file may be a marker or git's index. Call
    /// it before the guest makes, moves or removes the file. `arrives` says that the file will be there afterwards.
    pub fn before_change(
        &mut self,
        project: &dyn Project,
        path: &Path,
        arrives: bool,
    ) -> Result<()> {
        let (parent, name) = split(path)?;
        let beside = self.rules.marked_beside(name).map(|name| parent.join(name));
        let around = (self.rules.marks_inside(name) && parent.file_name().is_some())
            .then(|| parent.to_owned());
        let marked = Vec::from_iter(beside.chain(around));
        let could_mislead = !marked.is_empty() || is_named(name, "index");
        for marked in marked {
            let Some(file) = project.find(&marked) else { continue };
            let is_ordinary = self.existing(project, &marked, (&file, kind(&file)?))?.is_none();
            let is_new = arrives && project.find(path).is_none();
            if is_ordinary && is_new && !self.rules.is_live(&marked) {
                self.verdicts.set(Key::of(&file, &marked)?, Verdict::Unmarked)?;
            }
        }
        if could_mislead { self.verdicts.save() } else { Ok(()) }
    }

    /// Classifies all that lies below `top`, and returns the dependency directories and files among it.
    pub fn walk(&mut self, project: &dyn Project, top: &Path) -> Result<Vec<PathBuf>> {
        let names = Vec::from_iter(self.rules.last_names().map(str::to_owned));
        let has_name = |path: &Path| {
            path.file_name().is_some_and(|own| names.iter().any(|name| own == &**name))
        };
        let mut found = Vec::new();
        let mut waiting = vec![top.to_owned()];
        while let Some(path) = waiting.pop() {
            let Some(file) = project.find(&path) else { continue };
            let file_type = kind(&file)?;
            if path != top && self.existing(project, &path, (&file, file_type))?.is_some() {
                found.push(path);
            } else if file_type.is_dir() {
                // The guest can put nothing in a directory that cannot be read.
                for (name, file_type) in directory::list(&file).unwrap_or_default() {
                    let inner = path.join(&name);
                    waiting.extend(
                        (file_type.is_dir() && name != ".git" || has_name(&inner)).then_some(inner),
                    );
                }
            }
        }
        Ok(found)
    }

    /// Whether the host's `file` at `path` is an install that no guest of a project session has written.
    pub fn is_users_install(
        &mut self,
        project: &dyn Project,
        path: &Path,
        file: &OwnedFd,
    ) -> Result<bool> {
        let is_install = self.existing(project, path, (file, kind(file)?))? == Some(Kind::Install);
        Ok(is_install && self.verdicts.get(Key::of(file, path)?)? == Some(Verdict::Dependency))
    }

    /// Whether git's index has a file at or below `path`.
    pub fn is_tracked(&mut self, project: &dyn Project, path: &Path) -> bool {
        self.indexes.tracks(project, path)
    }

    /// Reads the index of the git directory `git`, and those that were read before. Returns a number that stays the
    /// same for as long as none of them gains or loses a path.
    pub fn read_indexes(&mut self, project: &dyn Project, git: &Path) -> u64 {
        self.indexes.read_all(project, git)
    }

    /// Returns `path` with its last name spelt as in a rule, if the host's file system treats both as the same name.
    fn spelling(&self, project: &dyn Project, path: &Path, file: &OwnedFd) -> PathBuf {
        let own = path.file_name().unwrap_or_default();
        let inode = |file: &OwnedFd| Stamp::of(file).ok().map(|stamp| stamp.inode);
        let others = self.rules.last_names().filter(|name| own != *name && is_named(own, name));
        let mut others = others.map(|name| path.with_file_name(name));
        let same = others
            .find(|other| project.find(other).is_some_and(|other| inode(&other) == inode(file)));
        same.unwrap_or_else(|| path.to_owned())
    }
}
