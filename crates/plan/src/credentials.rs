//! Works out where each of a profile's credentials comes from.
//!
//! `plan` and `run` both call [`Bindings::trace`]. `plan` asks the store only whether a secret is there, and `run` asks
//! for its value.

use std::os::unix::ffi::OsStrExt;

use brig_accounts::Accounts;
use brig_base::json::is_default;
use brig_base::secret::Secret;
use brig_base::{Context, Notice, Result, tokens, words};
use brig_config::profile::{Binding, Profile, Proxy, Proxying, ValueRef};
use serde::Serialize;

words!(Delivery { Env = "env", File = "file", Nowhere = "none" });
words!(Origin { Environment = "environment", Secret = "secret" });
words!(State { Resolved = "resolved", Unresolved = "unresolved", Withheld = "withheld", Unknown = "unknown" });

/// One credential as a plan shows it: where it comes from, and how it reaches the guest. It holds no value.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Credential {
    /// The name of the variable, the path of the file, or the name of a secret that nothing delivers.
    pub name: String,
    pub delivery: Delivery,
    #[serde(skip_serializing_if = "is_default")]
    pub source: Option<Origin>,
    /// The name of the secret in the store that was looked up for it.
    #[serde(skip_serializing_if = "is_default")]
    pub secret: Option<String>,
    pub required: bool,
    pub state: State,
    /// Why the credential is not resolved, or is withheld.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    /// The proxy's rule for the credential. It is present when the guest gets a placeholder.
    #[serde(skip_serializing_if = "is_default")]
    pub proxy: Option<Proxy>,
}

/// The store's answer about one name.
#[derive(Clone)]
pub enum Stored<V> {
    Found(V),
    Missing,
    /// The store did not answer, for this reason.
    Unknown(String),
}

/// A credential's value: one from a variable or the profile, or what the store returned.
pub enum Value<V> {
    Plain(Secret),
    Stored(V),
}

/// A credential with its value, which is `None` if it was not found or is withheld.
pub struct Traced<V> {
    pub credential: Credential,
    pub value: Option<Value<V>>,
}

/// A profile's variable bindings as `BRIG_FORWARD_ENV` changes them, and the checks that can withhold a value.
#[derive(Clone, Debug)]
pub struct Bindings {
    pub(crate) env: Vec<Binding>,
    /// Whether `BRIG_ALLOW_DENIED` lets variables on the agent's denylist through.
    pub allow_denied: bool,
    pub(crate) allow_refs: bool,
    /// A variable that the guest does not get, with the reason.
    pub(crate) withheld: Option<(&'static str, &'static str)>,
    proxying: Proxying,
}

impl Bindings {
    pub fn new(context: &Context, profile: &Profile, proxying: Proxying) -> Result<Bindings> {
        let mut env = profile.env.clone();
        let forward = context
            .setting(&profile.name, "FORWARD_ENV")
            .filter(|list| !list.value.trim().is_empty());
        if let Some(forward) = forward {
            let replaced =
                env.extract_if(.., |binding| matches!(binding.single, Some(ValueRef::Env(_))));
            let is_lost = |binding: &Binding| {
                let is_set = matches!(&binding.single, Some(ValueRef::Env(name)) if context.raw(name).is_some());
                is_set && forward.value.split_whitespace().all(|name| name != binding.name)
            };
            let lost =
                Vec::from_iter(replaced.filter(is_lost).map(|binding| binding.name)).join(" ");
            if !lost.is_empty() {
                let notice = Notice::new(format!(
                    "{} takes the place of the profile's {lost}",
                    forward.name
                ));
                context.warn(
                    notice.action("list that there too, or add a variable with --env instead"),
                );
            }
            let kept = env.len();
            for name in forward.value.split_whitespace() {
                match env.iter().position(|binding| binding.name == name) {
                    None => env.push(Binding::forwarding(name)),
                    Some(index) if index >= kept || env[index].refs.contains(&ValueRef::Env(name.into())) => {}
                    Some(_) => context.warn(Notice::new(format!(
                        "{} names {name}, which the profile {} binds from another source; the profile wins",
                        forward.name, profile.name
                    ))),
                }
            }
        }
        let allow_denied = context.switch(&profile.name, "ALLOW_DENIED", false)?;
        Ok(Bindings {
            env,
            allow_denied,
            withheld: None,
            proxying,
            allow_refs: context.switch(&profile.name, "ALLOW_REFS", false)?,
        })
    }

