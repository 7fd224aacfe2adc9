//! How an agent chooses its model provider. docs/profiles.md gives the format.

use std::collections::BTreeMap;

use brig_base::json::is_default;
use brig_base::words;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Allow;
use crate::document::{Invalid, require};
use crate::place;

keys_in_any_case!(Providers, SettingsFile, Provider, Helper, Fallback);

words!(
    /// A cloud whose credentials the host obtains and renews.
    Cloud { Aws = "aws", Google = "google", GoogleLogin = "google-login" }
);
words!(
    /// What a reference in an agent's setting stands for.
    Reference { Variable = "variable", File = "file", Command = "command" }
);

/// A profile's `providers`.
///
/// A *path* names a variable, as `env.NAME`, or a key of a settings file, as `config.a.b`. A *template* is text with
/// `${path}` in it. It has no value if one of its paths has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "camelCase", default)]
pub struct Providers {
    /// The agent's settings on the host. Of files with one name, the later wins.
    #[serde(skip_serializing_if = "is_default")]
    pub files: Vec<SettingsFile>,
    /// The path of the settings that the agent takes as variables, over those of its process.
    #[serde(skip_serializing_if = "is_default")]
    pub variables: Option<String>,
    /// How the agent's settings refer to other values, by patterns such as `{env:*}`.
    #[serde(skip_serializing_if = "is_default")]
    pub references: BTreeMap<String, Reference>,
    /// Facts about the agent's built-in providers, which have the path `known`.
    #[serde(skip_serializing_if = "is_default")]
    pub known: Value,
    /// For an agent that has several providers at once: the templates for the id of the one that it starts with,
    /// which has the path `chosen`.
    #[serde(skip_serializing_if = "is_default")]
    pub chosen: Vec<String>,
    /// The paths that the guest gets as they are, whichever the provider.
    #[serde(skip_serializing_if = "is_default")]
    pub copy: Vec<String>,
    /// The paths that name files of private CAs.
    #[serde(skip_serializing_if = "is_default")]
    pub certificates: Vec<String>,
    /// The kinds of provider. The first that applies counts, or with `chosen` the first for each id.
    pub list: Vec<Provider>,
}

/// One file of an agent's settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", default)]
pub struct SettingsFile {
    /// How paths into it begin. A file with the name `env` has variables, which those of the process win over.
    pub name: String,
    /// Its places on the host. The first whose variable, if it has one, is set is used. It may have a `*`.
    pub from: Vec<String>,
    /// Where in the guest home the keys with this name go.
    #[serde(skip_serializing_if = "is_default")]
    pub to: Option<String>,
}

