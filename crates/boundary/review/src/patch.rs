//! A change as git would print it. What a terminal would act on is spelt out, never dropped: a
//! reviewer must see that it is there.

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use brig_overlay::layer::Layer;
use brig_overlay::state::{State, find, kind, reopen};
use similar::{ChangeTag, TextDiff};

use crate::changes::Change;

const MAX_TEXT: u64 = 16 << 20;
const DIFF_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Patch {
    pub header: Vec<String>,
    pub hunks: Vec<String>,
    pub is_binary: bool,
    pub added: usize,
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

/// A file's text. Nothing for what is binary, or too large to show.
fn text(pinned: Option<OwnedFd>) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    match pinned {
        Some(link) if kind(&link)?.is_symlink() => {
            bytes = rustix::fs::readlinkat(link, c"", Vec::new())?.into_bytes();
        }
        Some(file) if kind(&file)?.is_file() => {
            let file = reopen(&file)?;
            if file.metadata()?.len() > MAX_TEXT {
                return Ok(None);
            }
            // Stops at the first hole.
            BufReader::new(file.take(MAX_TEXT)).read_until(0, &mut bytes)?;
        }
        _ => {}
    }
    Ok(Some(bytes).filter(|bytes| !bytes.ends_with(&[0])))
}

pub fn of(layer: &Layer, Change { path, old, new, .. }: &Change) -> io::Result<Vec<Patch>> {
    let (before, after) = (text(find(&layer.lower, path)?)?, text(layer.pin(path).ok())?);
    let is_link = |state: &State| matches!(state, State::Link { .. });
    let none = || (State::Absent, Some(Vec::new()));
    Ok(match old.mode().and(new.mode()).is_some() && is_link(old) != is_link(new) {
        true => vec![between(path, (*old, before), none()), between(path, none(), (*new, after))],
        false => vec![between(path, (*old, before), (*new, after))],
    })
}

fn between(
    path: &Path,
    (old, before): (State, Option<Vec<u8>>),
    (new, after): (State, Option<Vec<u8>>),
) -> Patch {
    let (a, b) = (quoted("a/", path), quoted("b/", path));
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
    let (a, b) = (side(old, a), side(new, b));
    let Some((before, after)) = before.zip(after) else {
        patch.is_binary = !matches!((old, new), (State::File { digest, .. }, State::File { digest: other, .. }) if digest == other);
        patch.header.extend(patch.is_binary.then(|| format!("Binary files {a} and {b} differ")));
        return patch;
    };
    // Split here, since the library would end a line at a lone carriage return too.
    let [before, after] = [&before, &after]
        .map(|text| text.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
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
