//! The records of what the secret proxy has done with each credential. They outlast a boot.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use brig_base::Format;
use brig_base::{Result, ResultExt};
use brig_egress::{CredentialUse, ProxiedRequest, Question};
use brig_protocol::{MAX_HOST_FRAME, read_frame};
use brig_proxy::{Branch, Event};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::journal;

/// The journal of the requests that carried a placeholder.
pub const REQUESTS: &str = "proxied-requests.jsonl";
/// The file of the hosts for which each credential was used. It is separate from [`REQUESTS`], where a flood of
/// requests would push the hosts out.
pub const HOSTS: &str = "credential-use.json";
const BRANCHES: &str = "branches.json";
const FORMAT: Format = Format { version: 1, advice: "delete that file" };
const MAX_USES: usize = 1000;
/// The least time between two writes of [`HOSTS`] for one credential and host. The file is written whole, which
/// is too costly to do for each request.
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default, Serialize, Deserialize)]
struct Hosts {
    /// The uses, with the most recent last.
    uses: Vec<CredentialUse>,
}

#[derive(Default, Serialize, Deserialize)]
struct Branches {
    branches: BTreeSet<Branch>,
}

fn read<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    Ok(FORMAT.read(path).or_cannot(format_args!("read {}", path.display()))?.unwrap_or_default())
}

/// Reads when each credential was last used for each host.
pub fn hosts(directory: &Path) -> Result<Vec<CredentialUse>> {
    read(&directory.join(HOSTS)).map(|Hosts { uses, .. }| uses)
}

/// Reads the git branches that the sandbox has created under `--git-scope`.
pub fn branches(directory: &Path) -> Result<BTreeSet<Branch>> {
    read(&directory.join(BRANCHES)).map(|Branches { branches, .. }| branches)
}

/// Records each [`Event`] that is written to the returned socket, and passes each question to `ask`.
pub fn start(
    directory: &Path,
    ask: impl Fn(Question) + Send + 'static,
) -> io::Result<(UnixStream, JoinHandle<()>)> {
    let (source, sink) = UnixStream::pair()?;
    let directory = directory.to_owned();
    let pump = thread::spawn(move || {
        let mut noted = HashMap::<_, Instant>::new();
        while let Ok(event) = read_frame(&source, MAX_HOST_FRAME) {
            match event {
                Event::Used(request) => {
                    journal::append(&directory.join(REQUESTS), &request).or_log("record a request");
                    let key = (request.placeholder.clone(), request.host.clone());
                    if !request.is_refused
                        && noted.get(&key).is_none_or(|at| at.elapsed() >= INTERVAL)
                    {
                        add_host(&directory, request).or_log("record the use of a credential");
                        noted.insert(key, Instant::now());
                    }
                }
                Event::Question(question) => ask(question),
                Event::Branches(branches) => {
                    FORMAT
                        .write(&directory.join(BRANCHES), &Branches { branches })
                        .or_log("record the sandbox's branches");
                }
            }
        }
    });
    Ok((sink, pump))
}

fn add_host(
    directory: &Path,
    ProxiedRequest { placeholder, host, .. }: ProxiedRequest,
) -> Result<()> {
    let mut uses = hosts(directory)?;
    uses.retain(|old| old.host != host || old.placeholder != placeholder);
    uses.push(CredentialUse {
        placeholder,
        host,
        last: jiff::Timestamp::now().as_millisecond() as u64,
    });
    uses.drain(..uses.len().saturating_sub(MAX_USES));
    FORMAT.write(&directory.join(HOSTS), &Hosts { uses })
}
