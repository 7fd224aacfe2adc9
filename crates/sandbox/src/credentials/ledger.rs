//! What a running sandbox has been given, by name and never by value, so that a changed secret or
//! binding can reach it at once. Whoever changes the ledger holds the sandbox's lock.

use std::path::PathBuf;

use brig_base::Format;
use brig_base::digest::Digest;
use brig_base::secret::Secret;
use brig_base::{Context, Notice, Result, json};
use brig_config::profile::{Catalog, Profile, Proxy, Proxying};
use brig_config::reference::Ref;
use brig_plan::credentials::{Credential, Delivery, Origin, State, Value};
use brig_plan::git_scope;
use brig_plan::layers;
use brig_plan::session::Session;
use brig_runtime::Runtime;
use brig_runtime::network::Grant;
use brig_secrets::Vault;
use brig_state::record::{self, Record};
use serde::{Deserialize, Serialize};

use super::{Credentials, placeholder};
use crate::held::client::send_masks;
use crate::runtimes::RuntimeSelection;

const FORMAT: Format = Format { version: 1, advice: "delete that file" };

/// The list of the credentials that one running sandbox has been given.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    entries: Vec<Entry>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    /// The name of a variable, or a path in the guest home.
    name: String,
    is_file: bool,
    /// The secret's name in the store. `None` for a value from the environment.
    secret: Option<String>,
    /// The kind of store that held the secret. `None` where that is not known.
    store: Option<String>,
    /// A digest of the profile's binding for this credential, which shows when the profile has changed it.
    binding: Digest,
    /// What the guest holds in place of a proxied value.
    placeholder: Option<String>,
    /// False once the credential has been withdrawn. The entry stays, so that the sandbox gets the secret
    /// again if it is created anew.
    is_live: bool,
    /// When a login is next refreshed, in milliseconds since the epoch.
    due: Option<i64>,
}

/// Why a running sandbox's credentials are looked at again.
#[derive(Clone, Copy)]
pub enum Trigger<'a> {
    /// This secret was written or deleted.
    Secret(&'a str),
    /// The profile may have changed, or a secret have gone from the store by other means.
    Check,
}

/// What a refresh did to one credential.
pub struct Outcome {
    /// The variable's name or, for a file, the secret's.
    pub name: String,
    /// True if the credential was taken back, and false if it was renewed.
    pub is_withdrawn: bool,
    /// The guest was given the value itself, so a command that runs still has the old one.
    pub was_exposed: bool,
}

impl Outcome {
    /// The message that tells the user of this change in the session `reference`.
    pub fn notice(&self, reference: &Ref) -> Notice {
        let notice = Notice::new(match self.is_withdrawn {
            true => format!("{} is withdrawn from {reference}", self.name),
            false => format!("{} is renewed in {reference}", self.name),
        });
        let advice = format!(
            "it was not proxied, so what runs there keeps the old value until `brig stop {reference}`"
        );
        if self.was_exposed { notice.action(advice) } else { notice }
    }
}

/// Calls `action` with the sandbox as a [`Recipient`] if it is running, and otherwise returns the default
/// value. The caller holds the sandbox's lock.
pub fn with_recipient<T: Default>(
    context: &Context,
    vault: &Vault,
    record: &Record,
    action: impl FnOnce(&Recipient<'_>) -> Result<T>,
) -> Result<T> {
    let mut profile = Session::profile_of(context, &Catalog::load_quietly(context), record).ok();
    let selection = RuntimeSelection::make(context, profile.as_ref(), Some(record))?;
    let runtime = selection.runtime()?;
    if runtime.state(&record.sandbox)? != brig_runtime::State::Running {
        return Ok(T::default());
    }
    // A sandbox that is not proxied keeps its imported login until it restarts, since it cannot be given the
    // login of `brig login`.
    if let Some(profile) = &mut profile
        && proxying(context, record, profile) != Proxying::Never
        && let (Some(login), Ok(Some(store))) = (&profile.login, vault.store())
        && store.has(&login.secret) == Ok(true)
    {
        profile.prefer_login();
    }
    if let Some(profile) = &mut profile {
        profile.add_proxy_hosts(git_scope::TOKEN, &record.git_hosts);
        if record.project_root.is_some() && record.git_remotes.is_some() {
            git_scope::add_stored_token(profile);
        }
    }
    action(&Recipient { context, vault, runtime, record, profile: profile.as_ref() })
}

/// Which of the sandbox's credentials are proxied. If a config does not load, all count as proxied, so that
/// the guest gets no value by mistake.
fn proxying(context: &Context, record: &Record, profile: &Profile) -> Proxying {
    let asked = layers::of_record(context, profile, record)
        .map_or(Some(true), |merged| merged.asked_proxy());
    profile.proxying(asked, record.runtime == "builtin")
}

/// A running sandbox, and where its credentials come from.
pub struct Recipient<'a> {
    pub context: &'a Context,
    pub vault: &'a Vault,
    pub runtime: &'a dyn Runtime,
    pub record: &'a Record,
    /// The sandbox's profile. `None` if it does not load, and then no credential counts as bound.
    pub profile: Option<&'a Profile>,
}

