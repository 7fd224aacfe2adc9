//! Static addresses, set by ioctl: an image need not have `ip`.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;

use brig_protocol::Interface;
use libc::__c_anonymous_ifr_ifru as Setting;

const UP: Setting = Setting { ifru_flags: (libc::IFF_UP | libc::IFF_RUNNING) as libc::c_short };

/// Brings the interfaces up. That is the same for every sandbox, and so is done before a template
/// is saved.
pub fn bring_links_up() -> io::Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    set(&socket, c"lo", libc::SIOCSIFFLAGS, UP)?;
    // IPv6 is turned off, since the gateway does not carry it. Both calls may fail, since an offline guest has
    // no `eth0`.
    let _ = std::fs::write("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1");
    let _ = set(&socket, c"eth0", libc::SIOCSIFFLAGS, UP);
    Ok(())
}

/// Gives `eth0` its address, and adds the default route.
pub fn configure(interface: &Interface) -> io::Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    for (request, setting) in [
        (libc::SIOCSIFADDR, Setting { ifru_addr: sockaddr(interface.address) }),
        (libc::SIOCSIFNETMASK, Setting { ifru_netmask: sockaddr(interface.netmask) }),
    ] {
        set(&socket, c"eth0", request, setting)?;
    }
    // SAFETY: `rtentry` is plain data, for which zeroes are valid.
    let mut route: libc::rtentry = unsafe { std::mem::zeroed() };
    route.rt_dst = sockaddr(Ipv4Addr::UNSPECIFIED);
    route.rt_genmask = sockaddr(Ipv4Addr::UNSPECIFIED);
    route.rt_gateway = sockaddr(interface.router);
    route.rt_flags = libc::RTF_UP | libc::RTF_GATEWAY;
    // SAFETY: SIOCADDRT reads one `rtentry`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCADDRT as _, &route) })
}

fn set(
    socket: &UdpSocket,
    name: &CStr,
    request: libc::c_ulong,
    setting: Setting,
) -> io::Result<()> {
    let mut argument = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru: setting };
    for (to, from) in argument.ifr_name.iter_mut().zip(name.to_bytes()) {
        *to = *from as libc::c_char;
    }
    // SAFETY: every request made here reads one `ifreq`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), request as _, &argument) })
}

fn sockaddr(address: Ipv4Addr) -> libc::sockaddr {
    let mut sa_data = [0; 14];
    // The address follows the two bytes of the port.
    sa_data[2..6].copy_from_slice(&address.octets().map(|octet| octet as libc::c_char));
    libc::sockaddr { sa_family: libc::AF_INET as libc::sa_family_t, sa_data }
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
