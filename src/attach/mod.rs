//! Joins this process's standard streams, terminal and signals to a command in the guest.

mod dialog;
mod handover;
mod keyboard;
mod questions;
mod signals;
mod stdio;
mod terminal;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use brig_base::{Context, Result, ResultExt};
use brig_runtime::exec::{Command, Control, Event, Exit, Process, Stream, WindowSize};
use brig_sandbox::requests::{Server, User};
use brig_sandbox::{Running, Sandbox};
use brig_screen::{Filter, KeyPress};
use brig_state::runs::Run;
use rustix::io::Errno;

use self::dialog::Dialogs;
use self::stdio::Input;
use self::terminal::Terminal;

/// After this long with no event, the runtime looks for a reason, such as a full disk.
const SILENCE: Duration = Duration::from_secs(3);

/// What brig has left to do when the command has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Afterwards {
    /// brig has nothing left to do, so a runtime's program may replace this process.
    Nothing,
    /// brig may have to print a warning or remove the sandbox, so it must outlive the command.
    Warn,
    /// brig adds a line to stdout.
    Report,
}

/// How an attached command ended.
pub struct Ended {
    pub exit: Exit,
    /// The command's stdout did not end in a newline.
    pub is_mid_line: bool,
    /// The guest's kernel killed a process for lack of memory while the command ran.
    pub ran_out_of_memory: bool,
}

/// The terminal's size, if all three standard streams are on it.
pub fn full_terminal() -> Option<WindowSize> {
    Terminal::find()?.full_size()
}

/// Runs the command to its end.
pub fn run(
    context: &Context,
    running: &Running,
    mut command: Command,
    afterwards: Afterwards,
) -> Result<Ended> {
    let on_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    if let Some(handover) = running.handover(&command, on_terminal)? {
        return handover::run(handover, afterwards);
    }
    join(
        context,
        running.is_agent(&command),
        |user| running.serve_requests(user),
        |terminal| {
            command.terminal = terminal.map(Terminal::describe);
            running.exec(command)
        },
    )
}

/// Shows a held command until it ends or the user detaches. If `asks_queued`, it first puts the open questions to them.
pub fn view(
    context: &Context,
    sandbox: &Sandbox,
    run: &Run,
    process: Process,
    asks_queued: bool,
) -> Result<Exit> {
    // A failure here is only logged: if the sandbox has just stopped, the command's events report that.
    let serve = |user| {
        let server = sandbox.serve_requests(user).or_log("take requests").flatten();
        server.iter().filter(|_| asks_queued).for_each(Server::ask_queued);
        Ok(server)
    };
    join(context, run.start.is_agent, serve, |_| Ok(process)).map(|ended| ended.exit)
}

fn join(
    context: &Context,
    is_agent: bool,
    serve: impl FnOnce(Option<Arc<dyn User>>) -> Result<Option<Server>>,
    start: impl FnOnce(Option<&Terminal>) -> Result<Process>,
) -> Result<Ended> {
    let terminal = Terminal::find().map(Arc::new);
    let signals = signals::listen(terminal.is_some()).or_cannot("handle signals")?;
    let raw = terminal.as_deref().map(Terminal::raw_until_dropped);
    let dialogs = terminal.as_ref().and_then(Dialogs::on);
    let server = serve(dialogs.clone().map(|dialogs| dialogs as _))?;
    let keys = KeyPress::default();
    let (stdin, attached) = Input::open(keys.clone()).or_cannot("read stdin")?;
    let mut process = start(terminal.as_deref())?;
    let signalled = Arc::clone(&process.input);
    let fed = Arc::clone(&process.input);
    let resized = terminal.clone();
    thread::spawn(move || signals::forward(signals, signalled, resized.as_deref()));
    let failed_pastes = match dialogs.clone().zip(server.as_ref()) {
        Some((dialogs, server)) => {
            Some(keyboard::start(context, (stdin, fed), dialogs, server, is_agent))
        }
        None => {
            thread::spawn(move || stdin.feed(&*fed));
            None
        }
    };
    let ended = show(context, &mut process, terminal.as_deref(), dialogs.as_deref(), &keys);
    drop((attached, server));
    if !matches!(ended, Ok(Ended { exit: Exit::Status(_) | Exit::NotStarted { .. }, .. })) {
        terminal.iter().for_each(|terminal| terminal.reset_screen());
    }
    drop(raw);
    failed_pastes
        .iter()
        .flat_map(|failed| failed.try_iter())
        .for_each(|notice| context.warn(notice));
    ended.or_cannot("write the command's output")
}

#[tracing::instrument(name = "command", level = "debug", skip_all)]
fn show(
    context: &Context,
    process: &mut Process,
    terminal: Option<&Terminal>,
    dialogs: Option<&Dialogs>,
    keys: &KeyPress,
) -> io::Result<Ended> {
    // Only output for a terminal is filtered. What goes to a pipe or a file stays as it is.
    let mut filters = [
        (Stream::Stdout, io::stdout().is_terminal()),
        (Stream::Stderr, io::stderr().is_terminal()),
        (Stream::Terminal, true),
    ]
    .map(|(stream, is_terminal)| (stream, is_terminal.then(|| Filter::new(keys.clone()))));
    let mut is_mid_line = false;
    let mut ran_out_of_memory = false;
    loop {
        let mut event = process.events.next(SILENCE);
        if let Some(Event::Output(stream, bytes)) = &mut event
            && let Some((_, Some(filter))) = filters.iter_mut().find(|(own, _)| own == stream)
        {
            *bytes = filter.feed(bytes);
        }
        let output = if let Some(Event::Output(_, bytes)) = &event { &bytes[..] } else { b"" };
        let _turn = dialogs.map(|dialogs| dialogs.reserve(output));
        match (event, terminal) {
            (Some(Event::Output(stream, bytes)), _) => {
                if stream != Stream::Stderr && !bytes.is_empty() {
                    is_mid_line = !bytes.ends_with(b"\n");
                }
                let target = match stream {
                    Stream::Stdout => Some(rustix::stdio::stdout()),
                    Stream::Stderr => Some(rustix::stdio::stderr()),
                    Stream::Terminal => terminal.map(Terminal::screen),
                };
                match target.map_or(Ok(()), |target| stdio::write_all(target, &bytes)) {
                    Err(Errno::PIPE) => process.input.control(Control::CloseOutput(stream)),
                    written => written?,
                }
            }
            (Some(Event::Suspended), Some(terminal)) => {
                terminal.suspend();
                process.input.control(Control::Resize(terminal.describe().size));
                process.input.control(Control::Signal(libc::SIGCONT));
            }
            (Some(Event::Suspended) | None, _) => {}
            (Some(Event::OutOfMemory), _) => ran_out_of_memory = true,
            (Some(Event::Stalled(notice)), _) => context.warn(notice),
            (Some(Event::Ended(exit)), _) => {
                return Ok(Ended { exit, is_mid_line, ran_out_of_memory });
            }
        }
    }
}
