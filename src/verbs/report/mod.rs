//! `brig report`.

mod json;
mod text;

use brig_base::{Context, Result};
use brig_config::duration;
use brig_sandbox::report::{Period, Report};
use serde::Serialize;

use crate::grammar::{Line, flags};
use crate::{console, request};

/// A command that the report suggests to the user.
#[derive(Serialize)]
struct Next {
    command: String,
    purpose: &'static str,
}

pub fn run(context: &Context, line: &Line) -> Result<u8> {
    let since = request::parsed(line, &flags::SINCE, duration::parse)?;
    let shows_all = line.has(&flags::WHOLE_REPORT);
    let period = since.map_or(if shows_all { Period::All } else { Period::Recent }, Period::Last);
    let sandbox = request::sandbox(context, line, &Default::default())?;
    let report = sandbox.report(period)?;
    let next = next(&report, &sandbox.reference);
    match line.has(&flags::JSON) {
        true => console::print_report("Report", json::of(&sandbox, &report, &next))?,
        false => console::print(text::of(&sandbox, &report, &next, shows_all))?,
    }
    Ok(0)
}

/// What to type next, the likeliest first.
fn next(report: &Report, reference: &str) -> Vec<Next> {
    let held = || report.runs.iter().filter(|run| run.start.is_held);
    let is_held_now = held().any(|run| run.is_alive);
    let activity = report.activity.as_ref();
    let has_files = activity.is_some_and(|activity| !activity.files.is_empty());
    let has_work = has_files || activity.is_some_and(|activity| !activity.commits.is_empty());
    let is_reviewed = report.is_under_review;
    let has_protected = !report.protected.is_empty();
    let all = [
        (is_held_now, "attach", "return to it"),
        (!report.questions.is_empty(), "network rules", "see its questions, and how to answer"),
        (has_files && is_reviewed || has_protected, "diff", "see the pending changes"),
        (has_work && is_reviewed || has_protected, "apply", "take them"),
        (has_files && !is_reviewed && !has_protected, "diff", "see what the last run changed"),
        (!is_held_now && held().next().is_some(), "logs --output", "read what it wrote"),
        (
            report.traffic.iter().any(|entry| !entry.allowed),
            "network log",
            "see how to allow what was refused",
        ),
    ];
    let due =
        all.into_iter().filter(|(is_due, ..)| *is_due).map(|(_, verb, purpose)| (verb, purpose));
    let mut due: Vec<_> = due.take(3).collect();
    due.extend(due.is_empty().then_some(("run", "start it again")));
    due.into_iter()
        .map(|(verb, purpose)| Next { command: format!("brig {verb} {reference}"), purpose })
        .collect()
}
