//! The process that keeps one sandbox's table.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use brig_base::{Failure, Result, ResultExt, files};
use brig_dns::lookup::{self, Found};
use brig_egress::Host;

use crate::resolver;
use crate::setup::Setup;
use crate::table::{self, Pins};

const BEAT: Duration = Duration::from_secs(5);
const REFRESH: Duration = Duration::from_secs(30);
const KEPT: Duration = Duration::from_secs(90);
/// How long the boot waits for the first lookups, which a silent name server would hold up one by
/// one.
const FIRST_LOOKUPS: Duration = Duration::from_secs(10);
const MAX_PINS: usize = 8192;

pub struct Daemon {
    pub setup: Setup,
    pins: Mutex<Pins>,
}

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
        // Ending here leaves the table to close, and tells the next command to boot again.
        daemon.pin([], Duration::ZERO, true)?;
        thread::sleep(BEAT);
    }
}

impl Daemon {
    /// The addresses of `name`, once the table has their verdicts.
    pub fn resolve(&self, name: &Host, kept: Duration) -> Found<Ipv4Addr> {
        let only_v4 = |address: IpAddr| match address {
            IpAddr::V4(address) => Some(address),
            IpAddr::V6(_) => None,
        };
        let addresses: Vec<_> = lookup::addresses(name)?.into_iter().filter_map(only_v4).collect();
        let filter = &self.setup.filter;
        // Only where the name changes the verdict that the address has by itself.
        let decisive = addresses.iter().filter_map(|address| {
            let [named, bare] =
                [Some(name), None].map(|name| filter.judge(name, Some((*address).into())).allowed);
            (named != bare).then_some((named, *address))
        });
        self.pin(decisive, kept, false).map_err(|_| hickory_proto::op::ResponseCode::ServFail)?;
        Ok(addresses)
    }

    /// Looks up the rules that name one host again. Programs keep an address for longer than its
    /// TTL.
    fn refresh(&self) {
        let rules = self.setup.filter.deny.iter().chain(&self.setup.filter.allow);
        for name in rules.filter_map(|rule| Host::parse(&rule.pattern.glob()?)) {
            // A name that does not resolve stays closed, and is tried again.
            let _ = self.resolve(&name, KEPT);
        }
    }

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
            // Else the next beat carries the new end in time.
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
