//! Egress policies, and what binds them to a run. docs/policies.md gives the format.

mod attachments;
mod schema;

use serde::Serialize;

pub use attachments::Attachments;
pub use schema::{Egress, Policy, Rule, Verdict};

use crate::document::Shelf;
use crate::profile::Profile;
use crate::{Context, Failure, Result};

/// The stem of the file that binds policies, and so a name that no policy may have.
pub const ATTACHMENTS: &str = "attachments";

/// Warns of each file that it skips.
pub fn load(context: &Context) -> Shelf<Policy> {
    let shelf = Shelf::load(&context.dirs.policies, ATTACHMENTS);
    shelf.problems.iter().for_each(|problem| context.warn(problem.clone()));
    shelf
}

/// The rules of every policy bound to a run.
#[derive(Clone, Debug, PartialEq, Serialize, serde::Deserialize)]
pub struct Rules {
    pub default: Verdict,
    pub allow: Vec<Rule>,
    pub deny: Vec<Rule>,
}

/// The sorted names of the policies bound to a session, and their merged rules.
pub fn bound(
    context: &Context,
    profile: &Profile,
    slug: Option<&str>,
) -> Result<(Vec<String>, Option<Rules>)> {
    let mut names = Attachments::load(context)?.bound(profile, slug);
    if names.is_empty() {
        return Ok((names, None));
    }
    names.sort();
    let shelf = load(context);
    let mut rules = Rules { default: Verdict::Allow, allow: Vec::new(), deny: Vec::new() };
    for name in &names {
        let egress = &shelf.get(name).ok_or_else(|| not_loaded(name, profile))?.value.egress;
        rules.default = rules.default.max(egress.default);
        rules.allow.extend(egress.allow.iter().cloned());
        rules.deny.extend(egress.deny.iter().cloned());
    }
    for list in [&mut rules.allow, &mut rules.deny] {
        list.sort();
        list.dedup();
    }
    Ok((names, Some(rules)))
}

pub fn not_loaded(name: &str, profile: &Profile) -> Failure {
    Failure::general(format!("the policy {name} is bound to {} and did not load", profile.name))
        .action(format!(
            "mend or create it, or unbind it: `brig policy check {}` shows what is bound",
            profile.name
        ))
}
