//! An agent's settings file, in JSON, JSON with comments, or TOML.

use serde_json::Value;

/// Parses a settings file, whose format is taken from the extension of `path`. An empty file has no settings.
pub fn parse(path: &str, bytes: &[u8]) -> Result<Value, String> {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    // The parsers' own messages are not passed on, since they may quote a line that holds a token.
    let value = match path.ends_with(".toml") {
        true => toml::from_str(&text).map_err(|_| "it is not valid TOML")?,
        false => jsonc_parser::parse_to_serde_value::<Option<Value>>(&text, &Default::default())
            .map_err(|error| format!("line {} is not valid JSON", error.line_display()))?
            .unwrap_or(Value::Object(Default::default())),
    };
    if value.is_object() { Ok(value) } else { Err("it is not a mapping of keys to values".into()) }
}

/// Prints a settings file, in the format of the extension of `path`.
pub fn print(path: &str, value: &Value) -> Result<String, String> {
    match path.ends_with(".toml") {
        true => toml::to_string(value).map_err(|error| error.to_string()),
        false => Ok(format!("{value:#}\n")),
    }
}

/// Brings the host's change from `last` to `new` into the guest's value. What the guest added
/// stays, what it removed comes back, and the host's change wins over the guest's.
pub(crate) fn merge(
    last: Option<&Value>,
    new: Option<&Value>,
    guest: Option<Value>,
) -> Option<Value> {
    let Some(guest) = guest else { return new.cloned() };
    match (new.or(last), guest) {
        (Some(Value::Object(_)), Value::Object(mut own)) => {
            for key in [last, new]
                .into_iter()
                .flatten()
                .flat_map(Value::as_object)
                .flat_map(|host| host.keys())
            {
                let [last, new] = [last, new].map(|host| host.and_then(|host| host.get(key)));
                match merge(last, new, own.get(key).cloned()) {
                    Some(value) => own.insert(key.clone(), value),
                    None => own.shift_remove(key),
                };
            }
            (new.is_some() || !own.is_empty()).then_some(Value::Object(own))
        }
        (Some(Value::Array(_)), Value::Array(own)) => {
            let [last, mut items] =
                [last, new].map(|host| host.and_then(Value::as_array).cloned().unwrap_or_default());
            let added: Vec<_> = own
                .into_iter()
                .filter(|item| !last.contains(item) && !items.contains(item))
                .collect();
            items.extend(added);
            (new.is_some() || !items.is_empty()).then_some(Value::Array(items))
        }
        (Some(Value::Object(_) | Value::Array(_)), _) if new.is_some() => new.cloned(),
        (_, own) if new == last || new.is_none() && Some(&own) != last => Some(own),
        _ => new.cloned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_hosts_changes_arrive_and_the_guests_additions_stay() {
        let last = json!({"model": "a", "theme": "a", "gone": 1, "rules": {"deny": ["old", "kept"]}, "hooks": [1]});
        let new =
            json!({"model": "b", "theme": "a", "rules": {"deny": ["kept", "new"]}, "hooks": [1]});
        let guest = json!({"model": "own", "theme": "own", "gone": 1, "rules": {"deny": ["old", "own"]}, "hooks": 0, "own": 1});
        let merged = json!({"model": "b", "theme": "own", "rules": {"deny": ["kept", "new", "own"]}, "hooks": [1], "own": 1});
        assert_eq!(merge(Some(&last), Some(&new), Some(guest)), Some(merged.clone()));
        assert_eq!(
            merge(Some(&new), None, Some(merged)),
            Some(json!({"theme": "own", "rules": {"deny": ["own"]}, "own": 1}))
        );
    }

    #[test]
    fn a_file_is_read_as_editors_save_it() {
        for (path, text) in [
            ("a.json", "\u{feff}// note\r\n{\"a\": [1,],}\r\n"),
            ("a.toml", "\u{feff}# note\r\na = [1]\r\n"),
        ] {
            assert_eq!(parse(path, text.as_bytes()), Ok(json!({"a": [1]})));
        }
        assert_eq!(parse("a.json", b""), Ok(json!({})));
        assert!(parse("a.json", &[b'['; 100_000]).is_err() && parse("a.json", b"[]").is_err());
    }
}
