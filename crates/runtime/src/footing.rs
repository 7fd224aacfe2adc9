//! What no runtime can change without a boot.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brig_plan::Plan;
use brig_plan::plan::{Mount, Posture};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Footing {
    /// As asked for, before a policy tightened it.
    pub posture: Posture,
    home: Directory,
    project: Option<Directory>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Directory {
    host: PathBuf,
    guest: String,
    /// A directory that was deleted and made again is not the one that the guest holds.
    inode: Option<(u64, u64)>,
}

impl Directory {
    fn of(mount: &Mount) -> Directory {
        let inode = mount.host.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
        Directory { host: mount.host.clone(), guest: mount.guest.clone(), inode }
    }
}

impl Footing {
    pub fn of(plan: &Plan) -> Footing {
        Footing {
            posture: plan.record.posture.unwrap_or(plan.posture),
            home: Directory::of(&plan.home),
            project: plan.project.as_ref().map(Directory::of),
        }
    }

    /// For a sandbox that another program booted, of which only this much is known.
    pub fn assumed(plan: &Plan, posture: Posture, project: Option<&Path>) -> Footing {
        let mut footing = Footing { posture, ..Footing::of(plan) };
        if project != plan.record.project.as_deref() {
            let host = project.map(Path::to_owned);
            footing.project =
                host.map(|host| Directory { host, guest: String::new(), inode: None });
        }
        footing
    }

    pub fn drift(&self, plan: &Plan) -> Option<String> {
        let wanted = Footing::of(plan);
        if self.posture != wanted.posture {
            Some(format!("its network changes from {} to {}", self.posture, plan.posture))
        } else if self.home != wanted.home {
            Some("its guest home has changed".into())
        } else {
            (self.project != wanted.project).then(|| "its project has changed".into())
        }
    }
}
