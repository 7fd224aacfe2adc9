//! The part of a graft that a guest gets.

use std::os::fd::OwnedFd;
use std::path::Path;

use brig_base::tokens;
use brig_dependencies::stores::References;
use brig_unix::descriptors::open_path_beneath;
use brig_versions::state::reopen;
use rustix::io::{Errno, Result};

use crate::host::Status;
use crate::spec::Selection;

impl Selection {
    /// Opens a path descriptor for `path` below `top`, or fails with `ENOENT` if it is not selected. The
    /// directories above it were checked when the guest looked them up.
    pub(crate) fn open_path(
        &self,
        top: &OwnedFd,
        path: &Path,
        references: Option<&References>,
    ) -> Result<OwnedFd> {
        if let Some(substitute) = references.and_then(|references| references.substitute(path)) {
            return rustix::io::fcntl_dupfd_cloexec(substitute, 0);
        }
        let found = open_path_beneath(top, path)?;
        let status = Status::of(&found)?;
        let is_selected = match self {
            Selection::All => true,
            Selection::Referred(..) => {
                references.is_some_and(|references| references.allows(path, status.kind().is_dir()))
            }
            Selection::Public => status.is_public(),
            Selection::PackageLists => {
                status.is_public() && !tokens::is_in_path(path.to_string_lossy().split('_').skip(1))
            }
            Selection::Programs { allowed } => {
                // A command names the scripts with tokens that are there at its start. This check also covers a
                // script that is written later.
                let has_token =
                    || reopen(&found).is_ok_and(|file| tokens::find_in_script(&file).is_some());
                let is_checked =
                    status.kind().is_file() && !allowed.iter().any(|name| name == path);
                !status.kind().is_dir()
                    && status.mode() & 0o111 != 0
                    && !(is_checked && has_token())
            }
        };
        if is_selected { Ok(found) } else { Err(Errno::NOENT) }
    }
}
