//! The user's answers about where sandboxes may connect, and what their token may do.

use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use brig_base::exposure::micros;
use brig_base::{Context, Failure, Format, Result, files, words};
use brig_egress::{Answer, Subject};
use serde::{Deserialize, Serialize};

use crate::{project, record};

const FORMAT: Format = Format { version: 1, advice: "mend or delete that file" };
const FILE: &str = "answers.json";
const MAX_ANSWERS: usize = 4096;

words!(
    /// Whom an answer holds for.
    Scope { Sandbox = "sandbox", Project = "project", All = "all" }
);

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    answers: Vec<Answer>,
}

/// The files of the answers that hold for one sandbox.
#[derive(Clone, Serialize, Deserialize)]
pub struct Answers {
    files: Vec<(Scope, PathBuf)>,
    lock: PathBuf,
}

fn read(path: &Path) -> Result<Vec<Answer>> {
    Ok(FORMAT.read::<Stored>(path)?.unwrap_or_default().answers)
}

impl Answers {
    pub fn of(context: &Context, sandbox: &str, project_id: Option<&str>) -> Answers {
        let of_project = project_id.map(|id| (Scope::Project, project::directory(context, id)));
        let others = [
            (Scope::Sandbox, record::directory(context, sandbox)),
            (Scope::All, context.dirs.state.clone()),
        ];
        let files =
            of_project.into_iter().chain(others).map(|(scope, top)| (scope, top.join(FILE)));
        Answers { files: files.collect(), lock: context.dirs.state.join("answers.lock") }
    }

    /// The answers of the sandbox that `record` describes.
    pub fn of_record(context: &Context, record: &record::Record) -> Answers {
        Answers::of(context, &record.sandbox, record.project_id.as_deref())
    }

    /// Where an answer goes that is not for all projects: to the project, if the sandbox has one.
    pub fn own_scope(&self) -> Scope {
        self.files[0].0
    }

    /// Whether an answer that is stored in `scope` of `other` holds here too.
    pub fn shares(&self, other: &Answers, scope: Scope) -> bool {
        other.files.iter().any(|file| file.0 == scope && self.files.contains(file))
    }

    /// Every answer with its scope, the oldest first.
    pub fn scoped(&self) -> Result<Vec<(Scope, Answer)>> {
        let mut all = Vec::new();
        for (scope, path) in &self.files {
            all.extend(read(path)?.into_iter().map(|answer| (*scope, answer)));
        }
        all.sort_by_key(|(_, answer)| answer.time);
        Ok(all)
    }

    /// Every answer, the oldest first.
    pub fn load(&self) -> Result<Vec<Answer>> {
        Ok(self.scoped()?.into_iter().map(|(_, answer)| answer).collect())
    }

    /// Stores an answer to each of `subjects`, in place of an earlier one in that scope.
    pub fn set(&self, scope: Scope, subjects: &[Subject], allows: bool) -> Result<()> {
        let _lock = files::lock(&self.lock, || {})?;
        // The new answer must be the newest even if the clock has gone back.
        let now = micros(UNIX_EPOCH.elapsed().unwrap_or_default());
        let time = self.load()?.last().map_or(now, |newest| now.max(newest.time + 1));
        for (_, path) in self.files.iter().filter(|(own, _)| *own == scope) {
            let mut answers = read(path)?;
            for subject in subjects {
                answers.retain(|old| old.subject != *subject);
                answers.push(Answer { subject: subject.clone(), allows, time });
            }
            if answers.len() > MAX_ANSWERS {
                let failure = Failure::general(format!(
                    "{} has {MAX_ANSWERS} answers, and takes no more",
                    path.display()
                ));
                return Err(failure.action(
                    "take some back with `brig network forget`, and use a glob or a range",
                ));
            }
            FORMAT.write(path, &Stored { answers })?;
        }
        Ok(())
    }

    /// Takes back the answers for which `is_meant` holds, and returns them.
    pub fn forget(&self, is_meant: impl Fn(&Answer) -> bool) -> Result<Vec<(Scope, Answer)>> {
        let _lock = files::lock(&self.lock, || {})?;
        let mut forgotten = Vec::new();
        for (scope, path) in &self.files {
            let (gone, answers): (Vec<_>, _) = read(path)?.into_iter().partition(&is_meant);
            if !gone.is_empty() {
                FORMAT.write(path, &Stored { answers })?;
            }
            forgotten.extend(gone.into_iter().map(|answer| (*scope, answer)));
        }
        Ok(forgotten)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_file_refuses_a_further_answer_and_keeps_the_rest() {
        let home = tempfile::tempdir().unwrap();
        let variables = [("HOME".into(), home.path().into())];
        let context =
            Context::new(variables, home.path().into(), Box::new(drop), crate::exposure::load)
                .unwrap();
        let answers = Answers::of(&context, "brig-a", None);
        let subjects =
            Vec::from_iter((0..=MAX_ANSWERS).map(|n| Subject::Token(format!("git.test/me/{n}"))));
        answers.set(Scope::All, &subjects[1..], true).unwrap();
        assert!(
            answers
                .set(Scope::All, &subjects[..1], true)
                .unwrap_err()
                .to_string()
                .contains("takes no more")
        );
        answers.set(Scope::All, &subjects[1..2], false).unwrap();
        let stored = answers.load().unwrap();
        assert_eq!((stored.len(), stored.last().unwrap().allows), (MAX_ANSWERS, false));
    }
}
