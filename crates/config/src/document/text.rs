//! The text of a document that a guest may have written, and that is shown for approval.

use serde::Serialize;
use serde_json::Value;

use super::{Invalid, invalid, require};

/// The most bytes in one text. The guest's kernel takes 128 KiB in one argument.
const MAX_TEXT: usize = 64 << 10;

/// Checks every string in `value`. It refuses one that is too long, or that has a control or bidirectional character
/// with which it could look like another in an approval. The control characters in `allowed` pass.
pub fn check_text(value: &impl Serialize, at: &str, allowed: &[char]) -> Result<(), Invalid> {
    fn walk(value: &Value, at: &str, allowed: &[char]) -> Result<(), Invalid> {
        let check = |text: &str| {
            let turns_text =
                |c: &char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            let found =
                text.chars().find(|c| c.is_control() && !allowed.contains(c) || turns_text(c));
            require(
                text.len() <= MAX_TEXT,
                at,
                format!("the limit is {} KiB of text", MAX_TEXT >> 10),
            )?;
            found
                .map_or(Ok(()), |c| Err(invalid(at, format!("remove the control character {c:?}"))))
        };
        let below = |key: &str, value: &Value| {
            check(key)?;
            walk(value, format!("{at}.{key}").trim_start_matches('.'), allowed)
        };
        match value {
            Value::String(text) => check(text),
            Value::Array(items) => items
                .iter()
                .enumerate()
                .try_for_each(|(index, item)| below(&index.to_string(), item)),
            Value::Object(fields) => fields.iter().try_for_each(|(key, field)| below(key, field)),
            _ => Ok(()),
        }
    }
    walk(&serde_json::to_value(value).map_err(|error| invalid(at, error))?, at, allowed)
}
