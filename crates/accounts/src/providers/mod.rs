//! Finds the providers that an agent would talk to on the host, by its profile's `providers`.

mod cloud;
mod keys;
mod settings;
#[cfg(test)]
mod tests;

use brig_base::failure::Kind;
use brig_base::{Context, Failure, Result, tokens};
use brig_config::profile::{Profile, Provider, Providers};
use brig_egress::Origin;
use brig_protocol::PLACEHOLDER_PREFIX;
use serde_json::{Value, json};
use url::Url;

use self::settings::{ENV, Keys, Settings};
use crate::{Accounts, Consent, GuestFile, Handled, Server, reading};

/// The keys under which agents have what they add to each request.
const SENT: [&str; 4] = ["headers", "http_headers", "query_params", "queryParams"];

/// What a plan says of how its agent's providers are to be found.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub profile: &'a Profile,
    /// Whether the sandbox is a project session's. Any other gets only a provider that the user has chosen in place of
    /// the agent's own, and keeps the denylist.
    pub is_project_session: bool,
    /// What `BRIG_ALLOW_DENIED` says, if it is set.
    pub allow_denied: Option<bool>,
    /// Whether the profile's own bindings take this variable to this host.
    pub is_bound: &'a dyn Fn(&str, &str) -> bool,
    pub consent: Consent<'a>,
}

/// What has been found so far.
#[derive(Clone, Default)]
struct Found {
    accounts: Accounts,
    /// What the guest gets, in the shape of the settings' tree.
    guest: Value,
    /// The values that are dealt with, each with whether the guest must not get it.
    handled: Vec<(Keys, bool)>,
}

/// Finds what one provider needs.
struct Finder<'a> {
    context: &'a Context,
    terms: Terms<'a>,
    settings: &'a Settings<'a>,
    provider: &'a Provider,
    server: Server,
    /// The base URL, and then the further ones.
    urls: Vec<Url>,
    /// Whether the user has a key for the provider, even if it is withheld.
    has_key: bool,
    found: Found,
}

pub fn find(context: &Context, terms: Terms<'_>) -> Accounts {
    let providers = &terms.profile.providers;
    if providers.list.is_empty() {
        return Accounts::default();
    }
    let mut settings = Settings::read(context, providers, false);
    let doubted = settings.doubted.pop();
    let mut accounts = find_in(context, terms, settings);
    // A file that a guest could have written chooses nothing. If it would, the agent must not go elsewhere in silence.
    let chosen = |accounts: &Accounts| {
        Vec::from_iter(
            accounts.servers.iter().filter(|own| own.is_chosen).map(|own| own.url.clone()),
        )
    };
    if let Some(path) = doubted
        && chosen(&find_in(context, terms, Settings::read(context, providers, true)))
            != chosen(&accounts)
    {
        let failure =
            Failure::general(format!("a sandbox could have written {}", context.abbreviate(&path)));
        let failure = failure.action(
            "check it, and keep it outside what a sandbox can write, or `touch` it once none can",
        );
        accounts.refused = Some(refusal(terms.profile, "a provider of its settings", failure));
    }
    accounts
}

