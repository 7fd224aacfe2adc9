//! Classifies the guest's frames, and builds the frames that the TCP stack does not build.

use std::net::{Ipv4Addr, SocketAddrV4};

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ArpPacket, ETHERNET_HEADER_LEN, EthernetAddress, EthernetFrame, EthernetProtocol, EthernetRepr,
    IPV4_HEADER_LEN, Icmpv4DstUnreachable, Icmpv4Packet, Icmpv4Repr, IpProtocol, Ipv4Packet,
    Ipv4Repr, TcpPacket, UDP_HEADER_LEN, UdpPacket, UdpRepr,
};

use crate::addresses::{GUEST_MAC, MTU, ROUTER, ROUTER_MAC};

/// One TCP or UDP conversation of the guest's. The guest's own address is left out, since it is fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flow {
    pub guest_port: u16,
    pub remote: SocketAddrV4,
}

/// What a frame from the guest is, and so which part of the gateway handles it.
#[derive(Debug, PartialEq)]
pub enum Packet<'a> {
    /// A TCP segment that asks for a new connection.
    Syn(Flow),
    Datagram(Flow, &'a [u8]),
    /// A frame for the TCP stack: ARP, or TCP past its first segment.
    ForStack,
    /// Ping or any other protocol, with its destination. It gets an ICMP error, so that the sender fails at once.
    Unsupported(Ipv4Addr),
    Ignored,
}

impl Packet<'_> {
    pub fn parse(frame: &[u8], guest: Ipv4Addr) -> Packet<'_> {
        Packet::try_parse(frame, guest).unwrap_or(Packet::Ignored)
    }

    fn try_parse(frame: &[u8], guest: Ipv4Addr) -> Option<Packet<'_>> {
        let ethernet = EthernetFrame::new_checked(frame).ok()?;
        if ethernet.ethertype() == EthernetProtocol::Arp {
            // The stack would answer ARP for any address, so a question about the guest's own is kept from it.
            let arp = ArpPacket::new_checked(ethernet.payload()).ok()?;
            return (arp.target_protocol_addr() != guest.octets()).then_some(Packet::ForStack);
        }
        let ip = ipv4(frame).filter(|ip| ip.src_addr() == guest)?;
        let flow =
            |guest_port, port| Flow { guest_port, remote: SocketAddrV4::new(ip.dst_addr(), port) };
        Some(match ip.next_header() {
            IpProtocol::Tcp => {
                let tcp = TcpPacket::new_checked(ip.payload()).ok()?;
                match tcp.syn() && !tcp.ack() {
                    true => Packet::Syn(flow(tcp.src_port(), tcp.dst_port())),
                    false => Packet::ForStack,
                }
            }
            IpProtocol::Udp => {
                let udp = UdpPacket::new_checked(ip.payload()).ok()?;
                Packet::Datagram(flow(udp.src_port(), udp.dst_port()), udp.payload())
            }
            IpProtocol::Icmp if ip.payload().first() != Some(&ECHO_REQUEST) => Packet::Ignored,
            _ => Packet::Unsupported(ip.dst_addr()),
        })
    }
}

const ECHO_REQUEST: u8 = 8;

/// Returns the IPv4 packet in a frame, if it is not a fragment and is addressed to a single machine.
pub fn ipv4(frame: &[u8]) -> Option<Ipv4Packet<&[u8]>> {
    let ethernet = EthernetFrame::new_checked(frame).ok()?;
    let ip = Ipv4Packet::new_checked(ethernet.payload()).ok()?;
    let to = ip.dst_addr();
    let ok = ethernet.ethertype() == EthernetProtocol::Ipv4
        && ip.version() == 4
        && usize::from(ip.header_len()) >= IPV4_HEADER_LEN
        && (ip.more_frags(), ip.frag_offset()) == (false, 0)
        && !(to.is_multicast() || to.is_broadcast() || to.is_unspecified());
    ok.then_some(ip)
}

/// Builds the frame of a UDP datagram from the flow's remote end to the guest.
pub fn datagram(guest: Ipv4Addr, flow: Flow, payload: &[u8]) -> Option<Vec<u8>> {
    let from = *flow.remote.ip();
    let header = UdpRepr { src_port: flow.remote.port(), dst_port: flow.guest_port };
    to_guest(from, guest, IpProtocol::Udp, UDP_HEADER_LEN + payload.len(), |body| {
        header.emit(
            &mut UdpPacket::new_unchecked(body),
            &from.into(),
            &guest.into(),
            payload.len(),
            |room| room.copy_from_slice(payload),
            &ChecksumCapabilities::default(),
        );
    })
}

