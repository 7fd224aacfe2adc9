//! Gradle's repositories. Its scripts are programs, so only the usual form is known: a `maven` block with a URL, whose
//! login is in properties or variables that the block names.

use std::collections::HashMap;

use brig_base::tokens;

use super::finder::{File, Finder, STAND_IN};
use super::login::{Kind, Login, split_url};
use crate::placeholder;

const PROPERTY_PREFIX: &str = "ORG_GRADLE_PROJECT_";
const PROJECT_FILES: [&str; 4] =
    ["settings.gradle*", "build.gradle*", "*/build.gradle*", "gradle/*.gradle*"];

/// A user or a password.
struct Part {
    /// The variable by which the guest's Gradle finds it.
    variable: String,
    name: String,
    value: String,
}

pub(super) fn read(finder: &mut Finder<'_>) {
    let top = if finder.context.raw("GRADLE_USER_HOME").is_some() {
        "$GRADLE_USER_HOME"
    } else {
        "~/.gradle"
    };
    let parse = |file: &File| {
        java_properties::read(file.text.as_bytes())
            .map_err(|_| "it is not a file of properties".to_owned())
    };
    let mut properties = HashMap::new();
    for (name, value) in finder.variables(&PROPERTY_PREFIX.to_ascii_lowercase()) {
        properties.insert(name[PROPERTY_PREFIX.len()..].to_owned(), value);
    }
    properties.extend(
        finder
            .parsed(&[&format!("{top}/gradle.properties")], parse)
            .into_iter()
            .flat_map(|(_, own)| own),
    );

    let own = ["init.gradle*", "init.d/*.gradle*"].map(|name| format!("{top}/{name}"));
    for (file, ()) in finder
        .parsed(&[&own.each_ref().map(String::as_str)[..], &PROJECT_FILES].concat(), |_| Ok(()))
    {
        let has_password = blocks(&file.text)
            .any(|block| add_repository(finder, &file, block, &properties).is_err());
        if file.is_projects {
            continue;
        } else if has_password || tokens::find(file.text.as_bytes()).is_some() {
            finder.leave_out(
                &file.shown,
                "it holds a login; have it read that from gradle.properties",
            );
        } else if let Some(name) = file.path.file_name() {
            finder.write(&format!(".gradle/init.d/{}", name.to_string_lossy()), file.text);
        }
    }
}

/// Each `maven ... { ... }` of a script, from after that word.
fn blocks(script: &str) -> impl Iterator<Item = &str> {
    script.match_indices("maven").filter_map(|(at, word)| {
        let rest = script[at + word.len()..].trim_start();
        let mut depth = 0usize;
        let closes = |c: char| {
            depth = (depth + usize::from(c == '{')).saturating_sub(usize::from(c == '}'));
            c == '}' && depth == 0
        };
        let opens = rest.starts_with(['{', '(']) && rest.lines().next()?.contains('{');
        Some(&rest[..opens.then(|| rest.find(closes))??])
    })
}

/// The words in quotes, and the names, that follow `key` on its line.
fn words_after<'a>(block: &'a str, key: &str) -> Option<impl Iterator<Item = &'a str> + use<'a>> {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    let mut statements = block
        .split(['\n', ';'])
        .map(|line| line.split(move |c| !is_in_word(c)).filter(|word| !word.is_empty()));
    statements.find_map(|mut words| words.any(|word| word == key).then_some(words))
}

/// Adds one repository. It fails if the block has a password that no property or variable gives.
fn add_repository(
    finder: &mut Finder<'_>,
    file: &File,
    block: &str,
    properties: &HashMap<String, String>,
) -> Result<(), ()> {
    let found = brig_config::package_servers::urls(block)
        .next()
        .and_then(|(_, url)| split_url(url.as_str()));
    let part = |key: &str, suffix: &str| {
        let of_property = |name: &str| {
            Some(Part {
                variable: format!("{PROPERTY_PREFIX}{name}"),
                name: name.into(),
                value: properties.get(name)?.clone(),
            })
        };
        let of_variable = |name: &str| {
            Some(Part {
                variable: name.into(),
                name: name.into(),
                value: finder.context.var(name)?,
            })
        };
        let named = words_after(block, key).and_then(|mut words| {
            words.find_map(|word| of_property(word).or_else(|| of_variable(word)))
        });
        // `credentials(PasswordCredentials)` takes the properties that begin with the repository's name.
        named.or_else(|| of_property(&format!("{}{suffix}", words_after(block, "name")?.next()?)))
    };
    let (user, password) = (part("username", "Username"), part("password", "Password"));
    finder.java_urls.extend(found.iter().map(|(url, _)| url.clone()));
    if let Some((url, _)) = found.as_ref().filter(|_| !file.is_projects) {
        finder.add_server(url);
    }
    let (Some(password), Some((url, _))) = (password, found) else {
        let is_written_out = |line: &str| {
            line.contains("password")
                && line.trim_end_matches([' ', ';', '}']).ends_with(['"', '\''])
        };
        return if block.lines().any(is_written_out) { Err(()) } else { Ok(()) };
    };
    let written = || Some(words_after(block, "username")?.last()?.to_owned());
    let login = Login::basic(
        &user.as_ref().map(|user| user.value.clone()).or_else(written).unwrap_or_default(),
        &password.value,
    );
    let names =
        Vec::from_iter(user.iter().chain([&password]).map(|part| &*part.name)).join(" and ");
    if finder.grant_by(file, &url, Kind::Files, &format!("your {names}"), login) {
        user.into_iter()
            .chain([password])
            .for_each(|part| finder.give(&part.variable, placeholder(STAND_IN)));
    }
    Ok(())
}
