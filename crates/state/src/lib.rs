//! What brig remembers of its sandboxes: their records, approvals, locks and runs, their projects, their questions
//! and the user's answers, what each could write, those that were removed, and the records that the Go brig left.
//!
//! No guest sees these files, so they are trusted; one that cannot be read is never taken for an
//! empty one. `plan` reads them, and `sandbox` and the runtimes change them.
#![forbid(unsafe_code)]

pub mod answers;
pub mod approval;
pub mod checkpoint;
pub mod consents;
pub mod exposure;
pub mod go_records;
pub mod project;
pub mod questions;
pub mod record;
pub mod removed;
pub mod runs;

use brig_base::{Context, Notice, Result};

/// The context of this process: its variables and its current directory.
pub fn process_context(warnings: Box<dyn Fn(Notice) + Send + Sync>) -> Result<Context> {
    let cwd = std::env::current_dir().unwrap_or_default();
    Context::new(std::env::vars_os(), cwd, warnings, exposure::load)
}
