//! The permissions of one run. `brig plan` prints this value and `brig run` boots it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use brig_accounts::Accounts;
use brig_base::Failure;
use brig_base::json::is_default;
use brig_base::secret::Secret;
use brig_config::brigfile::{Service, Step};
use brig_config::mount::MountMode;
use brig_config::policy::Rules;
use brig_config::posture::{Internet, Posture};
use brig_config::profile::{Login, Profile, Proxying};
use brig_config::settings::{self, Layer, Overruled, Purpose, Sources, Values};
use brig_config::size::HistoryLimit;
use brig_egress::{Access, Filter};
use brig_image::source::{Pull, Source};
use brig_image::trust::Verify;
use brig_state::record::Record;
use indexmap::IndexMap;
use serde::Serialize;

use crate::credentials::{Bindings, Credential};
use crate::dependencies::Dependencies;
use crate::git_directory::GitDirectory;
use crate::host_agent::HostAgent;
use crate::host_tools::HostTools;
use crate::mount::Mount;
use crate::package_servers::PackageServers;
use crate::request::CommandOptions;
use crate::signer::Signer;

/// The permissions of one run. [`crate::json`] gives it the form that `brig plan --json` prints.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The session's name, or `None` for the agent's session with no label.
    pub session: Option<String>,
    pub profile: Profile,
    /// The sandbox's name.
    pub sandbox: String,
    /// Why the plan must not run. `brig plan` still prints such a plan.
    pub refused: Option<Failure>,
    /// The settings as they take effect. The fields after `restrictions` have what those lead to on this host.
    pub settings: Values,
    /// The layer that each setting's value came from.
    pub sources: Sources,
    /// The values that an administrator's restriction has overruled.
    pub overruled: Vec<Overruled>,
    /// The administrator's restrictions, which `settings` keep to.
    pub restrictions: Layer,
    pub runtime: RuntimeInfo,
    /// How the runtime isolates the guest, in words.
    pub isolation: String,
    pub home: Mount,
    pub project: Option<Mount>,
    /// Why the project that the sandbox remembers cannot be mounted.
    pub project_refused: Option<String>,
    /// The directories of the agent's config on the host that `--skills` copies into the guest home.
    pub skills: Vec<Mount>,
    pub image: Image,
    /// How the image is to be verified.
    pub verify: Verify,
    /// The posture as a sentence.
    pub network: String,
    /// The posture's name, or `unknown` if it cannot be told, which refuses the run.
    pub posture_word: String,
    /// The policies' merged rules, for showing. `filter` is what is enforced.
    pub egress: Option<Rules>,
    pub credentials: Vec<Credential>,
    /// The variables that `BRIG_ENV_ARGV=1` puts on a runtime's command line.
    pub argv_exposed: Vec<String>,
    /// What is shared so that the guest can run the host's agent.
    pub agent_mounts: HostAgent,
    /// The shares of `--mount`.
    pub mounts: Vec<Mount>,
    pub git_directory: Option<GitDirectory>,
    pub host_tools: Option<HostTools>,
    /// What `--host-config` copies, beside git's settings.
    pub host_config: Option<Vec<Mount>>,
    /// The names of `variables`, less those on the denylist.
    pub env: Vec<String>,
    /// The repositories that `GH_TOKEN` is limited to. A scope that is only the default has none here while there
    /// is no token; the record has those that are enforced.
    pub git_scope: Vec<String>,
    /// How the host signs the guest's commits, if it does.
    pub sign: Option<Signer>,
    /// The login of `brig login`, where one is stored or is being made.
    pub login: Option<Login>,
    pub target: Option<PlannedTarget>,
    pub dependencies: Dependencies,
    /// The model providers that the agent would talk to on the host.
    pub provider: Accounts,
    /// The user's package registries, under `--host-config`.
    pub registries: Accounts,
    /// The SHA-256 digest of the plan's JSON.
    pub digest: String,

    /// What the session remembers once this run has booted.
    pub record: Record,
    /// The egress rules that the gateway enforces.
    pub filter: Filter,
    /// What the sandbox may reach where no policy and no answer decides.
    pub access: Access,
    pub package_servers: PackageServers,
    pub bindings: Bindings,
    /// The variables that the user passes to the command.
    pub variables: Vec<Variable>,
    /// The agent's managed settings. They are read only for a start.
    pub managed: ManagedSettings,
    /// Which credentials go through the secret proxy.
    pub proxying: Proxying,
    /// The scripts in a shared `bin` that are kept from the guest, each with the kind of secret that it holds.
    pub scripts_with_tokens: Vec<(PathBuf, &'static str)>,
    /// Whether git in the guest is set up to use `GH_TOKEN`. `BRIG_GIT_CONFIG` sets this.
    pub git_config: bool,
    /// Why commits are not signed, where git on the host would sign them.
    pub unsigned: Option<Failure>,
    /// Whether the agent is told to trust its working directory. `BRIG_TRUST_WORKSPACE` sets this.
    pub trust_workspace: bool,
    /// Whether the guest has the host's `/usr`, as under the `host` image.
    pub has_host_usr: bool,
    /// Whether the guest runs the host's agent, because it has the host's `/usr` or its image was found to lack the
    /// agent.
    pub has_host_agent: bool,
    /// Where commands start, in the guest.
    pub directory: String,
    pub command: CommandOptions,
    /// Whether the boot is only to reach the sandbox's files, so that `/tmp` stays as the last boot left it.
    pub keeps_tmp: bool,
    /// Whether the runtime serves the project itself, and so can hold back changes to protected files.
    pub can_protect: bool,
    /// Whether the sandbox has no record, and stops when whoever holds its lock has gone.
    pub ends_with_lock: bool,
}

