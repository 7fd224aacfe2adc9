//! Everything that brig itself prints or asks.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use brig_base::json::{self, API_VERSION};
use brig_base::progress::Progress;
use brig_base::sync::locked;
use brig_base::{Failure, Notice, Result, ResultExt, text};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::grammar::{Line, flags};

/// How long a wait lasts before the spinner shows. For shorter ones it would only flicker.
const SPINNER_DELAY: Duration = Duration::from_millis(400);

static QUIET: AtomicBool = AtomicBool::new(false);
static VERBOSE: AtomicBool = AtomicBool::new(false);
static UNATTENDED: AtomicBool = AtomicBool::new(false);
static WARNED: Mutex<Vec<Notice>> = Mutex::new(Vec::new());
static SPINNER: Mutex<Option<ProgressBar>> = Mutex::new(None);

pub fn set_quiet(quiet: bool) {
    QUIET.store(quiet, Ordering::Relaxed);
}

pub fn set_verbose(verbose: bool) {
    VERBOSE.store(verbose, Ordering::Relaxed);
}

/// Turns off questions and progress for the rest of this process, even on a terminal.
pub fn set_unattended() {
    UNATTENDED.store(true, Ordering::Relaxed);
    set_quiet(true);
}

/// Writes to stdout, and returns whether anyone is still reading. A reader that has left is no
/// failure.
pub fn write(bytes: &[u8]) -> Result<bool> {
    stream(|stdout| stdout.write_all(bytes))
}

/// As [`write`], for output that is too large to hold.
pub fn stream(fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<bool> {
    let mut stdout = io::BufWriter::with_capacity(64 << 10, io::stdout().lock());
    match without_spinner(|| fill(&mut stdout).and_then(|()| stdout.flush())) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).or_cannot("write to stdout"),
    }
}

/// Prints lines of text. Paths, descriptions and logs may carry escapes, which are stripped.
pub fn print(lines: impl Display) -> Result<()> {
    let lines = text::printable(&lines.to_string());
    write(format!("{}\n", lines.trim_end_matches('\n')).as_bytes()).map(drop)
}

/// Prints a value as indented JSON, without the [`Report`] wrapper.
pub fn print_document(document: &impl Serialize) -> Result<()> {
    stream(|stdout| {
        json::write_indented(&mut *stdout, document).and_then(|()| stdout.write_all(b"\n"))
    })
    .map(drop)
}

/// The wrapper of a verb's `--json` output, which names the format's version and the kind of data.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report<T> {
    api_version: &'static str,
    kind: &'static str,
    data: T,
}

/// Wraps `data` as a [`Report`] of this `kind`.
pub fn report<T: Serialize>(kind: &'static str, data: T) -> Report<T> {
    Report { api_version: API_VERSION, kind, data }
}

/// Prints `data` as indented JSON, wrapped as a [`Report`] of this `kind`.
pub fn print_report(kind: &'static str, data: impl Serialize) -> Result<()> {
    print_document(&report(kind, data))
}

/// Prints text for a person. Under `--json` it goes to stderr, and only if a question may follow.
pub fn tell(line: &Line, text: impl Display) -> Result<()> {
    if !line.has(&flags::JSON) {
        return print(text);
    } else if !line.has(&flags::YES) {
        write_stderr(&format!("{text}\n"));
    }
    Ok(())
}

/// Ends a verb that has succeeded, with `text` or, under `--json`, with the report.
pub fn conclude(
    line: &Line,
    text: impl Display,
    kind: &'static str,
    data: impl Serialize,
) -> Result<u8> {
    if line.has(&flags::JSON) { print_report(kind, data) } else { print(text) }.map(|()| 0)
}

/// A time as the user's clock shows it.
pub fn local_time(time: jiff::Timestamp) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
}

/// Lays out rows as text, with `gap` between columns. Each column is as wide as its widest cell, or as its entry in
/// `at_least` if that is more.
pub fn table(rows: &[Vec<String>], gap: &str, at_least: &[usize]) -> String {
    let width = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.width());
        cells.chain(at_least.get(column).copied()).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let line = |row: &Vec<String>| {
        // `format!` panics at a width above 65,535, which a guest's path can have.
        let mut cells = row.clone();
        for (cell, width) in cells.iter_mut().zip(&widths).rev().skip(1) {
            cell.push_str(&" ".repeat(width - cell.width()));
        }
        format!("{}\n", cells.join(gap).trim_end())
    };
    rows.iter().map(line).collect()
}

/// Writes text to stderr, with no prefix.
pub fn write_stderr(lines: &str) {
    // There is nowhere to report that stderr cannot be written.
    let _ = without_spinner(|| io::stderr().write_all(text::printable(lines).as_bytes()));
}

fn without_spinner<T>(write: impl FnOnce() -> T) -> T {
    let spinner = locked(&SPINNER).clone();
    match spinner {
        Some(spinner) => spinner.suspend(write),
        None => write(),
    }
}

/// Prints each failure, and returns the exit code of the first.
pub fn errors(failures: Vec<Failure>) -> u8 {
    failures.iter().for_each(|failure| error(&failure.notice));
    failures.first().map_or(0, |failure| failure.kind as u8)
}

