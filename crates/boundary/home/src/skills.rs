//! `--skills`: copies what the guest home lacks, and refreshes or deletes nothing.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use brig_base::{Result, ResultExt, files};
use brig_unix::tree::{self, Entry, Listing};
use rustix::fs::AtFlags;

use crate::handle::{GuestHome, create, draft_name};

/// Decides whether a regular file of the host's may be copied.
pub type Admits<'a> = &'a dyn Fn(&Path) -> bool;

/// For each pair of a host directory and a place in the home, copies the entries that the place lacks.
pub fn copy(copies: &[(PathBuf, PathBuf)], home: &GuestHome, admits: Admits<'_>) -> Result<()> {
    for (source, relative) in copies {
        let target = home.directory(relative)?;
        let copy_absent = || -> io::Result<()> {
            Listing::all(File::open(source)?, ())?.walk(|child, ()| {
                if rustix::fs::statat(&target, child.name, AtFlags::SYMLINK_NOFOLLOW).is_err() {
                    copy_whole(child, source, &target, admits)?;
                }
                Ok(None)
            })
        };
        copy_absent().or_cannot(format_args!("copy {} into the guest home", source.display()))?;
    }
    Ok(())
}

/// Copies one entry of the directory `source`. It has another name until it is whole, since half a copy
/// would count as present for good.
fn copy_whole(
    child: &Entry<'_>,
    source: &Path,
    target: &OwnedFd,
    admits: Admits<'_>,
) -> io::Result<()> {
    let draft = draft_name()?;
    let name_of = |entry: &Entry<'_>| {
        let name = if entry.depth == 0 { draft.as_ref() } else { entry.name };
        (!entry.kind().is_file() || admits(&source.join(entry.path))).then(|| name.to_owned())
    };
    tree::copy(
        Listing::one(child.parent, child.name, ())?,
        target,
        name_of,
        |entry, parent, name| {
            let copy_file = || {
                create(
                    &parent.try_clone_to_owned()?,
                    name,
                    entry.status.st_mode & 0o777,
                    entry.open()?,
                )
            };
            entry.kind().is_file().then(copy_file).transpose().map(drop)
        },
    )?;
    // The draft may be missing, since none is made of a special file or of one that is not admitted.
    files::optional(
        rustix::fs::renameat(target, &draft, target, child.name).map_err(io::Error::from),
    )
    .map(drop)
}
