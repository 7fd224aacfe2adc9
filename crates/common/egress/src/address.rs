//! The addresses that no guest is connected to, whatever its policy says, and those that are on a local network.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

const OWN: &str = "it is the host's own address";
const LINK_LOCAL: &str = "link-local addresses are closed";
const NOT_ONE_MACHINE: &str = "it is not the address of one machine";

/// Why no guest may connect to `address`, or `None` if it is not closed. `own` lists the host's addresses,
/// each with its network's prefix.
pub fn closed(address: IpAddr, own: &[IpNet]) -> Option<&'static str> {
    match canonical(address) {
        address if own.iter().any(|own| own.addr() == address) => Some(OWN),
        IpAddr::V4(address) => match address.octets() {
            // Linux takes 0.0.0.0 to mean this host.
            [0 | 127, ..] => Some(OWN),
            [169, 254, ..] => Some(LINK_LOCAL),
            [224..=255, ..] => Some(NOT_ONE_MACHINE),
            _ => None,
        },
        IpAddr::V6(address) => match address.segments() {
            [0, 0, 0, 0, 0, 0, ..] => Some(OWN),
            // `fd00:ec2::/32` is where EC2 has the services that are link-local in IPv4.
            [0xfe80..=0xfebf, ..] | [0xfd00, 0xec2, ..] => Some(LINK_LOCAL),
            [0xff00..=0xffff, ..] => Some(NOT_ONE_MACHINE),
            _ => None,
        },
    }
}

/// Whether `address` is private, or on one of the networks that the host is on.
pub fn is_local(address: IpAddr, own: &[IpNet]) -> bool {
    let address = canonical(address);
    let is_private = match address {
        // Some VPN clients answer every name with an address of 198.18.0.0/15, which leads to that name's server.
        IpAddr::V4(v4) if matches!(v4.octets(), [198, 18 | 19, ..]) => return false,
        // 100.64.0.0/10 is the range of carrier-grade NAT, and of Tailscale.
        IpAddr::V4(v4) => v4.is_private() || matches!(v4.octets(), [100, 64..128, ..]),
        IpAddr::V6(v6) => matches!(v6.segments()[0], 0xfc00..=0xfdff | 0xfec0..=0xfeff),
    };
    is_private || own.iter().any(|network| network.contains(&address))
}

/// Parses a CIDR, or a single address as a network of its own.
pub fn network(text: &str) -> Option<IpNet> {
    text.parse().ok().or(text.parse::<IpAddr>().ok().map(IpNet::from))
}

/// Returns the IPv4 address behind an IPv4-mapped or NAT64 address. Any other address is returned as it is.
pub fn canonical(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        other => other.to_canonical(),
    }
}

#[cfg(test)]
mod tests {
    fn is_closed(address: &str) -> bool {
        let own = ["192.0.2.7/24", "2001:db8::7/64"].map(|own| own.parse().unwrap());
        super::closed(address.parse().unwrap(), &own).is_some()
    }

    #[test]
    fn the_host_and_link_local_addresses_are_closed_in_every_spelling() {
        let v4 = "127.0.0.1 127.255.0.9 0.0.0.0 0.1.2.3 192.0.2.7 169.254.0.1 169.254.255.254 224.0.0.1 255.255.255.255";
        for address in v4.split(' ') {
            assert!(
                ["", "::ffff:", "64:ff9b::"]
                    .iter()
                    .all(|form| is_closed(&format!("{form}{address}"))),
                "{address}"
            );
        }
        for address in ["::", "::1", "2001:db8::7", "fe80::1", "febf::1", "fd00:ec2::1", "ff02::1"]
        {
            assert!(is_closed(address), "{address}");
        }
    }

    #[test]
    fn private_ranges_and_the_hosts_own_networks_are_local() {
        let own =
            ["192.0.2.7/24", "2001:db8::7/64", "198.18.0.1/16"].map(|own| own.parse().unwrap());
        let is_local = |address: &str| super::is_local(address.parse().unwrap(), &own);
        let local = "10.1.2.3 172.31.0.1 192.168.0.1 100.100.1.1 192.0.2.200 ::ffff:10.0.0.1 64:ff9b::192.0.2.8 \
            fd12::1 2001:db8::9";
        assert!(local.split(' ').all(is_local));
        assert!(
            !"172.32.0.1 100.128.0.1 198.51.100.1 198.18.0.9 2001:db8:1::1"
                .split(' ')
                .any(is_local)
        );
    }

    #[test]
    fn other_machines_are_open() {
        for address in
            ["192.0.2.8", "10.0.0.1", "223.255.255.254", "2001:db8::8", "64:ff9b::192.0.2.8"]
        {
            assert!(!is_closed(address), "{address}");
        }
    }
}