/// One variable that the user passes to a command.
#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    /// Its value, or `None` if it is to have the user's own, and they have none.
    pub value: Option<Secret>,
    /// Whether its value was typed on the command line.
    pub is_typed: bool,
}

/// What the guest gets of the settings that an administrator gives its agent.
#[derive(Clone, Debug, Default)]
pub struct ManagedSettings {
    /// The files by their full paths, each with whether it is a program.
    pub files: BTreeMap<String, (Vec<u8>, bool)>,
    /// A line for each file that is left out, or that has keys which are.
    pub left_out: Vec<String>,
}

/// What a Brigfile's target has the guest do.
#[derive(Clone, Debug, Serialize)]
pub struct PlannedTarget {
    pub name: String,
    /// The label of a further session of the target.
    #[serde(skip_serializing_if = "is_default")]
    pub session: Option<String>,
    /// The Brigfile's path.
    pub file: PathBuf,
    #[serde(skip_serializing_if = "is_default")]
    pub env: IndexMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub setup: Vec<Step>,
    #[serde(skip_serializing_if = "is_default")]
    pub services: IndexMap<String, Service>,
    /// The names of the plan's policies that come from the Brigfile.
    #[serde(skip_serializing_if = "is_default")]
    pub policies: Vec<String>,
}

/// The runtime that would boot the sandbox, as a plan shows it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct RuntimeInfo {
    #[serde(skip_serializing_if = "is_default")]
    pub kind: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub bin: Option<PathBuf>,
    pub available: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub backend: Option<String>,
}

/// The image that a sandbox boots, and when it is pulled.
#[derive(Clone, Debug, Serialize)]
pub struct Image {
    #[serde(rename = "ref")]
    pub reference: String,
    pub pull: Pull,
    #[serde(skip)]
    pub source: Source,
}

/// The guest's memory, in MiB, and its number of vCPUs.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Limits {
    pub mem: u32,
    pub cpus: u32,
}

impl Plan {
    /// Whether the sandbox needs a secret proxy. A login or an account is proxied even where the other credentials
    /// are not.
    pub fn has_secret_proxy(&self) -> bool {
        (self.proxying != Proxying::Never || self.login.is_some() || self.proxies_accounts())
            && self.settings.network != Posture::Offline
    }

    /// Whether the file server keeps what the guest replaces in the project.
    pub fn is_recorded(&self) -> bool {
        let has_project =
            self.project.is_some() && self.record.project_id.is_some() && !self.ends_with_lock;
        has_project && !self.settings.review && self.settings.history != HistoryLimit::Off
    }

    /// Whether changes to protected files wait for `apply` while all others are live.
    pub fn protects_files(&self) -> bool {
        self.can_protect
            && self.project.is_some()
            && !self.settings.review
            && !self.is_protection_off()
            && !self.ends_with_lock
    }

    /// Whether the guest reads the project's git configs as they are, with their logins.
    pub fn shows_git_logins(&self, context: &brig_base::Context) -> bool {
        !self.can_protect
            || self.is_protection_off()
            || self.profile.allows_tokens_in(context, ".git/config".as_ref())
    }

    /// The most bytes that the history may take, or `None` if no size is set.
    pub fn history_limit(&self) -> Option<u64> {
        if let HistoryLimit::Bytes(bytes) = self.settings.history { Some(bytes) } else { None }
    }

    /// The target's set-up steps. There are none without a target.
    pub fn setup(&self) -> &[Step] {
        self.target.as_ref().map_or(&[], |target| &target.setup)
    }

    /// Whether a Brigfile gives this variable its value, which must then reach no program of the host's.
    pub fn is_set_by_repository(&self, variable: &str) -> bool {
        let profile = &self.profile;
        let in_profile =
            profile.env.iter().any(|binding| binding.name == variable && binding.value.is_some())
                || profile.trust_env.contains_key(variable)
                || profile.host_image_env.contains_key(variable);
        in_profile && profile.is_from_repository()
            || self.target.as_ref().is_some_and(|target| target.env.contains_key(variable))
    }

    /// The host directories that the guest can write.
    pub fn writable_directories(&self) -> Vec<PathBuf> {
        let git = self.git_directory.iter().map(|git| &git.mount);
        let shared = self.project.iter().chain([&self.home]).chain(&self.mounts).chain(git);
        shared
            .filter(|mount| mount.mode == MountMode::ReadWrite)
            .map(|mount| mount.host.clone())
            .collect()
    }

    /// The guest's memory and vCPUs.
    pub fn limits(&self) -> Limits {
        Limits { mem: self.settings.mem, cpus: self.settings.cpus }
    }

    /// Whether the user has turned the protection of files off.
    pub fn is_protection_off(&self) -> bool {
        settings::protects_nothing(&self.settings.protect)
    }

    /// A copy of the plan for a sandbox that brig makes for `purpose`. It has only the settings that such a sandbox
    /// keeps, and nothing that the dropped ones led to.
    pub fn for_purpose(&self, purpose: Purpose) -> Plan {
        let mut plan = Plan {
            settings: self.settings.for_purpose(purpose, &self.restrictions),
            ..self.clone()
        };
        let settings = &plan.settings;
        plan.skills.retain(|_| settings.skills);
        plan.mounts.retain(|_| !settings.mounts.is_empty());
        plan.git_scope.retain(|_| settings.git_scope);
        plan.host_tools.take_if(|_| !settings.host_tools);
        plan.host_config.take_if(|_| !settings.host_config);
        plan.sign.take_if(|_| !settings.sign);
        plan.access.asks = settings.internet == Internet::Ask;
        plan.access.reference.clear();
        plan
    }
}
