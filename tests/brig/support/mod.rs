//! A throwaway home in a network namespace of its own, and ways to run things in it.
#![allow(unsafe_code)]

mod checks;
pub mod images;
mod net;
mod pty;
mod transcript;

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::mount::MountFlags;
use rustix::process::{Pid, Signal};

pub use self::checks::{DEADLINE, check};
pub use self::net::{
    DISTANT_ADDRESS, HOST_ADDRESS, NEIGHBOUR_ADDRESS, REMOTE_ADDRESS, echo_tcp, echo_udp, greet,
    ip, serve_tcp,
};
pub use self::pty::Pty;
pub use self::transcript::snapshot;

const UNPRIVILEGED: u32 = 1234;

pub struct World {
    _scratch: tempfile::TempDir,
    pub top: PathBuf,
    pub home: PathBuf,
    pub uid: u32,
    env: Vec<(String, String)>,
    /// The last field, since dropping it may fail the test.
    _checks: checks::Collector,
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    pub bytes: Vec<u8>,
}

impl Ran {
    /// The stdout of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        let place = Location::caller();
        check(|| {
            assert_eq!(
                self.status, 0,
                "at {place}\nstdout: {}\nstderr: {}",
                self.stdout, self.stderr
            )
        });
        self.stdout
    }

    /// Checks that the command succeeded, and said this on stderr.
    #[track_caller]
    pub fn succeeds_with(self, saying: &str) -> Ran {
        self.fails(0, saying)
    }

    /// Checks that the command ended with this status, and said this on stderr.
    #[track_caller]
    pub fn fails(self, status: i32, saying: &str) -> Ran {
        let place = Location::caller();
        let is_as_expected = self.status == status && self.stderr.contains(saying);
        check(|| assert!(is_as_expected, "at {place}, exit {}: {}", self.status, self.stderr));
        self
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }
}

/// A process that the test started, and ends.
pub struct Started(pub Child);

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Started {
    pub fn first_line(&mut self) -> String {
        BufReader::new(self.0.stdout.as_mut().unwrap())
            .lines()
            .next()
            .expect("it ended with no output")
            .unwrap()
    }

    pub fn status(&mut self) -> i32 {
        let status = eventually("the process to end", || self.0.try_wait().unwrap());
        status.code().or(status.signal().map(|signal| -signal)).unwrap()
    }
}

#[track_caller]
pub fn asset(path: &str) -> PathBuf {
    let default = || format!("/var/tmp/brig-assets-{}", rustix::process::getuid().as_raw()).into();
    let path = std::env::var_os("BRIG_TEST_ASSETS").map_or_else(default, PathBuf::from).join(path);
    assert!(path.exists(), "{} is missing; `make test` fetches it", path.display());
    path
}

#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        let asked = Instant::now();
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < checks::deadline(), "gave up waiting for {what}");
        // A costly probe rests longer, or it would take a core from the guests that it waits for.
        let rest = asked.elapsed() * 5;
        thread::sleep(rest.clamp(Duration::from_millis(20), Duration::from_secs(1)));
    }
}

pub fn signal(pid: u32, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

pub fn finish(command: &mut Command, input: &[u8]) -> Ran {
    let started =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child =
        started.unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
    let pid = child.id();
    let mut stdin = child.stdin.take().unwrap();
    let input = input.to_vec();
    let (done, result) = mpsc::channel();
    thread::spawn(move || stdin.write_all(&input));
    thread::spawn(move || done.send(child.wait_with_output().unwrap()));
    let output = result.recv_timeout(checks::deadline()).unwrap_or_else(|_| {
        signal(pid, Signal::KILL);
        panic!("{command:?} hung");
    });
    let text =
        |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(1 << 20)]).into_owned();
    let status = output.status.code().unwrap_or(-1);
    Ran { status, stdout: text(&output.stdout), stderr: text(&output.stderr), bytes: output.stdout }
}

impl World {
    /// For commands that boot nothing.
    pub fn new() -> World {
        World::with_home("home")
    }

