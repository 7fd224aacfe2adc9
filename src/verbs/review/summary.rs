//! Summarises changed files, with a line of text or a JSON object for each.

use brig_base::json::is_default;
use brig_base::text::{self, counted};
use brig_base::{Result, ResultExt};
use brig_review::Kind;
use brig_review::change::{Change, Changes, Rename};
use brig_review::patch::{self, Patch};
use serde::ser::{Error, SerializeSeq};
use serde::{Serialize, Serializer};

use crate::console;

/// A question lists no more files than this. `diff --stat` lists them all.
const MAX_ASKED: usize = 200;
/// How many rows are laid out at a time. They share their columns' widths, and so are in memory together.
const ROWS_AT_ONCE: usize = 5000;

/// One changed file, or one rename.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct File {
    pub(super) path: String,
    status: &'static str,
    /// The earlier path of what is renamed. A directory's ends with a slash, as its `path` does.
    #[serde(skip_serializing_if = "is_default")]
    from: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    old_mode: Option<&'static str>,
    #[serde(skip_serializing_if = "is_default")]
    new_mode: Option<&'static str>,
    binary: bool,
    added: usize,
    removed: usize,
    pub(super) conflict: bool,
    /// The new version also holds an edit of the host's, which was merged in.
    #[serde(skip_serializing_if = "is_default")]
    merged: bool,
    /// Why the file could run a program on the host. Outside review, only such a file is still pending.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) protected: Option<Kind>,
    #[serde(skip)]
    pub(super) patches: Vec<Patch>,
}

/// Describes each change, with its patches. A file is read only when its turn comes, so that any number of them
/// fits in memory.
pub fn each(changes: &Changes) -> impl Iterator<Item = Result<File>> {
    let renamed = |rename: &Rename| {
        let name = |path| patch::quoted("", path) + if rename.is_directory { "/" } else { "" };
        Ok(File {
            path: name(&rename.to),
            status: "renamed",
            from: Some(name(&rename.from)),
            old_mode: None,
            new_mode: None,
            binary: false,
            added: 0,
            removed: 0,
            conflict: rename.is_conflict,
            merged: false,
            protected: None,
            patches: vec![patch::of_rename(rename)],
        })
    };
    let file = |change: &Change| {
        let patches =
            patch::of(change).or_cannot(format_args!("read {}", change.path.display()))?;
        Ok(File {
            path: patch::quoted("", &change.path),
            status: change.status(),
            from: None,
            old_mode: change.old.state().mode(),
            new_mode: change.new.state().mode(),
            binary: patches.iter().any(|patch| patch.is_binary),
            added: patches.iter().map(|patch| patch.added).sum(),
            removed: patches.iter().map(|patch| patch.removed).sum(),
            conflict: change.is_conflict,
            merged: changes.is_merged(change),
            protected: changes.protected.get(&change.path).map(|own| own.kind),
            patches,
        })
    };
    changes.renames.iter().map(renamed).chain(changes.files.iter().map(file))
}

/// All the files, without their patches.
pub fn describe(changes: &Changes) -> Result<Vec<File>> {
    each(changes).map(|file| Ok(File { patches: Vec::new(), ..file? })).collect()
}

/// Serializes the changed files as a list, reading one file at a time.
pub struct Listed<'a>(pub &'a Changes);

impl Serialize for Listed<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut list = to.serialize_seq(None)?;
        each(self.0)
            .try_for_each(|file| list.serialize_element(&file.map_err(S::Error::custom)?))?;
        list.end()
    }
}

fn row(file: &File) -> Vec<String> {
    let size = match &file.from {
        Some(from) => format!("from {from}"),
        None if file.binary => "binary".into(),
        None => format!("+{} -{}", file.added, file.removed),
    };
    let marks = [
        (file.new_mode == Some("120000"), "symlink"),
        (file.new_mode == Some("100755"), "executable"),
        (file.protected.is_some(), file.protected.map_or("", Kind::description)),
        (file.merged, "merged"),
        (file.conflict, "CONFLICT"),
    ];
    let marks: Vec<_> = marks.iter().filter(|(holds, _)| *holds).map(|(_, mark)| *mark).collect();
    vec![file.status.into(), file.path.clone(), size, marks.join(", ")]
}

fn total(count: usize, remarks: impl Iterator<Item = String>) -> String {
    remarks.fold(format!("{} changed", counted(count, "file")), |text, remark| {
        format!("{text}\n{remark}")
    })
}

/// A table of the files, followed by their count and the `remarks`.
pub fn text(files: &[File], remarks: impl Iterator<Item = String>) -> String {
    console::table(&Vec::from_iter(files.iter().map(row)), "  ", &[]) + &total(files.len(), remarks)
}

/// As [`text`], but lists at most `MAX_ASKED` files.
pub fn brief(changes: &Changes, remarks: impl Iterator<Item = String>) -> Result<String> {
    let rows =
        each(changes).take(MAX_ASKED).map(|file| Ok(row(&file?))).collect::<Result<Vec<_>>>()?;
    let more = if changes.count() > rows.len() { "...\n" } else { "" };
    Ok(console::table(&rows, "  ", &[]) + more + &total(changes.count(), remarks))
}

/// Prints what [`text`] would give.
pub fn print(changes: &Changes, remarks: impl Iterator<Item = String>) -> Result<()> {
    let mut files = each(changes).peekable();
    while files.peek().is_some() {
        let rows = files
            .by_ref()
            .take(ROWS_AT_ONCE)
            .map(|file| Ok(row(&file?)))
            .collect::<Result<Vec<_>>>()?;
        console::print(console::table(&rows, "  ", &[]))?;
    }
    console::print(total(changes.count(), remarks))
}

/// The lines that follow a list of changes: what `apply` leaves out, and whether there are new commits.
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
    let count = counted(changes.ignored.len(), "ignored file");
    let size = text::size(changes.ignored_bytes);
    (!tops.is_empty()).then(|| format!("{count}, {size}, in {}", first_few(tops)))
}

/// Joins the first five names with commas, and puts "..." for any others.
pub fn first_few(mut names: Vec<String>) -> String {
    if names.len() > 5 {
        names.splice(5.., ["...".into()]);
    }
    names.join(", ")
}
