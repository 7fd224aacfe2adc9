//! Reads a secret from the sources that its profile declares. Only `secret import` does this.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use brig_base::secret::Secret;
use brig_base::{Cause, Context, Failure, Result, ResultExt, files};
use brig_config::profile::{SecretSpec, Source, SourceKind};
use jiff::Timestamp;
use serde_json::Value;

use crate::keychain::Keychain;
use crate::provenance::Provenance;
use crate::store::Item;
use crate::value;

/// Reads the secret from the first source that has a value. A source that cannot be read is a failure, and is not
/// skipped.
pub fn from_sources(context: &Context, spec: &SecretSpec) -> Result<Item> {
    let locator = |source: &Source| format!("{}:{}", source.from, source.locator());
    for source in spec.sources() {
        let found = read(context, source).or_cannot(format_args!("read {}", locator(source)))?;
        if let Some(raw) = found.filter(|raw| !raw.expose().is_empty()) {
            return extract(spec, raw, &locator(source));
        }
    }
    let tried: Vec<_> = spec.sources().iter().map(locator).collect();
    let failure = Failure::general(format!("no value in {}", tried.join(" or ")));
    Err(spec.hint().into_iter().fold(failure, Failure::action))
}

/// Reads a value from a command. The command's text is never kept: it may hold a secret of its own.
pub fn from_command(context: &Context, spec: &SecretSpec, script: &str) -> Result<Item> {
    let mut child = Command::new("/bin/sh")
        .env("PATH", context.safe_path())
        .args(["-c", script])
        .stdout(Stdio::piped())
        .spawn()
        .or_cannot("run the command")?;
    let output = child.stdout.take().map_or(Ok(Secret::new("")), value::piped);
    if output.is_err() {
        child.kill().or_log("end the command");
    }
    let status = child.wait().or_cannot("run the command")?;
    match output.or_cannot("use the command's output")? {
        _ if !status.success() => Err(Failure::general(format!("the command failed ({status})"))),
        raw if raw.expose().is_empty() => Err(Failure::general("the command printed nothing")),
        raw => extract(spec, raw, "command"),
    }
}

fn read(context: &Context, source: &Source) -> Result<Option<Secret>, Cause> {
    let locator = source.locator();
    Ok(match source.from {
        SourceKind::Keychain if cfg!(target_os = "macos") => Keychain::system()
            .password_of(locator)?
            .map(|found| value::exact(found.expose()))
            .transpose()?,
        SourceKind::Keychain => None,
        SourceKind::File => files::optional(File::open(context.expand_home(locator)))?
            .map(value::exact)
            .transpose()?,
        SourceKind::Env => {
            context.raw(locator).map(|found| value::exact(found.as_bytes())).transpose()?
        }
    })
}

fn extract(spec: &SecretSpec, raw: Secret, locator: &str) -> Result<Item> {
    let bytes = raw.expose().strip_prefix("\u{feff}".as_bytes()).unwrap_or(raw.expose());
    let wanted = spec.field.is_some() || spec.expiry_field.is_some();
    let parsed =
        Wiped(wanted.then(|| serde_json::from_slice(bytes).ok()).flatten().unwrap_or_default());
    let document = &parsed.0;
    let expiry = spec.expiry_field.as_ref().and_then(|field| find(document, field, Value::as_f64));
    let expires =
        expiry.filter(|at| *at > 0.0).and_then(|at| Timestamp::from_millisecond(at as i64).ok());
    let value = match &spec.field {
        None => raw,
        Some(field) => find(document, field, Value::as_str)
            .filter(|text| !text.is_empty())
            .map(Secret::new)
            .ok_or_else(|| {
                Failure::general(format!(
                    "{locator} is not JSON with a non-empty string under {field:?}"
                ))
            })?,
    };
    Ok(Item { value, provenance: Provenance::new(locator, expires) })
}

/// The shallowest value under `key` that has the wanted type.
fn find<'a, T>(document: &'a Value, key: &str, typed: fn(&'a Value) -> Option<T>) -> Option<T> {
    let mut pending = VecDeque::from([document]);
    while let Some(node) = pending.pop_front() {
        if let Some(found) = node.get(key).and_then(typed) {
            return Some(found);
        }
        pending.extend(
            node.as_object()
                .into_iter()
                .flat_map(|object| object.values())
                .chain(node.as_array().into_iter().flatten()),
        );
    }
    None
}

/// A parsed login, whose strings are zeroed when it is dropped.
struct Wiped(Value);

impl Drop for Wiped {
    fn drop(&mut self) {
        match self.0.take() {
            Value::String(text) => drop(zeroize::Zeroizing::new(text)),
            Value::Array(items) => items.into_iter().map(Wiped).for_each(drop),
            Value::Object(fields) => fields.into_values().map(Wiped).for_each(drop),
            _ => {}
        }
    }
}
