//! Changes one key of the user's config, and leaves the rest of its text as it is.

use std::ops::Range;

use brig_base::{Context, Failure, Result, files, json};
use serde_json::{Map, Value};

use super::field::AnySetting;
use super::file::{ConfigFile, document_at, does_not_load};
use super::keys::allowed_in;
use super::kinds::is_none;
use super::property::Place;
use super::table::{ALL, Layer};
use crate::document::{Document, Outline, Problem, scalar};

/// Sets a key of the user's config to `words`, and returns its setting.
pub fn set(context: &Context, key: &str, words: &[String]) -> Result<&'static dyn AnySetting> {
    let setting = find(key)?;
    let key = setting.key();
    let wrong = |cause: &str| Failure::usage(format!("{key}: {cause}"));
    if words.is_empty() || words.iter().any(String::is_empty) {
        return Err(wrong("the value is empty")
            .action(format!("`brig config unset {key}` removes the key")));
    } else if words.len() > 1 && !setting.is_list() {
        return Err(wrong("it takes one value"));
    }
    let mut wanted = Layer::default();
    if setting.is_list() && key != "protect" && words.iter().any(|word| is_none(word)) {
        return Err(wrong("none is only for the flag")
            .action(format!("`brig config unset {key}` empties the list")));
    }
    setting.read(words, Some(Place::Config), &mut wanted).map_err(|cause| wrong(&cause))?;
    change(context, setting, Some(words), &wanted).map(|_| setting)
}

/// Removes a key from the user's config. Returns its setting, and whether the key was there.
pub fn unset(context: &Context, key: &str) -> Result<(&'static dyn AnySetting, bool)> {
    let setting = find(key)?;
    change(context, setting, None, &Layer::default()).map(|has_changed| (setting, has_changed))
}

/// The text that `brig config edit` starts a new file with.
pub fn template() -> String {
    let entry = |setting: &dyn AnySetting| {
        format!(
            "\n# {}\n#{}:{}\n",
            setting.summary(),
            setting.key(),
            if setting.is_list() { " []" } else { "" }
        )
    };
    let keys = String::from_iter(allowed_in(Place::Config).map(entry));
    format!(
        "# Your defaults for every agent and target. `brig plan --origins` shows which of them count.\n{keys}"
    )
}

/// The setting of a key, in any letter case, or as its flag is spelt.
fn find(typed: &str) -> Result<&'static dyn AnySetting> {
    let plain = |name: &str| name.replace(['-', '_'], "").to_lowercase();
    let is_named = |setting: &&dyn AnySetting| {
        [setting.key(), setting.flags()[0].flag.name].map(plain).contains(&plain(typed))
    };
    let keys = Vec::from_iter(allowed_in(Place::Config).map(|setting| setting.key()));
    match ALL.iter().copied().find(is_named) {
        Some(setting) if setting.is_allowed_in(Place::Config) => Ok(setting),
        Some(setting) => Err(Failure::usage(format!(
            "{} is for one sandbox, so it has no default",
            setting.key()
        ))
        .action(format!("use {}", setting.flags()[0].flag.name))),
        None => Err(Failure::usage(format!("unknown key {typed:?}"))
            .note(format!("the keys are {}", keys.join(", ")))
            .suggest(typed, keys)),
    }
}

/// Rewrites one key in the user's config, and returns whether the text changed. `wanted` has what the file must say of
/// the setting afterwards.
fn change(
    context: &Context,
    setting: &dyn AnySetting,
    words: Option<&[String]>,
    wanted: &Layer,
) -> Result<bool> {
    let path = context.dirs.user_config();
    let _lock = files::lock(&context.dirs.state.join("locks/config"), || {})?;
    let by_hand = |failure: Failure| failure.action("change it with `brig config edit`");
    let document = document_at(&path).map_err(|problem| does_not_load(&path, problem))?;
    let document = document.unwrap_or(Document::new(Vec::new()));
    let text = rewritten(&document, setting, words, wanted)
        .map_err(|problem| by_hand(does_not_load(&path, problem)))?;
    let text = text.ok_or_else(|| {
        by_hand(Failure::general(format!(
            "{} is laid out so that this would change another key too",
            path.display()
        )))
    })?;
    let has_changed = text != document.text;
    has_changed
        .then(|| files::replace(&path, text.as_bytes(), 0o644))
        .transpose()
        .map(|_| has_changed)
}

