//! A change as git would print it. What a terminal would act on is spelt out, never dropped: a
//! reviewer must see that it is there.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use brig_versions::state::State;
use similar::{ChangeTag, TextDiff};

use crate::change::{Change, Rename};

const DIFF_TIMEOUT: Duration = Duration::from_secs(2);

/// One file's part of a diff, as lines that are safe to print.
#[derive(Default)]
pub struct Patch {
    pub header: Vec<String>,
    /// The lines of all the hunks, with their `@@` headers.
    pub hunks: Vec<String>,
    pub is_binary: bool,
    /// The number of lines added.
    pub added: usize,
    /// The number of lines removed.
    pub removed: usize,
}

/// A path, quoted as git quotes it.
pub fn quoted(prefix: &str, path: &Path) -> String {
    let bytes = path.as_os_str().as_bytes();
    match str::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains(|c| is_unsafe(c) || "\"\\\t\n".contains(c)))
    {
        Some(text) => format!("{prefix}{text}"),
        None => {
            let spell = |byte: &u8| match byte {
                b'"' | b'\\' => format!("\\{}", char::from(*byte)),
                b' '..=b'~' => char::from(*byte).into(),
                _ => format!("\\{byte:03o}"),
            };
            format!("\"{prefix}{}\"", bytes.iter().map(spell).collect::<String>())
        }
    }
}

/// Whether a character is a control, or a mark that makes text read in another order than it runs.
fn is_unsafe(c: char) -> bool {
    c.is_control() && c != '\t' || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn visible(line: &[u8]) -> String {
    let (line, end) = line.strip_suffix(b"\r").map_or((line, ""), |line| (line, "\r"));
    let spell = |chunk: std::str::Utf8Chunk<'_>| {
        let valid = chunk
            .valid()
            .chars()
            .map(|c| if is_unsafe(c) { c.escape_unicode().to_string() } else { c.into() });
        valid.collect::<String>() + &chunk.invalid().escape_ascii().to_string()
    };
    line.utf8_chunks().map(spell).collect::<String>() + end
}

/// The patches for a change. There are two, as in git, where a file becomes a link or a link a file.
pub fn of(Change { path, old, new, .. }: &Change) -> io::Result<Vec<Patch>> {
    let before = old.text()?;
    let after = new.text()?;
    let old = &old.state();
    let new = &new.state();
    let is_link = |state: &State| matches!(state, State::Link { .. });
    let none = || (State::Absent, Some(Vec::new()));
    Ok(match old.mode().and(new.mode()).is_some() && is_link(old) != is_link(new) {
        true => vec![between(path, (*old, before), none()), between(path, none(), (*new, after))],
        false => vec![between(path, (*old, before), (*new, after))],
    })
}

pub fn of_rename(Rename { from, to, .. }: &Rename) -> Patch {
    let header = vec![
        format!("diff --git {} {}", quoted("a/", from), quoted("b/", to)),
        format!("rename from {}", quoted("", from)),
        format!("rename to {}", quoted("", to)),
    ];
    Patch { header, ..Patch::default() }
}

/// Splits a text at newlines. The `similar` crate would end a line at a lone carriage return too.
fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').collect()
}

/// How many lines must be added, removed or replaced to make one text the other.
pub(crate) fn distance(one: &[u8], other: &[u8]) -> usize {
    let one = lines(one);
    let other = lines(other);
    let difference = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_slices(&one, &other);
    let edits = difference.ops().iter().filter(|edit| edit.tag() != similar::DiffTag::Equal);
    edits.map(|edit| edit.old_range().len().max(edit.new_range().len())).sum()
}

fn between(
    path: &Path,
    (old, before): (State, Option<Vec<u8>>),
    (new, after): (State, Option<Vec<u8>>),
) -> Patch {
    let a = quoted("a/", path);
    let b = quoted("b/", path);
    let mut patch = Patch { header: vec![format!("diff --git {a} {b}")], ..Patch::default() };
    patch.header.extend(match (old.mode(), new.mode()) {
        (None, Some(mode)) => vec![format!("new file mode {mode}")],
        (Some(mode), None) => vec![format!("deleted file mode {mode}")],
        (Some(old), Some(new)) if old != new => {
            vec![format!("old mode {old}"), format!("new mode {new}")]
        }
        _ => Vec::new(),
    });
    let side = |state: State, name: String| state.mode().map_or("/dev/null".into(), |_| name);
    let a = side(old, a);
    let b = side(new, b);
    let Some((before, after)) = before.zip(after) else {
        patch.is_binary = !matches!((old, new), (State::File { digest, .. }, State::File { digest: other, .. }) if digest == other);
        patch.header.extend(patch.is_binary.then(|| format!("Binary files {a} and {b} differ")));
        return patch;
    };
    let before = lines(&before);
    let after = lines(&after);
    let difference = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_slices(&before, &after);
    for hunk in difference.unified_diff().iter_hunks() {
        patch.hunks.push(hunk.header().to_string());
        for change in hunk.iter_changes() {
            patch.added += usize::from(change.tag() == ChangeTag::Insert);
            patch.removed += usize::from(change.tag() == ChangeTag::Delete);
            let whole = change.value().strip_suffix(b"\n");
            patch.hunks.push(format!(
                "{}{}",
                change.tag(),
                visible(whole.unwrap_or(change.value()))
            ));
            patch.hunks.extend(whole.is_none().then(|| "\\ No newline at end of file".into()));
        }
    }
    if !patch.hunks.is_empty() {
        patch.header.extend([format!("--- {a}"), format!("+++ {b}")]);
    }
    patch
}
