//! What a sandbox was booted with. brig stores this itself, since the runtime's program cannot report most of it.

use std::path::PathBuf;

use brig_base::Format;
use brig_base::{Result, ResultExt, files};
use brig_config::port::Port;
use brig_config::posture::Posture;
use brig_egress::Filter;
use brig_plan::Plan;
use brig_runtime::boot_settings::BootSettings;
use brig_state::record;
use serde::{Deserialize, Serialize};

use crate::program::Program;

const FORMAT: Format = Format { version: 1, advice: "delete that file" };

#[derive(Serialize, Deserialize)]
pub struct Booted {
    /// Whether the boot has finished, which it has once the sandbox's volumes are mounted.
    pub is_ready: bool,
    /// The engine that holds the sandbox, as [`Program::engine`] identifies it.
    pub engine: String,
    #[serde(rename = "footing")]
    pub settings: BootSettings,
    pub filter: Filter,
    pub ports: Vec<Port>,
    /// The guest paths of the secret files that it was last given.
    pub files: Vec<String>,
}

impl Booted {
    pub fn of(program: &Program, plan: &Plan) -> Booted {
        Booted {
            is_ready: false,
            engine: program.engine(),
            settings: BootSettings::of(plan),
            filter: plan.filter.clone(),
            ports: plan.settings.publish.clone(),
            files: Vec::new(),
        }
    }

    pub fn load(program: &Program, sandbox: &str) -> Option<Booted> {
        FORMAT.read(&path(program, sandbox)).ok()?
    }

    pub fn save(&self, program: &Program, sandbox: &str) -> Result<()> {
        FORMAT.write(&path(program, sandbox), self)
    }

    pub fn forget(program: &Program, sandbox: &str) -> Result<()> {
        let path = path(program, sandbox);
        files::remove_tree(&path).or_cannot(format_args!("remove {}", path.display()))
    }

    /// Says why the running sandbox cannot serve `plan` without a restart. Returns `None` if it can.
    pub fn drift(&self, plan: &Plan) -> Option<String> {
        if !self.is_ready {
            return Some("its last boot did not finish".into());
        }
        let has_other_rules =
            plan.settings.network != Posture::Offline && self.filter != plan.filter;
        self.settings
            .drift(plan)
            .or_else(|| has_other_rules.then(|| "its egress rules have changed".into()))
    }
}

fn path(program: &Program, sandbox: &str) -> PathBuf {
    record::directory(&program.context, sandbox).join("booted.json")
}
