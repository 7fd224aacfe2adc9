//! Starts a sandbox's processes, and ends them when dropped.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread::{self, JoinHandle};

use brig_base::ResultExt;
use brig_protocol::{MAX_GUEST_FRAME, read_frame, write_frame};
use brig_unix::process::helper;
use brig_unix::sockets::at_short_path;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{Pid, WaitId, WaitIdOptions};

use super::event::Event;
use super::file_server::Sockets;
use super::gateway::Gateway;
use super::login::Login;
use super::questions::Asked;
use super::{listen, log};
use crate::logs::{CONSOLE_LOG, GATEWAY_LOG};
use crate::machine::Machine;
use crate::network::Network;
use crate::qemu::{self, Devices};
use crate::qmp::{Monitor, Pause};
use crate::renewal::Sources;
use crate::template::Restore;
use crate::{credential_use, disk, process};

const SHARES_SOCKET: &str = "shares.sock";

/// The supervisor's child processes, and its connections to them.
#[derive(Default)]
pub struct Processes {
    children: Vec<Child>,
    console: Option<UnixStream>,
    /// The threads that copy the children's output to logs and records.
    pumps: Vec<JoinHandle<()>>,
    pub gateway: Option<Gateway>,
    pub file_server: Option<Sockets>,
    pub pause: Pause,
    pub login: Arc<Login>,
    pub sources: Arc<Sources>,
}

impl Processes {
    /// Starts the file server, the gateway, the secret proxy and QEMU, and also returns the host's end of the
    /// control port. It must run on the main thread, since each child dies with the thread that started it.
    pub fn start(
        machine: &Machine,
        events: &Sender<Event>,
        asked: &Sender<Asked>,
    ) -> io::Result<(Processes, UnixStream)> {
        let disk = File::options().read(true).write(true).open(disk::top(&machine.directory))?;
        // QEMU inherits this lock, so two QEMUs never have the same disk, even while one of them is dying.
        disk.lock()?;
        // The restore begins first, since filling the guest's memory takes longest.
        let restore = machine.template.as_ref().map(|template| Restore::prepare(template, machine));
        let (restore, managed) = restore.transpose()?.unzip();
        let mut processes = Processes::default();
        let console = processes.log(machine, CONSOLE_LOG)?;
        processes.console = Some(console.try_clone()?);
        let shares = processes.start_file_server(machine, events)?;
        let network = machine
            .network
            .as_ref()
            .map(|network| processes.start_gateway(machine, network, events, asked));
        let (control, theirs) = UnixStream::pair()?;
        let (monitor, their_monitor) = UnixStream::pair()?;
        // QEMU makes its console socket non-blocking, so it gets one of its own.
        let (mut serial, guest_serial) = UnixStream::pair()?;
        let mut sink = console.try_clone()?;
        processes.pumps.push(thread::spawn(move || {
            io::copy(&mut serial, &mut sink).or_log("copy the console");
        }));
        let network = network.transpose()?;
        let image = machine.image.as_ref().map(File::open).transpose()?;
        let devices = Devices {
            disk,
            lower: disk::open_lower(&machine.directory)?,
            image,
            console: guest_serial,
            control: theirs,
            monitor: their_monitor,
            shares: Some(shares),
            network,
            managed,
        };
        // QEMU needs no thread to watch it, since the control port closes when it ends.
        let qemu = qemu::spawn(machine, &devices, io::stderr().as_fd())?;
        tracing::info!(pid = qemu.id(), "started QEMU");
        processes.children.push(qemu);
        drop(devices);
        let mut monitor = Monitor::open(monitor, machine.ready_timeout)?;
        if let Some(restore) = restore {
            restore.finish(&mut monitor)?;
            // A restored guest does not say that it is listening, since it said so before it was saved.
            events.send(Event::Listening).map_err(io::Error::other)?;
        }
        let pause = processes.pause.clone();
        thread::spawn(move || {
            monitor.retry_when_paused(&pause, || {
                note(&console, "the host's disk is full; waiting for room")
            })
        });
        Ok((processes, control))
    }

    /// Writes `text` to the supervisor's log and to the console's log.
    pub fn note(&self, text: &str) {
        self.console.iter().for_each(|console| note(console, text));
    }

    fn log(&mut self, machine: &Machine, name: &str) -> io::Result<UnixStream> {
        let (sink, pump) = log::start(&machine.directory.join(name))?;
        self.pumps.push(pump);
        Ok(sink)
    }

    fn start_file_server(
        &mut self,
        machine: &Machine,
        events: &Sender<Event>,
    ) -> io::Result<UnixStream> {
        let listener = listen(&machine.directory, SHARES_SOCKET)?;
        let connection = at_short_path(&machine.directory, SHARES_SOCKET, UnixStream::connect)?;
        std::fs::remove_file(machine.directory.join(SHARES_SOCKET))?;
        let mut command = helper(process::FILE_SERVER);
        let (ours, theirs) = UnixStream::pair()?;
        let (questions, asking) = UnixStream::pair()?;
        command.stdin(OwnedFd::from(theirs)).stdout(OwnedFd::from(listener));
        command.arg(asking.as_raw_fd().to_string());
        let child = process::bind_to_parent(&mut command, vec![asking.as_raw_fd()]).spawn()?;
        drop(command);
        self.watch(child, "file server", events);
        write_frame(&ours, &(&machine.shares, &machine.history))?;
        self.file_server = Some(Sockets::new(machine, ours, questions)?);
        Ok(connection)
    }

