//! An agent's variables and settings files as one tree, and a profile's paths and templates into it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use brig_base::{Context, files, glob};
use brig_config::place;
use brig_config::profile::{Providers, Reference};
use serde_json::{Value, json};

use crate::{dotenv, reading};

/// The first key of a path to a variable.
pub const ENV: &str = "env";

/// The keys that lead to one value.
pub type Keys = Vec<String>;

pub struct Settings<'a> {
    context: &'a Context,
    references: &'a BTreeMap<String, Reference>,
    /// The first file that was read. A reference to a file starts from its directory.
    first_file: Option<PathBuf>,
    pub tree: Value,
    /// The files that were read, by the name that paths into them begin with.
    pub files: BTreeMap<String, Vec<PathBuf>>,
    /// A line for each file that is there, and could not be read.
    pub unread: Vec<String>,
    /// The files that a guest could have written.
    pub doubted: Vec<PathBuf>,
}

impl<'a> Settings<'a> {
    /// Reads the variables and the files. One that a guest could have written is read only `with_doubted`.
    pub fn read(
        context: &'a Context,
        providers: &'a Providers,
        with_doubted: bool,
    ) -> Settings<'a> {
        let tree = json!({ENV: {}, "known": providers.known});
        let mut settings = Settings {
            context,
            references: &providers.references,
            first_file: None,
            tree,
            files: BTreeMap::new(),
            unread: Vec::new(),
            doubted: Vec::new(),
        };
        for file in &providers.files {
            for path in place::expand(context, &file.from).take(1).flat_map(reading::matching) {
                if !path.is_file() {
                    continue;
                } else if !with_doubted && reading::is_guests(context, &path) {
                    settings.doubted.push(path);
                } else if let Err(why) = settings.add(&file.name, path.clone()) {
                    settings.unread.push(format!(
                        "{}: {why}, so it chooses no provider",
                        context.abbreviate(&path)
                    ));
                }
            }
        }
        for (name, value) in context.variables() {
            settings.tree[ENV][&*name.to_string_lossy()] = value.to_string_lossy().into();
        }
        let of_files = providers.variables.iter().flat_map(|path| settings.entries(path));
        for (name, value) in
            Vec::from_iter(of_files.map(|(name, value)| (name.clone(), value.clone())))
        {
            settings.tree[ENV][name] = value;
        }
        settings
    }

    fn add(&mut self, name: &str, path: PathBuf) -> Result<(), String> {
        let text = files::read_user_text(&path).map_err(|error| error.to_string())?;
        let parsed = match name {
            // An agent passes over a line that it cannot read.
            ENV => Value::from_iter(
                dotenv::parse(&text)
                    .unwrap_or_else(|_| text.lines().flat_map(dotenv::parse).flatten().collect()),
            ),
            _ => reading::tree(&path, &text)?,
        };
        reading::merge(&mut self.tree[name], parsed);
        self.first_file.get_or_insert(path.clone());
        self.files.entry(name.into()).or_default().push(path);
        Ok(())
    }

    /// The keys of a path, with its templates filled in. A value that has a dot stays one key.
    pub fn keys(&self, path: &str) -> Option<Keys> {
        split_outside_braces(path, '.')
            .into_iter()
            .map(|part| self.expand(part).into_iter().next())
            .collect()
    }

    /// Each value at a path, whose keys may have a `*`.
    pub fn find(&self, path: &str) -> Vec<(Keys, &Value)> {
        let Some(patterns) = self.keys(path) else { return Vec::new() };
        patterns.iter().fold(vec![(Vec::new(), &self.tree)], |found, pattern| {
            let children = found.into_iter().flat_map(|(keys, value): (Keys, &Value)| {
                let fields = value.as_object().into_iter().flatten();
                let matching =
                    fields.filter(|(key, child)| glob::matches(pattern, key) && !child.is_null());
                matching.map(move |(key, child)| {
                    ([&keys[..], std::slice::from_ref(key)].concat(), child)
                })
            });
            children.collect()
        })
    }

    /// The fields of the mapping at a path.
    pub fn entries(&self, path: &str) -> impl Iterator<Item = (&String, &Value)> + use<'_> {
        self.find(path).into_iter().filter_map(|(_, value)| value.as_object()).flatten()
    }

    /// The text at a path, with its keys.
    pub fn text_at(&self, path: &str) -> Option<(Keys, String)> {
        self.find(path).into_iter().find_map(|(keys, value)| Some((keys, self.text(value)?)))
    }

    /// A value as text, with its references to variables and files replaced. An empty one counts as none.
    pub fn text(&self, value: &Value) -> Option<String> {
        let text = match value {
            Value::String(text) => self.resolve(text),
            Value::Null => return None,
            other => other.to_string(),
        };
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// Replaces the references to variables and files in a setting.
    pub fn resolve(&self, text: &str) -> String {
        // The longer pattern goes first, so that `${A}` is not taken for `$` and a name.
        self.references.iter().rev().fold(text.into(), |text, (pattern, kind)| {
            let marks = pattern.split_once('*').unwrap_or_default().into();
            reading::substitute(&text, marks, |name| match kind {
                _ if name.is_empty() => None,
                Reference::Variable => {
                    Some(self.tree[ENV][name].as_str().unwrap_or_default().into())
                }
                Reference::File => {
                    let top = self.first_file.as_ref()?.parent()?;
                    let text = reading::users_text(
                        self.context,
                        &top.join(self.context.expand_home(name)),
                    );
                    Some(text.ok().flatten().unwrap_or_default().trim().into())
                }
                Reference::Command => None,
            })
        })
    }

    /// The shell command that the setting at `keys` stands for, if it is one. A variable never is.
    pub fn command_at(&self, keys: &[String]) -> Option<&str> {
        let text = keys
            .iter()
            .try_fold(&self.tree, |tree, key| tree.get(key))?
            .as_str()
            .filter(|_| keys[0] != ENV)?;
        let mut patterns = self.references.iter().filter(|(_, kind)| **kind == Reference::Command);
        patterns.find_map(|(pattern, _)| text.strip_prefix(pattern.trim_end_matches('*')))
    }

    /// The first value that one of the templates has.
    pub fn first(&self, templates: &[String]) -> Option<String> {
        templates.iter().find_map(|template| self.expand(template).into_iter().next())
    }

    /// Every value of a template. `${path=a|b}` adds nothing to the text, but needs the path to have one of those values.
    pub fn expand(&self, template: &str) -> Vec<String> {
        let Some((before, from)) = template.split_once("${") else { return vec![template.into()] };
        let inner = split_outside_braces(from, '}')[0];
        let after = from.get(inner.len() + 1..).unwrap_or_default();
        let parts = split_outside_braces(inner, '=');
        let mut values = Vec::from_iter(
            self.find(parts[0]).into_iter().filter_map(|(_, value)| self.text(value)),
        );
        if let Some(wanted) = parts.get(1) {
            let is_wanted =
                |value: &String| wanted.split('|').any(|own| own.eq_ignore_ascii_case(value));
            values = Vec::from_iter(values.iter().any(is_wanted).then(String::new));
        }
        let ends = self.expand(after);
        values
            .iter()
            .flat_map(|value| ends.iter().map(move |end| format!("{before}{value}{end}")))
            .collect()
    }
}

/// Splits `text` at each `mark` that is not inside a `${...}`.
fn split_outside_braces(text: &str, mark: char) -> Vec<&str> {
    let mut depth = 0usize;
    let at_mark = |c: char| {
        let is_outside = depth == 0;
        depth = (depth + usize::from(c == '{')).saturating_sub(usize::from(c == '}'));
        c == mark && is_outside
    };
    text.split(at_mark).collect()
}
