//! Egress policies, and what binds them to a run. docs/policies.md gives the format.

mod amend;
mod attachments;
mod schema;

use std::collections::BTreeSet;

use brig_base::{Context, Failure, Result};
use brig_egress::Filter;
use serde::Serialize;

use crate::document::DocumentDirectory;
use crate::profile::Profile;
pub use amend::with_allowed;
pub use attachments::Attachments;
pub(crate) use schema::InlinePolicy;
pub use schema::{Egress, Policy, Rule, Verdict};

/// The stem of the file that binds policies, and so a name that no policy may have.
pub const ATTACHMENTS: &str = "attachments";

/// Loads the policies, and warns of each file that it skips.
pub fn load(context: &Context) -> DocumentDirectory<Policy> {
    let directory = DocumentDirectory::load(&context.dirs.policies, ATTACHMENTS);
    directory.problems.iter().for_each(|problem| context.warn(problem.clone()));
    directory
}

/// The rules of every policy bound to a run.
#[derive(Clone, Debug, PartialEq, Serialize, serde::Deserialize)]
pub struct Rules {
    pub default: Verdict,
    pub allow: Vec<Rule>,
    pub deny: Vec<Rule>,
    /// The target's `allow` rules, which a destination must pass too. They are present only if both the target's
    /// policies and the user's deny by default.
    #[serde(rename = "targetAllow", default, skip_serializing_if = "Option::is_none")]
    pub target_allow: Option<Vec<Rule>>,
}

/// Merges the policies bound to a session. Returns the rules to show, if there are any, and the filter to enforce.
///
/// For a target, `users` is the user's own profile of its agent, and `of_target` are the policies that its Brigfile
/// gives it.
pub fn bound(
    context: &Context,
    (profile, slug): (&Profile, Option<&str>),
    users: Option<&Profile>,
    of_target: &[Policy],
) -> Result<(Option<Rules>, Filter)> {
    let attachments = Attachments::load(context)?;
    let mut names = BTreeSet::from_iter(attachments.bound(profile, slug));
    names.extend(users.iter().flat_map(|users| attachments.bound(users, None)));
    let mut of_user = Vec::new();
    if !names.is_empty() {
        let directory = load(context);
        for name in &names {
            of_user
                .push(directory.get(name).ok_or_else(|| not_loaded(name, profile))?.value.clone());
            directory.check_loaded(&[name])?;
        }
    } else if of_target.is_empty() {
        return Ok((None, Filter::default()));
    }
    let (mut rules, mut filter) = merged(&[of_target, &of_user].concat())?;
    // The user's policies add up, and so do the target's: what any of them allows is allowed. But neither set may widen
    // the other.
    let closed = [&of_user[..], of_target].map(merged).into_iter().collect::<Result<Vec<_>>>()?;
    let mut closed = closed.into_iter().filter(|(rules, _)| rules.default == Verdict::Deny);
    if let Some((own_rules, own)) = closed.next() {
        (rules.allow, filter.allow, filter.closed_by) = (own_rules.allow, own.allow, own.closed_by);
    }
    (rules.target_allow, filter.also) =
        closed.next().map(|(rules, filter)| (rules.allow, Box::new(filter))).unzip();
    Ok((Some(rules), filter))
}

fn merged(all: &[Policy]) -> Result<(Rules, Filter)> {
    let policies = all.iter().map(|policy| policy.name.clone()).collect();
    let mut filter = Filter { policies, ..Filter::default() };
    let mut rules =
        Rules { default: Verdict::Allow, allow: Vec::new(), deny: Vec::new(), target_allow: None };
    for Policy { name, egress, .. } in all {
        if egress.default > rules.default {
            (rules.default, filter.closed_by) = (egress.default, Some(name.clone()));
        }
        for (own, shown, enforced) in [
            (&egress.allow, &mut rules.allow, &mut filter.allow),
            (&egress.deny, &mut rules.deny, &mut filter.deny),
        ] {
            for rule in own {
                let pattern = rule.to_string().parse().map_err(Failure::general)?;
                enforced.push(brig_egress::Rule { policy: name.clone(), pattern });
            }
            shown.extend(own.iter().cloned());
        }
    }
    for shown in [&mut rules.allow, &mut rules.deny] {
        shown.sort();
        shown.dedup();
    }
    Ok((rules, filter))
}

/// The failure for a policy that is bound to `profile`, but is missing or does not load.
pub fn not_loaded(name: &str, profile: &Profile) -> Failure {
    Failure::general(format!("the policy {name} is bound to {} and did not load", profile.name))
        .action(format!(
            "mend or create it, or unbind it: `brig policy check {}` shows what is bound",
            profile.name
        ))
}
