//! The guest's PID 1: builds the root, runs commands, halts.
//!
//! This is a library so that `cargo install --git` finds one binary in the repository. The build
//! script of `brig-builtin` compiles it as a static program and embeds it. It enforces nothing: the
//! guest's root user can replace it.
#![cfg(target_os = "linux")]

mod accounts;
mod archive;
mod author;
mod channel;
mod children;
mod clock;
mod connect;
mod copy;
mod dependencies;
mod disk;
mod docker;
mod errors;
mod groups;
mod handles;
mod idle;
mod job;
mod kept_volume;
mod launch;
mod listening;
mod login_file;
mod modprobe;
mod network;
mod port;
mod relay;
mod replay;
mod requests;
mod root;
mod secret_files;
mod service;
mod sftp;
mod system;
mod timeout;
mod trust;

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use brig_protocol::{
    Boot, CONNECT, ChannelId, Command, FromGuest, Input, OPENER, Output, PACK, SERVICE, SFTP,
    SIGNER, ToGuest, UNPACK,
};

use crate::children::Children;
use crate::errors::ResultExt;
use crate::port::Port;
use crate::replay::Replay;
use crate::root::Root;

const HALT_GRACE: Duration = Duration::from_secs(2);

/// The program's entry point. As PID 1 it serves the host, and in any other process it takes one of its other roles.
pub fn main() -> ExitCode {
    if !rustix::process::getpid().is_init() {
        return run_role();
    }
    // Returning panics the kernel, which ends QEMU and leaves this line on the console.
    if let Err(error) = serve() {
        eprintln!("brig-init: {error}");
    }
    ExitCode::FAILURE
}

