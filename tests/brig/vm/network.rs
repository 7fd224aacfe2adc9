use std::io::{Read, Write};
use std::net::{Shutdown, UdpSocket};
use std::time::Duration;

use crate::support::{
    HOST_ADDRESS, REMOTE_ADDRESS, World, echo_tcp, echo_udp, eventually, greet, ip, serve_tcp,
};

#[test]
fn names_tcp_and_udp_reach_another_machine() {
    let world = World::booted();
    world.remote(|| {
        greet("0.0.0.0:80", "hello");
        echo_tcp("0.0.0.0:7");
        echo_udp("0.0.0.0:7");
        // Closing with bytes unread sends a reset after the answer.
        serve_tcp("0.0.0.0:13", |mut stream| {
            drop(stream.read(&mut [0]).and_then(|_| stream.write_all(b"no")))
        });
    });
    assert_eq!(world.guest("getent hosts far.test").status, 2);
    world.hosts(&format!("{REMOTE_ADDRESS} far.test"));
    assert_eq!(world.guest("cat < /dev/tcp/far.test/80").ok(), "hello");
    world.guest("cat < /dev/tcp/far.test/81").fails(1, "Connection refused");

    world.write(
        "demo/echo.py",
        "import os, socket, threading
udp = socket.socket(type=socket.SOCK_DGRAM); udp.connect(('far.test', 7))
udp.send(b'x' * 5000); assert udp.recv(9000) == b'x' * 5000
for _ in range(10):
    early = socket.create_connection(('far.test', 13)); early.send(bytes(100)); assert early.recv(9) == b'no'
data = os.urandom(1 << 20) * 20
tcp = socket.create_connection(('far.test', 7))
threading.Thread(target=lambda: (tcp.sendall(data), tcp.shutdown(socket.SHUT_WR))).start()
print(tcp.makefile('rb').read() == data)
",
    );
    assert_eq!(world.guest("/usr/bin/python3 echo.py").ok(), "True\n");
}

#[test]
fn the_host_is_closed_but_for_the_ports_that_the_user_opens() {
    let world = World::booted();
    world.remote(|| greet("0.0.0.0:80", "far"));
    greet("0.0.0.0:8000", "near");
    world.hosts(&format!("{HOST_ADDRESS} near.test"));
    let near = "cat < /dev/tcp/host.brig.internal/8000";
    for address in [HOST_ADDRESS, "near.test", "host.brig.internal", "198.18.1.1"] {
        world.guest(&format!("cat < /dev/tcp/{address}/8000")).fails(1, "Connection refused");
    }
    world
        .guest(&format!("exec 3<>/dev/udp/{HOST_ADDRESS}/8000; echo >&3; cat <&3"))
        .fails(1, "Connection refused");
    world.guest(near).fails(1, "→ brig run -d host --host-port 8000");
    world.brig("config set hostPorts 7").ok();
    world.guest(near).fails(1, "→ brig run -d host --host-port 7 --host-port 8000");
    world.brig("config unset hostPorts").ok();
    let log = world.brig("logs --gateway host").ok();
    assert!(
        log.contains("`--host-port 8000` allows it") && log.contains("the host's own address"),
        "{log}"
    );

    // It opens and closes with no reboot, and belongs to the sandbox.
    world.guest("touch /tmp/same-boot").ok();
    assert_eq!(world.inside("host --host-port 8000", near).ok(), "near");
    assert_eq!(world.guest(near).ok(), "near");
    let both = "cat < /dev/tcp/host.brig.internal/2 || cat < /dev/tcp/host.brig.internal/1";
    world.guest(both).fails(1, "→ brig run -d host --host-port 8000 --host-port 1 --host-port 2\n");
    world.brig("sh host --offline true").fails(1, "--host-port none");
    world
        .inside("host --host-port none", &format!("cat /tmp/same-boot; {near}"))
        .fails(1, "Connection refused");

    world
        .inside("host --offline", &format!("cat < /dev/tcp/{REMOTE_ADDRESS}/80"))
        .fails(1, "Network is unreachable");
    assert_eq!(world.guest("ls /sys/class/net").ok(), "lo\n");
    assert_eq!(world.processes("__gateway").len(), 0);
    let network = &world.brig("info host --json --network isolated").json()["data"]["network"];
    assert_eq!(network, "offline (no egress); isolated from its next boot");
}

#[test]
fn an_upload_reaches_a_slow_server_that_has_closed_its_own_side() {
    let world = World::booted();
    let (tell, sizes) = std::sync::mpsc::channel();
    world.remote(|| {
        serve_tcp("0.0.0.0:9", move |mut stream| {
            stream.shutdown(Shutdown::Write).unwrap();
            // Slower than the guest, so that its last bytes wait in the gateway.
            let read = |_: &u8| {
                std::thread::sleep(Duration::from_millis(40));
                std::io::copy(&mut (&mut stream).take(64 << 10), &mut std::io::sink()).unwrap()
            };
            tell.send([0; 200].iter().map(read).sum::<u64>()).unwrap();
        })
    });
    world.guest(&format!("head -c 12000000 /dev/zero > /dev/tcp/{REMOTE_ADDRESS}/9")).ok();
    assert_eq!(sizes.recv().unwrap(), 12_000_000);
}

