//! `brig rm`.

use brig_base::{Context, Failure, Result};
use brig_config::profile::Catalog;
use brig_sandbox::inventory::Inventory;
use brig_sandbox::pending;
use brig_sandbox::remove::{Removal, Step};

use super::ls;
use crate::console::{self, Spinner};
use crate::grammar::{Line, flags};
use crate::request;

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
    let (sandbox, is_dry_run) =
        (request::sandbox(context, line, &request::parse(line)?)?, line.has(&flags::DRY_RUN));
    sandbox.remove(&Removal {
        is_dry_run,
        progress: &Spinner,
        on_step: &|step| print(step, is_dry_run),
    })?;
    Ok(0)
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

    if !rows.is_empty() {
        console::print(console::table(&rows, "  ", &[]))?;
    } else if inventory.failures.is_empty() {
        console::print("no sandboxes to remove")?;
    }
    if line.has(&flags::DRY_RUN) {
        return Ok(console::errors(inventory.failures));
    } else if !rows.is_empty() {
        console::require_consent(
            line,
            "removed",
            "remove these, with the guest homes that brig made?",
        )?;
    }
    let failures = inventory.remove_all(
        context,
        &Removal { is_dry_run: false, progress: &Spinner, on_step: &|step| print(step, false) },
    );
    Ok(console::errors(failures))
}

fn print(step: Step<'_>, is_dry_run: bool) -> Result<()> {
    let (done, planned, what) = match step {
        Step::Removed(sandbox) => ("removed", "remove", sandbox.to_owned()),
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
