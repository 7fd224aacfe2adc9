//! What a new sandbox's user is told and asked about its network.

use brig_base::progress::Progress;
use brig_base::{Context, Notice, Result};
use brig_egress::{Question, Ruleset};
use brig_plan::Plan;
use brig_plan::git_scope::TOKEN;
use brig_state::answers::Answers;

use super::{project_hosts, store};

/// The most hosts that are put to the user at once. Any others are asked about when they are needed.
const MAX_OFFERED: usize = 12;

/// The notice that says where a new sandbox may connect, if it asks about other hosts.
pub fn notice(plan: &Plan) -> Option<Notice> {
    let text = format!(
        "{} may connect to its agent's hosts and your package servers, and asks you about any other; \
         `brig config set internet open` stops the asking for good",
        plan.record.reference()
    );
    let scope = (!plan.git_scope.is_empty()).then(|| {
        format!(
            "{TOKEN} fetches, pushes new branches and opens pull requests only at {}",
            plan.git_scope.join(", ")
        )
    });
    match (plan.asks(), scope) {
        (true, scope) => Some(scope.into_iter().fold(Notice::new(text), Notice::note)),
        (false, scope) => scope.map(Notice::new),
    }
}

/// Asks whether the sandbox may reach the hosts that its project names. Returns the questions if there is nobody to ask.
pub fn offer_project_hosts(
    context: &Context,
    plan: &Plan,
    progress: &dyn Progress,
) -> Result<Vec<Question>> {
    if !plan.asks() {
        return Ok(Vec::new());
    }
    let answers = Answers::of_record(context, &plan.record);
    let rules = Ruleset {
        policy: plan.filter.clone(),
        access: plan.access.clone(),
        answers: answers.load()?,
    };
    let mut questions = project_hosts::of(context, plan);
    questions.retain(|question| rules.is_unanswered(&question.subject));
    questions.truncate(MAX_OFFERED);
    match ask(context, &answers, "this project names these hosts", &questions, progress)? {
        None => Ok(questions),
        Some(_) => Ok(Vec::new()),
    }
}

/// Asks for one yes to all of `questions`, below `heading`, and stores it. A no is not stored, so each host is asked
/// about when it is needed. Returns `None` if nobody was asked.
pub fn ask(
    context: &Context,
    answers: &Answers,
    heading: &str,
    questions: &[Question],
    progress: &dyn Progress,
) -> Result<Option<bool>> {
    let lines = String::from_iter(questions.iter().map(|question| format!("\n        {question}")));
    let text = format!("{heading}:{lines}\n      Let its sandboxes connect there?");
    let answer = (!questions.is_empty()).then(|| progress.confirm(&text)).flatten();
    if answer == Some(true) {
        let subjects =
            Vec::from_iter(questions.iter().flat_map(|question| question.subject.answered(true)));
        store(context, answers, answers.own_scope(), &subjects, true)?
            .into_iter()
            .for_each(|failure| context.warn(failure.notice));
    }
    Ok(answer)
}
