//! The `brig` command: reads the line, runs its verb, and turns the outcome into an exit code.
//!
//! It is a library only so that it can be fuzzed. It is internal, as the other crates are.
#![forbid(unsafe_code)]

mod completion;
mod console;
mod daemon;
mod editor;
mod envelope;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod git_watch;
mod grammar;
mod inventory;
mod launch;
#[cfg_attr(not(target_os = "linux"), path = "pending_elsewhere.rs")]
mod pending;
mod runtimes;
mod target;
mod verbs;

use std::ffi::OsString;
use std::process::ExitCode;

use brig_base::Result;

use crate::grammar::Line;

pub fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().skip(1).collect();
    #[cfg(target_os = "linux")]
    if let Some(code) = words.first().and_then(|role| role.to_str()).and_then(|role| {
        [brig_builtin::run_helper, brig_firewall::run_helper, brig_image::run_helper]
            .iter()
            .find_map(|run| run(role))
    }) {
        return code;
    }
    let mut line = Line::default();
    ExitCode::from(run(&words, &mut line).unwrap_or_else(|failure| {
        console::error(&failure.notice);
        verbs::run::report_refusal(&line, &failure);
        failure.kind as u8
    }))
}

fn run(words: &[OsString], line: &mut Line) -> Result<u8> {
    let context = || brig_state::process_context(Box::new(|notice| console::warn(&notice)));
    if words.first().is_some_and(|word| word == completion::VERB) {
        return completion::answer(&context()?, &words[1..]);
    } else if words.first().is_some_and(|word| word == daemon::ROLE) {
        return daemon::run(&context()?, &words[1..]);
    }
    let parsed = line.read(words);
    console::set_quiet(line.is_quiet());
    console::set_verbose(line.has(&grammar::flags::VERBOSE));
    line.notices.iter().for_each(console::warn);
    parsed?;
    match line.verb {
        Some(verb) if !line.wants_help => (verb.run)(&context()?, line),
        _ => console::print(grammar::help::text(&line.topic)?).map(|()| 0),
    }
}
