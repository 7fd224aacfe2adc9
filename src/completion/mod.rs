//! Shell completion. The scripts only ask `brig __complete`, so they never go out of date.

use std::ffi::OsString;

use brig_base::{Context, Failure, Result};
use brig_config::document::DocumentDirectory;
use brig_config::policy::{ATTACHMENTS, Policy};
use brig_config::profile::{ALIASES, Catalog};
use brig_config::settings::{self, Place};
use brig_state::go_records;
use brig_state::record::{self, Record};

use crate::grammar::{Flag, Line, Offer, Verb, flags, table};
use crate::{console, target};

/// The hidden verb that the completion scripts call.
pub const VERB: &str = "__complete";

/// `brig completion`: prints the completion script for a shell.
pub fn script(_: &Context, line: &Line) -> Result<u8> {
    let script = match line.operand(0) {
        "bash" => include_str!("brig.bash"),
        "zsh" => include_str!("brig.zsh"),
        "fish" => include_str!("brig.fish"),
        other => {
            return Err(Failure::usage(format!(
                "no completion for {other:?}; choose bash, zsh or fish"
            )));
        }
    };
    console::write(script.as_bytes()).map(|_| 0)
}

enum Reply {
    Names(Vec<String>),
    Directories,
    Files,
}

/// `brig __complete`: prints the candidates for the word that is being typed. `words` are `--`, the words so far,
/// and that word.
pub fn answer(context: &Context, words: &[OsString]) -> Result<u8> {
    let words = words.strip_prefix(&["--".into()]).unwrap_or(words);
    let (current, before) = words
        .split_last()
        .map_or((String::new(), words), |(last, before)| (last.to_string_lossy().into(), before));
    let before = before.strip_prefix(&["brig".into()]).unwrap_or(before);
    let reply = match complete(context, before, &current) {
        Reply::Directories => ":dirs".to_owned(),
        Reply::Files => ":files".to_owned(),
        Reply::Names(mut names) => {
            names.retain(|name| name.starts_with(&current));
            names.sort();
            names.dedup();
            if names.is_empty() {
                ":none".to_owned()
            } else {
                format!(":names\n{}", names.join("\n"))
            }
        }
    };
    console::print(reply).map(|()| 0)
}

fn complete(context: &Context, before: &[OsString], current: &str) -> Reply {
    let catalog = Catalog::load_quietly(context);
    if Line::of_agent(before, &|word| catalog.has(word)).is_some() {
        // The words after an agent's name are its own.
        return Reply::Files;
    }
    let mut line = Line::default();
    let read = line.read(before);
    let last = before.last().and_then(|word| word.to_str()).unwrap_or_default();
    let wants_flag = current.starts_with('-');
    let Some(verb) = line.verb.filter(|_| {
        table::noun(last).is_none() || !line.operands.is_empty() || line.unfinished.is_some()
    }) else {
        return match table::noun(last) {
            Some(noun) => names(table::subverbs(noun.name)),
            None if read.is_err() => names([]),
            None if wants_flag => {
                names(flags::GLOBAL.iter().flat_map(|flag| flag.listed_spellings()))
            }
            None => {
                let agents = catalog.names().into_iter().chain(ALIASES.map(|(alias, _)| alias));
                Reply::Names(
                    table::commands().into_iter().chain(agents).map(String::from).collect(),
                )
            }
        };
    };
    let removes_all = line.has(&flags::ALL) && verb.run_line;
    let offer = match line.unfinished {
        _ if line.is_retired || !line.tail.is_empty() || line.flags_ended => Offer::Nothing,
        Some(flag) if flag.offer == Offer::Targets => {
            let targets =
                target::brigfile(context, &line).map(|file| file.targets.keys().cloned().collect());
            return Reply::Names(targets.unwrap_or_default());
        }
        Some(flag) => flag.offer,
        None if removes_all => {
            return names(
                [&flags::DRY_RUN, &flags::YES].into_iter().flat_map(Flag::listed_spellings),
            );
        }
        None if wants_flag => return flag_names(verb, &line, current),
        None if verb.name == last && !table::subverbs(last).is_empty() => {
            return names(table::subverbs(last));
        }
        None if verb.name == "help" => {
            return names(
                line.operands.first().map_or_else(table::commands, |noun| table::subverbs(noun)),
            );
        }
        None if verb.has_tail && line.names_target() => Offer::Nothing,
        None => verb
            .operand(line.operands.len() + usize::from(line.names_target()))
            .map_or(Offer::Nothing, |operand| operand.offer),
    };
    candidates(context, offer)
}

fn flag_names(verb: &Verb, line: &Line, current: &str) -> Reply {
    if let Some((name, _)) = current.split_once('=') {
        return match verb.flag(name).map(|flag| flag.offer) {
            Some(Offer::Words(words)) => {
                Reply::Names(words.iter().map(|word| format!("{name}={word}")).collect())
            }
            _ => names([]),
        };
    }
    let is_listing = matches!(verb.name, "ls" | "agent ls" | "secret ls");
    let offered = verb.all_flags().filter(|flag| match **flag {
        flags::JSON => !is_listing,
        flags::YES if verb.run_line => false,
        flags::ALL if verb.run_line => line.operands.is_empty(),
        _ => !flag.before_ref || line.operands.is_empty(),
    });
    names(offered.flat_map(Flag::listed_spellings))
}

fn candidates(context: &Context, offer: Offer) -> Reply {
    let agents = || {
        let catalog = Catalog::load_quietly(context);
        catalog
            .names()
            .into_iter()
            .chain(ALIASES.map(|(alias, _)| alias))
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let sessions = || {
        let sandboxes = record::sandboxes(context).unwrap_or_default();
        let records =
            sandboxes.iter().filter_map(|sandbox| Record::load(context, sandbox).ok().flatten());
        records
            .map(|record| record.reference().to_string())
            .chain(go_records::refs(context))
            .collect::<Vec<_>>()
    };
    Reply::Names(match offer {
        Offer::Directories => return Reply::Directories,
        Offer::Files => return Reply::Files,
        Offer::Words(words) => return names(words.iter().copied()),
        Offer::Nothing | Offer::Targets => Vec::new(),
        Offer::Batches => brig_batch::Batch::names(context).unwrap_or_default(),
        Offer::ConfigKeys => {
            let in_config =
                settings::ALL.iter().filter(|setting| setting.is_allowed_in(Place::Config));
            return names(in_config.map(|setting| setting.key()));
        }
        Offer::Agents => agents(),
        Offer::Sessions => sessions(),
        Offer::AgentsAndSessions => [agents(), sessions()].concat(),
        Offer::AgentFiles => Catalog::load_quietly(context)
            .directory
            .files
            .into_iter()
            .map(|file| file.value.name)
            .collect(),
        Offer::Policies => {
            let directory = DocumentDirectory::<Policy>::load(&context.dirs.policies, ATTACHMENTS);
            directory.files.into_iter().map(|file| file.value.name).collect()
        }
    })
}

fn names(words: impl IntoIterator<Item = &'static str>) -> Reply {
    Reply::Names(words.into_iter().map(str::to_owned).collect())
}
