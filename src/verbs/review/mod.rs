//! `brig apply` and `brig discard`.

mod diff;

use brig_base::text::counted;
use brig_base::{Context, Notice, Result};
use brig_review::commits::{Imported, MAX_IMPORTED};
use brig_sandbox::review::{Applied, Discarded};

pub use self::diff::diff;
use crate::console::{self, Spinner};
use crate::grammar::Line;
use crate::request;

pub fn apply(context: &Context, line: &Line) -> Result<u8> {
    let sandbox = request::sandbox(context, line, &Default::default())?;
    let selection = sandbox.review(&line.operands[1..])?;
    let (review, prepared) = (&selection.review, selection.prepare(&Spinner)?);
    console::print(diff::summary(review, &prepared.changes, &prepared.refs)?)?;
    if !prepared.is_empty() {
        console::require_consent(
            line,
            "applied",
            &format!("apply this to {}?", review.project.display()),
        )?;
        let Applied { imported, refs_left, files } = prepared.apply(&Spinner)?;
        if files.is_ok() {
            console::print(format!("applied {}", counted(prepared.changes.files.len(), "file")))?;
        }
        imported.iter().try_for_each(|imported| console::print(arrival(imported)))?;
        files?;
        if let Some(branch) = imported.iter().find(|imported| imported.is_line_of_work()) {
            context
                .warn(how_to_merge(&branch.name, review.can_fast_forward(context, &branch.name)));
        }
        if refs_left > 0 {
            let text = format!("one `apply` brings {MAX_IMPORTED} refs, so {refs_left} are left");
            context.warn(Notice::new(text).action("apply again for the rest"));
        }
    }
    prepared.finish().map(|()| 0)
}

fn arrival(imported @ Imported { source, name, .. }: &Imported) -> String {
    match (imported.is_line_of_work(), imported.is_branch) {
        (true, _) => format!("the sandbox's commits are on the branch {name}"),
        (_, true) => format!("the sandbox has a stash, which `git stash apply {name}` takes"),
        _ => format!("the sandbox's {source} is {name} here"),
    }
}

/// Says how to take the guest's commits. Each command is safe even if the user commits before they
/// run it.
fn how_to_merge(branch: &str, can_fast_forward: bool) -> Notice {
    // The guest chose the name, and the user will paste it into a shell.
    let branch = shlex::try_quote(branch).unwrap_or_default();
    Notice::new("your own branch has not moved").action(match can_fast_forward {
        true => format!("to take these commits: git merge-base --is-ancestor HEAD {branch} && git reset {branch}"),
        false => format!("it has newer commits; to merge: git add -A && git stash && git merge {branch} && git stash pop"),
    })
}

pub fn discard(context: &Context, line: &Line) -> Result<u8> {
    let sandbox = request::sandbox(context, line, &Default::default())?;
    let what = match sandbox.review(&line.operands[1..])?.discard(&Spinner)? {
        Discarded::Files(count) => counted(count, "file"),
        Discarded::WholeReview => "a project that is gone".into(),
    };
    console::print(format!("discarded the changes to {what}")).map(|()| 0)
}
