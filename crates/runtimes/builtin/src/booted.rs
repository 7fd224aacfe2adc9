//! What a running sandbox was booted with, for comparison with a later plan.

use std::path::{Path, PathBuf};

use brig_base::digest::Digest;
use brig_base::{Format, Result};
use brig_image::Stored;
use brig_plan::Plan;
use brig_protocol::HOST_PROGRAMS;
use brig_runtime::boot_settings::BootSettings;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::accelerator::Accelerator;
use crate::host_image;
use crate::kernel::Kernel;
use crate::skeleton::DEFAULT_PATH;
use crate::time_zone::TimeZone;

pub const FILE: &str = "booted.json";
/// The file's version is the protocol's, so that a command knows whether it can talk to the sandbox.
const FORMAT: Format = Format { version: brig_protocol::VERSION, advice: "stop that sandbox" };

/// What a sandbox was last booted with. It is stored in [`FILE`], in the runtime's directory for that sandbox.
#[derive(Serialize, Deserialize)]
pub struct Booted {
    pub accelerator: Accelerator,
    /// The version of the guest's kernel.
    pub kernel: String,
    #[serde(flatten)]
    pub settings: BootSettings,
    /// Whether the guest was given CAs beyond its image's: the host's extra ones, or the secret proxy's.
    pub has_host_cas: bool,
    /// The image's variables, as `NAME=value`.
    pub environment: Vec<String>,
    /// Whether the root lies over the host's `/usr`, as it does for the `host` image and those saved from it.
    pub over_host: bool,
    /// The names of the host's agent programs that the guest was given.
    programs: Vec<String>,
    /// The fingerprint of the host's packages, for a guest that has them.
    pub packages: Option<Digest>,
    pub time_zone: TimeZone,
    /// The `TERM` whose description the guest was given.
    pub terminal: Option<String>,
    /// The paths that `--host-tools` shared.
    pub tools: Vec<PathBuf>,
    /// Whether the sandbox has a secret proxy, which a login needs.
    pub takes_logins: bool,
    /// Whether Maven and Gradle were given a trust store with the secret proxy's CA.
    pub has_java_trust: bool,
    /// The digest of the managed settings, and of the other files that accounts have outside the home.
    files: Digest,
}

/// The paths of the toolchains and the stores that the plan shares.
pub fn tools_of(plan: &Plan) -> impl Iterator<Item = PathBuf> {
    let toolchains =
        plan.host_tools.iter().flat_map(|tools| &tools.shares).map(|share| share.path.clone());
    toolchains.chain(plan.dependencies.shared_stores().map(|store| store.path.clone()))
}

fn digest_of_files(plan: &Plan) -> Digest {
    Digest::of(brig_base::json::compact(&crate::skeleton::of_accounts(plan)))
}

/// Whether Maven or Gradle is to reach a registry through the secret proxy.
fn needs_java_trust(plan: &Plan) -> bool {
    plan.registries.needs_java_trust && plan.has_secret_proxy()
}

impl Booted {
    /// Fills in the fields that depend on the plan and the image.
    /// [`Machine::describe`](crate::machine::Machine::describe) adds the rest.
    pub fn of(
        plan: &Plan,
        accelerator: Accelerator,
        kernel: &Kernel,
        image: Option<&Stored>,
    ) -> Booted {
        let (mut environment, over_host) = match image {
            Some(image) => (image.environment.clone(), image.over_host),
            None => (vec![format!("PATH={}", host_image::path_variable())], true),
        };
        if plan.has_host_agent && !over_host {
            // The host's programs go last on `PATH`, so that the image's own come first.
            let path = environment.iter().rev().find_map(|entry| entry.strip_prefix("PATH="));
            environment.push(format!("PATH={}:{}", path.unwrap_or(DEFAULT_PATH), HOST_PROGRAMS));
        }
        Booted {
            environment,
            over_host,
            accelerator,
            has_host_cas: false,
            kernel: kernel.version.clone(),
            settings: BootSettings::of(plan),
            programs: plan.agent_mounts.programs.keys().cloned().collect(),
            packages: None,
            takes_logins: plan.has_secret_proxy(),
            has_java_trust: needs_java_trust(plan),
            files: digest_of_files(plan),
            time_zone: TimeZone::default(),
            terminal: None,
            tools: tools_of(plan).collect(),
        }
    }

    /// Reads the file in `directory`. Returns `None` if it is missing, unreadable or of another protocol version.
    pub fn load(directory: &Path) -> Option<Booted> {
        FORMAT.read(&directory.join(FILE)).ok()?
    }

    pub fn save(&self, directory: &Path) -> Result<()> {
        FORMAT.write(&directory.join(FILE), self)
    }

    /// The `packages` of the last boot in `directory`, whichever protocol that had.
    pub fn last_packages(directory: &Path) -> Option<Digest> {
        let last: serde_json::Value =
            serde_json::from_slice(&std::fs::read(directory.join(FILE)).ok()?).ok()?;
        Digest::deserialize(&last["packages"]).ok()
    }

    /// Whether the last boot in `directory` was with another protocol.
    pub fn is_foreign(directory: &Path) -> bool {
        FORMAT.read::<IgnoredAny>(&directory.join(FILE)).is_err()
    }

    /// Says why the running sandbox cannot serve `plan` without a restart. Returns `None` if it can.
    pub fn drift(&self, plan: &Plan) -> Option<String> {
        // An agent that was upgraded on the host waits for the next boot, as an image does.
        let missing = plan.agent_mounts.programs.keys().find(|name| !self.programs.contains(name));
        let lacking =
            || missing.map(|name| format!("it was started without this machine's {name}"));
        let before_login = (plan.login.is_some() || plan.proxies_accounts()) && !self.takes_logins
            || needs_java_trust(plan) && !self.has_java_trust;
        let before_login = before_login.then(|| "it was started before you logged in".into());
        let of_files = (self.files != digest_of_files(plan))
            .then(|| "the agent's managed settings or Cargo's registries have changed".into());
        self.settings.drift(plan).or_else(lacking).or(before_login).or(of_files)
    }
}
