//! `.npmrc`, which pnpm, Yarn 1 and Bun read too.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brig_egress::Origin;
use url::Url;

use super::finder::{File, Finder, STAND_IN, fields};
use super::login::{Kind, Login, split_url};
use crate::{placeholder, reading};

/// The files, the one that wins last.
const FILES: [&str; 6] = [
    "/etc/npmrc",
    "/usr/etc/npmrc",
    "/usr/local/etc/npmrc",
    "~/.config/pnpm/rc",
    "$XDG_CONFIG_HOME/pnpm/rc",
    "~/.config/pnpm/auth.ini",
];
const PREFIXES: [&str; 2] = ["npm_config_", "pnpm_config_"];

type Keys = BTreeMap<String, String>;

fn parse(file: &File) -> Result<Keys, String> {
    let keys = reading::ini(&file.text, false)?.remove("default").unwrap_or_default();
    Ok(keys
        .into_iter()
        .map(|(key, value)| (unquoted(&key).into(), unquoted(&value).into()))
        .collect())
}

/// A value less its quotes, or else less the comment after it.
fn unquoted(text: &str) -> &str {
    let inner =
        ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    inner.unwrap_or_else(|| text.split([';', '#']).next().unwrap_or_default().trim())
}

fn is_registry(key: &str) -> bool {
    key == "registry" || key.starts_with('@') && key.ends_with(":registry")
}

pub(super) fn read(finder: &mut Finder<'_>) {
    let named = ["$NPM_CONFIG_USERCONFIG", "$npm_config_userconfig"]
        .into_iter()
        .find(|place| finder.context.raw(&place[1..]).is_some());
    let mut files = Vec::new();
    for (file, config) in finder.trees(&["~/.config/pnpm/config.yaml"]) {
        let of_scopes = fields(&config["registries"])
            .map(|(scope, url)| (format!("{scope}:registry").replace("default:", ""), url));
        let keys = of_scopes.chain([("registry".into(), &config["registry"])]);
        files.push((
            file,
            Keys::from_iter(keys.filter_map(|(key, url)| Some((key, url.as_str()?.into())))),
        ));
    }
    files.extend(finder.parsed(&[&FILES[..], &[named.unwrap_or("~/.npmrc")]].concat(), parse));

    let mut guest = Keys::new();
    for (file, keys) in &files {
        for (key, value) in keys {
            let value = finder.expand(value, &mut Vec::new());
            if is_registry(key) {
                guest.insert(key.clone(), finder.registry(&file.shown, &value, Kind::Npm));
            } else if key == "cafile" {
                finder.trust(&value);
            }
        }
    }
    let mut of_variables = Keys::new();
    for (prefix, (name, value)) in PREFIXES
        .map(|prefix| finder.variables(prefix).into_iter().map(move |own| (prefix, own)))
        .into_iter()
        .flatten()
    {
        let key = &name[prefix.len()..];
        if is_registry(&key.to_ascii_lowercase()) {
            let given = finder.registry(&name, &value, Kind::Npm);
            finder.give(&name, given);
        } else if key.eq_ignore_ascii_case("cafile") {
            finder.trust(&value);
        } else {
            of_variables.insert(key.into(), value);
        }
    }
    files.push((
        File {
            shown: "npm's variables".into(),
            path: "/".into(),
            text: String::new(),
            is_projects: false,
        },
        of_variables,
    ));
    files.extend(finder.parsed(&[".npmrc"], parse));

    let all_keys = files.iter().flat_map(|(_, keys)| keys);
    let mut named = Vec::from_iter(finder.found.servers.iter().map(|server| server.url.clone()));
    let of_project = Vec::from_iter(
        all_keys
            .filter(|(key, _)| is_registry(key))
            .filter_map(|(_, text)| Some(split_url(text)?.0)),
    );
    let main = guest.get("registry").and_then(|text| split_url(text)).map(|(url, _)| url);
    for (file, keys) in &files {
        named.extend(of_project.iter().filter(|_| file.is_projects).cloned());
        for (place, url) in places(keys, &named, main.as_ref().filter(|_| !file.is_projects)) {
            let mut used = Vec::new();
            let Some(login) = login_at(finder, keys, &place, &mut used) else { continue };
            if finder.grant_from_variables(file, &url, Kind::Npm, &used, login) && !file.is_projects
            {
                // With a token, `npm publish` goes on to brig's refusal, and does not tell the agent to log in.
                guest.insert(
                    format!("//{}{}:_authToken", url.authority(), url.path()),
                    placeholder(STAND_IN),
                );
            }
            // npm decodes this key's value before it sends it.
            let of_password = |name: &&String| {
                keys.get(&format!("{place}_password")).is_some_and(|own| own.contains(*name))
            };
            for name in used.iter().filter(of_password) {
                finder
                    .found
                    .variables
                    .entry(name.clone())
                    .and_modify(|value| *value = STANDARD.encode(placeholder(STAND_IN)));
            }
        }
    }
    finder.write(".npmrc", guest.iter().map(|(key, value)| format!("{key}={value}\n")).collect());
}

/// The starts of the keys that have a login, such as `//host/path/:`, each with its registry. A login with no such start
/// is for the `main` registry.
fn places(keys: &Keys, named: &[Url], main: Option<&Url>) -> Vec<(String, Url)> {
    let starts = keys
        .keys()
        .filter(|key| key.starts_with("//"))
        .filter_map(|key| Some(key.rsplit_once(':')?.0));
    let with_url = |start: &str| {
        let [plain, secure] =
            ["http", "https"].map(|scheme| Url::parse(&format!("{scheme}:{start}")).ok());
        // The key has no scheme. A login goes out in the clear only to this machine, or where a registry is named so.
        let is_plain = |url: &Url| {
            let is_named = |url: &Url| named.iter().any(|own| own.origin() == url.origin());
            is_named(url)
                || Origin::of_url(url).is_some_and(|own| own.is_loopback())
                    && !secure.iter().any(is_named)
        };
        Some((format!("{start}:"), plain.filter(is_plain).or(secure.clone())?))
    };
    let of_main = main.map(|url| (String::new(), url.clone()));
    of_main
        .into_iter()
        .chain(BTreeSet::from_iter(starts).into_iter().filter_map(with_url))
        .collect()
}

fn login_at(
    finder: &Finder<'_>,
    keys: &Keys,
    place: &str,
    used: &mut Vec<String>,
) -> Option<Login> {
    let mut value = |key: &str| {
        let text = finder.expand(keys.get(&format!("{place}{key}"))?, used);
        Some(text).filter(|text| !text.is_empty() && !text.contains("${"))
    };
    if let Some(token) = value("_authToken") {
        return Some(Login::bearer(&token));
    } else if let Some(pair) = value("_auth") {
        return Some(Login::whole(format!("Basic {pair}")));
    }
    let password = STANDARD.decode(value("_password")?).ok()?;
    Some(Login::basic(&value("username")?, &String::from_utf8_lossy(&password)))
}
