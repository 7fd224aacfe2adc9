//! The agents that can be run: the built-in profiles, under the user's own.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::iter::successors;
use std::path::PathBuf;

use brig_base::{Context, Failure, Notice, Result};

use super::Profile;
use super::extend::extend;
use crate::document::{Document, DocumentDirectory, Named};
use crate::{reference, settings};

macro_rules! built_in {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../../profiles/", $name, ".yaml")))),+] };
}

const BUILT_IN: [(&str, &str); 11] = built_in![
    "claude-code",
    "claude-desktop",
    "codex",
    "copilot",
    "cursor",
    "gemini",
    "grok",
    "host",
    "opencode",
    "pi",
    "ubuntu"
];

/// Short names for built-in profiles, each with the profile's full name.
pub const ALIASES: [(&str, &str); 2] = [("claude", "claude-code"), ("desktop", "claude-desktop")];

/// The profile directory may hold a file of this name that is no profile.
const CONFIG: &str = "config";
const MAX_PARENTS: usize = 8;

/// An agent of the catalog: its complete profile, and the document that it came from.
#[derive(Clone, Debug)]
pub struct Agent {
    pub profile: Profile,
    pub document: Document,
    /// The user's file that declares the agent, or `None` for a built-in.
    pub file: Option<PathBuf>,
    /// Why the agent must not run: the user's own file for it did not load.
    pub refused: Option<Failure>,
}

impl Agent {
    /// The profile, or the failure if the agent is refused.
    pub fn usable_profile(self) -> Result<Profile> {
        self.refused.map_or(Ok(self.profile), Err)
    }
}

/// The agents that can be run: the user's own profiles, and the built-in ones that those do not replace.
pub struct Catalog {
    pub directory: DocumentDirectory<Profile>,
}

impl Catalog {
    /// Loads the user's profiles, and warns of each file that it skips.
    pub fn load(context: &Context) -> Catalog {
        let catalog = Catalog::load_quietly(context);
        catalog.directory.problems.iter().for_each(|problem| context.warn(problem.clone()));
        let templates = context.dirs.config.join("templates");
        let unread = templates != context.dirs.profiles
            && templates.read_dir().is_ok_and(|mut d| d.next().is_some());
        if unread {
            let notice = Notice::new(format!("the files in {} are not read", templates.display()));
            context
                .warn(notice.action(format!("move them to {}", context.dirs.profiles.display())));
        }
        catalog
    }

    /// Loads the user's profiles without warning of any.
    pub fn load_quietly(context: &Context) -> Catalog {
        Catalog { directory: DocumentDirectory::load(&context.dirs.profiles, CONFIG) }
    }

