use std::io::{self, Write};
use std::net::UdpSocket;

use crate::support::{HOST_ADDRESS, REMOTE_ADDRESS, World, serve_tcp};

fn greet(address: &str, greeting: &'static str) {
    serve_tcp(address, move |mut stream| drop(stream.write_all(greeting.as_bytes())));
}

#[test]
fn names_tcp_and_udp_reach_another_machine() {
    let world = World::booted();
    world.remote(|| {
        greet("0.0.0.0:80", "hello");
        serve_tcp("0.0.0.0:7", |stream| drop(io::copy(&mut &stream, &mut &stream)));
        let socket = UdpSocket::bind("0.0.0.0:7").unwrap();
        std::thread::spawn(move || {
            let mut buffer = [0; 9000];
            while let Ok((size, from)) = socket.recv_from(&mut buffer) {
                socket.send_to(&buffer[..size], from).unwrap();
            }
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
    let log = world.brig("logs --gateway host").ok();
    assert!(
        log.contains("--host-port 8000 opens it") && log.contains("the host's own address"),
        "{log}"
    );

    // It opens and closes with no reboot, and belongs to the sandbox.
    world.guest("touch /tmp/same-boot").ok();
    assert_eq!(world.inside("host --host-port 8000", near).ok(), "near");
    assert_eq!(world.guest(near).ok(), "near");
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
