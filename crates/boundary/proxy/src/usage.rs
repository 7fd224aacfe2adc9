//! Tells the supervisor which credential went to which host, for `brig report`.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use brig_base::ResultExt;
use brig_base::sync::locked;
use brig_egress::Host;

/// The supervisor saves a file for each line, so one is not repeated sooner than this.
const INTERVAL: Duration = Duration::from_secs(1);

static SINK: OnceLock<Mutex<(File, HashMap<String, Instant>)>> = OnceLock::new();

pub fn write_to(file: File) {
    SINK.get_or_init(|| Mutex::new((file, HashMap::new())));
}

pub fn note(placeholder: &str, host: &Host) {
    let Some(sink) = SINK.get() else { return };
    let (file, sent) = &mut *locked(sink);
    let line = format!("{host} {placeholder}\n");
    if sent.get(&line).is_none_or(|at| at.elapsed() >= INTERVAL) {
        file.write_all(line.as_bytes()).or_log("note the use of a credential");
        sent.insert(line, Instant::now());
    }
}
