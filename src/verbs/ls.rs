//! `brig ls`.

use std::path::PathBuf;

use brig_base::json::is_default;
use brig_base::text::counted;
use brig_base::{Context, Notice, Result};
use brig_config::profile::Catalog;
use brig_egress::Question;
use brig_plan::plan::RuntimeInfo;
use brig_sandbox::inventory::{Entry, Inventory};
use brig_sandbox::protected::Pending;
use brig_sandbox::{RuntimeSelection, network};
use brig_state::record::Record;
use serde::Serialize;

use super::runs::Summary;
use crate::console;
use crate::grammar::{Line, flags};

/// A sandbox, as `brig ls` shows it.
#[derive(Serialize)]
pub struct Listed {
    #[serde(rename = "ref", skip_serializing_if = "is_default")]
    reference: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    agent: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    label: Option<String>,
    sandbox: String,
    state: String,
    #[serde(skip_serializing_if = "is_default")]
    workspace: Option<PathBuf>,
    #[serde(skip_serializing_if = "is_default")]
    project: Option<PathBuf>,
    #[serde(rename = "projectGone", skip_serializing_if = "is_default")]
    is_project_gone: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    running: Vec<Summary>,
    #[serde(skip_serializing_if = "is_default")]
    target: Option<String>,
    #[serde(rename = "targetSession", skip_serializing_if = "is_default")]
    target_session: Option<String>,
    /// How many changes of protected files wait for `apply`.
    #[serde(rename = "protectedPending", skip_serializing_if = "is_default")]
    pub protected_pending: usize,
    /// What the sandbox has asked for, and nobody has answered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    questions: Vec<Question>,
}

impl Listed {
    /// Describes each entry of the inventory, in the same order.
    pub fn all(context: &Context, inventory: &Inventory, catalog: &Catalog) -> Vec<Listed> {
        let agents = catalog.names();
        let listed = |Entry { sandbox, state, record, running, .. }: &Entry| {
            let target = record.as_ref().and_then(|record| record.target.as_ref());
            let known = record
                .as_ref()
                .filter(|record| target.is_some() || agents.contains(&&*record.agent));
            let reference = known.map(Record::reference);
            let project = record
                .as_ref()
                .and_then(|record| record.project.clone().or(record.project_root.clone()));
            Listed {
                is_project_gone: project.as_ref().zip(record.as_ref()).is_some_and(
                    |(project, record)| {
                        !project.is_dir()
                            || record.project_root.is_some() && !record.is_of(context, project)
                    },
                ),
                project,
                protected_pending: Pending::or_warn(context, sandbox)
                    .map_or(0, |pending| pending.changes.files.len()),
                questions: network::open_questions(context, sandbox),
                running: running.iter().map(Summary::of).collect(),
                reference: reference.as_ref().map(ToString::to_string),
                agent: known.map(|record| record.agent.clone()),
                target: target.map(|target| target.name.clone()),
                target_session: target.and_then(|target| target.session.clone()),
                label: reference.and_then(|reference| reference.label),
                sandbox: sandbox.clone(),
                state: state.clone(),
                workspace: record
                    .as_ref()
                    .map(|record| record.home.clone())
                    .filter(|home| home.is_absolute()),
            }
        };
        inventory.entries.iter().map(listed).collect()
    }

    /// The first three cells of the sandbox's row: its ref, its name and its state.
    pub fn cells(&self) -> Vec<String> {
        vec![self.reference.clone().unwrap_or("-".into()), self.sandbox.clone(), self.state.clone()]
    }
}

pub fn run(context: &Context, line: &Line) -> Result<u8> {
    #[derive(Serialize)]
    struct SandboxList {
        runtime: RuntimeInfo,
        sandboxes: Vec<Listed>,
    }

    console::set_quiet(line.has(&flags::REFS_ONLY));
    let runtime = RuntimeSelection::make(context, None, None)?.info();
    let catalog = Catalog::load(context);
    brig_sandbox::projects::follow_renames(context)
        .unwrap_or_else(|failure| context.warn(failure.notice));
    brig_sandbox::housekeeping::sweep(context);
    let inventory = Inventory::take(context, &catalog)?;
    inventory.forget_missing(context);
    let sandboxes = Listed::all(context, &inventory, &catalog);
    if line.has(&flags::JSON) {
        console::print_report("SandboxList", SandboxList { runtime, sandboxes })?;
    } else if line.has(&flags::REFS_ONLY) {
        sandboxes.iter().flat_map(|listed| &listed.reference).try_for_each(console::print)?;
    } else {
        let mut rows = vec![
            ["REF", "SANDBOX", "STATE", "WORKSPACE", "PROJECT", "RUNNING", "TARGET"]
                .map(String::from)
                .to_vec(),
        ];
        rows.extend(sandboxes.iter().map(|listed| {
            let home =
                listed.workspace.as_ref().map_or("-".into(), |home| home.display().to_string());
            let mark = if listed.is_project_gone { " (gone)" } else { "" };
            let project = listed
                .project
                .as_ref()
                .map_or("-".into(), |project| format!("{}{mark}", project.display()));
            let describe = |run: &Summary| {
                format!(
                    "{} {}{}",
                    run.command,
                    run.length(),
                    if run.alert { " (wants you)" } else { "" }
                )
            };
            let running = Vec::from_iter(listed.running.iter().map(describe)).join(", ");
            let session = String::from_iter(
                listed.target_session.iter().map(|name| format!(" (session {name})")),
            );
            let target =
                listed.target.as_ref().map_or("-".into(), |name| format!("{name}{session}"));
            [
                listed.cells(),
                vec![home, project, if running.is_empty() { "-".into() } else { running }, target],
            ]
            .concat()
        }));
        if sandboxes.iter().all(|listed| listed.target.is_none()) {
            rows.iter_mut().for_each(|row| row.truncate(6));
        }
        // A script written for the Go brig may take the rest of the line for the home's path. So the later columns
        // are shown only if there is a project session or a held command.
        if inventory
            .entries
            .iter()
            .flat_map(|entry| &entry.record)
            .all(|record| record.project_root.is_none())
            && sandboxes.iter().flat_map(|listed| &listed.running).all(|run| !run.held)
        {
            rows.iter_mut().for_each(|row| row.truncate(4));
        }
        let none = if sandboxes.is_empty() && inventory.failures.is_empty() {
            "(none -- `brig run claude <project>` starts one)"
        } else {
            ""
        };
        console::print(console::table(&rows, " ", &[0, 0, 10]) + none)?;
        for listed in sandboxes.iter().filter(|listed| listed.protected_pending > 0) {
            let reference = listed.reference.as_ref().unwrap_or(&listed.sandbox);
            let count = counted(listed.protected_pending, "protected file");
            context.warn(Notice::new(format!(
                "{reference} has {count} pending; `brig diff {reference}` shows them"
            )));
        }
        for listed in &sandboxes {
            let reference = listed.reference.as_ref().unwrap_or(&listed.sandbox);
            network::reminder(reference, &listed.questions)
                .into_iter()
                .for_each(|notice| context.warn(notice));
        }
    }
    Ok(console::errors(inventory.failures))
}