    /// Whether the profile itself sees to `variable` for `host`: by another source than the user's variable of that name,
    /// or by a proxy rule that names the host.
    pub(crate) fn takes_to(&self, profile: &Profile, variable: &str, host: &str) -> bool {
        let names_host = profile
            .proxy_of(variable)
            .is_some_and(|proxy| proxy.hosts.iter().any(|own| own == host));
        self.env
            .iter()
            .any(|binding| binding.name == variable && (names_host || !forwards_itself(binding)))
    }

    /// Drops the bindings that forward a variable which `accounts` gives in another form, or must keep from the guest.
    pub(crate) fn stop_forwarding(&mut self, accounts: &Accounts) {
        self.env
            .retain(|binding| !forwards_itself(binding) || !accounts.takes_variable(&binding.name));
    }

    /// Whether a credential with this proxy rule is proxied, so that the guest never gets its value.
    pub(crate) fn is_proxied(&self, rule: Option<&Proxy>) -> bool {
        self.proxying == Proxying::Always || self.proxying == Proxying::WithRule && rule.is_some()
    }

    /// The name of the host's variable that a credential takes its value from, if it comes from one.
    pub fn variable_of<'a>(
        &'a self,
        context: &Context,
        credential: &Credential,
    ) -> Option<&'a str> {
        let binding = self
            .env
            .iter()
            .find(|binding| binding.name == credential.name && binding.value.is_none())?;
        binding.chain().filter(|_| credential.source == Some(Origin::Environment)).find_map(
            |link| match link {
                ValueRef::Env(name) => context.raw(name).map(|_| &**name),
                ValueRef::Secret(_) => None,
            },
        )
    }

    /// Looks up each of the profile's credentials: its variables in binding order, then its files, then the required
    /// secrets that nothing delivers. `store` is asked only for the names that matter.
    pub fn trace<V>(
        &self,
        context: &Context,
        profile: &Profile,
        store: &mut dyn FnMut(&str) -> Stored<V>,
    ) -> Vec<Traced<V>> {
        let mut walk = |name: &str, delivery: Delivery, chain: &[&ValueRef]| {
            self.walk(context, profile, name, delivery, chain, store)
        };
        let mut traced = Vec::new();
        for binding in &self.env {
            let mut variable =
                walk(&binding.name, Delivery::Env, &binding.chain().collect::<Vec<_>>());
            if let Some(literal) = &binding.value {
                variable.settle(Origin::Environment, Value::Plain(Secret::new(literal.as_str())));
            }
            if variable.value.is_some()
                && profile.deny.contains(&binding.name)
                && !self.allow_denied
            {
                variable.withhold("it is on the agent's denylist, as it would be billed; BRIG_ALLOW_DENIED=1 forwards it");
            }
            if let Some((_, why)) =
                self.withheld.filter(|(name, _)| *name == binding.name && variable.value.is_some())
            {
                variable.withhold(why);
            }
            let proxy = profile.proxy_of(&binding.name);
            let is_plain = binding.value.is_some()
                || matches!(&variable.value, Some(Value::Plain(value)) if is_plain_setting(&binding.name, value));
            if self.is_proxied(proxy) && (proxy.is_some() || !is_plain) {
                variable.send_through(proxy);
            } else {
                variable.send_directly(proxy);
            }
            traced.push(variable);
        }
        for spec in &profile.files {
            let mut file = walk(&spec.path, Delivery::File, &[&spec.source]);
            if self.is_proxied(spec.proxy.as_ref()) {
                file.send_through(spec.proxy.as_ref());
            } else {
                file.send_directly(spec.proxy.as_ref());
            }
            traced.push(file);
        }
        for spec in profile.secrets.iter().filter(|spec| spec.is_required()) {
            let reads = |t: &Traced<V>| {
                t.credential.secret.as_ref() == Some(&spec.name)
                    && t.credential.source != Some(Origin::Environment)
            };
            if !traced.iter().any(reads) {
                traced.push(walk(
                    &spec.name,
                    Delivery::Nowhere,
                    &[&ValueRef::Secret(spec.name.clone())],
                ));
            }
        }
        traced
    }

    fn walk<V>(
        &self,
        context: &Context,
        profile: &Profile,
        name: &str,
        delivery: Delivery,
        chain: &[&ValueRef],
        store: &mut dyn FnMut(&str) -> Stored<V>,
    ) -> Traced<V> {
        let name = name.to_owned();
        let state = State::Unresolved;
        let credential = Credential {
            name,
            delivery,
            source: None,
            secret: None,
            required: false,
            state,
            reason: None,
            proxy: None,
        };
        let mut traced = Traced { credential, value: None };
        let mut reasons = Vec::new();
        for link in chain {
            match link {
                ValueRef::Env(variable) => {
                    let Some(value) = context.raw(variable) else {
                        reasons.push(format!("{variable} is not set"));
                        continue;
                    };
                    (traced.credential.secret, traced.credential.required) = (None, false);
                    traced.settle(Origin::Environment, Value::Plain(Secret::new(value.as_bytes())));
                    if is_reference(value.as_bytes()) && !self.allow_refs {
                        traced.withhold("its value is an unresolved secret-manager reference; BRIG_ALLOW_REFS=1 forwards it");
                    }
                    return traced;
                }
                ValueRef::Secret(secret) => {
                    traced.credential.secret = Some(secret.clone());
                    traced.credential.required =
                        profile.secret(secret).is_some_and(|spec| spec.is_required());
                    match store(secret) {
                        Stored::Found(value) => {
                            traced.settle(Origin::Secret, Value::Stored(value));
                            return traced;
                        }
                        Stored::Missing => {
                            reasons.push(format!("the secret {secret} is not in the store"))
                        }
                        Stored::Unknown(cause) => {
                            traced.credential.state = State::Unknown;
                            reasons.push(cause);
                        }
                    }
                }
            }
        }
        traced.credential.reason = Some(reasons.join(", and "));
        traced
    }
}

