//! The Brigfile: a project's targets. docs/brigfile.md gives the format.
//!
//! The repository, and any agent in it, can write these files. Loading them permits nothing.

mod location;
mod schema;
mod starter;
mod target;
#[cfg(test)]
mod tests;
mod validate;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use brig_base::{Failure, Result, files};
use indexmap::IndexMap;
pub use location::{NAME, locate, read_below, worktree};
use schema::{PolicySource, ProfileSource, Spec};
pub use schema::{Service, Step, TargetSpec, json_schema};
pub use starter::Starter;
pub use target::Target;

use crate::document::{Document, Invalid, Named, Outline, Problem, check_text, invalid};
use crate::policy::Policy;
use crate::profile::{ALIASES, Catalog, Kind, Profile, from_repository};
use crate::settings::{self, Place};

/// The most bytes that a Brigfile and the files that it names may have together.
const MAX_TOTAL: usize = 4 << 20;

/// The text of a Brigfile and of the files that it names, by their paths in the project.
pub type Documents = BTreeMap<String, String>;

/// A Brigfile that has been loaded and checked, with the files that it names.
#[derive(Clone, Debug)]
pub struct Brigfile {
    pub path: PathBuf,
    pub name: Option<String>,
    pub default_target: Option<String>,
    /// Where each profile comes from, by its alias: `builtin:<name>`, `file:<path>` or `inline`.
    pub profiles: IndexMap<String, String>,
    /// Where each policy comes from, by its alias: `file:<path>` or `inline`.
    pub policies: IndexMap<String, String>,
    pub targets: IndexMap<String, Target>,
    pub documents: Documents,
}

impl Brigfile {
    /// Loads the Brigfile at `path`, reading it and each file that it names once. Fails with exit code 3 if there is
    /// none.
    pub fn read(path: &Path) -> Result<Brigfile> {
        if let Ok(None) = files::optional(path.symlink_metadata()) {
            return Err(location::not_found(path));
        }
        Brigfile::load(path, &|relative| {
            location::read_below(path.parent().unwrap_or(path), relative)
        })
    }

    /// The Brigfile as it was when `documents` were read.
    pub fn from_documents(path: &Path, documents: &Documents) -> Result<Brigfile> {
        Brigfile::load(path, &|relative| {
            let text = documents.get(relative).ok_or(io::ErrorKind::NotFound)?;
            Ok(Document { bytes: text.clone().into(), text: text.clone() })
        })
    }

    fn load(path: &Path, read: &dyn Fn(&str) -> io::Result<Document>) -> Result<Brigfile> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let document = read(&name).map_err(|error| failure(path, error.into()))?;
        let spec: Spec =
            document.parse().map_err(|problem| failure(path, with_field(&document, problem)))?;
        let outline = document.parse().map_err(|problem| failure(path, problem))?;
        let documents = Documents::from([(name.into(), document.text.clone())]);
        let mut loader = Loader { path, document, outline, documents, read };
        validate::check(&spec).map_err(|broken| loader.explain(broken))?;

        let mut policies = IndexMap::new();
        let mut policy_sources = IndexMap::new();
        for (alias, source) in spec.policies {
            policy_sources.insert(alias.clone(), describe(None, source.file.as_ref()));
            policies.insert(
                alias.clone(),
                Policy { name: alias.clone(), ..loader.policy(&alias, source)? },
            );
        }
        let mut profiles = IndexMap::new();
        let mut profile_sources = IndexMap::new();
        for (alias, source) in spec.profiles {
            profile_sources
                .insert(alias.clone(), describe(source.from.as_ref(), source.file.as_ref()));
            let profile = loader.profile(&alias, source)?;
            for name in &profile.policy {
                validate::check_known(
                    name,
                    policies.keys(),
                    "policy",
                    &format!("profiles.{alias}"),
                )
                .map_err(|broken| loader.explain(broken))?;
            }
            profiles.insert(alias, profile);
        }
        let mut targets = IndexMap::new();
        for (name, spec) in spec.targets {
            let profile = profiles[&spec.profile].clone();
            if profile.kind() == Kind::Gui && !spec.policies.is_empty() {
                return Err(loader.explain(invalid(
                    &format!("targets.{name}.policies"),
                    "a gui profile takes no policy",
                )));
            }
            let aliases: indexmap::IndexSet<_> =
                spec.policies.iter().chain(&profile.policy).collect();
            let policies = aliases.into_iter().map(|alias| policies[alias].clone()).collect();
            targets.insert(name, Target { spec, profile, policies });
        }
        Ok(Brigfile {
            path: path.into(),
            name: spec.name,
            default_target: spec.default_target,
            profiles: profile_sources,
            policies: policy_sources,
            targets,
            documents: loader.documents,
        })
    }

    /// The project's directory, which is the one that holds the Brigfile.
    pub fn project(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// The target of that name, or the default one.
    pub fn target<'a>(&'a self, name: Option<&'a str>) -> Result<(&'a str, &'a Target)> {
        let names = || self.targets.keys().map(String::as_str);
        let path = self.path.display();
        let list = Vec::from_iter(names()).join(", ");
        let name = name.or(self.default_target.as_deref()).ok_or_else(|| {
            Failure::usage(format!("{path} has no defaultTarget"))
                .action(format!("name one with --target: {list}"))
        })?;
        let target = self.targets.get(name).ok_or_else(|| {
            Failure::not_found(format!("{path} has no target {name:?}; it has {list}"))
                .suggest(name, names())
        })?;
        Ok((name, target))
    }
}