impl Ledger {
    /// Reads the ledger. Returns `None` for a sandbox that an older release booted, or if the file cannot be read.
    fn load(context: &Context, sandbox: &str) -> Option<Ledger> {
        FORMAT.read(&path(context, sandbox)).ok()?
    }

    /// Empties the ledger of a sandbox that is about to boot, and so holds nothing.
    pub fn reset(context: &Context, sandbox: &str) -> Result<()> {
        Ledger { entries: Vec::new() }.save(context, sandbox)
    }

    fn save(&self, context: &Context, sandbox: &str) -> Result<()> {
        if Ledger::load(context, sandbox).as_ref() == Some(self) {
            return Ok(());
        }
        FORMAT.write(&path(context, sandbox), self)
    }

    /// The proxied logins that are due to be refreshed at `now`.
    pub fn due_logins(context: &Context, sandbox: &str, now: i64) -> Vec<String> {
        let entries = Ledger::load(context, sandbox).into_iter().flat_map(|ledger| ledger.entries);
        let is_due = |entry: &Entry| entry.is_live && entry.due.is_some_and(|due| due <= now);
        entries.filter(is_due).filter_map(|entry| entry.secret).collect()
    }

    /// Whether a change to `secret` can concern the sandbox.
    pub fn may_hold(context: &Context, sandbox: &str, secret: &str) -> bool {
        let names = |entry: &Entry| entry.secret.as_deref() == Some(secret);
        Ledger::load(context, sandbox).is_none_or(|ledger| ledger.entries.iter().any(names))
    }

    fn put(&mut self, new: Entry) {
        match self
            .entries
            .iter_mut()
            .find(|old| (&old.name, old.is_file) == (&new.name, new.is_file))
        {
            Some(old) => *old = new,
            None => self.entries.push(new),
        }
    }
}

