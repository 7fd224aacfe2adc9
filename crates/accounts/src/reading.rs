//! Reads the user's settings files, in the formats that agents and package managers have.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use brig_base::paths::follow;
use brig_base::{Context, files};
use brig_config::document::Document;
use configparser::ini::Ini;
use serde_json::Value;

/// The keys of an INI file, by section. Those before any section are in `default`.
pub type Sections = BTreeMap<String, BTreeMap<String, String>>;

/// Whether a guest can write the file, or a link on the way to it, or could have written one.
pub fn is_guests(context: &Context, path: &Path) -> bool {
    let mut is_planted = false;
    let real = follow(path, &mut |link, _| is_planted |= context.guest_writes(link));
    is_planted || context.guest_writes(real.as_deref().unwrap_or(path))
}

/// The text of a file that only the user can have written, or `None` if there is no such file.
pub fn users_text(context: &Context, path: &Path) -> Result<Option<String>, String> {
    if !path.is_file() {
        return Ok(None);
    } else if is_guests(context, path) {
        return Err("a sandbox could have written it".into());
    }
    files::read_user_text(path).map(Some).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => "you may not read it".into(),
        _ => error.to_string(),
    })
}

/// The files at a place of [`brig_config::place`] whose last part may have a `*`.
pub fn matching(place: PathBuf) -> Vec<PathBuf> {
    match place.to_str().filter(|text| text.contains('*')) {
        Some(pattern) => brig_base::glob::expand(Path::new("/"), pattern.trim_start_matches('/')),
        None => vec![place],
    }
}

/// Parses JSON, TOML or YAML, by the file's extension. No error quotes the file, since it may hold a token.
pub fn tree(path: &Path, text: &str) -> Result<Value, String> {
    match path.extension().and_then(|end| end.to_str()) {
        Some("yml" | "yaml") if text.trim().is_empty() => Ok(Value::Null),
        Some("yml" | "yaml") => {
            Document::new(text.into()).parse().map_err(|_| "it is not valid YAML".into())
        }
        _ => brig_home::parse_settings(&path.to_string_lossy(), text.as_bytes()),
    }
}

/// Parses an INI file. In Python's `dialect`, a colon also ends a key, and an indented line continues a value.
pub fn ini(text: &str, is_python: bool) -> Result<Sections, String> {
    let mut dialect = Ini::new_cs().defaults();
    dialect.delimiters = if is_python { vec!['=', ':'] } else { vec!['='] };
    // A password may hold the signs of a comment.
    (dialect.multiline, dialect.enable_inline_comments) = (is_python, false);
    let sections = Ini::new_from_defaults(dialect)
        .read(text.replace("\r\n", "\n").replace('\r', "\n"))
        .map_err(|_| "it is not a valid INI file")?;
    let with_values = |keys: std::collections::HashMap<String, Option<String>>| {
        keys.into_iter().filter_map(|(key, value)| Some((key, value?.trim().to_owned()))).collect()
    };
    Ok(sections.into_iter().map(|(name, keys)| (name, with_values(keys))).collect())
}

/// Puts `over` into `under`. Mappings are merged key by key, and any other value takes the old one's place.
pub fn merge(under: &mut Value, over: Value) {
    match (under, over) {
        (Value::Object(under), Value::Object(over)) => over
            .into_iter()
            .for_each(|(key, value)| merge(under.entry(key).or_insert(Value::Null), value)),
        (_, Value::Null) => {}
        (under, over) => *under = over,
    }
}

/// Removes the value at `keys`, and each mapping that is left empty by that.
pub fn remove(tree: &mut Value, keys: &[String]) {
    let (Some(fields), [first, rest @ ..]) = (tree.as_object_mut(), keys) else { return };
    let Some(child) = fields.get_mut(first) else { return };
    remove(child, rest);
    if rest.is_empty() || child.as_object().is_some_and(|own| own.is_empty()) {
        fields.shift_remove(first);
    }
}

/// Replaces each `start NAME end` in `text` by what `value` gives for the name. One that gets `None` stays.
pub fn substitute(
    text: &str,
    [start, end]: [&str; 2],
    mut value: impl FnMut(&str) -> Option<String>,
) -> String {
    let mut parts = text.split(start);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |all, part| {
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let split = match end {
            "" => Some(part.split_at(part.find(|c| !is_in_name(c)).unwrap_or(part.len()))),
            _ => part.split_once(end),
        };
        match split.and_then(|(name, rest)| Some((value(name)?, rest))) {
            Some((value, rest)) => all + &value + rest,
            None => all + start + part,
        }
    })
}

/// Calls `change` with each string in `value`, at any depth, and the key that it is under.
pub fn each_string(key: &str, value: &mut Value, change: &mut dyn FnMut(&str, &mut String)) {
    match value {
        Value::String(text) => change(key, text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_string(key, item, change)),
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(key, field)| each_string(key, field, change))
        }
        _ => {}
    }
}
