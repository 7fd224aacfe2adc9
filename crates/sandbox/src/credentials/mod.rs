//! Opens the credentials of one command. They are read anew each time, so rotation needs no restart.

pub(crate) mod exposed;
mod imported;
pub(crate) mod ledger;
pub(crate) mod login;
mod refresher;

use std::collections::BTreeMap;

use brig_base::failure::Kind;
use brig_base::json::is_default;
use brig_base::secret::Secret;
use brig_base::{Context, Failure, Notice, Result};
use brig_config::profile::{FileSpec, Profile, Proxying, SecretSpec};
use brig_plan::Plan;
use brig_plan::credentials::{Credential, Delivery, State, Stored, Value, is_structural};
use brig_protocol::PLACEHOLDER_PREFIX;
use brig_runtime::SecretFile;
use brig_runtime::network::Grant;
use brig_secrets::{FILE_STORE_HINT, Item, Provenance, Vault};
use brig_state::record::Record;
use jiff::Timestamp;
use serde::Serialize;

pub use self::refresher::Refresher;

/// The values of the credentials that one command gives to its sandbox.
#[derive(Default)]
pub struct Credentials {
    /// The variables for the guest, by name. [`Credentials::substitute`] replaces the proxied values.
    pub variables: Vec<(String, Secret)>,
    /// The files for the guest. [`Credentials::substitute`] replaces the proxied values.
    pub files: Vec<SecretFile>,
    /// The names to show the user: the variables in the order of their bindings, then each file under its
    /// secret's name.
    pub names: Vec<Named>,
    /// The secrets that were imported, each with its source.
    pub logins: Vec<Login>,
    /// The values for the secret proxy. This is empty until [`Credentials::substitute`] is called.
    pub grants: Vec<Grant>,
    /// The imported logins that the host keeps fresh.
    renewed: Vec<imported::Login>,
    /// Every credential that was looked for, found or not, in the order of delivery.
    pub entries: Vec<Credential>,
}

/// A credential's name and source, without its value.
#[derive(Serialize)]
pub struct Named {
    pub name: String,
    /// One of `environment`, `secret` and `file`.
    pub source: &'static str,
}

/// An imported secret.
#[derive(PartialEq, Serialize)]
pub struct Login {
    pub name: String,
    /// Where the secret was imported from.
    pub source: String,
    #[serde(skip_serializing_if = "is_default")]
    pub expired: bool,
}

type Reads = BTreeMap<String, Result<Option<Item>>>;

impl Credentials {
    /// Reads the value of each credential that the plan binds. Fails if a required secret is missing.
    #[tracing::instrument(name = "credentials", level = "debug", skip_all)]
    pub fn open(context: &Context, vault: &Vault, plan: &Plan) -> Result<Credentials> {
        let profile = &plan.profile;
        let mut reads = Reads::new();
        let read = |name: &str| vault.store()?.map_or(Ok(None), |store| store.read(name));
        let traced = plan.bindings.trace(context, profile, &mut |name| match reads
            .entry(name.into())
            .or_insert_with(|| read(name))
        {
            Ok(Some(item)) if !item.value.expose().is_empty() => Stored::Found(item.value.clone()),
            Ok(_) => Stored::Missing,
            Err(failure) => Stored::Unknown(failure.notice.text.clone()),
        });

        let mut credentials = Credentials::default();
        for traced in traced {
            let credential = traced.credential;
            if let (State::Withheld, Some(reason)) = (credential.state, &credential.reason) {
                let notice = Notice::new(format!("not forwarding {}: {reason}", credential.name));
                context.warn(match plan.settings.proxy_secrets && credential.proxy.is_none() {
                    true => notice
                        .action("or give the guest the values themselves, with --no-proxy-secrets"),
                    false => notice,
                });
            }
            if traced.value.is_some() && profile.billed.contains(&credential.name) {
                let text = format!(
                    "forwarding {}, whose use is billed to its account and not to your plan",
                    credential.name
                );
                context.warn(Notice::new(text));
            }
            traced.value.into_iter().for_each(|value| credentials.add(profile, &credential, value));
            credentials.entries.push(credential);
        }
        let optional = credentials.check_missing(
            vault,
            profile,
            &reads,
            plan.record.project_root.is_some() && plan.settings.proxy_secrets,
        )?;
        // A project session is run many times a day, so it warns of missing optional secrets only on its first run.
        if plan.record.project_root.is_none() || Record::load(context, &plan.sandbox)?.is_none() {
            optional.into_iter().for_each(|notice| context.warn(notice));
        }
        for spec in &profile.secrets {
            let Some(Ok(Some(Item { provenance, .. }))) = reads.get(&spec.name) else { continue };
            let is_renewed = |file: &FileSpec| {
                file.source.secret() == Some(&spec.name)
                    && file.proxy.as_ref().is_some_and(|proxy| proxy.refresh.is_some())
            };
            expiry_notice(profile, spec, provenance)
                .filter(|_| {
                    plan.proxying == Proxying::Never || !profile.files.iter().any(is_renewed)
                })
                .into_iter()
                .for_each(|notice| context.warn(notice));
            let name = spec.name.clone();
            let expired = provenance.has_expired();
            credentials.logins.extend(provenance.from.clone().map(|source| Login {
                name,
                source,
                expired,
            }));
        }
        Ok(credentials)
    }

