//! The settings of pip and uv.

use serde_json::Value;

use super::finder::{File, Finder, STAND_IN};
use super::login::{Kind, Login, split_url};
use crate::placeholder;
use crate::reading::{self, Sections};

/// pip's files, the one that wins last.
const PIP_FILES: [&str; 6] = [
    "/etc/xdg/pip/pip.conf",
    "/etc/pip.conf",
    "~/.pip/pip.conf",
    "~/.config/pip/pip.conf",
    "$XDG_CONFIG_HOME/pip/pip.conf",
    "$PIP_CONFIG_FILE",
];
const UV_FILES: [&str; 4] =
    ["/etc/uv/uv.toml", "~/.config/uv/uv.toml", "$XDG_CONFIG_HOME/uv/uv.toml", "$UV_CONFIG_FILE"];
/// The keys of both tools that name indexes, and those that say how they are used.
const INDEXES: [&str; 5] = ["index", "default-index", "index-url", "extra-index-url", "find-links"];
const OF_INDEXES: [&str; 5] =
    ["no-index", "trusted-host", "index-strategy", "allow-insecure-host", "insecure-host"];

fn as_key(name: &str) -> String {
    name.to_ascii_lowercase().replace('_', "-")
}

/// What the guest gets for a setting of pip's or a variable of uv's, if that is about indexes.
fn setting(finder: &mut Finder<'_>, place: &str, key: &str, value: &str) -> Option<String> {
    if key == "cert" {
        finder.trust(value);
    } else if key == "keyring-provider" && value != "disabled" {
        finder.leave_out(place, "the logins in your keyring; put one in ~/.netrc");
    }
    let index = |word: &str| {
        // One of uv's may be `name=URL`.
        let name = word.split_once('=').map(|(name, _)| name).filter(|name| !name.contains(':'));
        let given =
            finder.registry(place, &word[name.map_or(0, |name| name.len() + 1)..], Kind::Python);
        name.into_iter().for_each(|name| add_named_login(finder, None, name, &given));
        name.map_or(given.clone(), |name| format!("{name}={given}"))
    };
    match INDEXES.contains(&key) {
        true => Some(Vec::from_iter(value.split_whitespace().map(index)).join(" ")),
        false => {
            OF_INDEXES.contains(&key).then(|| Vec::from_iter(value.split_whitespace()).join(" "))
        }
    }
}

fn read_variables(finder: &mut Finder<'_>, prefix: &str) {
    for (name, value) in finder.variables(prefix) {
        let given = setting(finder, &name, &as_key(&name[prefix.len()..]), &value);
        given.into_iter().for_each(|given| finder.give(&name, given));
    }
}

pub(super) fn read_pip(finder: &mut Finder<'_>) {
    let mut guest = Sections::new();
    for (file, sections) in finder.parsed(&PIP_FILES, |file| reading::ini(&file.text, true)) {
        for (section, keys) in sections {
            for (key, value) in keys {
                if let Some(given) = setting(finder, &file.shown, &as_key(&key), &value) {
                    guest.entry(section.clone()).or_default().insert(as_key(&key), given);
                }
            }
        }
    }
    let lines = guest.iter().flat_map(|(section, keys)| {
        [format!("[{section}]\n")]
            .into_iter()
            .chain(keys.iter().map(|(key, value)| format!("{key} = {value}\n")))
    });
    finder.write(".config/pip/pip.conf", lines.collect());
    read_variables(finder, "pip_");

    for (file, ()) in finder.parsed(&["requirements*.txt"], |_| Ok(())) {
        let options = file.text.lines().filter(|line| line.trim_start().starts_with('-'));
        for text in options.filter_map(|line| line[line.find("http")?..].split_whitespace().next())
        {
            add_projects_index(finder, &file, text);
        }
    }
}

