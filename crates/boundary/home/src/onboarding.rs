//! Answers an agent's first-run questions in its state file.

use std::collections::BTreeMap;

use brig_base::{Notice, Result, ResultExt};
use serde_json::value::{RawValue, to_raw_value};

use crate::handle::GuestHome;

/// A JSON object whose values stay as they were written, so no number loses precision.
type Object = BTreeMap<String, Box<RawValue>>;

/// The JSON file in which an agent keeps its state. `path` is relative to the home.
pub struct StateFile {
    pub path: String,
    /// The name under which an earlier version of the agent kept the file, at the top of the home.
    pub former_path: Option<String>,
    /// The content that the file starts with if it is absent.
    pub seed: serde_json::Map<String, serde_json::Value>,
    /// The nested keys of the flag that says that the project is trusted.
    pub trust_flag: Option<[String; 3]>,
}

impl StateFile {
    pub(crate) fn update(&self, home: &GuestHome, warn: &dyn Fn(Notice)) -> Result<()> {
        let file = &self.path;
        self.former_path.iter().try_for_each(|former| home.move_file(former, file))?;
        // An empty file counts as absent, since a hostmount leaves one where there was no file.
        let existing = home.read(file)?.filter(|bytes| !bytes.is_empty());
        let seed = serde_json::to_string(&self.seed).or_cannot("write the seed")?;
        let mut changed = (existing.is_none() && !self.seed.is_empty()).then(|| seed.clone());

        if let Some(keys) = &self.trust_flag {
            let text = existing.as_deref().map_or(Ok(seed.as_str()), str::from_utf8);
            match text.map(|text| set_true(text, &keys.each_ref().map(String::as_str))) {
                Ok(Ok(trusted)) => changed = trusted.or(changed),
                _ => warn(
                    Notice::new(format!(
                        "{} is not a JSON object, so it is left as it is",
                        home.path.join(file).display()
                    ))
                    .note("the agent may ask whether you trust the folder"),
                ),
            }
        }
        changed.map_or(Ok(()), |text| home.write(file, (text + "\n").as_bytes(), 0o600))
    }
}

/// Returns the document with `true` at the keys `path`, or `None` if it has that already.
fn set_true(json: &str, path: &[&str]) -> serde_json::Result<Option<String>> {
    let Some((key, rest)) = path.split_first() else {
        return Ok((json != "true").then(|| "true".into()));
    };
    let mut object = serde_json::from_str::<Option<Object>>(json)?.unwrap_or_default();
    let Some(value) = set_true(object.get(*key).map_or("null", |value| value.get()), rest)? else {
        return Ok(None);
    };
    object.insert((*key).into(), RawValue::from_string(value)?);
    Ok(Some(to_raw_value(&object)?.get().into()))
}

#[cfg(test)]
mod tests {
    use super::set_true;

    #[test]
    fn other_keys_and_long_numbers_survive() {
        let before = r#"{"n":12345678901234567890.10,"p":{"/a":{"x":1e400}}}"#;
        let after = set_true(before, &["p", "/a", "ok"]).unwrap().unwrap();
        assert_eq!(after, r#"{"n":12345678901234567890.10,"p":{"/a":{"ok":true,"x":1e400}}}"#);
        assert_eq!(set_true(&after, &["p", "/a", "ok"]).unwrap(), None);
        assert!(set_true(r#"{"p":[]}"#, &["p", "/a", "ok"]).is_err());
    }
}
