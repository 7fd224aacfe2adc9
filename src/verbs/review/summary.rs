//! Changed files, a line or an object each.

use brig_base::json::is_default;
use brig_base::text::{self, counted};
use brig_base::{Result, ResultExt};
use brig_review::change::{Change, Changes};
use brig_review::patch::{self, Patch};
use serde::Serialize;

use crate::console;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct File {
    pub(super) path: String,
    status: &'static str,
    #[serde(skip_serializing_if = "is_default")]
    old_mode: Option<&'static str>,
    #[serde(skip_serializing_if = "is_default")]
    new_mode: Option<&'static str>,
    binary: bool,
    added: usize,
    removed: usize,
    pub(super) conflict: bool,
    /// It holds an edit of the host's too.
    #[serde(skip_serializing_if = "is_default")]
    merged: bool,
    #[serde(skip)]
    pub(super) patches: Vec<Patch>,
}

pub fn describe(changes: &Changes) -> Result<Vec<File>> {
    let file = |change: &Change| {
        let patches =
            patch::of(change).or_cannot(format_args!("read {}", change.path.display()))?;
        Ok(File {
            path: patch::quoted("", &change.path),
            status: change.status(),
            old_mode: change.old.state().mode(),
            new_mode: change.new.state().mode(),
            binary: patches.iter().any(|patch| patch.is_binary),
            added: patches.iter().map(|patch| patch.added).sum(),
            removed: patches.iter().map(|patch| patch.removed).sum(),
            conflict: change.is_conflict,
            merged: changes.is_merged(change),
            patches,
        })
    };
    changes.files.iter().map(file).collect()
}

pub fn text(files: &[File], remarks: impl Iterator<Item = String>) -> String {
    let row = |file: &File| {
        let size = if file.binary {
            "binary".into()
        } else {
            format!("+{} -{}", file.added, file.removed)
        };
        let marks = [
            (file.new_mode == Some("120000"), "symlink"),
            (file.new_mode == Some("100755"), "executable"),
            (file.merged, "merged"),
            (file.conflict, "CONFLICT"),
        ];
        let marks: Vec<_> =
            marks.iter().filter(|(holds, _)| *holds).map(|(_, mark)| *mark).collect();
        vec![file.status.into(), file.path.clone(), size, marks.join(", ")]
    };
    let rows = console::table(&files.iter().map(row).collect::<Vec<_>>(), "  ", &[]);
    remarks.fold(format!("{rows}{} changed", counted(files.len(), "file")), |text, remark| {
        format!("{text}\n{remark}")
    })
}

pub fn remarks(changes: &Changes, has_commits: bool) -> impl Iterator<Item = String> + use<> {
    let [reverted, stale] = [&changes.reverted, &changes.stale]
        .map(|paths| first_few(paths.iter().map(|path| patch::quoted("", path)).collect()));
    let remarks = [
        ignored(changes).map(|files| format!("left out unless named: {files}")),
        (!reverted.is_empty()).then(|| {
            format!(
                "left out unless named, since the sandbox only took back your own edits: {reverted}"
            )
        }),
        (!stale.is_empty()).then(|| {
            format!("your edits stay, though the sandbox's file lacks them; `apply --force PATH` takes that as it is: {stale}")
        }),
        has_commits.then(|| "the sandbox has new commits, which `apply` brings as a branch".into()),
    ];
    remarks.into_iter().flatten()
}

/// How many ignored files there are, and where.
pub fn ignored(changes: &Changes) -> Option<String> {
    let mut tops: Vec<_> = changes
        .ignored
        .iter()
        .filter_map(|path| Some(patch::quoted("", path.iter().next()?.as_ref())))
        .collect();
    tops.dedup();
    let (count, size) =
        (counted(changes.ignored.len(), "ignored file"), text::size(changes.ignored_bytes));
    (!tops.is_empty()).then(|| format!("{count}, {size}, in {}", first_few(tops)))
}

fn first_few(mut names: Vec<String>) -> String {
    if names.len() > 5 {
        names.splice(5.., ["...".into()]);
    }
    names.join(", ")
}
