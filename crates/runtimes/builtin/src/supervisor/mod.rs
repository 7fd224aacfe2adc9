//! One process per sandbox, which owns QEMU, the file server and the gateway.
//!
//! ```text
//! booting ── the guest is ready ──► serving ── stop, or any part dies ──► halting ──► gone
//!    └── failure, time-out, or the command that started it has left ──────────────────┘
//! ```
//!
//! Its children are killed when it dies, however it dies.

mod event;
mod file_server;
mod gateway;
mod idle;
mod links;
mod listeners;
mod log;
mod login;
mod ports;
mod processes;
mod questions;
mod rate_limiter;
mod requests;
mod router;

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use brig_base::ResultExt;
use brig_protocol::{Boot, MAX_HOST_FRAME, RequestKind, ToGuest, read_frame, write_frame};
use brig_runtime::network::Listening;
use brig_runtime::requests::Kind;
use brig_unix::sockets::{at_short_path, connections};
use signal_hook::consts::{SIGINT, SIGTERM};

use self::event::Event;
use self::gateway::Gateway;
use self::log::StderrLog;
use self::login::Login;
use self::processes::Processes;
use self::questions::Asked;
pub use self::rate_limiter::RateLimiter;
use self::requests::Requests;
use self::router::Router;
use crate::listener;
use crate::logs::SUPERVISOR_LOG;
use crate::machine::Machine;
use crate::qmp::Pause;
use crate::request::{HALT_TIMEOUT, Request, SOCKET};

/// Runs the supervisor. Its stdin is a socket, from which it reads a [`Machine`] and on which it reports
/// whether the boot worked.
pub fn main() -> io::Result<()> {
    let launcher = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let machine: Machine = read_frame(&launcher, MAX_HOST_FRAME)?;
    brig_unix::process::forbid_core_dumps()?;
    let _log = StderrLog::start(&machine.directory.join(SUPERVISOR_LOG))?;
    let version = env!("CARGO_PKG_VERSION");
    let began = Instant::now();
    tracing::info!(version, accelerator = %machine.accelerator, mem = machine.mem, cpus = machine.cpus, restored = machine.template.is_some(), "booting");
    let _held = machine.host_files.as_deref().map(brig_host_files::hold).transpose()?;
    let (events, inbox) = mpsc::channel();
    let idle = machine.idle.clone();
    let allowed = machine.allowed.clone();
    let journal = machine.directory.join(listener::JOURNAL);
    let (requests, queues) = RequestKind::ALL.iter().map(|_| mpsc::sync_channel(1)).unzip();
    let (asked, questions) = mpsc::channel();
    let queue = machine.network.as_ref().map(|network| network.queue.clone());
    let booted = boot(machine, &launcher, (&events, &inbox), &asked, requests)
        .map_err(|error| error.to_string());
    match &booted {
        Ok(_) => tracing::info!("ready after {:.0?}", began.elapsed()),
        Err(cause) => tracing::warn!("the boot failed: {cause}"),
    }
    write_frame(&launcher, &booted.as_ref().map(drop))?;
    let Ok((processes, router, listener)) = booted else { return Ok(()) };

    let parts = Parts {
        auto_publish: ports::watch(
            allowed.auto_publish,
            processes.gateway.clone(),
            Arc::clone(&router),
        ),
        login: Arc::clone(&processes.login),
        sources: Arc::clone(&processes.sources),
        requests: Requests::start(
            allowed.kinds,
            processes.gateway.clone(),
            journal,
            &router,
            queues,
        ),
        idle_limit: idle::watch(idle, Arc::clone(&router), events.clone()),
        router: Arc::clone(&router),
        gateway: processes.gateway.clone(),
        pause: processes.pause.clone(),
        events,
        asked,
    };
    if let Some((gateway, queue)) = processes.gateway.clone().zip(queue) {
        // An answer that was stored during the boot found no socket to tell.
        gateway.reload_answers().or_log("read the answers");
        questions::start(questions, gateway, Arc::clone(&parts.requests), queue);
    }
    thread::spawn(move || accept(&listener, &parts));
    let waiting = serve(&processes, &router, &inbox);
    drop(processes);
    tracing::info!("stopped");
    // The clients' connections stay open until the process exits, so that a client that waits on one then finds
    // the supervisor's socket closed too.
    std::mem::forget((waiting, inbox));
    Ok(())
}

