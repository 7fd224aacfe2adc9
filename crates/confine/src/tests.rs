use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;

use super::*;

/// What a thread behind the walls can still do. They are given the directories `own` and `shown`.
#[allow(unsafe_code)]
fn possible(walls: impl FnOnce(&Path, &Path) -> io::Result<Walls>) -> String {
    assert!(has_landlock(), "this test needs a kernel with Landlock, 5.19 or newer");
    // SAFETY: it takes no memory, and leaves every descriptor valid.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0, "run this through `make test`");
    assert!(Command::new("ip").args(["link", "set", "lo", "up"]).status().unwrap().success());
    let scratch = tempfile::tempdir().unwrap();
    let at = |path: &str| scratch.path().join(path);
    for name in ["own", "shown", "private"] {
        fs::create_dir(at(name)).unwrap();
        fs::write(at(name).join("file"), "").unwrap();
    }
    let (tcp, _unix) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), UnixListener::bind(at("socket")).unwrap());
    let mut child = Command::new("sleep").arg("60").spawn().unwrap();
    let mut walls = walls(&at("own"), &at("shown")).unwrap();
    let attempt = || {
        walls.raise().unwrap();
        [
            ("write-own", fs::write(at("own/file"), "").is_ok()),
            ("read-shown", fs::read(at("shown/file")).is_ok()),
            ("write-shown", fs::write(at("shown/file"), "").is_ok()),
            ("read-private", fs::read(at("private/file")).is_ok()),
            ("tcp", TcpStream::connect(tcp.local_addr().unwrap()).is_ok()),
            ("unix", UnixStream::connect(at("socket")).is_ok()),
            ("run", Command::new("/usr/bin/true").status().is_ok()),
            ("kill", child.kill().is_ok()),
        ]
    };
    let tried = std::thread::scope(|scope| scope.spawn(attempt).join().unwrap());
    child.kill().and_then(|()| child.wait()).unwrap();
    tried.iter().filter(|(_, worked)| *worked).map(|(name, _)| *name).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_file_server_reaches_only_its_shares() {
    let walls = |own: &Path, shown: &Path| {
        Walls::file_server(&[File::open(shown)?.as_fd()], &[File::open(own)?.as_fd()])
    };
    assert_eq!(possible(walls), "write-own read-shown");
}

#[test]
fn the_gateway_reaches_only_sockets_and_its_record() {
    assert_eq!(possible(|own, _| Walls::gateway(own)), "write-own tcp unix");
}

#[test]
fn the_proxy_reaches_nothing() {
    assert_eq!(possible(|_, _| Walls::proxy()), "");
}

#[test]
fn qemu_reaches_no_socket_and_no_file_of_the_users() {
    let walls = |_: &Path, shown: &Path| {
        Walls::qemu("/usr/bin/true".as_ref(), &[File::open(shown.join("file"))?.as_fd()])
    };
    // Its own filter stops it from starting a program, and only Linux 6.12 from sending a signal.
    assert_eq!(possible(walls).trim_end_matches(" kill"), "read-shown run");
}
