//! What the guest has looked up, so that a connection to an address is judged by its name.
//!
//! The guest gets a name's real addresses where it can use them. Where it cannot, as with IPv6 or
//! behind a proxy, it gets a stand-in that leads back to the name. So does a name that may not be looked up yet.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use brig_egress::Host;

pub const MAX_ENTRIES: usize = 16_384;
const STAND_INS: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 0);
/// How long a lookup is remembered. Programs keep addresses for longer than their TTL.
const KEPT: Duration = Duration::from_secs(3600);
/// How long a lookup is remembered when the table is full.
const KEPT_AT_LEAST: Duration = Duration::from_secs(120);

/// The table of the guest's lookups, and of the stand-in addresses that it was given.
#[derive(Default)]
pub struct Names {
    /// The names that were looked up for each address, with the latest lookup last.
    by_address: HashMap<Ipv4Addr, Vec<(Host, Instant)>>,
    /// Each stand-in with its name's real addresses, or with `None` if the name was not looked up.
    stand_ins: HashMap<Host, (Ipv4Addr, Option<Vec<IpAddr>>)>,
    entries: usize,
    next: u16,
}

/// Whether `address` is in the range that the gateway uses for the sandbox's network and for stand-ins.
pub fn is_reserved(address: Ipv4Addr) -> bool {
    matches!(address.octets(), [198, 18 | 19, ..])
}

impl Names {
    /// Records that `name` has `address`. Returns nothing if the table is full.
    pub fn remember(&mut self, name: &Host, address: Ipv4Addr) -> Option<Ipv4Addr> {
        let known = self.by_address.get_mut(&address);
        self.entries -=
            known.map_or(0, |names| names.extract_if(.., |(known, _)| known == name).count());
        if self.entries >= MAX_ENTRIES {
            self.drop_older_than(KEPT_AT_LEAST);
        }
        (self.entries < MAX_ENTRIES).then(|| {
            self.entries += 1;
            self.by_address.entry(address).or_default().push((name.clone(), Instant::now()));
            address
        })
    }

    /// Allocates a stand-in address for `name`, whose real addresses are `real`.
    pub fn stand_in(&mut self, name: &Host, real: Option<Vec<IpAddr>>) -> Option<Ipv4Addr> {
        let mut address = self.stand_ins.get(name).map(|(address, _)| *address);
        while address.is_none() {
            self.next = self.next.wrapping_add(1);
            let next = STAND_INS | Ipv4Addr::from_bits(self.next.into());
            address = Some(next).filter(|next| !self.by_address.contains_key(next));
        }
        let address = self.remember(name, address?)?;
        self.stand_ins.insert(name.clone(), (address, real));
        Some(address)
    }

    /// The names that were looked up to get `address`, the latest first.
    pub fn of(&self, address: Ipv4Addr) -> impl Iterator<Item = &Host> {
        let names = self.by_address.get(&address).into_iter().flatten().rev();
        names.filter(|(_, asked)| asked.elapsed() < KEPT).map(|(name, _)| name)
    }

    /// Returns the real addresses of a name that was given a stand-in, if it was looked up.
    pub fn behind(&self, name: &Host) -> Option<&[IpAddr]> {
        self.stand_ins.get(name)?.1.as_deref()
    }

    fn drop_older_than(&mut self, age: Duration) {
        self.by_address.retain(|_, names| {
            names.retain(|(_, asked)| asked.elapsed() < age);
            !names.is_empty()
        });
        self.stand_ins.retain(|_, (address, _)| self.by_address.contains_key(address));
        self.entries = self.by_address.values().map(Vec::len).sum();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_refuses_new_names_and_keeps_the_known() {
        let mut names = Names::default();
        let name = |n: usize| Host::parse(&format!("n{n}.test")).unwrap();
        let given: Vec<_> =
            (0..MAX_ENTRIES).map(|n| names.stand_in(&name(n), None).unwrap()).collect();
        assert_eq!(names.stand_in(&name(MAX_ENTRIES), None), None);
        assert_eq!(names.stand_in(&name(7), None), Some(given[7]));
        assert!(names.of(given[7]).eq([&name(7)]));
        names.drop_older_than(Duration::ZERO);
        assert!(names.stand_in(&name(MAX_ENTRIES), None).is_some_and(|new| !given.contains(&new)));
    }
}
