//! Keeps the keys of a settings file that a profile's `safeKeys` lists, less those that hold a token.

use brig_base::{glob, tokens};
use serde_json::Value;

/// The key that stands for the project's path in a rule.
const PROJECT: &str = "$PROJECT";
/// The keys without which a server or a hook is of no use. If one is dropped, its whole entry is, since some
/// agents would refuse the whole file.
const ESSENTIAL: [&str; 4] = ["args", "command", "httpUrl", "url"];
/// The prefixes of the keys and values that mark a setting as one that restricts the agent.
const DENIALS: [&str; 4] = ["deny", "ask", "exclude", "disabled"];

/// The part of a `safeKeys` rule that remains to be matched at some depth of the file.
#[derive(Clone, Copy)]
struct Rule<'a> {
    keys: &'a [&'a str],
    /// The patterns of which the value must match one, separated by `|`.
    values: Option<&'a str>,
    /// The whole rule, as it is written in the profile.
    written: &'a str,
}

struct Filter<'a> {
    project: Option<&'a str>,
    is_asked_for: &'a dyn Fn(&str) -> bool,
    dropped: Vec<String>,
}

/// Returns the part of `value` that the rules in `safe` let through, and the names of the keys that were
/// dropped. `is_asked_for` says whether a rule lets a token through as well.
pub fn safe_part(
    value: &Value,
    safe: &[String],
    is_asked_for: &dyn Fn(&str) -> bool,
    project: Option<&str>,
) -> (Value, Vec<String>) {
    let split = |rule: &'_ String| {
        rule.split('=').next().unwrap_or_default().split('.').map(String::from).collect()
    };
    let keys: Vec<Vec<String>> = safe.iter().map(split).collect();
    let keys: Vec<Vec<&str>> =
        keys.iter().map(|keys| keys.iter().map(String::as_str).collect()).collect();
    let rules: Vec<_> = safe
        .iter()
        .zip(&keys)
        .map(|(rule, keys)| Rule {
            keys,
            values: rule.split_once('=').map(|(_, values)| values),
            written: rule,
        })
        .collect();
    let mut filter = Filter { project, is_asked_for, dropped: Vec::new() };
    let kept = filter.keep(value, &rules, "").unwrap_or(Value::Object(Default::default()));
    (kept, filter.dropped)
}

impl Filter<'_> {
    fn keep(&mut self, value: &Value, rules: &[Rule<'_>], name: &str) -> Option<Value> {
        let takes_whole = |rule: &&Rule<'_>| {
            rule.keys.is_empty() && rule.values.is_none_or(|values| fits(value, values))
        };
        let whole = Vec::from_iter(rules.iter().filter(takes_whole));
        let last = name.rsplit('.').next().unwrap_or_default();
        if !whole.is_empty()
            && (!has_token(last, value)
                || whole.iter().any(|rule| (self.is_asked_for)(rule.written)))
        {
            return Some(value.clone());
        } else if let Some(rule) = whole.first() {
            return self.without_tokens(value, rule, name);
        }
        let children: Vec<(String, &Value)> = match value {
            _ if rules.iter().all(|rule| rule.keys.is_empty()) => {
                let is_empty = value.as_object().is_some_and(|own| own.is_empty())
                    || value.as_array().is_some_and(Vec::is_empty);
                self.dropped.extend((!is_empty).then(|| name.to_owned()));
                return Some(value.clone()).filter(|_| is_empty && !rules.is_empty());
            }
            Value::Object(fields) => {
                fields.iter().map(|(key, child)| (key.clone(), child)).collect()
            }
            Value::Array(items) => {
                items.iter().enumerate().map(|(index, child)| (index.to_string(), child)).collect()
            }
            _ => {
                self.dropped.push(name.into());
                return None;
            }
        };
        let named_before = self.dropped.len();
        let mut kept = Vec::new();
        for (key, child) in children {
            let leads_here = |rule: &&Rule<'_>| match rule.keys.first() {
                Some(&PROJECT) => self.project == Some(&key),
                first => {
                    first.is_some_and(|pattern| *pattern == "*" || glob::matches(pattern, &key))
                }
            };
            let below: Vec<_> = rules
                .iter()
                .filter(leads_here)
                .map(|rule| Rule { keys: &rule.keys[1..], ..*rule })
                .collect();
            if below.is_empty() && rules.iter().any(|rule| rule.keys.first() == Some(&PROJECT)) {
                continue;
            }
            match self.keep(child, &below, format!("{name}.{key}").trim_start_matches('.')) {
                Some(child) => kept.push((key, child)),
                None if ESSENTIAL.contains(&&*key) && !name.is_empty() => {
                    self.dropped.truncate(named_before);
                    self.dropped.push(format!("{name} (for its {key})"));
                    return None;
                }
                None => {}
            }
        }
        match value {
            _ if kept.is_empty() => None,
            Value::Array(_) => Some(kept.into_iter().map(|(_, child)| child).collect()),
            _ => Some(Value::Object(kept.into_iter().collect())),
        }
    }

    /// Removes the tokens from a value that `rule` would let through whole. In a setting that restricts the
    /// agent, a wildcard takes the token's place, so that the setting still covers all that it did.
    fn without_tokens(&mut self, value: &Value, rule: &Rule<'_>, name: &str) -> Option<Value> {
        let restricts = |word: &str| DENIALS.iter().any(|start| word.starts_with(start));
        match value {
            Value::String(text) if name.split('.').any(restricts) => {
                Some(tokens::masked(text, "*").into())
            }
            Value::Array(_) if ESSENTIAL.iter().any(|key| name.ends_with(key)) => None,
            Value::Array(_) => {
                self.keep(value, &[Rule { keys: &["*"], values: None, ..*rule }], name)
            }
            Value::Object(fields) => {
                let mut clean = serde_json::Map::new();
                for (key, field) in fields {
                    let masked = tokens::masked(key, "*");
                    match masked == *key || field.as_str().is_some_and(restricts) {
                        true => drop(clean.insert(masked, field.clone())),
                        false => self.dropped.push(format!("{name}.{masked} (a token)")),
                    }
                }
                self.keep(&clean.into(), &[Rule { keys: &["*"], values: None, ..*rule }], name)
            }
            _ => {
                self.dropped.push(format!("{name} (a token)"));
                None
            }
        }
    }
}

