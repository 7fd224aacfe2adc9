//! `brig apply`, `brig discard` and `brig sync`.

mod diff;
pub mod protected;
pub mod summary;

use std::path::Path;

use brig_base::json::is_default;
use brig_base::text::counted;
use brig_base::{Context, Failure, Notice, Result};
use brig_review::change::{self, Changes};
use brig_review::commits::{Imported, MAX_IMPORTED};
use brig_review::patch::quoted;
use brig_sandbox::review::{Applied, Discarded, Scope, Synced};
use serde::Serialize;

pub use self::diff::diff;
use self::summary::File;
use crate::console::{self, Spinner};
use crate::grammar::{Line, flags};
use crate::request;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ApplyReport<'a> {
    sandbox: &'a str,
    project: &'a Path,
    files: Vec<File>,
    refs: Vec<RefReport<'a>>,
    lfs_objects: usize,
}

#[derive(Serialize)]
struct RefReport<'a> {
    source: &'a str,
    name: &'a str,
    #[serde(skip_serializing_if = "is_default")]
    repository: String,
}

pub fn apply(context: &Context, line: &Line) -> Result<u8> {
    let scope =
        match [flags::COMMITS, flags::MARKERS, flags::PREFER_SANDBOX].map(|flag| line.has(&flag)) {
            [true, ..] if line.operands.len() > 1 => {
                return Err(Failure::usage("--commits touches no file, so it takes no path"));
            }
            [true, false, false] => Scope::Commits,
            [false, true, false] => Scope::WithMarkers,
            [false, false, true] => Scope::Forced,
            [false, false, false] => Scope::Clean,
            _ => return Err(Failure::usage("pass only one of --commits, --markers and --force")),
        };
    let sandbox = request::sandbox(context, line, &Default::default())?;
    let selection = sandbox.review(&line.operands[1..])?;
    let review = &selection.review;
    let mut prepared = selection.prepare(scope, &Spinner)?;
    let mut files = summary::describe(&prepared.changes)?;
    let has_commits = !prepared.refs.is_empty();
    match scope {
        Scope::Commits if prepared.is_empty() => {
            console::tell(line, "the sandbox has no new commits")?
        }
        Scope::Commits => {}
        _ => console::tell(
            line,
            summary::text(&files, summary::remarks(&prepared.changes, has_commits)),
        )?,
    }
    let has_agreed =
        protected::confirm(context, line, &sandbox.reference, &mut prepared)? && !has_commits;
    let changes = &prepared.changes;
    if changes.files.len() < files.len() {
        files = summary::describe(changes)?;
        if prepared.is_empty() {
            return Err(Failure::general("nothing was applied"));
        }
    }
    if !prepared.is_empty() && !has_agreed {
        let what =
            if scope == Scope::Commits { "bring the sandbox's commits" } else { "apply this" };
        console::require_consent(
            line,
            "applied",
            &format!("{what} to {}?", review.project.display()),
        )?;
    }
    let Applied { imported, refs_left, files: written } = prepared.apply(&Spinner)?;
    let mut said = Vec::new();
    if written.is_ok() && !prepared.is_empty() && scope != Scope::Commits {
        let left = changes.conflicts().filter(|path| !changes.has_markers(path)).count();
        said.push(format!("applied {}", counted(files.len() - left, "file")));
    }
    said.extend(
        (prepared.lfs_objects > 0)
            .then(|| format!("brought {}", counted(prepared.lfs_objects, "Git LFS object"))),
    );
    said.extend(imported.iter().map(arrival));
    said.iter().filter(|_| !line.has(&flags::JSON)).try_for_each(console::print)?;
    written?;
    if let Some(branch) = imported
        .iter()
        .find(|imported| imported.is_line_of_work() && imported.repository.file_name().is_none())
    {
        let notice =
            how_to_merge(&branch.name, scope, review.can_fast_forward(context, &branch.name));
        let has_conflicts = changes.conflicts().next().is_some();
        context.warn(if has_conflicts {
            notice.note("settle the conflicts first")
        } else {
            notice
        });
    }
    if refs_left > 0 {
        let text = format!("one `apply` brings {MAX_IMPORTED} refs, so {refs_left} are left");
        context.warn(Notice::new(text).action("apply again for the rest"));
    }
    let status = name_conflicts(changes, "the project");
    let lfs_objects = prepared.lfs_objects;
    prepared.finish()?;
    if line.has(&flags::JSON) {
        let refs = imported.iter().map(|Imported { repository, source, name, .. }| RefReport {
            source,
            name,
            repository: quoted("", repository),
        });
        console::print_report(
            "Apply",
            ApplyReport {
                sandbox: sandbox.name(),
                project: &review.project,
                files,
                refs: refs.collect(),
                lfs_objects,
            },
        )?;
    }
    Ok(status)
}

