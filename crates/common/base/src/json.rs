//! JSON as Go's `encoding/json` writes it, which scripts and the plan's digest depend on.

use std::io::{self, Write};

use serde::Serialize;

pub const API_VERSION: &str = "brig.sh/v1alpha1";
const ESCAPED: [char; 5] = ['<', '>', '&', '\u{2028}', '\u{2029}'];
const WRITABLE: &str = "our types have string keys, and paths are checked to be UTF-8";

pub fn compact(value: &impl Serialize) -> String {
    escape(serde_json::to_string(value))
}

/// For people to read: on one line, with nothing escaped for Go's sake.
pub fn plain(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect(WRITABLE)
}

pub fn indented(value: &impl Serialize) -> String {
    escape(serde_json::to_string_pretty(value))
}

/// Writes what [`indented`] would give, without holding it.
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

/// For `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
