//! The state files of the Go brig, so that a user who switches keeps homes and projects.
//!
//! They are read for a sandbox that has no record of ours. They are changed only to forget a sandbox, or to allocate it
//! a number in a file that both programs use.

use std::collections::BTreeMap;
use std::fs;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use brig_base::{Context, Notice, Result, ResultExt, files, json};
use brig_config::port::{Port, Protocol};
use brig_config::posture::Posture;
use brig_config::reference::Ref;
use brig_config::settings::Layer;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::record::Record;

const SESSIONS: &str = "sessions.json";
const CLAIMS: &str = "slug-claims.json";
const NETWORKS: &str = "networks.json";
const PUBLISHED: &str = "published.json";

#[derive(Deserialize)]
struct Indexed {
    home: PathBuf,
    sandbox: String,
    #[serde(default)]
    project: PathBuf,
    #[serde(default)]
    ephemeral: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Published {
    protocol: Option<Protocol>,
    host_addr: Option<Ipv4Addr>,
    host_port: u16,
    guest_port: u16,
}

/// The refs of the sessions in the Go brig's index.
pub fn refs(context: &Context) -> Vec<String> {
    read::<Indexed>(&context.dirs.state.join(SESSIONS)).unwrap_or_default().into_keys().collect()
}

/// As [`record`], for a sandbox whose ref is not known. If the index does not have the sandbox, its agent is the
/// longest of `agents` that its name begins with.
pub fn record_of(context: &Context, sandbox: &str, agents: &[&str]) -> Option<Record> {
    let index = read::<Indexed>(&context.dirs.state.join(SESSIONS)).unwrap_or_default();
    let indexed = index.into_iter().find(|(_, entry)| entry.sandbox == sandbox).map(|(key, _)| key);
    let split = |agent: &&str| match sandbox.strip_prefix("brig-")?.strip_prefix(agent)? {
        "" => Some((agent.len(), (*agent).to_owned())),
        rest => Some((agent.len(), format!("{agent}@{}", rest.strip_prefix('-')?))),
    };
    let named = || agents.iter().filter_map(split).max().map(|(_, reference)| reference);
    let Ref { agent, label } = Ref::parse(&indexed.or_else(named)?).ok()?;
    let known = record(context, &agent, label.as_deref(), sandbox).ok().flatten();
    known.or(Some(Record { sandbox: sandbox.into(), agent, session: label, ..Record::default() }))
}

/// What the Go brig knows of a session, as a record with no runtime. Its home is empty when only
/// a posture or ports are known.
pub fn record(
    context: &Context,
    agent: &str,
    slug: Option<&str>,
    sandbox: &str,
) -> Result<Option<Record>> {
    let state = &context.dirs.state;
    let gateway = &context.dirs.gateway;
    let key = slug.map_or_else(|| agent.to_owned(), |slug| format!("{agent}@{slug}"));
    let indexed = lenient::<Indexed>(context, &state.join(SESSIONS)).remove(&key);
    let indexed = indexed.filter(|entry| entry.sandbox == sandbox);
    let posture = read::<String>(&gateway.join(NETWORKS))?.remove(sandbox);
    let posture =
        posture.map(|word| if word == "none" { Ok(Posture::Offline) } else { word.parse() });
    let posture =
        posture.transpose().or_cannot(format_args!("read {}", gateway.join(NETWORKS).display()))?;
    let ports = read::<Option<Vec<Published>>>(&gateway.join(PUBLISHED))?.remove(sandbox).flatten();
    if indexed.is_none() && posture.is_none() && ports.is_none() {
        return Ok(None);
    }
    let claim = lenient::<String>(context, &state.join(CLAIMS)).remove(sandbox);
    let port = |port: Published| Port {
        host: SocketAddrV4::new(port.host_addr.unwrap_or(Ipv4Addr::LOCALHOST), port.host_port),
        guest: port.guest_port,
        protocol: port.protocol.unwrap_or(Protocol::Tcp),
    };
    let mut record = Record {
        sandbox: sandbox.into(),
        agent: agent.into(),
        session: slug.map(|slug| claim.unwrap_or_else(|| slug.into())),
        settings: Layer {
            network: posture,
            publish: ports.map(|ports| ports.into_iter().map(port).collect()),
            ..Layer::default()
        },
        ..Record::default()
    };
    if let Some(Indexed { home, project, ephemeral, .. }) = indexed {
        (record.home, record.ephemeral) = (home, ephemeral);
        record.project = Some(project).filter(|project| project.is_absolute());
    }
    Ok(Some(record))
}

/// Drops a sandbox from each file, so that a removed session does not come back.
pub fn forget(context: &Context, sandbox: &str) -> Result<()> {
    let state = &context.dirs.state;
    let gateway = &context.dirs.gateway;
    let paths =
        [state.join(SESSIONS), state.join(CLAIMS), gateway.join(NETWORKS), gateway.join(PUBLISHED)];
    paths.iter().try_for_each(|path| deallocate(path, sandbox))
}

/// Removes a sandbox's entries from the file at `path`, which frees any number that [`allocate`] gave it there.
pub fn deallocate(path: &Path, sandbox: &str) -> Result<()> {
    let is_ours =
        |key: &String, value: &serde_json::Value| key == sandbox || value["sandbox"] == sandbox;
    // A file that does not parse holds no session, and is left for its owner to mend.
    let entries = || read::<serde_json::Value>(path).unwrap_or_default();
    if !entries().iter().any(|(key, value)| is_ours(key, value)) {
        return Ok(());
    }
    let _lock = files::lock(&path.with_added_extension("lock"), || {})?;
    let mut entries = entries();
    entries.retain(|key, value| !is_ours(key, value));
    files::replace(path, (json::indented(&entries) + "\n").as_bytes(), 0o600)
}

/// Gives a sandbox the lowest free number of `range`, in one of the files that both programs allocate from. A sandbox
/// that has a number keeps it. Returns `None` if none is free.
pub fn allocate(path: &Path, sandbox: &str, range: RangeInclusive<u8>) -> Result<Option<u8>> {
    let _lock = files::lock(&path.with_added_extension("lock"), || {})?;
    let mut taken = read::<u8>(path).unwrap_or_default();
    let own = taken.get(sandbox).copied().filter(|number| range.contains(number));
    let free = || range.into_iter().find(|number| !taken.values().any(|other| other == number));
    let Some(number) = own.or_else(free) else { return Ok(None) };
    taken.insert(sandbox.into(), number);
    files::replace(path, (json::indented(&taken) + "\n").as_bytes(), 0o600).map(|()| Some(number))
}

/// The number of each sandbox in the file at `path`. A file that cannot be read counts as empty.
pub fn allocated(path: &Path) -> BTreeMap<String, u8> {
    read(path).unwrap_or_default()
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<BTreeMap<String, T>> {
    let what = format!("read {}", path.display());
    let Some(bytes) = files::optional(fs::read(path)).or_cannot(&what)? else {
        return Ok(BTreeMap::new());
    };
    let entries = serde_json::from_slice::<Option<_>>(&bytes).or_cannot(what);
    entries
        .map(Option::unwrap_or_default)
        .map_err(|failure| failure.action("mend the file, or move it aside"))
}

/// Reads one of the files that the Go brig, too, takes for empty when they are damaged.
fn lenient<T: DeserializeOwned>(context: &Context, path: &Path) -> BTreeMap<String, T> {
    read(path).unwrap_or_else(|failure| {
        context.warn(Notice::new(failure.notice.text).note("it counts as empty"));
        BTreeMap::new()
    })
}
