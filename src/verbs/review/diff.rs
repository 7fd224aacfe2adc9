//! `brig diff`.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};
use std::process::{Command, Stdio};

use brig_base::json::is_default;
use brig_base::{Context, Notice, Result, ResultExt};
use brig_review::patch::{self, Patch};
use brig_sandbox::undo::LastRun;
use serde::Serialize;

use super::summary::{self, File};
use crate::grammar::{Line, flags};
use crate::{console, request};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Diff<'a> {
    sandbox: &'a str,
    project: &'a std::path::Path,
    files: Vec<File>,
    ignored_files: usize,
    ignored_bytes: u64,
    /// What the sandbox's refs lead to, where the host lacks it.
    commits: BTreeSet<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    reverted: Vec<String>,
}

pub fn diff(context: &Context, line: &Line) -> Result<u8> {
    let (sandbox, paths) =
        (request::sandbox(context, line, &Default::default())?, &line.operands[1..]);
    let (project, changes, refs, changes_git) = match sandbox.last_run(paths)? {
        Some(LastRun { project, changes, changes_git, is_taken_back }) => {
            is_taken_back
                .then(|| context.warn(Notice::new("the last run's changes have been taken back")));
            (project, changes, Vec::new(), changes_git)
        }
        None => {
            let selection = sandbox.review(paths)?;
            (selection.review.project.clone(), selection.changes()?, selection.new_refs()?, false)
        }
    };
    let files = summary::describe(&changes)?;
    let remarks = summary::remarks(&changes, !refs.is_empty())
        .chain(changes_git.then(|| "the run has changed the repository too".into()));
    if line.has(&flags::JSON) {
        let commits = refs.iter().flat_map(|new| &new.refs).map(|own| own.id.as_str()).collect();
        let reverted = changes.reverted.iter().map(|path| patch::quoted("", path)).collect();
        let (ignored_files, ignored_bytes) = (changes.ignored.len(), changes.ignored_bytes);
        let report = Diff {
            sandbox: sandbox.name(),
            project: &project,
            files,
            ignored_files,
            ignored_bytes,
            commits,
            reverted,
        };
        console::print_report("Diff", report)?;
    } else if line.has(&flags::STAT) {
        console::print(summary::text(&files, remarks))?;
    } else {
        show(context, files.iter().flat_map(|file| &file.patches))?;
        let conflicts = files
            .iter()
            .filter(|file| file.conflict)
            .map(|file| format!("a conflict: the host has changed {} too", file.path));
        conflicts.chain(remarks).for_each(|remark| context.warn(Notice::new(remark)));
    }
    Ok(0)
}

fn show<'a>(context: &Context, patches: impl Iterator<Item = &'a Patch>) -> Result<()> {
    let is_watched = io::stdout().is_terminal();
    let paint = |colour: &str, line: &String| match is_watched {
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
    let lines = |patch: &'a Patch| {
        patch
            .header
            .iter()
            .map(|line| paint("1", line))
            .chain(patch.hunks.iter().map(|line| paint(colour(line), line)))
    };
    let text: String = patches.flat_map(lines).collect();
    let pager = context
        .var("GIT_PAGER")
        .or_else(|| context.var("PAGER"))
        .or_else(|| context.which("less").map(|_| "less".into()));
    let Some(pager) = pager.filter(|_| is_watched && !text.is_empty()) else {
        return console::write(text.as_bytes()).map(drop);
    };
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", &pager])
        .env("PATH", context.safe_path())
        .env("LESS", context.var("LESS").unwrap_or("FRX".into()));
    let mut child = command.stdin(Stdio::piped()).spawn().or_cannot("start the pager")?;
    // The reader may leave before the end.
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(text.as_bytes()));
    child.wait().map(drop).or_cannot("run the pager")
}
