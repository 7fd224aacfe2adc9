#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags};
use rustix::process::{Gid, Pid, Uid, WaitOptions};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags};

use super::*;

/// Confines the process, and returns the ways to the directories `own` and `shown`.
type Confine = fn(Mechanisms, &Path, &Path) -> io::Result<[OwnedFd; 2]>;

/// A network and a `/run` of the test's own.
fn isolate() {
    // SAFETY: no descriptor table is unshared.
    let made =
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET | UnshareFlags::NEWNS) };
    made.expect("run this through `make test`");
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .unwrap();
    rustix::mount::mount("tmpfs", "/run", "tmpfs", MountFlags::empty(), c"").unwrap();
    rustix::mount::mount_change("/", MountPropagationFlags::SHARED | MountPropagationFlags::REC)
        .unwrap();
    assert!(Command::new("ip").args(["link", "set", "lo", "up"]).status().unwrap().success());
}

fn become_ordinary() {
    if rustix::process::getuid().is_root() {
        rustix::thread::set_thread_gid(Gid::from_raw(1234)).unwrap();
        rustix::thread::set_thread_uid(Uid::from_raw(1234)).unwrap();
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::Dumpable)
            .unwrap();
    }
    let none = CapabilitySet::empty();
    rustix::thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )
    .unwrap();
}

/// What `work` says, in a process that has one thread.
fn in_child(work: impl FnOnce() -> String) -> String {
    let (reader, mut writer) = io::pipe().unwrap();
    // SAFETY: the child only works on files and sockets, and leaves by `_exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let output = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        let _ = writer.write_all(
            output
                .unwrap_or_else(|cause| format!("{:?}", cause.downcast_ref::<String>()))
                .as_bytes(),
        );
        // SAFETY: see above.
        unsafe { libc::_exit(0) };
    }
    drop(writer);
    rustix::process::waitpid(Pid::from_raw(child), WaitOptions::empty()).unwrap();
    io::read_to_string(reader).unwrap()
}