/// Builds the ICMP error which tells the guest that the packet in `frame` goes nowhere.
pub fn unreachable(frame: &[u8]) -> Option<Vec<u8>> {
    let ip = ipv4(frame)?;
    let data = ip.payload().get(..8)?;
    let header = Ipv4Repr::parse(&ip, &ChecksumCapabilities::ignored()).ok()?;
    let reason = match header.next_header {
        IpProtocol::Udp => Icmpv4DstUnreachable::PortUnreachable,
        _ => Icmpv4DstUnreachable::CommProhibited,
    };
    let message = Icmpv4Repr::DstUnreachable { reason, header, data };
    to_guest(ROUTER, ip.src_addr(), IpProtocol::Icmp, message.buffer_len(), |body| {
        message.emit(&mut Icmpv4Packet::new_unchecked(body), &ChecksumCapabilities::default());
    })
}

/// Builds an IPv4 frame for the guest, whose payload `fill` writes. Returns `None` if it would be over the MTU.
pub fn to_guest(
    src_addr: Ipv4Addr,
    dst_addr: Ipv4Addr,
    next_header: IpProtocol,
    payload_len: usize,
    fill: impl FnOnce(&mut [u8]),
) -> Option<Vec<u8>> {
    let size = Some(IPV4_HEADER_LEN + payload_len).filter(|size| *size <= usize::from(MTU))?;
    let mut frame = EthernetFrame::new_unchecked(vec![0; ETHERNET_HEADER_LEN + size]);
    address_to_guest(&mut frame);
    let mut ip = Ipv4Packet::new_unchecked(frame.payload_mut());
    Ipv4Repr { src_addr, dst_addr, next_header, payload_len, hop_limit: 64 }
        .emit(&mut ip, &ChecksumCapabilities::default());
    fill(ip.payload_mut());
    Some(frame.into_inner())
}

/// Writes the Ethernet header of an IPv4 frame from the router to the guest.
pub fn address_to_guest(frame: &mut EthernetFrame<Vec<u8>>) {
    let from = EthernetAddress(ROUTER_MAC);
    let to = EthernetAddress(GUEST_MAC);
    EthernetRepr { src_addr: from, dst_addr: to, ethertype: EthernetProtocol::Ipv4 }.emit(frame);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::addresses::LONE_GUEST as GUEST;

    /// `datagram` builds frames to the guest. With the guest at both ends, they parse as its own.
    fn from_guest(payload: &[u8]) -> (Flow, Vec<u8>) {
        let flow = Flow { guest_port: 9, remote: SocketAddrV4::new(GUEST, 9) };
        (flow, datagram(GUEST, flow, payload).unwrap())
    }

    #[test]
    fn a_forged_source_address_is_ignored() {
        let flow = Flow { guest_port: 9, remote: SocketAddrV4::new(ROUTER, 9) };
        assert_eq!(Packet::parse(&datagram(GUEST, flow, b"x").unwrap(), GUEST), Packet::Ignored);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn a_datagram_parses_to_its_payload(payload: Vec<u8>) {
            let (flow, frame) = from_guest(&payload);
            prop_assert_eq!(Packet::parse(&frame, GUEST), Packet::Datagram(flow, &payload));
        }

        #[test]
        fn a_damaged_frame_is_sorted_within_its_bounds(
            damage in prop::collection::vec((12..60usize, any::<u8>()), 0..4),
            protocol in prop::sample::select(&[1u8, 6, 17][..]),
            size in 0..90usize,
        ) {
            let (_, mut frame) = from_guest(&[0x50; 40]);
            frame[23] = protocol;
            damage.into_iter().for_each(|(at, byte)| frame[at] = byte);
            frame.truncate(size.max(10) + 10);
            if let Packet::Datagram(_, payload) = Packet::parse(&frame, GUEST) {
                prop_assert!(payload.len() <= 40);
            }
            prop_assert!(unreachable(&frame).is_none_or(|reply| reply.len() == 70));
        }
    }
}
