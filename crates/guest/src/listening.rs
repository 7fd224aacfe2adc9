//! The TCP ports on which the guest's programs listen.

use std::collections::BTreeSet;

use crate::relay;

const LISTEN: &str = "0A";
/// The most ports that are reported, which fit in a frame with room to spare.
const MAX_PORTS: usize = 1024;

pub fn ports() -> Vec<u16> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(std::fs::read_to_string);
    let ports: BTreeSet<_> =
        tables.iter().flatten().flat_map(|table| table.lines()).filter_map(listener).collect();
    ports.into_iter().filter(|port| !relay::is_own(*port)).take(MAX_PORTS).collect()
}

/// Returns the port of a line of `/proc/net/tcp` or `tcp6`, if that socket listens where the relay can reach
/// it. The line has the form `number: address:port peer state ...`, in hexadecimal.
fn listener(line: &str) -> Option<u16> {
    let mut fields = line.split_whitespace();
    let (address, port) = fields.nth(1)?.split_once(':')?;
    // The relay connects to no IPv4 loopback address other than 127.0.0.1.
    let is_reached = address == "0100007F" || address.len() != 8 || !address.ends_with("7F");
    u16::from_str_radix(port, 16).ok().filter(|_| is_reached && fields.nth(1) == Some(LISTEN))
}
