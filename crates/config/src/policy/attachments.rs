//! `attachments.yaml`: which policies are bound to which profiles and sessions.

use std::collections::BTreeMap;
use std::path::PathBuf;

use brig_base::json::is_default;
use brig_base::{Context, Result, ResultExt, files};
use serde::{Deserialize, Serialize};

use super::ATTACHMENTS;
use crate::document::{Document, Problem};
use crate::profile::Profile;

type Lists = BTreeMap<String, Vec<String>>;

/// The policies that the user has attached to profiles and sessions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", default)]
pub struct Attachments {
    /// The names of the policies, by profile.
    #[serde(skip_serializing_if = "is_default")]
    pub profiles: Lists,
    /// The names of the policies, by profile and then by the session's label.
    #[serde(skip_serializing_if = "is_default")]
    pub sessions: BTreeMap<String, Lists>,
}

keys_in_any_case!(Attachments);

impl Attachments {
    /// Reads the attachments. A broken file is a failure: reading it as empty would run a sandbox
    /// without its policy.
    pub fn load(context: &Context) -> Result<Attachments> {
        Ok(Attachments::read(context)?.0)
    }

    fn read(context: &Context) -> Result<(Attachments, String)> {
        let read = || -> Result<_, Problem> {
            let Some(document) = files::optional(Document::read(&path(context)))? else {
                return Ok(Default::default());
            };
            Ok((document.parse::<Option<Attachments>>()?.unwrap_or_default(), document.text))
        };
        read().or_cannot(format_args!("read {}", path(context).display()))
    }

    /// Changes the list of one profile or session, and says whether it changed.
    pub fn update(
        context: &Context,
        profile: &str,
        slug: Option<&str>,
        change: impl FnOnce(&mut Vec<String>),
    ) -> Result<bool> {
        let _lock = files::lock(&context.dirs.state.join("locks/attachments"), || {})?;
        let (before, text) = Attachments::read(context)?;
        let mut after = before.clone();
        change(match slug {
            Some(slug) => {
                after.sessions.entry(profile.into()).or_default().entry(slug.into()).or_default()
            }
            None => after.profiles.entry(profile.into()).or_default(),
        });
        if after.list(profile, slug) == before.list(profile, slug) {
            return Ok(false);
        }
        for lists in after.sessions.values_mut().chain([&mut after.profiles]) {
            lists.retain(|_, names| !names.is_empty());
        }
        after.sessions.retain(|_, lists| !lists.is_empty());
        // The lists are written anew, so the user's comments are gathered at the top. No name has a `#`, so each begins
        // a comment.
        let comments =
            text.lines().filter_map(|line| Some(format!("#{}\n", line.split_once('#')?.1)));
        let body = serde_saphyr::to_string(&after).or_cannot("write the attachments")?;
        files::replace(&path(context), (comments.collect::<String>() + &body).as_bytes(), 0o644)?;
        Ok(true)
    }

    /// The policies attached to the profile's session `slug`, or to the profile itself if `slug` is `None`.
    pub fn list(&self, profile: &str, slug: Option<&str>) -> &[String] {
        let names = match slug {
            Some(slug) => self.sessions.get(profile).and_then(|sessions| sessions.get(slug)),
            None => self.profiles.get(profile),
        };
        names.map_or(&[], Vec::as_slice)
    }

    /// The profile's own policies, then those attached to it, then those of the session.
    pub fn bound(&self, profile: &Profile, slug: Option<&str>) -> Vec<String> {
        let attached = [None, slug].map(|slug| self.list(&profile.name, slug));
        let mut names = Vec::new();
        for name in profile.policy.iter().chain(attached.into_iter().flatten()) {
            if !names.contains(name) {
                names.push(name.clone());
            }
        }
        names
    }

    /// Each bound name, with what binds it: `<profile>` or `<profile> -n <slug>`.
    pub fn binders<'a>(&self, profiles: impl Iterator<Item = &'a Profile>) -> Lists {
        let inline = profiles.map(|profile| (profile.name.clone(), &profile.policy));
        let attached = self.profiles.iter().map(|(profile, names)| (profile.clone(), names));
        let sessions = self.sessions.iter().flat_map(|(profile, sessions)| {
            sessions.iter().map(move |(slug, names)| (format!("{profile} -n {slug}"), names))
        });
        let mut binders = Lists::new();
        let mut add = |(binder, names): (String, &Vec<String>)| {
            for name in names {
                let list = binders.entry(name.clone()).or_default();
                list.push(binder.clone());
                list.sort();
                list.dedup();
            }
        };
        inline.for_each(&mut add);
        attached.chain(sessions).for_each(add);
        binders
    }
}

fn path(context: &Context) -> PathBuf {
    context.dirs.policies.join(format!("{ATTACHMENTS}.yaml"))
}
