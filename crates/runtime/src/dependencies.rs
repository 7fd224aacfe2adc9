//! Where a sandbox keeps its tables of dependency directories.

use std::path::PathBuf;

use brig_base::Context;
use brig_base::digest::Digest;
use brig_state::record::{self, Record};

/// Its name in a sandbox's directory. In a project's, one of this name has the verdicts.
pub const DIRECTORY: &str = "dependencies";

/// An ordinary sandbox can be given another project, so it has a table for each.
pub fn table_directory(context: &Context, sandbox: &str, record: &Record) -> PathBuf {
    let first = record
        .moved_from
        .as_ref()
        .or(record.project.as_ref())
        .filter(|_| record.project_root.is_none());
    let name = first.map_or("project".into(), |path| {
        Digest::of(path.as_os_str().as_encoded_bytes()).hex()[..24].to_owned()
    });
    record::directory(context, sandbox).join(DIRECTORY).join(name)
}
