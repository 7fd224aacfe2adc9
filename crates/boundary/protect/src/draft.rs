//! Files that are written beside their place, and then renamed into it.

use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use brig_versions::content::Content;
use rustix::fs::{AtFlags, Mode};

/// Returns a new name for a draft. `protected.txt` lists its pattern, so no guest can write such a file on the host.
pub fn name() -> PathBuf {
    format!(".brig-draft-{}", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos())
        .into()
}

/// Writes a copy of `content` as `name` in `directory`. The copy has the same time of modification, and the same
/// permissions plus those in `added`.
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

/// Removes a draft after a failure. The disk may be full, and a partial copy would keep it full.
pub fn remove(directory: &OwnedFd, name: &Path) {
    // The error is ignored, since the draft may never have been created.
    let _ = rustix::fs::unlinkat(directory, name, AtFlags::empty());
}
