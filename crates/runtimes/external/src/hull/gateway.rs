//! The `hull network-gateway` processes that give `hvi` guests a network: one for all shared
//! sandboxes, and one for each isolated one.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use brig_base::digest::Digest;
use brig_base::{Context, Failure, Result, ResultExt, files, tool};
use brig_config::posture::Posture;
use brig_egress::{Filter, Rule};
use brig_plan::Plan;
use brig_state::go_records;
use ipnet::Ipv4Net;
use rustix::process::{Pid, Signal};

use crate::program::{Program, SHORT_TIMEOUT};

const SHARED: &str = "gateway-198-18-0-0_24.sock";
const OWN_PREFIX: &str = "sandbox-";
/// The file of the addresses that are allocated on the shared network. The Go brig allocates from this file and
/// the next one too.
const SHARED_HOSTS: &str = "gateway-ips.json";
/// The file of the networks that are allocated to isolated sandboxes.
const OWN_NETWORKS: &str = "sandbox-nets.json";
const MAX_SOCKET_PATH: usize = 103;
const STARTUP: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(25);

/// A gateway, as one sandbox uses it.
pub struct Gateway {
    pub socket: PathBuf,
    /// The sandbox's address, with its network's prefix length.
    pub guest: Ipv4Net,
    /// Whether the gateway serves only this sandbox, as it does for an isolated one.
    pub is_own: bool,
}

impl Gateway {
    /// The gateway that the sandbox has an address on.
    pub fn of(program: &Program, sandbox: &str) -> Result<Option<Gateway>> {
        let allocated = |file: &str| {
            go_records::allocated(&program.context.dirs.gateway.join(file)).remove(sandbox)
        };
        let (guest, is_own) = match (
            allocated(OWN_NETWORKS).filter(|number| *number < 64),
            allocated(SHARED_HOSTS),
        ) {
            (Some(network), _) => {
                (Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 1, 4 * network + 2), 30), true)
            }
            (_, Some(host)) => (Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, host), 24), false),
            _ => return Ok(None),
        };
        Ok(Some(Gateway {
            socket: socket(&program.context, is_own.then_some(sandbox))?,
            guest,
            is_own,
        }))
    }

    /// Allocates the sandbox an address, and starts its gateway unless that is the shared one and already runs.
    pub fn start(program: &Program, plan: &Plan) -> Result<Gateway> {
        let directory = &program.context.dirs.gateway;
        let sandbox = &plan.sandbox;
        let (file, other, range, full) = match plan.settings.network {
            Posture::Isolated => {
                (OWN_NETWORKS, SHARED_HOSTS, 0..=63, "all 64 isolated networks are taken")
            }
            _ => (SHARED_HOSTS, OWN_NETWORKS, 2..=254, "the shared network has no free address"),
        };
        let full = || Failure::general(full).action("remove a sandbox with `brig rm`");
        go_records::allocate(&directory.join(file), sandbox, range)?.ok_or_else(full)?;
        go_records::deallocate(&directory.join(other), sandbox)?;
        let gateway = Gateway::of(program, sandbox)?.ok_or_else(full)?;
        let _lock = lock(&program.context)?;
        if gateway.is_own || !gateway.is_up() {
            gateway.stop()?;
            gateway.spawn(program, &plan.filter)?;
        }
        Ok(gateway)
    }

    pub fn is_up(&self) -> bool {
        UnixStream::connect(self.socket.with_added_extension("qemu")).is_ok()
    }

    /// The path of the gateway's HTTP socket, through which ports are published.
    pub fn api(&self) -> PathBuf {
        self.socket.with_extension("api")
    }

    pub fn stop(&self) -> Result<()> {
        stop(&self.socket)
    }

    fn spawn(&self, program: &Program, filter: &Filter) -> Result<()> {
        let subnet = self.guest.trunc();
        let rules = rules(filter)?;
        let log = self.socket.with_extension("log");
        let mut command = program.command();
        command.args(["network-gateway", "--socket"]).arg(&self.socket);
        command.arg("--qemu-socket").arg(self.socket.with_added_extension("qemu"));
        let router = Ipv4Addr::from_bits(subnet.network().to_bits() + 1);
        command
            .args(["--subnet", &subnet.to_string(), "--gateway-ip", &router.to_string(), "--api"])
            .arg(self.api());
        let output = File::create(&log)
            .and_then(|file| Ok((file.try_clone()?, file)))
            .or_cannot(format_args!("write {}", log.display()))?;
        command
            .args(rules.iter().flatten())
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(output.0)
            .stderr(output.1);
        let mut child =
            brig_unix::process::detach(&mut command).spawn().or_cannot("start hull's gateway")?;
        let start = Instant::now();
        while !self.is_up() {
            if start.elapsed() > STARTUP || child.try_wait().is_ok_and(|ended| ended.is_some()) {
                child.kill().and_then(|()| child.wait()).or_log("end the gateway");
                let output = fs::read_to_string(&log).unwrap_or_default();
                return Err(output
                    .lines()
                    .take(12)
                    .fold(Failure::general("hull's gateway did not start"), Failure::note));
            }
            std::thread::sleep(POLL);
        }
        let spec = rules
            .iter()
            .fold(format!("{subnet}\n"), |spec, [flag, value]| format!("{spec}{flag} {value}\n"));
        let own_files = [("pid", format!("{}\n", child.id())), ("spec", spec)];
        std::thread::spawn(move || child.wait());
        own_files.iter().filter(|_| self.is_own).try_for_each(|(end, text)| {
            files::replace(&self.socket.with_extension(end), text.as_bytes(), 0o600)
        })
    }
}

