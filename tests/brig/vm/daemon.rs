use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Started, World, eventually, signal};

const SOCKET: &str = ".brig/brigd.sock";

pub fn start(world: &World) -> Started {
    let daemon = world.start("brigd");
    eventually("brigd", || UnixStream::connect(world.path(SOCKET)).ok());
    daemon
}

/// One connection, as the world's user.
pub fn ask(world: &World, lines: impl AsRef<[u8]>) -> Vec<Value> {
    let client = "import socket, sys
s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1])
try: s.sendall(sys.stdin.buffer.read()); s.shutdown(socket.SHUT_WR)
except OSError: pass
try:
    for line in s.makefile(): print(line, end='')
except OSError: pass";
    let answers = world.feed(&format!("/usr/bin/python3 -Sc \"{client}\" {SOCKET}"), lines).ok();
    answers.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_bad_line_does_not_end_the_daemon() {
    let world = World::new();
    world.profile("needy", "kind: shell\nsecrets: [missing]\n");
    drop(start(&world));
    let daemon = start(&world);
    world.run("brigd").fails(1, &format!("pid {}", daemon.0.id()));
    world.run("brigd --sockets x").fails(2, "usage");
    assert_eq!(world.shell(&format!("stat -c %a {SOCKET}")).ok(), "600\n");
    assert!(world.brig("doctor").ok().contains("ok  brigd"));

    let lines = [
        ("{", 2),
        ("[]", 2),
        (r#"{"v": 2, "op": "status"}"#, 2),
        (r#"{"op": "exec"}"#, 2),
        (r#"{"op": "ensure"}"#, 2),
        (r#"{"op": "ensure", "agent": "--help"}"#, 3),
        (r#"{"op": "ensure", "agent": "needy"}"#, 6),
        (r#"{"op": "stop", "agent": "host", "later": true}"#, 0),
        (r#"{"op": "version"}"#, 0),
    ];
    let answers = ask(&world, lines.map(|(line, _)| line).join("\r\n\n"));
    assert_eq!(
        json!(answers.iter().map(|answer| &answer["code"]).collect::<Vec<_>>()),
        json!(lines.map(|(_, code)| code))
    );
    assert_eq!(answers[8]["version"], world.brig("version --json").json()["data"]["version"]);

    let oversized = ask(&world, format!("{}\n{{\"op\": \"status\"}}\n", " ".repeat(1 << 20)));
    assert!(oversized.len() == 1 && oversized[0]["error"].as_str().unwrap().contains("1 MiB"));

    // Root passes the socket's mode, and is another user all the same.
    let mut direct = UnixStream::connect(world.path(SOCKET)).unwrap();
    let _ = direct.write_all(b"{\"op\": \"status\"}\n");
    let answer: Value =
        serde_json::from_str(&BufReader::new(direct).lines().next().unwrap().unwrap()).unwrap();
    assert_eq!(answer["code"], u8::from(rustix::process::getuid().as_raw() != world.uid));
}

mod slow {
    use super::*;

    #[test]
    fn many_clients_at_once_share_one_sandbox() {
        let world = World::new().with_kernel();
        let mut daemon = start(&world);
        // An upgrade replaces the file under it.
        world.shell("cd ../bin; cp brig new; mv new brig").ok();
        let home = world.path(".brig/homes/brig-host-my-task");
        let session = json!({"agent": "host", "name": "My Task", "sandbox": "brig-host-my-task", "workspace": home, "running": true});
        std::thread::scope(|scope| {
            for id in 0..100 {
                let world = &world;
                let session = &session;
                scope.spawn(move || {
                let answer = &ask(world, json!({"id": id.to_string(), "op": "ensure", "agent": "host", "name": "My Task"}).to_string())[0];
                let warnings = ["the session \"My Task\" is host@my-task"];
                assert_eq!(*answer, json!({"v": 1, "id": id.to_string(), "ok": true, "code": 0, "warnings": warnings, "sessions": [session]}));
            });
            }
        });
        assert_eq!(world.processes("qemu-system").len(), 1);

        let status = || ask(&world, r#"{"op": "status"}"#)[0]["sessions"].clone();
        assert_eq!(status(), json!([session]));
        world.brig("stop host@my-task").ok();
        assert_eq!(status()[0]["running"], false);
        let answers = ask(
            &world,
            "{\"op\": \"ensure\", \"agent\": \"host\"}\n{\"op\": \"stop\", \"agent\": \"host@my-task\"}",
        );
        assert!(
            answers.iter().all(|answer| answer["ok"] == true)
                && status().as_array().unwrap().len() == 1
        );

        signal(daemon.0.id(), Signal::TERM);
        assert!(daemon.status() == 0 && !world.path(SOCKET).exists());
        assert!(world.brig("ls").ok().contains("running"));
    }
}
