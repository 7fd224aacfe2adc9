//! `brig undo`.

use std::num::NonZeroUsize;
use std::path::Path;

use brig_base::text::counted;
use brig_base::{Context, Failure, Result};
use brig_review::history::{Kind, Step};
use brig_review::patch::quoted;
use brig_sandbox::Sandbox;
use jiff::Timestamp;
use serde::Serialize;

use super::review::summary::{self, File};
use crate::console::{self, Spinner};
use crate::grammar::{Line, flags};
use crate::request;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    sandbox: &'a str,
    project: &'a Path,
    steps: Vec<Kind>,
    files: Vec<File>,
    ignored_files: usize,
    /// Under review: how many of the sandbox's own files change.
    pending_files: usize,
    git: bool,
    left: Vec<String>,
    lost: Vec<String>,
}

#[derive(Serialize)]
struct Row {
    kind: Kind,
    began: String,
    files: usize,
    git: bool,
    complete: bool,
}

fn began(step: &Step) -> Timestamp {
    Timestamp::from_second(step.began).unwrap_or_default()
}

pub fn run(context: &Context, line: &Line) -> Result<u8> {
    let (sandbox, paths) =
        (request::sandbox(context, line, &Default::default())?, &line.operands[1..]);
    if line.has(&flags::LIST) {
        return if paths.is_empty() {
            list(&sandbox, line)
        } else {
            Err(Failure::usage("--list takes no path"))
        };
    }
    let count =
        line.value(&flags::STEPS).map(|text| text.parse().map(NonZeroUsize::get)).transpose();
    let count = count.map_err(|_| Failure::usage("--steps takes a positive whole number"))?;
    let prepared =
        sandbox.prepare_undo(paths, count, line.has(&flags::EVEN_IF_CHANGED), &Spinner)?;
    let (undo, project) = (&prepared.undo, prepared.history.project.clone());
    let report = Report {
        sandbox: sandbox.name(),
        project: &project,
        steps: prepared.steps.iter().map(|step| step.kind).collect(),
        files: summary::describe(&prepared.changes)?,
        ignored_files: prepared.changes.ignored.len(),
        pending_files: undo.pending_files(),
        git: undo.changes_git(),
        left: undo.left.iter().map(|path| quoted("", path)).collect(),
        lost: undo.lost.iter().map(|change| quoted("", &change.path)).collect(),
    };
    let what = match (&prepared.unfinished, &prepared.steps[..]) {
        (Some(step), _) | (_, [step]) => {
            format!("the {} of {}", step.kind, console::local_time(began(step)))
        }
        (_, steps) => format!("the last {}", counted(steps.len(), "step")),
    };
    let (question, done) = match prepared.unfinished {
        Some(_) => (format!("finish {what}, which was cut short?"), format!("finished {what}")),
        None if undo.is_empty() => {
            return console::conclude(
                line,
                format!("nothing is left of {what} to take back"),
                "Undo",
                report,
            );
        }
        None => {
            let remarks = [
                summary::ignored(&prepared.changes),
                report.git.then(|| "the repository, whose objects all stay".into()),
                (report.pending_files > 0).then(|| {
                    format!("{} in the sandbox's review", counted(report.pending_files, "file"))
                }),
            ];
            let remarks = remarks.into_iter().flatten();
            let text = match report.files.is_empty() {
                true => format!(
                    "this changes {}",
                    remarks
                        .reduce(|all, next| format!("{all}, and {next}"))
                        .unwrap_or("no file".into())
                ),
                false => {
                    summary::text(&report.files, remarks.map(|remark| format!("and {remark}")))
                }
            };
            console::tell(line, text)?;
            let further = prepared.steps.len() + 2;
            (
                format!("take back {what} in {}?", project.display()),
                format!(
                    "took back {what}; another `brig undo` brings it back, and with `--steps {further}` goes further"
                ),
            )
        }
    };
    console::require_consent(line, "undone", &question)?;
    prepared.run()?;
    console::conclude(line, done, "Undo", report)
}

fn list(sandbox: &Sandbox<'_>, line: &Line) -> Result<u8> {
    let mut table = vec![["STEPS", "WHAT", "BEGAN", "CHANGED"].map(String::from).to_vec()];
    let mut rows = Vec::new();
    for ((step, summary), count) in sandbox.steps()?.iter().zip(1..) {
        let complete = step.is_complete() && summary.lost.is_empty();
        let (git, gap) = (
            if summary.has_git_changes { ", the repository" } else { "" },
            if complete { "" } else { " (not all kept)" },
        );
        let changed = format!("{}{git}{gap}", counted(summary.files, "file"));
        table.push(vec![
            format!("{count}"),
            step.kind.to_string(),
            console::local_time(began(step)),
            changed,
        ]);
        rows.push(Row {
            kind: step.kind,
            began: began(step).to_string(),
            files: summary.files,
            git: summary.has_git_changes,
            complete,
        });
    }
    console::conclude(
        line,
        if rows.is_empty() {
            format!("{} has nothing to undo", sandbox.reference)
        } else {
            console::table(&table, "  ", &[])
        },
        "StepList",
        serde_json::json!({"sandbox": sandbox.name(), "steps": rows}),
    )
}
