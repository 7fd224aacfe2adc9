//! The exact image under a sandbox's root. The root's upper layer fits no other.

use std::path::Path;

use brig_base::{Result, ResultExt, files, json};
use brig_image::Pin;
use brig_image::source::Source;
use serde::{Deserialize, Serialize};

pub const FILE: &str = "image.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Saved {
    version: u32,
    reference: String,
    #[serde(flatten)]
    pin: Pin,
}

/// Reads the pin. Nothing for a new sandbox, for the `host` image, or if it was made from another
/// than `source`.
pub fn load(directory: &Path, source: Option<&Source>) -> Result<Option<Pin>> {
    let path = directory.join(FILE);
    let saved = files::read_versioned::<Saved>(&path, VERSION)
        .or_cannot(format_args!("read {}", path.display()));
    let saved =
        saved.map_err(|failure| failure.action("upgrade brig, or `brig rm` that sandbox"))?;
    let is_meant =
        |saved: &Saved| source.is_none_or(|source| source.to_string() == saved.reference);
    Ok(saved.filter(is_meant).map(|saved| saved.pin))
}

pub fn save(directory: &Path, source: &Source, pin: Pin) -> Result<()> {
    if load(directory, Some(source))?.as_ref() == Some(&pin) {
        return Ok(());
    }
    let saved = Saved { version: VERSION, reference: source.to_string(), pin };
    files::replace(&directory.join(FILE), json::indented(&saved).as_bytes(), 0o600)
}
