//! Allow rules that brig writes: on request, or from what a sandbox reached.

use std::collections::BTreeSet;

use brig_base::json::API_VERSION;
use brig_base::{Context, Failure, Notice, Result, ResultExt, files};
use brig_config::document::{Document, Named};
use brig_config::policy::{self, Policy, Rule};
use brig_config::profile::Catalog;
use brig_egress::{Destination, HOST_NAME, Host, Pattern, Target};
use brig_sandbox::projects;
use brig_sandbox::{Sandbox, live};

use super::find;
use crate::console::{self, Spinner};
use crate::grammar::Line;

pub fn allow(context: &Context, line: &Line) -> Result<u8> {
    let name = line.operand(0);
    let rules = line.operands[1..].iter().map(|target| Rule::for_target(target));
    let rules: Vec<_> = rules.collect::<Result<_, _>>().map_err(Failure::general)?;
    let lock = files::lock(&context.dirs.state.join("policies.lock"), || {})?;
    let path = find(&policy::load(context), name)?.path.clone();
    let mut document = Document::read(&path).or_cannot(format_args!("read {}", path.display()))?;
    let by_hand = format!("change it by hand, with `brig policy edit {name}`");
    for rule in rules.iter().rev() {
        let egress =
            Policy::load(&document).or_cannot(format_args!("read {}", path.display()))?.egress;
        let host = rule.host.as_deref().and_then(Host::parse);
        let target = Target { name: host.as_ref(), port: rule.port, ..Target::default() };
        let is_denied = |deny: &&Rule| {
            deny.to_string().parse::<Pattern>().is_ok_and(|deny| deny.denies(target))
        };
        if let Some(deny) = egress.deny.iter().find(is_denied) {
            return Err(Failure::general(format!(
                "{name} denies {deny}, which wins over any allow rule"
            ))
            .action(by_hand));
        } else if !egress.allow.contains(rule) {
            let failure =
                Failure::general(format!("cannot find the allow list in {}", path.display()));
            document = policy::with_allowed(&document, rule).ok_or(failure.action(&by_hand))?;
        }
    }
    files::replace(&path, &document.bytes, 0o644)?;
    drop(lock);
    console::print(format!("{} updated", path.display()))?;
    live::after_policy(context, name, &Spinner).map(console::errors)
}

/// The text of a policy that allows what the sandbox reached, and nothing else.
pub fn learn(context: &Context, name: &str, reference: &str) -> Result<String> {
    let session = projects::find_session(context, &Catalog::load(context), reference, None, None)?;
    let mut sandbox = Sandbox::open(context, session, &Default::default())?;
    sandbox.reference = reference.into();
    sandbox.check_exists()?;
    let mut rules = BTreeSet::new();
    for traffic in sandbox.traffic()?.into_iter().filter(|traffic| traffic.allowed) {
        match &*traffic.destination.host {
            Destination::OTHERS => {
                context.warn(Notice::new(format!("some are left out: it went {}", traffic.rule)))
            }
            HOST_NAME => {}
            host => rules.extend(Rule::for_target(host)),
        }
    }
    if rules.is_empty() {
        let notice = Notice::new(format!(
            "{reference} has reached nothing yet, so {name} refuses everything"
        ));
        context.warn(
            notice.action("let it do some work first, then create the policy again with --force"),
        );
    }
    let item = |rule: &Rule| {
        format!("    - {}: \"{rule}\"\n", if rule.host.is_some() { "host" } else { "cidr" })
    };
    let items: String = rules.iter().map(item).collect();
    let reference = sandbox.session.reference();
    Ok(format!(
        "apiVersion: {API_VERSION}\nname: {name}\ndesc: What {reference} reached\negress:\n  default: deny\n  allow:\n{items}"
    ))
}
