//! A capped record of events, one line of JSON for each. It outlasts a boot.

use std::io;
use std::path::Path;
use std::time::SystemTime;

use brig_base::capped_log::CappedLog;
use brig_base::{Result, ResultExt, files};
use brig_runtime::network::Timed;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const MAX_SIZE: u64 = 8 << 20;

#[derive(Serialize, Deserialize)]
struct Line<T> {
    version: u32,
    time: u64,
    #[serde(flatten)]
    event: T,
}

/// In milliseconds since the epoch.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

pub fn append(path: &Path, event: &impl Serialize) -> io::Result<()> {
    let line = serde_json::to_string(&Line { version: VERSION, time: now(), event })? + "\n";
    CappedLog::open(path, MAX_SIZE)?.append(line.as_bytes())
}

/// The events, the oldest first. A line that the cap or a crash has cut is left out.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Vec<Timed<T>>> {
    let read = || -> io::Result<_> {
        let bytes = files::optional(std::fs::read(path))?.unwrap_or_default();
        let whole =
            bytes.split(|byte| *byte == b'\n').filter(|line| files::version_of(line).is_ok());
        let lines = whole.map(|line| files::parse_versioned(line, VERSION));
        lines.map(|line| line.map(|Line { time, event, .. }| Timed { time, event })).collect()
    };
    read().or_cannot(format_args!("read {}", path.display()))
}
