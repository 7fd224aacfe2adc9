//! The user's consent to the repositories of `--git-scope`.

use brig_base::failure::Reason;
use brig_base::progress::Progress;
use brig_base::{Failure, Result};
use brig_config::settings::Source;
use brig_plan::git_scope::TOKEN;
use brig_plan::request::Request;

use crate::resolve::Resolved;

/// Asks the user to confirm the repositories that were read from the project's git config, since a guest can
/// write that file. Repositories that were named with `--git-remote` or confirmed before need no question, and nor
/// does a scope that nobody asked for, since it only takes from what the token could do.
pub fn confirm(resolved: &Resolved, request: &Request, progress: &dyn Progress) -> Result<()> {
    let wanted = &resolved.plan.git_scope;
    let is_confirmed = |repository: &String| {
        resolved
            .record
            .as_ref()
            .is_some_and(|record| record.git_remotes.iter().flatten().any(|own| own == repository))
    };
    let is_default = resolved.plan.sources.git_scope == Source::Default;
    if is_default || !request.git_remotes.is_empty() || wanted.iter().all(is_confirmed) {
        return Ok(());
    }
    let list = wanted.join(", ");
    let question =
        format!("{TOKEN} will fetch, push new branches and open pull requests at {list}. Go on?");
    let named = Vec::from_iter(wanted.iter().map(|remote| format!("--git-remote {remote}")));
    match progress.confirm(&question) {
        Some(true) => Ok(()),
        Some(false) => Err(Failure::general("nothing was changed")
            .because(Reason::Declined)
            .action("to choose the repositories, name each with --git-remote URL")),
        None => Err(Failure::general(format!("--git-scope needs you to confirm {list}"))
            .because(Reason::NeedsAnswer)
            .action(format!("run this on a terminal, or with {}", named.join(" ")))),
    }
}
