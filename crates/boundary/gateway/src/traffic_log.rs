//! Counts the traffic to each destination, keeps the counts over a stop, and writes the log.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};

use brig_base::Format;
use brig_base::ResultExt;
use brig_egress::{Destination, Traffic, Verdict};
use serde::{Deserialize, Serialize};

use crate::setup::Setup;

/// The name of the file that holds the counts.
pub const FILE: &str = "traffic.json";
const FORMAT: Format = Format { version: 1, advice: "delete that file" };
/// The most destinations that are counted for each verdict. Allowed and refused ones have separate limits, so that a
/// flood of refusals cannot crowd out what was reached.
const MAX_DESTINATIONS: usize = 4096;
const SAVE_DELAY: Duration = Duration::from_secs(1);
/// A line is not repeated within this time.
const QUIET: Duration = Duration::from_secs(30);
const MAX_LINES: usize = 1000;
const MAX_SHARED_LOG: u64 = 4 << 20;

#[derive(Default, Serialize, Deserialize)]
struct Saved {
    traffic: Vec<Traffic>,
    /// When each name that the policy allows was last looked up.
    #[serde(default)]
    lookups: BTreeMap<String, u64>,
}

/// The index of one destination's counts in a [`TrafficLog`].
#[derive(Clone, Copy)]
pub struct Entry(usize);

/// The counts of a sandbox's traffic by destination, and the logs that its refusals are written to.
pub struct TrafficLog {
    directory: PathBuf,
    saved: Saved,
    index: HashMap<(Destination, String), Entry>,
    /// How many entries are refused, and how many allowed.
    sizes: [usize; 2],
    due: Option<Instant>,
    logged: HashMap<String, Instant>,
    /// This sandbox's log of refusals.
    refusals: Box<dyn Write>,
    /// The log of all shared sandboxes, and this one's name in it.
    shared: Option<(File, String)>,
}

/// Reads the counts that a gateway has saved in `directory`.
pub fn read(directory: &Path) -> io::Result<Vec<Traffic>> {
    load(directory).map(|saved| saved.traffic)
}