/// Pairs an index that a project names with the variables in its URL's login, or else with `.netrc`.
fn add_projects_index(finder: &mut Finder<'_>, file: &File, text: &str) {
    let Some((url, _)) = split_url(&brig_base::tokens::without_logins(text)) else { return };
    let mut used = Vec::new();
    match split_url(&finder.expand(text, &mut used)) {
        // A variable anywhere but in the login would be sent as a part of the address.
        Some((expanded, Some(login))) if expanded == url => {
            _ = finder.grant_from_variables(file, &url, Kind::Python, &used, login)
        }
        _ => {
            let login = finder.netrc.login_for(&url, false);
            login.into_iter().for_each(|login| {
                _ = finder.grant_by(file, &url, Kind::Python, "your login in .netrc", login)
            });
        }
    }
}

pub(super) fn read_uv(finder: &mut Finder<'_>) {
    let mut guest = Value::Null;
    for (file, config) in finder.trees(&UV_FILES) {
        let mut kept = of_indexes(&config);
        reading::merge(
            &mut kept,
            config
                .get("pip")
                .map(of_indexes)
                .filter(|own| !own.is_null())
                .map_or(Value::Null, |own| serde_json::json!({"pip": own})),
        );
        reading::each_string("", &mut kept, &mut |key, text| {
            if key == "url" || INDEXES.contains(&key) {
                *text = finder.registry(&file.shown, text, Kind::Python);
            }
        });
        named_indexes(&kept).for_each(|(name, url)| add_named_login(finder, None, name, url));
        // The indexes of a later file come first, and those of an earlier one stay.
        let earlier = guest["index"].as_array().cloned().unwrap_or_default();
        kept.get_mut("index")
            .and_then(Value::as_array_mut)
            .into_iter()
            .for_each(|indexes| indexes.extend(earlier.clone()));
        reading::merge(&mut guest, kept);
    }
    finder.write_keys(".config/uv/uv.toml", guest);
    read_variables(finder, "uv_");

    for (file, config) in finder.trees(&["pyproject.toml", "uv.toml"]) {
        for (name, url) in named_indexes(config.pointer("/tool/uv").unwrap_or(&config)) {
            add_named_login(finder, Some(&file), name, url);
        }
    }
}

fn of_indexes(config: &Value) -> Value {
    let kept = super::finder::fields(config)
        .filter(|(key, _)| INDEXES.contains(&&***key) || OF_INDEXES.contains(&&***key));
    kept.fold(Value::Null, |mut all, (key, value)| {
        all[key] = value.clone();
        all
    })
}

fn named_indexes(config: &Value) -> impl Iterator<Item = (&str, &str)> {
    let indexes = config["index"].as_array().into_iter().flatten();
    indexes.filter_map(|index| {
        Some((index["name"].as_str().unwrap_or_default(), index["url"].as_str()?))
    })
}

/// Adds the login that uv takes from the variables with an index's name. `project` is the project's file that names it.
fn add_named_login(finder: &mut Finder<'_>, project: Option<&File>, name: &str, text: &str) {
    let Some((url, _)) = split_url(text) else { return };
    let name = name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let names = ["USERNAME", "PASSWORD"].map(|part| format!("UV_INDEX_{name}_{part}"));
    let [user, password] = names.clone().map(|name| finder.context.var(&name));
    let login = password.map(|password| Login::basic(&user.unwrap_or_default(), &password));
    match (login, project) {
        (Some(login), Some(file)) => {
            _ = finder.grant_from_variables(file, &url, Kind::Python, &names[1..], login)
        }
        (Some(login), None) => finder.grant(&url, Kind::Python, &names[1], login),
        (None, Some(file)) => add_projects_index(finder, file, text),
        (None, None) => {}
    }
    // With `authenticate = "always"`, uv sends nothing until it has a login.
    if !name.is_empty() && finder.has_login(&url, None) {
        names.iter().for_each(|name| finder.give(name, placeholder(STAND_IN)));
    }
}