/// What an ordinary user's process can still do once it is confined.
fn possible(mechanisms: Mechanisms, confine: Confine) -> String {
    isolate();
    let scratch = tempfile::tempdir_in("/tmp").unwrap();
    fs::set_permissions(&scratch, fs::Permissions::from_mode(0o777)).unwrap();
    let tried = || {
        become_ordinary();
        let host = Mechanisms::of_host();
        assert!(
            host.landlock && host.namespaces,
            "this test needs Landlock and user namespaces: {host:?}"
        );
        let at = |path: &str| scratch.path().join(path);
        for name in ["own", "shown", "private"] {
            fs::create_dir_all(at(name)).unwrap();
            fs::write(at(name).join("file"), "").unwrap();
        }
        fs::write(at("kernel"), "")
            .and(fs::create_dir("/run/user"))
            .and(fs::create_dir("/run/nscd"))
            .unwrap();
        let sockets = ["/run/user/bus", "/run/docker.sock", "/run/nscd/socket"];
        let _listening = sockets.map(|path| UnixListener::bind(path).unwrap());
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut other = Command::new("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
        let pipe = other.stdin.take().unwrap();
        let pid = other.id();

        let [own, shown] = confine(mechanisms, &at("own"), &at("shown")).unwrap();
        let opens = |top: &OwnedFd, path: &str, flags: OFlags| {
            rustix::fs::openat(top, path, flags, Mode::empty()).is_ok()
        };
        // SAFETY: these calls take only numbers.
        let signals = unsafe {
            libc::syscall(libc::SYS_tgkill, pid, pid, 0) == 0
                || libc::fcntl(pipe.as_raw_fd(), libc::F_SETOWN, pid) == 0
        };
        let tried = [
            ("write-own", opens(&own, "file", OFlags::WRONLY)),
            ("read-shown", opens(&shown, "file", OFlags::RDONLY)),
            ("write-shown", opens(&shown, "file", OFlags::WRONLY)),
            (
                "read-private",
                fs::read(at("private/file")).is_ok()
                    || opens(&own, "../private/file", OFlags::RDONLY),
            ),
            ("tcp", TcpStream::connect(tcp.local_addr().unwrap()).is_ok()),
            ("bus", UnixStream::connect(sockets[0]).is_ok()),
            ("docker", UnixStream::connect(sockets[1]).is_ok()),
            ("resolver", UnixStream::connect(sockets[2]).is_ok()),
            ("run", Command::new("/usr/bin/true").status().is_ok()),
            ("signal", signals || other.kill().is_ok()),
        ];
        drop(pipe);
        let _ = other.wait();
        tried
            .iter()
            .filter(|(_, worked)| *worked)
            .map(|(name, _)| *name)
            .collect::<Vec<_>>()
            .join(" ")
    };
    in_child(tried)
}

const LANDLOCK: Mechanisms = Mechanisms { landlock: true, namespaces: false };
const NAMESPACES: Mechanisms = Mechanisms { landlock: false, namespaces: true };
const BOTH: Mechanisms = Mechanisms { landlock: true, namespaces: true };

/// As a process that knows the paths would try.
fn by_path(own: &Path, shown: &Path) -> io::Result<[OwnedFd; 2]> {
    let open_path = |path: &Path| {
        namespaces::open_path(path).or_else(|_| io::stdin().as_fd().try_clone_to_owned())
    };
    Ok([open_path(own)?, open_path(shown)?])
}

#[test]
fn another_program_cannot_make_a_call_by_its_x32_number() {
    let survives = |number: libc::c_long| {
        in_child(|| {
            seccompiler::apply_filter(&seccomp::other_program(false).unwrap()).unwrap();
            // SAFETY: `getpid` takes no arguments.
            unsafe { libc::syscall(number) };
            "yes".into()
        })
    };
    assert_eq!([libc::SYS_getpid, libc::SYS_getpid | 0x4000_0000].map(survives), ["yes", ""]);
}

#[test]
fn with_no_walls_every_attempt_succeeds() {
    assert_eq!(
        possible(BOTH, |_, own, shown| by_path(own, shown)),
        "write-own read-shown write-shown read-private tcp bus docker resolver run signal"
    );
}

#[test]
fn the_file_server_reaches_only_its_shares() {
    let confine: Confine = |mechanisms, own, shown| {
        let mut confinement = Confinement::file_server(mechanisms, &[own, shown])?;
        let held = [
            confinement.admit(namespaces::open_path(own)?, Access::Change)?,
            confinement.admit(namespaces::open_path(shown)?, Access::Read)?,
        ];
        confinement.apply().map(|()| held)
    };
    for mechanisms in [LANDLOCK, NAMESPACES, BOTH] {
        assert_eq!(possible(mechanisms, confine), "write-own read-shown", "{mechanisms:?}");
    }
}

#[test]
fn the_gateway_reaches_only_the_network_the_resolver_and_its_record() {
    let confine: Confine = |mechanisms, own, shown| {
        Confinement::gateway(mechanisms, own, None)?.apply().and_then(|()| by_path(own, shown))
    };
    for mechanisms in [NAMESPACES, BOTH] {
        assert_eq!(possible(mechanisms, confine), "write-own tcp resolver", "{mechanisms:?}");
    }
    // Landlock cannot close a unix socket.
    assert_eq!(possible(LANDLOCK, confine), "write-own tcp bus docker resolver");
}

#[test]
fn the_proxy_reaches_nothing() {
    for mechanisms in [LANDLOCK, NAMESPACES, BOTH] {
        assert_eq!(
            possible(mechanisms, |mechanisms, own, shown| Confinement::proxy(mechanisms)?
                .apply()
                .and_then(|()| by_path(own, shown))),
            "",
            "{mechanisms:?}"
        );
    }
}

#[test]
fn qemu_reaches_no_socket_and_no_file_of_the_users() {
    let confine: Confine = |mechanisms, own, shown| {
        let kernel = File::open(shown.join("../kernel"))?;
        Confinement::qemu(mechanisms, "/usr/bin/true".as_ref(), &[kernel.as_fd()])?.apply()?;
        let again = brig_unix::descriptors::path_of(&kernel);
        assert!(File::options().write(true).open(&again).is_err(), "it can write {again}");
        File::open(again).and_then(|_| by_path(own, shown))
    };
    for mechanisms in [LANDLOCK, NAMESPACES, BOTH] {
        // Its own filter stops it from starting a program.
        assert_eq!(possible(mechanisms, confine), "run", "{mechanisms:?}");
    }
}

#[test]
fn the_disk_maker_writes_only_its_own_directory() {
    let packaged: Confine = |mechanisms, own, shown| {
        Confinement::sqfstar(mechanisms, "/usr/bin/true".as_ref(), own)?
            .apply()
            .and_then(|()| by_path(own, shown))
    };
    let other: Confine = |mechanisms, own, shown| {
        Confinement::sqfstar(mechanisms, &shown.join("file"), own)?
            .apply()
            .and_then(|()| by_path(own, shown))
    };
    for mechanisms in [LANDLOCK, NAMESPACES, BOTH] {
        assert_eq!(possible(mechanisms, packaged), "write-own run", "{mechanisms:?}");
        assert_eq!(
            possible(mechanisms, other),
            "write-own read-shown read-private run",
            "{mechanisms:?}"
        );
    }
}

#[test]
fn a_landlock_that_takes_no_more_rules_is_found_out() {
    let output = in_child(|| {
        let before = LANDLOCK.self_test();
        // The kernel stacks at most 16 sets of rules.
        let stack = || -> io::Result<()> {
            let mut rules = Rules::new(Network::Host)?;
            rules.allow(namespaces::open_path("/".as_ref())?, Access::Change)?;
            rules.enforce()
        };
        while stack().is_ok() {}
        format!("{} {}", before.is_ok(), LANDLOCK.self_test().unwrap_err())
    });
    assert!(output.starts_with("true ") && output.contains("restrict"), "{output}");
}

#[test]
fn a_qemu_that_is_not_packaged_reads_the_users_files_and_writes_none() {
    let confine: Confine = |mechanisms, own, shown| {
        Confinement::qemu(mechanisms, &shown.join("file"), &[])?
            .apply()
            .and_then(|()| by_path(own, shown))
    };
    for mechanisms in [LANDLOCK, NAMESPACES] {
        assert_eq!(possible(mechanisms, confine), "read-shown read-private run", "{mechanisms:?}");
    }
}
