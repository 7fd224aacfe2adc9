//! The exact image under a sandbox's root. The root's upper layer fits no other.

use std::path::Path;

use brig_base::Format;
use brig_base::Result;
use brig_image::Pin;
use brig_image::source::Source;
use serde::{Deserialize, Serialize};

pub const FILE: &str = "image.json";
const FORMAT: Format = Format { version: 1, advice: "`brig rm` that sandbox" };

#[derive(Serialize, Deserialize)]
struct Saved {
    reference: String,
    #[serde(flatten)]
    pin: Pin,
}

/// Reads the pin. Nothing for a new sandbox, for the `host` image, or if it was made from another
/// than `source`.
pub fn load(directory: &Path, source: Option<&Source>) -> Result<Option<Pin>> {
    let path = directory.join(FILE);
    let saved = FORMAT.read::<Saved>(&path)?;
    let is_meant =
        |saved: &Saved| source.is_none_or(|source| source.to_string() == saved.reference);
    Ok(saved.filter(is_meant).map(|saved| saved.pin))
}

pub fn save(directory: &Path, source: &Source, pin: Pin) -> Result<()> {
    if load(directory, Some(source))?.as_ref() == Some(&pin) {
        return Ok(());
    }
    let saved = Saved { reference: source.to_string(), pin };
    FORMAT.write(&directory.join(FILE), &saved)
}