/// One kind of provider. Of a list of templates the first with a value counts, unless the field says otherwise.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "camelCase", default)]
pub struct Provider {
    /// A template for its name in messages.
    pub name: String,
    /// The paths whose keys are the ids of such providers. Each is `${id}` in turn.
    #[serde(skip_serializing_if = "is_default")]
    pub each: Vec<String>,
    /// Templates, of which one must have a value. With none it always applies.
    #[serde(skip_serializing_if = "is_default")]
    pub when: Vec<String>,
    /// Why brig cannot serve such a provider.
    #[serde(skip_serializing_if = "is_default")]
    pub refuse: Option<String>,
    /// Templates for `${region}`.
    #[serde(skip_serializing_if = "is_default")]
    pub region: Vec<String>,
    /// Templates for a base URL that the user has chosen.
    #[serde(skip_serializing_if = "is_default")]
    pub url: Vec<String>,
    /// A template for the URL that the agent uses by itself.
    #[serde(skip_serializing_if = "is_default")]
    pub default_url: Option<String>,
    /// Templates for further URLs that get the credential. All of them count.
    #[serde(skip_serializing_if = "is_default")]
    pub also: Vec<String>,
    /// The requests that get the credential, below each URL. With none, all do.
    #[serde(skip_serializing_if = "is_default")]
    pub allow: Vec<Allow>,
    /// The paths of its keys. The guest gets a placeholder at each that has one.
    #[serde(skip_serializing_if = "is_default")]
    pub keys: Vec<String>,
    /// Whether a key from a variable is billed, so that the user is asked about it.
    #[serde(skip_serializing_if = "is_default")]
    pub billed: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub helper: Option<Helper>,
    /// The paths of its custom headers: a mapping, or text with a `Name: value` in each line or between commas.
    #[serde(skip_serializing_if = "is_default")]
    pub headers: Vec<String>,
    /// The path of a mapping from headers to the variables that hold their values.
    #[serde(skip_serializing_if = "is_default")]
    pub header_variables: Option<String>,
    /// With no key, the cloud whose credentials it takes.
    #[serde(skip_serializing_if = "is_default")]
    pub cloud: Option<Cloud>,
    /// For AWS: the service to sign for, if not `bedrock`.
    #[serde(skip_serializing_if = "is_default")]
    pub service: Option<String>,
    /// For AWS: templates for the profile, before `AWS_PROFILE`.
    #[serde(skip_serializing_if = "is_default")]
    pub profile: Vec<String>,
    /// For AWS: the path of a command that prints the credentials.
    #[serde(skip_serializing_if = "is_default")]
    pub export: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub fallback: Option<Fallback>,
    /// With no key, templates for the host whose login the agent sends to this provider.
    #[serde(skip_serializing_if = "is_default")]
    pub login_of: Vec<String>,
    /// With no key, why the provider cannot be used.
    #[serde(skip_serializing_if = "is_default")]
    pub without_key: Option<String>,
    /// The paths that the guest gets as they are.
    #[serde(skip_serializing_if = "is_default")]
    pub copy: Vec<String>,
    /// The paths below those of `copy` that are of use only on the host.
    #[serde(skip_serializing_if = "is_default")]
    pub omit: Vec<String>,
    /// What the guest is given at these paths if the provider has a key.
    #[serde(skip_serializing_if = "is_default")]
    pub set: BTreeMap<String, Value>,
}

/// Where the user names a command that prints a key. It runs on the host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", default)]
pub struct Helper {
    /// The path of a shell command, or with `args` of a program.
    pub command: String,
    #[serde(skip_serializing_if = "is_default")]
    pub args: Option<String>,
    /// The path of how long a key lasts, in milliseconds.
    #[serde(skip_serializing_if = "is_default")]
    pub lifetime: Option<String>,
}

/// Where the agent looks for a key when it has been given none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", default)]
pub struct Fallback {
    #[serde(skip_serializing_if = "is_default")]
    pub from: Vec<String>,
    /// A program that prints the key, with its arguments.
    #[serde(skip_serializing_if = "is_default")]
    pub run: Vec<String>,
    /// The path at which the guest gets the placeholder.
    pub to: String,
}

impl Providers {
    pub(super) fn check(&self) -> Result<(), Invalid> {
        for (index, file) in self.files.iter().enumerate() {
            let at = &format!("providers.files.{index}");
            file.from.iter().try_for_each(|from| place::check(from, at))?;
            let is_in_home =
                |to: &String| to.split('/').all(|part| !["", ".", ".."].contains(&part));
            require(
                file.to.iter().all(is_in_home),
                at,
                "`to` is a path in the guest home, such as .agent/settings.json",
            )?;
        }
        for pattern in self.references.keys() {
            let is_sound = pattern.matches('*').count() == 1 && !pattern.starts_with('*');
            require(
                is_sound,
                "providers.references",
                format!("{pattern:?} needs one *, after its start"),
            )?;
        }
        for (index, provider) in self.list.iter().enumerate() {
            let at = &format!("providers.list.{index}");
            require(!provider.name.is_empty(), at, "a provider needs a name")?;
            provider.allow.iter().try_for_each(|rule| rule.check(&format!("{at}.allow")))?;
        }
        Ok(())
    }
}
