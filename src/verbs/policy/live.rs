//! Carries a changed policy to the running sandboxes that it concerns.

use brig_base::{Context, Notice, Result};
use brig_config::policy::{self, Attachments};
use brig_config::profile::{Catalog, Profile};
use brig_egress::Filter;
use brig_runtime::State;
use brig_state::record::{self, Record};

use crate::console::{self, Spinner};
use crate::launch;
use crate::runtimes::Choice;

pub fn after_change(context: &Context, name: &str) -> Result<u8> {
    let attachments = Attachments::load(context)
        .map_err(|failure| failure.note("running sandboxes still have their old rules"))?;
    refresh(context, &|profile, label| {
        attachments.bound(profile, label).iter().any(|bound| bound == name)
    })
}

pub fn after_binding(context: &Context, agent: &str, only: Option<&str>) -> Result<u8> {
    refresh(context, &|profile, label| profile.name == agent && (only.is_none() || only == label))
}

type Concerns<'a> = &'a dyn Fn(&Profile, Option<&str>) -> bool;

fn refresh(context: &Context, concerns: Concerns<'_>) -> Result<u8> {
    let (catalog, mut status) = (Catalog::load_quietly(context), 0);
    for sandbox in record::ever_locked(context)? {
        if let Err(failure) = refresh_one(context, &catalog, &sandbox, concerns) {
            let notice = Notice::new(format!(
                "{sandbox} may still have its old rules: {}",
                failure.notice.text
            ));
            console::error(&notice.action("stop it"));
            status = failure.kind as u8;
        }
    }
    Ok(status)
}

fn refresh_one(
    context: &Context,
    catalog: &Catalog,
    sandbox: &str,
    concerns: Concerns<'_>,
) -> Result<()> {
    let profile_of = |record: &Record| catalog.find(&record.agent)?.usable_profile();
    let is_spared = |record: &Record| {
        profile_of(record)
            .is_ok_and(|profile| !concerns(&profile, record.reference().label.as_deref()))
    };
    if Record::load(context, sandbox)?.is_some_and(|record| is_spared(&record)) {
        return Ok(());
    }
    // A boot that read the old rules ends first.
    let _lock = launch::lock(context, sandbox, &Spinner)?;
    let Some(record) = Record::load(context, sandbox)?.filter(|record| !is_spared(record)) else {
        return Ok(());
    };
    let (profile, reference) = (profile_of(&record), record.reference());
    let choice = Choice::make(context, profile.as_ref().ok(), Some(&record))?;
    let runtime = choice.runtime()?;
    if runtime.state(sandbox)? != State::Running {
        return Ok(());
    }
    let (filter, notice) = match profile
        .and_then(|profile| policy::bound(context, &profile, reference.label.as_deref()))
    {
        Ok((_, filter)) => (filter, Notice::new(format!("the change is in force on {reference}"))),
        Err(failure) => {
            let notice =
                Notice::new(format!("nothing leaves {reference} now: {}", failure.notice.text));
            (Filter::sealed(), notice)
        }
    };
    let later = || {
        Notice::new(format!("{reference} keeps its old rules while it runs"))
            .action(format!("the next `brig run {reference}` restarts it with the new ones"))
    };
    runtime
        .set_policy(sandbox, &filter)
        .map(|is_live| context.warn(if is_live { notice } else { later() }))
}
