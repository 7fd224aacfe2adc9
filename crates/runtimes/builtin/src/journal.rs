//! A capped record of events, one line of JSON for each. It outlasts a boot.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use brig_base::Format;
use brig_base::capped_log::CappedLog;
use brig_base::{Result, ResultExt, files};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT: Format = Format { version: 1, advice: "delete that file" };
const MAX_SIZE: u64 = 8 << 20;

#[derive(Serialize, Deserialize)]
struct Line<T> {
    time: Timestamp,
    #[serde(flatten)]
    event: T,
}

pub fn append(path: &Path, event: &impl Serialize) -> io::Result<()> {
    let line =
        serde_json::to_string(&FORMAT.versioned(&Line { time: Timestamp::now(), event }))? + "\n";
    CappedLog::open(path, MAX_SIZE)?.append(line.as_bytes())
}

/// Reads the events from `since` on, oldest first. A line that the size cap or a crash has cut is left out.
pub fn read<T: DeserializeOwned>(path: &Path, since: Timestamp) -> Result<Vec<(Timestamp, T)>> {
    // Every command reads the journal when it ends, and most have added nothing, so an old file is skipped. The
    // two seconds allow for coarse file timestamps.
    if path.metadata().is_ok_and(|file| file.mtime() + 2 < since.as_second()) {
        return Ok(Vec::new());
    }
    let read = || -> io::Result<Vec<Line<T>>> {
        let bytes = files::optional(std::fs::read(path))?.unwrap_or_default();
        let whole = bytes
            .split(|byte| *byte == b'\n')
            .filter(|line| serde_json::from_slice::<serde::de::IgnoredAny>(line).is_ok());
        whole.map(|line| Ok(FORMAT.parse(line)?)).collect()
    };
    let lines = read().or_cannot(format_args!("read {}", path.display()))?;
    Ok(lines
        .into_iter()
        .filter(|line| line.time >= since)
        .map(|line| (line.time, line.event))
        .collect())
}
