//! The guest's PID 1: builds the root, runs commands, halts.
//!
//! This is a library so that `cargo install --git` finds one binary in the repository. The build
//! script of `brig-builtin` compiles it as a static program and embeds it. It enforces nothing: the
//! guest's root user can replace it.
#![cfg(target_os = "linux")]

mod archive;
mod children;
mod clock;
mod errors;
mod job;
mod launch;
mod network;
mod port;
mod relay;
mod replay;
mod root;
mod secret_files;
mod session;
mod trust;

use std::collections::HashMap;
use std::io;
use std::process::ExitCode;
use std::time::Duration;

use brig_protocol::{Boot, FromGuest, Input, Output, ToGuest};
use rustix::process::{Resource, Rlimit};

use crate::children::Children;
use crate::errors::ResultExt;
use crate::port::Port;
use crate::replay::Replay;
use crate::root::Root;

const OPEN_FILES: u64 = 1 << 20;
const HALT_GRACE: Duration = Duration::from_secs(2);

pub fn main() -> ExitCode {
    if !rustix::process::getpid().is_init() {
        let mut arguments = std::env::args_os().skip(1);
        let archives = arguments.next().is_some_and(|first| first == archive::FLAG);
        return if archives { archive::main(arguments) } else { job::lead() };
    }
    // Returning panics the kernel, which ends QEMU and leaves this line on the console.
    if let Err(error) = serve() {
        eprintln!("brig-init: {error}");
    }
    ExitCode::FAILURE
}

fn serve() -> io::Result<()> {
    root::mount_kernel_filesystems()?;
    root::load_modules()?;
    network::bring_links_up().or_cannot("bring the network up")?;
    relay::start().or_cannot("open the relay")?;
    let children = Children::start();
    let (port, mut messages) = Port::open()?;
    port.send(&FromGuest::Listening)?;
    let ToGuest::Boot(boot) = messages.receive()? else {
        return Err(io::Error::other("the host sent no boot message"));
    };
    let (root, replay) = prepare(&boot).inspect_err(|error| {
        // The host ends QEMU on hearing of it, so the console comes first.
        eprintln!("brig-init: {error}");
        // The first error is the one to report, and it is on its way out.
        let _ = rustix::termios::tcdrain(io::stderr());
        let _ = port.send(&FromGuest::BootFailed(error.to_string()));
    })?;
    let kernel = rustix::system::uname();
    println!("brig-init: {} is up on Linux {}", boot.hostname, kernel.release().to_string_lossy());
    port.send(&FromGuest::Ready)?;
    let (mut sessions, mut clock) = (HashMap::new(), clock::Clock::default());
    loop {
        match messages.receive()? {
            ToGuest::Session(id, Input::Start(command)) => {
                sessions.extend(
                    session::start(id, command, &port, &children, &replay).map(|s| (id, s)),
                );
            }
            ToGuest::Session(id, Input::Archive) => {
                let command = Box::new(root.archiver());
                sessions.extend(
                    session::start(id, command, &port, &children, &replay).map(|s| (id, s)),
                );
            }
            ToGuest::Session(id, Input::Ping) => {
                port.send(&FromGuest::Session(id, Output::InputTaken))?;
            }
            ToGuest::Session(id, Input::Hangup) => drop(sessions.remove(&id)),
            ToGuest::Session(id, input) => {
                if let Some(session) = sessions.get(&id) {
                    session.deliver(input);
                }
            }
            ToGuest::Halt => {
                children.end_all(HALT_GRACE);
                root.sync();
                println!("brig-init: halted");
                port.send(&FromGuest::Halted)?;
            }
            ToGuest::Edits(edits) => replay.add(edits),
            ToGuest::Clock(host) => clock
                .follow(host)
                .unwrap_or_else(|error| eprintln!("brig-init: cannot set the clock: {error}")),
            ToGuest::Boot(_) => {}
        }
    }
}

fn prepare(boot: &Boot) -> io::Result<(Root, Replay)> {
    clock::set(boot.since_epoch).or_cannot("set the clock")?;
    root::seed_randomness(&boot.entropy).or_cannot("seed the random generator")?;
    rustix::system::sethostname(boot.hostname.as_bytes()).or_cannot("set the host name")?;
    let limit = Rlimit { current: Some(OPEN_FILES), maximum: Some(OPEN_FILES) };
    rustix::process::setrlimit(Resource::Nofile, limit).or_cannot("raise the open-file limit")?;
    if let Some(interface) = &boot.interface {
        relay::INTERFACE.get_or_init(|| interface.clone());
    }
    boot.interface.iter().try_for_each(network::configure).or_cannot("configure the network")?;
    Root::enter(boot)
}
