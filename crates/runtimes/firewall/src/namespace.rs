//! The network namespace that holds the bridge. For rootless containerd it is RootlessKit's.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use brig_base::{Context, Failure, Result, ResultExt, tool};
use brig_unix::descriptors;
use rustix::net::{AddressFamily, SocketType, sockopt};
use serde::{Deserialize, Serialize};

/// The helper that opens sockets inside the namespace.
pub const SOCKETS_ROLE: &str = "__egress-sockets";
const TIMEOUT: Duration = Duration::from_secs(30);

/// The means to run programs in the network namespace that holds the bridge.
#[derive(Serialize, Deserialize)]
pub struct Namespace {
    /// The `nsenter` command line that goes before a program's own. It is empty if the namespace is the host's.
    entry: Vec<String>,
    nft: PathBuf,
}

impl Namespace {
    pub fn find(context: &Context) -> Result<Namespace> {
        let find = |name: &str, package: &str| {
            context.system_tool(name).ok_or_else(|| {
                Failure::general(format!("{name} is not installed"))
                    .action(format!("run `sudo apt-get install {package}`"))
            })
        };
        let nft = find("nft", "nftables")?;
        let usual = || Some(context.path("XDG_RUNTIME_DIR")?.join("containerd-rootless"));
        let state = context.path("ROOTLESSKIT_STATE_DIR").or_else(usual);
        let child =
            state.as_ref().and_then(|state| std::fs::read_to_string(state.join("child_pid")).ok());
        let child = child.and_then(|text| text.trim().parse::<u32>().ok());
        let (Some(state), Some(child), false) =
            (state, child, rustix::process::geteuid().is_root())
        else {
            return Ok(Namespace { entry: Vec::new(), nft });
        };
        // With --detach-netns, the child itself stays in the host's network.
        let detached = format!("/proc/{child}/root{}/netns", state.display());
        let network = if std::fs::exists(&detached).unwrap_or(false) {
            detached
        } else {
            format!("/proc/{child}/ns/net")
        };
        let nsenter = find("nsenter", "util-linux")?.display().to_string();
        let options = format!("--preserve-credentials --user --target={child}");
        let entry = [nsenter]
            .into_iter()
            .chain(options.split(' ').map(String::from))
            .chain([format!("--net={network}"), "--".into()]);
        Ok(Namespace { entry: entry.collect(), nft })
    }

    fn command(&self, program: &std::path::Path) -> Command {
        let Some((nsenter, options)) = self.entry.split_first() else {
            return Command::new(program);
        };
        let mut command = Command::new(nsenter);
        command.args(options).arg(program);
        command
    }

    pub fn nft(&self, arguments: &[&str], input: &str) -> Result<String> {
        let what = format!("nft {}", arguments.join(" "));
        tool::run(self.command(&self.nft).args(arguments), &what, input.as_bytes(), TIMEOUT)
    }

    /// Opens port 53 of `address` inside the namespace. The sockets are passed back to this process, which
    /// stays outside and so can use the host's resolver.
    pub fn dns_sockets(&self, address: Ipv4Addr) -> Result<(UdpSocket, TcpListener)> {
        let receive = || -> io::Result<Option<(UdpSocket, TcpListener)>> {
            let (ours, theirs) = UnixStream::pair()?;
            // brig's executable is passed as an open descriptor, since a process in that user namespace may not
            // be able to reach it through this process's `/proc` entry.
            let mut command = self.command("/proc/self/fd/1".as_ref());
            command
                .args([SOCKETS_ROLE, &address.to_string()])
                .stdout(File::open("/proc/self/exe")?);
            command.stdin(OwnedFd::from(theirs)).status()?;
            drop(command);
            let mut sockets = descriptors::receive(ours, &mut [0])
                .map(|(_, sockets)| sockets)
                .unwrap_or_default()
                .into_iter();
            Ok(sockets.next().map(UdpSocket::from).zip(sockets.next().map(TcpListener::from)))
        };
        let listening = format!("listen on {address}:53");
        receive().or_cannot(&listening)?.ok_or("no socket came").or_cannot(listening)
    }
}

/// Runs the helper inside the namespace, which binds the DNS sockets and sends them back over its stdin.
pub fn send_sockets() -> Result<()> {
    let address =
        std::env::args().nth(2).unwrap_or_default().parse().or_cannot("read the address")?;
    let bind = |kind: SocketType| -> io::Result<OwnedFd> {
        let socket = rustix::net::socket(AddressFamily::INET, kind, None)?;
        // The address may not exist yet, since the bridge is made only when its first container starts.
        sockopt::set_ip_freebind(&socket, true)?;
        sockopt::set_socket_reuseaddr(&socket, kind == SocketType::STREAM)?;
        rustix::net::bind(&socket, &SocketAddrV4::new(address, 53))?;
        Ok(socket)
    };
    let send = || -> io::Result<()> {
        let datagrams = bind(SocketType::DGRAM)?;
        let streams = bind(SocketType::STREAM)?;
        rustix::net::listen(&streams, 64)?;
        descriptors::send(io::stdin(), &[0], &[datagrams.as_fd(), streams.as_fd()])
    };
    send().or_cannot("open the resolver's sockets")
}