fn boot(
    mut machine: Machine,
    launcher: &UnixStream,
    (events, inbox): (&Sender<Event>, &Receiver<Event>),
    asked: &Sender<Asked>,
    requests: Vec<SyncSender<brig_protocol::Request>>,
) -> io::Result<(Processes, Arc<Router>, UnixListener)> {
    let mut watched = launcher.try_clone()?;
    let left = events.clone();
    thread::spawn(move || {
        // The launcher sends nothing more, so any outcome means that it has left.
        let _ = watched.read(&mut [0]);
        left.send(Event::LauncherLeft)
    });
    let mut signals = signal_hook::iterator::Signals::new([SIGTERM, SIGINT])?;
    let signalled = events.clone();
    thread::spawn(move || signals.forever().try_for_each(|_| signalled.send(Event::Stop(None))));

    let (mut processes, control) = Processes::start(&machine, events, asked)?;
    let router = Router::start(control, events.clone(), requests)?;
    let deadline = Instant::now() + machine.ready_timeout;
    let mut boot = Some(std::mem::take(&mut machine.boot));
    loop {
        let cause = match inbox.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(Event::Listening) => {
                tracing::debug!("the guest is listening");
                let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                if let Some(boot) = boot.take() {
                    router.post(ToGuest::Boot(Box::new(Boot { since_epoch, ..boot })));
                }
                continue;
            }
            Ok(Event::Ready) => {
                processes.file_server.take().map_or(Ok(()), |server| router.follow_host(server))?;
                return Ok((processes, router, listen(&machine.directory, SOCKET)?));
            }
            Ok(Event::Lost(cause)) => cause,
            Ok(Event::HelperEnded(name)) => format!("its {name} ended"),
            Ok(Event::Halted | Event::LauncherLeft | Event::Stop(_)) => "it was interrupted".into(),
            Err(_) => format!(
                "the guest was not ready in {} s; BRIG_READY_TIMEOUT allows more",
                machine.ready_timeout.as_secs()
            ),
        };
        return Err(io::Error::other(cause));
    }
}

fn listen(directory: &std::path::Path, name: &str) -> io::Result<UnixListener> {
    brig_base::files::optional(std::fs::remove_file(directory.join(name)))?;
    at_short_path(directory, name, UnixListener::bind)
}

/// Handles events until the guest has halted or is lost. Returns the connections of the clients that asked to stop.
fn serve(processes: &Processes, router: &Arc<Router>, inbox: &Receiver<Event>) -> Vec<UnixStream> {
    let mut waiting = Vec::new();
    let mut deadline = None::<Instant>;
    loop {
        let event = match deadline {
            Some(deadline) => {
                inbox.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
            }
            None => inbox.recv().ok(),
        };
        match event {
            Some(Event::Listening | Event::Ready | Event::LauncherLeft) => continue,
            Some(Event::Stop(connection)) => waiting.extend(connection),
            Some(Event::HelperEnded(name)) => processes.note(&format!("the {name} ended")),
            Some(Event::Lost(cause)) => {
                processes.note(&cause);
                return waiting;
            }
            Some(Event::Halted) => {
                router.flush();
                return waiting;
            }
            None => {
                tracing::warn!(
                    "the guest did not halt in {} s, so it is killed",
                    HALT_TIMEOUT.as_secs()
                );
                return waiting;
            }
        }
        deadline.get_or_insert_with(|| {
            tracing::info!("halting the guest");
            router.halt();
            Instant::now() + HALT_TIMEOUT
        });
    }
}

/// The parts of the supervisor that a client's request can reach.
#[derive(Clone)]
struct Parts {
    auto_publish: Sender<bool>,
    login: Arc<Login>,
    sources: Arc<crate::renewal::Sources>,
    requests: Arc<Requests>,
    router: Arc<Router>,
    gateway: Option<Gateway>,
    pause: Pause,
    events: Sender<Event>,
    asked: Sender<Asked>,
    idle_limit: Sender<Option<Duration>>,
}

