//! `brig ls`.

use std::path::PathBuf;

use brig_plan::json::is_default;
use brig_plan::plan::RuntimeInfo;
use brig_plan::profile::Catalog;
use brig_plan::record::{self, Record};
use brig_plan::{Context, Notice, Result};
use brig_runtime::State;
use serde::Serialize;

use crate::console;
use crate::grammar::{Line, flags};
use crate::runtimes::Choice;

#[derive(Serialize)]
pub struct Listed {
    #[serde(rename = "ref", skip_serializing_if = "is_default")]
    pub reference: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub agent: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    label: Option<String>,
    pub sandbox: String,
    state: &'static str,
    #[serde(skip_serializing_if = "is_default")]
    workspace: Option<PathBuf>,
    #[serde(skip)]
    pub record: Option<Record>,
}

impl Listed {
    pub fn cells(&self) -> Vec<String> {
        vec![self.reference.clone().unwrap_or("-".into()), self.sandbox.clone(), self.state.into()]
    }
}

pub fn run(context: &Context, line: &Line) -> Result<u8> {
    #[derive(Serialize)]
    struct SandboxList {
        runtime: RuntimeInfo,
        sandboxes: Vec<Listed>,
    }

    let runtime = Choice::make(context, None, None)?.info();
    let sandboxes = list(context, &Catalog::load(context))?;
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
        let none = if sandboxes.is_empty() {
            "(none -- `brig run claude <project>` starts one)"
        } else {
            ""
        };
        console::print(console::table(&rows, " ", &[0, 0, 10]) + none)?;
    }
    Ok(0)
}

/// Sorted by sandbox. Changes nothing.
pub fn list(context: &Context, catalog: &Catalog) -> Result<Vec<Listed>> {
    let (agents, mut sandboxes) = (catalog.names(), Vec::new());
    // Finding a runtime searches PATH, so it is done once for each kind.
    let mut choices = std::collections::HashMap::new();
    for sandbox in record::sandboxes(context)? {
        let record = Record::load(context, &sandbox).unwrap_or_else(|failure| {
            context.warn(Notice::new(failure.notice.text));
            None
        });
        let kind = record.as_ref().map(|record| record.runtime.clone());
        if !choices.contains_key(&kind) {
            choices.insert(kind.clone(), Choice::make(context, None, record.as_ref())?);
        }
        let state = match choices[&kind].runtime().and_then(|runtime| runtime.state(&sandbox)) {
            Ok(State::Absent) => continue,
            Ok(state) => state.word(),
            Err(_) => "unknown",
        };
        let reference =
            record.as_ref().map(Record::reference).filter(|r| agents.contains(&r.agent.as_str()));
        sandboxes.push(Listed {
            reference: reference.as_ref().map(ToString::to_string),
            agent: reference.as_ref().map(|reference| reference.agent.clone()),
            label: reference.and_then(|reference| reference.label),
            sandbox,
            state,
            workspace: record.as_ref().map(|record| record.home.clone()),
            record,
        });
    }
    Ok(sandboxes)
}
