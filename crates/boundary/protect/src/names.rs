//! The built-in list of protected names, from `protected.txt`.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use brig_base::glob;
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

/// Why a path is protected.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// A git hook, or the settings of a tool that runs hooks.
    Hook,
    /// A file that changes what git does, such as its config.
    GitSetting,
    /// The settings of another tool, such as an editor, or a path that the user has asked to protect.
    ToolSetting,
    /// An agent's local state, such as its permission rules. It stays in the layer, and is not listed as pending.
    Local,
    /// A lock, a draft, or another worktree's entry. It is dropped from the layer at the next command.
    Transient,
}

impl Kind {
    /// Returns the words for this kind in a message, such as "a hook".
    pub fn description(self) -> &'static str {
        match self {
            Kind::Hook => "a hook",
            Kind::GitSetting => "a git setting",
            Kind::ToolSetting | Kind::Local | Kind::Transient => "a tool's setting",
        }
    }

    /// Whether a change to a file of this kind is listed as pending, so that the user is asked about it.
    pub fn is_listed(self) -> bool {
        !matches!(self, Kind::Local | Kind::Transient)
    }
}

struct Entry {
    /// The name of the directory that the file must be in, if the entry gives one.
    parent: Option<&'static str>,
    is_file: bool,
    pattern: &'static str,
    /// The text before the pattern's first `*` and after its last. Comparing these rules out most names quickly.
    ends: Option<(&'static str, &'static str)>,
    kind: Option<Kind>,
}

static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let kinds = [
        ("hook", Some(Kind::Hook)),
        ("git-setting", Some(Kind::GitSetting)),
        ("tool-setting", Some(Kind::ToolSetting)),
        ("local", Some(Kind::Local)),
        ("transient", Some(Kind::Transient)),
        ("live", None),
    ];
    let entry = |name: &'static str, kind: Option<Kind>| {
        let (name, is_file) = name.strip_suffix('$').map_or((name, false), |name| (name, true));
        let (parent, pattern) = name.split_once('/').map_or((None, name), |(a, b)| (Some(a), b));
        let ends = pattern.split_once('*').zip(pattern.rsplit_once('*'));
        Entry {
            parent,
            is_file,
            pattern,
            ends: ends.map(|((start, _), (_, end))| (start, end)),
            kind,
        }
    };
    let of_kind = |(word, kind)| listed(word).map(move |name| entry(name, kind));
    kinds.into_iter().flat_map(of_kind).collect()
});

fn listed(kind: &str) -> impl Iterator<Item = &'static str> {
    let lines = include_str!("../protected.txt").lines().map(str::split_whitespace);
    lines.filter_map(move |mut words| (words.next() == Some(kind)).then_some(words)).flatten()
}

/// The files below the user's home that a shell, git or a login runs.
pub fn in_home() -> impl Iterator<Item = &'static str> {
    listed("home")
}

/// The names of the hooks that git runs.
pub(crate) fn git_hooks() -> impl Iterator<Item = &'static str> {
    listed("git-hook")
}

/// Folds a name to one spelling that stands for every spelling which some file system treats as the same name.
pub fn fold(name: &OsStr) -> Cow<'_, str> {
    let name = name.to_string_lossy();
    if name.is_ascii()
        && !name.ends_with(['.', ' ', '1'])
        && !name.bytes().any(|byte| byte.is_ascii_uppercase())
    {
        return name;
    }
    // HFS+ ignores these characters, and NTFS ignores dots and spaces at the end of a name.
    let is_ignorable = |c: char| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let folded = name.to_uppercase().to_lowercase().replace(is_ignorable, "");
    match folded.trim_end_matches(['.', ' ']) {
        "" => folded.into(),
        "git~1" => ".git".into(),
        trimmed => trimmed.to_owned().into(),
    }
}

pub(crate) fn fold_path(path: &Path) -> PathBuf {
    path.iter().map(|name| fold(name).into_owned()).collect()
}

impl Entry {
    fn matches(&self, name: &str) -> bool {
        self.ends.map_or(self.pattern == name, |(start, end)| {
            name.starts_with(start) && name.ends_with(end) && glob::matches(self.pattern, name)
        })
    }
}

/// Returns the entry for a folded name. With a `parent`, only the entries for that directory count.
fn entry(parent: Option<&str>, name: &str) -> Option<&'static Entry> {
    ENTRIES.iter().find(|entry| entry.parent == parent && entry.matches(name))
}

/// Whether the list has this folded name at all, as a file or as a parent. It is a quick test before the full rules.
pub(crate) fn may_be_protected(folded: &str) -> bool {
    ENTRIES.iter().any(|entry| entry.matches(folded) || entry.parent == Some(folded))
}

/// Returns the kind of the path with these folded names, and the index of the name that makes it protected.
pub(crate) fn kind_of(names: &[Cow<'_, str>], file_type: FileType) -> Option<(Kind, usize)> {
    let mut found = None::<(Kind, usize)>;
    for (at, name) in names.iter().enumerate() {
        let is_last = at + 1 == names.len();
        let in_parent = || entry(Some(&*names[at.checked_sub(1)?]), name);
        // A link in place of a listed parent directory would give that directory other entries.
        let as_parent = || ENTRIES.iter().find(|entry| entry.parent == Some(name));
        let decides = match found {
            None => entry(None, name)
                .filter(|entry| !entry.is_file || is_last && !file_type.is_dir())
                .or_else(in_parent)
                .or_else(|| (is_last && file_type.is_symlink()).then(as_parent)?),
            Some((_, top)) if top + 1 == at => in_parent(),
            Some(_) => break,
        };
        found = decides.map_or(found, |entry| entry.kind.map(|kind| (kind, at)));
    }
    found
}

/// Returns the kind that the built-in list gives a regular file at `path`, and the index of the name that decides it.
pub fn of_path(path: &Path) -> Option<(Kind, usize)> {
    kind_of(&Vec::from_iter(path.iter().map(fold)), FileType::RegularFile)
}
