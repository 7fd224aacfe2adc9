//! What an approval of a target's run, or of a batch, covers, and how it differs from the last one.

use std::time::Duration;

use brig_base::digest::Digest;
use brig_base::json;
use brig_config::batch::BatchFile;
use brig_config::duration;
use brig_config::settings::Source;
use brig_state::approval::{Terms, digest};
use serde_json::Value;

use crate::session::Session;
use crate::{Plan, access};

const ACCESS: &str = "access";
const COMMAND: &str = "command";
const TASK: &str = "the task ";
/// The plan's keys that an approval leaves out. Most follow the state of this machine, and [`access`] covers what they
/// permit. `env` is typed for one command.
const UNAPPROVED_KEYS: [&str; 16] = [
    "refused",
    "runtime",
    "isolation",
    "projectRefused",
    "skills",
    "network",
    "credentials",
    "argvExposed",
    "agentMounts",
    "hostTools",
    "hostConfig",
    "login",
    "digest",
    "env",
    "providers",
    "registries",
];

/// What the user is asked to approve for a target's run or a batch.
pub struct Approval {
    pub terms: Terms,
}

/// A subject in which two approvals differ, with the lines that only one of them has.
pub struct Change {
    pub subject: String,
    pub removed: Vec<String>,
    pub added: Vec<String>,
}

impl Approval {
    /// The approval that a target's run needs, or `None` if the session is not a target's. `arguments` are the agent's,
    /// if they were typed.
    pub fn of(session: &Session, plan: &Plan, arguments: Option<&[String]>) -> Option<Approval> {
        let own = session.target.as_ref()?;
        let mut terms = Terms::from([(ACCESS.into(), access::describe(session, plan))]);
        let words = plan.profile.binary.iter().chain(arguments.unwrap_or(&own.target.spec.args));
        terms.insert(COMMAND.into(), vec![json::plain(&Vec::from_iter(words))]);
        let mut fields = plan.fields();
        fields.retain(|key, _| !UNAPPROVED_KEYS.contains(&&**key));
        // The default scope only restricts, and shows only while there is a token.
        let has_default_scope =
            plan.sources.git_scope == Source::Default && !plan.git_scope.is_empty();
        fields.retain(|key, _| key != "gitScope" || !has_default_scope);
        fields.insert("args".into(), own.target.spec.args.clone().into());
        let settings = serde_json::json!({
            "runtime": plan.runtime.kind,
            "gitConfig": plan.git_config && !has_default_scope,
            "trustWorkspace": plan.trust_workspace,
            "allowDenied": plan.bindings.allow_denied,
            "allowRefs": plan.bindings.allow_refs,
        });
        fields.insert("settings".into(), settings);
        fields.iter().for_each(|(key, value)| add(&mut terms, key, value));
        for (path, text) in &own.record.documents {
            terms.insert(format!("the file {path}"), vec![Digest::of(text).to_string()]);
        }
        Some(Approval { terms })
    }

    /// The approval that a batch needs. `session` and `plan` are those from which each task's are made.
    pub fn of_batch(session: &Session, plan: &Plan, file: &BatchFile) -> Approval {
        let access = || Terms::from([(ACCESS.into(), access::describe(session, plan))]);
        let mut terms = Approval::of(session, plan, None).map_or_else(access, |own| own.terms);
        let batch = serde_json::json!({
            "agent": plan.profile.name,
            "project": plan.record.project,
            "image": file.image,
            "mem": file.mem,
            "cpus": file.cpus,
        });
        add(&mut terms, "batch", &batch);
        for task in &file.tasks {
            let args = format!("args: {}", json::plain(&task.args));
            let check = task.check.iter().map(|check| format!("check: {}", json::plain(check)));
            let timeout =
                format!("timeout: {}", duration::format(Duration::from_secs(task.timeout_seconds)));
            terms.insert(
                format!("{TASK}{}", task.name),
                [args].into_iter().chain(check).chain([timeout]).collect(),
            );
        }
        Approval { terms }
    }

    /// Each of a batch's tasks, with its lines.
    pub fn tasks(&self) -> impl Iterator<Item = (&String, &Vec<String>)> {
        self.terms.iter().filter(|(subject, _)| subject.starts_with(TASK))
    }

    pub fn digest(&self) -> Digest {
        digest(&self.terms)
    }

    /// The lines that say what the sandbox may reach.
    pub fn access(&self) -> &[String] {
        &self.terms[ACCESS]
    }

    /// The agent's command line, as a JSON list. Panics for a batch that runs no target, which has none.
    pub fn command(&self) -> &str {
        &self.terms[COMMAND][0]
    }

    /// How this approval differs from `earlier`. A change of the agent's command counts only if `runs_agent`.
    pub fn changes(&self, earlier: &Terms, runs_agent: bool) -> Vec<Change> {
        let gone = earlier.keys().filter(|subject| !self.terms.contains_key(*subject));
        let subjects =
            self.terms.keys().chain(gone).filter(|subject| runs_agent || *subject != COMMAND);
        let change = |subject: &String| {
            let [old, new] = [earlier, &self.terms]
                .map(|terms| terms.get(subject).map_or(&[][..], Vec::as_slice));
            let only = |one: &[String], other: &[String]| {
                let other = std::collections::HashSet::<_>::from_iter(other);
                one.iter().filter(|line| !other.contains(line)).cloned().collect()
            };
            (old != new).then(|| Change {
                subject: subject.clone(),
                removed: only(old, new),
                added: only(new, old),
            })
        };
        subjects.filter_map(change).collect()
    }
}

/// Adds a JSON value to `terms`. Each field becomes a subject, and each item of a list a line, so that a change can be
/// named exactly.
fn add(terms: &mut Terms, subject: &str, value: &Value) {
    let lines = match value {
        Value::Object(fields) => {
            return fields
                .iter()
                .for_each(|(key, field)| add(terms, &format!("{subject}.{key}"), field));
        }
        Value::Array(items) => items.iter().map(json::plain).collect(),
        other => vec![json::plain(other)],
    };
    terms.entry(subject.into()).or_default().extend(lines);
}
