//! The permissions of one run. `brig plan` prints this value and `brig run` boots it.

use std::path::PathBuf;

use brig_base::Failure;
use brig_base::digest::Digest;
use brig_base::json::{self, is_default};
use brig_config::brigfile::{Service, Step};
use brig_config::duration::IdleStop;
use brig_config::mount::MountMode;
use brig_config::policy::Rules;
use brig_config::port::Port;
use brig_config::posture::Posture;
use brig_config::profile::{Login, Profile, Proxying};
use brig_config::size::HistoryLimit;
use brig_egress::Filter;
use brig_image::source::{Pull, Source};
use brig_image::trust::Verify;
use brig_state::record::Record;
use indexmap::IndexMap;
use serde::{Serialize, Serializer};

use crate::credentials::{Bindings, Credential};
use crate::dependencies::Dependencies;
use crate::git_directory::GitDirectory;
use crate::host_agent::HostAgent;
use crate::host_tools::HostTools;
use crate::mount::Mount;
use crate::request::CommandOptions;
use crate::signer::Signer;

/// The permissions of one run. The order of the fields is part of the digest, and of the contract.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    #[serde(skip_serializing_if = "is_default")]
    pub session: Option<String>,
    #[serde(serialize_with = "name_of")]
    pub profile: Profile,
    pub sandbox: String,
    #[serde(skip_serializing_if = "is_default", serialize_with = "reason_of")]
    pub refused: Option<Failure>,
    pub runtime: RuntimeInfo,
    pub isolation: String,
    pub home: Mount,
    #[serde(skip_serializing_if = "is_default")]
    pub project: Option<Mount>,
    #[serde(skip_serializing_if = "is_default")]
    pub project_refused: Option<String>,
    pub skills: Vec<Mount>,
    pub image: Image,
    pub verify: Verify,
    pub network: String,
    /// As `posture`, or `unknown` where that refuses the run.
    #[serde(rename = "posture")]
    pub posture_word: String,
    pub ports: Vec<Port>,
    pub policies: Vec<String>,
    pub no_policy: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub egress: Option<Rules>,
    pub credentials: Vec<Credential>,
    #[serde(skip_serializing_if = "is_default")]
    pub argv_exposed: Vec<String>,
    pub limits: Limits,
    #[serde(skip_serializing_if = "is_default")]
    pub host_ports: Vec<u16>,
    #[serde(skip_serializing_if = "shares_nothing", serialize_with = "shares_of")]
    pub agent_mounts: HostAgent,
    #[serde(skip_serializing_if = "is_default")]
    pub proxy_secrets: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub review: bool,
    /// The `--hide` patterns, in order, since a later one can undo an earlier one.
    #[serde(skip_serializing_if = "is_default")]
    pub hide: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub mounts: Vec<Mount>,
    #[serde(skip_serializing_if = "is_default")]
    pub git_directory: Option<GitDirectory>,
    #[serde(skip_serializing_if = "is_default")]
    pub docker: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub same_path: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_tools: Option<HostTools>,
    /// What `--host-config` copies, beside git's settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_config: Option<Vec<Mount>>,
    #[serde(skip_serializing_if = "is_default")]
    pub guest_dirs: Vec<String>,
    /// The review is of a fixed view.
    #[serde(skip_serializing_if = "is_default")]
    pub snapshot: bool,
    /// The names of `--env`, less those on the denylist.
    #[serde(skip_serializing_if = "is_default")]
    pub env: Vec<String>,
    /// Absent for a sandbox that never stops by itself.
    #[serde(skip_serializing_if = "is_default")]
    pub idle_stop: Option<IdleStop>,
    /// The repositories that `GH_TOKEN` is kept to.
    #[serde(skip_serializing_if = "is_default")]
    pub git_scope: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub browser: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sign: Option<Signer>,
    /// The login of `brig login`, where one is stored or is being made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login: Option<Login>,
    #[serde(skip_serializing_if = "is_default")]
    pub clipboard: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub auto_publish: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<PlannedTarget>,
    /// Absent for the default.
    #[serde(skip_serializing_if = "is_default")]
    pub history: Option<HistoryLimit>,
    #[serde(skip_serializing_if = "is_default")]
    pub protect: Protect,
    #[serde(skip_serializing_if = "is_default")]
    pub live_dirs: Vec<String>,
    #[serde(
        rename = "stores",
        skip_serializing_if = "shares_no_store",
        serialize_with = "stores_of"
    )]
    pub dependencies: Dependencies,
    pub digest: String,

    /// What the session remembers once this run has booted.
    #[serde(skip)]
    pub record: Record,
    #[serde(skip)]
    pub posture: Posture,
    #[serde(skip)]
    pub filter: Filter,
    #[serde(skip)]
    pub bindings: Bindings,
    #[serde(skip)]
    pub proxying: Proxying,
    /// The scripts in a shared `bin` that stay out, each with what it holds.
    #[serde(skip)]
    pub scripts_with_tokens: Vec<(PathBuf, &'static str)>,
    #[serde(skip)]
    pub git_config: bool,
    /// Why commits are not signed, where git on the host would sign them.
    #[serde(skip)]
    pub unsigned: Option<Failure>,
    #[serde(skip)]
    pub trust_workspace: bool,
    #[serde(skip)]
    pub has_host_usr: bool,
    /// The agent is the host's: so is the guest's `/usr`, or its image was found to lack one.
    #[serde(skip)]
    pub has_host_agent: bool,
    /// Where commands start, in the guest.
    #[serde(skip)]
    pub directory: String,
    #[serde(skip)]
    pub command: CommandOptions,
    /// The boot is only to reach the sandbox's files, so `/tmp` stays as the last one left it.
    #[serde(skip)]
    pub keeps_tmp: bool,
    /// The runtime serves the project itself, and so can keep changes from it.
    #[serde(skip)]
    pub can_protect: bool,
    /// The sandbox has no record, and stops when whoever holds its lock has gone.
    #[serde(skip)]
    pub ends_with_lock: bool,
}

