//! What a running sandbox was booted with, for comparison with a later plan.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brig_image::Stored;
use brig_plan::plan::{Mount, Posture};
use brig_plan::{Plan, Result, files, json};
use serde::{Deserialize, Serialize};

use crate::accelerator::Accelerator;
use crate::host_image;
use crate::kernel::Kernel;
use crate::machine::Machine;

const FILE: &str = "booted.json";

#[derive(Serialize, Deserialize)]
pub struct Booted {
    pub accelerator: Accelerator,
    pub kernel: String,
    /// As asked for. A policy tightens it without a boot.
    pub posture: Posture,
    pub has_host_cas: bool,
    /// The image's, as `NAME=value`.
    pub environment: Vec<String>,
    pub over_host: bool,
    home: Directory,
    project: Option<Directory>,
    programs: Vec<String>,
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

impl Booted {
    pub fn of(plan: &Plan, machine: &Machine, kernel: &Kernel, image: Option<Stored>) -> Booted {
        let (environment, over_host) = match image {
            Some(image) => (image.environment, image.over_host),
            None => (vec![format!("PATH={}", host_image::path_variable())], true),
        };
        Booted {
            environment,
            over_host,
            accelerator: machine.accelerator,
            has_host_cas: !machine.boot.certificates.is_empty(),
            kernel: kernel.version.clone(),
            posture: plan.record.posture.unwrap_or(plan.posture),
            home: Directory::of(&plan.home),
            project: plan.project.as_ref().map(Directory::of),
            programs: plan.agent_mounts.programs.keys().cloned().collect(),
        }
    }

    pub fn load(directory: &Path) -> Option<Booted> {
        serde_json::from_slice(&std::fs::read(directory.join(FILE)).ok()?).ok()
    }

    pub fn save(&self, directory: &Path) -> Result<()> {
        files::replace(&directory.join(FILE), json::indented(self).as_bytes(), 0o600)
    }

    pub fn drift(&self, plan: &Plan) -> Option<String> {
        // An agent that was upgraded on the host waits for the next boot, as an image does.
        let missing = plan.agent_mounts.programs.keys().find(|name| !self.programs.contains(name));
        if Some(self.posture) != plan.record.posture {
            Some(format!("its network changes from {} to {}", self.posture, plan.posture))
        } else if self.home != Directory::of(&plan.home) {
            Some("its guest home has changed".into())
        } else if self.project != plan.project.as_ref().map(Directory::of) {
            Some("its project has changed".into())
        } else {
            missing.map(|name| format!("it was started without this machine's {name}"))
        }
    }
}
