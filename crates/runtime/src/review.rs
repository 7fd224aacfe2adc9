//! Where a sandbox's review is kept, and what it needs of a runtime.

use std::path::PathBuf;

use brig_base::{Context, Result};
use brig_plan::Plan;
use brig_review::Review;
use brig_state::record;

/// Offered by a runtime that serves the project through a review's layers.
pub trait Reviews {
    /// Drops the changes at `paths`, and every copy that no longer differs from the host's file.
    fn discard(&self, sandbox: &str, review: &Review, paths: &[PathBuf]) -> Result<()>;
}

/// The review that the plan asks for.
pub fn planned(context: &Context, plan: &Plan) -> Option<Review> {
    let project = plan.project.as_ref().filter(|_| plan.review)?.host.clone();
    let git_directory = plan.git_directory.as_ref().map(|git| git.mount.host.clone());
    Some(Review::new(directory(context, &plan.sandbox), project, git_directory))
}

/// The review that the sandbox has. It is found without the runtime, which a damaged record
/// would not name.
pub fn stored(context: &Context, sandbox: &str) -> Result<Option<Review>> {
    Review::load(directory(context, sandbox))
}

fn directory(context: &Context, sandbox: &str) -> PathBuf {
    record::directory(context, sandbox).join("review")
}
