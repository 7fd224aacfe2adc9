//! A snapshot as a plain directory, for a sandbox on another machine, and what that sandbox changed.

mod changes;
mod repository;
mod snapshot;

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use brig_versions::content::Content;
use brig_versions::directory::{self, Listed};
use rustix::fs::{FileType, Mode};

/// Writes `content`, a file or a link, at `path` below `top`.
fn write(top: &OwnedFd, path: &Path, content: &Content) -> io::Result<()> {
    let (parent, name) = directory::split(path)?;
    let parent = directory::make_all(top, parent, Mode::from_raw_mode(0o755))?;
    content.create(&parent, name.as_ref(), content.version.permissions() | 0o600).map(drop)
}

/// Lists everything below `top` but the directories, using `list` to read each directory.
fn walk(
    top: &Path,
    list: impl Fn(&Path) -> io::Result<Listed>,
) -> io::Result<Vec<(PathBuf, FileType)>> {
    let mut found = Vec::new();
    let mut waiting = vec![top.to_owned()];
    while let Some(parent) = waiting.pop() {
        for (name, kind) in list(&parent)? {
            if kind.is_dir() {
                waiting.push(parent.join(name))
            } else {
                found.push((parent.join(name), kind))
            }
        }
    }
    Ok(found)
}
