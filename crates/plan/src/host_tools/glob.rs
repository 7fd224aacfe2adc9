//! A layout's patterns, on the host's paths.

use std::fs;
use std::path::{Path, PathBuf};

use brig_base::wildcard;

fn names(pattern: &str) -> impl DoubleEndedIterator<Item = &str> {
    pattern.split('/').filter(|name| !matches!(*name, "" | "."))
}

/// What lies before `pattern`, if `path` ends with it.
pub fn strip(path: &Path, pattern: &str) -> Option<PathBuf> {
    let step = |path: &Path, name: &str| {
        wildcard::matches(name, path.file_name()?.to_str()?)
            .then(|| path.parent().map(Path::to_owned))?
    };
    names(pattern).rev().try_fold(path.to_owned(), |path, name| step(&path, name))
}

/// The paths below `top` that match. One with no `*` need not exist.
pub fn expand(top: &Path, pattern: &str) -> Vec<PathBuf> {
    let below = |directory: PathBuf, name: &str| -> Vec<PathBuf> {
        if !name.contains('*') {
            return vec![directory.join(name)];
        }
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        entries
            .filter(|entry| wildcard::matches(name, &entry.file_name().to_string_lossy()))
            .map(|entry| entry.path())
            .collect()
    };
    names(pattern).fold(vec![top.to_owned()], |paths, name| {
        paths.into_iter().flat_map(|path| below(path, name)).collect()
    })
}

/// A path as a `.gitignore` line that means only itself.
pub fn escape(path: &Path) -> String {
    brig_base::gitignore::escape(path.to_string_lossy().trim_end_matches('/'))
}
