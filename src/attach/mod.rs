//! Joins this process's standard streams, terminal and signals to a command in the guest.

mod handover;
mod signals;
mod stdio;
mod terminal;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use brig_base::{Context, Result, ResultExt};
use brig_runtime::exec::{Command, Control, Event, Exit, Process, Stream, WindowSize};
use brig_sandbox::Running;
use rustix::io::Errno;

use self::terminal::Terminal;

/// After this long with no event, the runtime looks for a reason, such as a full disk.
const SILENCE: Duration = Duration::from_secs(3);

/// What brig has left to do when the command has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Afterwards {
    /// A runtime's program may then replace this process.
    Nothing,
    Warn,
    /// brig adds a line to stdout.
    Report,
}

pub struct Ended {
    pub exit: Exit,
    /// The command's stdout did not end in a newline.
    pub is_mid_line: bool,
    pub ran_out_of_memory: bool,
}

/// The terminal's size, if all three standard streams are on it.
pub fn full_terminal() -> Option<WindowSize> {
    let terminal = Terminal::find()?.describe();
    (terminal.stdout && terminal.stderr).then_some(terminal.size)
}

/// Runs the command to its end.
pub fn run(
    context: &Context,
    running: &Running<'_>,
    mut command: Command,
    afterwards: Afterwards,
) -> Result<Ended> {
    let on_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    if let Some(handover) = running.handover(&command, on_terminal)? {
        return handover::run(handover, afterwards);
    }
    join(context, |terminal| {
        command.terminal = terminal.map(Terminal::describe);
        running.exec(command)
    })
}

/// Shows a held command until it ends or the user detaches.
pub fn view(context: &Context, process: Process) -> Result<Exit> {
    join(context, |_| Ok(process)).map(|ended| ended.exit)
}

fn join(
    context: &Context,
    start: impl FnOnce(Option<&Terminal>) -> Result<Process>,
) -> Result<Ended> {
    let terminal = Terminal::find().map(Arc::new);
    let signals = signals::listen(terminal.is_some()).or_cannot("handle signals")?;
    let _raw = terminal.as_deref().map(Terminal::raw_until_dropped);
    let mut process = start(terminal.as_deref())?;
    let (signalled, fed, resized) =
        (Arc::clone(&process.input), Arc::clone(&process.input), terminal.clone());
    thread::spawn(move || signals::forward(signals, signalled, resized.as_deref()));
    thread::spawn(move || stdio::feed(&*fed));
    let ended = show(context, &mut process, terminal.as_deref());
    if !matches!(ended, Ok(Ended { exit: Exit::Status(_) | Exit::NotStarted { .. }, .. })) {
        terminal.iter().for_each(|terminal| terminal.reset_screen());
    }
    ended.or_cannot("write the command's output")
}

#[tracing::instrument(name = "command", level = "debug", skip_all)]
fn show(
    context: &Context,
    process: &mut Process,
    terminal: Option<&Terminal>,
) -> io::Result<Ended> {
    let (mut is_mid_line, mut ran_out_of_memory) = (false, false);
    loop {
        match (process.events.next(SILENCE), terminal) {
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
