//! Checkpoints: copies of a sandbox's root, its home and its review. Without a review, the project's
//! state is a place in the history.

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

/// Begins the name of the checkpoint that a restore makes first.
pub(crate) const BEFORE_RESTORE: &str = "before-restore-";
pub(crate) const HOME: &str = "home";
const MAX_NAME: usize = 100;

impl Sandbox {
    fn roots(&self) -> Result<&dyn Checkpoints> {
        let runtime = self.runtime()?;
        runtime
            .checkpoints()
            .ok_or_else(|| runtime.cannot("copy a sandbox").with_kind(Kind::Unenforceable))
    }

    /// The plan of a sandbox that can be copied. The caller holds the lock.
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

    /// With no name, it gets a number.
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

    /// Returns the number from which on the history's steps come after this moment.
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
        // It is moved away first, so that no half of it is ever restored.
        let moved = files::optional(fs::rename(&target, &draft))
            .or_cannot(format_args!("remove {}", target.display()))?;
        moved.ok_or_else(|| self.no_checkpoint(name))?;
        files::remove_tree(&draft).or_cannot(format_args!("remove {}", target.display()))
    }
}
