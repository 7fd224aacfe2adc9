//! Carries a changed secret or profile to the sandboxes that are running.

use brig_base::{Context, Notice, Result};
use brig_config::profile::Catalog;
use brig_config::reference::Ref;
use brig_runtime::State;
use brig_secrets::Vault;
use brig_state::record::{self, Record};

use super::ledger::{Ledger, Outcome, Recipient, Trigger};
use crate::console::{self, Spinner};
use crate::runtimes::Choice;

/// The caller must not hold the store's lock, which refreshing a login takes.
pub fn after_secret(context: &Context, vault: &Vault<'_>, name: &str) -> Result<u8> {
    for_each(context, vault, Trigger::Secret(name), &|record| {
        Ledger::may_hold(context, &record.sandbox, name)
    })
}

pub fn after_profile(context: &Context, agent: &str) -> Result<u8> {
    for_each(context, &Vault::new(context), Trigger::Check, &|record| record.agent == agent)
}

fn for_each(
    context: &Context,
    vault: &Vault<'_>,
    trigger: Trigger<'_>,
    concerns: &dyn Fn(&Record) -> bool,
) -> Result<u8> {
    let mut status = 0;
    for sandbox in record::ever_locked(context)? {
        let visit = || -> Result<()> {
            // A boot that read the old value ends first.
            let _lock = super::lock(context, &sandbox, &Spinner)?;
            let Some(record) = Record::load(context, &sandbox)?.filter(concerns) else {
                return Ok(());
            };
            let outcomes = refresh(context, vault, &record, trigger)?;
            outcomes
                .iter()
                .for_each(|outcome| context.warn(describe(&record.reference(), outcome)));
            Ok(())
        };
        if let Err(failure) = visit() {
            let text =
                format!("{sandbox} may still have its old credentials: {}", failure.notice.text);
            console::error(&Notice::new(text).action("stop it"));
            status = failure.kind as u8;
        }
    }
    Ok(status)
}

/// The caller holds the sandbox's lock.
pub fn refresh(
    context: &Context,
    vault: &Vault<'_>,
    record: &Record,
    trigger: Trigger<'_>,
) -> Result<Vec<Outcome>> {
    let profile = Catalog::load_quietly(context)
        .find(&record.agent)
        .and_then(|agent| agent.usable_profile())
        .ok();
    let choice = Choice::make(context, profile.as_ref(), Some(record))?;
    let runtime = choice.runtime()?;
    if runtime.state(&record.sandbox)? != State::Running {
        return Ok(Vec::new());
    }
    Recipient { context, vault, runtime, record, profile: profile.as_ref() }.refresh(trigger)
}

pub fn describe(reference: &Ref, Outcome { name, is_withdrawn, was_exposed }: &Outcome) -> Notice {
    let notice = Notice::new(match is_withdrawn {
        true => format!("{name} is withdrawn from {reference}"),
        false => format!("{name} is renewed in {reference}"),
    });
    match was_exposed {
        true => notice.action(format!("it was not proxied, so what runs there keeps the old value until `brig stop {reference}`")),
        false => notice,
    }
}
