//! Where a sandbox keeps its tables of dependency directories.

use std::path::PathBuf;

use brig_base::Context;
use brig_base::digest::Digest;
use brig_state::record::{self, Record};

/// The name of the directory of tables in a sandbox's directory. A project's directory has one of the same
/// name, which holds the verdicts.
pub const DIRECTORY: &str = "dependencies";

/// The directory of the sandbox's table for its current project. An ordinary sandbox can be given another
/// project, so it has a table for each.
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
