//! The sandbox's log of refusals, which the gateway writes to as well.

use std::fs::File;
use std::io::Write;
use std::sync::OnceLock;

use brig_base::ResultExt;
use brig_egress::Host;

static LOG: OnceLock<File> = OnceLock::new();

pub fn write_to(file: File) {
    LOG.get_or_init(|| file);
}

pub fn log(host: &Host, text: &str) {
    if let Some(mut log) = LOG.get() {
        log.write_all(format!("proxy refused {host}: {text}\n").as_bytes()).or_log("log a refusal");
    }
}
