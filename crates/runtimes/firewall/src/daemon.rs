//! The process that maintains one sandbox's nftables table, and answers its DNS queries.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use brig_base::{Failure, Result, ResultExt, files};
use brig_dns::lookup::{self, Found};
use brig_egress::{Host, Target};

use crate::resolver;
use crate::setup::Setup;
use crate::table::{self, Addresses};

/// How often the table is written again, which renews its heartbeat.
const BEAT: Duration = Duration::from_secs(5);
/// How often the hosts that the rules name are looked up again.
const REFRESH: Duration = Duration::from_secs(30);
/// How long the addresses from such a lookup stay in the table.
const KEPT: Duration = Duration::from_secs(90);
/// How long the boot waits for the first lookups, which a silent name server would hold up one by
/// one.
const FIRST_LOOKUPS: Duration = Duration::from_secs(10);
const MAX_PINS: usize = 8192;

pub struct Daemon {
    pub setup: Setup,
    pins: Mutex<Addresses>,
}

/// Runs the daemon. It reads a [`Setup`] from stdin, and prints an empty line once the rules are in force.
pub fn main() -> Result<()> {
    let setup: Setup = serde_json::from_reader(io::stdin()).or_cannot("read the setup")?;
    let mut lock = files::lock(&setup.lock, || {})?;
    lock.set_len(0)
        .and_then(|()| write!(lock, "{}", std::process::id()))
        .or_cannot("write the pid")?;
    let (datagrams, streams) = setup.namespace.dns_sockets(setup.bridge.address)?;
    let daemon = &*Box::leak(Box::new(Daemon { setup, pins: Mutex::default() }));
    daemon.pin([], Duration::ZERO, true)?;
    let (resolved, first_round) = std::sync::mpsc::channel();
    thread::spawn(move || {
        loop {
            daemon.refresh();
            // Only the first round is waited for.
            let _ = resolved.send(());
            thread::sleep(REFRESH);
        }
    });
    // After the time-out, the lookups go on in the background.
    let _ = first_round.recv_timeout(FIRST_LOOKUPS);
    resolver::serve(daemon, datagrams, streams);
    println!();
    loop {
        // If this fails the daemon ends. The table then blocks new connections for lack of a heartbeat, and the
        // next command boots the sandbox again.
        daemon.pin([], Duration::ZERO, true)?;
        thread::sleep(BEAT);
    }
}

impl Daemon {
    /// Looks up the IPv4 addresses of `name`, and returns them once the table applies the name's verdict to
    /// them. The table does so for at least `kept`.
    pub fn resolve(&self, name: &Host, kept: Duration) -> Found<Ipv4Addr> {
        let only_v4 = |address: IpAddr| match address {
            IpAddr::V4(address) => Some(address),
            IpAddr::V6(_) => None,
        };
        let addresses: Vec<_> = lookup::addresses(name)?.into_iter().filter_map(only_v4).collect();
        let filter = &self.setup.filter;
        // An address needs an entry in the table only if the name changes the verdict that it has by itself.
        let decisive = addresses.iter().filter_map(|address| {
            let [named, bare] = [Some(name), None].map(|name| {
                filter
                    .judge(Target { name, address: Some((*address).into()), ..Target::default() })
                    .allowed
            });
            (named != bare).then_some((named, *address))
        });
        self.pin(decisive, kept, false).map_err(|_| hickory_proto::op::ResponseCode::ServFail)?;
        Ok(addresses)
    }

    /// Looks up again each host that a rule names exactly, since programs keep an address for longer than its TTL.
    fn refresh(&self) {
        let rules = self.setup.filter.deny.iter().chain(&self.setup.filter.allow);
        for name in rules.filter_map(|rule| Host::parse(&rule.pattern.glob()?)) {
            // A name that does not resolve stays closed, and is tried again.
            let _ = self.resolve(&name, KEPT);
        }
    }

    /// Keeps the `new` addresses in the table for `kept`. The table is written at once if `is_due` is set, or
    /// if one of them is missing from it or about to expire.
    fn pin(
        &self,
        new: impl IntoIterator<Item = (bool, Ipv4Addr)>,
        kept: Duration,
        mut is_due: bool,
    ) -> Result<()> {
        let mut pins = self.pins.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        pins.retain(|_, end| *end > now);
        for pin in new {
            if pins.len() >= MAX_PINS && !pins.contains_key(&pin) {
                return Err(Failure::general(format!("{MAX_PINS} addresses are pinned")));
            }
            let end = pins.entry(pin).or_insert(now);
            // An entry that lasts two more beats needs no write yet, since the next beat extends it in time.
            is_due |= *end < now + 2 * BEAT;
            *end = (now + kept).max(*end);
        }
        match is_due {
            true => {
                self.setup.namespace.nft(&["-f", "-"], &table::script(&self.setup, &pins)).map(drop)
            }
            false => Ok(()),
        }
    }
}
