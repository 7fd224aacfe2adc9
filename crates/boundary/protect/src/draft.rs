//! Files that are written beside their place, and then renamed into it.

use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use brig_versions::content::Content;
use rustix::fs::{AtFlags, Mode};

/// A name that `protected.txt` keeps every guest from.
pub fn name() -> PathBuf {
    format!(".brig-draft-{}", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos())
        .into()
}

/// Makes `name` in `directory` a copy with the same time and, but for `added`, the same mode.
pub(crate) fn write(
    directory: &OwnedFd,
    name: &Path,
    content: &Content,
    added: Mode,
) -> Result<()> {
    let write = || {
        let Some(file) = content.create(directory, name, 0o600)? else { return Ok(()) };
        rustix::fs::fchmod(
            &file,
            Mode::from_raw_mode((content.version.permissions() & 0o777) as _) | added,
        )?;
        file.set_modified(content.version.stamp.modified_time())
    };
    write().inspect_err(|_| remove(directory, name))
}

/// The disk may be full, and half a copy would keep it so.
pub fn remove(directory: &OwnedFd, name: &Path) {
    // It fails where none was made.
    let _ = rustix::fs::unlinkat(directory, name, AtFlags::empty());
}