impl<V> Traced<V> {
    fn settle(&mut self, origin: Origin, value: Value<V>) {
        let credential = &mut self.credential;
        (credential.source, credential.state, credential.reason) =
            (Some(origin), State::Resolved, None);
        self.value = Some(value);
    }

    fn send_through(&mut self, proxy: Option<&Proxy>) {
        self.credential.proxy = proxy.cloned();
        if proxy.is_none() && self.value.is_some() {
            self.withhold("secrets are proxied, and the profile names no hosts for it; give it `proxy:`, or a `value:` if it is no secret");
        }
    }

    fn send_directly(&mut self, proxy: Option<&Proxy>) {
        if proxy.is_some_and(|proxy| proxy.allow.is_some()) && self.value.is_some() {
            self.withhold("its `allow` holds only under --proxy-secrets");
        }
    }

    fn withhold(&mut self, reason: &str) {
        (self.credential.state, self.credential.reason) = (State::Withheld, Some(reason.into()));
        self.value = None;
    }
}

/// Whether a binding first looks at the user's variable of its own name.
fn forwards_itself(binding: &Binding) -> bool {
    matches!(binding.chain().next(), Some(ValueRef::Env(name)) if *name == binding.name)
}

/// Whether a variable is surely no secret, so that it is neither withheld nor masked.
pub fn is_plain_setting(name: &str, value: &Secret) -> bool {
    str::from_utf8(value.expose()).is_ok_and(|value| tokens::is_plain_setting(name, value))
}

/// Whether a value is a reference such as `op://vault/item`, left in the shell by a secret manager
/// that did not run.
fn is_reference(value: &[u8]) -> bool {
    let Some(end) = value.windows(3).position(|window| window == b"://") else { return false };
    let scheme = &value[..end];
    let web = scheme.eq_ignore_ascii_case(b"http") || scheme.eq_ignore_ascii_case(b"https");
    !web && !scheme.is_empty() && !scheme.iter().any(|byte| matches!(byte, b' ' | b'\t'))
}

impl Credential {
    /// The name to show for the credential: a variable's own name, or the name of a file's secret.
    pub fn label(&self) -> &str {
        self.secret.as_ref().filter(|_| self.delivery == Delivery::File).unwrap_or(&self.name)
    }
}

/// Whether a variable is one that a runtime needs to see, so that it cannot be kept secret from the runtime.
pub fn is_structural(variable: &str) -> bool {
    matches!(variable, "HOME" | "PATH" | "TMPDIR") || variable.starts_with("XDG_")
}
