//! Cargo's registries, and its replacements of sources.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::finder::{Finder, STAND_IN, fields};
use super::login::{Kind, Login, split_url};
use crate::sources::LIFETIME;
use crate::{Source, placeholder, reading};

/// Cargo reads this file from any directory. Its home is no place for it, since that may be the host's path.
const GUEST_FILE: &str = "/.cargo/config.toml";
const FROM_COMMAND: &str = "cargo:token-from-stdout";

fn variable(registry: &str, key: &str) -> String {
    format!("CARGO_REGISTRIES_{}_{key}", registry.to_ascii_uppercase().replace('-', "_"))
}

pub(super) fn read(finder: &mut Finder<'_>) {
    let top = if finder.context.raw("CARGO_HOME").is_some() { "$CARGO_HOME" } else { "~/.cargo" };
    let places = ["config.toml", "config", "credentials.toml", "credentials"]
        .map(|name| format!("{top}/{name}"));
    let mut config = Value::Null;
    for (_, tree) in finder.parsed(&places.each_ref().map(String::as_str), |file| {
        reading::tree("a.toml".as_ref(), &file.text)
    }) {
        reading::merge(&mut config, tree);
    }
    config["http"]["cainfo"].as_str().into_iter().for_each(|path| finder.trust(path));

    let mut guest = Value::Null;
    // The indexes, by the variables that hold their tokens.
    let mut indexes = BTreeMap::new();
    for (name, registry) in fields(&config["registries"]) {
        if let Some(text) = registry["index"].as_str() {
            let given = finder.registry(top, text, Kind::Cargo);
            guest["registries"][name]["index"] = json!(given);
            indexes.insert(variable(name, "TOKEN"), (given, name.clone()));
        }
    }
    // A source that is a directory of the host's cannot be had, so then none is replaced.
    let is_remote =
        |source: &Value| source.get("directory").or(source.get("local-registry")).is_none();
    for (name, source) in fields(&config["source"])
        .filter(|_| fields(&config["source"]).all(|(_, own)| is_remote(own)))
    {
        source
            .get("replace-with")
            .into_iter()
            .for_each(|other| guest["source"][name]["replace-with"] = other.clone());
        source["registry"].as_str().into_iter().for_each(|text| {
            guest["source"][name]["registry"] = json!(finder.registry(top, text, Kind::Cargo))
        });
    }
    config["registry"]
        .get("default")
        .into_iter()
        .for_each(|name| guest["registry"]["default"] = name.clone());
    if let Some(text) = toml::to_string(&guest).ok().filter(|_| !guest.is_null()) {
        finder.found.system_files.insert(GUEST_FILE.into(), text);
    }
    for (name, text) in finder.variables("cargo_registries_") {
        if let Some(registry) =
            name.strip_prefix("CARGO_REGISTRIES_").and_then(|rest| rest.strip_suffix("_INDEX"))
        {
            let given = finder.registry(&name, &text, Kind::Cargo);
            let in_files = fields(&config["registries"])
                .map(|(own, _)| own)
                .find(|own| variable(own, "INDEX") == name);
            indexes.insert(
                variable(registry, "TOKEN"),
                (given.clone(), in_files.map_or(registry, String::as_str).into()),
            );
            finder.give(&name, given);
        }
    }

    for (index, name) in indexes.into_values() {
        if let Some((login, (url, _))) = login_of(finder, &config, &name).zip(sparse(&index)) {
            finder.grant(&url, Kind::Cargo, top, login);
            give_token(finder, &name);
        }
    }
    for (file, of_project) in finder.trees(&[".cargo/config.toml"]) {
        for (name, registry) in fields(&of_project["registries"]) {
            if let Some((login, (url, _))) =
                login_of(finder, &config, name).zip(registry["index"].as_str().and_then(sparse))
                && finder.grant_by(
                    &file,
                    &url,
                    Kind::Cargo,
                    &format!("your Cargo token for {name}"),
                    login,
                )
            {
                give_token(finder, name);
            }
        }
    }
}

/// The URL of a sparse index. An index in git is not sent the token.
fn sparse(index: &str) -> Option<(url::Url, Option<Login>)> {
    split_url(index.strip_prefix("sparse+")?)
}

fn login_of(finder: &mut Finder<'_>, config: &Value, name: &str) -> Option<Login> {
    let registry = &config["registries"][name];
    let provider = &registry["credential-provider"];
    let listed = provider
        .as_array()
        .map(|words| words.iter().filter_map(Value::as_str).map(String::from).collect());
    let words: Vec<String> =
        listed.or_else(|| shlex::split(provider.as_str()?)).unwrap_or_default();
    match words.first().map(String::as_str) {
        Some(FROM_COMMAND) => Some(Login::from_source(Source::Command {
            words: words[1..].into(),
            lifetime: LIFETIME,
        })),
        None | Some("cargo:token") => finder
            .context
            .var(&variable(name, "TOKEN"))
            .or(registry["token"].as_str().map(Into::into))
            .map(Login::whole),
        Some(other) => {
            finder.leave_out(
                &format!("Cargo's registry {name}"),
                format!("its token, which {other} keeps; set {}", variable(name, "TOKEN")),
            );
            finder.context.var(&variable(name, "TOKEN")).map(Login::whole)
        }
    }
}

/// Cargo asks a private registry for nothing until it has a token, and a provider of that.
fn give_token(finder: &mut Finder<'_>, name: &str) {
    finder.give(&variable(name, "TOKEN"), placeholder(STAND_IN));
    finder.give(&variable(name, "CREDENTIAL_PROVIDER"), "cargo:token".into());
}
