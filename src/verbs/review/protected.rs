//! Asks the user about changes to protected files: when a run has ended, and in `brig apply`.

use std::time::SystemTime;

use brig_base::text::counted;
use brig_base::{Context, Notice, Result, ResultExt};
use brig_review::change::Changes;
use brig_review::patch::quoted;
use brig_sandbox::Sandbox;
use brig_sandbox::protected::Pending;
use brig_sandbox::review::{Prepared, Scope};

use super::summary;
use crate::console::{self, Spinner};
use crate::grammar::{Line, flags};

/// A question shows no more of a patch than this.
const MAX_LINES: usize = 200;
const MAX_COLUMNS: usize = 500;
const RISK: &str = "can run programs on this machine";

/// Shows the changes that a command has left pending, and asks whether to apply them. They are only
/// named if they are older than the command, or nobody is there.
pub fn offer(context: &Context, sandbox: &Sandbox, began: SystemTime, may_ask: bool) {
    let Some(pending) = Pending::or_warn(context, sandbox.name()) else { return };
    if may_ask && pending.changes.has_any_since(began) {
        match ask_and_apply(sandbox) {
            Ok(true) => return,
            Ok(false) => {}
            Err(failure) => context.warn(failure.notice),
        }
    }
    context.warn(pending.notice(&sandbox.reference));
    pending.committed_notice(context).into_iter().for_each(|notice| context.warn(notice));
}

fn ask_and_apply(sandbox: &Sandbox) -> Result<bool> {
    let selection = sandbox.review(&[""; 0])?;
    let prepared = selection.prepare(Scope::Clean, &Spinner)?;
    let count = counted(prepared.changes.files.len(), "file");
    let changes = &prepared.changes;
    // The guest may have left colours that would hide the text.
    console::write(b"\x1b[0m\x1b(B\x0f\x1b[?7h")?;
    console::write_stderr(&format!(
        "\n{}{}\n",
        patches(changes, &sandbox.reference)?,
        summary::brief(changes, [].into_iter())?
    ));
    // Keys that were typed for the agent must not count as the answer.
    rustix::termios::tcflush(std::io::stdin(), rustix::termios::QueueSelector::IFlush)
        .or_log("drop the keys typed ahead");
    let question = format!(
        "the sandbox's changes to these {RISK}. Apply them to {}?",
        selection.review.project.display()
    );
    if console::confirm(&question) != Some(true) {
        return Ok(false);
    }
    prepared.apply(&Spinner)?.files?;
    console::write_stderr(&format!("applied {count}\n"));
    prepared.finish().map(|()| true)
}

/// The patches of the protected files, as far as a question has room for them.
fn patches(changes: &Changes, reference: &str) -> Result<String> {
    let mut lines = Vec::new();
    for file in summary::each(changes)
        .filter(|file| file.as_ref().map_or(true, |file| file.protected.is_some()))
    {
        lines.extend(
            file?.patches.into_iter().flat_map(|patch| patch.header.into_iter().chain(patch.hunks)),
        );
        if lines.len() > MAX_LINES {
            break;
        }
    }
    let is_cut = lines.len() > MAX_LINES
        || lines.iter().any(|line| unicode_width::UnicodeWidthStr::width(&**line) > MAX_COLUMNS);
    let shown = lines
        .iter()
        .take(MAX_LINES)
        .map(|line| format!("{:.MAX_COLUMNS$}\n", line.replace('\r', "^M")));
    Ok(shown
        .chain(
            is_cut
                .then(|| format!("... THIS IS NOT ALL: `brig diff {reference}` shows the rest\n")),
        )
        .collect())
}

/// Leaves out of `apply` the protected files that no path has named, unless the user agrees to them. `-y` does not
/// count as agreeing, since a script passes it whatever is pending. Returns true if the user has just agreed and
/// those are all the files, so that they need no second question.
pub fn confirm(
    context: &Context,
    line: &Line,
    reference: &str,
    prepared: &mut Prepared<'_>,
) -> Result<bool> {
    let unnamed = Vec::from_iter(
        prepared
            .changes
            .unnamed_protected()
            .map(|(path, kind)| format!("{} ({})", quoted("", path), kind.description())),
    );
    if unnamed.is_empty() {
        return Ok(false);
    }
    let question = format!(
        "{} of them {RISK}. Take {} too?",
        unnamed.len(),
        if unnamed.len() == 1 { "it" } else { "those" }
    );
    if !line.has(&flags::YES) && console::can_ask() {
        console::write_stderr(&patches(&prepared.changes, reference)?);
        let is_all = unnamed.len() == prepared.changes.files.len();
        if console::confirm(&if is_all { format!("this {RISK}. Apply it?") } else { question })
            == Some(true)
        {
            return Ok(is_all);
        }
    }
    let first = prepared
        .changes
        .unnamed_protected()
        .next()
        .map(|(path, _)| path.to_string_lossy().into_owned())
        .unwrap_or_default();
    let notice = unnamed
        .iter()
        .take(MAX_LINES)
        .fold(Notice::new(format!("these stay pending, since they {RISK}")), Notice::note);
    // The guest chose the name, and the user will paste it into a shell.
    context.warn(
        notice
            .action(format!(
                "to take one, name it: brig apply {reference} -- {}",
                shlex::try_quote(&first).unwrap_or_default()
            ))
            .essential(),
    );
    prepared.changes.leave_out_unnamed_protected();
    Ok(false)
}
