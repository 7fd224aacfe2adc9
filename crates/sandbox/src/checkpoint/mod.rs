//! Checkpoints: copies of a sandbox's root, its home and its review. Without a review the project is not
//! copied, and the checkpoint notes a position in its history instead.

pub(crate) mod copy;
mod fork;
mod restore;

use std::fs;
use std::path::PathBuf;

use brig_base::failure::Kind;
use brig_base::progress::Progress;
use brig_base::{Failure, Notice, Result, ResultExt, files};
use brig_config::reference::check_name;
use brig_plan::Plan;
use brig_runtime::checkpoints::Checkpoints;
use brig_state::checkpoint::{Checkpoint, DRAFT, check_not_restoring, directory, list};
use brig_versions::history::recorder::Instruction;
use jiff::Timestamp;

pub use self::restore::PreparedRestore;
use crate::history;
use crate::resolve::Resolved;
use crate::sandbox::Sandbox;

/// The prefix of the name of the checkpoint that a restore saves before it changes anything.
pub(crate) const BEFORE_RESTORE: &str = "before-restore-";
/// The name of the guest home's copy in a checkpoint's directory.
pub(crate) const HOME: &str = "home";
const MAX_NAME: usize = 100;

impl Sandbox {
    /// The runtime's support for copying roots. Fails if it has none.
    fn roots(&self) -> Result<&dyn Checkpoints> {
        let runtime = self.runtime()?;
        runtime
            .checkpoints()
            .ok_or_else(|| runtime.cannot("copy a sandbox").with_kind(Kind::Unenforceable))
    }

    /// Returns the sandbox's plan, or fails if the sandbox cannot be copied. The caller holds the sandbox's lock.
    fn copyable_plan(&self) -> Result<Plan> {
        self.roots()?;
        self.check_exists()?;
        let plan = Resolved::from_record(&self.context, &self.session)?.plan;
        history::migrate(&self.context, self.runtime()?, &plan.record)?;
        copy::check_home(&self.context, &plan).map(|()| plan)
    }

    pub fn checkpoints(&self) -> Result<Vec<Checkpoint>> {
        self.roots()?;
        self.check_exists()?;
        list(&self.context, self.name())
    }

    fn checkpoint_directory(&self, name: &str) -> Result<PathBuf> {
        check_name(name).map_err(Failure::usage)?;
        if name.len() > MAX_NAME {
            return Err(Failure::usage(format!(
                "a checkpoint's name has at most {MAX_NAME} characters"
            )));
        }
        Ok(directory(&self.context, self.name()).join(name))
    }

    fn no_checkpoint(&self, name: &str) -> Failure {
        Failure::not_found(format!("{} has no checkpoint {name}", self.reference))
            .action(format!("`brig checkpoint ls {}` lists them", self.reference))
    }

    /// Saves a checkpoint of the sandbox. If no `name` is given, the checkpoint is named with the next number.
    pub fn create_checkpoint(
        &self,
        name: Option<&str>,
        progress: &dyn Progress,
    ) -> Result<Checkpoint> {
        let _lock = self.lock(progress)?;
        check_not_restoring(&self.context, self.name(), &self.reference)?;
        let plan = self.copyable_plan()?;
        if plan.project.is_some() && !plan.settings.review && !plan.is_recorded() {
            self.warn_of_no_history("the checkpoint does not hold the project");
        }
        self.save_checkpoint(
            &plan,
            name.map_or_else(|| self.numbered(""), |name| Ok(name.into()))?,
            progress,
        )
    }

    fn warn_of_no_history(&self, consequence: &str) {
        let notice =
            Notice::new(format!("{consequence}, since `--history off` records no change of it"));
        self.context.warn(
            notice
                .action(format!(
                    "to have it from now on: brig run -d --history auto {}",
                    self.reference
                ))
                .essential(),
        );
    }

    /// Returns `prefix` followed by a number that is higher than that of any checkpoint with this prefix.
    fn numbered(&self, prefix: &str) -> Result<String> {
        let number =
            |checkpoint: &Checkpoint| checkpoint.name.strip_prefix(prefix)?.parse::<u32>().ok();
        Ok(format!(
            "{prefix}{}",
            u64::from(self.checkpoints()?.iter().filter_map(number).max().unwrap_or(0)) + 1
        ))
    }

    #[tracing::instrument(level = "debug", skip_all)]
    fn save_checkpoint(
        &self,
        plan: &Plan,
        name: String,
        progress: &dyn Progress,
    ) -> Result<Checkpoint> {
        let target = self.checkpoint_directory(&name)?;
        if target.exists() {
            return Err(Failure::general(format!(
                "{} has a checkpoint {name} already",
                self.reference
            ))
            .action(format!(
                "choose another name, or run `brig checkpoint rm {} {name}`",
                self.reference
            )));
        }
        progress.stage(&format!("making a checkpoint of {}", self.name()));
        let draft = target.with_file_name(DRAFT);
        let save = || {
            copy::make_empty(&draft)?;
            let step = self.while_frozen(|| {
                self.copy_state(plan, &draft, &draft.join(HOME))
                    .and_then(|()| self.mark_in_history(plan))
            })?;
            let checkpoint = Checkpoint {
                created: Timestamp::now().as_millisecond(),
                project: plan.record.project.clone(),
                review: plan.settings.review && plan.project.is_some(),
                step,
                image: plan.record.settings.image.clone(),
                image_without_agent: plan.record.image_without_agent.clone(),
                size: copy::finish(&draft).or_cannot("write the checkpoint")?,
                name,
                directory: target.clone(),
            };
            checkpoint.save_in(&draft)?;
            fs::rename(&draft, &target).or_cannot("write the checkpoint").map(|()| checkpoint)
        };
        save().inspect_err(|_| {
            _ = files::remove_tree(&draft).or_log("remove an unfinished checkpoint")
        })
    }

    /// Ends the current run in the history, and returns a number that separates its earlier steps from the
    /// later ones. Returns `None` if the sandbox's changes are not recorded.
    fn mark_in_history(&self, plan: &Plan) -> Result<Option<u64>> {
        let Some(history) =
            history::of_record(&self.context, &plan.record)?.filter(|_| plan.is_recorded())
        else {
            return Ok(None);
        };
        history::instruct(self.runtime()?, self.name(), Instruction::EndRun)?;
        history.adopt_guests_files()?;
        history.next_number().map(Some)
    }

    pub fn remove_checkpoint(&self, name: &str, progress: &dyn Progress) -> Result<()> {
        let _lock = self.lock(progress)?;
        check_not_restoring(&self.context, self.name(), &self.reference)?;
        self.roots()?;
        let target = self.checkpoint_directory(name)?;
        let draft = target.with_file_name(DRAFT);
        files::remove_tree(&draft).or_cannot("remove an unfinished checkpoint")?;
        // The checkpoint is renamed before it is deleted, so that a half-deleted one can never be restored.
        let moved = files::optional(fs::rename(&target, &draft))
            .or_cannot(format_args!("remove {}", target.display()))?;
        moved.ok_or_else(|| self.no_checkpoint(name))?;
        files::remove_tree(&draft).or_cannot(format_args!("remove {}", target.display()))
    }
}
