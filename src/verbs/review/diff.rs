//! `brig diff`.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};
use std::process::{Command, Stdio};

use brig_base::json::is_default;
use brig_base::text::{self, counted};
use brig_base::{Context, Notice, Result, ResultExt};
use brig_review::Review;
use brig_review::changes::{Change, Changes};
use brig_review::patch::{self, Patch};
use brig_review::refs::Ref;
use serde::Serialize;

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
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct File {
    path: String,
    status: &'static str,
    #[serde(skip_serializing_if = "is_default")]
    old_mode: Option<&'static str>,
    #[serde(skip_serializing_if = "is_default")]
    new_mode: Option<&'static str>,
    binary: bool,
    added: usize,
    removed: usize,
    conflict: bool,
    #[serde(skip)]
    patches: Vec<Patch>,
}

fn describe(review: &Review, changes: &Changes) -> Result<Vec<File>> {
    let layer = review.layer()?;
    let file = |change: &Change| {
        let patches =
            patch::of(&layer, change).or_cannot(format_args!("read {}", change.path.display()))?;
        Ok(File {
            path: patch::quoted("", &change.path),
            status: change.status(),
            old_mode: change.old.mode(),
            new_mode: change.new.mode(),
            binary: patches.iter().any(|patch| patch.is_binary),
            added: patches.iter().map(|patch| patch.added).sum(),
            removed: patches.iter().map(|patch| patch.removed).sum(),
            conflict: change.is_conflict,
            patches,
        })
    };
    changes.files.iter().map(file).collect()
}

pub fn diff(context: &Context, line: &Line) -> Result<u8> {
    let sandbox = request::sandbox(context, line, &Default::default())?;
    let selection = sandbox.review(&line.operands[1..])?;
    let (review, changes, refs) = (&selection.review, selection.changes()?, &selection.new_refs()?);
    if line.has(&flags::JSON) {
        let (files, ignored_files, ignored_bytes) =
            (describe(review, &changes)?, changes.ignored.len(), changes.ignored_bytes);
        console::print_report(
            "Diff",
            Diff {
                sandbox: sandbox.name(),
                project: &review.project,
                files,
                ignored_files,
                ignored_bytes,
                commits: refs.iter().map(|own| own.id.as_str()).collect(),
            },
        )?;
    } else if line.has(&flags::STAT) {
        console::print(summary(review, &changes, refs)?)?;
    } else {
        let files = describe(review, &changes)?;
        show(context, files.iter().flat_map(|file| &file.patches))?;
        let conflicts = files
            .iter()
            .filter(|file| file.conflict)
            .map(|file| format!("the host has changed {} too", file.path));
        conflicts
            .chain(remarks(&changes, refs))
            .for_each(|remark| context.warn(Notice::new(remark)));
    }
    Ok(0)
}

pub(super) fn summary(review: &Review, changes: &Changes, refs: &[Ref]) -> Result<String> {
    let files = describe(review, changes)?;
    let row = |file: &File| {
        let size = if file.binary {
            "binary".into()
        } else {
            format!("+{} -{}", file.added, file.removed)
        };
        let marks = [
            (file.new_mode == Some("120000"), "symlink"),
            (file.new_mode == Some("100755"), "executable"),
            (file.conflict, "CONFLICT"),
        ];
        let marks: Vec<_> =
            marks.iter().filter(|(holds, _)| *holds).map(|(_, mark)| *mark).collect();
        vec![file.status.into(), file.path.clone(), size, marks.join(", ")]
    };
    let rows = console::table(&files.iter().map(row).collect::<Vec<_>>(), "  ", &[]);
    Ok(remarks(changes, refs)
        .fold(format!("{rows}{} changed", counted(files.len(), "file")), |text, remark| {
            format!("{text}\n{remark}")
        }))
}

fn remarks(changes: &Changes, refs: &[Ref]) -> impl Iterator<Item = String> {
    let mut tops: Vec<_> = changes
        .ignored
        .iter()
        .filter_map(|path| Some(patch::quoted("", path.iter().next()?.as_ref())))
        .collect();
    tops.dedup();
    let ignored = (!tops.is_empty()).then(|| {
        let (count, size, more) = (
            counted(changes.ignored.len(), "ignored file"),
            text::size(changes.ignored_bytes),
            if tops.len() > 5 { ", ..." } else { "" },
        );
        format!(
            "left out unless named: {count}, {size}, in {}{more}",
            tops[..tops.len().min(5)].join(", ")
        )
    });
    ignored.into_iter().chain(
        (!refs.is_empty())
            .then(|| "the sandbox has new commits, which `apply` brings as a branch".into()),
    )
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
