//! Whether an overlay's upper layer holds a change of the install.

use std::fs;
use std::path::Path;

fn has_attribute(path: &Path, name: &str) -> bool {
    rustix::fs::lgetxattr(path, format!("trusted.overlay.{name}"), &mut [0u8; 0][..]).is_ok()
}

/// Whether the layer `upper` holds a change. An entry with an `ignored` name does not count, nor does a
/// directory that was copied up only to hold one. Any doubt counts as a change, since an unchanged layer may be
/// deleted.
pub fn any_in(upper: &Path, ignored: &[String]) -> bool {
    let is_change = |entry: fs::DirEntry| {
        let path = entry.path();
        let is_copied_up = || {
            entry.file_type().is_ok_and(|kind| kind.is_dir())
                && has_attribute(&path, "origin")
                && !has_attribute(&path, "opaque")
                && !has_attribute(&path, "redirect")
        };
        !ignored.iter().any(|name| entry.file_name() == **name)
            && (!is_copied_up() || any_in(&path, ignored))
    };
    match fs::read_dir(upper) {
        Ok(mut entries) => entries.any(|entry| entry.map_or(true, is_change)),
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    }
}
