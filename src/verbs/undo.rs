//! `brig undo`.

use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use brig_base::text::{counted, size};
use brig_base::{Context, Failure, Result, ResultExt, json};
use brig_review::change;
use brig_review::history::{Kind, Step};
use brig_review::patch::quoted;
use brig_sandbox::undo::{PreparedUndo, ProjectHistory, Span, StepSelection, shortfall};
use jiff::Timestamp;
use serde::Serialize;

use super::review::summary::{self, Listed};
use crate::console::{self, Spinner};
use crate::grammar::{Line, flags};
use crate::request;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    sandbox: &'a str,
    project: &'a Path,
    steps: Vec<Kind>,
    files: Listed<'a>,
    ignored_files: usize,
    /// How many files change in the sandbox's review, if it has one.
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
    sandbox: String,
    /// The run that the step belongs to, which is the same for all of that run's turns.
    run: u64,
}

fn began(step: &Step) -> Timestamp {
    Timestamp::from_second(step.began()).unwrap_or_default()
}

pub fn run(context: &Context, line: &Line) -> Result<u8> {
    let paths = &line.operands[1..];
    let wanted = request::wanted_steps(line)?;
    let alone = [flags::LIST, flags::FORGET].into_iter().find(|flag| line.has(flag));
    if let Some(flag) = alone.as_ref().filter(|_| !paths.is_empty()) {
        return Err(Failure::usage(format!("{} takes no path", flag.name)));
    } else if line.has(&flags::FORGET) && (wanted.span != Span::Last || line.has(&flags::LIST)) {
        return Err(Failure::usage(
            "--forget deletes the whole history, so it goes with no other choice of steps",
        ));
    }
    let sandbox = request::sandbox(context, line, &Default::default());
    let mut history = request::history(context, line, &sandbox)?;
    if line.has(&flags::LIST) {
        return list(&history, line, wanted);
    } else if line.has(&flags::FORGET) {
        return forget(&mut history, line);
    }
    let prepared =
        history.prepare_undo(paths, wanted, line.has(&flags::EVEN_IF_CHANGED), &Spinner)?;
    let shortfall = shortfall(&prepared.undo, &prepared.steps);
    let what = match (&prepared.unfinished, &prepared.steps[..]) {
        (Some(step), _) | (_, [step]) => {
            format!("the {} of {}", noun(step), console::local_time(began(step)))
        }
        (_, steps) => format!("the last {}", counted(steps.len(), "step")),
    };
    if prepared.unfinished.is_none() && prepared.undo.is_empty() {
        if line.has(&flags::JSON) || shortfall.is_none() {
            console::conclude(
                line,
                format!("nothing is left of {what} to take back"),
                "Undo",
                report(&history, &prepared),
            )?;
        }
        return shortfall.map_or(Ok(0), Err);
    }
    let (question, done) = match (&prepared.unfinished, &shortfall) {
        (Some(_), _) => {
            (format!("finish {what}, which was cut short?"), format!("finished {what}"))
        }
        (None, shortfall) => {
            console::tell(line, describe(&prepared)?)?;
            let part = if shortfall.is_some() { "what is kept of " } else { "" };
            let reference = &history.reference;
            let further = prepared.steps.len() + 2;
            let done = format!(
                "took back {part}{what}; another `brig undo {reference}` brings it back, and with `--steps {further}` goes further"
            );
            (format!("take back {part}{what} in {}?", history.project().display()), done)
        }
    };
    if let Some(shortfall) = shortfall.as_ref().filter(|_| !line.has(&flags::YES)) {
        context.warn(shortfall.notice.clone().essential());
    }
    console::require_consent(line, "undone", &question)?;
    // The report reads the files that are about to change, and is printed only once they have.
    let report = line
        .has(&flags::JSON)
        .then(|| set_aside(report(&history, &prepared)))
        .transpose()
        .or_cannot("write the report")?;
    let made = prepared.run()?;
    let told = match report {
        Some(mut report) => {
            console::stream(|stdout| io::copy(&mut report, stdout).map(drop)).map(drop)
        }
        None => console::print(done),
    };
    let skipped = change::refuse(
        Failure::general("these were changed while the undo ran, and stay as they are"),
        made.skipped.iter().map(PathBuf::as_path),
        "another `brig undo --steps 2` takes them back",
    );
    made.close().and(told).and(skipped).and(shortfall.map_or(Ok(0), Err))
}