/// The user's changes to the list of protected files, as lines of a `.gitignore`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Protect(pub Vec<String>);

impl Protect {
    pub(crate) const OFF: &str = "none";

    pub fn is_off(&self) -> bool {
        self.0 == [Protect::OFF]
    }
}

/// What a Brigfile's target has the guest do.
#[derive(Clone, Debug, Serialize)]
pub struct PlannedTarget {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub session: Option<String>,
    pub file: PathBuf,
    #[serde(skip_serializing_if = "is_default")]
    pub env: IndexMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub setup: Vec<Step>,
    #[serde(skip_serializing_if = "is_default")]
    pub services: IndexMap<String, Service>,
    /// Those of the plan's policies that are the file's own.
    #[serde(skip_serializing_if = "is_default")]
    pub policies: Vec<String>,
}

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

#[derive(Clone, Debug, Serialize)]
pub struct Image {
    #[serde(rename = "ref")]
    pub reference: String,
    pub pull: Pull,
    #[serde(skip)]
    pub source: Source,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Limits {
    pub mem: u32,
    pub cpus: u32,
}

impl Plan {
    /// A login is proxied even where the other credentials are not.
    pub fn has_secret_proxy(&self) -> bool {
        (self.proxying != Proxying::Never || self.login.is_some())
            && self.posture != Posture::Offline
    }

    /// Whether the file server keeps what the guest replaces in the project.
    pub fn is_recorded(&self) -> bool {
        let has_project =
            self.project.is_some() && self.record.project_id.is_some() && !self.ends_with_lock;
        has_project && !self.review && self.history != Some(HistoryLimit::Off)
    }

    /// Whether changes to protected files wait for `apply` while all others are live.
    pub fn protects_files(&self) -> bool {
        self.can_protect
            && self.project.is_some()
            && !self.review
            && !self.protect.is_off()
            && !self.ends_with_lock
    }

    /// Whether the guest reads the project's git configs as they are, with their logins.
    pub fn shows_git_logins(&self, context: &brig_base::Context) -> bool {
        !self.can_protect
            || self.protect.is_off()
            || self.profile.allows_tokens_in(context, ".git/config".as_ref())
    }

    /// In bytes. Nothing for the default.
    pub fn history_limit(&self) -> Option<u64> {
        if let Some(HistoryLimit::Bytes(bytes)) = self.history { Some(bytes) } else { None }
    }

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

    pub(crate) fn sealed(mut self) -> Plan {
        self.digest.clear();
        self.digest = Digest::of(json::compact(&self)).to_string();
        self
    }
}

fn name_of<S: Serializer>(profile: &Profile, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(profile.declared_name())
}

fn reason_of<S: Serializer>(refused: &Option<Failure>, to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(refused.iter().map(|failure| ("reason", failure.to_string())))
}

fn shares_nothing(agent: &HostAgent) -> bool {
    agent.shares.is_empty()
}

fn shares_of<S: Serializer>(agent: &HostAgent, to: S) -> Result<S::Ok, S::Error> {
    agent.shares.serialize(to)
}

fn shares_no_store(dependencies: &Dependencies) -> bool {
    dependencies.shared_stores().next().is_none()
}

fn stores_of<S: Serializer>(dependencies: &Dependencies, to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(dependencies.shared_stores())
}