#[test]
fn the_guest_gets_the_answers_of_the_hosts_resolver() {
    let world = World::booted();
    let status = |query: &str| world.guest(&format!("dig {query} | grep -o 'status: [A-Z]*'")).ok();
    assert_eq!(status("a.test"), "status: SERVFAIL\n");

    // Too long for a datagram, so both legs go over TCP.
    let answer = |query: &[u8], whole: bool| {
        let is_text = query[query.len() - 3] == 16;
        let (flags, count) = if !is_text {
            ([0x81, 0x83], 0)
        } else if whole {
            ([0x81, 0x80], 8)
        } else {
            ([0x83, 0x80], 0)
        };
        let record = [&[0xc0, 12, 0, 16, 0, 1, 0, 0, 0, 9, 0, 251, 250][..], &[b'x'; 250]].concat();
        [
            &query[..2],
            &flags,
            &[0, 1, 0, count, 0, 0, 0, 0],
            &query[12..],
            &record.repeat(count.into()),
        ]
        .concat()
    };
    let socket = UdpSocket::bind("127.0.0.1:53").unwrap();
    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((size, from)) = socket.recv_from(&mut query) {
            socket.send_to(&answer(&query[..size], false), from).unwrap();
        }
    });
    serve_tcp("127.0.0.1:53", move |mut stream| {
        let mut query = [0; 512];
        let size = stream.read(&mut query).unwrap();
        let reply = answer(&query[2..size], true);
        stream.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()).unwrap();
    });
    assert_eq!(status("a.test"), "status: NXDOMAIN\n");
    assert_eq!(world.guest("dig +short txt a.test | grep -c xxx").ok(), "8\n");
}

#[test]
fn on_a_host_with_only_ipv6_a_name_still_connects() {
    let world = World::booted();
    world.remote(|| {
        ip("address add 2001:db8::2/64 dev far nodad");
        greet("[::]:80", "far");
        echo_udp("[::]:7");
    });
    ip("address flush dev near");
    ip("address add 2001:db8::1/64 dev near nodad");
    greet("[::]:80", "near");
    world.hosts(&format!(
        "{REMOTE_ADDRESS} both.test\n2001:db8::2 both.test six.test\n2001:db8::1 near.test"
    ));
    world.brig("network allow host six.test both.test").ok();
    for name in ["six.test", "both.test"] {
        assert_eq!(world.guest(&format!("cat < /dev/tcp/{name}/80")).ok(), "far");
    }
    assert_eq!(
        world.guest("exec 3<>/dev/udp/six.test/7; echo back >&3; head -1 <&3").ok(),
        "back\n"
    );
    world
        .guest("cat < /dev/tcp/near.test/80")
        .fails(1, "near.test:80 (it is the host's own address)");
}

mod slow {
    use super::*;

    #[test]
    fn shared_sandboxes_reach_each_other_until_a_policy_is_bound() {
        let world = World::new().with_kernel();
        world.brig("logs --gateway").fails(3, "no sandbox has joined");
        world.shell("brig run host@a -d --network shared & brig run host@b -d --network shared & brig run host -d; wait").ok();
        let address = world.inside("host@a", "hostname -I; head -c 20M /dev/urandom > /tmp/big; cd /tmp
        python3 -m http.server 80 &>/dev/null & until curl -s localhost >/dev/null; do sleep 1; done").ok();
        let address = address.trim();
        let sum = world.inside("host@a", "md5sum < /tmp/big").ok();
        assert_eq!(
            world
                .inside("host@b", "ping -qc1 brig-host-a >&2; curl -sS brig-host-a/big | md5sum")
                .ok(),
            sum
        );
        let reach = format!("curl -sSI {address}");
        world.guest(&reach).fails(7, "nothing is there");
        world.inside("host@b", &format!("exec 3<>/dev/tcp/{address}/4; (printf '\\0\\120HEAD / HTTP/1.0\\n\\n' >&3) || true; ! read <&3")).ok();
        world.inside("host@b", "curl -sS 198.18.0.99").fails(7, "");
        assert!(
            world.brig("logs --gateway").ok().contains("brig-host-b: refused tcp 198.18.0.99:80")
        );
        world.brig("logs --gateway host@b").fails(3, "shared network");

        world.policy("any", "default: allow");
        world.brig("policy attach any host -n a").ok();
        assert_eq!(
            world.brig("info host@a --json").json()["data"]["network"],
            "isolated (a network of this sandbox's own)"
        );
        world.inside("host@b", &reach).fails(7, "");
        world.inside("host@a", "test -s /tmp/big && curl -sS brig-host-b").fails(6, "");
        world.brig("policy detach any host -n a").ok();
        eventually("the peer", || (world.inside("host@b", &reach).status == 0).then_some(()));
        world.brig("stop host@a").ok();
        assert_eq!(world.inside("host@a", "hostname -I").ok().trim(), address);
    }
}