fn find_in(context: &Context, terms: Terms<'_>, mut settings: Settings<'_>) -> Accounts {
    let providers = &terms.profile.providers;
    let chosen =
        settings.first(&providers.chosen).and_then(|id| Some(id.split('/').next()?.to_owned()));
    settings.tree["chosen"] = json!(chosen);
    let mut found = Found::default();
    let mut failures = Vec::new();
    let mut served = Vec::new();
    for provider in &providers.list {
        let mut ids = Vec::from_iter(
            provider.each.iter().flat_map(|path| settings.entries(path)).map(|(id, _)| id.clone()),
        );
        ids.extend(provider.each.is_empty().then(String::new));
        for id in ids {
            settings.tree["id"] = json!(id);
            let is_chosen = chosen.as_ref().is_none_or(|chosen| *chosen == id);
            let applies = provider.when.is_empty() || settings.first(&provider.when).is_some();
            if served.contains(&id) || !applies || !is_chosen && !terms.is_project_session {
                continue;
            }
            served.push(id);
            let name = settings.expand(&provider.name).pop().unwrap_or_default();
            let added = cloud::set_region(context, &mut settings, provider).and_then(|()| {
                Finder::add(context, terms, &settings, provider, &name, is_chosen, &found)
            });
            match added {
                Ok(more) => found = more.unwrap_or(found),
                // An ordinary ref has never had the logins of the agent's own providers.
                Err(_)
                    if !terms.is_project_session
                        && !provider.each.is_empty()
                        && settings.first(&provider.url).is_none() => {}
                Err(failure) => failures.push((is_chosen, name, failure)),
            }
        }
    }
    if let Some(id) = chosen.as_ref().filter(|id| terms.is_project_session && !served.contains(id))
    {
        failures.push((
            true,
            id.clone(),
            Failure::general(
                "brig does not know it; give it a base URL and a key in the agent's settings",
            ),
        ));
    }
    if !found.accounts.servers.is_empty() {
        providers.copy.iter().for_each(|path| found.copy(&settings, path));
        failures.extend(found.check().err().map(|failure| (true, "its provider".into(), failure)));
    }
    let mut accounts = found.into_accounts(context, &settings, providers);
    for (is_chosen, name, failure) in failures {
        // An agent that has several providers, and names none to start with, can start with another.
        let has_another =
            !providers.chosen.is_empty() && chosen.is_none() && !accounts.servers.is_empty();
        match is_chosen && !has_another {
            true => {
                accounts.refused = accounts.refused.or(Some(refusal(terms.profile, &name, failure)))
            }
            false => {
                accounts.left_out.push(format!("the provider {name}: {}", failure.notice.text))
            }
        }
    }
    accounts.left_out.extend(settings.unread);
    accounts
}

/// The failure for an agent that would talk to another provider than on the host.
pub fn refusal(profile: &Profile, provider: &str, mut failure: Failure) -> Failure {
    let agent = profile.catalog_name();
    failure.notice.text =
        format!("{agent} uses {provider} here, and cannot in a sandbox: {}", failure.notice.text);
    failure
        .with_kind(Kind::Unenforceable)
        .action("BRIG_HOST_PROVIDER=0 starts it without this machine's provider")
}

impl<'a> Finder<'a> {
    /// Returns `found` with the provider added, or `None` if the sandbox has no use for it.
    fn add(
        context: &'a Context,
        terms: Terms<'a>,
        settings: &'a Settings<'a>,
        provider: &'a Provider,
        name: &str,
        starts_with_it: bool,
        found: &Found,
    ) -> Result<Option<Found>> {
        if let Some(why) = &provider.refuse {
            return Err(Failure::general(why));
        }
        let default = settings
            .first(provider.default_url.as_slice())
            .map(|text| parse_url(&text))
            .transpose()?;
        let url = settings
            .first(&provider.url)
            .map(|text| parse_url(&text))
            .transpose()?
            .or(default.clone());
        let Some(url) = url else {
            let has_key = provider.keys.iter().any(|path| settings.text_at(path).is_some());
            return match has_key || provider.each.is_empty() {
                true => Err(Failure::general(
                    "it has no base URL that brig knows; give it one in the agent's settings",
                )),
                false => Ok(None),
            };
        };
        let is_chosen = default.is_none_or(|default| default.origin() != url.origin());
        if !is_chosen && !terms.is_project_session {
            return Ok(None);
        }
        let further = provider.also.iter().flat_map(|template| settings.expand(template));
        let urls = [Ok(url.clone())]
            .into_iter()
            .chain(further.map(|text| parse_url(&text)))
            .collect::<Result<_>>()?;
        let server = Server { name: name.into(), url, credentials: Vec::new(), is_chosen };
        let mut finder = Finder {
            context,
            terms,
            settings,
            provider,
            server,
            urls,
            has_key: false,
            found: found.clone(),
        };
        provider.copy.iter().for_each(|path| finder.found.copy(settings, path));
        provider
            .omit
            .iter()
            .filter_map(|path| settings.keys(path))
            .for_each(|keys| finder.found.withhold(keys));
        finder.add_credentials()?;
        let Finder { mut found, server, has_key, .. } = finder;
        found.check()?;
        let takes_login = !has_key && settings.first(&provider.login_of).is_some();
        found.accounts.needs_no_login |= starts_with_it && !takes_login;
        if !server.credentials.is_empty() {
            provider.set.iter().for_each(|(path, value)| {
                found.set(&settings.keys(path).unwrap_or_default(), value.clone())
            });
        }
        // Of an agent's many built-in providers, only those count that the user has set up.
        let is_used = is_chosen || has_key || provider.each.is_empty();
        found.accounts.servers.extend(is_used.then_some(server));
        Ok(Some(found))
    }
}

fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| Origin::of_url(url).is_some());
    let url = url.ok_or_else(|| {
        Failure::general("its base URL does not begin with http:// or https:// and a host")
    })?;
    match url.authority().contains('@') || tokens::find(text.as_bytes()).is_some() {
        true => Err(Failure::general("its base URL holds a credential")
            .action("give that as a key or a header")),
        false => Ok(url),
    }
}

/// The first key at or below `key` whose value is a secret. Any name may stand for one in what `is_sent` with a request.
fn holder_of_secret<'a>(key: &'a str, value: &'a Value, is_sent: bool) -> Option<&'a str> {
    let is_secret = |line: &str| {
        !line.contains(PLACEHOLDER_PREFIX)
            && (is_sent && tokens::may_be_secret(key, line)
                || tokens::find(format!("{key}: {line}").as_bytes()).is_some())
    };
    match value {
        Value::String(text) => text.lines().any(is_secret).then_some(key),
        Value::Array(items) => items.iter().find_map(|item| holder_of_secret(key, item, is_sent)),
        Value::Object(fields) => fields
            .iter()
            .find_map(|(name, field)| holder_of_secret(name, field, SENT.contains(&key))),
        _ => None,
    }
}

impl Found {
    fn set(&mut self, keys: &[String], value: Value) {
        let nested = keys.iter().rfold(value, |value, key| json!({key: value}));
        reading::merge(&mut self.guest, nested);
    }

    /// Gives the guest the values at a path, but for those that it has been given something else for.
    fn copy(&mut self, settings: &Settings<'_>, path: &str) {
        for (keys, value) in settings.find(path) {
            if self.handled.iter().all(|(old, _)| *old != keys) {
                let mut value = value.clone();
                reading::each_string("", &mut value, &mut |_, text| *text = settings.resolve(text));
                self.set(&keys, value);
                self.handled.push((keys, false));
            }
        }
    }

    /// Keeps the value at `keys` from the guest.
    fn withhold(&mut self, keys: Keys) {
        reading::remove(&mut self.guest, &keys);
        self.handled.push((keys, true));
    }

    /// Fails if the guest would get a token, at a key that the profile does not know to hold one.
    fn check(&self) -> Result<()> {
        holder_of_secret("", &self.guest, false).map_or(Ok(()), |key| {
            Err(Failure::general(format!("its setting {key} holds a token, which only a key or the provider's own headers may")))
        })
    }

    fn into_accounts(
        self,
        context: &Context,
        settings: &Settings<'_>,
        providers: &Providers,
    ) -> Accounts {
        let Found { mut accounts, guest, handled } = self;
        for (name, value) in guest[ENV].as_object().into_iter().flatten() {
            accounts.variables.insert(
                name.clone(),
                value.as_str().map_or_else(|| value.to_string(), String::from),
            );
        }
        for file in &providers.files {
            if let (Some(to), Some(keys)) = (&file.to, guest.get(&file.name)) {
                accounts.files.insert(to.clone(), GuestFile::Settings(keys.clone()));
            }
        }
        let of_variables = providers.variables.as_ref().and_then(|path| settings.keys(path));
        for (keys, is_withheld) in handled {
            accounts
                .withheld
                .extend(keys.get(1).filter(|_| is_withheld && keys[0] == ENV).cloned());
            // A variable may have come from a settings file.
            let keys = match &of_variables {
                Some(start) if keys[0] == ENV => [start, &keys[1..]].concat(),
                _ => keys,
            };
            let files = settings.files.get(&keys[0]).cloned().unwrap_or_default();
            accounts.handled.push(Handled { files, keys: keys[1..].into(), is_withheld });
        }
        let named = providers.certificates.iter().filter_map(|path| settings.text_at(path));
        let files = named.map(|(_, path)| context.cwd.join(context.expand_home(&path)));
        accounts.ca_files.extend(files.filter(|path| !reading::is_guests(context, path)));
        accounts
    }
}
