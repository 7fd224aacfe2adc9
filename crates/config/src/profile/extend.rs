//! `extends`: a profile that gives only what differs from another.

use serde_json::{Map, Value};

use super::{Profile, validate};
use crate::document::{Document, Outline, Problem};

/// The keys by which an item of a list takes the place of the parent's.
const IDENTITIES: [&str; 2] = ["name", "path"];

/// Merges `child` over `parent`, and validates the result. `written` is the outline of the text that `child` was parsed
/// from, which tells the keys that it sets.
pub fn extend(parent: &Profile, child: &Profile, written: &Outline) -> Result<Profile, Problem> {
    let mut merged = fields(parent);
    let given = fields(child);
    merged.remove("reserved");
    // A profile that names a login of its own, as for a second account, must not get the parent's in its place.
    if let Some(login) = parent.login.as_ref().filter(|_| child.login.is_none())
        && child.files.iter().any(|file| file.path == login.file)
    {
        merged.remove("login");
    }
    for key in written.children().map(|(key, _)| key.to_ascii_lowercase()) {
        let key = match &*key {
            "forward" => "env",
            "shell" | "gui" => "kind",
            other => other,
        };
        let spelt = |fields: &Map<String, Value>| {
            fields.keys().find(|own| own.eq_ignore_ascii_case(key)).cloned()
        };
        match (spelt(&given), spelt(&merged)) {
            (Some(key), _) => merge(merged.entry(&key).or_insert(Value::Null), given[&key].clone()),
            // The child set this key to false, empty or blank, which is not serialized. So the parent's value is
            // dropped.
            (None, inherited) => drop(inherited.map(|key| merged.remove(&key))),
        }
    }
    merged.remove("extends");
    let mut profile: Profile = Document::new(Value::Object(merged).to_string().into()).parse()?;
    // The error gets no line, since positions in the merged lists are not those in the document.
    validate::normalise(&mut profile)
        .map_err(|invalid| Problem { line: None, cause: invalid.cause })?;
    profile.built_in_keys =
        parent.built_in_keys.iter().copied().filter(|key| !written.has(key)).collect();
    Ok(profile)
}

fn fields(profile: &Profile) -> Map<String, Value> {
    match serde_json::to_value(profile) {
        Ok(Value::Object(fields)) => fields,
        _ => unreachable!("a profile is a struct with text keys"),
    }
}

fn merge(inherited: &mut Value, given: Value) {
    match (inherited, given) {
        (Value::Object(inherited), Value::Object(given)) => {
            given
                .into_iter()
                .for_each(|(key, value)| merge(inherited.entry(key).or_insert(Value::Null), value));
        }
        (Value::Array(inherited), Value::Array(given)) => {
            for item in given {
                let is_same = |old: &&mut Value| {
                    **old == item
                        || IDENTITIES
                            .iter()
                            .any(|key| item.get(key).is_some() && item.get(key) == old.get(key))
                };
                match inherited.iter_mut().find(is_same) {
                    Some(old) => *old = item,
                    None => inherited.push(item),
                }
            }
        }
        (inherited, given) => *inherited = given,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::document::Named;
    use crate::profile::Catalog;

    fn extended(text: &str) -> Result<Profile, Problem> {
        let document = Document::new(format!("name: mine\nextends: claude-code\n{text}").into());
        extend(
            &Catalog::built_in("claude-code").unwrap().profile,
            &Profile::load(&document)?,
            &document.parse()?,
        )
    }

    #[test]
    fn values_replace_lists_add_and_an_empty_one_clears() {
        let profile = extended("MEM: 99\nheadless: false\ndeny: [MINE]\nenv: [{name: IS_SANDBOX, value: 2}]\nforward: [EXTRA]\nprojectPaths: []").unwrap();
        assert_eq!(
            (&*profile.name, profile.mem, profile.cpus, profile.headless),
            ("mine", 99, 4, false)
        );
        assert_eq!(profile.deny, ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "MINE"]);
        let bound: Vec<_> = profile.env.iter().map(|binding| &*binding.name).collect();
        assert_eq!(bound, ["IS_SANDBOX", "CLAUDE_CONFIG_DIR", "GH_TOKEN", "EXTRA"]);
        assert_eq!(profile.env[0].value.as_deref(), Some("2"));
        assert!(profile.project_paths.is_empty() && profile.extends.is_none());
    }

    #[test]
    fn a_profile_with_a_login_file_of_its_own_does_not_inherit_the_shared_login() {
        let own = "secrets: [work]\nfiles: [{ref: secrets.work, path: .claude/.credentials.json}]";
        assert!(
            extended("mem: 1").unwrap().login.is_some() && extended(own).unwrap().login.is_none()
        );
    }

    #[test]
    fn the_result_is_checked_as_a_whole() {
        assert!(
            extended("forward: [ANTHROPIC_API_KEY]")
                .unwrap_err()
                .cause
                .contains("both bound and in deny")
        );
    }
}
