//! A batch's file. docs/batches.md gives the format.

use std::collections::HashSet;
use std::time::Duration;

use brig_base::json::{API_VERSION, is_default};
use serde::{Deserialize, Serialize};

use crate::document::values::blank_as_absent;
use crate::document::values::{length, length_as_text, positive};
use crate::document::{Document, Invalid, Problem, check_text, require};
use crate::reference::slug;

const MAX_TASKS: usize = 5000;
const MAX_ATTEMPTS: u32 = 100;
const MAX_NAME: usize = 48;
const MAX_TEXT: usize = 16 << 20;
/// The time limit of a task that sets none, so that one which hangs does not hold up the tasks that wait.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2 * 3600);

keys_in_any_case!(Spec, TaskSpec);

#[derive(Default, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "camelCase", default)]
struct Spec {
    api_version: String,
    name: String,
    #[serde(deserialize_with = "blank_as_absent")]
    agent: Option<String>,
    #[serde(deserialize_with = "blank_as_absent")]
    target: Option<String>,
    #[serde(deserialize_with = "blank_as_absent")]
    image: Option<String>,
    #[serde(deserialize_with = "positive")]
    mem: Option<u32>,
    #[serde(deserialize_with = "positive")]
    cpus: Option<u32>,
    #[serde(deserialize_with = "length", serialize_with = "length_as_text")]
    timeout: Option<Duration>,
    #[serde(deserialize_with = "blank_as_absent")]
    check: Option<String>,
    tasks: Vec<TaskSpec>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(remote = "Self", default)]
struct TaskSpec {
    name: String,
    args: Vec<String>,
    #[serde(deserialize_with = "positive")]
    attempts: Option<u32>,
    #[serde(deserialize_with = "length", serialize_with = "length_as_text")]
    timeout: Option<Duration>,
    #[serde(deserialize_with = "blank_as_absent")]
    check: Option<String>,
}

/// A batch's file, checked, and with its defaults applied to each task.
#[derive(Clone, Debug, PartialEq)]
pub struct BatchFile {
    pub name: String,
    pub subject: Subject,
    pub image: Option<String>,
    pub mem: Option<u32>,
    pub cpus: Option<u32>,
    /// The tasks. One that has several attempts appears once for each.
    pub tasks: Vec<Task>,
}

/// What the tasks run.
#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Agent(String),
    Target(String),
}

/// One attempt at one of a batch's tasks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub name: String,
    /// The agent's arguments.
    pub args: Vec<String>,
    /// The command that checks the agent's work afterwards.
    #[serde(default, skip_serializing_if = "is_default")]
    pub check: Option<String>,
    /// The time limit of the agent. The check gets as long again.
    pub timeout_seconds: u64,
}

impl BatchFile {
    pub fn load(document: &Document) -> Result<BatchFile, Problem> {
        document.parse::<Spec>()?.expand().map_err(|invalid| document.explain(invalid))
    }
}

impl Spec {
    fn expand(self) -> Result<BatchFile, Invalid> {
        require(
            self.api_version == API_VERSION,
            "apiVersion",
            format!("apiVersion must be {API_VERSION}"),
        )?;
        check_text(&self, "", &['\n', '\t'])?;
        check_name(&self.name, "name")?;
        for (key, word) in
            [("agent", &self.agent), ("target", &self.target), ("image", &self.image)]
        {
            check_text(word, key, &[])?;
        }
        require(
            self.agent.is_some() != self.target.is_some(),
            "target",
            "give exactly one of agent and target",
        )?;
        let agent = self.agent.unwrap_or_default();
        require(
            !agent.contains('@'),
            "agent",
            "name the agent alone; each task gets a session of its own",
        )?;
        require(!self.tasks.is_empty(), "tasks", "tasks needs at least one, with a name and args")?;

        let mut tasks = Vec::new();
        let mut names = HashSet::new();
        let mut size = 0;
        for (index, task) in self.tasks.into_iter().enumerate() {
            let at = |key: &str| format!("tasks.{index}.{key}");
            let attempts = task.attempts.unwrap_or(1);
            check_name(&task.name, &at("name"))?;
            require(
                attempts <= MAX_ATTEMPTS,
                &at("attempts"),
                format!("the limit is {MAX_ATTEMPTS} attempts"),
            )?;
            require(
                self.target.is_some() || !task.args.is_empty(),
                &at("args"),
                "a task needs args, as in [-p, \"Fix the login\"]",
            )?;
            let timeout = task.timeout.or(self.timeout).unwrap_or(DEFAULT_TIMEOUT);
            for attempt in 1..=attempts {
                let name = if attempts > 1 {
                    format!("{}-{attempt}", task.name)
                } else {
                    task.name.clone()
                };
                require(
                    names.insert(name.clone()),
                    &at("name"),
                    format!("two tasks are named {name}"),
                )?;
                let check = task.check.clone().or(self.check.clone());
                size += task.args.iter().chain(&check).map(|text| text.len() + 1).sum::<usize>();
                tasks.push(Task {
                    name,
                    args: task.args.clone(),
                    check,
                    timeout_seconds: timeout.as_secs().max(1),
                });
            }
            require(
                tasks.len() <= MAX_TASKS,
                &at("name"),
                format!("the limit is {MAX_TASKS} tasks, attempts included"),
            )?;
            require(
                size <= MAX_TEXT,
                &at("name"),
                format!(
                    "with each attempt and check, the tasks are over the limit of {} MiB",
                    MAX_TEXT >> 20
                ),
            )?;
        }
        let subject = self.target.map_or(Subject::Agent(agent), Subject::Target);
        Ok(BatchFile {
            name: self.name,
            subject,
            image: self.image,
            mem: self.mem,
            cpus: self.cpus,
            tasks,
        })
    }
}

