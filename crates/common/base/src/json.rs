//! JSON as Go's `encoding/json` writes it, which scripts and the plan's digest depend on.

use std::io::{self, Write};

use serde::Serialize;

/// The `apiVersion` of brig's JSON output, and of the policies, Brigfiles and batches that it reads.
pub const API_VERSION: &str = "brig.sh/v1alpha1";
const ESCAPED: [char; 5] = ['<', '>', '&', '\u{2028}', '\u{2029}'];
const WRITABLE: &str = "our types have string keys, and paths are checked to be UTF-8";

/// Writes JSON on one line, escaped as Go escapes it.
pub fn compact(value: &impl Serialize) -> String {
    escape(serde_json::to_string(value))
}

/// Writes JSON for people to read: on one line, and without Go's extra escapes.
pub fn plain(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect(WRITABLE)
}

/// Writes indented JSON, escaped as Go escapes it.
pub fn indented(value: &impl Serialize) -> String {
    escape(serde_json::to_string_pretty(value))
}

/// Writes what [`indented`] would return, without holding all of it in memory.
pub fn write_indented(to: impl Write, value: &impl Serialize) -> io::Result<()> {
    Ok(serde_json::to_writer_pretty(Escaping(to), value)?)
}

struct Escaping<W>(W);

impl<W: Write> Write for Escaping<W> {
    /// `serde_json` never splits a character between two writes.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match str::from_utf8(bytes).ok().filter(|text| text.contains(ESCAPED)) {
            Some(text) => self.0.write_all(escape(Ok(text.into())).as_bytes()),
            None => self.0.write_all(bytes),
        }?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Escapes what Go escapes. These characters can stand only inside strings, so the finished text is
/// safe to rewrite.
fn escape(json: serde_json::Result<String>) -> String {
    let json = json.expect(WRITABLE);
    ESCAPED.into_iter().fold(json, |json, c| json.replace(c, &format!("\\u{:04x}", u32::from(c))))
}

/// Whether a value is its type's default. This is for serde's `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
