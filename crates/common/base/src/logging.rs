//! Sends brig's `tracing` events to stderr, one printable line each.
//!
//! No event may hold a secret's value. So none holds a variable's value, a command's arguments, or a name or text that
//! a running guest chose. Only the events of brig's own crates are logged, since a library may log what it sends.

use std::io::{self, Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::layer::SubscriberExt;

use crate::{Failure, Result, ResultExt, text};

/// The variable that sets the level of the log.
pub const VARIABLE: &str = "BRIG_LOG";

/// Starts logging at the level that `BRIG_LOG` names. If that is unset, nothing is logged.
pub fn start_for_command() -> Result<()> {
    level()?.map_or(Ok(()), start)
}

/// Starts logging in a process whose stderr is a sandbox's log. It logs panics, and events at `info` level or at a more
/// detailed one that `BRIG_LOG` names.
pub fn start_for_helper() -> Result<()> {
    std::panic::set_hook(Box::new(|panic| {
        // Only a literal message is logged, since a formatted one may quote a secret.
        let message = panic.payload().downcast_ref::<&str>().unwrap_or(&"the message is withheld");
        tracing::error!(
            "panic at {}: {message}",
            panic.location().map(ToString::to_string).unwrap_or_default()
        );
    }));
    start(level().ok().flatten().unwrap_or(LevelFilter::INFO).max(LevelFilter::INFO))
}

fn level() -> Result<Option<LevelFilter>> {
    let named = std::env::var(VARIABLE).ok().filter(|name| !name.trim().is_empty());
    let parse = |name: String| {
        name.trim().parse().map_err(|_| {
            Failure::general(format!(
                "{VARIABLE}: {name:?} is not one of off, error, warn, info, debug"
            ))
        })
    };
    named.map(parse).transpose()
}

fn start(level: LevelFilter) -> Result<()> {
    let lines = tracing_subscriber::fmt::layer()
        .with_span_events(FmtSpan::CLOSE)
        .with_writer(|| Printable(io::stderr()));
    let subscriber =
        tracing_subscriber::registry().with(Targets::new().with_target("brig", level)).with(lines);
    tracing::subscriber::set_global_default(subscriber).or_cannot("start the log")
}

/// Makes each write, which is a whole event, one printable line.
struct Printable<W>(W);

impl<W: Write> Write for Printable<W> {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = text::printable(String::from_utf8_lossy(event).trim_end()).replace('\n', " ");
        self.0.write_all((line + "\n").as_bytes()).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hook and the log are the whole process's, so the test runs itself again to panic.
    #[test]
    fn a_panic_is_logged_with_its_place_and_without_its_data() {
        if let Ok(value) = std::env::var("PANIC_WITH") {
            start_for_helper().unwrap();
            panic!("cannot parse {value}");
        }
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let output = again.arg("a_panic_is_logged").env("PANIC_WITH", "hunter2").output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(log.contains(concat!("panic at ", file!())) && !log.contains("hunter2"), "{log}");
    }

    #[test]
    fn an_event_cannot_forge_a_line_or_move_the_cursor() {
        let mut log = Printable(Vec::new());
        log.write_all(b"WARN a\x1b[2Jb\nERROR forged\n").unwrap();
        assert_eq!(log.0, b"WARN ab ERROR forged\n");
    }
}