    fn add(&mut self, profile: &Profile, credential: &Credential, value: Value<Secret>) {
        let (source, value) = match value {
            Value::Plain(value) => ("environment", value),
            Value::Stored(value) => ("secret", value),
        };
        let name = credential.name.clone();
        match credential.delivery {
            Delivery::Env => {
                self.names.push(Named { name: name.clone(), source });
                self.variables.push((name, value));
            }
            Delivery::File => {
                let mode = profile
                    .files
                    .iter()
                    .find(|file| file.path == name)
                    .and_then(|file| file.mode());
                self.names.push(Named {
                    name: credential.secret.clone().unwrap_or_default(),
                    source: "file",
                });
                self.files.push(SecretFile {
                    guest_path: profile.guest_path(&name),
                    mode: mode.unwrap_or(0o600),
                    content: value,
                });
            }
            Delivery::Nowhere => {}
        }
    }

    /// Fails, naming each required secret that has no value. Otherwise returns a notice of the optional
    /// secrets that have none.
    fn check_missing(
        &self,
        vault: &Vault,
        profile: &Profile,
        reads: &Reads,
        offers_login: bool,
    ) -> Result<Option<Notice>> {
        let wanted = |spec: &&SecretSpec| {
            let lacks = |c: &Credential| {
                c.secret.as_ref() == Some(&spec.name)
                    && matches!(c.state, State::Unresolved | State::Unknown)
            };
            self.entries.iter().any(lacks)
        };
        let (required, mut optional): (Vec<_>, Vec<_>) =
            profile.secrets.iter().filter(wanted).partition(|spec| spec.is_required());
        // A project session offers `brig login` in place of an import.
        optional.retain(|spec| {
            !offers_login || profile.replaced_by_login().all(|name| name != spec.name)
        });
        let list = |heading: &str, specs: &[&SecretSpec]| {
            let heading = Notice::new(format!("{} {heading}", profile.name));
            specs.iter().fold(heading, |notice, spec| {
                describe_missing(notice, profile, spec, reads.get(&spec.name))
            })
        };
        let has_no_store = || matches!(vault.store(), Ok(None));
        if !required.is_empty() {
            let failure = Failure::from(list("cannot run without these secrets:", &required))
                .with_kind(Kind::Secret);
            return Err(if has_no_store() {
                failure.note("this host has no secret store").action(FILE_STORE_HINT)
            } else {
                failure
            });
        }
        Ok((!optional.is_empty() && !has_no_store())
            .then(|| list("runs without these optional secrets:", &optional)))
    }

