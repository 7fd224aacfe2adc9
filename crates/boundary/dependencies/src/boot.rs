//! Brings a table in line with the settings of a new boot.

use std::collections::HashMap;
use std::io::Result;
use std::path::{Path, PathBuf};

use rustix::fs::Mode;

use crate::rules::{Kind, Rules};
use crate::table::{Entry, Table};

/// Updates the table for this boot's rules and flags, and drops the entries that hold nothing of the guest's.
/// `guest_dirs` maps each `--guest-dir` to its name on the guest's disk.
pub fn adjust(
    table: &mut Table,
    rules: &Rules,
    guest_dirs: &HashMap<PathBuf, String>,
) -> Result<()> {
    for (path, entry) in table.entries.clone() {
        if entry.is_asked_for && !guest_dirs.contains_key(&path) {
            // Only the entry goes. The disk keeps the directory under its fixed name, for when the flag is given again.
            table.set(&path, None)?;
        } else if !entry.is_changed && entry.disk.is_none() {
            table.replace(&path, None)?;
        } else if !entry.is_asked_for && rules.is_live(&path) {
            table.set_dormant(&path, true)?;
        }
    }
    for path in Vec::from_iter(table.dormant.keys().cloned()) {
        let is_free = !table.decides(&path) && table.below(&path).next().is_none();
        (is_free && !rules.is_live(&path)).then(|| table.set_dormant(&path, false)).transpose()?;
    }
    for (path, disk) in guest_dirs {
        let is_covered =
            table.top_of(path).is_some_and(|top| top != path || table.entries[top].is_asked_for);
        (!is_covered).then(|| add_guest_dir(table, path, disk.clone())).transpose()?;
    }
    table.sweep()
}

/// Adds the entry of a `--guest-dir` at `path`. `disk` is the directory's name on the guest's disk.
pub fn add_guest_dir(table: &mut Table, path: &Path, disk: String) -> Result<()> {
    let object = Table::new_name()?;
    rustix::fs::mkdirat(&table.objects, &object, Mode::from_raw_mode(0o755))?;
    let entry = Entry {
        kind: Kind::Build,
        object: Some(object),
        disk: Some(disk),
        is_changed: true,
        is_asked_for: true,
        ..Entry::default()
    };
    table.cover(path, entry)
}