fn noun(step: &Step) -> String {
    match step.kind {
        Kind::Run if step.run != step.number => "turn".into(),
        Kind::Ssh => "SSH session".into(),
        kind => kind.to_string(),
    }
}

fn report<'a>(history: &'a ProjectHistory<'_>, prepared: &'a PreparedUndo<'_>) -> Report<'a> {
    let undo = &prepared.undo;
    Report {
        sandbox: &prepared.sandbox,
        project: history.project(),
        steps: prepared.steps.iter().map(|step| step.kind).collect(),
        files: Listed(&prepared.changes),
        ignored_files: prepared.changes.ignored.len(),
        pending_files: undo.pending_files(),
        git: undo.changes_git(),
        left: undo.left().map(|path| quoted("", path)).collect(),
        lost: undo.lost().chain(undo.without_objects()).map(|path| quoted("", path)).collect(),
    }
}

/// Writes the report to a temporary file, and returns that file, ready to be read.
fn set_aside(report: Report<'_>) -> io::Result<BufReader<std::fs::File>> {
    let mut writer = BufWriter::new(tempfile::tempfile()?);
    json::write_indented(&mut writer, &console::report("Undo", report))?;
    writer.write_all(b"\n")?;
    let mut file = writer.into_inner()?;
    file.rewind().map(|()| BufReader::new(file))
}

fn describe(PreparedUndo { undo, changes, .. }: &PreparedUndo<'_>) -> Result<String> {
    let remarks = [
        summary::ignored(changes),
        undo.changes_git().then(|| "the repository, whose objects all stay".into()),
        (undo.pending_files() > 0)
            .then(|| format!("{} in the sandbox's review", counted(undo.pending_files(), "file"))),
    ];
    let remarks = remarks.into_iter().flatten();
    if changes.count() > 0 {
        return summary::brief(changes, remarks.map(|remark| format!("and {remark}")));
    }
    Ok(format!(
        "this changes {}",
        remarks.reduce(|all, next| format!("{all}, and {next}")).unwrap_or("no file".into())
    ))
}

fn list(history: &ProjectHistory<'_>, line: &Line, wanted: StepSelection) -> Result<u8> {
    let mut table =
        vec![["STEPS", "WHAT", "BEGAN", "CHANGED", "SANDBOX"].map(String::from).to_vec()];
    let mut rows = Vec::new();
    let mut count = 0;
    for (step, summary) in history.list()? {
        let complete = step.is_complete() && !summary.has_losses;
        let git = if summary.has_git_changes { ", the repository" } else { "" };
        let changed = format!(
            "{}{git}{}",
            counted(summary.files, "file"),
            if complete { "" } else { " (not all kept)" }
        );
        let is_counted = wanted.with_users || !step.kind.is_users();
        count += usize::from(is_counted);
        let number = if is_counted { count.to_string() } else { "-".into() };
        table.push(vec![
            number,
            noun(&step),
            console::local_time(began(&step)),
            changed,
            step.sandbox.clone(),
        ]);
        rows.push(Row {
            kind: step.kind,
            began: began(&step).to_string(),
            files: summary.files,
            git: summary.has_git_changes,
            complete,
            sandbox: step.sandbox.clone(),
            run: step.run,
        });
    }
    if rows.iter().all(|row| Some(&row.sandbox) == history.sandbox.as_ref()) {
        table.iter_mut().for_each(|row| row.truncate(4));
    }
    let text = if rows.is_empty() {
        format!("{} has nothing to undo", history.reference)
    } else {
        console::table(&table, "  ", &[])
    };
    let report = serde_json::json!({"sandbox": history.sandbox.as_deref().unwrap_or_default(), "steps": rows});
    console::conclude(line, text, "StepList", report)
}

fn forget(history: &mut ProjectHistory<'_>, line: &Line) -> Result<u8> {
    let project = history.project().to_owned();
    let bytes = history.size()?;
    let question = format!(
        "nothing that was done in {} so far can then be undone, and no checkpoint of it restored. Delete its history of {}?",
        project.display(),
        size(bytes)
    );
    console::require_consent(line, "deleted", &question)?;
    let steps = history.forget(&Spinner)?;
    let report = serde_json::json!({"project": project, "steps": steps, "bytes": bytes});
    console::conclude(
        line,
        format!("deleted the history of {}, {}", project.display(), size(bytes)),
        "HistoryRemoved",
        report,
    )
}
