//! Nothing that was read from a project's Brigfile boots until the user has approved it.

use brig_base::failure::Kind;
use brig_base::{Context, Failure, Result};
use brig_plan::Plan;
use brig_plan::approval::{Approval, Change};
use brig_plan::request::Request;
use brig_plan::session::Session;
use brig_runtime::State;
use brig_state::approval;

use crate::resolve::Resolved;

/// A run of a target, as it is put to the user.
pub struct Proposal {
    /// What the sandbox would be booted with.
    pub plan: Plan,
    /// What the user is asked to consent to.
    pub approval: Approval,
    /// How this approval differs from the last one that was given. `None` if there has been none.
    pub changes: Option<Vec<Change>>,
    /// Why the run would be refused even if approved: the sandbox was made from another configuration.
    pub outdated: Option<Failure>,
}

/// What the command runs in the sandbox.
#[derive(Clone, Copy)]
pub enum Program<'a> {
    /// The agent, with the arguments that were typed, if any.
    Agent(Option<&'a [String]>),
    /// A command of the user's own, or no command at all.
    Other,
}

impl Proposal {
    /// Resolves the run and compares it with the stored approval. Returns `None` for a session that needs no
    /// approval. Reads no secret, and changes nothing.
    pub fn new(
        context: &Context,
        session: &Session,
        request: &Request,
        program: Program<'_>,
    ) -> Result<Option<Proposal>> {
        if !session.target.as_ref().is_some_and(|target| target.is_from_project) {
            return Ok(None);
        }
        Proposal::of(context, session, &Resolved::new(context, session, request)?, program)
    }

    fn of(
        context: &Context,
        session: &Session,
        resolved: &Resolved,
        program: Program<'_>,
    ) -> Result<Option<Proposal>> {
        let plan = &resolved.plan;
        let runtime = resolved.selection.runtime()?;
        let (arguments, runs_agent) = match program {
            Program::Agent(arguments) => (arguments, true),
            Program::Other => (None, false),
        };
        let own = session.target.as_ref().filter(|target| target.is_from_project);
        let Some((own, approval)) = own.zip(Approval::of(session, plan, arguments)) else {
            return Ok(None);
        };
        runtime.check_usable()?;
        plan.refused.clone().map_or(Ok(()), Err)?;
        let changes = approval::load(context, &plan.sandbox)?
            .map(|earlier| approval.changes(&earlier, runs_agent));
        let is_another = resolved.record.as_ref().is_some_and(|record| {
            !own.made(record) || record.settings.image != plan.record.settings.image
        });
        let is_outdated =
            is_another && !plan.command.recreates && runtime.state(&plan.sandbox)? != State::Absent;
        let outdated = is_outdated.then(|| {
            Failure::general(format!("{} was made from another configuration", plan.sandbox))
                .action("--recreate makes it anew. Its home and pending changes stay; its root and guestDirs are lost")
                .action(format!("`brig run {}` runs it as it is", plan.sandbox))
        });
        Ok(Some(Proposal { plan: plan.clone(), approval, changes, outdated }))
    }

    /// Whether an earlier approval covers this run, with no change.
    pub fn is_approved(&self) -> bool {
        self.changes.as_ref().is_some_and(Vec::is_empty)
    }

    /// Stores the user's approval of this run.
    pub fn approve(&self, context: &Context) -> Result<()> {
        approval::save(context, &self.plan.sandbox, &self.approval.terms)
    }
}

/// Refuses the plan that is about to boot, unless it is the one that was approved.
pub(crate) fn check(context: &Context, session: &Session, resolved: &Resolved) -> Result<()> {
    match Proposal::of(context, session, resolved, Program::Other)? {
        Some(proposal) if !proposal.is_approved() => {
            Err(Failure::new(Kind::Unapproved, "the plan has changed since it was approved")
                .action("run this again"))
        }
        proposal => proposal.and_then(|proposal| proposal.outdated).map_or(Ok(()), Err),
    }
}
