//! `brig rm`.

use brig_base::failure::Kind;
use brig_base::text::{counted, size};
use brig_base::{Context, Failure, Result};
use brig_config::profile::Catalog;
use brig_sandbox::inventory::Inventory;
use brig_sandbox::protected::Pending;
use brig_sandbox::remove::{Removal, Step, find_removed};
use brig_sandbox::{housekeeping, pending, projects};
use brig_state::removed::Removed;

use super::ls;
use crate::console::{self, Spinner};
use crate::grammar::{Line, flags};
use crate::request;

pub fn run(context: &Context, line: &Line) -> Result<u8> {
    housekeeping::sweep(context);
    if line.has(&flags::UNDO_REMOVAL) {
        return undo(context, line);
    }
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

fn with_removal<T>(line: &Line, action: impl FnOnce(&Removal<'_>) -> T) -> T {
    let is_dry_run = line.has(&flags::DRY_RUN);
    let purges = line.has(&flags::PURGE);
    action(&Removal {
        is_dry_run,
        purges,
        progress: &Spinner,
        on_step: &|step| print(step, is_dry_run),
    })
}

fn one(context: &Context, line: &Line) -> Result<u8> {
    let request = request::parse(line)?;
    let typed = line.operand(0);
    with_removal(line, |removal| {
        let sandbox = request::sandbox(context, line, &request);
        // Under `.`, the project's other removed sandboxes go only when it has no session.
        let named = sandbox
            .as_ref()
            .ok()
            .filter(|sandbox| sandbox.record.is_some())
            .map_or(typed, |sandbox| sandbox.name());
        let mut earlier = if removal.purges { find_removed(context, named)? } else { Vec::new() };
        if let Some(present) = sandbox.as_ref().ok().and_then(|sandbox| sandbox.record.as_ref()) {
            earlier.retain(|removed| removed.record.project_id == present.project_id);
        }
        match sandbox.and_then(|sandbox| sandbox.remove(removal)) {
            Err(failure) if failure.kind == Kind::NotFound && !earlier.is_empty() => {}
            removed => removed?,
        }
        removal.delete_removed(&earlier).map(|()| 0)
    })
}

fn undo(context: &Context, line: &Line) -> Result<u8> {
    if let Some(flag) = [flags::ALL, flags::PURGE, flags::YES].iter().find(|flag| line.has(flag)) {
        return Err(Failure::usage(format!("--undo and {} cannot both be given", flag.name)));
    }
    let Some(typed) = line.operands.first() else { return list_removed(context) };
    projects::follow_moves(context, None)?;
    let Removed { record, .. } = with_removal(line, |removal| removal.take_back(context, typed))?;
    let done = if line.has(&flags::DRY_RUN) { "would bring" } else { "brought" };
    let what = if record.runtime == "builtin" { "" } else { "the guest home of " };
    console::print(format!("{done} back {what}{}", record.reference())).map(|()| 0)
}

fn list_removed(context: &Context) -> Result<u8> {
    let mut rows = vec![["REF", "REMOVED", "SIZE", "PROJECT"].map(String::from).to_vec()];
    for removed in Removed::all(context)?.iter().rev().filter(|removed| !removed.is_expired()) {
        let project =
            removed.record.project_path().map_or("-".into(), |path| path.display().to_string());
        rows.push(vec![
            removed.record.reference().to_string(),
            console::local_time(removed.time),
            size(removed.size()),
            project,
        ]);
    }
    console::print(if rows.len() > 1 {
        console::table(&rows, "  ", &[])
    } else {
        "no removed sandbox is kept".into()
    })
    .map(|()| 0)
}

/// `brig rm --all`, and the retired `brig reset`.
pub fn all(context: &Context, line: &Line) -> Result<u8> {
    let catalog = Catalog::load(context);
    let inventory = Inventory::take(context, &catalog)?;
    let mut rows: Vec<_> =
        ls::Listed::all(context, &inventory, &catalog).iter().map(ls::Listed::cells).collect();
    for (row, entry) in rows.iter_mut().zip(&inventory.entries) {
        row.extend(
            pending::describe(context, &entry.sandbox)
                .or_else(|| {
                    Some(counted(
                        Pending::of(context, &entry.sandbox).ok()??.changes.files.len(),
                        "protected file",
                    ))
                })
                .map(|pending| format!("({pending} pending)")),
        );
    }

    for removed in if line.has(&flags::PURGE) { Removed::all(context)? } else { Vec::new() } {
        rows.push(vec![
            removed.record.reference().to_string(),
            removed.record.sandbox,
            "removed".into(),
        ]);
    }
    if !rows.is_empty() {
        console::print(console::table(&rows, "  ", &[]))?;
    } else if inventory.failures.is_empty() {
        console::print("no sandboxes to remove")?;
    }
    if line.has(&flags::DRY_RUN) {
        // The table has named each sandbox, and its home goes with it.
        let on_step = |step: Step<'_>| match step {
            Step::Removed(_)
            | Step::DeletedHome(_)
            | Step::LeftHome { .. }
            | Step::LeftProject(_) => Ok(()),
            step => print(step, true),
        };
        let failures = with_removal(line, |removal| {
            inventory.remove_all(context, &Removal { on_step: &on_step, ..*removal })
        });
        return Ok(console::errors(failures));
    } else if !rows.is_empty() {
        console::require_consent(
            line,
            "removed",
            "remove these, with the guest homes that brig made?",
        )?;
    }
    let failures = with_removal(line, |removal| inventory.remove_all(context, removal));
    Ok(console::errors(failures))
}

fn print(step: Step<'_>, is_dry_run: bool) -> Result<()> {
    let (done, planned, what) = match step {
        Step::Removed(sandbox) => ("removed", "remove", sandbox.to_owned()),
        Step::MovedAside { record, home } => {
            let home = home
                .map(|home| format!(", with the guest home {}", home.display()))
                .unwrap_or_default();
            (
                "kept",
                "keep",
                format!(
                    "{0} for 7 days{home}; `brig rm --undo {0}` brings it back",
                    record.reference()
                ),
            )
        }
        Step::DeletedCheckpoint { sandbox, name } => {
            ("deleted", "delete", format!("the checkpoint {name} of {sandbox}"))
        }
        Step::DeletedGuestDirectory { sandbox, path } => {
            ("deleted", "delete", format!("the guest directory {path} of {sandbox}"))
        }
        Step::DeletedLogin(path) => ("deleted", "delete", format!("the login {}", path.display())),
        Step::DeletedRemoved(Removed { record, time, .. }) => (
            "deleted",
            "delete",
            format!(
                "the {} that was removed on {}",
                record.reference(),
                console::local_time(*time)
            ),
        ),
        Step::DeletedHome(home) => {
            ("deleted", "delete", format!("the guest home {}", home.display()))
        }
        Step::LeftHome { home, holds } => {
            let why = holds.map(|inside| format!(", since {} is in it", inside.display()));
            (
                "left",
                "leave",
                format!("the guest home {}{}", home.display(), why.unwrap_or_default()),
            )
        }
        Step::LeftProject(project) => {
            ("left", "leave", format!("the project {}", project.display()))
        }
    };
    console::print(if is_dry_run {
        format!("would {planned} {what}")
    } else {
        format!("{done} {what}")
    })
}
