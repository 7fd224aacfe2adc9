//! The directories that hold dependencies or build output, and the files that mark them.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// The markers that make any directory that holds one of them rebuildable.
const INSIDE: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];
const GRADLE: &[&str] = &["build.gradle", "build.gradle.kts"];
/// The names of directories that are rebuildable if one of these markers is beside them. Cargo needs no
/// entry, since it puts a `CACHEDIR.TAG` in its `target`.
const BESIDE: [(&str, &[&str]); 5] = [
    ("node_modules", &["package.json"]),
    (".next", &["package.json"]),
    ("target", &["pom.xml"]),
    ("build", GRADLE),
    (".gradle", GRADLE),
];
/// A directory of this name needs no marker.
const BY_NAME: &str = "__pycache__";

/// The paths of which any one, if it exists, marks `directory`.
pub fn markers_of(directory: &Path) -> impl Iterator<Item = PathBuf> {
    let beside = BESIDE.iter().filter(|(name, _)| directory.ends_with(name));
    let beside =
        beside.flat_map(|(_, markers)| *markers).map(|name| directory.with_file_name(name));
    let itself = directory.ends_with(BY_NAME).then(|| directory.to_owned());
    INSIDE.iter().map(|name| directory.join(name)).chain(beside).chain(itself)
}

/// Whether a file of this name can mark a directory as rebuildable.
pub fn is_marker(name: &OsStr) -> bool {
    let mut all = INSIDE.iter().chain(BESIDE.iter().flat_map(|(_, markers)| *markers));
    all.any(|marker| name == *marker)
}
