//! A sandbox's pin, which names the exact image under its root. The root's upper layer fits no other image.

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

/// Reads the pin. Returns `None` for a new sandbox, for the `host` image, or if `source` is given and the pin
/// was saved for a different one.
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
