//! The queue of a sandbox's open questions. Its supervisor adds to it, and a terminal or a verb answers them.

use std::path::PathBuf;

use brig_base::{Context, Format, Result, files};
use brig_egress::{Question, Subject};
use serde::{Deserialize, Serialize};

use crate::record;

const FORMAT: Format = Format { version: 1, advice: "delete that file" };
/// The most questions in a queue. What would be a further one is refused all the same, and is in the network log.
pub const MAX_QUESTIONS: usize = 50;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    questions: Vec<Question>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Queue(PathBuf);

impl Queue {
    pub fn of(context: &Context, sandbox: &str) -> Queue {
        Queue(record::directory(context, sandbox).join("questions.json"))
    }

    /// The questions, the oldest first.
    pub fn load(&self) -> Result<Vec<Question>> {
        Ok(FORMAT.read::<Stored>(&self.0)?.unwrap_or_default().questions)
    }

    /// Adds those of the questions that are new, as far as there is room.
    pub fn add(&self, new: &[Question]) -> Result<()> {
        self.update(|questions| {
            for question in new {
                if questions.len() < MAX_QUESTIONS
                    && questions.iter().all(|old| old.subject != question.subject)
                {
                    questions.push(question.clone());
                }
            }
        })
    }

    /// Removes the questions that an answer about one of `subjects` settles.
    pub fn settle(&self, subjects: &[Subject]) -> Result<()> {
        self.update(|questions| {
            questions.retain(|old| !subjects.iter().any(|own| own.settles(&old.subject)))
        })
    }

    fn update(&self, change: impl Fn(&mut Vec<Question>)) -> Result<()> {
        let changed = || -> Result<Option<Stored>> {
            let before = self.load()?;
            let mut questions = before.clone();
            change(&mut questions);
            Ok((questions != before).then_some(Stored { questions }))
        };
        // The lock is taken only for a change, since it would make the directory of a sandbox that has none.
        if changed()?.is_none() {
            return Ok(());
        }
        let _lock = files::lock(&self.0.with_extension("lock"), || {})?;
        changed()?.map_or(Ok(()), |stored| FORMAT.write(&self.0, &stored))
    }
}
