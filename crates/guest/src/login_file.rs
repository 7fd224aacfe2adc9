//! The agent's login file, with the placeholders of the login that all sandboxes share.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use brig_protocol::{LoginFile, PLACEHOLDER_PREFIX};
use serde_json::{Map, Value};

/// Merges `content` into the login file or, with no content, removes the entries that hold the placeholder.
/// Returns false, and changes nothing, if `content` would replace a login that was made in this sandbox.
pub fn update(LoginFile { path, placeholder, content }: &LoginFile) -> io::Result<bool> {
    let path = Path::new(path);
    let old = if path.is_file() { fs::read_to_string(path)? } else { String::new() };
    // The file's other keys stay, since Claude Code keeps the logins of MCP servers there.
    let mut fields: Map<String, Value> = serde_json::from_str(&old).unwrap_or_default();
    let before = Value::Object(fields.clone());
    if let Some(content) = content {
        let given: Map<String, Value> = serde_json::from_str(content)?;
        if given.iter().any(|(key, value)| has_own_token(value, &before[key])) {
            return Ok(false);
        }
        fields.extend(given);
    } else if old.contains(placeholder) {
        fields.retain(|_, value| !value.to_string().contains(placeholder));
        // The file is removed if only plain values are left, since those, such as Codex's mode, belong to the login.
        if !fields.values().any(Value::is_object) {
            return fs::remove_file(path).map(|()| true);
        }
    }
    if before.as_object() != Some(&fields) {
        let draft = path.with_extension("brig-draft");
        fs::create_dir_all(path.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(Value::Object(fields).to_string().as_bytes())?;
        fs::rename(draft, path)?;
    }
    Ok(true)
}

/// Whether `found` has a real value where `given` has a placeholder.
fn has_own_token(given: &Value, found: &Value) -> bool {
    match (given, found) {
        (Value::Object(fields), _) => {
            fields.iter().any(|(key, value)| !value.is_null() && has_own_token(value, &found[key]))
        }
        (Value::String(given), Value::String(found)) => {
            given.contains(PLACEHOLDER_PREFIX)
                && !found.is_empty()
                && !found.contains(PLACEHOLDER_PREFIX)
        }
        // Codex keeps an API key where this login has null.
        (Value::Null, Value::String(_)) => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_that_was_made_in_the_sandbox_is_neither_replaced_nor_removed() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("auth.json");
        let given = r#"{"key":null,"tokens":{"access":"brig-proxied-login"}}"#;
        let updated = |old: &str, content: Option<&str>| {
            fs::write(&path, old).unwrap();
            let name = path.display().to_string();
            let placeholder = "brig-proxied-login".into();
            update(&LoginFile { path: name, placeholder, content: content.map(Into::into) })
                .unwrap();
            fs::read_to_string(&path).unwrap_or("missing".into())
        };
        for own in [r#"{"tokens":{"access":"real"}}"#, r#"{"key":"real"}"#] {
            assert_eq!([updated(own, Some(given)), updated(own, None)], [own; 2]);
        }
        let merged = updated(r#"{"other":{"kept":1},"tokens":{"access":""}}"#, Some(given));
        assert!(merged.contains("kept") && merged.contains("brig-proxied-login"));
        assert!(
            updated(&merged, None).contains("kept")
                && !updated(&merged, None).contains("brig-proxied")
        );
        assert_eq!(updated(given, None), "missing");
    }
}