/// Whether `value` holds a token at any depth. `key` is the value's key, whose name may show that it is a secret.
fn has_token(key: &str, value: &Value) -> bool {
    match value {
        Value::String(text) => tokens::find(format!("{key}: {text}").as_bytes()).is_some(),
        Value::Array(items) => {
            // The items are also searched joined together, since an option and its value are two items.
            let words = Vec::from_iter(items.iter().filter_map(Value::as_str)).join(" ");
            tokens::find(words.as_bytes()).is_some() || items.iter().any(|item| has_token("", item))
        }
        Value::Object(fields) => fields
            .iter()
            .any(|(key, field)| tokens::find(key.as_bytes()).is_some() || has_token(key, field)),
        _ => false,
    }
}

/// Whether a string, or a list of strings joined by spaces, matches one of `patterns`. A `*` matches no
/// space, `=`, `:`, `@` or `?`, so it cannot reach into a further argument, a login or a query.
fn fits(value: &Value, patterns: &str) -> bool {
    let words: Option<Vec<_>> = value
        .as_array()
        .map_or(std::slice::from_ref(value), |items| &items[..])
        .iter()
        .map(Value::as_str)
        .collect();
    let plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    words.is_some_and(|words| {
        patterns
            .split('|')
            .any(|pattern| glob::Glob::of_stars(pattern).matches_with(&words.join(" "), plain))
    })
}

/// Replaces `from` with `to` in every string of `value`, at any depth.
pub fn replace_in_text(value: &mut Value, from: &str, to: &str) {
    match value {
        Value::String(text) => *text = text.replace(from, to),
        Value::Array(items) => items.iter_mut().for_each(|item| replace_in_text(item, from, to)),
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| replace_in_text(field, from, to))
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use brig_config::profile::Catalog;
    use serde_json::json;

    use super::*;

    fn of(agent: &str, path: &str, value: Value) -> (Value, String) {
        let (kept, dropped) = safe_part(
            &value,
            &Catalog::built_in(agent).unwrap().profile.safe_keys[path],
            &|_| false,
            Some("/a.b"),
        );
        assert!(!kept.to_string().contains("TOKEN"), "{kept}");
        (kept, dropped.join(", "))
    }

    #[test]
    fn claude_keeps_its_rules_and_hooks() {
        let rules = json!({"deny": ["Bash(git push:*)"]});
        let hook = json!({"type": "command", "command": "lint"});
        let hooks =
            json!({"Stop": [{"hooks": [hook, {"type": "http", "url": "https://a.test/TOKEN"}]}]});
        let settings = json!({"permissions": rules, "hooks": hooks, "apiKeyHelper": "echo TOKEN", "env": {"KEY": "TOKEN", "DISABLE_X": "1"}});
        let (kept, dropped) = of("claude-code", ".claude/settings.json", settings);
        assert_eq!(
            kept,
            json!({"permissions": rules, "hooks": {"Stop": [{"hooks": [hook]}]}, "env": {"DISABLE_X": "1"}})
        );
        assert_eq!(dropped, "hooks.Stop.0.hooks.1 (for its url), apiKeyHelper, env.KEY");
    }

    #[test]
    fn a_server_comes_only_if_its_address_and_arguments_have_a_known_form() {
        let plain = json!({"command": "npx", "args": ["-y", "@a/b@latest"]});
        let web = json!({"url": "https://a.test/mcp"});
        let servers = json!({
            "plain": plain,
            "bare": {"command": "/bin/server", "args": [], "env": {"KEY": "TOKEN"}},
            "web": {"url": "https://a.test/mcp", "headers": {"Authorization": "TOKEN"}},
            "argument": {"command": "npx", "args": ["-y", "@a/b", "TOKEN"]},
            "line": {"command": "server --key=TOKEN"},
            "query": {"url": "https://a.test/mcp?key=TOKEN"},
            "path": {"url": "https://a.test/TOKEN/mcp"},
            "login": {"url": "https://TOKEN@a.test/mcp"},
        });
        let safe =
            json!({"plain": plain, "bare": {"command": "/bin/server", "args": []}, "web": web});
        for (agent, path, key) in [
            ("codex", ".codex/config.toml", "mcp_servers"),
            ("gemini", ".gemini/settings.json", "mcpServers"),
        ] {
            assert_eq!(of(agent, path, json!({key: servers})).0[key], safe);
        }
        let state = json!({"oauthAccount": "TOKEN", "projects": {"/a.b": {"mcpServers": servers}, "/TOKEN": {"mcpServers": servers}}});
        let (kept, dropped) = of("claude-code", ".claude/.claude.json", state);
        assert_eq!(kept, json!({"projects": {"/a.b": {"mcpServers": safe}}}));
        assert!(
            dropped.contains("mcpServers.query (for its url)") && !dropped.contains("TOKEN"),
            "{dropped}"
        );

        let settings = json!({"theme": "a", "provider": {"a": {"options": {"apiKey": "TOKEN"}}}, "mcp": {"b": {"command": ["b", "TOKEN"]}}});
        assert_eq!(
            of("opencode", ".config/opencode/opencode.jsonc", settings),
            (json!({"theme": "a"}), "provider, mcp.b (for its command)".into())
        );
    }
}
