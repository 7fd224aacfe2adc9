//! The dialog that asks where the guest may connect.

use std::collections::BTreeSet;
use std::time::Instant;

use brig_base::ResultExt;
use brig_egress::{Choice, Question, Subject};
use brig_sandbox::requests::{ANSWER_TIME, Asking};

use super::dialog::{Dialogs, Typed, draw_code};

/// The most wrong codes that one dialog takes, so that a stream of digits does not hit one by chance.
const MAX_WRONG: usize = 3;

/// The user's choice for each question, or `None` if they do not answer in time.
pub fn choose(dialogs: &Dialogs, asking: &Asking<'_>) -> Option<Vec<Choice>> {
    let deadline = Instant::now() + ANSWER_TIME;
    match choose_for(dialogs, asking, asking.questions, deadline)? {
        Some(choice) => Some(vec![choice; asking.questions.len()]),
        None => {
            let each = asking
                .questions
                .chunks(1)
                .map(|one| choose_for(dialogs, asking, one, deadline).flatten());
            // What was answered before the time ran out still counts.
            Some(each.map(|choice| choice.unwrap_or(Choice::Later)).collect())
        }
    }
}

/// Asks for one choice for all of `questions`. The inner `None` means that the user wants them one at a time.
fn choose_for(
    dialogs: &Dialogs,
    asking: &Asking<'_>,
    questions: &[Question],
    deadline: Instant,
) -> Option<Option<Choice>> {
    deadline.checked_duration_since(Instant::now())?;
    let scope = asking.scope;
    let offered = [
        (asking.are_waiting, Some(Choice::Once), "allow once".into()),
        (true, Some(Choice::Project), format!("allow for this {scope}")),
        (true, Some(Choice::Always), "allow for all projects".into()),
        (true, Some(Choice::No), format!("no, and do not ask again in this {scope}")),
        (questions.len() > 1, None, "decide one at a time".into()),
    ];
    let mut codes = BTreeSet::new();
    let mut options = Vec::new();
    for (_, choice, words) in offered.into_iter().filter(|(is_offered, ..)| *is_offered) {
        // Codes differ in their first digit, so that a slip of a finger is not another answer.
        let code = std::iter::repeat_with(|| draw_code().or_log("draw a code"))
            .find(|code| code.is_none_or(|code| codes.insert(code / 100)))??;
        options.push((code.to_string(), choice, words));
    }
    let has_hosts = questions.iter().any(|question| matches!(question.subject, Subject::Hosts(_)));
    let what = match (asking.are_waiting, has_hosts) {
        (true, true) => "asks to connect to",
        (true, false) => "asks to go beyond --git-scope",
        (false, _) => "has asked, while nobody answered, for",
    };
    let listed = String::from_iter(questions.iter().map(|question| format!("  {question}\n")));
    let menu =
        String::from_iter(options.iter().map(|(code, _, words)| format!("  {code}  {words}\n")));
    let prompt = "Type a number and Enter, or Ctrl-C to decide later: ";
    let dialog =
        dialogs.open(&format!("{} {what}:\n\n{listed}\n{menu}\n{prompt}", asking.reference));
    for _ in 0..MAX_WRONG {
        // Enter alone does nothing, since the user may have been typing to the agent.
        match dialog.read_line(deadline, false) {
            Typed::Line(line) => match options.iter().find(|(code, ..)| *code == line) {
                Some((_, choice, _)) => return Some(*choice),
                None => dialog.write(format!("\r\nThat is none of them. {prompt}")),
            },
            Typed::Cancel => break,
            Typed::Nothing => return None,
        }
    }
    Some(Some(Choice::Later))
}
