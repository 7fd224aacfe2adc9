//! `brig ls`.

use std::path::PathBuf;

use brig_base::json::is_default;
use brig_base::{Context, Failure, Result};
use brig_config::profile::Catalog;
use brig_plan::plan::RuntimeInfo;
use brig_state::record::Record;
use serde::Serialize;

use crate::console;
use crate::grammar::{Line, flags};
use crate::inventory::{Entry, Inventory};
use crate::runtimes::Choice;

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
}

impl Listed {
    pub fn all(inventory: &Inventory<'_>, catalog: &Catalog) -> Vec<Listed> {
        let agents = catalog.names();
        let listed = |Entry { sandbox, state, record, .. }: &Entry<'_>| {
            let reference = record
                .as_ref()
                .map(Record::reference)
                .filter(|r| agents.contains(&r.agent.as_str()));
            Listed {
                reference: reference.as_ref().map(ToString::to_string),
                agent: reference.as_ref().map(|reference| reference.agent.clone()),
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
    let runtime = Choice::make(context, None, None)?.info();
    let catalog = Catalog::load(context);
    let inventory = Inventory::take(context, &catalog)?;
    inventory.missing.iter().for_each(|entry| super::rm::forget_if_lost(context, entry));
    let sandboxes = Listed::all(&inventory, &catalog);
    if line.has(&flags::JSON) {
        console::print_report("SandboxList", SandboxList { runtime, sandboxes })?;
    } else if line.has(&flags::REFS_ONLY) {
        sandboxes.iter().flat_map(|listed| &listed.reference).try_for_each(console::print)?;
    } else {
        let mut rows = vec![["REF", "SANDBOX", "STATE", "WORKSPACE"].map(String::from).to_vec()];
        rows.extend(sandboxes.iter().map(|listed| {
            let home =
                listed.workspace.as_ref().map_or("-".into(), |home| home.display().to_string());
            [listed.cells(), vec![home]].concat()
        }));
        let none = if sandboxes.is_empty() && inventory.failures.is_empty() {
            "(none -- `brig run claude <project>` starts one)"
        } else {
            ""
        };
        console::print(console::table(&rows, " ", &[0, 0, 10]) + none)?;
    }
    Ok(report(&inventory.failures))
}

/// Prints each, and returns the exit code.
pub fn report(failures: &[Failure]) -> u8 {
    failures.iter().for_each(|failure| console::error(&failure.notice));
    failures.first().map_or(0, |failure| failure.kind as u8)
}
