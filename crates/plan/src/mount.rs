//! A host directory as the guest sees it.

use std::path::{Component, Path, PathBuf};

use brig_config::mount::MountMode;
use serde::Serialize;

/// The directories that a mount may not be at or in, as that would break the guest.
const SYSTEM: [&str; 9] =
    ["/proc", "/sys", "/dev", "/run", "/etc", "/usr", "/bin", "/sbin", "/lib"];

/// A host file or directory, the path at which the guest has it, and how it is shared.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Mount {
    pub host: PathBuf,
    pub guest: String,
    pub mode: MountMode,
}

pub(crate) fn is_mountable(guest: &Path) -> bool {
    guest.parent().is_some()
        && !guest.components().any(|part| part == Component::ParentDir)
        && !SYSTEM.iter().any(|top| guest.starts_with(top))
}
