//! A host that reaches the world only through a proxy.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;

use crate::support::images::Requests;
use crate::support::{HOST_ADDRESS, REMOTE_ADDRESS, World, greet, serve_tcp};

/// As Squid does by default, it tunnels to port 443 only. To it, every name is the remote machine.
fn proxy() -> Requests {
    let requests = Requests::default();
    let seen = requests.clone();
    serve_tcp("127.0.0.1:3128", move |client| {
        let mut reader = BufReader::new(&client);
        let head: Vec<_> = (&mut reader)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let Some(first) = head.first() else { return };
        seen.lock().unwrap().push(first.clone());
        let is_tunnel = head[0].starts_with("CONNECT");
        if !head.contains(&"Proxy-Authorization: Basic bWU6cGFzcw==".into())
            || is_tunnel && !head[0].contains(":443 ")
        {
            return drop((&client).write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n"));
        }
        let mut server =
            TcpStream::connect((REMOTE_ADDRESS, if is_tunnel { 443 } else { 80 })).unwrap();
        match is_tunnel {
            true => (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap(),
            false => write!(
                server,
                "GET /{} HTTP/1.0\r\n\r\n",
                head[0].split(['/', ' ']).nth(4).unwrap()
            )
            .unwrap(),
        }
        std::thread::scope(|scope| {
            scope.spawn(|| {
                io::copy(&mut &server, &mut &client)
                    .and_then(|_| client.shutdown(std::net::Shutdown::Both))
            });
            let _ = io::copy(&mut reader, &mut &server)
                .and_then(|_| server.shutdown(std::net::Shutdown::Write));
        });
    });
    requests
}

#[test]
fn guest_traffic_goes_through_the_hosts_proxy() {
    let world = World::new().with_kernel();
    world.certificates_beside_all_roots("DNS:outside.test,DNS:inside.corp.test");
    let (_server, requests) =
        (world.remote(|| (greet("0.0.0.0:22", "ssh"), world.web_server())), proxy());
    world.hosts(&format!("{REMOTE_ADDRESS} inside.corp.test known.test\n{HOST_ADDRESS} near.test"));
    world.debian_image("");
    world.shell("cat ca.crt ca.key > both.pem").ok();
    let run = "SSL_CERT_FILE=both.pem NO_PROXY=corp.test brig run host -d --image oci:img:base";
    world
        .run(&format!("ALL_PROXY=socks5://localhost:1 {run}"))
        .fails(1, "ALL_PROXY is not a proxy");
    world.run(&format!("ALL_PROXY=http://me:pass@localhost:3128 {run}")).ok();

    let fetched = world.guest("curl -sS https://outside.test/page outside.test/page https://inside.corp.test/page; cat < /dev/tcp/known.test/22");
    assert_eq!(fetched.ok(), "page\npage\npage\nssh");
    let expected = [
        "CONNECT outside.test:443",
        "CONNECT outside.test:80",
        "GET http://outside.test:80/page",
        "CONNECT known.test:22",
    ];
    assert_eq!(
        std::mem::take(&mut *requests.lock().unwrap()),
        expected.map(|line| format!("{line} HTTP/1.1"))
    );
    let trusted = "{ grep -r PRIVATE /run/brig /usr/local/share; env | grep -i proxy; } || true; cmp $NODE_EXTRA_CA_CERTS /usr/local/share/ca-certificates/*; env -i curl -sS https://outside.test/page";
    assert_eq!(world.guest(trusted).ok(), "page\n");

    // The proxy is no way round the guards or the policy.
    world.policy("p", "default: deny, allow: [{host: outside.test}, {host: near.test}]");
    world.brig("policy attach p host").ok();
    requests.lock().unwrap().clear();
    for attempt in [
        "https://near.test",
        "https://evil.test",
        "-x outside.test:80 http://evil.test",
        "-px outside.test:80 https://evil.test",
    ] {
        assert_ne!(world.guest(&format!("curl -sS {attempt}")).status, 0, "{attempt}");
    }
    assert!(
        requests
            .lock()
            .unwrap()
            .iter()
            .all(|request| request.starts_with("CONNECT outside.test:80"))
    );
    world.shell("! grep -r 'me:pass\\|bWU6cGFzcw' --exclude '*.ext4' .brig").ok();
}