    pub fn built_in_names() -> Vec<&'static str> {
        BUILT_IN.map(|(name, _)| name).into()
    }

    /// A built-in agent. Each is parsed on demand, since most commands need one.
    pub fn built_in(name: &str) -> Option<Agent> {
        let (_, text) = BUILT_IN.iter().find(|(known, _)| *known == name)?;
        let document = Document::new(text.as_bytes().to_vec());
        let mut profile = Profile::load(&document).expect("a test loads every built-in profile");
        profile.built_in_keys = settings::ALL.iter().map(|setting| setting.key()).collect();
        Some(Agent { profile, document, file: None, refused: None })
    }

    /// Every agent's name, sorted.
    pub fn names(&self) -> Vec<&str> {
        let files = self.directory.files.iter().map(|file| (file.value.name.as_str(), ""));
        BUILT_IN.into_iter().chain(files).collect::<BTreeMap<_, _>>().into_keys().collect()
    }

    pub fn agents(&self) -> Vec<Agent> {
        self.names().into_iter().filter_map(|name| self.find(name).ok()).collect()
    }

    /// The aliases of `name` that no real profile has taken.
    pub fn aliases(&self, name: &str) -> Vec<&'static str> {
        let aliases = ALIASES.into_iter().map(|(alias, _)| alias);
        aliases.filter(|alias| *alias != name && self.canonical(alias) == name).collect()
    }

    /// The full name for an alias, unless a profile of the user's has taken that alias. Any other name is returned as
    /// it is.
    pub fn canonical<'a>(&self, typed: &'a str) -> &'a str {
        let alias = ALIASES
            .iter()
            .find(|(alias, _)| *alias == typed && self.directory.get(typed).is_none());
        alias.map_or(typed, |(_, name)| name)
    }

    /// Whether a built-in profile names this image.
    pub fn is_built_in_image(image: &str) -> bool {
        BUILT_IN
            .iter()
            .any(|(_, text)| text.lines().any(|line| line.strip_prefix("image: ") == Some(image)))
    }

    /// Whether `typed` names an agent, even one whose file does not load.
    pub fn has(&self, typed: &str) -> bool {
        self.names().contains(&self.canonical(typed))
            || self.directory.broken.iter().any(|file| file.name == typed)
    }

    /// Finds an agent by its name or alias, with all that its profile inherits.
    pub fn find(&self, typed: &str) -> Result<Agent> {
        self.find_within(typed, MAX_PARENTS)
    }

    /// The whole profile that a document gives, with all that it inherits.
    pub fn complete(&self, profile: &Profile, document: &Document) -> Result<Profile> {
        self.complete_within(profile, document, MAX_PARENTS)
    }

    fn complete_within(
        &self,
        profile: &Profile,
        document: &Document,
        parents: usize,
    ) -> Result<Profile> {
        let Some(typed) = &profile.extends else { return Ok(with_newer_keys(profile.clone())) };
        let failure = |cause: &dyn Display| {
            Failure::general(format!("the profile {} cannot extend {typed}: {cause}", profile.name))
        };
        let parent = match parents.checked_sub(1) {
            None => {
                return Err(failure(&format!(
                    "profiles extend each other in a circle, or over {MAX_PARENTS} deep"
                )));
            }
            // An override extends the built-in that it takes the place of.
            _ if self.canonical(typed) == profile.name => {
                Catalog::built_in(&profile.name).ok_or_else(|| failure(&"that is itself"))?
            }
            Some(_) if !self.has(typed) => {
                return Err(failure(&"there is no such agent").action("`brig agent ls` lists them"));
            }
            Some(parents) => self.find_within(typed, parents)?,
        };
        let parent = parent.usable_profile()?;
        let extended = document.parse().and_then(|written| extend(&parent, profile, &written));
        extended.map_err(|problem| failure(&problem))
    }

    fn find_within(&self, typed: &str, parents: usize) -> Result<Agent> {
        let name = self.canonical(typed);
        let own = self.directory.get(name).cloned().map(|file| {
            let profile = self.complete_within(&file.value, &file.document, parents)?;
            Ok::<_, Failure>(Agent {
                profile,
                document: file.document,
                file: Some(file.path),
                refused: None,
            })
        });
        let own = own.transpose()?;
        // A broken file that is named after the alias counts too, since it would have taken the alias.
        let refused = self.directory.check_loaded(&[name, typed]).err();
        let agent = own.or_else(|| Catalog::built_in(name));
        agent.map(|agent| Agent { refused, ..agent }).ok_or_else(|| {
            let failure =
                Failure::not_found(format!("unknown agent {typed:?} (`brig agent ls` lists them)"));
            failure.suggest(typed, self.names().into_iter().chain(ALIASES.map(|(alias, _)| alias)))
        })
    }

    /// The other profiles that extend `name`, directly or not.
    pub fn descendants(&self, name: &str) -> Vec<&str> {
        let parent = |child: &str| {
            self.directory.get(child)?.value.extends.as_deref().map(|typed| self.canonical(typed))
        };
        let descends = |child: &&str| {
            successors(parent(child), |above| parent(above))
                .take(MAX_PARENTS)
                .any(|above| above == name)
        };
        self.names().into_iter().filter(|other| *other != name).filter(descends).collect()
    }

    /// The reserved profile that `word` names: whole, or by what follows its last dash.
    pub fn reserved_by(&self, word: &str) -> Option<&str> {
        self.names().into_iter().find(|name| {
            (*name == word || name.rsplit('-').next() == Some(word))
                && self.find(name).is_ok_and(|agent| agent.profile.reserved)
        })
    }

    /// Whether a file may declare a profile of this name.
    pub fn check_available(&self, name: &str) -> Result<()> {
        reference::check_name(name).map_err(Failure::general)?;
        let taken = |by: String| {
            Err(Failure::general(format!("the name {name} is {by}")).action("choose another"))
        };
        match self.reserved_by(name) {
            Some(owner) if owner != name => taken(format!("reserved by {owner}")),
            _ if name == CONFIG => taken("kept for brig's own file".into()),
            _ => Ok(()),
        }
    }
}

/// An override keeps the built-in's `sessionFlag`, `configFiles`, `providers` and `managedSettings` if it names none, as it may be
/// older than those keys.
fn with_newer_keys(mut profile: Profile) -> Profile {
    if let Some(Agent { profile: built_in, .. }) = Catalog::built_in(&profile.name) {
        profile.session_flag = profile.session_flag.or(built_in.session_flag);
        if profile.config_files.is_empty() {
            profile.config_files = built_in.config_files;
        }
        if profile.providers.list.is_empty() {
            profile.providers = built_in.providers;
        }
        if profile.managed_settings.is_empty() {
            profile.managed_settings = built_in.managed_settings;
        }
        // A file that had no list of safe keys would be copied whole.
        for (path, keys) in built_in.safe_keys {
            profile.safe_keys.entry(path).or_insert(keys);
        }
    }
    profile
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_loads_under_its_name_and_survives_json() {
        for (name, _) in BUILT_IN {
            let profile = Catalog::built_in(name).unwrap().profile;
            assert_eq!(profile.name, name);
            let json = Document::new(brig_base::json::indented(&profile).into());
            assert_eq!(Profile::load(&json), Ok(Profile { built_in_keys: Vec::new(), ..profile }));
        }
    }
}