/// The socket of a sandbox's gateway or, with no sandbox, of the shared one.
pub fn socket(context: &Context, sandbox: Option<&str>) -> Result<PathBuf> {
    let fits =
        |path: &PathBuf| path.with_added_extension("qemu").as_os_str().len() <= MAX_SOCKET_PATH;
    let own = |name: &str| context.dirs.gateway.join(format!("{OWN_PREFIX}{name}.sock"));
    let path = match (sandbox, context.path("BRIG_GATEWAY_SOCK")) {
        (Some(name), _) => {
            Some(own(name)).filter(fits).unwrap_or_else(|| own(&Digest::of(name).hex()[..8]))
        }
        (None, Some(named))
            if named
                .file_name()
                .is_some_and(|name| name.to_string_lossy().starts_with(OWN_PREFIX)) =>
        {
            let failure = Failure::general(
                "BRIG_GATEWAY_SOCK: names such as sandbox-*.sock are those of isolated gateways",
            );
            return Err(failure.action("choose another name"));
        }
        (None, named) => named.unwrap_or_else(|| context.dirs.gateway.join(SHARED)),
    };
    match fits(&path) {
        true => Ok(path),
        false => Err(Failure::general(format!("{} is too long for a socket", path.display()))
            .action("set BRIG_GATEWAY_DIR to a shorter path")),
    }
}

pub fn free_address(context: &Context, sandbox: &str) -> Result<()> {
    [OWN_NETWORKS, SHARED_HOSTS]
        .iter()
        .try_for_each(|file| go_records::deallocate(&context.dirs.gateway.join(file), sandbox))
}

pub fn stop_shared_if_idle(context: &Context) -> Result<()> {
    let socket = socket(context, None)?;
    if !socket.with_added_extension("qemu").exists() {
        return Ok(());
    }
    let _lock = lock(context)?;
    // The gateway is in use if a sandbox that has an address may be booting, or if another process names its
    // socket. The latter also finds the VMMs that belong to other state directories.
    let is_user = |(_, line): &(Pid, String)| {
        line.contains(&*socket.to_string_lossy()) && !serves(line, &socket)
    };
    let is_booting = |sandbox: &String| brig_state::record::is_locked(context, sandbox);
    let is_idle =
        !go_records::allocated(&context.dirs.gateway.join(SHARED_HOSTS)).keys().any(is_booting)
            && !processes()?.iter().any(is_user);
    if is_idle { stop(&socket) } else { Ok(()) }
}

fn lock(context: &Context) -> Result<File> {
    files::lock(&context.dirs.gateway.join("gateways.lock"), || {})
}

/// Ends a gateway. It is found by its command line, so that a reused pid is never signalled.
fn stop(socket: &Path) -> Result<()> {
    let paths = ["api", "log", "pid", "spec"].map(|end| socket.with_extension(end));
    let paths: Vec<_> = paths
        .into_iter()
        .chain([socket.into(), socket.with_added_extension("qemu")])
        .filter(|path| path.exists())
        .collect();
    let start = Instant::now();
    while !paths.is_empty()
        && let Some((pid, _)) = processes()?.into_iter().find(|(_, line)| serves(line, socket))
    {
        let signal = if start.elapsed() > SHORT_TIMEOUT { Signal::KILL } else { Signal::TERM };
        if rustix::process::kill_process(pid, signal) == Err(rustix::io::Errno::PERM)
            || start.elapsed() > STARTUP
        {
            return Err(Failure::general(format!(
                "cannot end hull's gateway, pid {}",
                pid.as_raw_nonzero()
            )));
        }
        std::thread::sleep(POLL);
    }
    paths.iter().try_for_each(|path| {
        files::optional(fs::remove_file(path))
            .map(drop)
            .or_cannot(format_args!("remove {}", path.display()))
    })
}

fn serves(line: &str, socket: &Path) -> bool {
    line.contains(&format!(" network-gateway --socket {} ", socket.display()))
}

fn processes() -> Result<Vec<(Pid, String)>> {
    let output = tool::run(
        Command::new("/bin/ps").args(["-A", "-ww", "-o", "pid=", "-o", "args="]),
        "ps",
        b"",
        STARTUP,
    )?;
    let rows = output.lines().filter_map(|row| row.trim_start().split_once(' '));
    Ok(rows
        .filter_map(|(pid, line)| Some((Pid::from_raw(pid.parse().ok()?)?, line.to_owned())))
        .collect())
}

fn rules(filter: &Filter) -> Result<Vec<[String; 2]>> {
    let written = |Rule { pattern, .. }: &Rule| match pattern.network() {
        Some(network) => format!("cidr={network}"),
        None => format!("host={}", pattern.glob().unwrap_or_default()),
    };
    let default = if filter.judge(Default::default()).allowed { "allow" } else { "deny" };
    let mut flags = Vec::from_iter(
        filter.is_bound().then(|| ["--egress-default".to_owned(), default.to_owned()]),
    );
    for (flag, rules) in [("--egress-allow", &filter.allow), ("--egress-deny", &filter.deny)] {
        let sorted: std::collections::BTreeSet<_> = rules.iter().map(written).collect();
        if let Some(rule) = sorted.iter().find(|rule| rule.contains(',')) {
            return Err(Failure::general(format!("hull would split the rule {rule} at its comma"))
                .action("write a rule for each host"));
        }
        flags.extend(sorted.into_iter().map(|rule| [flag.to_owned(), rule]));
    }
    Ok(flags)
}
