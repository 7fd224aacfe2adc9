//! The record of where the secret proxy has sent each credential. It outlasts a boot.

use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use brig_base::{Result, ResultExt, files, json};
use brig_egress::CredentialUse;
use serde::{Deserialize, Serialize};

const FILE: &str = "credential-use.json";
const VERSION: u32 = 1;
const MAX_USES: usize = 1000;
const MAX_LINE: u64 = 1024;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// The latest last.
    uses: Vec<CredentialUse>,
}

pub fn load(directory: &Path) -> Result<Vec<CredentialUse>> {
    let path = directory.join(FILE);
    let stored = files::read_versioned::<Stored>(&path, VERSION);
    Ok(stored
        .or_cannot(format_args!("read {}", path.display()))?
        .map_or(Vec::new(), |stored| stored.uses))
}

/// Records each line that is written to the returned socket: a host, a space and a placeholder.
pub fn start(directory: &Path) -> io::Result<(UnixStream, JoinHandle<()>)> {
    let ((source, sink), directory) = (UnixStream::pair()?, directory.to_owned());
    let pump = thread::spawn(move || {
        let (mut source, mut line) = (BufReader::new(source), String::new());
        while let Ok(1..) = source.by_ref().take(MAX_LINE).read_line(&mut line) {
            if let Some((host, placeholder)) = line.trim_end().split_once(' ') {
                add(&directory, host, placeholder).or_log("record the use of a credential");
            }
            line.clear();
        }
    });
    Ok((sink, pump))
}

fn add(directory: &Path, host: &str, placeholder: &str) -> Result<()> {
    let last = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    let mut uses = load(directory)?;
    uses.retain(|old| old.host != host || old.placeholder != placeholder);
    uses.push(CredentialUse { placeholder: placeholder.into(), host: host.into(), last });
    uses.drain(..uses.len().saturating_sub(MAX_USES));
    let text = json::indented(&Stored { version: VERSION, uses });
    files::replace(&directory.join(FILE), text.as_bytes(), 0o600)
}
