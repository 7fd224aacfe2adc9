//! Whether commands are attached to a sandbox. Each holds a shared lock, on any runtime.

use std::fs::File;
use std::path::PathBuf;

use brig_base::progress::Progress;
use brig_base::{Context, Failure, Notice, Result, files};
use brig_plan::Plan;
use brig_state::record::{self, Record};

fn path(context: &Context, sandbox: &str) -> PathBuf {
    context.dirs.state.join("attached").join(sandbox)
}

/// The caller holds the sandbox's lock, as it does for [`is_any`].
pub fn join(context: &Context, sandbox: &str) -> Result<File> {
    files::lock_shared(&path(context, sandbox), || {})
}

pub fn is_any(context: &Context, sandbox: &str) -> bool {
    File::open(path(context, sandbox)).is_ok_and(|file| file.try_lock().is_err())
}

/// Asks before a restart cuts off another command. With nobody to ask, it only warns.
pub fn confirm_restart(
    context: &Context,
    plan: &Plan,
    why: &str,
    progress: &dyn Progress,
) -> Result<()> {
    let is_free =
        |label: &String| !record::directory(context, &format!("{}-{label}", plan.sandbox)).exists();
    let number = (2..).map(|number: u32| number.to_string()).find(is_free).unwrap_or_default();
    let label =
        plan.record.reference().label.map_or(number.clone(), |label| format!("{label}-{number}"));
    let second = Record { session: Some(label), ..plan.record.clone() }.reference();
    let offer = format!("for a second session beside it, run this again with the ref {second}");
    let question = format!(
        "{} must restart, since {why}. That ends the commands that run in it; {offer}. Restart?",
        plan.sandbox
    );
    if is_any(context, &plan.sandbox) && progress.confirm(&question) == Some(false) {
        return Err(Failure::general("nothing was changed").action(offer));
    }
    let notice = Notice::new(format!("restarting {}: {why}", plan.sandbox));
    context.warn(notice.note("commands that are attached to it are cut off"));
    Ok(())
}
