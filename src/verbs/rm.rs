//! `brig rm`.

use std::path::{Path, PathBuf};

use brig_base::progress::Progress;
use brig_base::{Context, Failure, Result};
use brig_config::profile::Catalog;
use brig_runtime::{Runtime, State};
use brig_state::record::{self, Discarded, Record};
use brig_state::{exposure, go_records};

use super::ls;
use crate::console::{self, Spinner};
use crate::grammar::{Line, flags};
use crate::inventory::{Entry, Inventory};
use crate::{launch, pending, target};

pub fn run(context: &Context, line: &Line) -> Result<u8> {
    match (line.has(&flags::ALL), line.operands.first()) {
        (true, None) => all(context, line),
        (true, Some(stray)) => {
            Err(Failure::usage(format!("rm --all takes no ref, so not {stray:?}")))
        }
        (false, None) => Err(line.missing_subject()),
        (false, Some(_)) if line.has(&flags::YES) => {
            Err(Failure::usage("rm <ref> asks no question, so it takes no -y"))
        }
        (false, Some(_)) => one(context, line),
    }
}

fn one(context: &Context, line: &Line) -> Result<u8> {
    let (session, record, choice) = target::existing(context, line, &target::request(line)?)?;
    let (runtime, sandbox, dry_run) =
        (choice.runtime()?, &session.sandbox, line.has(&flags::DRY_RUN));
    let _lock = (!dry_run).then(|| launch::lock(context, sandbox, &Spinner)).transpose()?;
    // A command that held the lock may have changed it.
    let record = session.record(context).unwrap_or(record);
    let check = || pending::check_none(context, sandbox, line.operand(0));
    check()?;
    if runtime.state(sandbox)? != State::Absent {
        // Again once nothing can add to them.
        (!dry_run).then(|| runtime.stop(sandbox).and_then(|()| check())).transpose()?;
        return remove(context, runtime, sandbox, record.as_ref(), dry_run).map(|()| 0);
    }
    let failure = Failure::not_found(format!("no sandbox for {}", line.operand(0)));
    let Some(record) = record else { return Err(failure.action("`brig ls` lists the sandboxes")) };
    if !dry_run {
        release(runtime, sandbox)?;
        forget(context, sandbox, Some(&record))?;
    }
    let failure = failure.note(format!(
        "{} the session {}",
        if dry_run { "would forget" } else { "forgot" },
        session.reference()
    ));
    Err(match deletable(context, &record).filter(|home| home.exists()) {
        Some(home) => failure.note(format!(
            "its guest home {} stays until the next run, which deletes it",
            home.display()
        )),
        None => failure,
    })
}

pub fn all(context: &Context, line: &Line) -> Result<u8> {
    let catalog = Catalog::load(context);
    let inventory = Inventory::take(context, &catalog)?;
    let mut rows: Vec<_> =
        ls::Listed::all(&inventory, &catalog).iter().map(ls::Listed::cells).collect();
    for (row, entry) in rows.iter_mut().zip(&inventory.entries) {
        row.extend(
            pending::describe(context, &entry.sandbox)
                .map(|pending| format!("({pending} pending)")),
        );
    }
    let mut failures = inventory.failures.clone();
    if !rows.is_empty() {
        console::print(console::table(&rows, "  ", &[]))?;
    } else if failures.is_empty() {
        console::print("no sandboxes to remove")?;
    }
    if line.has(&flags::DRY_RUN) {
        return Ok(ls::report(&failures));
    } else if !rows.is_empty() {
        console::require_consent(
            line,
            "removed",
            "remove these, with the guest homes that brig made?",
        )?;
    }
    for Entry { sandbox, record, choice, .. } in &inventory.entries {
        let removed = choice.iter().try_for_each(|choice| {
            let _lock = launch::lock(context, sandbox, &Spinner)?;
            let newest = Record::load(context, sandbox).ok().flatten().or(record.clone());
            remove(context, choice.runtime()?, sandbox, newest.as_ref(), false)
        });
        failures.extend(removed.err().filter(|failure| !failures.contains(failure)));
    }
    inventory.missing.iter().for_each(|entry| forget_if_lost(context, entry));
    failures
        .extend(inventory.answered.iter().filter_map(|choice| choice.runtime().ok()?.tidy().err()));
    Ok(ls::report(&failures))
}

/// Ends the session of a sandbox that was removed behind brig's back.
pub fn forget_if_lost(context: &Context, Entry { sandbox, record, choice, .. }: &Entry<'_>) {
    let runtime = choice.as_ref().and_then(|choice| choice.runtime().ok());
    if let Some(runtime) = runtime.filter(|runtime| runtime.has_lost(sandbox))
        && let Some(_lock) = record::try_lock(context, sandbox)
        && runtime.has_lost(sandbox)
        && runtime.state(sandbox) == Ok(State::Absent)
        && let Err(failure) =
            release(runtime, sandbox).and_then(|()| forget(context, sandbox, record.as_ref()))
    {
        context.warn(failure.notice);
    }
}

/// Its network may be there even where the sandbox is not.
fn release(runtime: &dyn Runtime, sandbox: &str) -> Result<()> {
    runtime.stop(sandbox).and_then(|()| runtime.remove(sandbox))
}

fn remove(
    context: &Context,
    runtime: &dyn Runtime,
    sandbox: &str,
    record: Option<&Record>,
    dry_run: bool,
) -> Result<()> {
    let say = |done: &str, planned: &str, what: String| {
        console::print(format!("{} {what}", if dry_run { planned } else { done }))
    };
    if !dry_run {
        let spinner = Spinner;
        spinner.stage(&format!("removing {sandbox}"));
        release(runtime, sandbox)?;
        forget(context, sandbox, record)?;
    }
    say("removed", "would remove", sandbox.into())?;
    let Some(record) = record else { return Ok(()) };
    let named = |home: &Path| format!("the guest home {}", home.display());
    if let Some(made) = record.made_home(context) {
        if let Some(tenant) = record.tenant_of(context, made) {
            say(
                "left",
                "would leave",
                format!("{}, since {} is in it", named(made), tenant.display()),
            )?;
        } else {
            if !dry_run {
                let spinner = Spinner;
                spinner.stage(&format!("deleting {}", named(made)));
                Discarded::of(context, made).sweep(made)?;
            }
            say("deleted", "would delete", named(made))?;
        }
    }
    if record.home.is_absolute() && record.made_home(context) != Some(&record.home) {
        say("left", "would leave", named(&record.home))?;
    }
    record.project.iter().try_for_each(|project| {
        say("left", "would leave", format!("the project {}", project.display()))
    })
}

/// Ends the session. If that fails, its home is not given up either.
fn forget(context: &Context, sandbox: &str, record: Option<&Record>) -> Result<()> {
    exposure::end(context, sandbox, record);
    go_records::forget(context, sandbox)?;
    record::forget(context, sandbox)?;
    record
        .and_then(|record| deletable(context, record))
        .map_or(Ok(()), |home| Discarded::of(context, home).mark())
}

fn deletable<'a>(context: &Context, record: &'a Record) -> Option<&'a PathBuf> {
    record.made_home(context).filter(|home| record.tenant_of(context, home).is_none())
}
