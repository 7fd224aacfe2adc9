//! What the host puts into the guest home before a command runs.
//!
//! This is a trust boundary: the guest controls that tree, and may be changing it at this moment.
//! Everything goes through [`GuestHome`].
#![forbid(unsafe_code)]

mod git;
mod handle;
mod onboarding;
mod skills;

use std::os::unix::fs::MetadataExt;

use brig_plan::profile::VolumeKind;
use brig_plan::{Attempt, Context, Notice, Plan, Result};

pub use crate::git::GitAccess;
use crate::handle::GuestHome;

pub fn prepare(context: &Context, plan: &Plan, git: &GitAccess) -> Result<()> {
    let home = GuestHome::open(&plan.home.host)?;
    onboarding::apply(context, plan, &home)?;
    for volume in plan.profile.volumes.iter().filter(|volume| volume.kind == VolumeKind::Hostmount)
    {
        if volume.file {
            home.ensure_file(&volume.path)?;
        } else {
            home.directory(volume.path.as_ref())?;
        }
    }
    skills::copy(plan, &home)?;
    git.write_files(plan, &home)?;
    for path in plan.profile.stale_credential_files.iter().filter(|path| home.has(path)) {
        let text = format!("a credential rests on disk in {}", plan.home.host.join(path).display());
        context
            .warn(Notice::new(text).action("brig delivers it in memory now, so delete that file"));
    }
    Ok(())
}

/// A guest that reads other text there has another directory mounted.
pub const MARKER: &str = ".brig-workspace";

/// Writes the marker, and returns its text.
pub fn mark(plan: &Plan) -> Result<String> {
    let path = &plan.home.host;
    let inode = path.metadata().or_cannot(format_args!("reach {}", path.display()))?.ino();
    let text = format!("{}:{inode}", path.display());
    GuestHome::open(path)?.write(MARKER, text.as_bytes(), 0o644).map(|()| text)
}
