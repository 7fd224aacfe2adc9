//! `--skills`: copies what the guest home lacks, and refreshes or deletes nothing.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brig_base::{Result, ResultExt};
use rustix::fs::{AtFlags, Mode, OFlags, RawMode};

use crate::handle::{GuestHome, create, descend, draft_name};

/// Whether a regular file of the host's is copied.
pub type Admits<'a> = &'a dyn Fn(&Path) -> bool;

pub fn copy(copies: &[(PathBuf, PathBuf)], home: &GuestHome, admits: Admits<'_>) -> Result<()> {
    for (source, relative) in copies {
        let target = home.directory(relative)?;
        let copy_absent = || -> io::Result<()> {
            for child in fs::read_dir(source)? {
                let child = child?;
                // Under another name until it is whole: half a copy would count as present for good.
                let draft = draft_name()?;
                if rustix::fs::statat(&target, child.file_name(), AtFlags::SYMLINK_NOFOLLOW)
                    .is_err()
                    && copy_entry(&child.path(), &target, draft.as_ref(), admits)?
                {
                    rustix::fs::renameat(&target, &draft, &target, child.file_name())?;
                }
            }
            Ok(())
        };
        copy_absent().or_cannot(format_args!("copy {} into the guest home", source.display()))?;
    }
    Ok(())
}

/// Copies one entry, and returns whether it made anything: special files are skipped.
fn copy_entry(
    source: &Path,
    parent: &OwnedFd,
    name: &OsStr,
    admits: Admits<'_>,
) -> io::Result<bool> {
    let metadata = source.symlink_metadata()?;
    let mode = (metadata.mode() & 0o777) as RawMode;
    if metadata.is_symlink() {
        rustix::fs::symlinkat(source.read_link()?, parent, name)?;
    } else if metadata.is_file() && admits(source) {
        create(parent, name, mode, File::open(source)?)?;
    } else if metadata.is_dir() {
        let directory = descend(parent.try_clone()?, name.as_ref())?;
        for child in fs::read_dir(source)? {
            let child = child?;
            copy_entry(&child.path(), &directory, &child.file_name(), admits)?;
        }
        let opened =
            rustix::fs::openat(&directory, ".", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        rustix::fs::fchmod(opened, Mode::from_raw_mode(mode))?;
    } else {
        return Ok(false);
    }
    Ok(true)
}
