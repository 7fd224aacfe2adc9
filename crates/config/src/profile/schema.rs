//! A profile's fields, in the order that `agent show --json` prints them.
//!
//! The JSON Schema is the Brigfile's, so it skips what a repository's profile may not have.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use brig_base::json::is_default;
use brig_base::{as_text, words};
use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

use super::{AgentSettings, Login, Providers, Proxy};
use crate::document::json_schema::{Scalar, TextOr};
use crate::document::keys::AnyCase;
use crate::document::values::blank_as_absent;
use crate::posture::Posture;
use crate::settings::{self, Layer, Place};

/// The start of the name of a Brigfile's own profile. No user's profile, attachment or variable can have such a name.
pub(super) const REPOSITORY_PREFIX: &str = "brigfile:";

words!(Kind { Agent = "agent", Shell = "shell", Gui = "gui" });
words!(Hypervisor { Vz = "vz", Hvi = "hvi", Qemu = "qemu" });
words!(RootfsType { Block = "block", Virtiofs = "virtiofs", NineP = "9pfs" });
words!(VolumeKind { Tmpfs = "tmpfs", Hostmount = "hostmount", Volume = "volume" });
words!(SourceKind { Keychain = "keychain", File = "file", Env = "env" });

schema_of_words!(Kind, RootfsType, VolumeKind, Posture);
keys_in_any_case!(ConfigFiles, Binding, Source, FileSpec, Volume, Onboarding);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", rename_all = "camelCase", default)]
#[schemars(!remote, deny_unknown_fields, transform = add_settings)]
pub struct Profile {
    pub name: String,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "blank_as_absent")]
    pub desc: Option<String>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "blank_as_absent")]
    pub binary: Option<String>,
    pub image: String,
    pub guest_home: String,
    /// Retired. Folded into `env` on loading.
    #[serde(skip_serializing)]
    #[schemars(skip)]
    pub(crate) forward: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<TextOr<SecretSpec>>")]
    pub secrets: Vec<SecretSpec>,
    #[serde(skip_serializing_if = "is_default")]
    pub env: Vec<Binding>,
    #[serde(skip_serializing_if = "is_default")]
    pub deny: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub files: Vec<FileSpec>,
    #[serde(skip_serializing_if = "is_default")]
    pub volumes: Vec<Volume>,
    /// Retired, and without effect.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) state_paths: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub headless: bool,
    pub(crate) kind: Option<Kind>,
    /// Retired, as is `gui`. Folded into `kind` on loading.
    #[serde(skip_serializing)]
    pub(crate) shell: bool,
    #[serde(skip_serializing)]
    pub(crate) gui: bool,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "blank_as_absent")]
    pub gui_title: Option<String>,
    #[serde(deserialize_with = "memory")]
    pub mem: u32,
    pub cpus: u32,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "blank_as_absent")]
    #[schemars(skip)]
    pub hypervisor: Option<Hypervisor>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "blank_as_absent")]
    pub network: Option<Posture>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "blank_as_absent")]
    #[schemars(skip)]
    pub runtime_bin: Option<String>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "blank_as_absent")]
    pub rootfs_type: Option<RootfsType>,
    #[serde(skip_serializing_if = "is_default")]
    pub generic_boot: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub stale_credential_files: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub onboarding: Option<Onboarding>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "blank_as_absent")]
    #[schemars(skip)]
    pub host_config_dir: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub project_paths: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub unpublished: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub reserved: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub policy: Vec<String>,
    /// Its settings, but for the four that the reference gives a place among these fields. See [`Profile::layers`].
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub settings: Layer,
    /// The keys of the settings that it has from a built-in profile.
    #[serde(skip)]
    pub(super) built_in_keys: Vec<&'static str>,
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub login: Option<Login>,
    /// The proxy settings of variables that only `BRIG_FORWARD_ENV` binds.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub proxies: BTreeMap<String, Proxy>,
    /// Variables that are forwarded with a warning, since their use is paid for.
    #[serde(skip_serializing_if = "is_default")]
    pub billed: Vec<String>,
    /// Variables that tell the agent to trust its project, unless `BRIG_TRUST_WORKSPACE=0`.
    #[serde(skip_serializing_if = "is_default")]
    pub trust_env: BTreeMap<String, String>,
    /// Variables for an agent that is the host's own, and so read-only.
    #[serde(skip_serializing_if = "is_default")]
    pub host_image_env: BTreeMap<String, String>,
    /// The agent's own flag for a session's name, which is given before the user's arguments.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "blank_as_absent")]
    pub session_flag: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub config_files: Vec<ConfigFiles>,
    /// For each file that can hold a token, by its path in the guest home: the keys to copy.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub safe_keys: BTreeMap<String, Vec<String>>,
    /// The files and directories that the guest gets even if they hold a token.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub allow_tokens: Vec<String>,
    /// The hosts that the agent needs beside those of its credentials. They need no question.
    #[serde(skip_serializing_if = "is_default")]
    pub hosts: Vec<String>,
    /// What keeps the agent from making requests of its own to other hosts, under `--internet ask`.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub when_asking: AgentSettings,
    /// The globs of `host/path` that serve the account's connectors, in lower case.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub connector_urls: Vec<String>,
    /// What keeps the agent from trying the connectors while they are off.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub without_connectors: AgentSettings,
    /// The agent's files of instructions, in the guest home. brig adds its lines to the last one that the user has,
    /// or else to the first.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub instructions: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub providers: Providers,
    /// The directories of the settings that an administrator gives the agent. The guest gets them, less their tokens.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub managed_settings: Vec<String>,
    /// The profile that this one differs from.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "blank_as_absent")]
    pub extends: Option<String>,
}