/// Checks the name of a batch or a task, which must be usable unchanged in a session's label. `at` is the key to blame.
pub fn check_name(name: &str, at: &str) -> Result<(), Invalid> {
    require(!name.is_empty(), at, "name is required")?;
    require(name.len() <= MAX_NAME, at, format!("a name has at most {MAX_NAME} characters"))?;
    let plain = slug(name.trim_matches('_'));
    let example = if plain.is_empty() { "fix-login".into() } else { plain.replace('_', "-") };
    require(
        plain == name,
        at,
        format!(
            "{name:?} is not a name: use lowercase letters, digits and dashes, as in {example}"
        ),
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::reference::Ref;

    const HEAD: &str = "apiVersion: brig.sh/v1alpha1\nname: night\nagent: claude\n";

    fn load(text: &str) -> Result<BatchFile, Problem> {
        BatchFile::load(&Document::new(text.into()))
    }

    #[test]
    fn attempts_are_tasks_and_a_tasks_own_settings_win() {
        let text = format!(
            "{HEAD}timeout: 30m\ncheck: make\ntasks:\n  - {{name: a, args: [-n, 010, no], timeout: 5s}}\n  - {{name: b, args: [x], attempts: 2, check: 'true'}}\n"
        );
        let file = load(&text).unwrap();
        let tasks = file
            .tasks
            .iter()
            .map(|task| (&*task.name, task.check.as_deref().unwrap(), task.timeout_seconds));
        assert_eq!(
            Vec::from_iter(tasks),
            [("a", "make", 5), ("b-1", "true", 1800), ("b-2", "true", 1800)]
        );
        assert_eq!(file.tasks[0].args, ["-n", "010", "no"]);
        assert_eq!(
            load(&format!("\u{feff}{}", text.replace('\n', "\r\n\r\n").replace("tasks", "TASKS"))),
            Ok(file)
        );
    }

    #[test]
    fn a_mistake_in_a_batch_is_named_with_its_line() {
        for (rest, line, cause) in [
            ("target: dev\ntasks: [{name: a}]", 4, "exactly one of"),
            ("tasks:\n- {name: Fix It, args: [x]}", 5, "as in fix-it"),
            ("tasks:\n- {name: a}", 5, "needs args"),
            (
                "tasks:\n- {name: a, args: [x], attempts: 2}\n- {name: a-2, args: [x]}",
                6,
                "two tasks are named a-2",
            ),
            ("tasks:\n- {name: a, args: [x], attempts: 101}", 5, "limit is 100"),
            ("tasks:\n- {name: a, args: [\"\\e[2J\"]}", 5, "control character"),
            ("timeout: 30\ntasks: []", 4, "with its unit"),
        ] {
            let problem = load(&format!("{HEAD}{rest}\n")).unwrap_err();
            assert!(
                problem.line == Some(line) && problem.cause.contains(cause),
                "{rest}: {problem}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_task_that_loads_has_a_label_of_its_own(tasks in prop::collection::vec(("[-a1._/]{0,3}", 0..4u32), 0..4)) {
            let listed = tasks.iter().map(|(name, attempts)| format!("- {{name: '{name}', args: [x], attempts: {attempts}}}\n"));
            if let Ok(file) = load(&format!("{HEAD}tasks:\n{}", String::from_iter(listed))) {
                let refs = HashSet::<_>::from_iter(file.tasks.iter().map(|task| format!("a@night-{}", task.name)));
                prop_assert_eq!(refs.len() as u32, tasks.iter().map(|(_, attempts)| attempts).sum::<u32>());
                prop_assert!(refs.iter().all(|text| Ref::parse(text).is_ok()));
            }
        }
    }
}
