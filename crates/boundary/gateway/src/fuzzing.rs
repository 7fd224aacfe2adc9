//! What the fuzz targets `packets` and `requests` check.

use std::io::{Read, Write};
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;

use brig_egress::Host;
use smoltcp::wire::{EthernetFrame, IpProtocol};

use crate::addresses::{LONE_GUEST, ROUTER};
use crate::inspect::{Claim, Inspector};
use crate::poll::SWITCH;
use crate::setup::Setup;
use crate::traffic_log::TrafficLog;
use crate::{Change, Gateway, packet};

/// Sends frames through a whole gateway. In `bytes`, each frame follows its kind and its length. The gateway has been
/// given no policy, or else must ask about everything, so it must dial nothing.
pub fn packets(mut bytes: &[u8]) {
    let (mut guest, link) = UnixStream::pair().unwrap();
    guest.set_nonblocking(true).unwrap();
    let poll = mio::Poll::new().unwrap();
    let setup = Setup { traffic: "/nonexistent".into(), switch_port: None };
    let traffic_log = TrafficLog::open(&setup, std::io::sink()).unwrap();
    let registry = poll.registry().try_clone().unwrap();
    let mut gateway = Gateway::new(setup, traffic_log, link, None, registry).unwrap();
    if bytes.len() % 2 == 1 {
        (gateway.gate.rules.policy, gateway.gate.rules.access.asks) = (Default::default(), true);
    }
    while let Some((&[kind, size], rest)) = bytes.split_first_chunk() {
        let body;
        (body, bytes) = rest.split_at(rest.len().min(size.into()));
        let frame = frame(kind, body);
        guest.write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()).unwrap();
        gateway.link.wake();
        gateway.run_due().unwrap();
        for question in gateway.connections.take_questions() {
            gateway.apply(Change::EndWait { subject: question.subject, allows: false }).unwrap();
        }
        let mut replies = Vec::new();
        // The socket is non-blocking, so this ends in an error once it is empty.
        let _ = guest.read_to_end(&mut replies);
        let mut replies = &replies[..];
        while let Some((size, rest)) = replies.split_first_chunk() {
            let reply;
            (reply, replies) = rest.split_at(u32::from_be_bytes(*size) as usize);
            assert!(EthernetFrame::new_checked(reply).is_ok());
        }
    }
    assert_eq!(gateway.watcher.last, SWITCH.0, "a host socket was opened");
}

/// Builds a frame. Most kinds get valid outer headers, whose checksum a fuzzer would seldom hit.
fn frame(kind: u8, body: &[u8]) -> Vec<u8> {
    let Some(protocol) =
        [IpProtocol::Tcp, IpProtocol::Udp, IpProtocol::Icmp].get(usize::from(kind & 3))
    else {
        return body.into();
    };
    let to = if kind & 4 == 0 { ROUTER } else { Ipv4Addr::new(192, 0, 2, 1) };
    let mut frame =
        packet::to_guest(LONE_GUEST, to, *protocol, body.len(), |room| room.copy_from_slice(body))
            .unwrap();
    // The source and destination hardware addresses are swapped, so that the frame comes from the guest.
    frame[..12].rotate_left(6);
    frame
}

/// Feeds a stream to the inspector. The first byte gives the port and the size of the pieces. The stream must come out
/// unchanged, and must stop once a name is refused.
pub fn requests(bytes: &[u8]) {
    let Some((shape, stream)) = bytes.split_first() else { return };
    let mut inspector = Inspector::new(80 + u16::from(shape & 1), None);
    let mut out = Vec::new();
    let good = Claim::Name(Host::parse("good.test").unwrap());
    let mut has_refused = false;
    let mut approve = |claim: Claim| {
        has_refused |= claim != good;
        claim == good
    };
    let lives = stream
        .chunks(usize::from(shape >> 1) + 1)
        .all(|piece| inspector.feed(piece, &mut out, &mut approve))
        && inspector.finish(&mut out, &mut approve);
    assert_eq!(lives, !has_refused);
    assert!(if lives {
        out == stream
    } else {
        stream.starts_with(&out) && out.len() < stream.len()
    });
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn no_frame_opens_a_socket_before_the_first_policy(frames in proptest::collection::vec((0..8u8, proptest::collection::vec(0..=255u8, 40)), 0..9)) {
        packets(&frames.into_iter().flat_map(|(kind, body)| [vec![kind, 40], body].concat()).collect::<Vec<_>>());
    }

    #[test]
    fn a_stream_goes_on_unchanged_or_ends(stream in ".(GET / HTTP/1.1\r\n|Host: (good|evil).test\r\n|\r\n|.){0,9}") {
        requests(stream.as_bytes());
    }
}