    pub fn with_home(name: &str) -> World {
        let scratch = tempfile::Builder::new().prefix("brig-test-").tempdir_in("/tmp").unwrap();
        let top = scratch.path().canonicalize().unwrap();
        let ours = rustix::process::getuid();
        let uid = if ours.is_root() { UNPRIVILEGED } else { ours.as_raw() };
        let mut world = World {
            _scratch: scratch,
            home: top.join(name),
            top,
            uid,
            env: Vec::new(),
            _checks: checks::Collector::new(),
        };
        net::isolate(&world.top);
        world.own(&world.top);
        world.mkdir("");
        // Away from the checkout, which the test's user may not be able to reach.
        let bin = world.mkdir(world.top.join("bin"));
        for program in [env!("CARGO_BIN_EXE_brig"), env!("CARGO_BIN_EXE_brigd")].map(Path::new) {
            // A copy costs more than most tests do, but a link cannot cross file systems.
            if fs::hard_link(program, bin.join(program.file_name().unwrap())).is_err() {
                finish(Command::new("install").arg(program).arg(&bin), b"").ok();
            }
        }
        world.set("HOME", &world.home.display().to_string());
        world.set("TMPDIR", &world.top.display().to_string());
        world.set("PATH", &format!("{}:/usr/bin:/bin", bin.display()));
        world.set("GIT_CONFIG_NOSYSTEM", "1");
        // Never the developer's own keyring. A test that wants one starts it here.
        world.set("DBUS_SESSION_BUS_ADDRESS", &format!("unix:path={}/bus", world.top.display()));
        world
    }

    /// Its guests are restored from templates that all tests share, which saves each a cold boot. They share what
    /// the package managers have said of their servers too.
    pub fn with_kernel(self) -> World {
        for name in ["templates", "package-servers"] {
            let shared = asset("").join(name);
            let _ = fs::create_dir(&shared);
            self.own(&shared);
            self.link(shared, format!(".cache/brig/{name}"));
        }
        self.with_kernel_alone()
    }

    pub fn with_kernel_alone(mut self) -> World {
        self.set("BRIG_KERNEL_DIR", asset("brig/kernel").to_str().unwrap());
        self.set("BRIG_READY_TIMEOUT", "200");
        // Emulating a second vCPU only slows the first.
        self.set("BRIG_CPUS", "1");
        // Each further size is another template to boot.
        self.set("BRIG_MEM", "2048");
        self.mkdir("demo");
        self
    }

    /// With `host` running on the project `~/demo`.
    pub fn booted() -> World {
        let world = World::new().with_kernel();
        world.brig("run host demo -d").ok();
        world
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.env.push((name.into(), value.into()));
    }

