//! Makes a new session from a sandbox's present state.

use brig_base::progress::Progress;
use brig_base::{Failure, Result};
use brig_runtime::review::{DIRECTORY, snapshot_in};
use brig_state::checkpoint::check_not_restoring;
use brig_state::record::Record;

use crate::origin::Origin;
use crate::sandbox::{Sandbox, lock};

impl Sandbox {
    /// Makes a new session with this `label` as a copy of the sandbox, and returns its record.
    #[tracing::instrument(level = "debug", skip_all)]
    pub fn fork(&self, label: &str, progress: &dyn Progress) -> Result<Record> {
        let context = &self.context;
        let fork = Origin::new(context, self.copyable_plan()?.record)?.session(label)?;
        if fork.sandbox == self.name() {
            let failure = Failure::general(format!("{} exists already", fork.reference()));
            return Err(failure.action("choose another label"));
        }
        // The locks are taken in sorted order, so that two forks cannot deadlock.
        let mut names = [self.name(), &fork.sandbox];
        names.sort();
        let _locks = [lock(context, names[0], progress)?, lock(context, names[1], progress)?];
        self.stop_if_foreign(progress)?;
        check_not_restoring(context, self.name(), &self.reference)?;
        let plan = self.copyable_plan()?;
        let origin = Origin::new(context, Record { batch: None, ..plan.record.clone() })?;
        origin.create(&fork, |draft, home| {
            progress.stage(&format!("forking {}", self.name()));
            self.while_frozen(|| {
                self.copy_state(&plan, draft, home)?;
                let Some(review) = snapshot_in(draft.join(DIRECTORY), &plan) else { return Ok(()) };
                review.save()?;
                let is_new = review.prepare_base(context)?;
                is_new.then(|| review.tidy(&review.discards(&[]))).transpose().map(drop)
            })
        })
    }
}
