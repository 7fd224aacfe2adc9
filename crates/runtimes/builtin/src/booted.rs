//! What a running sandbox was booted with, for comparison with a later plan.

use std::path::Path;

use brig_base::{Result, files, json};
use brig_image::Stored;
use brig_plan::Plan;
use brig_runtime::boot_settings::BootSettings;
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
    #[serde(flatten)]
    pub settings: BootSettings,
    pub has_host_cas: bool,
    /// The image's variables, as `NAME=value`.
    pub environment: Vec<String>,
    pub over_host: bool,
    programs: Vec<String>,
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
            settings: BootSettings::of(plan),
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
        let lacking =
            || missing.map(|name| format!("it was started without this machine's {name}"));
        self.settings.drift(plan).or_else(lacking)
    }
}
