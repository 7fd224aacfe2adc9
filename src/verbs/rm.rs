//! `brig rm`.

use std::path::{Path, PathBuf};

use brig_plan::profile::Catalog;
use brig_plan::record::{self, Discarded, Record};
use brig_plan::{Context, Failure, Result, original};
use brig_runtime::{Progress, Runtime, State};

use super::{ls, stop};
use crate::console::{self, Spinner};
use crate::grammar::{Line, flags};
use crate::runtimes::Choice;
use crate::{launch, target};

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
    let (session, record, choice) = stop::existing(context, line, &target::request(line)?)?;
    let (runtime, sandbox, dry_run) =
        (choice.runtime()?, &session.sandbox, line.has(&flags::DRY_RUN));
    let _lock = (!dry_run).then(|| launch::lock(context, sandbox, &Spinner)).transpose()?;
    // A command that held the lock may have changed it.
    let record = session.record(context).unwrap_or(record);
    if runtime.state(sandbox)? != State::Absent {
        return remove(context, runtime, sandbox, record.as_ref(), dry_run).map(|()| 0);
    }
    let failure = Failure::not_found(format!("no sandbox for {}", line.operand(0)));
    let Some(record) = record else { return Err(failure.action("`brig ls` lists the sandboxes")) };
    if !dry_run {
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
    Choice::make(context, None, None)?;
    let sandboxes = ls::list(context, &Catalog::load(context))?;
    if sandboxes.is_empty() {
        return console::print("no sandboxes to remove").map(|()| 0);
    }
    console::print(console::table(
        &sandboxes.iter().map(ls::Listed::cells).collect::<Vec<_>>(),
        "  ",
        &[],
    ))?;
    if line.has(&flags::DRY_RUN) {
        return Ok(0);
    }
    console::require_consent(line, "remove these, with the guest homes that brig made?")?;
    let mut status = 0;
    for listed in sandboxes {
        let removed = Choice::make(context, None, listed.record.as_ref()).and_then(|choice| {
            let _lock = launch::lock(context, &listed.sandbox, &Spinner)?;
            let record = Record::load(context, &listed.sandbox).ok().flatten();
            remove(context, choice.runtime()?, &listed.sandbox, record.as_ref(), false)
        });
        if let Err(failure) = removed {
            console::error(&failure.notice);
            status = failure.kind as u8;
        }
    }
    Ok(status)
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
        runtime.stop(sandbox)?;
        runtime.remove(sandbox)?;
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
    if record.made_home(context) != Some(&record.home) {
        say("left", "would leave", named(&record.home))?;
    }
    record.project.iter().try_for_each(|project| {
        say("left", "would leave", format!("the project {}", project.display()))
    })
}

/// Ends the session. If that fails, its home is not given up either.
fn forget(context: &Context, sandbox: &str, record: Option<&Record>) -> Result<()> {
    original::forget(context, sandbox)?;
    record::forget(context, sandbox)?;
    record
        .and_then(|record| deletable(context, record))
        .map_or(Ok(()), |home| Discarded::of(context, home).mark())
}

fn deletable<'a>(context: &Context, record: &'a Record) -> Option<&'a PathBuf> {
    record.made_home(context).filter(|home| record.tenant_of(context, home).is_none())
}
