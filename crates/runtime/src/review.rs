//! Where a sandbox's review is kept, and what it and the history need of a runtime.

use std::path::PathBuf;

use brig_base::{Context, Result};
use brig_dependencies::request::{News, Request};
use brig_plan::Plan;
use brig_review::Review;
use brig_state::record;
use brig_versions::history::recorder::{Instruction, Refusals};

/// The name of the review's directory in a sandbox's directory.
pub const DIRECTORY: &str = "review";

/// Offered by a runtime that serves the project itself: through a review's layers, or with a record
/// of what the guest replaces.
pub trait Reviews {
    /// Drops the changes at `paths`, and every copy that no longer differs from the host's file.
    fn discard(&self, sandbox: &str, review: &Review, paths: &[PathBuf]) -> Result<()>;

    /// Passes an instruction to the history's recorder in a running sandbox, and returns the refused changes
    /// that it reports. A stopped sandbox needs no instruction.
    fn instruct_history(&self, sandbox: &str, instruction: Instruction)
    -> Result<Option<Refusals>>;

    /// Passes a request to the file server of a running sandbox.
    fn ask_about_dependencies(&self, sandbox: &str, request: Request) -> Result<News>;
}

/// The review that the plan asks for: of all changes, or else of those to protected files.
pub fn planned(context: &Context, plan: &Plan) -> Option<Review> {
    let mut review = snapshot_in(directory(context, &plan.sandbox), plan)
        .filter(|_| plan.settings.review || plan.protects_files())?;
    (review.snapshot, review.is_protected_only) = (plan.settings.snapshot, !plan.settings.review);
    Some(review)
}

/// A review with a fixed view of the plan's project, to be kept in `top`. Returns `None` if there is no project.
pub fn snapshot_in(top: PathBuf, plan: &Plan) -> Option<Review> {
    let git_directory = plan.git_directory.as_ref().map(|git| git.mount.host.clone());
    let mut review = Review::new(top, plan.project.as_ref()?.host.clone(), git_directory);
    (review.snapshot, review.hide) = (true, plan.settings.hide.clone());
    Some(review)
}

/// Loads the review of a sandbox under `--review`. A partial review, which holds only protected files, does not count.
pub fn stored(context: &Context, sandbox: &str) -> Result<Option<Review>> {
    Ok(stored_of_any_kind(context, sandbox)?.filter(|review| !review.is_protected_only))
}

/// Loads the sandbox's review, even a partial one, which holds only protected files. This needs no runtime,
/// since a damaged record would not name one.
pub fn stored_of_any_kind(context: &Context, sandbox: &str) -> Result<Option<Review>> {
    Review::load(directory(context, sandbox))
}

fn directory(context: &Context, sandbox: &str) -> PathBuf {
    record::directory(context, sandbox).join(DIRECTORY)
}
