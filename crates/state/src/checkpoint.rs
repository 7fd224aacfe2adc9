//! What is recorded of each checkpoint of a sandbox.

use std::fs;
use std::path::{Path, PathBuf};

use brig_base::Format;
use brig_base::json::is_default;
use brig_base::{Context, Failure, Result, ResultExt, files};
use serde::{Deserialize, Serialize};

use crate::record;

pub const FORMAT: Format = Format { version: 1, advice: "remove that checkpoint" };
const DIRECTORY: &str = "checkpoints";
const FILE: &str = "checkpoint.json";
/// Where a checkpoint is put together. No checkpoint's name begins with a dot.
pub const DRAFT: &str = ".draft";

/// The description of one checkpoint. It is stored in the checkpoint's directory, which is laid out as its sandbox's
/// is, with the guest home beside the rest.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    /// When the checkpoint was made, in milliseconds since the epoch.
    pub created: i64,
    pub project: Option<PathBuf>,
    /// Whether the sandbox was under review.
    #[serde(default, skip_serializing_if = "is_default")]
    pub review: bool,
    /// The number of the first step of the history that comes after the checkpoint.
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: Option<u64>,
    pub image: Option<String>,
    /// The record's [`image_without_agent`](crate::record::Record::image_without_agent) at that time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_without_agent: Option<String>,
    /// The bytes that the checkpoint took on the disk.
    pub size: u64,
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub directory: PathBuf,
}

impl Checkpoint {
    pub fn save_in(&self, directory: &Path) -> Result<()> {
        FORMAT.write(&directory.join(FILE), self)
    }
}

/// The directory that holds a sandbox's checkpoints.
pub fn directory(context: &Context, sandbox: &str) -> PathBuf {
    record::directory(context, sandbox).join(DIRECTORY)
}

/// A sandbox's checkpoints, the oldest first.
pub fn list(context: &Context, sandbox: &str) -> Result<Vec<Checkpoint>> {
    list_in(&record::directory(context, sandbox))
}

/// As [`list`], for a directory that is or was a sandbox's.
pub fn list_in(sandbox: &Path) -> Result<Vec<Checkpoint>> {
    let top = sandbox.join(DIRECTORY);
    let mut all = Vec::new();
    for entry in files::optional(fs::read_dir(&top))
        .or_cannot(format_args!("list {}", top.display()))?
        .into_iter()
        .flatten()
        .flatten()
    {
        let name = entry.file_name().to_string_lossy().into_owned();
        let path = entry.path().join(FILE);
        let found =
            (name != DRAFT).then(|| FORMAT.read::<Checkpoint>(&path)).transpose()?.flatten();
        all.extend(found.map(|found| Checkpoint { name, directory: entry.path(), ..found }));
    }
    all.sort_by_key(|checkpoint| checkpoint.created);
    Ok(all)
}

/// The path of the file that holds the checkpoint's name while a restore is under way.
pub fn restore_marker(context: &Context, sandbox: &str) -> PathBuf {
    record::directory(context, sandbox).join("restoring")
}

/// Fails if a restore of the sandbox was cut short. `reference` is the ref to name in the message.
pub fn check_not_restoring(context: &Context, sandbox: &str, reference: &str) -> Result<()> {
    let Some(name) = files::read_text(&restore_marker(context, sandbox)) else { return Ok(()) };
    Err(Failure::general(format!("a restore of {reference} was cut short"))
        .action(format!("finish it: brig checkpoint restore {reference} {name}")))
}
