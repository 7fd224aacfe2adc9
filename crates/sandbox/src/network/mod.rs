//! Where a sandbox may connect: the user's answers, the open questions, and what needs no question.

mod downloads;
pub(crate) mod first_run;
mod learning;
mod project_hosts;

use brig_base::progress::Progress;
use brig_base::{Context, Failure, Notice, Result, ResultExt};
use brig_egress::{Answer, Filter, Question, Subject};
use brig_plan::Plan;
use brig_runtime::State;
pub use brig_state::answers::{Answers, Scope};
use brig_state::project::Project;
pub use brig_state::questions::MAX_QUESTIONS;
use brig_state::questions::Queue;
use brig_state::record::{self, Record};

pub(crate) use self::first_run::offer_project_hosts;
pub(crate) use self::learning::learn;
use crate::resolve::Resolved;
use crate::runtimes::RuntimeSelection;
use crate::sandbox::Sandbox;

pub type ScopedAnswers = Vec<(Scope, Answer)>;

/// All that decides where a sandbox may connect, for `brig network rules`.
pub struct Rules {
    /// The plan has the policies, the hosts that need no question, and the mode.
    pub plan: Plan,
    /// The user's answers, the oldest first.
    pub answers: ScopedAnswers,
    pub questions: Vec<Question>,
}

/// The open questions of a sandbox, the oldest first. A queue that cannot be read only gets a warning.
pub fn open_questions(context: &Context, sandbox: &str) -> Vec<Question> {
    Queue::of(context, sandbox)
        .load()
        .map_err(|failure| context.warn(failure.notice))
        .unwrap_or_default()
}

/// The notice of a sandbox's open questions, if it has any.
pub fn reminder(reference: &str, questions: &[Question]) -> Option<Notice> {
    const MAX_NAMED: usize = 5;
    let (named, rest) = questions.split_at(questions.len().min(MAX_NAMED));
    let notice = Notice::new(format!("{reference} asks you to allow:"));
    let notice = named.iter().fold(notice, |notice, question| notice.note(question.to_string()));
    let more = (!rest.is_empty())
        .then(|| format!("and {} more, which `brig network rules {reference}` lists", rest.len()));
    let first = named.first()?.subject.quoted();
    Some(
        more.into_iter()
            .fold(notice, Notice::note)
            .action(format!("brig network allow {reference} {first}, or `deny`")),
    )
}

/// Does once for a batch what a first run does for a sandbox: learns the package servers, and asks about the project's hosts.
pub fn prepare_for_batch(context: &Context, plan: &Plan, progress: &dyn Progress) -> Result<()> {
    let mut plan = with_project_id(context, plan)?;
    learn(context, &mut plan, progress);
    let unanswered = offer_project_hosts(context, &plan, progress)?;
    let reference = format!("{}@.", plan.profile.catalog_name());
    reminder(&reference, &unanswered).into_iter().for_each(|notice| context.warn(notice));
    Ok(())
}

/// All that the plan's sandboxes may reach with no policy, as answers for another machine, which has neither the user's
/// tools nor their answers.
pub fn as_answers(context: &Context, plan: &Plan) -> Result<Vec<Answer>> {
    let mut plan = with_project_id(context, plan)?;
    plan.find_known_hosts(context);
    let known = plan.access.known.into_iter().map(|known| Answer {
        subject: Subject::Hosts(known.pattern),
        allows: true,
        time: 0,
    });
    Ok(known.chain(Answers::of_record(context, &plan.record).load()?).collect())
}

fn with_project_id(context: &Context, plan: &Plan) -> Result<Plan> {
    let mut plan = plan.clone();
    if let Some(project) = plan.project.as_ref().filter(|_| plan.record.project_id.is_none()) {
        plan.record.project_id = Some(Project::register(context, &project.host)?.id);
    }
    Ok(plan)
}

/// Stores an answer to each of `subjects`, and puts it in force. Returns a failure for each sandbox that it did not reach.
pub(crate) fn store(
    context: &Context,
    answers: &Answers,
    scope: Scope,
    subjects: &[Subject],
    allows: bool,
) -> Result<Vec<Failure>> {
    answers.set(scope, subjects, allows)?;
    Ok(put_in_force(context, answers, scope, subjects))
}

/// Has the running sandboxes that share the file of `scope` read their answers again, and takes what is `answered` out
/// of their queues.
fn put_in_force(
    context: &Context,
    answers: &Answers,
    scope: Scope,
    answered: &[Subject],
) -> Vec<Failure> {
    let update = |record: &Record| {
        Queue::of(context, &record.sandbox).settle(answered).or_log("settle a sandbox's questions");
        let selection = RuntimeSelection::make(context, None, Some(record))?;
        match selection.runtime().ok().and_then(|runtime| Some((runtime, runtime.gateway()?))) {
            Some((runtime, gateway))
                if runtime.state(&record.sandbox)? == State::Running
                    && !runtime.is_foreign(&record.sandbox)? =>
            {
                gateway.reload_answers(&record.sandbox)
            }
            _ => Ok(()),
        }
    };
    let failure_of = |record: &Record| {
        let cause: Failure = update(record).err()?;
        let text =
            format!("{} may still have its old rules: {}", record.reference(), cause.notice.text);
        Some(Failure::new(cause.kind, text).action("stop it"))
    };
    let records = record::readable(context);
    records
        .iter()
        .filter(|record| Answers::of_record(context, record).shares(answers, scope))
        .filter_map(failure_of)
        .collect()
}

