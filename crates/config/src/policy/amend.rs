//! Adds an allow rule to a policy's text, and leaves its comments and layout alone.

use super::{Policy, Rule};
use crate::document::{Document, Named};

const MAX_INDENT: usize = 16;

/// The document with `rule` allowed. It tries each place where the rule could go, and takes the
/// first that reads back as meant.
pub fn with_allowed(document: &Document, rule: &Rule) -> Option<Document> {
    let mut meant = Policy::load(document).ok()?;
    meant.egress.allow.insert(0, rule.clone());
    let text = &document.text;
    let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let key = if rule.host.is_some() { "host" } else { "cidr" };
    let value = serde_json::json!(rule.host.as_ref().or(rule.cidr.as_ref()));
    let port = String::from_iter(rule.port.map(|port| format!(", \"port\": {port}")));
    let flow = format!("{{\"{key}\": {value}{port}}}");
    let block = match rule.port {
        Some(port) => format!("- {{{key}: {value}, port: {port}}}"),
        None => format!("- {key}: {value}"),
    };
    let column = |at: usize| at - text[..at].rfind('\n').map_or(0, |newline| newline + 1);

    let mut insertions = Vec::new();
    for (start, after_colon) in keys(text, "allow") {
        let value = text[after_colon..].trim_start();
        if let Some(items) = value.strip_prefix('[') {
            let comma = if items.trim_start().starts_with(']') { "" } else { ", " };
            insertions.push((text.len() - items.len(), format!("{flow}{comma}")));
        }
        let line_end = after_colon
            + text[after_colon..].find(['\r', '\n']).unwrap_or(text.len() - after_colon);
        let indents = [column(start) + 2].into_iter().chain(0..MAX_INDENT);
        insertions.extend(indents.map(|indent| (line_end, format!("{end}{:indent$}{block}", ""))));
    }
    for (start, _) in keys(text, "default") {
        let margin = " ".repeat(column(start));
        insertions.push((start, format!("allow:{end}{margin}  {block}{end}{margin}")));
        insertions.push((start, format!("\"allow\": [{flow}], ")));
    }
    let amended = |(at, new): (usize, String)| {
        Document::new([&text[..at], &new, &text[at..]].concat().into())
    };
    insertions.into_iter().map(amended).find(|amended| Policy::load(amended).as_ref() == Ok(&meant))
}

/// Where each `name:` starts, with its quote, and where its colon ends.
fn keys(text: &str, name: &str) -> Vec<(usize, usize)> {
    let lowered = text.to_ascii_lowercase();
    let key = |(at, _): (usize, &str)| {
        let value =
            lowered[at + name.len()..].trim_start_matches(['"', '\'', ' ']).strip_prefix(':')?;
        Some((lowered[..at].trim_end_matches(['"', '\'']).len(), text.len() - value.len()))
    };
    lowered.match_indices(name).filter_map(key).take(MAX_INDENT).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rule_joins_a_list_in_any_layout() {
        let head = "apiVersion: brig.sh/v1alpha1\nname: p # allow: no\n";
        for (before, after) in [
            (
                "egress:\n  default: deny\n  Allow: # why\n  - host: a\n",
                "egress:\n  default: deny\n  Allow: # why\n  - host: \"*.b\"\n  - host: a\n",
            ),
            (
                "egress:\r\n  default: deny\r\n  allow:",
                "egress:\r\n  default: deny\r\n  allow:\r\n    - host: \"*.b\"",
            ),
            (
                "egress:\n  default: deny\n",
                "egress:\n  allow:\n    - host: \"*.b\"\n  default: deny\n",
            ),
            (
                "egress: {default: deny, allow: [ ]}",
                "egress: {default: deny, allow: [{\"host\": \"*.b\"} ]}",
            ),
            (
                "egress: {\"default\": deny}",
                "egress: {\"allow\": [{\"host\": \"*.b\"}], \"default\": deny}",
            ),
        ] {
            let amended = with_allowed(
                &Document::new(format!("{head}{before}").into()),
                &Rule::for_target("*.B").unwrap(),
            );
            assert_eq!(amended.unwrap().text, format!("{head}{after}"));
        }
    }
}
