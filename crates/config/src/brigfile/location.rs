//! Where a Brigfile is, and reading the files below it. A guest may be replacing any of them.

use std::io;
use std::path::{Path, PathBuf};

use brig_base::files::read_limited;
use brig_base::paths::{real_prefix, utf8};
use brig_base::{Context, Failure, Result};
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};

use crate::document::{Document, MAX_SIZE};

pub const NAME: &str = "Brigfile";

/// The Brigfile's path, whether or not it exists. `named` is the value of `-f`.
pub fn locate(context: &Context, named: Option<&str>) -> Result<PathBuf> {
    if !context.cwd.is_absolute() {
        return Err(Failure::general("the current directory has been deleted")
            .action("change to the project's"));
    }
    let path = match named.map(|named| context.cwd.join(named)) {
        Some(path) if path.is_dir() => path.join(NAME),
        Some(path) => path,
        None => worktree(&context.cwd).unwrap_or(&context.cwd).join(NAME),
    };
    let project = real_prefix(path.parent().unwrap_or(&path));
    utf8(&project.join(path.file_name().unwrap_or_default())).map(Into::into)
}

/// The top of the worktree that `directory` is in. The guest can write `.git`, so git is never asked.
pub fn worktree(directory: &Path) -> Option<&Path> {
    directory.ancestors().find(|top| top.join(".git").symlink_metadata().is_ok())
}

pub(super) fn not_found(path: &Path) -> Failure {
    let failure = Failure::not_found(format!("there is no Brigfile at {}", path.display()));
    let beside = path.parent().into_iter().flat_map(Path::read_dir).flatten().flatten();
    let is_alike =
        |other: &PathBuf| other.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case(NAME));
    match beside.map(|entry| entry.path()).find(is_alike).filter(|_| path.ends_with(NAME)) {
        Some(other) => {
            failure.action(format!("rename {} to {NAME}, or name it with -f", other.display()))
        }
        None => failure.action("`brig init` writes one"),
    }
}

/// Reads a regular file below `top`. A symlink is followed only if it stays below `top`.
pub fn read_below(top: &Path, relative: &str) -> io::Result<Document> {
    let top = Dir::open_ambient_dir(top, cap_std::ambient_authority())?;
    let file =
        top.open_with(relative, OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK));
    let file = file.map_err(|error| match error.raw_os_error() {
        None if error.kind() == io::ErrorKind::PermissionDenied => {
            io::Error::other("it is a link that leads out of the project, or an absolute one; put the file itself there")
        }
        _ => error,
    })?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    read_limited(file, MAX_SIZE).map(Document::new)
}
