//! `brig plan`.

use brig_base::{Context, Result};
use brig_config::profile::{Allow, Proxy};
use brig_plan::Plan;
use brig_plan::credentials::{Credential, Origin, State};

use brig_sandbox::Resolved;

use crate::console;
use crate::envelope::{self, Rows, mounted, or_none};
use crate::grammar::{Line, flags};
use crate::request;

pub fn run(context: &Context, line: &Line) -> Result<u8> {
    let request = request::parse(line)?;
    let plan = Resolved::new(context, &request::session(context, line)?, &request)?.plan;
    match line.has(&flags::JSON) {
        true => console::print_report("Plan", &plan)?,
        false => console::print(render(&plan))?,
    }
    Ok(0)
}

fn render(plan: &Plan) -> String {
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
    rows.group("PORTS", &plan.ports);
    rows.row("POLICY", or_none(&plan.policies));
    if let Some(rules) = &plan.egress {
        let allowed = rules.allow.iter().map(|rule| format!("allow {rule}"));
        let denied = rules.deny.iter().map(|rule| format!("deny {rule}"));
        rows.group(
            "EGRESS",
            [format!("default {}", rules.default)].into_iter().chain(allowed).chain(denied),
        );
    }
    let none = plan.credentials.is_empty().then(|| "(none)".to_owned());
    rows.group("CREDENTIALS", plan.credentials.iter().map(credential).chain(none));
    rows.group("ARGV", (!plan.argv_exposed.is_empty()).then(|| or_none(&plan.argv_exposed)));
    rows.row("LIMITS", format!("{} MB, {} vCPUs", plan.limits.mem, plan.limits.cpus));
    rows.additions(plan);
    rows.row("DIGEST", &plan.digest);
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
