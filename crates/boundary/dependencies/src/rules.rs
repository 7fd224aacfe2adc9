//! The rules that name dependency directories. docs/dependencies.md gives their format.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::Path;

use brig_base::gitignore::{self, Gitignore};
use serde::{Deserialize, Serialize};

/// How a dependency directory starts, and where the guest's copy is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Installed packages. The directory starts as the host's, and the guest's changes go to its disk.
    #[default]
    Install,
    /// Build output. The directory starts empty, on the guest's disk.
    Build,
    /// A small cache, which starts empty. A mount would cost more than it saves, so the file server keeps it.
    Cache,
}

/// One rule: the names and the markers by which some dependency directories are recognised.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub kind: Kind,
    /// The endings of the paths of such directories. If there are none, any directory with a marker `inside` counts.
    pub directories: Vec<String>,
    /// The endings of the paths of single files that are treated in the same way.
    pub files: Vec<String>,
    /// Markers, one of which must be in the directory. An empty list asks for none.
    pub inside: Vec<String>,
    /// Markers, one of which must be beside the directory. An empty list asks for none.
    pub beside: Vec<String>,
}

/// All that a sandbox knows of dependency directories.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The rules in order. The first that matches counts.
    pub rules: Vec<Rule>,
    /// The names inside an install that are written merely by using it, so that changes to them do not count.
    pub ignored: BTreeSet<String>,
    /// For the name of each lock file, the command that installs from it.
    pub lock_files: BTreeMap<String, String>,
    /// Patterns in the syntax of `.gitignore`, for the paths that stay the host's whatever the rules say.
    pub live: Vec<String>,
}

/// The [`Settings`], with their `live` patterns compiled.
pub struct Rules {
    pub settings: Settings,
    live: Option<Gitignore>,
}

impl Rule {
    fn names(&self, path: &Path, is_directory: bool) -> bool {
        let ends_so = |names: &[String]| names.iter().any(|name| path.ends_with(name));
        match is_directory {
            true => {
                ends_so(&self.directories) || self.directories.is_empty() && !self.inside.is_empty()
            }
            false => ends_so(&self.files),
        }
    }
}

impl Rules {
    pub fn new(settings: Settings) -> Rules {
        // The error can be ignored, since a plan has only patterns that compile.
        let live = gitignore::matcher(&settings.live).ok().filter(|live| !live.is_empty());
        Rules { settings, live }
    }

    /// Whether a `live` pattern covers `path`, so that the guest uses the host's own files there.
    pub fn is_live(&self, path: &Path) -> bool {
        self.live
            .as_ref()
            .is_some_and(|live| live.matched_path_or_any_parents(path, true).is_ignore())
    }

    /// Returns the rules whose names match `path`. Each applies only if its markers are there too.
    pub fn naming<'a>(
        &'a self,
        path: &'a Path,
        is_directory: bool,
    ) -> impl Iterator<Item = &'a Rule> {
        self.settings.rules.iter().filter(move |rule| rule.names(path, is_directory))
    }

    /// The last names of the rules' directories and files.
    pub fn last_names(&self) -> impl Iterator<Item = &str> {
        let names =
            self.settings.rules.iter().flat_map(|rule| rule.directories.iter().chain(&rule.files));
        names.filter_map(|name| name.rsplit('/').next())
    }

    /// Whether a file of this name can make the directory that it is in a dependency directory.
    pub fn marks_inside(&self, name: &OsStr) -> bool {
        self.settings
            .rules
            .iter()
            .flat_map(|rule| &rule.inside)
            .any(|marker| is_named(name, marker))
    }

    /// The entries that a file of this name can mark, as paths from the directory that it is in.
    pub fn marked_beside<'a>(&'a self, name: &'a OsStr) -> impl Iterator<Item = &'a str> {
        let rules = self.settings.rules.iter();
        let marking =
            rules.filter(move |rule| rule.beside.iter().any(|marker| is_named(name, marker)));
        marking
            .flat_map(|rule| rule.directories.iter().chain(&rule.files))
            .filter_map(|name| name.rsplit('/').next())
    }

    /// Returns the command that installs from this lock file, if the file's name is that of a known one.
    pub fn install_command(&self, lock_file: &Path) -> Option<&str> {
        self.settings.lock_files.get(lock_file.file_name()?.to_str()?).map(String::as_str)
    }
}

/// Whether `name` is `wanted` in any letter case, since some of the host's file systems ignore case.
pub(crate) fn is_named(name: &OsStr, wanted: &str) -> bool {
    name.eq_ignore_ascii_case(wanted)
        || !name.is_ascii() && name.to_string_lossy().to_uppercase() == wanted.to_uppercase()
}
