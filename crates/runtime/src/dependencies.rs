//! Where a sandbox keeps its tables of dependency directories.

use std::path::PathBuf;

use brig_base::Context;
use brig_base::digest::Digest;
use brig_state::record::{self, Record};

/// Its name in a sandbox's directory. In a project's, one of this name has the verdicts.
pub const DIRECTORY: &str = "dependencies";

/// Each project that the sandbox has had has a table of its own.
pub fn table_directory(context: &Context, sandbox: &str, record: &Record) -> PathBuf {
    let first = record.moved_from.as_ref().or(record.project.as_ref());
    let digest = Digest::of(first.map_or(&[][..], |path| path.as_os_str().as_encoded_bytes()));
    record::directory(context, sandbox).join(DIRECTORY).join(&digest.hex()[..24])
}
