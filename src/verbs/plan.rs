//! `brig plan`.

use brig_base::digest::Digest;
use brig_base::{Context, Result, json};
use brig_config::profile::{Allow, Proxy};
use brig_plan::Plan;
use brig_plan::approval::Approval;
use brig_plan::credentials::{Credential, Origin, State};
use brig_plan::origins;
use brig_sandbox::Resolved;
use serde::Serialize;

use crate::console;
use crate::envelope::{self, Rows, mounted, or_none};
use crate::grammar::{Line, flags};
use crate::request;

pub fn run(context: &Context, line: &Line) -> Result<u8> {
    #[derive(Serialize)]
    struct Report<'a> {
        #[serde(flatten)]
        plan: &'a Plan,
        #[serde(skip_serializing_if = "Option::is_none")]
        approval: Option<Digest>,
        #[serde(skip_serializing_if = "Option::is_none")]
        origins: Option<Vec<origins::Origin>>,
    }

    let request = request::parse(line)?;
    let session = request::session(context, line)?;
    let plan = &Resolved::new(context, &session, &request)?.plan;
    let approval = Approval::of(&session, plan, typed_arguments(line).as_deref());
    let origins =
        line.has(&flags::ORIGINS).then(|| origins::of_plan(context, &session, plan)).transpose()?;
    let mut text = render(plan, approval.as_ref());
    text.extend(origins.iter().map(|origins| format!("\n{}", origins_table(origins))));
    console::conclude(
        line,
        text,
        "Plan",
        Report { plan, approval: approval.map(|approval| approval.digest()), origins },
    )
}

/// A row for each setting, with the layer that its value comes from.
pub fn origins_table(origins: &[origins::Origin]) -> String {
    let mut rows = vec![["SETTING", "ORIGIN", "VALUE"].map(String::from).to_vec()];
    rows.extend(origins.iter().map(|origins::Origin { name, value, origin }| {
        vec![
            name.to_string(),
            origin.clone(),
            value.as_str().map_or_else(|| json::plain(value), Into::into),
        ]
    }));
    console::table(&rows, "  ", &[])
}

/// The words typed for the agent, which take the place of a target's `args`. For a target, a bare `--` counts as an
/// empty list.
pub fn typed_arguments(line: &Line) -> Option<Vec<String>> {
    let is_typed = !line.tail.is_empty() || line.flags_ended && line.is_of_target;
    is_typed.then(|| line.tail.iter().map(|word| word.to_string_lossy().into()).collect())
}

/// The plan as `brig plan` prints it. With an `approval`, it also shows the command and the digest to approve.
pub fn render(plan: &Plan, approval: Option<&Approval>) -> String {
    let mut rows = Rows::default();
    rows.group("REFUSED", &plan.refused);
    rows.group("SESSION", &plan.session);
    rows.row("PROFILE", &plan.profile.name);
    rows.row("SANDBOX", &plan.sandbox);
    rows.row("RUNTIME", envelope::runtime(plan));
    rows.row("ISOLATION", &plan.isolation);
    rows.row("HOME", mounted(&plan.home));
    let refused = plan.project_refused.as_ref().map(|_| "not mounted (see REFUSED)".to_owned());
    rows.group("PROJECT", plan.project.as_ref().map(mounted).or(refused));
    rows.group(
        "SKILLS",
        plan.skills
            .iter()
            .map(|skill| format!("{} (copied to {})", skill.host.display(), skill.guest)),
    );
    rows.row("IMAGE", envelope::image(plan));
    rows.row("VERIFY", envelope::verification(plan));
    rows.row("NETWORK", &plan.network);
    rows.group("PORTS", &plan.settings.publish);
    let of_file = plan.target.as_ref().map_or(0, |target| target.policies.len());
    let labelled = |(index, name): (usize, &String)| {
        format!("{name}{}", if index < of_file { " (the Brigfile's)" } else { "" })
    };
    rows.row(
        "POLICY",
        or_none(&Vec::from_iter(plan.filter.policies.iter().enumerate().map(labelled))),
    );
    if let Some(rules) = &plan.egress {
        let allowed = rules.allow.iter().map(|rule| format!("allow {rule}"));
        let denied = rules.deny.iter().map(|rule| format!("deny {rule}"));
        let of_target = rules.target_allow.iter().map(|also| {
            format!(
                "and only what the Brigfile allows too: {}",
                or_none(&Vec::from_iter(also.iter().map(ToString::to_string)))
            )
        });
        rows.group(
            "EGRESS",
            [format!("default {}", rules.default)]
                .into_iter()
                .chain(allowed)
                .chain(of_target)
                .chain(denied),
        );
    }
    let none = plan.credentials.is_empty().then(|| "(none)".to_owned());
    rows.group("CREDENTIALS", plan.credentials.iter().map(credential).chain(none));
    rows.group("ARGV", (!plan.argv_exposed.is_empty()).then(|| or_none(&plan.argv_exposed)));
    rows.row("LIMITS", format!("{} MB, {} vCPUs", plan.settings.mem, plan.settings.cpus));
    rows.additions(plan);
    rows.group("COMMAND", approval.map(Approval::command));
    rows.row("DIGEST", &plan.digest);
    rows.group("APPROVAL", approval.map(Approval::digest));
    rows.render()
}

fn credential(credential: &Credential) -> String {
    let Credential { name, delivery, state, .. } = credential;
    let fate = match (state, credential.source, &credential.secret) {
        (State::Resolved, Some(Origin::Secret), Some(secret)) => {
            format!("from the secret {secret}")
        }
        (State::Resolved, ..) => "from the environment".to_owned(),
        _ => {
            let required = if credential.required { " (required)" } else { "" };
            format!("{state}: {}{required}", credential.reason.as_deref().unwrap_or_default())
        }
    };
    let proxy = credential.proxy.iter().filter(|_| *state == State::Resolved);
    let allowed = |proxy: &Proxy| -> String {
        let rule = |rule: &Allow| format!("{} {}", rule.methods().join("|"), rule.path);
        proxy
            .allow
            .iter()
            .flatten()
            .map(|one| format!("\n  only for {}", rule(one).trim()))
            .collect()
    };
    let proxy: String = proxy
        .map(|proxy| {
            format!(", proxied to {} in {}{}", proxy.hosts.join(", "), proxy.header, allowed(proxy))
        })
        .collect();
    format!("{name} ({delivery}) {fate}{proxy}")
}
