//! The fixed addresses of the link between a guest and its gateway, and the host's own.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};

use ipnet::IpNet;

/// The guest's router, in the range set aside for benchmarks, which no real network should use.
/// Shared sandboxes have 198.18.0.0/24, and 198.19.0.0/16 stands in for names.
pub const ROUTER: Ipv4Addr = Ipv4Addr::new(198, 18, 1, 1);

/// The address of a guest that is not on the shared network.
pub const LONE_GUEST: Ipv4Addr = Ipv4Addr::new(198, 18, 1, 2);
/// The address that stands for the host's loopback, on the ports that the user opened.
pub const HOST: Ipv4Addr = Ipv4Addr::new(198, 18, 1, 3);
pub const NETMASK: Ipv4Addr = Ipv4Addr::new(255, 255, 254, 0);
pub const GUEST_MAC: [u8; 6] = [0x52, 0x54, 0, 0x12, 0x34, 0x56];
/// The largest MTU possible: the link is memory, and each frame costs the guest an interrupt.
pub const MTU: u16 = 65520;
pub const ROUTER_MAC: [u8; 6] = [0x52, 0x54, 0, 0x12, 0x34, 0x01];
pub const RESOLVER: SocketAddrV4 = SocketAddrV4::new(ROUTER, 53);

/// The host's addresses as they are now, each with its network's prefix.
pub fn own_networks() -> io::Result<Vec<IpNet>> {
    let network = |interface: if_addrs::Interface| match &interface.addr {
        if_addrs::IfAddr::V4(own) => IpNet::new(interface.ip(), own.prefixlen),
        if_addrs::IfAddr::V6(own) => IpNet::new(interface.ip(), own.prefixlen),
    };
    Ok(if_addrs::get_if_addrs()?.into_iter().flat_map(network).collect())
}