/// The config's text with one key changed, or `None` if that text would not read back as it should. The old value of
/// the key need not be valid.
pub(super) fn rewritten(
    document: &Document,
    setting: &dyn AnySetting,
    words: Option<&[String]>,
    wanted: &Layer,
) -> Result<Option<String>, Problem> {
    let others = |document: &Document| {
        let mut keys = document.parse::<Option<Map<String, Value>>>()?.unwrap_or_default();
        keys.retain(|key, _| !key.eq_ignore_ascii_case(setting.key()));
        Ok::<_, Problem>(keys)
    };
    let mut keys = others(document)?;
    let before = keys.clone();
    let text = if document.is_json() {
        keys.extend(setting.written(wanted).map(|value| (setting.key().to_owned(), value)));
        json::indented(&keys) + "\n"
    } else {
        with_line(document, setting, words)?
    };
    let after = Document::new(text.clone().into());
    if others(&after).ok() != Some(before) {
        return Ok(None);
    }
    let ConfigFile(layer) = ConfigFile::load(&after)?;
    Ok((setting.written(&layer) == setting.written(wanted)).then_some(text))
}

fn with_line(
    document: &Document,
    setting: &dyn AnySetting,
    words: Option<&[String]>,
) -> Result<String, Problem> {
    let end = if document.text.contains("\r\n") { "\r\n" } else { "\n" };
    let mut lines = Vec::from_iter(document.text.lines().map(String::from));
    let old = lines_of(document, &lines, setting.key())?;
    let indent = lines.iter().find(|line| is_content(line) && !line.starts_with("---"));
    let indent = " ".repeat(indent.map_or(0, |line| line.len() - line.trim_start().len()));
    let new = words.map(|words| {
        let values = Vec::from_iter(words.iter().map(|word| {
            if word.chars().all(|c| c.is_ascii_alphanumeric()) && !word.eq_ignore_ascii_case("null")
            {
                word.clone()
            } else {
                scalar(word)
            }
        }))
        .join(", ");
        format!(
            "{indent}{}: {}",
            setting.key(),
            if setting.is_list() { format!("[{values}]") } else { values }
        )
    });
    if old.is_none() && new.is_none() {
        return Ok(document.text.clone());
    }
    let old = old.unwrap_or(lines.len()..lines.len());
    // The user's comments on the old value stay.
    let comments = Vec::from_iter(
        lines[old.clone()]
            .iter()
            .filter_map(|line| comment_in(line))
            .map(|text| format!("{indent}{text}")),
    );
    lines.splice(old, comments.into_iter().chain(new));
    Ok(lines.iter().map(|line| format!("{line}{end}")).collect())
}

/// The lines that a key and its value take, without the comments that lead to the next key.
fn lines_of(
    document: &Document,
    lines: &[String],
    key: &str,
) -> Result<Option<Range<usize>>, Problem> {
    let outline = document.parse::<Option<Outline>>()?.unwrap_or_default();
    let mut starts = outline
        .key_lines()
        .skip_while(|(name, _)| !name.eq_ignore_ascii_case(key))
        .map(|(_, line)| line as usize - 1);
    let Some(start) = starts.next() else { return Ok(None) };
    let next = starts.next().unwrap_or(lines.len()).min(lines.len());
    let last = (start..next).rfind(|at| is_content(&lines[*at])).unwrap_or(start);
    Ok((last < lines.len()).then_some(start..last + 1))
}

fn is_content(line: &str) -> bool {
    !line.trim().is_empty() && !line.trim_start().starts_with('#')
}

/// The comment at the end of a line: from the first `#` whose removal leaves the line's meaning as it is.
fn comment_in(line: &str) -> Option<&str> {
    let meaning = |text: &str| Document::new(text.trim().into()).parse::<Option<Value>>().ok();
    let mut starts = line.match_indices('#').map(|(at, _)| at);
    starts.find(|at| meaning(&line[..*at]) == meaning(line)).map(|at| &line[at..])
}
