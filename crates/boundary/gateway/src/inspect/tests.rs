use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// What goes on when only `good.test` is approved, and whether the connection lives.
fn inspect(mut inspector: Inspector, stream: &[u8], piece: usize) -> (Vec<u8>, bool) {
    let mut out = Vec::new();
    let good = Claim::Name(Host::parse("good.test").unwrap());
    let lives = stream
        .chunks(piece)
        .all(|piece| inspector.feed(piece, &mut out, &mut |claim| claim == good));
    (out, lives)
}

fn hello_for(name: &'static str, fragment: Option<usize>) -> Vec<u8> {
    let roots = rustls::RootCertStore::empty();
    let mut config = rustls::ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ))
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_root_certificates(roots)
    .with_no_client_auth();
    config.max_fragment_size = fragment;
    let mut client =
        rustls::ClientConnection::new(Arc::new(config), name.try_into().unwrap()).unwrap();
    let mut bytes = Vec::new();
    while client.wants_write() {
        client.write_tls(&mut bytes).unwrap();
    }
    bytes
}

const GOOD: &str = "POST / HTTP/1.1\r\nHost: Good.test.:80\r\nContent-Length: 17\r\n\r\nHost: in.the.body\
    PUT / HTTP/1.1\r\nhost: good.test\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n";

#[test]
fn a_hello_is_held_until_its_name_is_known_however_it_is_cut() {
    for (fragment, piece) in [(None, 9000), (None, 1), (Some(64), 7)] {
        let good = hello_for("good.test", fragment);
        assert_eq!(inspect(Inspector::default(), &good, piece), (good, true));
        assert_eq!(
            inspect(Inspector::default(), &hello_for("evil.test", fragment), piece),
            (Vec::new(), false)
        );
    }
}

#[test]
fn every_request_of_a_connection_is_judged() {
    for evil in [
        "GET / HTTP/1.1\r\nHost: evil.test\r\n\r\n",
        "\r\n \tget\t/\thttp/1.1\nHost: evil.test\n\n",
        "GET / HTTP/1.1\r\nHost: good.test\r\nHost: evil.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost : evil.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: good.test\r\n evil.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: good.test:1@evil.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: 192.0.2.1\r\n\r\n",
        "GET http://evil.test/ HTTP/1.1\r\nHost: good.test\r\n\r\n",
        "CONNECT evil.test:443 HTTP/1.1\r\n\r\n",
        "POST / HTTP/1.1\r\nHost: good.test\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n",
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    ] {
        for piece in [1, 1000] {
            let (out, lives) =
                inspect(Inspector::default(), format!("{GOOD}{evil}").as_bytes(), piece);
            let beyond = out.strip_prefix(GOOD.as_bytes()).unwrap();
            assert!(!lives && !beyond.trim_ascii_start().contains(&b'\n'), "{evil:?}");
        }
    }
}

#[test]
fn what_a_lenient_server_would_take_is_unreadable() {
    let hello = hello_for("evil.test", None);
    let alert = [0x15, 3, 1, 0, 2, 1, 0x5a];
    for (port, stream) in [
        (8080, b"GET /\r\nHost: evil.test\r\n\r\n".to_vec()),
        (8080, b"GET http://evil.test/\r\n".to_vec()),
        (8080, [GOOD.as_bytes(), b"\x81GET / HTTP/1.1\r\n"].concat()),
        (8443, [&alert[..], &hello].concat()),
        (443, [&[0x16, 4], &hello[2..]].concat()),
    ] {
        assert!(!inspect(Inspector::new(port, None), &stream, 3).1, "{stream:?}");
    }
    assert!(inspect(Inspector::new(443, None), b"SSH-2.0-x\r\n\0", 3).1);
}

#[test]
fn what_is_held_at_the_end_goes_on_only_if_it_is_approved() {
    for approved in [true, false] {
        let mut inspector = Inspector::default();
        let mut out = Vec::new();
        inspector.feed(b"GET / HTTP/1.0\r\n", &mut out, &mut |_| true);
        assert_eq!(
            (inspector.finish(&mut out, &mut |_| approved), out.len()),
            (approved, 16 * usize::from(approved))
        );
    }
}

#[test]
fn other_protocols_are_not_held_up() {
    let upgraded = b"GET / HTTP/1.1\r\nHost: good.test\r\nUpgrade: websocket\r\n\r\n\x81\x01x";
    for stream in
        [&b"SSH-2.0-x\r\n\0\0"[..], b"ping", b"\0\0\0\x08", b"*1\r\n", upgraded, &[b'x'; 100_000]]
    {
        assert_eq!(inspect(Inspector::default(), stream, 3000), (stream.to_vec(), true));
    }
}

#[test]
fn a_proxy_is_sent_only_requests_for_the_admitted_host() {
    let relayed = || {
        Inspector::new(80, Some(Relayed { authority: "good.test:80".into(), login: String::new() }))
    };
    let (out, _) = inspect(relayed(), GOOD.as_bytes(), 5);
    assert_eq!(String::from_utf8(out).unwrap(), GOOD.replace(" / ", " http://good.test:80/ "));
    for stream in [
        "GET http://good.test:81/ HTTP/1.0\r\n\r\n",
        "CONNECT /x HTTP/1.0\r\n\r\n",
        "\x16\x03",
        "GET http://evil.test/\n",
    ] {
        assert_eq!(inspect(relayed(), stream.as_bytes(), 1), (Vec::new(), false), "{stream:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..Default::default() })]

    #[test]
    fn what_goes_on_of_a_damaged_stream_is_its_own_beginning(
        is_tls: bool,
        damage in prop::collection::vec((0..160usize, any::<u8>()), 0..4),
        piece in 20..400usize,
    ) {
        let mut stream = if is_tls { hello_for("good.test", None) } else { GOOD.repeat(2).into_bytes() };
        damage.into_iter().for_each(|(at, byte)| stream[at] = byte);
        prop_assert!(stream.starts_with(&inspect(Inspector::default(), &stream, piece).0));
    }
}
