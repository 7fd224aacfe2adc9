//! Lists the sandboxes of all the runtimes that may hold one.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use brig_base::{Context, Failure, Notice, Result};
use brig_config::profile::{Catalog, Profile};
use brig_state::go_records;
use brig_state::record::{self, Record};
use brig_state::runs::Run;

use crate::runtimes::RuntimeSelection;

/// One sandbox of an [`Inventory`].
pub struct Entry {
    pub sandbox: String,
    /// The runtime's own word for the sandbox's state, or `unknown` if it could not be asked.
    pub state: String,
    /// The sandbox's record, if it has one that can be read.
    pub record: Option<Record>,
    /// The commands that run in the sandbox, the oldest first.
    pub running: Vec<Run>,
    /// The sandbox's runtime. `None` if the agent's `runtimeBin` names no program.
    pub selection: Option<Rc<RuntimeSelection>>,
}

/// The sandboxes on this machine, from both brig's records and the runtimes' own lists.
#[derive(Default)]
pub struct Inventory {
    /// The sandboxes that exist, or whose runtime could not be asked, sorted by name.
    pub entries: Vec<Entry>,
    /// The sandboxes that have a record, but that their runtime does not hold.
    pub missing: Vec<Entry>,
    /// The failures of the runtimes that could not be asked.
    pub failures: Vec<Failure>,
    /// Each runtime that answered.
    pub answered: Vec<Rc<RuntimeSelection>>,
    asked: HashMap<(String, Option<String>), Rc<Listing>>,
}

struct Listing {
    selection: Option<Rc<RuntimeSelection>>,
    states: Option<BTreeMap<String, String>>,
}

impl Inventory {
    /// Lists the sandboxes, and changes nothing.
    pub fn take(context: &Context, catalog: &Catalog) -> Result<Inventory> {
        RuntimeSelection::make(context, None, None)?;
        let mut inventory = Inventory::default();
        let mut claimed = Vec::new();
        let own_program = |agent: &str| {
            catalog
                .directory
                .get(agent)
                .map(|file| &file.value)
                .filter(|profile| profile.runtime_bin.is_some())
        };
        for sandbox in record::sandboxes(context)? {
            let record = Record::load(context, &sandbox).unwrap_or_else(|failure| {
                context.warn(Notice::new(failure.notice.text));
                None
            });
            let listing = inventory.ask(
                context,
                record.as_ref().and_then(|record| own_program(&record.agent)),
                record.as_ref(),
            );
            let has_booted = record.as_ref().is_none_or(|record| !record.runtime.is_empty());
            let state = match &listing.states {
                Some(states) => states.get(&sandbox).cloned(),
                None => has_booted.then(|| "unknown".into()),
            };
            claimed.extend((has_booted || state.is_some()).then(|| sandbox.clone()));
            let list =
                if state.is_some() { &mut inventory.entries } else { &mut inventory.missing };
            list.push(Entry {
                running: running(context, &sandbox),
                sandbox,
                state: state.unwrap_or_default(),
                record,
                selection: listing.selection.clone(),
            });
        }
        let with_programs =
            catalog.directory.files.iter().filter_map(|file| own_program(&file.value.name));
        for profile in [None].into_iter().chain(with_programs.map(Some)) {
            if profile.is_some() && RuntimeSelection::make(context, profile, None).is_err() {
                continue;
            }
            let listing = inventory.ask(context, profile, None);
            for (sandbox, state) in listing.states.iter().flatten() {
                if !claimed.contains(sandbox) {
                    claimed.push(sandbox.clone());
                    let record = go_records::record_of(context, sandbox, &catalog.names());
                    inventory.entries.push(Entry {
                        running: Vec::new(),
                        sandbox: sandbox.clone(),
                        state: state.clone(),
                        record,
                        selection: listing.selection.clone(),
                    });
                }
            }
        }
        inventory.entries.sort_by(|one, other| one.sandbox.cmp(&other.sandbox));
        Ok(inventory)
    }

    /// Lists one runtime's sandboxes. Each program is asked once.
    fn ask(
        &mut self,
        context: &Context,
        profile: Option<&Profile>,
        record: Option<&Record>,
    ) -> Rc<Listing> {
        let kind = record.map(|record| record.runtime.clone()).unwrap_or_default();
        let key = (kind, profile.and_then(|profile| profile.runtime_bin.clone()));
        if let Some(known) = self.asked.get(&key) {
            return Rc::clone(known);
        }
        let selection = RuntimeSelection::make(context, profile, record).map(Rc::new);
        let info = selection
            .as_ref()
            .map(|selection| selection.info())
            .ok()
            .filter(|info| info.kind.is_some());
        let same = self.asked.values().find(|known| {
            info.is_some() && known.selection.as_ref().map(|selection| selection.info()) == info
        });
        let listing = same.cloned().unwrap_or_else(|| {
            let states = selection.clone().and_then(|selection| selection.runtime()?.list());
            // Having no runtime is a fault only where there is a sandbox to ask about.
            let matters = |failure: &Failure| {
                (info.is_some() || record.is_some()) && !self.failures.contains(failure)
            };
            self.failures.extend(states.clone().err().filter(matters));
            self.answered.extend(selection.clone().ok().filter(|_| states.is_ok()));
            Rc::new(Listing {
                selection: selection.ok(),
                states: states.ok().map(BTreeMap::from_iter),
            })
        });
        self.asked.insert(key, Rc::clone(&listing));
        listing
    }
}

fn running(context: &Context, sandbox: &str) -> Vec<Run> {
    let runs = Run::all(context, sandbox).map_err(|failure| context.warn(failure.notice));
    runs.into_iter().flatten().filter(|run| run.is_alive).collect()
}
