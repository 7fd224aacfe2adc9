//! Bun's `bunfig.toml`.

use serde_json::{Value, json};

use super::finder::{File, Finder, fields};
use super::login::{Kind, Login, split_url};
use crate::reading::substitute;

pub(super) fn read(finder: &mut Finder<'_>) {
    let mut guest = Value::Null;
    for (file, config) in
        finder.trees(&["~/.bunfig.toml", "$XDG_CONFIG_HOME/.bunfig.toml", "bunfig.toml"])
    {
        let install = &config["install"];
        if let Some(url) = add(finder, &file, &install["registry"]) {
            guest["install"]["registry"] = json!(url);
        }
        for (scope, registry) in fields(&install["scopes"]) {
            add(finder, &file, registry)
                .into_iter()
                .for_each(|url| guest["install"]["scopes"][scope] = json!(url));
        }
        install["cafile"]
            .as_str()
            .filter(|_| !file.is_projects)
            .into_iter()
            .for_each(|path| finder.trust(path));
    }
    finder.write_keys(".bunfig.toml", guest);
}

/// Notes a registry, which is a URL or a table with its login. Returns what the guest's own file gets for it.
fn add(finder: &mut Finder<'_>, file: &File, registry: &Value) -> Option<String> {
    let context = finder.context;
    let expand = |text: &str, used: &mut Vec<String>| {
        substitute(text, ["$", ""], |name| context.var(name).inspect(|_| used.push(name.into())))
    };
    let text = registry.as_str().or(registry["url"].as_str())?;
    let given = (!file.is_projects)
        .then(|| finder.registry(&file.shown, &expand(text, &mut Vec::new()), Kind::Npm));
    let mut used = Vec::new();
    let mut value = |key: &str| {
        Some(expand(registry[key].as_str()?, &mut used)).filter(|text| !text.starts_with('$'))
    };
    let login = value("token")
        .map(|token| Login::bearer(&token))
        .or_else(|| Some(Login::basic(&value("username")?, &value("password")?)));
    if let Some((login, (url, _))) = login.zip(split_url(given.as_deref().unwrap_or(text))) {
        finder.grant_from_variables(file, &url, Kind::Npm, &used, login);
    }
    given
}