fn accept(listener: &UnixListener, parts: &Parts) {
    for connection in connections(listener) {
        let parts = parts.clone();
        let serve = move || answer(connection, parts);
        thread::Builder::new().spawn(serve).or_log("serve a command");
    }
}

/// Serves one connection. An error means that the client has left, which is normal for a client that only
/// checks whether the sandbox runs.
fn answer(connection: UnixStream, parts: Parts) -> io::Result<()> {
    let Parts {
        auto_publish,
        login,
        sources,
        requests,
        router,
        gateway,
        pause,
        events,
        asked,
        idle_limit,
    } = parts;
    if rustix::net::sockopt::socket_peercred(&connection)?.uid != rustix::process::geteuid() {
        return Ok(());
    }
    let reply = |outcome: Result<(), String>| {
        write_frame(
            &connection,
            &outcome.inspect_err(|cause| tracing::warn!("a change was refused: {cause}")),
        )
    };
    match read_frame(&connection, MAX_HOST_FRAME)? {
        Request::Stop => {
            events.send(Event::Stop(Some(connection))).map_err(|_| io::ErrorKind::BrokenPipe.into())
        }
        Request::Ping if router.is_halting() => Ok(()),
        Request::Ping => write_frame(&connection, &brig_protocol::VERSION),
        Request::Network(changes) => {
            reply(gateway.map_or(Ok(()), |gateway| gateway.configure(&changes)))
        }
        Request::ReloadAnswers => reply(gateway.map_or(Ok(()), |gateway| gateway.reload_answers())),
        Request::AskQueued => {
            asked.send(Asked::Queued).map_err(|_| io::ErrorKind::BrokenPipe.into())
        }
        Request::CheckLink(link) => {
            write_frame(&connection, &links::check_agreed(&link, gateway.as_ref()))
        }
        Request::Grant(grants) => reply(gateway.map_or(Ok(()), |gateway| gateway.grant(grants))),
        Request::Accounts(crate::request::GivenAccounts {
            accounts,
            sources: new,
            variables,
            ports,
        }) => {
            sources.add(new, variables);
            let gateway = gateway.filter(|_| !accounts.is_empty());
            let given = gateway
                .map_or(Ok(None), |own| own.tell_proxy(&brig_proxy::Control::Accounts(accounts)));
            router.send(&brig_protocol::ToGuest::Loopback(brig_gateway::HOST, ports))?;
            reply(given.map(drop))
        }
        Request::Tidy(discards) => {
            router.pass_on_edits(&discards);
            write_frame(&connection, &())
        }
        Request::History(instruction) => {
            write_frame(&connection, &router.instruct_history(instruction))
        }
        Request::Dependencies(request) => {
            write_frame(&connection, &router.ask_about_dependencies(request))
        }
        Request::IsPaused => write_frame(&connection, &pause.holds()),
        Request::Freeze => match router.sync_guest().and_then(|()| pause.freeze()) {
            Ok(_frozen) => reply(Ok(())).and_then(|()| (&connection).read(&mut [0]).map(drop)),
            Err(error) => reply(Err(error.to_string())),
        },
        Request::IdleStop(limit) => idle_limit.send(limit).map_err(io::Error::other),
        Request::Allow(allowed) => {
            auto_publish.send(allowed.auto_publish).map_err(io::Error::other)?;
            reply(requests.allow(allowed.kinds))
        }
        Request::Listening => {
            let automatic = gateway.map(|gateway| gateway.settings().automatic).unwrap_or_default();
            write_frame(
                &connection,
                &Listening { ports: ports::listening(&router).unwrap_or_default(), automatic },
            )
        }
        Request::TakesImages => write_frame(&connection, &requests.allows(Kind::Image)),
        Request::Paste(name, image) => {
            write_frame(&connection, &requests.paste(name, image, &router))
        }
        Request::Listen { has_terminal } => requests.listeners.serve(&connection, has_terminal),
        Request::Callback(port) => {
            reply(gateway.map_or(Ok(()), |gateway| gateway.open_callback(port)))
        }
        Request::Login(change) => {
            write_frame(&connection, &login.change(*change, gateway.as_ref(), &router))
        }
        Request::CaptureLogin(endpoint) => {
            write_frame(&connection, &login.capture(*endpoint, gateway.as_ref()))
        }
        Request::Channel => router.relay(connection),
    }
}
