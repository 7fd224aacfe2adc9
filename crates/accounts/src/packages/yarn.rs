//! Yarn's own settings: `.yarnrc` of version 1, and `.yarnrc.yml` of the later ones.

use std::collections::BTreeMap;

use brig_base::json;
use serde_json::{Value, json};

use super::finder::{File, Finder, fields};
use super::login::{Kind, Login, split_url};

const SERVER: &str = "npmRegistryServer";
const TOKEN_VARIABLE: &str = "YARN_NPM_AUTH_TOKEN";
const PLAIN_HOSTS: &str = "unsafeHttpWhitelist";

pub(super) fn read(finder: &mut Finder<'_>) {
    let mut classic = String::new();
    for (file, ()) in finder.parsed(&["~/.yarnrc"], |_| Ok(())) {
        for words in file.text.lines().filter_map(shlex::split) {
            if let [key, url] = &words[..]
                && key.ends_with("registry")
            {
                classic += &format!(
                    "{} {}\n",
                    json::plain(key),
                    json::plain(&finder.registry(&file.shown, url, Kind::Npm))
                );
            }
        }
    }
    finder.write(".yarnrc", classic);

    let mut guest = Value::Null;
    let mut main = None;
    // The user's logins for which they name no registry, by scope. A project may name one.
    let mut unpaired = BTreeMap::from_iter(
        finder.context.var(TOKEN_VARIABLE).map(|token| (String::new(), Login::bearer(&token))),
    );
    for (file, config) in finder.trees(&["~/.yarnrc.yml", ".yarnrc.yml"]) {
        main = server(finder, &file, &config).or(main);
        if !file.is_projects {
            main.iter().for_each(|url| guest[SERVER] = json!(url));
            config
                .get(PLAIN_HOSTS)
                .into_iter()
                .for_each(|hosts| guest[PLAIN_HOSTS] = hosts.clone());
            ["httpsCaFilePath", "caFilePath"]
                .iter()
                .filter_map(|key| config[key].as_str())
                .for_each(|path| finder.trust(path));
        }
        main.iter().for_each(|url| add_login(finder, &file, url, &config));
        for (scope, settings) in fields(&config["npmScopes"]) {
            let own = server(finder, &file, settings);
            own.iter()
                .filter(|_| !file.is_projects)
                .for_each(|url| guest["npmScopes"][scope][SERVER] = json!(url));
            own.or(main.clone()).iter().for_each(|url| add_login(finder, &file, url, settings));
        }
        for (scope, settings) in
            [(&String::new(), &config)].into_iter().chain(fields(&config["npmScopes"]))
        {
            match settings[SERVER].as_str().and_then(split_url).zip(unpaired.get(scope)) {
                Some(((url, _), login)) if !finder.has_login(&url, None) => {
                    finder.grant_by(
                        &file,
                        &url,
                        Kind::Npm,
                        format!("your Yarn login {scope}").trim_end(),
                        login.clone(),
                    );
                }
                _ if file.is_projects || settings.get(SERVER).is_some() => {}
                _ => unpaired.extend(
                    login_of(finder, settings, &mut Vec::new()).map(|login| (scope.clone(), login)),
                ),
            }
        }
        for (place, settings) in fields(&config["npmRegistries"]) {
            let scheme = if place.starts_with("//") { "https:" } else { "" };
            add_login(finder, &file, &format!("{scheme}{place}"), settings);
        }
    }
    // JSON is YAML too.
    finder
        .write(".yarnrc.yml", if guest.is_null() { String::new() } else { format!("{guest:#}\n") });

    for name in ["YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER"] {
        let Some(text) = finder.context.var(name) else { continue };
        let given = finder.registry(name, &text, Kind::Npm);
        if let Some((token, (url, _))) = finder.context.var(TOKEN_VARIABLE).zip(split_url(&given)) {
            finder.grant(&url, Kind::Npm, TOKEN_VARIABLE, Login::bearer(&token));
        }
        finder.give(name, given);
    }
}

/// The registry that a file, or a scope in it, names. A project's is taken as it is written.
fn server(finder: &mut Finder<'_>, file: &File, settings: &Value) -> Option<String> {
    let text = settings[SERVER].as_str()?;
    Some(if file.is_projects {
        text.into()
    } else {
        finder.registry(&file.shown, &finder.expand(text, &mut Vec::new()), Kind::Npm)
    })
}

fn login_of(finder: &Finder<'_>, settings: &Value, used: &mut Vec<String>) -> Option<Login> {
    let mut value = |key: &str| {
        Some(finder.expand(settings[key].as_str()?, used))
            .filter(|text| !text.is_empty() && !text.contains("${"))
    };
    let of_pair = |pair: String| match pair.split_once(':') {
        Some((user, password)) => Login::basic(user, password),
        None => Login::whole(format!("Basic {pair}")),
    };
    value("npmAuthToken")
        .map(|token| Login::bearer(&token))
        .or_else(|| value("npmAuthIdent").map(of_pair))
}

fn add_login(finder: &mut Finder<'_>, file: &File, url: &str, settings: &Value) {
    let mut used = Vec::new();
    if let Some((login, (url, _))) = login_of(finder, settings, &mut used).zip(split_url(url)) {
        finder.grant_from_variables(file, &url, Kind::Npm, &used, login);
    }
}
