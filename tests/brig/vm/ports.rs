use std::net::{TcpListener, TcpStream, UdpSocket};

use crate::support::{DEADLINE, HOST_ADDRESS, World, eventually};

const SERVERS: &str = r#"cat > /tmp/serve.py <<'END'
import socket, threading
def echo(connection):
    while data := connection.recv(65536): connection.sendall(data)
    connection.close()
def serve(listener):
    while True: threading.Thread(target=echo, args=[listener.accept()[0]]).start()
for address in [("127.0.0.1", 3000), ("::1", 3001), ("0.0.0.0", 3002)]:
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    threading.Thread(target=serve, args=[socket.create_server(address, family=family)]).start()
udp = socket.socket(type=socket.SOCK_DGRAM); udp.bind(("127.0.0.1", 53))
print(flush=True)
while True: udp.sendto(*udp.recvfrom(9000))
END
read < <(exec /usr/bin/python3 /tmp/serve.py)"#;

fn echoes(address: &str, size: usize) -> bool {
    let (Ok(stream), sent) = (TcpStream::connect(address), vec![7; size]) else { return false };
    let mut received = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::io::copy(&mut &sent[..], &mut &stream)
                .and_then(|_| stream.shutdown(std::net::Shutdown::Write))
        });
        std::io::copy(&mut &stream, &mut received).is_ok() && received == sent
    })
}

#[test]
fn published_ports_follow_the_sandboxs_record() {
    let world = World::new().with_kernel();
    let _keeps_the_link = world.remote(|| UdpSocket::bind("0.0.0.0:0"));
    world.policy("closed", "default: deny");
    world.brig("policy attach closed host").ok();
    world.brig("network publish host 3000").ok();
    world.inside("host --publish 8001:3001 --publish 5353:53/udp", SERVERS).ok();
    assert!(echoes("127.0.0.1:3000", 20 << 20) && echoes("127.0.0.1:8001", 1));
    assert!(!echoes(&format!("{HOST_ADDRESS}:3000"), 1));
    for _ in 0..2 {
        let client = UdpSocket::bind("127.0.0.1:0").unwrap();
        client.set_read_timeout(Some(DEADLINE)).unwrap();
        client.send_to(&[1; 5000], "127.0.0.1:5353").unwrap();
        assert_eq!(client.recv(&mut [0; 9000]).unwrap(), 5000);
    }

    let ports = world.brig("network publish host 0.0.0.0:3000:3002 9000 --json").json();
    assert_eq!(
        ports["data"]["ports"][0],
        serde_json::json!({"host": "0.0.0.0:3000", "guest": 3002, "protocol": "tcp", "live": true})
    );
    assert!(echoes(&format!("{HOST_ADDRESS}:3000"), 1) && !echoes("127.0.0.1:9000", 1));

    let (taken, before) =
        (TcpListener::bind("127.0.0.1:7000").unwrap(), world.brig("network ls host").ok());
    for line in ["network publish host 3000:1 7000", "run -d host --publish 7000"] {
        world.brig(line).fails(1, "127.0.0.1:7000: that host port is taken");
        assert_eq!(world.brig("network ls host").ok(), before);
    }
    assert!(echoes(&format!("{HOST_ADDRESS}:3000"), 1));
    drop(taken);

    let open = TcpStream::connect("127.0.0.1:8001").unwrap();
    world.brig("network unpublish host 8001").ok();
    assert!(!echoes("127.0.0.1:8001", 1) && !matches!(open.peek(&mut [0]), Ok(1)));

    world.brig("stop host").ok();
    assert!(world.brig("network ls host").ok().ends_with("pending\n"));
    let taken = eventually("the port to be free", || TcpListener::bind("127.0.0.1:9000").ok());
    world
        .brig("run -d host")
        .fails(1, "that host port is taken")
        .fails(1, "brig network unpublish host");
    drop(taken);
    world.guest(SERVERS).ok();
    assert!(echoes("127.0.0.1:3000", 1));
    world.brig("rm host").ok();
    assert_eq!(world.brig("network ls host").ok(), "host publishes no ports\n");
}

#[test]
fn a_port_appears_while_the_guest_listens_unless_it_is_low_taken_or_past_the_cap() {
    let world = World::booted();
    let taken = std::net::TcpListener::bind("127.0.0.1:3001").unwrap();
    world.write("demo/serve.py", "import socket, sys, time\nheld = [socket.create_server(('127.0.0.1', int(port))) for port in sys.argv[1:]]\nprint(flush=True)\nwhile True: held[0].accept()[0].sendall(b'guest')\n");
    let mut server = world.start("brig -q sh host python3 serve.py 3000 3001 999");
    server.first_line();
    let answer = |port: u16| {
        std::io::read_to_string(std::net::TcpStream::connect(("127.0.0.1", port)).ok()?).ok()
    };
    let mut private = world.start("brig -q sh host python3 serve.py 40000");
    private.first_line();
    world
        .guest("true")
        .succeeds_with("listens on 999, 3000, 3001\n")
        .succeeds_with("brig network publish host 8999:999 3000 3001");
    assert_eq!(answer(3000), None);
    drop(private);
    eventually("its end", || (world.guest("pgrep -f 'serve.py 4[0]'").status != 0).then_some(()));

    world.brig("run --auto-publish host -d").ok();
    assert_eq!(eventually("the port", || answer(3000)), "guest");
    let listed =
        || world.brig("network ls host --json").json()["data"]["ports"].as_array().unwrap().clone();
    assert_eq!((listed().len(), &listed()[0]["automatic"]), (1, &true.into()));
    world.brig("network unpublish host 3000").fails(1, "--no-auto-publish");
    // A host program that restarts finds its port as it left it.
    drop(taken);
    let mut flood = world.start("brig -q sh host -c 'exec python3 serve.py $(seq 4000 4050)'");
    flood.first_line();
    eventually("the cap", || (listed().len() >= 32).then_some(()));
    assert_eq!(listed().len(), 32);
    assert!(world.brig("network ls host").ok().contains("auto"));
    // The guest never accepts on this port, so a read would wait for ever.
    assert!(std::net::TcpStream::connect("127.0.0.1:3001").is_err());

    drop((server, flood));
    eventually("the ports to close", || listed().is_empty().then_some(()));
    assert_eq!(answer(3000), None);
}
