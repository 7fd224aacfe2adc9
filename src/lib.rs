//! The `brig` command: parses the line, calls `brig-sandbox` for its verb, prints the outcome, and
//! turns it into an exit code.
//!
//! It trusts the user's arguments, and makes all text printable. It is a library only so that it
//! can be fuzzed, and is internal, as the other crates are.

mod attach;
mod completion;
mod console;
mod daemon;
mod dispatch;
mod editor;
mod envelope;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod grammar;
mod request;
mod target;
mod verbs;

use std::ffi::OsString;
use std::process::ExitCode;

use brig_base::{Failure, Result};
use brig_config::profile::Catalog;

use crate::grammar::Line;

/// Runs the `brig` command, or the helper process that its first argument names.
pub fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().skip(1).collect();
    if let Some(code) = words.first().and_then(|role| brig_sandbox::run_helper(role.to_str()?)) {
        return code;
    }
    let mut line = Line::default();
    ExitCode::from(run(&words, &mut line).unwrap_or_else(|failure| {
        tracing::debug!(kind = ?failure.kind, cause = ?std::error::Error::source(&failure), "failed");
        console::error(&failure.notice);
        verbs::run::report_refusal(&line, &failure);
        failure.kind as u8
    }))
}

fn run(words: &[OsString], line: &mut Line) -> Result<u8> {
    brig_base::logging::start_for_command()
        .unwrap_or_else(|failure| console::warn(&failure.notice));
    let context = || brig_state::process_context(Box::new(|notice| console::warn(&notice)));
    if words.first().is_some_and(|word| word == completion::VERB) {
        return completion::answer(&context()?, &words[1..]);
    } else if words.first().is_some_and(|word| word == daemon::ROLE) {
        return daemon::run(&context()?, &words[1..]);
    } else if words.first().is_some_and(|word| word == brig_batch::cluster::ROLE) {
        return verbs::batch::pod::run(&context()?, &words[1..]);
    }
    let is_agent =
        |word: &str| context().is_ok_and(|context| Catalog::load_quietly(&context).has(word));
    let parsed = match Line::of_agent(words, &is_agent) {
        Some((of_agent, parsed)) => {
            *line = of_agent;
            parsed
        }
        None => line.read(words),
    };
    console::set_quiet(line.is_quiet());
    console::set_verbose(line.has(&grammar::flags::VERBOSE));
    line.notices.iter().for_each(console::warn);
    let with_hint = |line: &Line, failure: Failure| match context() {
        Ok(context) => target::with_hint(&context, line, failure),
        Err(_) => failure,
    };
    parsed.map_err(|failure| with_hint(line, failure))?;
    match line.verb {
        Some(verb) if !line.wants_help => {
            let _step = tracing::debug_span!("brig", verb = verb.name).entered();
            let context = context()?;
            brig_sandbox::housekeeping::finish_interrupted(&context);
            target::fill_in_ref(&context, line)?;
            dispatch::handler(verb)(&context, line).map_err(|failure| with_hint(line, failure))
        }
        _ => console::print(grammar::help::text(&line.topic)?).map(|()| 0),
    }
}