impl Sandbox {
    /// The answers that hold for the sandbox. A project's session has them before its first run.
    fn answers(&self, may_register: bool) -> Result<Answers> {
        let runtime = self.runtime()?;
        runtime.gateway().ok_or_else(|| runtime.cannot("ask where a sandbox may connect"))?;
        let context = &self.context;
        let id = match (&self.record, &self.session.project) {
            (Some(record), _) => return Ok(Answers::of_record(context, record)),
            (None, Some(top)) if may_register => Some(Project::register(context, top)?.id),
            (None, Some(top)) => {
                Project::find(&Project::all(context), top).map(|project| project.id.clone())
            }
            (None, None) => None,
        };
        Ok(Answers::of(context, self.name(), id.as_deref()))
    }

    /// Allows or denies each of `subjects`, for the sandbox's project or for all. It holds at once. Returns the scope, and
    /// a failure for each running sandbox that could not be told.
    pub fn answer(
        &self,
        subjects: &[Subject],
        allows: bool,
        is_for_all: bool,
    ) -> Result<(Scope, Vec<Failure>)> {
        let answers = self.answers(!is_for_all)?;
        let scope = if is_for_all { Scope::All } else { answers.own_scope() };
        if scope == Scope::Sandbox && self.record.is_none() {
            return Err(self.not_found());
        }
        let (_, policy) = self.session.policies(&self.context)?;
        let overruled = subjects.iter().filter_map(|subject| overruling(&policy, subject, allows));
        // An answer for all projects still counts for the other sandboxes.
        for failure in overruled {
            if is_for_all { self.context.warn(failure.notice) } else { return Err(failure) }
        }
        Ok((scope, store(&self.context, &answers, scope, subjects, allows)?))
    }

    /// Takes back the answers about `subjects`, in whichever scope, and drops the open questions about them. A subject
    /// with no port stands for all of its ports. Returns what was taken back, and the failures as [`Sandbox::answer`] does.
    pub fn forget_answers(&self, subjects: &[Subject]) -> Result<(ScopedAnswers, Vec<Failure>)> {
        let answers = self.answers(false)?;
        let is_named = |named: &Subject, stored: &Subject| match (named, stored) {
            (Subject::Hosts(named), Subject::Hosts(stored)) => {
                named == stored || *named == stored.on_port(None)
            }
            _ => named == stored,
        };
        let (stored, queue) = (answers.load()?, Queue::of(&self.context, self.name()));
        let questions = queue.load()?;
        let is_known = |named: &&Subject| {
            stored.iter().any(|answer| is_named(named, &answer.subject))
                || questions.iter().any(|asked| named.settles(&asked.subject))
        };
        if let Some(unknown) = subjects.iter().find(|named| !is_known(named)) {
            let failure = Failure::not_found(format!(
                "{} has no answer and no question about {unknown}",
                self.reference
            ));
            return Err(
                failure.action(format!("`brig network rules {}` lists them", self.reference))
            );
        }
        queue.settle(subjects)?;
        let forgotten = answers
            .forget(|answer| subjects.iter().any(|named| is_named(named, &answer.subject)))?;
        Ok((forgotten, put_in_force(&self.context, &answers, Scope::All, &[])))
    }

    pub fn network_rules(&self) -> Result<Rules> {
        let answers = self.answers(false)?.scoped()?;
        let plan = Resolved::from_record(&self.context, &self.session)?.plan;
        Ok(Rules { plan, answers, questions: Queue::of(&self.context, self.name()).load()? })
    }
}

/// The failure for an answer that the sandbox's policies would overrule.
fn overruling(policy: &Filter, subject: &Subject, allows: bool) -> Option<Failure> {
    let Subject::Hosts(pattern) = subject else { return None };
    let (verdict, rule) =
        pattern.with_target(|target| (policy.judge(target), policy.allowing(target).cloned()));
    let (why, fix) = match (allows, verdict.allowed, rule) {
        (true, false, _) => (
            verdict.rule,
            verdict
                .fix
                .or(policy.closed_by.as_ref().map(|name| format!("brig policy edit {name}"))),
        ),
        (false, true, Some(rule)) => {
            (rule.describe("allow"), Some(format!("brig policy edit {}", rule.policy)))
        }
        _ => return None,
    };
    let failure = Failure::general(format!(
        "a policy decides about {subject} before any answer does ({why})"
    ));
    Some(fix.into_iter().fold(failure, Failure::action))
}
