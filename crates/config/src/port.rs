//! Published ports, in Docker's syntax.

use std::fmt::{self, Display};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::str::FromStr;

use brig_base::{as_text, words};

words!(Protocol { Tcp = "tcp", Udp = "udp" });

/// A published port: the host's address and port, and the guest's port that they lead to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    pub host: SocketAddrV4,
    pub guest: u16,
    pub protocol: Protocol,
}

as_text!(Port);

impl Port {
    /// Whether the two would need the same host socket.
    pub fn overlaps(&self, other: &Port) -> bool {
        let one = self.host.ip();
        let two = other.host.ip();
        (self.host.port(), self.protocol) == (other.host.port(), other.protocol)
            && (one == two || one.is_unspecified() || two.is_unspecified())
    }

    /// `/udp` for a UDP port, and nothing for TCP.
    pub fn protocol_suffix(&self) -> &'static str {
        if self.protocol == Protocol::Udp { "/udp" } else { "" }
    }
}

impl FromStr for Port {
    type Err = String;

    fn from_str(text: &str) -> Result<Port, String> {
        let parse = || {
            let (ports, protocol) = split_protocol(text)?;
            let (address, host, guest) = match ports.split(':').collect::<Vec<_>>()[..] {
                [port] => (Ipv4Addr::LOCALHOST, port, port),
                [host, guest] => (Ipv4Addr::LOCALHOST, host, guest),
                [address, host, guest] => (ipv4(address)?, host, guest),
                _ => return Err("only IPv4 addresses can be published on".to_owned()),
            };
            let host = SocketAddrV4::new(address, number(host)?);
            Ok(Port { host, guest: number(guest)?, protocol: protocol.unwrap_or(Protocol::Tcp) })
        };
        parse().map_err(|cause| {
            format!("cannot publish {text:?}: {cause}; write 3000, 8080:80, 127.0.0.1:8080:80 or 5353:53/udp")
        })
    }
}

impl Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}{}", self.host, self.guest, self.protocol_suffix())
    }
}

/// Removes the ports whose host side is `text`: `8080`, `0.0.0.0:8080` or `5353/udp`. Returns whether there were any.
pub fn withdraw(ports: &mut Vec<Port>, text: &str) -> Result<bool, String> {
    let (side, protocol) = split_protocol(text)?;
    let (address, port) = match side.split(':').collect::<Vec<_>>()[..] {
        [address, port, ..] if address.contains('.') => (Some(ipv4(address)?), number(port)?),
        [port, ..] => (None, number(port)?),
        [] => (None, number(side)?),
    };
    let is_meant = |known: &mut Port| {
        known.host.port() == port
            && address.is_none_or(|address| address == *known.host.ip())
            && protocol.is_none_or(|protocol| protocol == known.protocol)
    };
    Ok(ports.extract_if(.., is_meant).count() > 0)
}

/// Adds `new` to `ports`, in place of those that it overlaps.
pub fn merge(ports: &mut Vec<Port>, new: &[Port]) -> Result<(), String> {
    for (index, port) in new.iter().enumerate() {
        if let Some(earlier) = new[..index].iter().find(|earlier| earlier.overlaps(port)) {
            return Err(format!("{earlier} and {port} both need host port {}", port.host.port()));
        }
    }
    ports.retain(|old| !new.iter().any(|port| port.overlaps(old)));
    ports.extend(new);
    ports.sort_by_key(Port::to_string);
    Ok(())
}

/// Parses a port number, from 1 to 65535.
pub fn number(text: &str) -> Result<u16, String> {
    let digits = text.bytes().all(|byte| byte.is_ascii_digit());
    let port = text.parse().ok().filter(|port| digits && *port > 0);
    port.ok_or_else(|| format!("{text:?} is not a port from 1 to 65535"))
}

fn split_protocol(text: &str) -> Result<(&str, Option<Protocol>), String> {
    match text.split_once('/') {
        Some((ports, protocol)) => Ok((ports, Some(protocol.parse()?))),
        None => Ok((text, None)),
    }
}

fn ipv4(text: &str) -> Result<Ipv4Addr, String> {
    text.parse().map_err(|_| format!("{text:?} is not an IPv4 address"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn each_documented_form_parses() {
        for (written, meant) in [
            ("3000", "127.0.0.1:3000:3000"),
            ("8080:80", "127.0.0.1:8080:80"),
            ("0.0.0.0:8080:80/TCP", "0.0.0.0:8080:80"),
            ("5353:53/udp", "127.0.0.1:5353:53/udp"),
        ] {
            assert_eq!(written.parse::<Port>().unwrap().to_string(), meant);
        }
        for bad in ["", "0", "65536", "+80", "80:", "a:1:2", "[::1]:1:2", "80/sctp", "1-5"] {
            assert!(bad.parse::<Port>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_later_port_replaces_one_that_it_overlaps() {
        let parse = |list: &str| list.split(' ').map(|p| p.parse().unwrap()).collect::<Vec<Port>>();
        let mut ports = parse("80 80/udp 81");
        merge(&mut ports, &parse("0.0.0.0:80:8")).unwrap();
        assert_eq!(ports, parse("0.0.0.0:80:8 80/udp 81"));
        assert!(merge(&mut ports, &parse("90 0.0.0.0:90:1")).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_accepted_port_survives_printing(text in "(1\\.2\\.3\\.[0-9]{1,3}:)?([0-9]{0,5}:?){1,2}(/udp|/x)?") {
            if let Ok(port) = text.parse::<Port>() {
                prop_assert!(port.guest > 0 && port.host.port() > 0);
                prop_assert_eq!(port.to_string().parse(), Ok(port));
            }
        }
    }
}
