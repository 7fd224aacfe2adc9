//! Files that are made once for each build of brig, and so must not pile up.

use std::fs::{self, File};
use std::path::Path;
use std::time::SystemTime;

/// Says whether it is there.
pub fn use_again(path: &Path) -> bool {
    File::open(path).and_then(|file| file.set_modified(SystemTime::now())).is_ok()
}

/// Deletes the least recently used of that kind, so that one more makes `kept`.
pub fn make_room(directory: &Path, extension: &str, kept: usize) {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|end| end == extension)).collect();
    paths.sort_by_cached_key(|path| path.metadata().and_then(|file| file.modified()).ok());
    paths.iter().rev().skip(kept - 1).for_each(|path| drop(fs::remove_file(path)));
}
