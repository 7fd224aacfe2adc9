//! A Brigfile's services. Each is run by a process of this program, its keeper, which copies its output to the
//! console. A service's state is kept in files, so that every later command can read it.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use brig_protocol::INIT;

use crate::errors::ResultExt;

/// The name under which this program is a service's keeper.
pub const KEEPER: &str = "brig-service";
/// The cgroup of all services, whose processes do not keep a sandbox from being idle.
pub const GROUP: &str = "brig-services";
const STATE: &str = "/run/brig/services";
const POLL: Duration = Duration::from_millis(100);
/// How long a new service that has no readiness check is watched for an early failure.
const SETTLE: Duration = Duration::from_secs(1);
/// The least time that one readiness check gets, and the longest wait for a failed service's last output.
const GRACE: Duration = Duration::from_secs(5);
const KEPT_LINES: usize = 20;
const MAX_LINE: u64 = 4096;

struct State(PathBuf);

impl State {
    fn of(name: &OsStr) -> State {
        State(Path::new(STATE).join(name))
    }

    fn read(&self, file: &str) -> Option<String> {
        fs::read(self.0.join(file)).ok().map(|bytes| String::from_utf8_lossy(&bytes).into())
    }

    fn write(&self, file: &str, content: impl AsRef<[u8]>) -> io::Result<()> {
        let draft = self.0.join(file).with_extension("draft");
        fs::write(&draft, content).and_then(|()| fs::rename(draft, self.0.join(file)))
    }
}

/// Starts the service if need be, and waits until it is ready. The arguments are its name, its script, the
/// timeout in seconds, and its readiness check if it has one.
pub fn main(arguments: &[OsString]) -> ExitCode {
    let [name, run, seconds, ready @ ..] = arguments else { return ExitCode::FAILURE };
    let state = State::of(name);
    let timeout = seconds.to_string_lossy().parse().unwrap_or(0);
    let waited = start(name, run, &state).and_then(|is_new| {
        // With nothing to check, a command that fails at once is all that can be caught.
        let began = Instant::now();
        while is_new
            && ready.is_empty()
            && state.read("ended").is_none()
            && began.elapsed() < SETTLE
        {
            thread::sleep(POLL / 5);
        }
        // A service that an earlier command started gets no more time, and is checked at most once.
        wait(&state, ready.first(), Duration::from_secs(if is_new { timeout } else { 0 }))
    });
    let Err(error) = waited else { return ExitCode::SUCCESS };
    // The text goes out in one write, so that the host gets it in one piece.
    let text = format!("{error}\n{}", state.read("output").unwrap_or_default());
    eprint!("{text}");
    ExitCode::FAILURE
}

fn start(name: &OsStr, run: &OsStr, state: &State) -> io::Result<bool> {
    if state.0.exists() && state.read("failure").is_none() {
        return Ok(false);
    } else if state.0.exists() {
        fs::remove_dir_all(&state.0)?;
    }
    fs::create_dir_all(&state.0)?;
    let mut keeper = Command::new(INIT);
    keeper.arg0(KEEPER).args([name, run]).process_group(0);
    keeper.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(|_| true)
}

fn wait(state: &State, ready: Option<&OsString>, timeout: Duration) -> io::Result<()> {
    let deadline = Instant::now() + timeout;
    loop {
        if let Some(failure) = state.read("failure") {
            return Err(io::Error::other(failure));
        } else if state.read("ready").is_some() {
            return Ok(());
        } else if ready
            .map_or(Ok(true), |ready| check(ready, deadline.max(Instant::now() + GRACE)))?
        {
            return state.write("ready", "");
        } else if Instant::now() >= deadline {
            return Err(io::Error::other(
                "its `ready` has not succeeded in time; `timeout` gives it longer",
            ));
        }
        thread::sleep(2 * POLL);
    }
}

fn script(text: &OsStr) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-ec", "--"]).arg(text).process_group(0);
    command
}

fn check(ready: &OsStr, deadline: Instant) -> io::Result<bool> {
    let started = script(ready).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    let mut child = started.or_cannot("run /bin/sh")?;
    while Instant::now() < deadline {
        match child.try_wait()? {
            Some(status) => return Ok(status.success()),
            None => thread::sleep(POLL / 10),
        }
    }
    rustix::process::kill_process_group(
        rustix::process::Pid::from_child(&child),
        rustix::process::Signal::KILL,
    )?;
    child.wait().map(|_| false)
}

/// Runs as the keeper of a service, until that ends. A script that starts a daemon and exits 0 has not failed.
pub fn keep(arguments: &[OsString]) -> io::Result<()> {
    let [name, run] = arguments else { return Err(io::ErrorKind::InvalidInput.into()) };
    let state = State::of(name);
    let fail = |cause: String| {
        to_console(name, cause.as_bytes());
        state.write("failure", cause).and_then(|()| state.write("ended", ""))
    };
    match run_and_copy(name, run, &state) {
        Ok((status, copier)) if status.success() => {
            state.write("ended", "").and_then(|()| copier.join().unwrap_or(Ok(())))
        }
        Ok((status, copier)) => {
            let deadline = Instant::now() + GRACE;
            while !copier.is_finished() && Instant::now() < deadline {
                thread::sleep(POLL / 10);
            }
            fail(format!("it ended with {status}"))
        }
        Err(error) => fail(error.to_string()),
    }
}

fn run_and_copy(
    name: &OsStr,
    run: &OsStr,
    state: &State,
) -> io::Result<(ExitStatus, thread::JoinHandle<io::Result<()>>)> {
    let group = Path::new("/sys/fs/cgroup").join(GROUP);
    fs::create_dir_all(&group).and_then(|()| fs::write(group.join("cgroup.procs"), "0"))?;
    let (output, writer) = io::pipe()?;
    let mut child =
        script(run).stdout(writer.try_clone()?).stderr(writer).spawn().or_cannot("run /bin/sh")?;
    let name = name.to_owned();
    let state = State(state.0.clone());
    let copier = thread::spawn(move || {
        let mut output = BufReader::new(output);
        let mut last = VecDeque::new();
        loop {
            let mut line = Vec::new();
            if output.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? == 0 {
                return Ok(());
            }
            to_console(&name, line.trim_ascii_end());
            last.push_back(line);
            last.drain(..last.len().saturating_sub(KEPT_LINES));
            if output.buffer().is_empty() {
                // A full /run must not stop the copying, which the service waits on.
                let _ = state.write("output", last.make_contiguous().concat());
            }
        }
    });
    Ok((child.wait()?, copier))
}

fn to_console(name: &OsStr, line: &[u8]) {
    let console = File::options().write(true).open("/dev/console");
    // There is nowhere else to report to.
    let _ = console.and_then(|mut console| {
        console.write_all(&[name.as_encoded_bytes(), b" | ", line, b"\n"].concat())
    });
}