    pub fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.env.iter().map(|(name, value)| (name.into(), value.into()))
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.home.join(relative)
    }

    fn own(&self, path: &Path) {
        if rustix::process::getuid().is_root() {
            lchown(path, Some(self.uid), Some(self.uid)).unwrap();
        }
    }

    pub fn mkdir(&self, relative: impl AsRef<Path>) -> PathBuf {
        let path = self.path(relative);
        if !path.exists() {
            self.mkdir(path.parent().unwrap());
            fs::create_dir(&path).unwrap();
            self.own(&path);
        }
        path
    }

    pub fn write(&self, relative: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        self.mkdir(path.parent().unwrap());
        fs::write(&path, content).unwrap();
        self.own(&path);
        path
    }

    pub fn script(&self, relative: impl AsRef<Path>, content: &str) -> PathBuf {
        // Written by another process: ours may fork while the file is open, and then it cannot run.
        let path = self.write(relative, "");
        finish(Command::new("tee").arg(&path), content.as_bytes()).ok();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    pub fn link(&self, target: impl AsRef<Path>, relative: impl AsRef<Path>) {
        let path = self.path(relative);
        self.mkdir(path.parent().unwrap());
        symlink(target, &path).unwrap();
        self.own(&path);
    }

    /// Puts a file or directory of the test's in place of the machine's, in the test's own namespace.
    pub fn cover(&self, target: &str, with: impl AsRef<Path>) {
        rustix::mount::mount_bind(self.path(with), target)
            .unwrap_or_else(|error| panic!("{target}: {error}"));
    }

    /// Gives the test's namespace an `/etc` that has `brig/config`, and copies of the little else that a command needs.
    /// Nothing of the machine's is ever mounted below the test's directory, which is deleted with all that it holds.
    pub fn system_config(&self, text: &str) {
        if !self.top.join("etc").exists() {
            for name in ["passwd", "group", "hosts", "resolv.conf", "ld.so.cache"] {
                self.write(
                    format!("../etc/{name}"),
                    fs::read(Path::new("/etc").join(name)).unwrap(),
                );
            }
            self.cover("/etc", "../etc");
        }
        self.write("../etc/brig/config", text);
    }

    /// Runs a script on the host, in the project `demo`.
    pub fn in_demo(&self, script: &str) -> Ran {
        self.shell(&format!("cd demo; {script}"))
    }

    /// Makes the directory a file system of its own, of `size`.
    pub fn small_disk(&self, relative: &str, size: &str) {
        let path = self.mkdir(relative);
        let options = format!("size={size}");
        let options = std::ffi::CString::new(options).unwrap();
        rustix::mount::mount("tmpfs", &path, "tmpfs", MountFlags::empty(), &*options).unwrap();
    }

    #[track_caller]
    pub fn read(&self, relative: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(relative)).unwrap()
    }

    /// A profile of the `host` image, with `extra` fields.
    pub fn profile(&self, name: &str, extra: &str) {
        let basics = format!("name: {name}\nimage: host\nguestHome: /root\nmem: 512\ncpus: 1\n");
        self.write(format!(".config/brig/{name}.yaml"), basics + extra);
    }

    /// `line` is split as a shell would, and may open with `NAME=value` words.
    pub fn command(&self, line: &str) -> Command {
        let words = shlex::split(line).unwrap();
        let variables = words.iter().take_while(|word| word.contains('=')).count();
        let mut command = Command::new(&words[variables]);
        command
            .args(&words[variables + 1..])
            .current_dir(&self.home)
            .env_clear()
            .envs(self.env.clone());
        command.envs(words[..variables].iter().map(|word| word.split_once('=').unwrap()));
        if rustix::process::getuid().is_root() {
            command.uid(self.uid).gid(self.uid);
        }
        // SAFETY: one system call, which drops what the tests' user namespace lent.
        unsafe { command.pre_exec(|| Ok(rustix::thread::clear_ambient_capability_set()?)) };
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        self.feed(line, b"")
    }

    pub fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Ran {
        finish(&mut self.command(line), input.as_ref())
    }

    pub fn brig(&self, arguments: &str) -> Ran {
        self.run(&format!("brig {arguments}"))
    }

    /// A shell script on the host.
    pub fn shell(&self, script: &str) -> Ran {
        finish(self.command("bash -ec").arg(script), b"")
    }

    /// A shell script in the sandbox of `reference`.
    pub fn inside(&self, reference: &str, script: &str) -> Ran {
        finish(self.command(&format!("brig sh {reference} -ec")).arg(script), b"")
    }

    pub fn guest(&self, script: &str) -> Ran {
        self.inside("host", script)
    }

    /// With stdin and stdout piped, and left open.
    pub fn start(&self, line: &str) -> Started {
        Started(self.command(line).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    /// The processes of this world whose command line has `word`. The UTS namespace marks them,
    /// since brig gives some a network namespace of their own.
    pub fn processes(&self, word: &str) -> Vec<u32> {
        let namespace = fs::read_link("/proc/thread-self/ns/uts").unwrap();
        let all = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        all.filter(|pid: &u32| {
            let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            *pid != std::process::id()
                && fs::read_link(format!("/proc/{pid}/ns/uts"))
                    .is_ok_and(|theirs| theirs == namespace)
                && !line.is_empty()
                && String::from_utf8_lossy(&line).contains(word)
        })
        .collect()
    }

    /// Puts a file of `tests/stand-ins` where the test's user can read it.
    pub fn copy_stand_in(&self, name: &str) -> PathBuf {
        // All are copied, since one may import another.
        let all = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stand-ins"));
        for source in all.unwrap().flatten().filter(|entry| entry.path().is_file()) {
            let copy = self.top.join(source.file_name());
            if !copy.exists() {
                self.write(copy, fs::read(source.path()).unwrap());
            }
        }
        self.top.join(name)
    }

    /// Gives the test's user a name, without which OpenSSH and D-Bus serve nobody.
    pub fn name_user(&self) {
        let account = format!("user:x:{0}:{0}::{1}:/bin/sh\n", self.uid, self.home.display());
        self.cover(
            "/etc/passwd",
            self.write("../passwd", fs::read_to_string("/etc/passwd").unwrap() + &account),
        );
    }

    /// Starts a Python program of `tests/stand-ins`, and returns it with the port that it prints.
    pub fn stand_in(&self, name: &str, arguments: &[&str]) -> (Started, u16) {
        let mut command = self.command("python3");
        command.arg(self.copy_stand_in(name)).args(arguments).stdout(Stdio::piped());
        command.stderr(fs::File::create(self.top.join(format!("{name}.log"))).unwrap());
        let mut started = Started(command.spawn().unwrap());
        let port = started.first_line().parse().unwrap();
        (started, port)
    }
}

impl Drop for World {
    fn drop(&mut self) {
        for sandbox in fs::read_dir(self.path(".brig/sandboxes")).into_iter().flatten().flatten() {
            for log in ["vm/console.log", "vm/gateway.log", "vm/supervisor.log"]
                .iter()
                .filter(|_| checks::has_failed())
            {
                eprintln!(
                    "{log}: {}",
                    String::from_utf8_lossy(
                        &fs::read(sandbox.path().join(log)).unwrap_or_default()
                    )
                );
            }
        }
        let _ = self.command("brig rm --all -y").stdin(Stdio::null()).output();
    }
}