    /// Replaces each proxied value with its placeholder, and adds its grant. This is a separate step because
    /// it may refresh a login, which `brig info` must not do.
    pub fn substitute(&mut self, context: &Context, vault: &Vault, profile: &Profile) {
        for credential in &self.entries {
            let Some(proxy) = credential.proxy.clone() else { continue };
            let is_file = credential.delivery == Delivery::File;
            let path = profile.guest_path(&credential.name);
            let name = credential.label();
            let placeholder = placeholder(credential);
            let held = match is_file {
                true => self
                    .files
                    .iter_mut()
                    .find(|file| file.guest_path == path)
                    .map(|file| &mut file.content),
                false => self
                    .variables
                    .iter_mut()
                    .find(|(variable, _)| variable == name)
                    .map(|(_, value)| value),
            };
            let Some(held) = held else { continue };
            let real = std::mem::replace(held, Secret::new(placeholder.as_str()));
            if proxy.refresh.is_none() {
                self.grants.push(Grant {
                    placeholder,
                    value: Secret::new(real.expose().trim_ascii()),
                    refresh: None,
                    proxy,
                });
                continue;
            }
            let mut login = imported::Login { secret: name.into(), placeholder, proxy, due: 0 };
            if let Some((shown, grant)) = login.open(context, vault, &real) {
                *held = shown;
                self.grants.push(grant);
                self.renewed.push(login);
            } else {
                context.warn(Notice::new(format!(
                    "not forwarding {name}: it is not a login that can be proxied"
                )));
                self.files.retain(|file| file.guest_path != path);
            }
        }
    }

    /// Fails for a variable that no guest can be given. This is a separate step so that `brig info` can still
    /// show such a variable.
    pub fn check_deliverable(&self) -> Result<()> {
        for (named, (name, value)) in self.names.iter().zip(&self.variables) {
            if named.source == "secret" && is_structural(name) {
                let failure = Failure::general(format!(
                    "{name} cannot come from the secret store: a runtime must see it"
                ));
                return Err(failure.action("bind it to a value or an env. ref"));
            } else if value.expose().contains(&0) {
                let failure = Failure::general(format!(
                    "the value of {name} has a NUL byte, which no variable can hold"
                ));
                return Err(failure.action("deliver it through `files`"));
            }
        }
        Ok(())
    }
}

/// The text that the guest holds in place of this credential's value.
pub fn placeholder(credential: &Credential) -> String {
    format!("{PLACEHOLDER_PREFIX}{}", credential.label())
}

fn describe_missing(
    notice: Notice,
    profile: &Profile,
    spec: &SecretSpec,
    read: Option<&Result<Option<Item>>>,
) -> Notice {
    let name = &spec.name;
    let notice = match read {
        Some(Err(failure)) => {
            let mut notice = notice.missing(format!("{name}: {}", failure.notice.text));
            notice.hints.extend(failure.notice.hints.iter().take(1).cloned());
            return notice;
        }
        Some(Ok(Some(_))) => {
            notice.missing(format!("{name} is empty")).action(format!("brig secret update {name}"))
        }
        _ if spec.sources().is_empty() => {
            notice.missing(name).action(format!("brig secret create {name}"))
        }
        _ => notice.missing(name).action(format!("brig secret import {}", profile.catalog_name())),
    };
    spec.hint().into_iter().fold(notice, Notice::note)
}

/// The warning for an expired secret. The value is still delivered: the agent may be able to
/// refresh it.
fn expiry_notice(profile: &Profile, spec: &SecretSpec, provenance: &Provenance) -> Option<Notice> {
    let expired = provenance.expires.filter(|_| provenance.has_expired())?;
    let age = match Timestamp::now().duration_since(expired).as_mins() {
        ..1 => "moments".to_owned(),
        minutes @ ..60 => format!("{minutes}m"),
        minutes @ ..1440 => format!("{}h", minutes / 60),
        minutes => format!("{}d", minutes / 1440),
    };
    let command = if provenance.from.as_deref() == Some("command") {
        " --from-command '<command>'"
    } else {
        ""
    };
    let notice = Notice::new(format!("the secret {} expired {age} ago", spec.name));
    Some(notice.action(format!(
        "renew it on the host, then: brig secret import {} {}{command}",
        profile.catalog_name(),
        spec.name
    )))
}