/// Prints the conflicts that remain as errors, and returns the exit code. `place` says where the conflict markers are.
fn name_conflicts(changes: &Changes, place: &str) -> u8 {
    let (marked, left): (Vec<_>, Vec<_>) =
        changes.conflicts().partition(|path| changes.has_markers(path));
    let kinds = [
        (marked, format!("these have conflict markers in {place}")),
        (
            left,
            "these conflicts cannot be marked; `apply --force` or `discard` settles them".into(),
        ),
    ];
    let failure = |(paths, text): (Vec<&Path>, String)| {
        change::names(paths.into_iter()).iter().fold(Failure::general(text), Failure::note)
    };
    console::errors(kinds.into_iter().filter(|(paths, _)| !paths.is_empty()).map(failure).collect())
}

fn arrival(imported @ Imported { repository, source, name, .. }: &Imported) -> String {
    let text = match (imported.is_line_of_work(), imported.is_branch) {
        (true, _) => format!("the sandbox's commits are on the branch {name}"),
        (_, true) => format!("the sandbox has a stash, which `git stash apply {name}` takes"),
        _ => format!("the sandbox's {source} is {name} here"),
    };
    if repository.file_name().is_none() {
        text
    } else {
        format!("in {}: {text}", quoted("", repository))
    }
}

/// Says how to take the guest's commits. Each command is safe even if the user commits before they
/// run it.
fn how_to_merge(branch: &str, scope: Scope, can_fast_forward: bool) -> Notice {
    // The guest chose the name, and the user will paste it into a shell.
    let branch = shlex::try_quote(branch).unwrap_or_default();
    Notice::new("your own branch has not moved").action(match can_fast_forward {
        _ if scope == Scope::Commits => format!("to take these commits: git merge {branch}"),
        true => format!("to take these commits: git merge-base --is-ancestor HEAD {branch} && git reset {branch}"),
        false => format!("it has newer commits; to merge: git add -A && git stash && git merge {branch} && git stash pop"),
    })
}

pub fn discard(context: &Context, line: &Line) -> Result<u8> {
    #[derive(Serialize)]
    struct Report<'a> {
        sandbox: &'a str,
        files: usize,
        #[serde(skip_serializing_if = "is_default")]
        dependencies: Vec<String>,
    }
    let sandbox = request::sandbox(context, line, &Default::default())?;
    let paths = &line.operands[1..];
    let Discarded { files, dependencies } = sandbox.discard(paths, &Spinner)?;
    let dependencies = Vec::from_iter(dependencies.iter().map(|path| quoted("", path)));
    let what = match files {
        None => vec!["a project that is gone".into()],
        Some(0) if !dependencies.is_empty() => dependencies.clone(),
        Some(count) => [vec![counted(count, "file")], dependencies.clone()].concat(),
    };
    let report = Report { sandbox: sandbox.name(), files: files.unwrap_or(0), dependencies };
    console::conclude(
        line,
        format!("discarded the changes to {}", what.join(", ")),
        "Discard",
        report,
    )
}

pub fn sync(context: &Context, line: &Line) -> Result<u8> {
    #[derive(Serialize)]
    struct Report<'a> {
        sandbox: &'a str,
        merged: Vec<String>,
        conflicts: Vec<String>,
    }
    let sandbox = request::sandbox(context, line, &Default::default())?;
    let Synced { changes, merged } =
        sandbox.review(&line.operands[1..])?.sync(line.has(&flags::MARKERS), &Spinner)?;
    let text = match merged.len() {
        _ if changes.conflicts().any(|path| !changes.has_markers(path)) => {
            format!("{} has some of your edits", sandbox.reference)
        }
        0 => format!("{} has your edits", sandbox.reference),
        count => format!(
            "{} has your edits, merged into {} of its own",
            sandbox.reference,
            counted(count, "file")
        ),
    };
    let merged = merged.iter().map(|path| quoted("", path)).collect();
    let conflicts = changes.conflicts().map(|path| quoted("", path)).collect();
    console::conclude(line, text, "Sync", Report { sandbox: sandbox.name(), merged, conflicts })?;
    Ok(name_conflicts(&changes, "the sandbox"))
}