/// Prints a notice to stderr with the `brig:` prefix, even under `-q`.
pub fn error(notice: &Notice) {
    // When stderr goes to a log, each line needs the prefix to show that it is brig's.
    let continuation = if io::stderr().is_terminal() { "\n      " } else { "\nbrig: " };
    write_stderr(&format!("brig: {}\n", notice.to_string().replace('\n', continuation)));
}

/// Prints a warning, unless it has been shown already. Under `-q` only an essential one is printed.
pub fn warn(notice: &Notice) {
    let mut warned = locked(&WARNED);
    if (notice.is_essential || !QUIET.load(Ordering::Relaxed)) && !warned.contains(notice) {
        warned.push(notice.clone());
        error(notice);
    }
}

/// Whether a user is there to answer a question on stdin.
pub fn can_ask() -> bool {
    io::stdin().is_terminal() && !UNATTENDED.load(Ordering::Relaxed)
}

/// Asks a yes-or-no question. Returns nothing when there is no terminal to ask on.
pub fn confirm(question: &str) -> Option<bool> {
    can_ask().then(|| {
        without_spinner(|| {
            let mut answer = String::new();
            write!(io::stderr(), "brig: {} [y/N] ", text::printable(question)).is_ok()
                && io::stdin().read_line(&mut answer).is_ok()
                && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
        })
    })
}

/// Fails unless `-y` was given, or the user answers yes to `question`. `done` completes the failure's message
/// "nothing was ...".
pub fn require_consent(line: &Line, done: &str, question: &str) -> Result<()> {
    match line.has(&flags::YES).then_some(true).or_else(|| confirm(question)) {
        Some(true) => Ok(()),
        Some(false) => Err(Failure::general(format!("nothing was {done}"))),
        None => Err(Failure::general(format!(
            "nothing was {done}: there is no terminal to ask on: {question}"
        ))
        .action("pass -y to answer yes")),
    }
}

/// Shows lines in the spinner's place, until a [`Spinner`] is dropped.
pub fn show_live(lines: &str) {
    let style = || {
        ProgressStyle::with_template("{msg}").unwrap_or_else(|_| ProgressStyle::default_spinner())
    };
    let mut current = locked(&SPINNER);
    current
        .get_or_insert_with(|| ProgressBar::new_spinner().with_style(style()))
        .set_message(text::printable(lines));
}

/// Stops redrawing the lines of [`show_live`], and leaves them on the screen. The terminal's echo of Ctrl-C moves
/// the cursor, so they could not be erased whole.
pub fn freeze_live() {
    if let Some(live) = &*locked(&SPINNER) {
        live.set_draw_target(ProgressDrawTarget::hidden());
        writeln!(io::stderr()).or_log("end the line");
    }
}

/// The rows and columns of the terminal on stderr, if there is one.
pub fn terminal_size() -> Option<(usize, usize)> {
    let size = rustix::termios::tcgetwinsize(io::stderr()).ok().filter(|size| size.ws_col > 0)?;
    Some((size.ws_row.into(), size.ws_col.into()))
}

/// Shows what is taking time, on a terminal only, until it is dropped.
pub struct Spinner;

/// Whether progress is shown: stderr is a terminal, and brig is not quiet.
pub fn shows_progress() -> bool {
    io::stderr().is_terminal() && !QUIET.load(Ordering::Relaxed)
}

impl Progress for Spinner {
    fn stage(&self, text: &str) {
        if !shows_progress() {
            return;
        }
        let mut current = locked(&SPINNER);
        let spinner = current.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})");
            let spinner = ProgressBar::hidden()
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
            let own = spinner.clone();
            std::thread::spawn(move || {
                std::thread::sleep(SPINNER_DELAY);
                // The lock keeps the spinner from being cleared while it is made visible.
                let _current = locked(&SPINNER);
                if !own.is_finished() {
                    own.set_draw_target(ProgressDrawTarget::stderr());
                    own.enable_steady_tick(Duration::from_millis(100));
                }
            });
            spinner
        });
        spinner.set_message(text::printable(text));
    }

    fn announce(&self, text: &str) {
        if shows_progress() { self.stage(text) } else { warn(&Notice::new(text)) }
    }

    fn confirm(&self, question: &str) -> Option<bool> {
        confirm(question)
    }

    fn detail(&self, text: &str) {
        if VERBOSE.load(Ordering::Relaxed) {
            write_stderr(text);
        }
    }

    fn remark(&self, notice: Notice) {
        if shows_progress() {
            warn(&notice);
        }
    }
}

impl Drop for Spinner {
    fn drop(&mut self) {
        locked(&SPINNER).take().inspect(|spinner| spinner.finish_and_clear());
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_table_takes_a_cell_of_any_width() {
        let long = "x".repeat(70_000);
        let rows = [vec![long.clone(), "a".into()], vec!["y".into(), "b".into()]];
        let expected = format!("{long} a\ny{} b\n", " ".repeat(69_999));
        assert_eq!(super::table(&rows, " ", &[]), expected);
    }
}