/// Any process but PID 1 is this program in another role, which its name or first argument gives.
fn run_role() -> ExitCode {
    let mut words = std::env::args_os();
    let program = PathBuf::from(words.next().unwrap_or_default());
    let arguments = Vec::from_iter(words);
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let result = match (&*name, arguments.first()) {
        ("modprobe", _) => modprobe::main(arguments),
        ("runc", _) => docker::runc::main(arguments),
        (OPENER | "xdg-open", _) => requests::programs::open(arguments),
        (SIGNER, _) => requests::programs::sign(arguments),
        (docker::ROLE, Some(dockerd)) => docker::main(dockerd),
        (_, Some(first)) if first == archive::FLAG => {
            return archive::main(arguments.into_iter().skip(1));
        }
        (_, Some(first)) if first == PACK || first == UNPACK => return copy::main(&arguments),
        (service::KEEPER, _) => service::keep(&arguments),
        (_, Some(first)) if first == SERVICE => return service::main(&arguments[1..]),
        (_, Some(first)) if first == SFTP => sftp::main(),
        (_, Some(first)) if first == CONNECT => connect::main(&arguments[1..]),
        _ => return job::lead(),
    };
    result
        .inspect_err(|error| eprintln!("{name}: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn serve() -> io::Result<()> {
    root::mount_kernel_filesystems()?;
    root::load_modules()?;
    system::prepare()?;
    network::bring_links_up().or_cannot("bring the network up")?;
    relay::start().or_cannot("open the relay")?;
    let children = Children::start();
    let (port, mut messages) = Port::open()?;
    let answers = requests::start(port.clone()).or_cannot("take requests for the host")?;
    port.send(&FromGuest::Listening)?;
    let ToGuest::Boot(boot) = messages.receive()? else {
        return Err(io::Error::other("the host sent no boot message"));
    };
    let (root, replay) = prepare(&boot, &children).inspect_err(|error| {
        // The host ends QEMU when it hears of the failure, so the error is written to the console first.
        eprintln!("brig-init: {error}");
        // Errors from these two calls are ignored, so that the boot's error is the one that is returned.
        let _ = rustix::termios::tcdrain(io::stderr());
        let _ = port.send(&FromGuest::BootFailed(error.to_string()));
    })?;
    let kernel = rustix::system::uname();
    println!("brig-init: {} is up on Linux {}", boot.hostname, kernel.release().to_string_lossy());
    port.send(&FromGuest::Ready)?;
    let mut channels = HashMap::new();
    let mut clock = clock::Clock::default();
    loop {
        let mut start = |id: ChannelId, command: Box<Command>, limit: Option<Duration>| {
            let handle = channel::start(id, command, limit, &port, &children, &replay);
            channels.extend(handle.map(|handle| (id, handle)));
        };
        match messages.receive()? {
            ToGuest::Channel(id, Input::Start(command)) => start(id, command, None),
            ToGuest::Channel(id, Input::StartFor(limit, command)) => {
                start(id, command, Some(limit))
            }
            ToGuest::Channel(id, Input::Archive) => start(id, Box::new(root.archiver()), None),
            ToGuest::Channel(id, Input::Find(command)) => {
                channel::answer(id, &port, move || launch::has_program(&command))
            }
            ToGuest::Channel(id, Input::Login(file)) => {
                channel::try_answer(id, &port, move || login_file::update(&file))
            }
            ToGuest::Channel(id, Input::Ports) => {
                port.send(&FromGuest::Channel(id, Output::Listening(listening::ports())))?;
            }
            ToGuest::Channel(id, Input::Paste(path, bytes)) => {
                channel::try_answer(id, &port, move || {
                    PathBuf::from(&path).parent().map_or(Ok(()), std::fs::create_dir_all)?;
                    std::fs::write(path, bytes).map(|()| true)
                })
            }
            ToGuest::Channel(id, Input::AuthorOf(thread)) => {
                port.send(&FromGuest::Channel(
                    id,
                    Output::Exited(author::of_thread(thread) as u8),
                ))?;
            }
            ToGuest::Channel(id, Input::Idle) => channel::answer(id, &port, idle::is_idle),
            ToGuest::Channel(id, Input::Sync) => {
                let dependencies = root.dependencies.clone();
                channel::answer(id, &port, move || {
                    dependencies.iter().for_each(dependencies::Queue::settle);
                    kept_volume::save_all();
                    rustix::fs::sync();
                    true
                })
            }
            ToGuest::Channel(id, Input::Ping) => {
                port.send(&FromGuest::Channel(id, Output::InputTaken))?;
            }
            ToGuest::Channel(id, Input::Hangup) => drop(channels.remove(&id)),
            ToGuest::Channel(id, input) => {
                if let Some(channel) = channels.get(&id) {
                    channel.deliver(input);
                }
            }
            ToGuest::Halt => {
                children.end_all(HALT_GRACE);
                root.dependencies.iter().for_each(dependencies::Queue::settle);
                kept_volume::save_all();
                root.disk.sync();
                println!("brig-init: halted");
                port.send(&FromGuest::Halted)?;
            }
            ToGuest::Edits(edits) => replay.add(edits),
            ToGuest::Clock(host) => clock
                .follow(host)
                .unwrap_or_else(|error| eprintln!("brig-init: cannot set the clock: {error}")),
            ToGuest::Answer(kind, answer) => answers.deliver(kind, answer),
            ToGuest::Dependencies(order) => {
                root.dependencies.as_ref().map_or((), |queue| queue.add(order))
            }
            ToGuest::Loopback(host, ports) => relay::lead_to_host(host, ports),
            ToGuest::Boot(_) => {}
        }
    }
}

fn prepare(boot: &Boot, children: &Arc<Children>) -> io::Result<(Root, Replay)> {
    clock::set(boot.since_epoch).or_cannot("set the clock")?;
    root::seed_randomness(&boot.entropy).or_cannot("seed the random generator")?;
    rustix::system::sethostname(boot.hostname.as_bytes()).or_cannot("set the host name")?;
    if let Some(interface) = &boot.interface {
        relay::INTERFACE.get_or_init(|| interface.clone());
    }
    boot.interface.iter().try_for_each(network::configure).or_cannot("configure the network")?;
    let (root, replay) = Root::enter(boot)?;
    modprobe::register().or_cannot("have modules load on demand")?;
    if let Some(environment) = boot.docker.clone() {
        docker::listen(&root.disk, environment, children).or_cannot("open Docker's socket")?;
    }
    Ok((root, replay))
}
