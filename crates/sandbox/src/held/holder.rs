//! The process that holds one command.

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use brig_base::progress::Silent;
use brig_base::secret::Secret;
use brig_base::sync::locked;
use brig_base::{Context, Failure, Notice, Result, ResultExt};
use brig_config::profile::Catalog;
use brig_plan::session::Session;
use brig_protocol::{MAX_HOST_FRAME, read_frame, write_frame};
use brig_runtime::exec::{Command, Event, Process, Terminal};
use brig_state::runs::{self, End, Run, RunWriter};
use brig_unix::process::{forbid_core_dumps, take_standard_streams};
use brig_unix::sockets::connections;

use super::client::at_socket;
use super::messages::{Job, ROLE, ToHolder, ToViewer};
use super::output::OutputLog;
use super::viewers::Viewers;
use crate::recording;
use crate::requests::Server;
use crate::running::{Running, Watch};

/// After this long with no event, the runtime looks for a reason, such as a full disk.
const SILENCE: Duration = Duration::from_secs(3);
/// How long a stalled terminal gets to take the last output.
const LINGER: Duration = Duration::from_secs(30);

/// Runs the holder if `role` names it, and otherwise returns `None`. The holder's stdin is a socket to the
/// command that started it, and its stdout is the run's locked record.
pub fn run_helper(role: &str) -> Option<ExitCode> {
    let held = || {
        brig_base::logging::start_for_helper()?;
        hold().or_cannot("hold a command")
    };
    (role == ROLE).then(|| held().or_log("go on").map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn hold() -> Result<(), brig_base::Cause> {
    forbid_core_dumps()?;
    #[cfg(target_os = "linux")]
    rustix::thread::set_name(c"brig")?;
    let (launcher, record) = take_standard_streams()?;
    let launcher = UnixStream::from(launcher);
    let record = RunWriter(record.into());
    let mut job: Job = read_frame(&launcher, MAX_HOST_FRAME)?;
    let warnings = Arc::new(Mutex::new(Vec::new()));
    let collected = Arc::clone(&warnings);
    let warn = Box::new(move |notice: Notice| locked(&collected).push(notice));
    let context = Context::new(
        std::mem::take(&mut job.variables),
        job.cwd.clone().into(),
        warn,
        brig_state::exposure::load,
    )?;
    let size = job.size;
    let is_attached = job.is_attached;
    let started = Held::start(&context, job);
    // The launcher has already shown the warnings that came up during the start.
    locked(&warnings).clear();
    // The command goes on if the launcher has been killed.
    let _ = write_frame(&launcher, &started.as_ref().map(drop).map_err(Failure::to_string));
    let Held { running, watch, requests, run, mut process, listener, log } = started?;

    let viewers = Viewers::new(Arc::clone(&process.input), size, run.beside(runs::ALERT));
    if is_attached {
        viewers.attach(launcher, size, true)?;
    }
    let log = Arc::new(Mutex::new(log));
    let serving = Arc::clone(&viewers);
    let masking = Arc::clone(&log);
    thread::spawn(move || accept(&listener, &serving, &masking));
    let end = relay(&mut process, &viewers, &log);
    drop((process, requests));
    std::fs::remove_file(run.beside(runs::SOCKET)).or_log("remove the socket");
    if let Err(failure) = locked(&log).finish().or_cannot("log all of the command's output") {
        context.warn(failure.notice);
    }
    running.finish_command(watch);
    running.leave(&Silent);
    record.end(&End { warnings: std::mem::take(&mut locked(&warnings)), ..end });
    viewers.finish(LINGER);
    Ok(())
}

struct Held {
    running: Running,
    watch: Watch,
    requests: Option<Server>,
    run: Run,
    process: Process,
    listener: UnixListener,
    log: OutputLog,
}

impl Held {
    fn start(context: &Context, job: Job) -> Result<Held> {
        let session =
            Session::find(context, &Catalog::load(context), &job.agent, job.session.as_deref())?;
        let mut running = Running::rejoin(context, session, job.remove)?;
        running.plan.directory = job.directory;
        let run = Run::load(context, &running.plan.sandbox, job.run)?;
        let run = run.ok_or_else(|| Failure::general("the sandbox has been removed"))?;
        let listener = at_socket(&run, UnixListener::bind).or_cannot("listen for terminals")?;
        let mut log = OutputLog::create(&run.beside(runs::OUTPUT)).or_cannot("log its output")?;
        log.mask(job.masks);
        let command = Command {
            argv: job.argv,
            fallback: job.fallback,
            env: job
                .env
                .iter()
                .map(|(name, value)| (name.clone(), Secret::new(&*value.0)))
                .collect(),
            terminal: Some(Terminal { size: job.size, stdout: true, stderr: true }),
            timeout: job.timeout,
            ..Command::default()
        };
        let watch = running.watch();
        let requests = running.serve_requests(None)?;
        let process = running.selection.runtime()?.spawn(&running.plan, command)?;
        Ok(Held { running, watch, requests, run, process, listener, log })
    }
}

/// Passes the command's events to its terminals and its log until it ends, and returns how it ended.
fn relay(process: &mut Process, viewers: &Viewers, log: &Mutex<OutputLog>) -> End {
    let mut ran_out_of_memory = false;
    loop {
        match process.events.next(SILENCE) {
            Some(Event::Output(_, bytes)) => {
                viewers.output(&bytes);
                locked(log).write(&bytes);
            }
            Some(Event::Suspended) => viewers.tell(ToViewer::Suspended),
            Some(Event::Stalled(notice)) => viewers.tell(ToViewer::Stalled(notice)),
            Some(Event::OutOfMemory) => ran_out_of_memory = true,
            Some(Event::Ended(exit)) => return recording::end(&exit, ran_out_of_memory),
            None => {}
        }
    }
}

fn accept(listener: &UnixListener, viewers: &Arc<Viewers>, log: &Arc<Mutex<OutputLog>>) {
    for connection in connections(listener) {
        let viewers = Arc::clone(viewers);
        let log = Arc::clone(log);
        let answer = move || -> io::Result<()> {
            match read_frame(&connection, MAX_HOST_FRAME)? {
                ToHolder::Attach(size) => viewers.attach(connection, size, false),
                ToHolder::Mask(values) => {
                    locked(&log).mask(values);
                    write_frame(&connection, &())
                }
                _ => Ok(()),
            }
        };
        thread::Builder::new().spawn(answer).or_log("serve a terminal");
    }
}
