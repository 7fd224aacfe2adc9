//! What brig adds to the agent's and the tools' settings: where it runs, what to leave untried, and the user's provider
//! and registries.

use std::collections::BTreeMap;
use std::path::Path;

use brig_accounts::{Accounts, GuestFile};
use brig_base::Context;
use brig_config::profile::AgentSettings;
use brig_home::Content;
use brig_plan::Plan;
use brig_plan::git_scope::TOKEN;
use serde_json::Value;

/// The settings of its own that the plan's agent is given.
pub fn agent_settings(plan: &Plan) -> impl Iterator<Item = &AgentSettings> {
    let profile = &plan.profile;
    let has_no_connectors = plan.can_protect && !plan.settings.connectors;
    let all =
        [(plan.asks(), &profile.when_asking), (has_no_connectors, &profile.without_connectors)];
    all.into_iter().filter_map(|(is_due, settings)| is_due.then_some(settings))
}

/// Adds to the files that go into the guest home.
pub fn add(plan: &Plan, files: &mut BTreeMap<String, Content>) {
    let gets_settings = is_managed(plan) || plan.record.ephemeral && plan.login.is_some();
    for (path, added) in agent_settings(plan).flat_map(|own| &own.files).filter(|_| gets_settings) {
        if let Content::Settings(users) =
            files.entry(path.clone()).or_insert(Content::Settings(Value::Null))
        {
            put_below(users, added);
        }
    }
    plan.accounts().into_iter().for_each(|accounts| add_accounts(accounts, files));
}

/// Adds the files that point the guest at the user's provider or registries.
pub fn add_accounts(accounts: &Accounts, files: &mut BTreeMap<String, Content>) {
    for (path, file) in &accounts.files {
        let content = match (file, files.remove(path)) {
            (GuestFile::Text(text), _) => {
                Content::File { bytes: text.clone().into(), is_executable: false }
            }
            (GuestFile::Settings(keys), users) => {
                let mut keys = keys.clone();
                if let Some(Content::Settings(users)) = users {
                    put_below(&mut keys, &users);
                }
                Content::Settings(keys)
            }
        };
        files.insert(path.clone(), content);
    }
}

/// Whether brig may add to the guest home's files. Those of a home that the user has named are the user's.
fn is_managed(plan: &Plan) -> bool {
    plan.asks() || plan.host_config.is_some()
}

/// Puts brig's lines into the file of instructions that the agent reads, and takes them out of the others. `files` are
/// those that `home` has been given.
pub fn instruct(context: &Context, plan: &Plan, home: &Path, files: &BTreeMap<String, Content>) {
    let listed = &plan.profile.instructions;
    let read = listed.iter().rfind(|path| files.contains_key(*path)).or(listed.first());
    for path in listed {
        let is_due = Some(path) == read && is_managed(plan) && plan.can_protect;
        let lines = is_due.then(|| instructions(plan));
        // A failure only warns, or the guest could block every later run.
        brig_home::set_instructions(home, path, lines.as_deref())
            .unwrap_or_else(|failure| context.warn(failure.notice));
    }
}

/// Gives `users` each key of `added` that it lacks.
fn put_below(users: &mut Value, added: &Value) {
    match (users, added) {
        (Value::Object(users), Value::Object(added)) => added
            .iter()
            .for_each(|(key, value)| put_below(users.entry(key).or_insert(Value::Null), value)),
        (users @ Value::Null, _) => *users = added.clone(),
        _ => {}
    }
}

/// The lines that tell the agent what is held back, and how the user opens it.
fn instructions(plan: &Plan) -> String {
    let reference = plan.record.reference();
    let allow = format!("`brig network allow {reference} <host>`");
    let refusal = "A refusal is a 403 from brig, a TLS \"access denied\" alert or a reset. It is no outage, so do not retry or \
                   look for a way round.";
    let network = match (plan.asks(), plan.may_go_beyond_policy()) {
        (true, _) => format!(
            "Your provider and the user's package servers are open. A connection to any other host waits while the user is \
             asked, or is refused if they are away. {refusal} Name the host to the user, who opens it with {allow}."
        ),
        (false, true) => format!(
            "The internet is open, but not the user's local network. {refusal} The user opens a host with {allow}."
        ),
        (false, false) => format!(
            "The user has closed the network, or all of it that their policy does not list. A name that does not resolve is \
             no outage: tell the user, who sees it with `brig network log {reference}`."
        ),
    };
    let token = (!plan.git_scope.is_empty()).then(|| {
        format!(
            "{TOKEN} can fetch, push new branches, read, comment and open pull requests at {}. Anything else needs the \
             user's yes, and brig's refusal says how they give it.",
            plan.git_scope.join(", ")
        )
    });
    let files = match (plan.settings.review, plan.protects_files()) {
        (true, _) => Some("Your edits reach the user's copy"),
        (false, true) => Some(
            "Your changes to hooks, git's settings and editors' settings reach the user's copy",
        ),
        _ => None,
    };
    let files = files.map(|start| format!("{start} only by `brig apply {reference}`."));
    let lines = String::from_iter(
        [network].into_iter().chain(token).chain(files).map(|line| format!("- {line}\n")),
    );
    format!(
        "# You are in brig\n\nbrig is a sandbox that sees only this project. The user runs its commands outside it.\n\n{lines}"
    )
}
