//! Asks the user where the guest may connect, and stores what they answer.

use brig_base::{Failure, Result, json};
use brig_egress::{Choice, Question};
use brig_state::answers::Scope;

use super::Handler;
use crate::network;

/// The questions that are put to the user together.
pub struct Asking<'a> {
    /// The ref of the sandbox that asks.
    pub reference: &'a str,
    pub questions: &'a [Question],
    /// Whether the guest waits for the answers. If not, they come from the queue, and "once" has no meaning.
    pub are_waiting: bool,
    /// What [`Choice::Project`] holds for.
    pub scope: Scope,
}

impl Handler {
    /// Returns the user's choices as JSON, once those that last are in force. Fails if nobody answers.
    pub(super) fn ask(&self, questions: &[Question], are_waiting: bool) -> Result<Vec<u8>> {
        let scope = self.answers.own_scope();
        let asking = Asking { reference: &self.reference, questions, are_waiting, scope };
        let choices = self.user.as_ref().and_then(|user| user.choose(&asking));
        let choices = choices.ok_or_else(|| Failure::general("the user did not answer"))?;
        for (choice, scope, allows) in [
            (Choice::Project, scope, true),
            (Choice::Always, Scope::All, true),
            (Choice::No, scope, false),
        ] {
            let chosen = questions.iter().zip(&choices).filter(|(_, own)| **own == choice);
            let subjects =
                Vec::from_iter(chosen.flat_map(|(question, _)| question.subject.answered(allows)));
            if !subjects.is_empty() {
                let stored = network::store(&self.context, &self.answers, scope, &subjects, allows);
                let failures = stored.unwrap_or_else(|failure| vec![failure]);
                failures.into_iter().for_each(|failure| {
                    self.user.iter().for_each(|user| user.tell(&failure.notice))
                });
            }
        }
        Ok(json::compact(&choices).into())
    }
}