impl Recipient<'_> {
    /// Gives the sandbox the credentials that a command has opened. Those that the command lacks are not
    /// withdrawn, since the user may have given them from another shell, with other variables or another
    /// store.
    #[tracing::instrument(name = "deliver", level = "debug", skip_all)]
    pub fn give(&self, credentials: &Credentials) -> Result<()> {
        let mut ledger = self.ledger();
        let given = self.entries_of(credentials);
        let is_kept = |old: &Entry| {
            old.is_file
                && old.is_live
                && !given.iter().any(|new| new.is_file && new.name == old.name)
        };
        // Files are sent as a whole set, and any that is left out is taken back. So none is sent if the
        // sandbox has one that this command lacks.
        let sends_files = self.profile.is_some_and(|profile| !profile.files.is_empty())
            && !ledger.entries.iter().any(is_kept);
        given.iter().for_each(|entry| ledger.put(entry.clone()));
        // The ledger is saved first, so that no credential is ever granted without being listed in it.
        ledger.save(self.context, &self.record.sandbox)?;
        self.send(credentials, &given, sends_files)
    }

    /// Takes back each credential whose secret or binding has gone, and renews the changed ones.
    pub fn refresh(&self, trigger: Trigger<'_>) -> Result<Vec<Outcome>> {
        let mut ledger = self.ledger();
        let is_stale = |entry: &&Entry| self.is_stale(entry, trigger);
        let stale: Vec<_> = ledger.entries.iter().filter(is_stale).cloned().collect();
        if stale.is_empty() {
            return Ok(Vec::new());
        }
        let sends_files = stale.iter().any(|entry| entry.is_file);
        let is_reopened =
            |entry: &Entry| stale.contains(entry) || sends_files && entry.is_file && entry.is_live;
        let reopened: Vec<_> =
            ledger.entries.iter().filter(|entry| is_reopened(entry)).cloned().collect();
        let mut credentials = Credentials::default();
        if let Some(profile) = self.profile {
            for (credential, value) in reopened.iter().filter_map(|entry| self.reopen(entry)) {
                credentials.add(profile, &credential, Value::Stored(value));
                credentials.entries.push(credential);
            }
            credentials.substitute(self.context, self.vault, profile);
        }
        let given = self.entries_of(&credentials);
        self.send(&credentials, &reopened, sends_files)?;
        reopened.into_iter().for_each(|entry| ledger.put(Entry { is_live: false, ..entry }));
        given.iter().for_each(|entry| ledger.put(entry.clone()));
        ledger.save(self.context, &self.record.sandbox)?;

        let outcome = |old: Entry| {
            let is_withdrawn = !given.iter().any(|new| new.is_live && new.name == old.name);
            let was_exposed = old.placeholder.is_none();
            let name = old.secret.filter(|_| old.is_file).unwrap_or(old.name);
            (old.is_live || !is_withdrawn || old.store.is_none()).then_some(Outcome {
                name,
                is_withdrawn,
                was_exposed,
            })
        };
        Ok(stale.into_iter().filter_map(outcome).collect())
    }

    fn is_stale(&self, entry: &Entry, trigger: Trigger<'_>) -> bool {
        let secret = entry.secret.as_deref().filter(|_| self.is_from_this_store(entry));
        let is_gone = |secret: &str| matches!(self.vault.store(), Ok(Some(store)) if store.has(secret) == Ok(false));
        match (trigger, self.profile) {
            (Trigger::Secret(changed), _) => secret == Some(changed),
            (Trigger::Check, profile) => {
                let binding = profile.map(|profile| binding(profile, &entry.name, entry.is_file));
                entry.is_live
                    && (binding.as_ref() != Some(&entry.binding) || secret.is_some_and(is_gone))
            }
        }
    }

    fn is_from_this_store(&self, entry: &Entry) -> bool {
        entry.store.is_none() || entry.store == self.store_kind()
    }

    fn store_kind(&self) -> Option<String> {
        Some(self.vault.store().ok()??.kind())
    }

    /// Reads the entry's value from the store again, if the profile still gives it to this sandbox in the same way.
    fn reopen(&self, entry: &Entry) -> Option<(Credential, Secret)> {
        let secret = entry.secret.as_ref().filter(|_| self.is_from_this_store(entry))?;
        let mut bindings = bindings_of(self.profile?);
        let mut credential = bindings.find(|bound| {
            (&bound.name, bound.delivery == Delivery::File) == (&entry.name, entry.is_file)
                && bound.secret.as_ref() == Some(secret)
        })?;
        match entry.placeholder {
            Some(_) => credential.proxy.as_ref().map(drop)?,
            None if self.is_proxied() => return None,
            None if credential.proxy.as_ref().is_some_and(|proxy| proxy.allow.is_some()) => {
                return None;
            }
            None => credential.proxy = None,
        }
        let value = self.vault.store().ok()??.read(secret).ok()??.value;
        (!value.expose().is_empty()).then_some((credential, value))
    }

    /// Whether `--proxy-secrets` keeps every value from the guest.
    fn is_proxied(&self) -> bool {
        self.profile
            .is_some_and(|profile| proxying(self.context, self.record, profile) == Proxying::Always)
    }

    /// Sends the new values, and revokes each placeholder of `replaced` that has no new value.
    fn send(&self, credentials: &Credentials, replaced: &[Entry], sends_files: bool) -> Result<()> {
        let masks = self.profile.map(|profile| credentials.masks(profile)).unwrap_or_default();
        send_masks(self.context, &self.record.sandbox, &masks);
        let placeholders = replaced.iter().filter_map(|entry| entry.placeholder.clone());
        let revoked =
            placeholders.filter(|old| credentials.grants.iter().all(|new| new.placeholder != *old));
        let revocation = |placeholder| Grant {
            placeholder,
            value: Secret::new([]),
            refresh: None,
            proxy: Proxy::default(),
        };
        let grants: Vec<_> =
            revoked.map(revocation).chain(credentials.grants.iter().cloned()).collect();
        // The grants go before the files, since a hostile guest can hold up the delivery of a file.
        if !grants.is_empty() {
            let gateway =
                self.runtime.gateway().ok_or_else(|| self.runtime.cannot("proxy secrets"))?;
            gateway.grant(&self.record.sandbox, &grants)?;
        }
        if sends_files {
            self.runtime.deliver(&self.record.sandbox, &credentials.files)
        } else {
            Ok(())
        }
    }

    fn entries_of(&self, credentials: &Credentials) -> Vec<Entry> {
        let given = credentials.entries.iter().filter(|credential| {
            credential.state == State::Resolved && credential.delivery != Delivery::Nowhere
        });
        let entry = |credential: &Credential| {
            let mut entry = Entry::of(self.profile?, credential);
            entry.store = entry.secret.as_ref().and_then(|_| self.store_kind());
            let is_own = |placeholder: &String| entry.placeholder.as_ref() == Some(placeholder);
            entry.due = credentials
                .renewed
                .iter()
                .find(|login| is_own(&login.placeholder))
                .map(|login| login.due);
            entry.is_live = entry.placeholder.is_none()
                || credentials.grants.iter().any(|grant| is_own(&grant.placeholder));
            Some(entry)
        };
        given.filter_map(entry).collect()
    }

    /// Loads the sandbox's ledger. If there is none, the sandbox is taken to hold every secret that its profile binds.
    fn ledger(&self) -> Ledger {
        let assumed = |profile| {
            bindings_of(profile).map(move |mut credential| {
                credential.proxy = credential
                    .proxy
                    .filter(|_| proxying(self.context, self.record, profile) != Proxying::Never);
                Entry::of(profile, &credential)
            })
        };
        Ledger::load(self.context, &self.record.sandbox).unwrap_or_else(|| Ledger {
            entries: self.profile.into_iter().flat_map(assumed).collect(),
        })
    }
}

