//! A provider's keys, helper and headers. The guest gets a placeholder in the place of each.

use std::time::Duration;

use brig_base::{Failure, Notice, Result, tokens};
use brig_protocol::account::{Account, Issued, Rule, Usage};
use serde_json::{Value, json};

use super::Finder;
use super::settings::{ENV, Keys};
use crate::sources::LIFETIME;
use crate::{Credential, Question, Source, origin, placeholder};

/// The headers in which providers take a key.
const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "api-key", "x-goog-api-key"];

/// Where a credential's value comes from.
pub(super) enum Secret {
    Known(String),
    From(Source),
}

impl Finder<'_> {
    pub(super) fn add_credentials(&mut self) -> Result<()> {
        let Finder { settings, provider, .. } = *self;
        for (keys, text) in provider.keys.iter().filter_map(|path| settings.text_at(path)) {
            self.has_key = true;
            if self.may_use(&keys) {
                let placeholder = self.add_key(&name_of(&keys), self.secret_at(&keys, text));
                self.put(keys, placeholder.into());
            } else if keys[0] != ENV || !self.is_bound(&keys[1]) {
                self.found.withhold(keys);
            }
        }
        self.set_aws_region();
        self.add_helper();
        self.add_headers();
        if !self.has_key {
            self.add_cloud()?;
            self.add_fallback();
        }
        if let Some(host) =
            settings.first(&provider.login_of).filter(|_| !self.has_key && self.server.is_chosen)
        {
            self.grant("your login", Usage::GatewayTo(host), None);
        }
        match provider.without_key.as_ref().filter(|_| !self.has_key) {
            Some(why) if self.server.is_chosen => Err(Failure::general(why)),
            why => {
                self.found
                    .accounts
                    .left_out
                    .extend(why.map(|why| format!("the provider {}: {why}", self.server.name)));
                Ok(())
            }
        }
    }

    fn is_bound(&self, variable: &str) -> bool {
        (self.terms.is_bound)(variable, self.server.url.host_str().unwrap_or_default())
    }

    /// Whether the key at `keys` is for this code to proxy, and the user lets it.
    fn may_use(&mut self, keys: &[String]) -> bool {
        let [ENV, variable] = Vec::from_iter(keys.iter().map(String::as_str))[..] else {
            return true;
        };
        let Finder { terms, provider, .. } = *self;
        let is_listed = |list: &[String]| list.iter().any(|own| own == variable);
        let is_denied = is_listed(&terms.profile.deny);
        let is_billed = !self.server.is_chosen
            && (is_denied || provider.billed || is_listed(&terms.profile.billed));
        let accounts = &mut self.found.accounts;
        if (terms.is_bound)(variable, self.server.url.host_str().unwrap_or_default()) {
            return false;
        } else if is_denied && !terms.is_project_session && terms.allow_denied != Some(true) {
            let notice = Notice::new(format!(
                "not forwarding {variable} to {}: it is on the agent's denylist",
                self.server.url.authority()
            ));
            accounts.warnings.push(
                notice.action(
                    "BRIG_ALLOW_DENIED=1 forwards it, and a project session does by itself",
                ),
            );
            return false;
        } else if !is_billed {
            return true;
        }
        let key = format!("bill {variable} for {}", terms.profile.catalog_name());
        terms.allow_denied.or_else(|| (terms.consent)(&key)).unwrap_or_else(|| {
            let unasked = Notice::new(format!("the agent gets {variable} as it would outside, and its use is billed to that key"));
            accounts.questions.push(Question {
                key,
                text: format!("{variable} is set. Let the agent use it? That is billed to the key, and not to a plan."),
                unasked: unasked.action("BRIG_ALLOW_DENIED=0 keeps it out"),
            });
            true
        })
    }

    fn secret_at(&self, keys: &[String], text: String) -> Secret {
        match self.settings.command_at(keys) {
            Some(script) => Secret::From(Source::script(script, LIFETIME)),
            None => Secret::Known(text),
        }
    }

    /// Gives the guest `value` in place of the secret at `keys`.
    pub(super) fn put(&mut self, keys: Keys, value: Value) {
        self.found.withhold(keys.clone());
        self.found.set(&keys, value);
    }

    fn add_key(&mut self, name: &str, secret: Secret) -> String {
        self.has_key = true;
        self.grant(
            name,
            Usage::InPlace { headers: KEY_HEADERS.map(String::from).into() },
            Some(secret),
        )
    }

    /// Adds a credential for the provider's URLs, and returns its placeholder.
    pub(super) fn grant(&mut self, name: &str, usage: Usage, secret: Option<Secret>) -> String {
        let rules = self.urls.iter().flat_map(|url| {
            let below = url.path().trim_end_matches('/');
            self.provider.allow.iter().map(move |rule| Rule {
                methods: rule.methods(),
                path: format!("{below}{}", rule.path),
            })
        });
        let mut allow: Vec<Rule> = Vec::new();
        rules.for_each(|rule| allow.extend((!allow.contains(&rule)).then_some(rule)));
        let (value, source) = match secret {
            Some(Secret::Known(text)) => (Some(Issued::lasting(text)), None),
            Some(Secret::From(source)) => (None, Some(source)),
            None => (None, None),
        };
        let origins = self.urls.iter().filter_map(origin).collect();
        let account = Account {
            placeholder: placeholder(name),
            origins,
            usage,
            allow,
            deny: Vec::new(),
            value,
        };
        self.found.accounts.credentials.push(Credential { account, source });
        self.server.credentials.push(name.into());
        placeholder(name)
    }

    /// Takes the user's helper to the host. The guest's own prints the placeholder, so the agent behaves as it did.
    fn add_helper(&mut self) {
        let settings = self.settings;
        let Some(helper) = &self.provider.helper else { return };
        let Some((keys, command)) = settings.text_at(&helper.command) else { return };
        let milliseconds =
            helper.lifetime.as_ref().and_then(|path| settings.text_at(path)?.1.parse().ok());
        let lifetime =
            milliseconds.filter(|count| *count > 0).map_or(LIFETIME, Duration::from_millis);
        let source = match &helper.args {
            None => Source::script(&command, lifetime),
            Some(path) => {
                let given = settings
                    .find(path)
                    .into_iter()
                    .filter_map(|(_, list)| list.as_array())
                    .flatten();
                let arguments = given.filter_map(|word| word.as_str().map(String::from));
                Source::Command {
                    words: [command].into_iter().chain(arguments).collect(),
                    lifetime,
                }
            }
        };
        let placeholder = self.add_key(&name_of(&keys), Secret::From(source));
        match helper.args.as_ref().and_then(|path| settings.keys(path)) {
            None => self.put(keys, format!("echo {placeholder}").into()),
            Some(of_arguments) => {
                self.put(keys, "echo".into());
                self.put(of_arguments, json!([placeholder]));
            }
        }
    }

    fn add_fallback(&mut self) {
        let Finder { context, settings, provider, .. } = *self;
        let Some((fallback, to)) =
            provider.fallback.as_ref().and_then(|own| Some((own, settings.keys(&own.to)?)))
        else {
            return;
        };
        let given = fallback
            .from
            .iter()
            .find_map(|path| settings.text_at(path))
            .map(|(_, text)| Secret::Known(text));
        let printed = || {
            context.on_path(fallback.run.first()?).next()?;
            Some(Secret::From(Source::Command { words: fallback.run.clone(), lifetime: LIFETIME }))
        };
        if let Some(secret) = given.or_else(printed) {
            let placeholder = self.add_key(&name_of(&to), secret);
            self.found.set(&to, placeholder.into());
        }
    }

    fn add_headers(&mut self) {
        let Finder { settings, provider, .. } = *self;
        for (keys, headers) in provider.headers.iter().flat_map(|path| settings.find(path)) {
            for (name, value) in headers.as_object().into_iter().flatten() {
                let keys = [&keys[..], std::slice::from_ref(name)].concat();
                let given = self.header(&keys, name, settings.text(value).unwrap_or_default());
                self.put(keys, given.into());
            }
            if let Some(text) = headers.as_str() {
                let mut given = String::new();
                for (line, end) in header_lines(text) {
                    given += &match line.split_once(':') {
                        Some((name, value)) => {
                            let keys = [&keys[..], &[name.trim().into()]].concat();
                            format!(
                                "{name}: {}{end}",
                                self.header(&keys, name.trim(), value.trim().into())
                            )
                        }
                        None => format!("{line}{end}"),
                    };
                }
                self.put(keys, given.into());
            }
        }
        for (name, variable) in
            provider.header_variables.iter().flat_map(|path| settings.entries(path))
        {
            if let Some((keys, value)) =
                variable.as_str().and_then(|own| settings.text_at(&format!("{ENV}.{own}")))
            {
                let given = self.header(&keys, name, value);
                self.put(keys, given.into());
            }
        }
    }

    /// What the guest gets for one header: its value, or a placeholder if that may be a secret.
    fn header(&mut self, keys: &[String], name: &str, value: String) -> String {
        let secret = self.secret_at(keys, value.clone());
        if value.is_empty()
            || matches!(secret, Secret::Known(_)) && !tokens::may_be_secret(name, &value)
        {
            return value;
        }
        let header = name.to_ascii_lowercase();
        self.has_key |= KEY_HEADERS.contains(&&*header);
        self.grant(&name_of(keys), Usage::InPlace { headers: vec![header] }, Some(secret))
    }
}

/// A credential's name: the keys that lead to it, less the name of their file.
fn name_of(keys: &[String]) -> String {
    keys[1..].join("-").replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-")
}

/// Splits a list of headers into each and what ends it: a line's end, a written `\n`, or a comma before another name.
fn header_lines(text: &str) -> Vec<(&str, &str)> {
    let mut lines = Vec::new();
    let mut start = 0;
    for (at, _) in text.char_indices() {
        let rest = &text[at..];
        let begins_header = |after: &str| {
            let name = after.split_once(':').map_or("", |(name, _)| name.trim());
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        let end = ["\n", "\\n"].into_iter().find(|end| rest.starts_with(end));
        if let Some(end) =
            end.or(rest.strip_prefix(',').filter(|after| begins_header(after)).map(|_| ","))
        {
            lines.push((&text[start..at], end));
            start = at + end.len();
        }
    }
    lines.push((&text[start..], ""));
    lines
}
