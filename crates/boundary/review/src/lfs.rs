//! Brings the Git LFS objects that only the guest has. Each is named by its SHA-256, which is checked.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brig_base::{Failure, Result, ResultExt};
use brig_versions::digest;
use brig_versions::directory::{self, list_at};
use brig_versions::state::{find, reopen};
use rustix::fs::{AtFlags, Mode};

use crate::repository::Repository;
use crate::review::Review;
use crate::write::DRAFT;

/// The most bytes of holes that an object may have. Holes are hashed too, so this bounds the work.
const MAX_HOLES: u64 = 1 << 30;

impl Review {
    /// Counts the LFS objects that only the guest has.
    pub fn new_lfs_objects(&self) -> Result<usize> {
        let count = |repository: &Repository| new_objects(repository).map(|paths| paths.len());
        self.repositories()?
            .iter()
            .map(count)
            .sum::<io::Result<_>>()
            .or_cannot("list the sandbox's LFS objects")
    }

    /// Copies to the host the LFS objects that only the guest has. Fails at the first whose content
    /// does not match its name.
    pub fn import_lfs_objects(&self) -> Result<()> {
        for repository in self.repositories()? {
            for path in new_objects(&repository).or_cannot("list the sandbox's LFS objects")? {
                if !import(&repository, &path).or_cannot(format_args!("copy {}", path.display()))? {
                    let failure = Failure::general(format!(
                        "the sandbox's {} is not sound, so nothing was applied",
                        path.display()
                    ));
                    return Err(failure.action(
                        "remove it there; or apply only the files, by naming the path `.`",
                    ));
                }
            }
        }
        Ok(())
    }
}

fn new_objects(Repository { layer, top, .. }: &Repository) -> io::Result<Vec<PathBuf>> {
    let mut paths = vec![top.join("lfs/objects")];
    for _ in 0..3 {
        let mut below = Vec::new();
        for path in &paths {
            below.extend(
                list_at(&layer.upper, path)?
                    .into_iter()
                    .filter(|(_, kind)| !kind.is_symlink())
                    .map(|(name, _)| path.join(name)),
            );
        }
        paths = below;
    }
    let is_in_place = |path: &Path| {
        let id = path
            .file_name()
            .and_then(|name| name.to_str())
            .filter(|id| id.len() == 64 && hex::decode(id).is_ok());
        id.is_some_and(|id| path.ends_with(format!("{}/{}/{id}", &id[..2], &id[2..4])))
    };
    paths.retain(|path| {
        is_in_place(path)
            && layer.open_host_path(path).is_err()
            && layer.open_host_path(top).is_ok()
    });
    Ok(paths)
}

/// Copies an object to the host if it has the content that its name says, and returns whether it has.
fn import(Repository { layer, .. }: &Repository, path: &Path) -> io::Result<bool> {
    let Some(theirs) = find(&layer.upper, path)?
        .filter(|theirs| brig_versions::state::kind(theirs).is_ok_and(|kind| kind.is_file()))
    else {
        return Ok(false);
    };
    let (parent, name) = directory::split(path)?;
    let parent = directory::make_all(&layer.host, parent, Mode::from_raw_mode(0o777))?;
    let copy = || {
        digest::copy(
            &reopen(&theirs)?,
            &directory::create_file(&parent, DRAFT, Mode::from_raw_mode(0o644))?,
        )?;
        // The copy is what is checked, since the guest may still write its own.
        let draft = reopen(&brig_unix::descriptors::open_path_beneath(&parent, DRAFT.as_ref())?)?;
        let size = draft.metadata()?;
        let is_sound = size.len() <= size.blocks() * 512 + MAX_HOLES
            && *name == *hex::encode(digest::dense(&draft)?);
        is_sound
            .then(|| {
                draft
                    .sync_all()
                    .and_then(|()| Ok(rustix::fs::renameat(&parent, DRAFT, &parent, name)?))
            })
            .transpose()
    };
    let copied = copy();
    // The draft is gone already if all went well.
    let _ = rustix::fs::unlinkat(&parent, DRAFT, AtFlags::empty());
    copied.map(|done| done.is_some())
}
