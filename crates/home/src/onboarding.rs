//! Answers an agent's first-run questions in its state file.

use std::collections::BTreeMap;
use std::path::Path;

use brig_plan::{Attempt, Context, Notice, Plan, Result};
use serde_json::value::{RawValue, to_raw_value};

use crate::handle::GuestHome;

/// Values stay as they were written, so no number loses precision.
type Object = BTreeMap<String, Box<RawValue>>;

pub fn apply(context: &Context, plan: &Plan, home: &GuestHome) -> Result<()> {
    let Some(onboarding) = plan.profile.onboarding.as_ref().filter(|o| !o.file.is_empty()) else {
        return Ok(());
    };
    let file = &onboarding.file;
    // Claude Code kept its state at the top of the home before it was given a config directory.
    if file == ".claude/.claude.json" {
        home.move_file(".claude.json", file)?;
    }
    // An empty file is what a hostmount leaves where there was none.
    let existing = home.read(file)?.filter(|bytes| !bytes.is_empty());
    let seed = serde_json::to_string(&onboarding.seed).or_cannot("write the seed")?;
    let mut changed = (existing.is_none() && !onboarding.seed.is_empty()).then(|| seed.clone());

    if let ([section, key], true) = (&onboarding.trust_key[..], plan.trust_workspace) {
        let text = existing.as_deref().map_or(Ok(seed.as_str()), str::from_utf8);
        match text.map(|text| set_true(text, &[section, &trusted_directory(plan), key])) {
            Ok(Ok(trusted)) => changed = trusted.or(changed),
            _ => context.warn(
                Notice::new(format!(
                    "{} is not a JSON object, so it is left as it is",
                    plan.home.host.join(file).display()
                ))
                .note("the agent may ask whether you trust the folder"),
            ),
        }
    }
    changed.map_or(Ok(()), |text| home.write(file, (text + "\n").as_bytes(), 0o600))
}

/// The start directory, raised to its repository's top within the mount.
fn trusted_directory(plan: &Plan) -> String {
    let mount = plan.project.as_ref().unwrap_or(&plan.home);
    let below = Path::new(&plan.directory).strip_prefix(&mount.guest).unwrap_or(Path::new(""));
    match below.ancestors().find(|top| mount.host.join(top).join(".git").symlink_metadata().is_ok())
    {
        Some(top) if top.as_os_str().is_empty() => mount.guest.clone(),
        Some(top) => format!("{}/{}", mount.guest, top.display()),
        None => plan.directory.clone(),
    }
}

/// The document with `true` at `path`, or nothing if that is there already.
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
