//! The names of steps, and listing them.

use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::directory;

/// The name of a tree's log in a step.
pub const LOG: &str = "log";
/// How long the only copy of a file of the user's is kept, whatever the guest writes.
pub const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

brig_base::words!(Kind {
    Run = "run",
    Copy = "cp",
    Ssh = "ssh",
    Apply = "apply",
    Discard = "discard",
    Undo = "undo",
    Restore = "restore",
});

impl Kind {
    /// The kinds of step that the file server writes.
    pub const RECORDED: [Kind; 3] = [Kind::Run, Kind::Copy, Kind::Ssh];

    /// Whether a step of this kind holds the user's own edits, which only passed through the guest.
    pub fn is_users(self) -> bool {
        matches!(self, Kind::Copy | Kind::Ssh)
    }
}

/// What identifies a step, and makes up the path of its directory.
#[derive(Clone, Debug, PartialEq)]
pub struct StepName {
    pub sandbox: String,
    /// When the step began, in microseconds since the epoch. It is above the number of every earlier step.
    pub number: u64,
    pub kind: Kind,
    /// The number of the run's first step, which is the same for all the turns of one run.
    pub run: u64,
}

/// The time in microseconds since the epoch.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

/// The number for a step that comes after `steps`, even if the clock has been set back.
pub fn next_number(steps: &[StepName]) -> u64 {
    now().max(steps.last().map_or(0, |last| last.number + 1))
}

impl StepName {
    /// The step's directory, below the directory of steps.
    pub fn path(&self) -> PathBuf {
        [&self.sandbox, &format!("{}-{}-{}", self.number, self.kind, self.run)].iter().collect()
    }

    /// When the step began, in seconds since the epoch.
    pub fn began(&self) -> i64 {
        (self.number / 1_000_000) as i64
    }

    /// Whether the step is older than [`KEPT_FOR`].
    pub fn is_expired(&self) -> bool {
        Duration::from_micros(now().saturating_sub(self.number)) > KEPT_FOR
    }

    fn parse(sandbox: &str, name: &str) -> Option<StepName> {
        let [number, kind, run] = name.split('-').collect::<Vec<_>>()[..] else { return None };
        let step = StepName {
            sandbox: sandbox.into(),
            number: number.parse().ok().filter(|number| *number < 1 << 62)?,
            kind: kind.parse().ok()?,
            run: run.parse().ok()?,
        };
        step.path().ends_with(name).then_some(step)
    }
}

/// The steps of all sandboxes, the oldest first.
pub fn list(steps: &OwnedFd) -> Result<Vec<StepName>> {
    let mut all = Vec::new();
    for sandbox in directory::list(steps)?.keys().filter_map(|name| name.to_str()) {
        let entries = directory::list_at(steps, sandbox.as_ref())?;
        let names = entries.iter().filter(|(_, kind)| kind.is_dir()).map(|(name, _)| name);
        all.extend(names.filter_map(|name| StepName::parse(sandbox, name.to_str()?)));
    }
    all.sort_by_key(|step| step.number);
    Ok(all)
}
