//! `brig logs`.

use std::fs::File;
use std::io::{Read, Seek};
use std::time::Duration;

use brig_plan::{Attempt, Context, Failure, Result, files, text};
use brig_runtime::{Log, State};

use super::stop;
use crate::console;
use crate::grammar::{Line, flags};

const POLL: Duration = Duration::from_millis(200);
/// A longer line is printed in pieces.
const MAX_LINE: usize = 64 << 10;

pub fn run(context: &Context, line: &Line) -> Result<u8> {
    let log = if line.has(&flags::GATEWAY) { Log::Gateway } else { Log::Console };
    let tail = line.value(&flags::TAIL).unwrap_or("-1");
    let tail: i64 = tail
        .parse()
        .map_err(|_| Failure::usage(format!("--tail takes a whole number, not {tail:?}")))?;
    match (line.operands.first(), log) {
        (None, Log::Console) => return Err(line.missing_subject()),
        (None, Log::Gateway) => {
            return Err(Failure::not_found("there is no shared gateway: each sandbox has its own")
                .action("name one: brig logs --gateway <ref>"));
        }
        _ => {}
    }
    let (session, _, choice) = stop::existing(context, line, &Default::default())?;
    let (runtime, reference) = (choice.runtime()?, line.operand(0));
    if runtime.state(&session.sandbox)? == State::Absent {
        return Err(stop::no_sandbox(line));
    }
    let path = runtime.log_path(&session.sandbox, log);
    let reading = format!("read {}", path.display());
    let file = files::optional(File::open(&path)).or_cannot(&reading)?;
    let mut file = file.ok_or_else(|| {
        Failure::not_found(format!("{reference} has no such log"))
            .note("an offline sandbox has no gateway")
    })?;

    let (mut pending, mut tail) = (Vec::new(), usize::try_from(tail).ok());
    loop {
        // Asked before the read, so that the last lines of a sandbox that stops are not missed.
        let goes_on =
            line.has(&flags::FOLLOW) && runtime.state(&session.sandbox)? == State::Running;
        read_new(&mut file, &mut pending).or_cannot(&reading)?;
        if let Some(count) = tail.take() {
            let kept: usize = pending
                .split_inclusive(|byte| *byte == b'\n')
                .rev()
                .take(count)
                .map(<[u8]>::len)
                .sum();
            pending.drain(..pending.len() - kept);
        }
        // Whole lines only: an escape sequence cut in two would not be recognised.
        let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        let end = if goes_on && pending.len() - whole < MAX_LINE { whole } else { pending.len() };
        let mut lines: Vec<u8> = pending.drain(..end).collect();
        if !line.has(&flags::RAW) {
            lines = text::printable(&String::from_utf8_lossy(&lines)).into_bytes();
        }
        if !console::write(&lines)? || !goes_on {
            return Ok(0);
        }
        std::thread::sleep(POLL);
    }
}

fn read_new(file: &mut File, into: &mut Vec<u8>) -> std::io::Result<usize> {
    // A log that reaches its cap is cut back to its newest part, which has been printed.
    if file.metadata()?.len() < file.stream_position()? {
        file.seek(std::io::SeekFrom::End(0))?;
    }
    file.read_to_end(into)
}
