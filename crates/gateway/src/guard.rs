//! The one decision that every connection and datagram passes.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};

use crate::{HOST, NETMASK, ROUTER, Settings};

/// The host address to dial for `remote`. A refusal goes to the log.
pub fn admit(protocol: &str, remote: SocketAddrV4, settings: &Settings) -> Option<SocketAddr> {
    // Asked each time: addresses come and go with networks and VPNs.
    let verdict = match if_addrs::get_if_addrs() {
        Ok(own) => judge(remote, settings, &own.iter().map(|own| own.ip()).collect::<Vec<_>>()),
        Err(error) => Err(format!("the host's own addresses cannot be listed: {error}")),
    };
    verdict.inspect_err(|reason| eprintln!("refused {protocol} {remote}: {reason}")).ok()
}

fn judge(remote: SocketAddrV4, settings: &Settings, own: &[IpAddr]) -> Result<SocketAddr, String> {
    let (address, port) = (*remote.ip(), remote.port());
    let reason = match address.octets() {
        _ if address == HOST && settings.host_ports.contains(&port) => {
            return Ok((Ipv4Addr::LOCALHOST, port).into());
        }
        _ if address == HOST => {
            return Err(format!("that host port is closed; --host-port {port} opens it"));
        }
        _ if own.contains(&address.into()) => "it is the host's own address",
        _ if address & NETMASK == ROUTER & NETMASK => "nothing is there on the sandbox's network",
        // Linux takes 0.0.0.0 to mean this host.
        [0 | 127, ..] => "it is the host's own address",
        [169, 254, ..] => "link-local addresses are closed",
        [224..=255, ..] => "it is not the address of one machine",
        _ => return Ok(remote.into()),
    };
    Err(reason.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(remote: &str) -> Option<String> {
        let settings = Settings { host_ports: vec![8080] };
        let own = ["192.0.2.7".parse().unwrap()];
        judge(remote.parse().unwrap(), &settings, &own).ok().map(|address| address.to_string())
    }

    #[test]
    fn the_host_and_link_local_addresses_are_closed() {
        let closed = "127.0.0.1 127.255.0.9 0.0.0.0 0.1.2.3 192.0.2.7 169.254.0.1 169.254.255.254 \
                      224.0.0.1 240.0.0.1 255.255.255.255 198.18.1.1 198.18.1.2 198.18.1.255";
        for address in closed.split_whitespace() {
            assert_eq!(verdict(&format!("{address}:8080")), None, "{address}");
        }
    }

    #[test]
    fn other_machines_are_dialled_as_they_are() {
        for remote in ["192.0.2.8:443", "198.51.100.1:53", "223.255.255.254:1", "198.18.2.1:80"] {
            assert_eq!(verdict(remote).as_deref(), Some(remote));
        }
    }

    #[test]
    fn only_an_opened_host_port_leads_to_the_loopback() {
        assert_eq!(verdict("198.18.1.3:8080").as_deref(), Some("127.0.0.1:8080"));
        assert_eq!(verdict("198.18.1.3:8081"), None);
    }
}