fn describe(from: Option<&String>, file: Option<&String>) -> String {
    from.cloned().or(file.map(|file| format!("file:{file}"))).unwrap_or("inline".into())
}

fn failure(path: &Path, problem: Problem) -> Failure {
    Failure::general(format!("{} does not load: {problem}", path.display()))
}

/// Adds to a problem the field that the parser stopped at, and the fix for mistakes that other tools' formats invite.
fn with_field(document: &Document, Problem { line, mut cause }: Problem) -> Problem {
    let outline: Outline = document.parse().unwrap_or_default();
    let field = line.map(|line| outline.path_at(line)).unwrap_or_default();
    let is_in = |key: &str| field.get(2).is_some_and(|own| own.eq_ignore_ascii_case(key));
    if (is_in("setup") || is_in("services")) && cause.starts_with("a mapping") {
        cause += "; write each as {run: <command>}";
    } else if settings::ALL
        .iter()
        .any(|setting| setting.is_allowed_in(Place::Overrides) && is_in(setting.key()))
    {
        cause = "cpus, mem and image go under overrides".into();
    }
    if !field.is_empty() {
        cause = format!("{}: {cause}", field.join(".").escape_debug());
    }
    Problem { line, cause }
}

fn explain(path: &Path, document: &Document, Invalid { at, cause }: Invalid) -> Failure {
    let cause = if at.is_empty() { cause } else { format!("{}: {cause}", at.escape_debug()) };
    failure(path, document.explain(Invalid { at, cause }))
}

struct Loader<'a> {
    path: &'a Path,
    document: Document,
    outline: Outline,
    documents: Documents,
    read: &'a dyn Fn(&str) -> io::Result<Document>,
}

impl Loader<'_> {
    fn explain(&self, broken: Invalid) -> Failure {
        explain(self.path, &self.document, broken)
    }

    /// Reads the file that the key `at` names, and returns it with its whole path.
    fn named_file(&mut self, relative: &str, at: &str) -> Result<(PathBuf, Document)> {
        let checked = validate::check_below(relative, at).and(check_text(&relative, at, &[]));
        checked.map_err(|broken| self.explain(broken))?;
        if !self.documents.contains_key(relative) {
            let read =
                (self.read)(relative).map_err(|error| format!("cannot read {relative}: {error}"));
            let text = read.map_err(|cause| self.explain(invalid(at, cause)))?.text;
            self.documents.insert(relative.into(), text);
        }
        if self.documents.values().map(String::len).sum::<usize>() > MAX_TOTAL {
            return Err(self.explain(invalid(
                at,
                format!("the files are over the limit of {} MiB together", MAX_TOTAL >> 20),
            )));
        }
        Ok((
            self.path.with_file_name(relative),
            Document::new(self.documents[relative].clone().into()),
        ))
    }

    fn policy(&mut self, alias: &str, source: PolicySource) -> Result<Policy> {
        let at = &format!("policies.{alias}");
        let policy = match (source.file, source.inline) {
            (Some(file), None) => {
                let (path, document) = self.named_file(&file, &format!("{at}.file"))?;
                Policy::load(&document).map_err(|problem| failure(&path, problem))?
            }
            (None, Some(inline)) => inline
                .into_policy(alias)
                .map_err(|broken| self.explain(broken.within(&format!("{at}.inline"))))?,
            _ => return Err(self.explain(invalid(at, "give exactly one of file and inline"))),
        };
        check_text(&policy, at, &[]).map_err(|broken| self.explain(broken))?;
        Ok(policy)
    }

    fn profile(&mut self, alias: &str, source: ProfileSource) -> Result<Profile> {
        let at = &format!("profiles.{alias}");
        let complete = |mut profile: Profile, written: &Outline| {
            check_text(&profile, "", &[])?;
            if profile.name.is_empty() {
                profile.name = alias.into();
            }
            from_repository(profile, written)
        };
        match (source.from, source.file, source.inline) {
            (Some(from), None, None) => {
                built_in(&from).map_err(|cause| self.explain(invalid(&format!("{at}.from"), cause)))
            }
            (None, Some(file), None) => {
                let (path, document) = self.named_file(&file, &format!("{at}.file"))?;
                let parsed = document.parse().and_then(|profile| Ok((profile, document.parse()?)));
                let (profile, written) = parsed.map_err(|problem| failure(&path, problem))?;
                complete(profile, &written).map_err(|broken| explain(&path, &document, broken))
            }
            (None, None, Some(profile)) => {
                let written =
                    ["profiles", alias, "inline"].into_iter().try_fold(&self.outline, Outline::get);
                let written = written
                    .ok_or_else(|| self.explain(invalid(at, "write inline as a mapping")))?;
                complete(profile, written)
                    .map_err(|broken: Invalid| self.explain(broken.within(&format!("{at}.inline"))))
            }
            _ => Err(self.explain(invalid(at, "give exactly one of from, file and inline"))),
        }
    }
}

fn built_in(from: &str) -> Result<Profile, String> {
    let found = from.strip_prefix("builtin:").and_then(Catalog::built_in);
    found.map(|agent| agent.profile).ok_or_else(|| {
        match ALIASES.iter().find(|(alias, _)| from.trim_start_matches("builtin:") == *alias) {
            Some((_, name)) => format!("write the full name, builtin:{name}"),
            None => format!(
                "{from:?} is not builtin: and one of {}",
                Catalog::built_in_names().join(", ")
            ),
        }
    })
}