    fn start_gateway(
        &mut self,
        machine: &Machine,
        network: &Network,
        events: &Sender<Event>,
        asked: &Sender<Asked>,
    ) -> io::Result<UnixStream> {
        let (mut control, their_control) = UnixStream::pair()?;
        let (link, their_link) = UnixStream::pair()?;
        let mut command = helper(process::GATEWAY);
        // Without a fixed threshold, glibc soon keeps the buffers of closed connections, and zeroes them for new ones.
        command.env("MALLOC_MMAP_THRESHOLD_", "200000");
        command.stdin(OwnedFd::from(their_control)).stdout(OwnedFd::from(their_link));
        let log = self.log(machine, GATEWAY_LOG)?;
        let proxy = network
            .secret_proxy
            .as_ref()
            .map(|setup| self.start_proxy(machine, setup, &log, events, asked.clone()));
        let (secret_proxy, handoff) = proxy.transpose()?.unzip();
        let (questions, their_questions) = UnixStream::pair()?;
        let asked = asked.clone();
        thread::spawn(move || {
            let mut all = std::iter::from_fn(|| read_frame(&questions, MAX_GUEST_FRAME).ok());
            all.try_for_each(|question| asked.send(Asked::Waiting(question)))
        });
        let inherited: Vec<_> = [log.as_raw_fd(), their_questions.as_raw_fd()]
            .into_iter()
            .chain(handoff.as_ref().map(AsRawFd::as_raw_fd))
            .collect();
        command.args(inherited.iter().map(ToString::to_string));
        let child = process::bind_to_parent(&mut command, inherited).spawn()?;
        drop(command);
        self.watch(child, "gateway", events);
        control.write_all((serde_json::to_string(&network.setup)? + "\n").as_bytes())?;
        // The gateway is configured before QEMU starts, so that the rules hold from the first packet.
        let gateway =
            self.gateway.insert(Gateway::new(control, secret_proxy, network.answers.clone()));
        gateway.reload_answers().map_err(io::Error::other)?;
        gateway.configure(&network.changes).map_err(io::Error::other)?;
        Ok(link)
    }

    /// Starts the secret proxy. Returns the supervisor's socket to it, and the socket on which the gateway
    /// hands it connections.
    fn start_proxy(
        &mut self,
        machine: &Machine,
        setup: &brig_proxy::Setup,
        log: &UnixStream,
        events: &Sender<Event>,
        asked: Sender<Asked>,
    ) -> io::Result<(UnixStream, OwnedFd)> {
        let (control, their_control) = UnixStream::pair()?;
        let (handoff, their_handoff) = rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let (usage, pump) = credential_use::start(&machine.directory, move |question| {
            asked.send(Asked::Waiting(question)).or_log("pass a question on");
        })?;
        self.pumps.push(pump);
        let (store, their_store) = UnixStream::pair()?;
        self.login.serve(store);
        let (renewals, their_renewals) = UnixStream::pair()?;
        self.sources.serve(renewals);
        let inherited = [
            log.as_raw_fd(),
            usage.as_raw_fd(),
            their_store.as_raw_fd(),
            their_renewals.as_raw_fd(),
        ];
        let mut command = helper(process::PROXY);
        command
            .stdin(OwnedFd::from(their_control))
            .stdout(their_handoff)
            .args(inherited.map(|number| number.to_string()));
        let child = process::bind_to_parent(&mut command, inherited.into()).spawn()?;
        drop(command);
        self.watch(child, "secret proxy", events);
        write_frame(&control, setup).map(|()| (control, handoff))
    }

    /// Reports the child's end as an event. It is not reaped until the drop, so its pid is never
    /// another process's.
    fn watch(&mut self, child: Child, name: &'static str, events: &Sender<Event>) {
        let pid = Pid::from_child(&child);
        let events = events.clone();
        tracing::info!(pid = child.id(), "started the {name}");
        self.children.push(child);
        thread::spawn(move || {
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            // The wait fails if the drop has already reaped the child.
            let _ =
                rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::Pid(pid), options));
            events.send(Event::HelperEnded(name))
        });
    }
}

/// Says why a guest has stopped or paused, in the log and on the console, where users look first.
fn note(mut console: &UnixStream, text: &str) {
    tracing::warn!("{text}");
    writeln!(console, "brig: {text}").or_log("write to the console");
}

impl Drop for Processes {
    fn drop(&mut self) {
        let _settled = self.login.settle();
        for child in self.children.iter_mut().rev() {
            let ended = child.kill().and_then(|()| child.wait()).or_log("end a process");
            if let Some(status) =
                ended.filter(|status| !status.success() && status.signal() != Some(libc::SIGKILL))
            {
                tracing::warn!(pid = child.id(), "a process had ended with {status}");
            }
        }
        // The logs are finished here, so that they are complete before anyone is told to read them.
        self.console = None;
        for pump in self.pumps.drain(..) {
            pump.join().map_err(|_| "it panicked").or_log("finish a log");
        }
    }
}
