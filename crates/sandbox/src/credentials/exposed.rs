//! The credentials whose real values a guest is given, and the text that is masked in its output to hide them.

use brig_base::secret::Secret;
use brig_config::profile::Profile;
use brig_plan::credentials::{
    Credential, Delivery, Origin, State, is_plain_setting, is_structural,
};
use serde_json::Value;

use super::Credentials;

/// The length of the shortest value that is masked. A shorter one would match other text by chance.
const MIN_VALUE: usize = 6;
/// The shortest length that is masked of text that may be no secret at all: a part of a file, or a value that
/// was typed on the command line.
pub(crate) const MIN_PART: usize = 16;

impl Credentials {
    /// The credentials whose real values the guest gets. This leaves out proxied credentials, variables such
    /// as `HOME` and `AWS_REGION`, and values that are written in the profile itself.
    pub(crate) fn exposed<'a>(
        &'a self,
        profile: &'a Profile,
    ) -> impl Iterator<Item = (&'a Credential, &'a Secret)> {
        let is_literal = |name: &String| {
            profile.env.iter().any(|bound| bound.name == *name && bound.value.is_some())
        };
        let given = self
            .entries
            .iter()
            .filter(|entry| entry.state == State::Resolved && entry.proxy.is_none());
        given.filter_map(move |entry| {
            let value = match entry.delivery {
                Delivery::Env if is_literal(&entry.name) || is_structural(&entry.name) => {
                    return None;
                }
                Delivery::Env => &self.variables.iter().find(|(name, _)| *name == entry.name)?.1,
                Delivery::File => {
                    &self
                        .files
                        .iter()
                        .find(|file| file.guest_path == profile.guest_path(&entry.name))?
                        .content
                }
                Delivery::Nowhere => return None,
            };
            let is_setting =
                entry.source == Some(Origin::Environment) && is_plain_setting(&entry.name, value);
            (!is_setting).then_some((entry, value))
        })
    }

    /// The text to mask in a command's output, for all exposed credentials.
    pub(crate) fn masks(&self, profile: &Profile) -> Vec<Secret> {
        self.exposed(profile).flat_map(|(_, value)| masks_of(value)).collect()
    }
}

/// Returns the text to mask for one value. The strings of a JSON document and the lines of a longer text are
/// each masked too, since a program may print them separately.
pub(crate) fn masks_of(value: &Secret) -> Vec<Secret> {
    let bytes = value.expose().trim_ascii();
    let mut parts = Vec::new();
    match serde_json::from_slice(bytes) {
        Ok(document @ (Value::Object(_) | Value::Array(_))) => add_strings(document, &mut parts),
        _ if bytes.contains(&b'\n') => parts
            .extend(bytes.split(|byte| *byte == b'\n').map(|line| Secret::new(line.trim_ascii()))),
        _ => {}
    }
    parts.retain(|part| part.expose().len() >= MIN_PART);
    if bytes.len() >= MIN_VALUE {
        // A terminal puts a CR before each LF.
        let lines: Vec<_> = bytes.split(|byte| *byte == b'\n').collect();
        parts.extend([Secret::new(bytes), Secret::new(lines.join(&b"\r\n"[..]))]);
    }
    parts
}

fn add_strings(value: Value, to: &mut Vec<Secret>) {
    match value {
        Value::String(text) => to.push(Secret::new(text)),
        Value::Array(items) => items.into_iter().for_each(|item| add_strings(item, to)),
        Value::Object(fields) => fields.into_iter().for_each(|(_, item)| add_strings(item, to)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use brig_base::mask::Patterns;

    use super::*;

    #[test]
    fn a_document_is_masked_whole_and_by_its_long_parts() {
        for (value, printed, expected) in [
            (r#"{"a":"pw-1"}"#, r#"<{"a":"pw-1"}>"#, "<************>"),
            (r#"{"a":"0123456789abcdef"}"#, "a 0123456789abcdef", "a ****************"),
            ("me\npw-1\n", "me\r\npw-1\r\nme", "********\r\nme"),
            ("true", "true", "true"),
        ] {
            let masks = masks_of(&Secret::new(value));
            let mut output = Vec::from(printed);
            Patterns::of(masks.iter().map(Secret::expose)).mask(&mut output);
            assert_eq!(String::from_utf8(output).unwrap(), expected);
        }
    }
}
