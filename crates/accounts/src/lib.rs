//! The user's accounts outside brig: the agent's model provider, and their package registries.
//!
//! It reads the user's variables and settings, and works out what the guest gets in their place and what the secret
//! proxy gets. Only what no guest can have written chooses where a credential goes; a project's file needs the user's
//! consent. Finding runs no program and sends no request. `plan` calls that, and a helper of the supervisor calls
//! [`Source::issue`].
#![forbid(unsafe_code)]

pub mod dotenv;
pub mod packages;
pub mod providers;
mod reading;
mod sources;
#[cfg(test)]
mod testing;

use std::collections::BTreeMap;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brig_base::{Failure, Notice};
use brig_egress::Origin;
use brig_protocol::PLACEHOLDER_PREFIX;
use brig_protocol::account::Account;
use serde::Serialize;
use serde_json::Value;
use url::Url;

pub use crate::sources::Source;

/// The user's stored answer to the question with this key, or `None` if they have not been asked.
pub type Consent<'a> = &'a dyn Fn(&str) -> Option<bool>;

/// What a sandbox needs to use the user's providers, or their registries.
#[derive(Clone, Debug, Default)]
pub struct Accounts {
    pub servers: Vec<Server>,
    pub credentials: Vec<Credential>,
    /// The guest's variables. They hold no secret.
    pub variables: BTreeMap<String, String>,
    /// The user's variables that hold a secret of these accounts.
    pub withheld: Vec<String>,
    /// The guest's files, by their paths in the guest home. They hold no secret.
    pub files: BTreeMap<String, GuestFile>,
    /// The guest's files outside its home, by their full paths.
    pub system_files: BTreeMap<String, String>,
    /// The keys of the agent's settings files that are dealt with here.
    pub handled: Vec<Handled>,
    /// The files of the private CAs that the settings name.
    pub ca_files: Vec<PathBuf>,
    /// Whether a Java program is to reach a server through the secret proxy, and so must trust its CA.
    pub needs_java_trust: bool,
    /// Whether the provider that the agent starts with has a key or needs none, so that `brig login` is of no use.
    pub needs_no_login: bool,
    /// What the user has not been asked yet.
    pub questions: Vec<Question>,
    /// A line for each setting that cannot be used in a sandbox.
    pub left_out: Vec<String>,
    pub warnings: Vec<Notice>,
    /// Why the agent must not run: it would talk to another provider than on the host.
    pub refused: Option<Failure>,
}

/// A provider or a registry, as a plan shows it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Server {
    /// The provider's name, or the registry's tool.
    pub name: String,
    pub url: Url,
    /// Where its credentials come from.
    pub credentials: Vec<String>,
    /// Whether the user has chosen it in place of the agent's own.
    #[serde(skip)]
    pub is_chosen: bool,
}

/// A credential for the secret proxy.
#[derive(Clone, Debug)]
pub struct Credential {
    pub account: Account,
    /// Where new values come from, for a credential that has no lasting one.
    pub source: Option<Source>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum GuestFile {
    Text(String),
    /// Keys to put into a settings file, over those that it has.
    Settings(Value),
}

/// A key of a settings file on the host.
#[derive(Clone, Debug)]
pub struct Handled {
    pub files: Vec<PathBuf>,
    pub keys: Vec<String>,
    /// Whether the guest must not get the key's value.
    pub is_withheld: bool,
}

/// Something that the user is asked once for a project.
#[derive(Clone, Debug)]
pub struct Question {
    /// What the answer is stored under.
    pub key: String,
    pub text: String,
    /// What to say when there is nobody to ask.
    pub unasked: Notice,
}

impl Accounts {
    /// Every server that the guest must reach, as `scheme://host:port`.
    pub fn origins(&self) -> impl Iterator<Item = String> {
        let of_servers = self.servers.iter().filter_map(|server| origin(&server.url));
        of_servers.chain(self.credentials.iter().flat_map(|own| own.account.origins.clone()))
    }

    /// Whether the user's variable `name` is dealt with here, so that nothing else may forward it.
    pub fn takes_variable(&self, name: &str) -> bool {
        self.variables.contains_key(name) || self.withheld.iter().any(|own| own == name)
    }

    /// Whether `value` is a credential of these accounts, or a part of one.
    pub fn holds(&self, value: &str) -> bool {
        let values = self.credentials.iter().filter_map(|own| own.account.value.as_ref());
        values.map(|issued| String::from_utf8_lossy(&issued.value.0)).any(|own| {
            let pair = own.strip_prefix("Basic ").and_then(|text| STANDARD.decode(text).ok());
            pair.map_or(own.to_string(), |pair| String::from_utf8_lossy(&pair).into())
                .split([' ', ':'])
                .any(|part| part == value)
        })
    }

    /// Removes from the settings of the host's `file` the keys that are dealt with here, or only the `withheld` ones.
    pub fn remove_handled(
        &self,
        file: &std::path::Path,
        settings: &mut Value,
        only_withheld: bool,
    ) {
        let is_due = |own: &&Handled| {
            own.files.iter().any(|own| own == file) && (own.is_withheld || !only_withheld)
        };
        self.handled.iter().filter(is_due).for_each(|own| reading::remove(settings, &own.keys));
    }
}

fn origin(url: &Url) -> Option<String> {
    Origin::of_url(url).map(|origin| origin.to_string())
}

fn placeholder(name: &str) -> String {
    format!("{PLACEHOLDER_PREFIX}{name}")
}
