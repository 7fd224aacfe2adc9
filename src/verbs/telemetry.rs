//! `brig telemetry`. This build sends nothing. It keeps the answer because hull reads the same file.

use std::path::PathBuf;

use brig_base::{Context, Result, ResultExt, files, json};
use serde::{Deserialize, Serialize};

use crate::console;
use crate::grammar::Line;

/// The version of hull's question about telemetry. A yes to an older version counts as no answer.
const CONSENT_VERSION: u64 = 1;
const OPT_OUTS: [&str; 2] = ["DO_NOT_TRACK", "HULL_TELEMETRY_DISABLED"];

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Answer {
    install_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    consent: Option<bool>,
    #[serde(skip_serializing_if = "json::is_default")]
    consent_version: u64,
    #[serde(flatten)]
    others: serde_json::Map<String, serde_json::Value>,
}

pub fn status(context: &Context, _: &Line) -> Result<u8> {
    let answer = read(context)?;
    let recorded = format!("the answer in {}", path(context).display());
    let opt_out =
        OPT_OUTS.into_iter().find(|name| context.raw(name).is_some_and(|value| value == "1"));
    let (state, cause, change) = match (opt_out, answer.consent) {
        (Some(name), _) => ("off", format!("{name}=1"), format!("unset {name}")),
        (_, Some(false)) => ("off", recorded, "brig telemetry on".into()),
        (_, Some(true)) if answer.consent_version >= CONSENT_VERSION => {
            ("on", recorded, "brig telemetry off".into())
        }
        _ => (
            "not answered yet",
            "the default, which is to send nothing".into(),
            "brig telemetry on, or off".into(),
        ),
    };
    let id =
        Some(answer.install_id).filter(|id| !id.is_empty()).map(|id| format!("install id: {id}\n"));
    console::print(format!(
        "telemetry: {state}\ndecided by: {cause}\n{}to change it: {change}\n\
         This build of brig sends nothing, whatever the answer. It is kept for hull, which shares it.",
        id.unwrap_or_default()
    ))?;
    Ok(0)
}

pub fn on(context: &Context, line: &Line) -> Result<u8> {
    record(context, true).and_then(|()| status(context, line))
}

pub fn off(context: &Context, line: &Line) -> Result<u8> {
    record(context, false).and_then(|()| status(context, line))
}

fn path(context: &Context) -> PathBuf {
    context.dirs.home.join(".hull/telemetry.json")
}

/// Reads the stored answer. A damaged file counts as no answer.
fn read(context: &Context) -> Result<Answer> {
    let bytes = files::optional(std::fs::read(path(context)))
        .or_cannot(format_args!("read {}", path(context).display()))?;
    Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default())
}

fn record(context: &Context, consent: bool) -> Result<()> {
    let _lock = files::lock(&path(context).with_extension("lock"), || {})?;
    let mut answer = read(context)?;
    if answer.install_id.is_empty() {
        answer.install_id = uuid::Uuid::new_v4().to_string();
    }
    (answer.consent, answer.consent_version) =
        (Some(consent), answer.consent_version.max(CONSENT_VERSION));
    files::replace(&path(context), (json::indented(&answer) + "\n").as_bytes(), 0o600)
}
