//! Writes out the files of a snapshot.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use brig_base::{Context, Failure, Result, ResultExt, files, gitignore};
use brig_versions::directory;
use brig_versions::manifest::Entry;
use rustix::fs::Mode;

use crate::repository::is_in_git;
use crate::review::Review;
use brig_base::git::Git;

impl Review {
    /// Writes the snapshot into the empty directory `to`. What is ignored, or that `hide` covers, is left out.
    pub fn export(&self, context: &Context, hide: &[String], to: &Path) -> Result<()> {
        let layer = self.layer()?;
        let hidden = gitignore::matcher(hide).map_err(Failure::general)?;
        let copy = || -> io::Result<()> {
            let top = OwnedFd::from(File::open(to)?);
            let base = layer.base.as_ref().ok_or(io::ErrorKind::NotFound)?;
            for (path, entry) in base.manifest.entries()? {
                let is_directory = entry == Entry::Directory;
                if entry.is_live()
                    || is_in_git(&path)
                    || hidden.matched_path_or_any_parents(&path, is_directory).is_ignore()
                {
                    continue;
                }
                let written = match is_directory {
                    true => directory::make_all(&top, &path, Mode::from_raw_mode(0o755)).map(drop),
                    false => super::write(&top, &path, &base.content(Some(&entry))),
                };
                written
                    .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
            }
            Ok(())
        };
        copy().or_cannot("copy the snapshot")?;
        self.export_repository(context, to)?;
        remove_ignored(context, to)
    }
}

/// Deletes the ignored files below `top`. A snapshot holds those where git could not tell which they
/// are, as outside a repository.
fn remove_ignored(context: &Context, top: &Path) -> Result<()> {
    let git = Git::at(context, top).ok_or_else(|| Failure::runtime("git is not installed"))?;
    let repository = top.join(".git");
    let clean = || git.run(&["clean", "-dqffX"], b"").map(drop);
    if repository.exists() {
        return clean();
    }
    git.run(&["init", "-q", "--template="], b"").and_then(|_| clean())?;
    files::remove_tree(&repository).or_cannot("copy the snapshot")
}
