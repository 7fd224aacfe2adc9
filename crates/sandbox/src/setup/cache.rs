//! The cache of the results of set-up steps. Each result is a directory named for its key, inside the
//! directory of the step before it. Its disk is valid only over that step's disk, so it must be deleted with
//! it.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brig_base::progress::Progress;
use brig_base::{Context, Result, ResultExt, files};
use brig_state::record;

use crate::runtimes::RuntimeSelection;

/// The name of the layer in a step's directory.
pub const DISK: &str = "disk";
/// The prefix of the name of a step's sandbox. Such a sandbox is not a session, and so is in no list.
pub const SANDBOX_PREFIX: &str = "setup-";

/// The cache's directory, whose last component is the version of its format. It is in the state directory, so
/// that a sandbox can hold hard links to its files.
pub fn directory(context: &Context) -> PathBuf {
    context.dirs.state.join("setup/1")
}

fn lock_path(context: &Context) -> PathBuf {
    context.dirs.state.join("setup/lock")
}

/// Keeps the cache from being cleared, until the result is dropped.
pub fn hold(context: &Context, progress: &dyn Progress) -> Result<File> {
    files::lock_shared(&lock_path(context), || progress.stage("waiting for `brig image prune`"))
}

/// Clears the cache, and returns how many bytes it held. Existing sandboxes keep their layers, as hard links.
pub fn prune(context: &Context, is_dry_run: bool, progress: &dyn Progress) -> Result<u64> {
    let top = directory(context);
    if !lock_path(context).exists() {
        return Ok(0);
    }
    let _lock = files::lock(&lock_path(context), || progress.stage("waiting for a set-up to end"))?;
    let size = size_of(&top);
    if !is_dry_run {
        sweep(context);
        files::remove_tree(&top).or_cannot(format_args!("remove {}", top.display()))?;
    }
    Ok(size)
}

fn size_of(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size_of(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.blocks() * 512),
    }
}

/// Removes the sandboxes of steps whose command was killed.
pub fn sweep(context: &Context) {
    let entries = fs::read_dir(context.dirs.sandboxes()).into_iter().flatten().flatten();
    for name in entries.filter_map(|entry| entry.file_name().into_string().ok()) {
        if name.starts_with(SANDBOX_PREFIX)
            && let Some(_lock) = record::try_lock(context, &name)
        {
            remove_sandbox(context, &name).or_log("remove what a set-up has left");
        }
    }
}

/// Stops and deletes a step's sandbox. The caller holds that sandbox's lock.
pub fn remove_sandbox(context: &Context, name: &str) -> Result<()> {
    let record = record::Record { runtime: "builtin".into(), ..Default::default() };
    RuntimeSelection::make(context, None, Some(&record))?.runtime()?.stop(name)?;
    record::forget(context, name)
}
