//! The part of a layer that is a git repository. Its files make sense only together.

use std::ffi::OsStr;
use std::io::{self, Result};
use std::path::{Component, Path};

use brig_base::files;
use brig_versions::directory::list_at;
use brig_versions::state::{State, find, kind, reopen};

use crate::journal::Bases;
use crate::layer::{Layer, WHITEOUT, is_whiteout};

const MAX_REFS_FILE: usize = 16 << 20;
const MAX_TABLES: usize = 64;
/// The file that lists a repository's reftables.
pub const TABLES: &str = "tables.list";

/// Whether `word` is a git object's id in hex, of SHA-1 or SHA-256.
pub fn is_id(word: &str) -> bool {
    [40, 64].contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Layer {
    /// Whether a git directory lies below the layer at `path`: a `.git`, or the top of the layer that a
    /// worktree's repository has.
    pub fn is_repository(&self, path: &Path) -> bool {
        let has = |name: &str| self.open_lower(&path.join(name)).is_ok();
        path.file_name().is_none_or(|name| name == ".git") && has("HEAD") && has("objects")
    }

    /// Copies `HEAD` and its branch into the layer, if `written` is a repository's index, `HEAD` or
    /// list of reftables. Once the guest has its own index, its branch must stop following the host's.
    /// Otherwise its next commit would lie on top of the host's newer ones, and undo them.
    pub fn copy_up_refs(&self, written: &Path) -> Result<()> {
        let Some((directory, name)) = written.parent().zip(written.file_name()) else {
            return Ok(());
        };
        let is_watched = ["index", "HEAD", TABLES].map(OsStr::new).contains(&name);
        if !is_watched || !directory.ancestors().any(|top| self.is_repository(top)) {
            return Ok(());
        } else if name == TABLES {
            return self.hold_tables(directory);
        }
        let is_worktree = self.open_path(&directory.join("commondir")).is_ok();
        let common = directory.ancestors().nth(2).filter(|_| is_worktree).unwrap_or(directory);
        self.copy_up(&directory.join("HEAD"))?;
        if self.hold_tables(&directory.join("reftable")).is_ok() {
            return self.hold_tables(&common.join("reftable"));
        }
        let head = self.read_text(&directory.join("HEAD"))?;
        let Some(branch) = head.trim().strip_prefix("ref: refs/heads/").map(Path::new) else {
            return Ok(());
        };
        let mut path = common.join("refs/heads");
        for part in branch.components().take_while(|part| matches!(part, Component::Normal(_))) {
            path.push(part);
            if self.copy_up(&path).is_err() {
                // The ref is packed. A whiteout hides any loose ref that the host makes later, which
                // would override it.
                let (parent, name) = self.copy_up_parent(&path)?;
                // Making the whiteout fails where the guest has removed the ref already.
                let _ = rustix::fs::symlinkat(WHITEOUT, parent, name);
                return self.copy_up(&common.join("packed-refs")).map(drop);
            }
        }
        Ok(())
    }

    fn hold_tables(&self, directory: &Path) -> Result<()> {
        self.copy_up(&directory.join(TABLES))?;
        self.tables(directory)?
            .iter()
            .try_for_each(|name| self.copy_up(&directory.join(name)).map(drop))
    }

    /// The names of a directory's reftables, the oldest first.
    pub fn tables(&self, directory: &Path) -> Result<Vec<String>> {
        let listed = self.read_text(&directory.join(TABLES))?;
        let names = listed.lines().filter(|name| name.ends_with(".ref") && !name.contains('/'));
        match names.map(String::from).collect::<Vec<_>>() {
            names if names.len() <= MAX_TABLES => Ok(names),
            _ => Err(io::Error::other(format!("it has over {MAX_TABLES} reftables"))),
        }
    }

    /// Reads the regular file that the guest sees at `path`, which may be no larger than `MAX_REFS_FILE`.
    pub fn read(&self, path: &Path) -> Result<Vec<u8>> {
        let found = self.open_path(path)?;
        match kind(&found)?.is_file() {
            true => files::read_limited(reopen(&found)?, MAX_REFS_FILE),
            false => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    pub fn read_text(&self, path: &Path) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.read(path)?).into_owned())
    }

    /// Whether the guest has changed the repository at `path`. A new index does not count, since a mere
    /// `git status` rewrites it.
    pub fn holds_git_work(&self, path: &Path, bases: &Bases) -> Result<bool> {
        self.any_own(path, &|path, own| {
            Ok(match is_whiteout(own) {
                true => !path.ancestors().any(|above| above.ends_with("refs/heads")),
                false => {
                    !path.ends_with("index") && bases.get(path) != Some(&State::of(Some(own))?)
                }
            })
        })
    }

    /// Whether the guest has added a file to an `objects` directory at or below `path`.
    pub fn holds_new_objects(&self, path: &Path) -> Result<bool> {
        self.any_own(path, &|own, _| {
            Ok(own.iter().any(|part| part == "objects") && self.open_lower(own).is_err())
        })
    }

    fn any_own(
        &self,
        path: &Path,
        counts: &dyn Fn(&Path, &std::os::fd::OwnedFd) -> Result<bool>,
    ) -> Result<bool> {
        match find(&self.upper, path)? {
            Some(own) if !kind(&own)?.is_dir() => counts(path, &own),
            _ => list_at(&self.upper, path)?.keys().try_fold(false, |is_found, name| {
                Ok(is_found || self.any_own(&path.join(name), counts)?)
            }),
        }
    }
}
