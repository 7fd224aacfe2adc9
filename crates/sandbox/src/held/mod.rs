//! Held commands, which outlive the terminal that started them.
//!
//! ```text
//! brig attach ──┐
//! brig attach ──┼─ runs/<n>.sock ─► holder ── a command's streams ─► the runtime
//! brig claude ──┘                     └─► the screen, runs/<n>.log, the run's record
//! ```
//!
//! The holder is brig itself, one process for each command. It does what an attached `brig run`
//! does, so logins stay fresh and the run is completed with nobody there.

pub(crate) mod client;
mod holder;
mod launch;
mod messages;
mod output;
mod viewers;

use brig_base::{Failure, Result};
use brig_runtime::exec::WindowSize;
pub use brig_screen::input::DETACH_KEYS;
use brig_state::runs::Run;

pub use self::client::attach;
pub(crate) use self::holder::run_helper;
use crate::sandbox::Sandbox;

/// The size of the terminal of a command that starts with nobody attached.
pub const BACKGROUND_SIZE: WindowSize = WindowSize { rows: 40, columns: 120 };

impl Sandbox {
    /// Finds the run with this `number`. With no number, it finds the newest held run for which `is_wanted`
    /// is true or, failing that, the newest held run.
    pub fn find_run(&self, number: Option<u64>, is_wanted: impl Fn(&Run) -> bool) -> Result<Run> {
        let reference = &self.reference;
        let found = match number {
            Some(number) => Run::load(&self.context, self.name(), number)?,
            None => {
                let held = Run::all(&self.context, self.name())?
                    .into_iter()
                    .filter(|run| run.start.is_held);
                held.max_by_key(|run| (is_wanted(run), run.number))
            }
        };
        let Some(run) = found else {
            self.check_exists()?;
            return Err(match number {
                Some(number) => {
                    Failure::not_found(format!("{reference} has no record of a run {number}"))
                        .action(format!("`brig report {reference} --all` lists its runs"))
                }
                None => Failure::not_found(format!("{reference} has had no held command"))
                    .action(format!("`brig run --background {reference}` starts one")),
            });
        };
        Ok(run)
    }
}
