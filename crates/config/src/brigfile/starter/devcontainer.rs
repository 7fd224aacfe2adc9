//! Translates the parts of a `devcontainer.json` that a target can express.

use std::path::Path;

use serde_json::{Map, Value};

use super::lock_files::{Manager, directories};
use crate::brigfile::location::read_below;
use crate::brigfile::schema::{Service, Step, TargetSpec};
use crate::brigfile::validate;

const PLACES: [&str; 2] = [".devcontainer/devcontainer.json", ".devcontainer.json"];
/// The keys of the commands that set a dev container up, in the order that they run.
const CREATE: [&str; 3] = ["onCreateCommand", "updateContentCommand", "postCreateCommand"];
/// The keys that say nothing about the container, and so are ignored.
const LABELS: [&str; 2] = ["name", "$schema"];

/// Adds what the project's `devcontainer.json` says to `target`, and what cannot be added to `left_out`. Returns the
/// path of the file that was read, if any.
pub fn carry_over(
    top: &Path,
    managers: &[&Manager],
    target: &mut TargetSpec,
    left_out: &mut Vec<String>,
) -> Option<String> {
    let named = directories(&top.join(".devcontainer")).filter_map(|below| {
        Some(format!(".devcontainer/{}/devcontainer.json", below.file_name()?.to_str()?))
    });
    let mut places = PLACES
        .map(String::from)
        .into_iter()
        .chain(named)
        .filter(|place| top.join(place).symlink_metadata().is_ok());
    let place = &places.next()?;
    left_out.extend(places.map(|other| format!("{other}: only {place} is read")));
    let parse = |text: &str| {
        jsonc_parser::parse_to_serde_value(text, &Default::default())
            .map_err(|error| error.to_string())
    };
    let read: Result<Map<String, Value>, String> = read_below(top, place)
        .map_err(|error| error.to_string())
        .and_then(|file| parse(&file.text));
    let keys = read.map_err(|cause| left_out.push(format!("{place}: {cause}"))).ok()?;
    let mut keys = Vec::from_iter(
        keys.iter().filter(|(key, value)| !LABELS.contains(&&***key) && !value.is_null()),
    );
    keys.sort_by_key(|(key, _)| CREATE.iter().position(|create| create == key));
    for (key, value) in keys {
        for (label, item) in items(key, value) {
            let mut with = target.clone();
            let added = add(top, managers, &mut with, key, &label, item);
            match added.and_then(|()| validate::check_target(&with).map_err(|broken| broken.cause))
            {
                Ok(()) => *target = with,
                Err(why) => left_out
                    .push(format!("{}: {why}", format!("{key} {label}").trim_end().escape_debug())),
            }
        }
    }
    if !target.setup.is_empty() {
        left_out.push(
            "the rest of the project, for its create commands: add what they read to their inputs"
                .into(),
        );
    }
    Some(place.into())
}

/// The parts of a key's value that can be carried over one by one, each with its label.
fn items<'a>(key: &str, value: &'a Value) -> Vec<(String, &'a Value)> {
    const MAX_ITEMS: usize = 256;
    match value {
        Value::Array(ports) if key.contains("Port") && ports.len() <= MAX_ITEMS => {
            ports.iter().map(|port| (text(port).unwrap_or_default(), port)).collect()
        }
        Value::Object(named)
            if (key.ends_with("Env") || key.ends_with("Command") || key == "features")
                && named.len() <= MAX_ITEMS =>
        {
            named.iter().map(|(name, item)| (name.clone(), item)).collect()
        }
        _ => vec![(String::new(), value)],
    }
}

fn add(
    top: &Path,
    managers: &[&Manager],
    target: &mut TargetSpec,
    key: &str,
    label: &str,
    value: &Value,
) -> Result<(), String> {
    match key {
        "image" => target.overrides.image = Some(text(value)?),
        "containerEnv" | "remoteEnv" => drop(target.env.insert(label.into(), text(value)?)),
        "forwardPorts" | "appPort" => {
            let port = text(value)?.parse().map_err(|_| "it is not a port of this container")?;
            let ports = target.settings.publish.get_or_insert_default();
            ports.extend((!ports.contains(&port)).then_some(port));
        }
        _ if CREATE.contains(&key) => {
            let run = text(value)?;
            let words = shlex::split(&run).unwrap_or_default().into_iter();
            let is_file =
                |word: &String| validate::check_below(word, "").is_ok() && top.join(word).is_file();
            let mut inputs = Vec::from_iter(
                words.filter(is_file).map(|word| word.trim_start_matches("./").to_owned()),
            );
            inputs.extend(managers.iter().flat_map(|manager| manager.inputs(top)));
            inputs.sort();
            inputs.dedup();
            target.setup.push(Step { run, inputs });
        }
        "postStartCommand" => {
            let name = crate::reference::slug(&format!("post-start-{label}"));
            target.services.insert(name, Service { run: text(value)?, ready: None, timeout: None });
        }
        "initializeCommand" => {
            return Err("it runs on the host, and nothing in a Brigfile does".into());
        }
        "build" | "dockerFile" => {
            return Err(
                "brig builds no image; name one in overrides, or write its steps as setup".into()
            );
        }
        "features" => return Err("install it in a step of setup".into()),
        "dockerComposeFile" => {
            return Err("write its containers as services, or set docker: true".into());
        }
        "mounts" => return Err("add those that you need to mounts".into()),
        _ => return Err("a target has nothing like it".into()),
    }
    Ok(())
}

/// A value as one text. A command may be a list of words.
fn text(value: &Value) -> Result<String, String> {
    let text = match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Array(words) => words
            .iter()
            .map(Value::as_str)
            .collect::<Option<Vec<_>>>()
            .and_then(|words| shlex::try_join(words).ok()),
        _ => None,
    };
    let text = text.ok_or("it is not text")?;
    match ["${local", "${container", "${env:", "${devcontainerId"]
        .iter()
        .any(|variable| text.contains(variable))
    {
        true => Err("it uses a variable of the dev container tools".into()),
        false => Ok(text),
    }
}