/// Reads the names that the guest has looked up, each with its latest time in milliseconds since the epoch.
pub fn read_lookups(directory: &Path) -> io::Result<BTreeMap<String, u64>> {
    load(directory).map(|saved| saved.lookups)
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

fn load(directory: &Path) -> io::Result<Saved> {
    FORMAT.read(&directory.join(FILE)).map(Option::unwrap_or_default).map_err(io::Error::other)
}

impl TrafficLog {
    pub fn open(setup: &Setup, refusals: impl Write + 'static) -> io::Result<TrafficLog> {
        // Counts that cannot be read start afresh, since they are not worth a sandbox that cannot start.
        let Saved { traffic, lookups, .. } = load(&setup.traffic).unwrap_or_default();
        let key = |entry: &Traffic| (entry.destination.clone(), entry.rule.clone());
        let shared = setup.switch_port.as_ref().map(|switch_port| {
            let log = File::options()
                .append(true)
                .create(true)
                .open(crate::SwitchPort::log(&switch_port.directory));
            log.map(|log| (log, switch_port.name.clone()))
        });
        Ok(TrafficLog {
            directory: setup.traffic.clone(),
            index: traffic.iter().enumerate().map(|(at, entry)| (key(entry), Entry(at))).collect(),
            sizes: [false, true]
                .map(|allowed| traffic.iter().filter(|entry| entry.allowed == allowed).count()),
            saved: Saved { traffic, lookups },
            due: None,
            logged: HashMap::new(),
            refusals: Box::new(refusals),
            shared: shared.transpose()?,
        })
    }

    /// Counts one connection or lookup under its destination and rule, and logs it if it was refused.
    pub fn count(&mut self, destination: Destination, verdict: &Verdict) -> Entry {
        let mut key = (destination, verdict.rule.clone());
        let mut fix = verdict.fix.clone();
        if !verdict.allowed {
            let fix = fix.iter().map(|fix| format!("; `{fix}` allows it")).collect::<String>();
            self.log_line(format!("refused {} {}: {}{fix}", key.0.protocol, key.0, key.1));
        }
        let size = &mut self.sizes[usize::from(verdict.allowed)];
        if *size >= MAX_DESTINATIONS && !self.index.contains_key(&key) {
            let others = Destination { host: Destination::OTHERS.into(), port: None, ..key.0 };
            let verdict = if verdict.allowed { "allowed" } else { "refused" };
            (key, fix) = (
                (others, format!("over the limit of {MAX_DESTINATIONS} {verdict} destinations")),
                None,
            );
        }
        let traffic = &mut self.saved.traffic;
        let entry = *self.index.entry(key).or_insert_with_key(|key| {
            let (destination, rule) = key.clone();
            let allowed = verdict.allowed;
            traffic.push(Traffic {
                destination,
                allowed,
                rule,
                fix,
                count: 0,
                sent: 0,
                received: 0,
                last: 0,
            });
            *size += 1;
            Entry(traffic.len() - 1)
        });
        traffic[entry.0].count += 1;
        traffic[entry.0].last = now();
        self.add(entry, 0, 0);
        entry
    }

    /// Adds transferred bytes to an entry's counts.
    pub fn add(&mut self, entry: Entry, sent: usize, received: usize) {
        let traffic = &mut self.saved.traffic[entry.0];
        traffic.sent += sent as u64;
        traffic.received += received as u64;
        self.due.get_or_insert_with(|| Instant::now() + SAVE_DELAY);
    }

    /// Records a lookup, since a name can carry data out even if no connection follows. At the limit, the oldest name
    /// is replaced by [`Destination::OTHERS`].
    pub fn note_lookup(&mut self, name: String) {
        let lookups = &mut self.saved.lookups;
        lookups.insert(name, now());
        if lookups.len() > MAX_DESTINATIONS {
            let names = lookups.iter().filter(|(name, _)| *name != Destination::OTHERS);
            let oldest = names.min_by_key(|(_, last)| **last).map(|(name, _)| name.clone());
            let dropped = oldest.and_then(|name| lookups.remove(&name));
            lookups.extend(dropped.map(|last| (Destination::OTHERS.into(), last)));
        }
        self.due.get_or_insert_with(|| Instant::now() + SAVE_DELAY);
    }

    /// Writes a line to the logs, unless it was written lately or too many others were.
    pub fn log_line(&mut self, line: String) {
        if self.logged.len() >= MAX_LINES {
            self.logged.retain(|_, logged| logged.elapsed() < QUIET);
        }
        if self.logged.len() >= MAX_LINES
            || self.logged.get(&line).is_some_and(|logged| logged.elapsed() < QUIET)
        {
            return;
        }
        let more = if self.logged.len() + 1 == MAX_LINES {
            "\nsome lines are left out: there are too many"
        } else {
            ""
        };
        self.refusals.write_all(format!("{line}{more}\n").as_bytes()).or_log("log a refusal");
        if let Some((log, name)) = &mut self.shared {
            if log.metadata().is_ok_and(|log| log.len() > MAX_SHARED_LOG) {
                log.set_len(0).or_log("empty the shared log");
            }
            log.write_all(format!("{name}: {line}\n").as_bytes()).or_log("write the shared log");
        }
        self.logged.insert(line, Instant::now());
    }

    /// Saves the counts if that is due, and returns the time until it next is.
    pub fn save_when_due(&mut self) -> Option<Duration> {
        let left = self.due?.checked_duration_since(Instant::now());
        if left.is_none() {
            self.save();
        }
        left
    }

    pub fn save(&mut self) {
        let draft = self.directory.join("draft");
        let write = || {
            fs::write(&draft, serde_json::to_vec(&FORMAT.versioned(&self.saved))?)?;
            fs::rename(&draft, self.directory.join(FILE))
        };
        if let Some(Err(error)) = self.due.map(|_| write()) {
            self.log_line(format!("cannot record the traffic: {error}"));
        }
        self.due = None;
    }
}

#[cfg(test)]
mod tests {
    use brig_egress::Transport;

    use super::*;

    #[test]
    fn the_list_is_capped_and_outlives_the_process() {
        let scratch = tempfile::tempdir().unwrap();
        let setup = Setup { traffic: scratch.path().into(), switch_port: None };
        for _ in 0..2 {
            let mut traffic_log = TrafficLog::open(&setup, io::sink()).unwrap();
            for port in 0..5000 {
                let destination = Destination {
                    host: "a.test".into(),
                    port: Some(port),
                    protocol: Transport::Tcp,
                };
                traffic_log.count(destination, &Verdict::allow("rule"));
            }
            traffic_log.save();
        }
        let traffic = read(scratch.path()).unwrap();
        let first = &traffic[0];
        let last = traffic.last().unwrap();
        assert_eq!(
            (traffic.len(), first.count, &*last.destination.host, last.count),
            (4097, 2, "(others)", 2 * 904)
        );
    }
}