impl Entry {
    fn of(profile: &Profile, credential: &Credential) -> Entry {
        let is_file = credential.delivery == Delivery::File;
        Entry {
            name: credential.name.clone(),
            is_file,
            secret: credential.secret.clone().filter(|_| credential.source == Some(Origin::Secret)),
            store: None,
            binding: binding(profile, &credential.name, is_file),
            placeholder: credential.proxy.as_ref().map(|_| placeholder(credential)),
            is_live: false,
            due: None,
        }
    }
}

/// Each way in which the profile hands out a stored secret.
fn bindings_of(profile: &Profile) -> impl Iterator<Item = Credential> {
    let credential = |name: &String, delivery, secret: &str, proxy: Option<&Proxy>| Credential {
        name: name.clone(),
        delivery,
        source: Some(Origin::Secret),
        secret: Some(secret.into()),
        required: false,
        state: State::Resolved,
        reason: None,
        proxy: proxy.cloned(),
    };
    let variables = profile.env.iter().flat_map(move |binding| {
        let secrets = binding.chain().filter_map(|link| link.secret());
        secrets.map(move |secret| {
            credential(&binding.name, Delivery::Env, secret, profile.proxy_of(&binding.name))
        })
    });
    let files = profile.files.iter().filter_map(move |file| {
        Some(credential(&file.path, Delivery::File, file.source.secret()?, file.proxy.as_ref()))
    });
    variables.chain(files)
}

fn binding(profile: &Profile, name: &String, is_file: bool) -> Digest {
    Digest::of(if is_file {
        json::compact(&profile.files.iter().find(|file| file.path == *name))
    } else {
        let bound = profile.env.iter().find(|binding| binding.name == *name);
        json::compact(&(bound, profile.proxy_of(name), profile.deny.contains(name)))
    })
}

fn path(context: &Context, sandbox: &str) -> PathBuf {
    record::directory(context, sandbox).join("credentials.json")
}