impl Serialize for Profile {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Profile::serialize(self, to)
    }
}

impl<'de> Deserialize<'de> for Profile {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Profile, D::Error> {
        let (profile, settings) =
            settings::with_settings(from, Place::Profile, |keys| Profile::deserialize(keys))?;
        Ok(Profile { settings, ..profile })
    }
}

fn add_settings(schema: &mut schemars::Schema) {
    settings::add_to_schema(schema, Place::RepositoryProfile);
}

/// A number of MB, or a size with its unit. Validation refuses the zero that stands for a blank.
fn memory<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    let text = Option::<String>::deserialize(from)?.unwrap_or("0".into());
    text.replace('_', "").parse().or_else(|_| settings::megabytes(&text)).map_err(de::Error::custom)
}

/// What `--host-config` copies from one directory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", default)]
pub struct ConfigFiles {
    /// The places on the host to copy from. The first whose variable, if it has one, is set is used.
    pub from: Vec<String>,
    /// The directory to copy to, in the guest home.
    pub to: String,
    /// The files and directories to copy. A directory ends with a slash.
    pub copy: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default)]
#[schemars(!remote, deny_unknown_fields)]
pub struct Binding {
    pub name: String,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "blank_as_absent")]
    #[schemars(with = "Option<Scalar>")]
    pub value: Option<String>,
    #[serde(
        rename = "ref",
        skip_serializing_if = "is_default",
        deserialize_with = "blank_as_absent"
    )]
    #[schemars(with = "Option<String>")]
    pub single: Option<ValueRef>,
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<String>")]
    pub refs: Vec<ValueRef>,
    #[serde(skip_serializing_if = "is_default")]
    pub proxy: Option<Proxy>,
}

impl Binding {
    /// A binding that carries the host's variable of the same name.
    pub fn forwarding(name: &str) -> Binding {
        Binding {
            name: name.into(),
            single: Some(ValueRef::Env(name.into())),
            ..Binding::default()
        }
    }

    /// The places to look for the variable's value, in order: its `ref`, or its `refs`.
    pub fn chain(&self) -> impl Iterator<Item = &ValueRef> {
        self.single.iter().chain(&self.refs)
    }
}

/// Where a value comes from: a variable of the host (`env.<NAME>`), or the secret store (`secrets.<name>`).
#[derive(Clone, Debug, PartialEq)]
pub enum ValueRef {
    Env(String),
    Secret(String),
}

as_text!(ValueRef);

impl ValueRef {
    pub fn secret(&self) -> Option<&str> {
        match self {
            ValueRef::Secret(name) => Some(name),
            ValueRef::Env(_) => None,
        }
    }
}

impl FromStr for ValueRef {
    type Err = String;

    fn from_str(text: &str) -> Result<ValueRef, String> {
        match text.split_once('.').filter(|(_, name)| !name.is_empty()) {
            Some(("env", name)) => Ok(ValueRef::Env(name.into())),
            Some(("secrets", name)) => Ok(ValueRef::Secret(name.into())),
            _ => Err(format!("{text:?} is not a ref: write env.<VARIABLE> or secrets.<name>")),
        }
    }
}

