//! Asks the user to approve a target's run, or a batch.

use brig_base::failure::Kind;
use brig_base::{Context, Failure, Result};
use brig_plan::approval::{Approval, Change};
use brig_plan::session::Session;
use brig_sandbox::approval::{Program, Proposal};

use super::plan;
use crate::grammar::{Line, flags};
use crate::{console, request};

/// The rows and columns that are assumed when stderr is not a terminal.
const PAGE: (usize, usize) = (70, 80);

/// Returns once the run is approved, or if it needs no approval.
pub fn require(context: &Context, line: &Line, session: &Session, runs_agent: bool) -> Result<()> {
    let arguments = plan::typed_arguments(line);
    let program = if runs_agent { Program::Agent(arguments.as_deref()) } else { Program::Other };
    let Some(proposal) = Proposal::new(context, session, &request::parse(line)?, program)? else {
        return Ok(());
    };
    let Proposal { plan, approval, changes, outdated } = &proposal;
    let asker = plan
        .target
        .iter()
        .map(|target| format!("The target {} of {}", target.name, target.file.display()));
    let remark = outdated
        .iter()
        .map(|outdated| format!("{}, so this will need --recreate too.\n\n", outdated.notice.text));
    let question = Question {
        asker: asker.collect(),
        approval,
        is_approved: proposal.is_approved(),
        body: &|| plan::render(plan, Some(approval)),
        changes: changes.as_deref().unwrap_or_default(),
        remark: remark.collect(),
        more_flags: outdated.as_ref().map_or("", |_| " --recreate"),
    };
    if ask(line, line.value(&flags::APPROVE), &question)? {
        proposal.approve(context)
    } else {
        Ok(())
    }
}

/// A request for approval, as it is shown to the user.
pub struct Question<'a> {
    /// Names the target or the batch that needs approval, as the start of a sentence.
    pub asker: String,
    pub approval: &'a Approval,
    /// The user has approved the same thing before.
    pub is_approved: bool,
    /// Renders the whole plan, which is shown after the list of what it may reach.
    pub body: &'a dyn Fn() -> String,
    /// What differs from the last approval.
    pub changes: &'a [Change],
    /// A closing paragraph, which may be empty.
    pub remark: String,
    /// The flags that the run needs besides `--approve`, for the hint in a refusal.
    pub more_flags: &'a str,
}

/// Gets the user's approval, or fails. `given` is the digest from `--approve`. Returns true if the user has agreed
/// just now, and false if an earlier approval holds.
pub fn ask(line: &Line, given: Option<&str>, question: &Question<'_>) -> Result<bool> {
    let digest = question.approval.digest().to_string();
    let refusal = |text: &str| {
        let failure = Failure::new(Kind::Unapproved, format!("{text}, so nothing was started"));
        failure.action(format!(
            "if you agree to all of the above, add --approve {digest}{}",
            question.more_flags
        ))
    };
    match given {
        None if question.is_approved => return Ok(false),
        Some(given) if given.trim().eq_ignore_ascii_case(&digest) => return Ok(true),
        _ => console::write_stderr(&render(question)),
    }
    if given.is_some() {
        return Err(refusal("--approve names another run"));
    }
    match (!line.has(&flags::JSON)).then(|| console::confirm("approve this run?")).flatten() {
        Some(true) => Ok(true),
        Some(false) => {
            Err(Failure::new(Kind::Unapproved, "it was not approved, so nothing was started"))
        }
        None => Err(refusal("this run needs your approval")),
    }
}

fn render(Question { asker, approval, body, changes, remark, .. }: &Question<'_>) -> String {
    let access = match approval.access() {
        [] => format!("{asker} reaches nothing of this machine but the project.\n\n"),
        lines => format!(
            "{asker} may:\n{}\n",
            String::from_iter(lines.iter().map(|line| format!("  {line}\n")))
        ),
    };
    let mut text = format!("{access}{}\n", body());
    if !changes.is_empty() {
        text += &format!(
            "Changed since you approved it:\n{}\n",
            String::from_iter(changes.iter().rev().map(describe))
        );
    }
    text += remark;
    // A hostile file could use a long plan to push the list of access off the screen, so the list is repeated at
    // the end of a text that does not fit.
    let (rows, columns) = console::terminal_size().unwrap_or(PAGE);
    let fits = |text: &str| {
        text.lines()
            .map(|line| 1 + (line.len() + 7 * line.matches('\t').count()) / columns)
            .sum::<usize>()
            < rows
    };
    match (fits(&text), fits(&access)) {
        (true, _) => text,
        (false, true) => text + &access,
        (false, false) => format!(
            "{text}{access}That list has {} lines. Scroll up, and read them all.\n",
            approval.access().len()
        ),
    }
}

fn describe(Change { subject, removed, added }: &Change) -> String {
    let marked = |mark: char, lines: &[String]| {
        String::from_iter(lines.iter().map(|line| format!("    {mark} {line}\n")))
    };
    format!("  {subject}\n{}{}", marked('-', removed), marked('+', added))
}
