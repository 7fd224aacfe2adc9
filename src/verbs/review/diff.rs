//! `brig diff`.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};
use std::process::{Command, Stdio};

use brig_base::json::is_default;
use brig_base::{Context, Notice, Result, ResultExt};
use brig_review::change::Changes;
use brig_review::patch::{self, Patch};
use brig_sandbox::undo::{Shown, Span};
use serde::Serialize;

use super::summary::{self, Listed};
use crate::grammar::{Line, flags};
use crate::{console, request};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Diff<'a> {
    sandbox: &'a str,
    project: &'a std::path::Path,
    files: Listed<'a>,
    ignored_files: usize,
    ignored_bytes: u64,
    /// The ids that the sandbox's git refs point to, where the host lacks them.
    commits: BTreeSet<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    reverted: Vec<String>,
}

pub fn diff(context: &Context, line: &Line) -> Result<u8> {
    let sandbox = request::sandbox(context, line, &Default::default());
    let paths = &line.operands[1..];
    let wanted = request::wanted_steps(line)?;
    let reviewed = sandbox.as_ref().ok().filter(|_| wanted.span == Span::Last);
    let mut waiting = Vec::new();
    let (name, project, changes, refs, changes_git) = match reviewed {
        Some(sandbox)
            if sandbox.is_under_review()?
                || sandbox.record.as_ref().is_some_and(|record| record.project_id.is_none()) =>
        {
            let selection = sandbox.review(paths)?;
            (
                sandbox.name().into(),
                selection.review.project.clone(),
                selection.changes()?,
                selection.new_refs()?,
                false,
            )
        }
        _ => {
            let pending = reviewed.and_then(|sandbox| sandbox.review(paths).ok());
            let pending = pending
                .map(|selection| selection.changes_if_any())
                .transpose()?
                .unwrap_or_default();
            waiting =
                Vec::from_iter(pending.files.iter().map(|change| patch::quoted("", &change.path)));
            let history = request::history(context, line, &sandbox)?;
            let shown = history.diff(paths, wanted);
            // A run that has changed only protected files has no step.
            let Shown { mut changes, changes_git, is_taken_back } =
                if waiting.is_empty() { shown? } else { shown.unwrap_or_default() };
            if is_taken_back {
                let whose =
                    if wanted.span == Span::Last { "the last run's" } else { "those steps'" };
                context.warn(Notice::new(format!("{whose} changes have been taken back")));
            }
            changes.append(pending, "".as_ref());
            (
                history.sandbox.clone().unwrap_or_default(),
                history.project().into(),
                changes,
                Vec::new(),
                changes_git,
            )
        }
    };
    let waiting = (!waiting.is_empty())
        .then(|| format!("not in the project until `brig apply`: {}", summary::first_few(waiting)));
    let remarks = summary::remarks(&changes, !refs.is_empty())
        .chain(changes_git.then(|| "the run has changed the repository too".into()))
        .chain(waiting);
    if line.has(&flags::JSON) {
        let commits = refs.iter().flat_map(|new| &new.refs).map(|own| own.id.as_str()).collect();
        let reverted = changes.reverted.iter().map(|path| patch::quoted("", path)).collect();
        let ignored_files = changes.ignored.len();
        let ignored_bytes = changes.ignored_bytes;
        let report = Diff {
            sandbox: &name,
            project: &project,
            files: Listed(&changes),
            ignored_files,
            ignored_bytes,
            commits,
            reverted,
        };
        console::print_report("Diff", report)?;
    } else if line.has(&flags::STAT) {
        summary::print(&changes, remarks)?;
    } else {
        show(context, &changes)?;
        let renames =
            changes.renames.iter().filter(|rename| rename.is_conflict).map(|rename| &*rename.from);
        let conflicts = renames.chain(changes.conflicts());
        let conflicts = conflicts.map(|path| {
            format!("a conflict: the host has changed {} too", patch::quoted("", path))
        });
        conflicts.chain(remarks).for_each(|remark| context.warn(Notice::new(remark)));
    }
    Ok(0)
}

fn show(context: &Context, changes: &Changes) -> Result<()> {
    let shows_progress = io::stdout().is_terminal();
    let paint = |colour: &str, line: &String| match shows_progress {
        false => format!("{line}\n"),
        true if context.raw("NO_COLOR").is_some() || colour.is_empty() => {
            format!("{}\n", line.replace('\r', "^M"))
        }
        true => format!("\x1b[{colour}m{}\x1b[m\n", line.replace('\r', "^M")),
    };
    let colour = |line: &String| {
        [('+', "32"), ('-', "31"), ('@', "36")]
            .iter()
            .find(|(mark, _)| line.starts_with(*mark))
            .map_or("", |(_, colour)| *colour)
    };
    let write_all = |to: &mut dyn Write| {
        for file in summary::each(changes) {
            for Patch { header, hunks, .. } in &file.map_err(io::Error::other)?.patches {
                let lines = header
                    .iter()
                    .map(|line| paint("1", line))
                    .chain(hunks.iter().map(|line| paint(colour(line), line)));
                to.write_all(String::from_iter(lines).as_bytes())?;
            }
        }
        to.flush()
    };
    let pager = context
        .var("GIT_PAGER")
        .or_else(|| context.var("PAGER"))
        .or_else(|| context.which("less").map(|_| "less".into()));
    let Some(pager) = pager.filter(|_| shows_progress && changes.count() > 0) else {
        return console::stream(write_all).map(drop);
    };
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", &pager])
        .env("PATH", context.safe_path())
        .env("LESS", context.var("LESS").unwrap_or("FRX".into()));
    let mut child = command.stdin(Stdio::piped()).spawn().or_cannot("start the pager")?;
    let written =
        child.stdin.take().map_or(Ok(()), |stdin| write_all(&mut io::BufWriter::new(stdin)));
    child.wait().or_cannot("run the pager")?;
    // The user may quit the pager before the end, which is no failure.
    written
        .or_else(
            |error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) },
        )
        .or_cannot("show the changes")
}