impl fmt::Display for ValueRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ValueRef::Env(name) => write!(f, "env.{name}"),
            ValueRef::Secret(name) => write!(f, "secrets.{name}"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", rename_all = "camelCase", default)]
#[schemars(!remote, deny_unknown_fields)]
pub struct SecretSpec {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) required: Option<bool>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "blank_as_absent")]
    #[schemars(skip)]
    pub field: Option<String>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "blank_as_absent")]
    #[schemars(skip)]
    pub expiry_field: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub(super) sources: Option<Vec<Source>>,
    /// With the next three, one source written inline. Folded into `sources` on loading.
    #[serde(skip_serializing)]
    #[schemars(skip)]
    pub(super) from: Option<SourceKind>,
    #[serde(skip_serializing)]
    #[schemars(skip)]
    pub(super) service: Option<String>,
    #[serde(skip_serializing)]
    #[schemars(skip)]
    pub(super) path: Option<String>,
    #[serde(skip_serializing)]
    #[schemars(skip)]
    pub(super) var: Option<String>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "blank_as_absent")]
    #[schemars(skip)]
    pub(super) hint: Option<String>,
}

impl SecretSpec {
    pub fn is_required(&self) -> bool {
        self.required.unwrap_or(true)
    }

    pub fn sources(&self) -> &[Source] {
        self.sources.as_deref().unwrap_or_default()
    }

    /// What to tell a user who lacks the secret: its own hint, or else the first that a source has.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref().or_else(|| self.sources().iter().find_map(|s| s.hint.as_deref()))
    }
}

impl Serialize for SecretSpec {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        SecretSpec::serialize(self, to)
    }
}

impl<'de> Deserialize<'de> for SecretSpec {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<SecretSpec, D::Error> {
        struct NameOrMapping;

        impl<'de> Visitor<'de> for NameOrMapping {
            type Value = SecretSpec;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a secret's name, or a mapping that has one")
            }

            fn visit_str<E>(self, name: &str) -> Result<SecretSpec, E> {
                Ok(SecretSpec { name: name.into(), ..SecretSpec::default() })
            }

            fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<SecretSpec, M::Error> {
                SecretSpec::deserialize(AnyCase(MapAccessDeserializer::new(map), ()))
            }
        }

        from.deserialize_any(NameOrMapping)
    }
}

/// A place on the host from which `brig secret import` reads a secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Source {
    pub from: SourceKind,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) service: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) path: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) var: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hint: Option<String>,
}

impl Source {
    /// The service, path or variable that `from` calls for.
    pub fn locator(&self) -> &str {
        let locator = match self.from {
            SourceKind::Keychain => &self.service,
            SourceKind::File => &self.path,
            SourceKind::Env => &self.var,
        };
        locator.as_deref().unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self")]
#[schemars(!remote, deny_unknown_fields)]
pub struct FileSpec {
    #[serde(rename = "ref")]
    #[schemars(with = "String")]
    pub source: ValueRef,
    pub path: String,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "quoted_mode")]
    pub(super) mode: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub proxy: Option<Proxy>,
}

impl FileSpec {
    /// The file's permission bits, `0600` by default. It is `None` if the profile's value is not a valid mode.
    pub fn mode(&self) -> Option<u32> {
        let digits = self.mode.as_deref().unwrap_or("0600");
        u32::from_str_radix(digits, 8).ok().filter(|mode| *mode <= 0o777)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self")]
#[schemars(!remote, deny_unknown_fields)]
pub struct Volume {
    pub kind: VolumeKind,
    pub path: String,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "blank_as_absent")]
    pub(super) size: Option<String>,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "blank_as_absent")]
    pub at: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub file: bool,
    /// All in this tmpfs but the login and the delivered files outlives a stop.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep: bool,
    /// Known only so that it can be refused with a reason.
    #[serde(default, skip_serializing)]
    #[schemars(skip)]
    pub(super) source: Option<String>,
}

impl Volume {
    /// The size of a tmpfs, `64m` by default.
    pub fn size(&self) -> &str {
        self.size.as_deref().unwrap_or("64m")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", rename_all = "camelCase", default)]
#[schemars(!remote, deny_unknown_fields)]
pub struct Onboarding {
    #[serde(skip_serializing_if = "is_default")]
    pub file: String,
    #[serde(skip_serializing_if = "is_default")]
    pub seed: serde_json::Map<String, serde_json::Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub trust_key: Vec<String>,
}

fn quoted_mode<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    match serde_json::Value::deserialize(from)? {
        serde_json::Value::String(digits) => Ok(Some(digits)),
        serde_json::Value::Null => Ok(None),
        _ => Err(de::Error::custom(
            "a bare mode could be octal or decimal; quote it, as in \"0600\"",
        )),
    }
}
