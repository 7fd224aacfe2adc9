use rustix::process::{Resource, getrlimit, setrlimit};

use crate::support::{REMOTE_ADDRESS, World, echo_tcp, eventually};

mod slow {
    use super::*;

    #[test]
    fn thousands_of_connections_take_bounded_room() {
        let mut files = getrlimit(Resource::Nofile);
        files.current = files.maximum;
        setrlimit(Resource::Nofile, files).unwrap();
        let world = World::booted();
        let _idle = world.remote(|| {
            echo_tcp("0.0.0.0:7");
            [8, 9].map(|port| {
                std::net::TcpListener::bind(("0.0.0.0", port))
                    .inspect(|idle| rustix::net::listen(idle, 4096).unwrap())
                    .unwrap()
            })
        });
        let gateway = world.processes("__gateway")[0];
        let descriptors = || std::fs::read_dir(format!("/proc/{gateway}/fd")).unwrap().count();
        let kilobytes = || {
            let status = std::fs::read_to_string(format!("/proc/{gateway}/status")).unwrap();
            status
                .split_once("RssAnon:")
                .unwrap()
                .1
                .split_whitespace()
                .next()
                .unwrap()
                .parse::<u64>()
                .unwrap()
        };
        let at_rest = descriptors();
        let run = |script: &str| {
            world.write("demo/load.py", format!("import socket\ndef dial(port):\n    s = socket.socket(); s.connect(('{REMOTE_ADDRESS}', port)); return s\n{script}"));
            world.guest("/usr/bin/python3 load.py")
        };
        let settle = || {
            eventually("the gateway to close them", || (descriptors() == at_rest).then(kilobytes))
        };

        run("all = [dial(7) for _ in range(1000)]\nfor s in all: s.send(b'x')\nassert {s.recv(1) for s in all} == {b'x'}").ok();
        let before = settle();
        // `make soak` asks for 10,000, which takes minutes under emulation.
        let in_a_row: u64 =
            std::env::var("BRIG_TEST_CONNECTIONS").map_or(1000, |count| count.parse().unwrap());
        run(&format!("for _ in range({in_a_row}):\n    s = dial(7); s.send(b'x'); assert s.recv(1) == b'x'; s.close()")).ok();
        assert!(settle() < before + 1000, "{before} kB, then {}", kilobytes());
        assert_eq!(
            world.brig("network log host --json").json()["data"]["destinations"][0]["count"],
            1000 + in_a_row
        );

        run("all = [dial(8 + n % 2) for n in range(4097)]")
            .fails(1, "ConnectionRefusedError")
            .fails(1, "4096 connections are open");
    }
}
