//! `brig logs`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use brig_base::capped_log::Follower;
use brig_base::{Context, Failure, Result, ResultExt, files, text};
use brig_config::posture::Posture;
use brig_runtime::{Log, LogSource, State};
use brig_sandbox::RuntimeSelection;
use brig_state::runs::{CHECK, OUTPUT};

use super::runs;

use crate::grammar::{Line, flags};
use crate::{console, request};

const POLL: Duration = Duration::from_millis(200);
/// A line of more bytes than this is printed in pieces.
const MAX_LINE: usize = 64 << 10;

pub fn run(context: &Context, line: &Line) -> Result<u8> {
    let tail = line.value(&flags::TAIL).unwrap_or("-1");
    let tail: i64 = tail
        .parse()
        .map_err(|_| Failure::usage(format!("--tail takes a whole number, not {tail:?}")))?;
    let tail = usize::try_from(tail).ok();
    let kinds = [&flags::OUTPUT, &flags::GATEWAY, &flags::SUPERVISOR]
        .into_iter()
        .filter(|flag| line.has(flag));
    if let [one, other, ..] = Vec::from_iter(kinds)[..] {
        return Err(Failure::usage(format!(
            "{} and {} cannot both be given",
            one.name, other.name
        )));
    } else if line.has(&flags::OUTPUT) {
        return print_output(context, line, tail);
    } else if line.has(&flags::RUN_NUMBER) {
        return Err(Failure::usage("--run goes with --output"));
    }
    let (selection, sandbox, log) = choose(context, line, tail)?;
    let runtime = selection.runtime()?;
    match runtime.log(sandbox.as_deref().unwrap_or_default(), log)? {
        LogSource::File(path) => {
            let is_running = |sandbox: &str| Ok(runtime.state(sandbox)? == State::Running);
            let goes_on = || sandbox.as_deref().map_or(Ok(true), is_running);
            print_file(line, &path, tail, missing(line, sandbox.is_some()), &goes_on)
        }
        LogSource::Program(command) => relay(line, *command),
    }
}

fn print_output(context: &Context, line: &Line, tail: Option<usize>) -> Result<u8> {
    if line.operands.is_empty() {
        return Err(line.missing_subject());
    }
    let run = request::sandbox(context, line, &Default::default())?
        .find_run(runs::number(line)?, |run| run.start.name != CHECK)?;
    let missing = Failure::not_found(format!("the output of run {} is not kept", run.number))
        .note("only that of the newest held commands is");
    print_file(line, &run.beside(OUTPUT), tail, missing, &|| Ok(run.reload()?.is_alive))
}

fn missing(line: &Line, has_sandbox: bool) -> Failure {
    let failure = Failure::not_found(format!("{} has no such log", line.operand(0)));
    match has_sandbox {
        true if line.has(&flags::SUPERVISOR) => {
            failure.note("it is written from the sandbox's next start")
        }
        true => failure.note("an offline sandbox has no gateway"),
        false => Failure::not_found("no sandbox has joined the shared network")
            .action("name one: brig logs --gateway <ref>"),
    }
}

fn relay(line: &Line, mut command: Command) -> Result<u8> {
    let what = format!("run {}", command.get_program().display());
    let (reader, writer) = io::pipe().or_cannot(&what)?;
    command.stdin(Stdio::null()).stdout(writer.try_clone().or_cannot(&what)?).stderr(writer);
    let mut child = command.spawn().or_cannot(&what)?;
    let mut reader = BufReader::new(reader);
    drop(command);
    loop {
        let mut piece = Vec::new();
        if reader.by_ref().take(MAX_LINE as u64).read_until(b'\n', &mut piece).or_cannot(&what)?
            == 0
        {
            let status = child.wait().or_cannot(&what)?;
            return status
                .success()
                .then_some(0)
                .ok_or(status.to_string())
                .or_cannot("read the log");
        } else if !print(line, piece)? {
            return child.kill().and_then(|()| child.wait()).map(|_| 0).or_cannot(&what);
        }
    }
}

/// Prints part of the log, and returns whether anyone is still reading.
fn print(line: &Line, bytes: Vec<u8>) -> Result<bool> {
    match line.has(&flags::RAW) {
        true => console::write(&bytes),
        false => console::write(text::printable(&String::from_utf8_lossy(&bytes)).as_bytes()),
    }
}

/// Prints a log file, or its last `tail` lines. Under `--follow` it goes on for as long as `is_written` says that
/// more may come.
fn print_file(
    line: &Line,
    path: &Path,
    mut tail: Option<usize>,
    missing: Failure,
    is_written: &dyn Fn() -> Result<bool>,
) -> Result<u8> {
    let reading = format!("read {}", path.display());
    let mut log =
        Follower::new(files::optional(File::open(path)).or_cannot(&reading)?.ok_or(missing)?);
    let mut pending = Vec::new();
    loop {
        // This is checked before the read, so that the last lines of a sandbox that stops are not missed.
        let goes_on = line.has(&flags::FOLLOW) && is_written()?;
        pending.extend(log.read_new().or_cannot(&reading)?);
        if let Some(count) = tail.take() {
            let kept: usize = pending
                .split_inclusive(|byte| *byte == b'\n')
                .rev()
                .take(count)
                .map(<[u8]>::len)
                .sum();
            pending.drain(..pending.len() - kept);
        }
        // Only whole lines are printed, since an escape sequence that was cut in two would not be recognised.
        let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        let end = if goes_on && pending.len() - whole < MAX_LINE { whole } else { pending.len() };
        if !print(line, pending.drain(..end).collect())? || !goes_on {
            return Ok(0);
        }
        std::thread::sleep(POLL);
    }
}

/// The runtime, sandbox and log that the line names. The shared network's log has no sandbox.
fn choose(
    context: &Context,
    line: &Line,
    tail: Option<usize>,
) -> Result<(RuntimeSelection, Option<String>, Log)> {
    let log = match (line.operands.first(), line.has(&flags::GATEWAY)) {
        (None, false) => return Err(line.missing_subject()),
        (None, true) => {
            return Ok((RuntimeSelection::make(context, None, None)?, None, Log::SharedGateway));
        }
        (_, true) => Log::Gateway,
        (_, false) if line.has(&flags::SUPERVISOR) => Log::Supervisor,
        (_, false) => Log::Console { follow: line.has(&flags::FOLLOW), tail },
    };
    let sandbox = request::sandbox(context, line, &Default::default())?;
    sandbox.check_exists()?;
    let session = &sandbox.session;
    let is_open = || session.policies(context).is_ok_and(|(rules, _)| rules.is_none());
    if line.has(&flags::GATEWAY)
        && sandbox.record.is_some_and(|record| record.settings.network == Some(Posture::Shared))
        && is_open()
    {
        let failure = Failure::not_found(format!(
            "{} is on the shared network, and has no log of its own",
            line.operand(0)
        ));
        return Err(failure.action("brig logs --gateway"));
    }
    Ok((sandbox.selection, Some(sandbox.session.sandbox), log))
}
