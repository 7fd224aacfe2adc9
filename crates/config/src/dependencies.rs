//! The documents that say which directories hold dependencies or build output. docs/dependencies.md gives the format.

use std::collections::BTreeMap;

use brig_base::Context;
use brig_dependencies::rules::{Kind, Rule, Settings};
use serde::{Deserialize, Serialize};

use crate::document::{Document, DocumentDirectory, Invalid, Named, Problem, require};

keys_in_any_case!(Description);

/// A [`Rule`], and what else is known of the tool that it is for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
pub struct Description {
    name: String,
    kind: Option<String>,
    directories: Vec<String>,
    files: Vec<String>,
    inside: Vec<String>,
    beside: Vec<String>,
    ignored: Vec<String>,
    lock_files: BTreeMap<String, String>,
    home: Vec<String>,
}

impl Named for Description {
    const NOUN: &str = "dependency rule";

    fn load(document: &Document) -> Result<Description, Problem> {
        let description: Description = document.parse()?;
        description.check().map_err(|invalid| document.explain(invalid)).map(|()| description)
    }

    fn name(&self) -> &str {
        &self.name
    }
}

impl Description {
    fn kind(&self) -> Option<Kind> {
        match self.kind.as_deref().map(str::to_lowercase).as_deref() {
            None | Some("install") => Some(Kind::Install),
            Some("build") => Some(Kind::Build),
            Some("cache") => Some(Kind::Cache),
            Some(_) => None,
        }
    }

    fn check(&self) -> Result<(), Invalid> {
        require(!self.name.is_empty(), "name", "name is required")?;
        require(self.kind().is_some(), "kind", "kind is install, build or cache")?;
        let has_place = self.directories.len() + self.files.len() + self.inside.len() > 0;
        require(
            has_place || self.beside.is_empty(),
            "beside",
            "add directories or files, to say what lies beside it",
        )?;
        require(
            self.inside.is_empty() || self.files.is_empty(),
            "files",
            "a file has nothing inside; give it a rule of its own",
        )?;
        let lock_files = Vec::from_iter(self.lock_files.keys().cloned());
        let lists = [
            ("directories", &self.directories, true),
            ("files", &self.files, true),
            ("home", &self.home, true),
            ("inside", &self.inside, false),
            ("beside", &self.beside, false),
            ("ignored", &self.ignored, false),
            ("lockFiles", &lock_files, false),
        ];
        for (key, paths, may_have_parts) in lists {
            for path in paths {
                let is_name = |name: &str| {
                    !["", ".", "..", ".git"].contains(&name)
                        && !name.contains(['*', '?', '\0', '\\'])
                };
                let (is_valid, form) = match may_have_parts {
                    true => (
                        path.trim_end_matches('/').split('/').all(is_name),
                        "a name, or a few with / between",
                    ),
                    false => (is_name(path) && !path.contains('/'), "one name"),
                };
                require(is_valid, key, format!("{path:?} must be {form}, with no pattern"))?;
            }
        }
        Ok(())
    }
}

fn trimmed(paths: &[String]) -> Vec<String> {
    paths.iter().map(|path| path.trim_end_matches('/').into()).collect()
}

/// Loads the dependency rules, and returns the settings for a project and for the guest home. The user's rules come
/// first, and replace the built-in ones of their name.
///
/// A rule that does not load is an error, since the guest would then write the host's directories that it names.
pub fn load(context: &Context) -> brig_base::Result<[Settings; 2]> {
    let own = DocumentDirectory::<Description>::load(&context.dirs.config.join("dependencies"), "");
    own.check_loaded(&[])?;
    own.broken.iter().try_for_each(|file| own.check_loaded(&[&file.name]))?;
    own.problems.iter().for_each(|problem| context.warn(problem.clone()));
    let kept = Vec::from_iter(
        built_in().into_iter().filter(|description| own.get(&description.name).is_none()),
    );
    let mut project = Settings::default();
    let mut home = Rule::default();
    for description in own.files.into_iter().map(|file| file.value).chain(kept) {
        let rule = Rule {
            kind: description.kind().unwrap_or_default(),
            directories: trimmed(&description.directories),
            files: trimmed(&description.files),
            inside: description.inside,
            beside: description.beside,
        };
        project.rules.push(rule);
        project.ignored.extend(description.ignored);
        description
            .lock_files
            .into_iter()
            .for_each(|(name, command)| _ = project.lock_files.entry(name).or_insert(command));
        home.directories.extend(trimmed(&description.home));
    }
    let home =
        Settings { rules: vec![home], ignored: project.ignored.clone(), ..Settings::default() };
    Ok([project, home])
}

fn built_in() -> Vec<Description> {
    Document::new(include_bytes!("../dependencies.yaml").into()).parse().expect("a test loads them")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_rule_is_valid_and_a_loose_one_is_not() {
        for description in built_in() {
            assert_eq!(
                description.check().err().map(|invalid| invalid.cause),
                None,
                "{}",
                description.name
            );
        }
        let cause =
            |text: &str| Description::load(&Document::new(text.into())).unwrap_err().to_string();
        assert!(
            cause("name: a\ndirectories: [../x]").starts_with("line 2: \"../x\" must be a name")
        );
        assert!(cause("name: a\ndirectories: [.git]").contains("must be a name"));
        assert!(cause("name: a\ninside: ['*.cfg']").contains("no pattern"));
        assert!(cause("name: a\nbeside: [Makefile]").contains("add directories or files"));
        assert!(cause("name: a\nkind: output").contains("install, build or cache"));
    }
}
