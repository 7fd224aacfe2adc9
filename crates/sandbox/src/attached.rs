//! Tracks whether commands are attached to a sandbox. Each attached command holds a shared lock, so this
//! works on any runtime.

use std::fs::File;

use brig_base::failure::Reason;
use brig_base::progress::Progress;
use brig_base::{Context, Failure, Result, files};
use brig_state::record::{self, Record};
use brig_state::runs::Run;

/// Marks the caller as attached until the returned file is closed. The caller must hold the sandbox's lock,
/// or be taking over from a command that is still attached.
pub fn join(context: &Context, sandbox: &str) -> Result<File> {
    files::lock_shared(&record::attached_path(context, sandbox), || {})
}

/// Whether any command is attached. Only a caller that holds the sandbox's lock can rely on the answer.
pub fn is_any(context: &Context, sandbox: &str) -> bool {
    files::is_locked(&record::attached_path(context, sandbox))
}

/// Marks a command as part of the sandbox's run, until the returned file is closed. `brig cp` and SSH
/// sessions are not part of a run.
pub fn join_run(context: &Context, sandbox: &str) -> Result<File> {
    files::lock_shared(&run_path(context, sandbox), || {})
}

/// Whether any command still holds the lock of [`join_run`].
pub fn is_run_going_on(context: &Context, sandbox: &str) -> bool {
    files::is_locked(&run_path(context, sandbox))
}

fn run_path(context: &Context, sandbox: &str) -> std::path::PathBuf {
    context.dirs.state.join("in-run").join(sandbox)
}

/// The reason that the user is given for restarting a sandbox which speaks another version of the protocol.
pub const FOREIGN: &str = "another version of brig started it";

/// Asks the user before a restart cuts off another command. With nobody to ask, it refuses the restart only
/// if the sandbox has a held command.
pub fn confirm_restart(
    context: &Context,
    record: &Record,
    why: &str,
    progress: &dyn Progress,
) -> Result<()> {
    // The Go brig's commands leave no sign that they are attached.
    let may_be_in_use = why == FOREIGN && !record::attached_path(context, &record.sandbox).exists();
    if !is_any(context, &record.sandbox) && !may_be_in_use {
        return Ok(());
    }
    let is_free = |label: &String| {
        !record::directory(context, &format!("{}-{label}", record.sandbox)).exists()
    };
    let number = (2..).map(|number: u32| number.to_string()).find(is_free).unwrap_or_default();
    let label =
        record.reference().label.map_or(number.clone(), |label| format!("{label}-{number}"));
    let second = Record { session: Some(label), ..record.clone() }.reference();
    let second = if record.target.is_some() {
        "--target and a new --session".into()
    } else {
        format!("the ref {second}")
    };
    let offer = format!("for a second session beside it, run this again with {second}");
    let question = format!(
        "{} must restart, since {why}. That ends the commands that run in it; {offer}. Restart?",
        record.sandbox
    );
    match progress.confirm(&question) {
        Some(true) => Ok(()),
        Some(false) => {
            Err(Failure::general("nothing was changed").because(Reason::Declined).action(offer))
        }
        None => {
            let runs = Run::held_now(context, &record.sandbox)?;
            let Some(held) = runs.first() else {
                return Ok(());
            };
            let name = &held.start.name;
            let reference = record.reference();
            Err(Failure::general(format!(
                "{} must restart, since {why}, and that would end its {name}",
                record.sandbox
            ))
            .because(Reason::InUse)
            .action(format!("first run `brig wait {reference}` or `brig stop {reference}`"))
            .action(offer))
        }
    }
}
