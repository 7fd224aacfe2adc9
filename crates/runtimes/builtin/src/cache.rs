//! Limits the cached files that are made anew for each build of brig, which would otherwise pile up.

use brig_base::ResultExt;
use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Marks a cached file as used now, and returns whether it is there.
pub fn use_again(path: &Path) -> bool {
    File::open(path).and_then(|file| file.set_modified(SystemTime::now())).is_ok()
}

/// Deletes the least recently used files in the directory of `new`, so that `kept` entries remain, `new`
/// included. Files with the same stem are one entry: a template, its lock, and a draft that a killed process
/// left.
pub fn make_room(new: &Path, kept: usize) {
    let entries = new.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
    let mut by_stem = HashMap::<_, Vec<_>>::new();
    for path in entries.map(|entry| entry.path()).filter(|path| path.file_stem() != new.file_stem())
    {
        by_stem.entry(path.with_extension("")).or_default().push(path);
    }
    let used = |path: &PathBuf| path.metadata().and_then(|file| file.modified()).ok();
    let mut others: Vec<_> = by_stem.into_values().collect();
    others.sort_by_cached_key(|paths| paths.iter().flat_map(used).max());
    for path in others.iter().rev().skip(kept - 1).flatten() {
        fs::remove_file(path).or_log("trim the cache");
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_least_recently_used_go_with_their_locks_and_drafts() {
        let directory = tempfile::tempdir().unwrap();
        let names =
            ["new.lock", "used.lock", "used.vm", "old.lock", "old.vm", "killed.draft", "recent.vm"];
        let paths = names.map(|name| directory.path().join(name));
        for (seconds, path) in (0..).zip(&paths) {
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
            File::create(path).unwrap().set_modified(time).unwrap();
        }
        assert!(use_again(&paths[2]));
        make_room(&directory.path().join("new.vm"), 3);
        assert_eq!(paths.map(|path| path.exists()), [true, true, true, false, false, false, true]);
    }
}
