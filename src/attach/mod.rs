//! Joins this process's standard streams, terminal and signals to a command in the guest.

mod handover;
mod signals;
mod stdio;
mod terminal;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use brig_base::{Context, Failure, Notice, Result, ResultExt};
use brig_runtime::exec::{Command, Control, Event, Exit, Process, Stream};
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
    ran_out_of_memory: bool,
}

/// Runs the command to its end. It fails if the sandbox stops first.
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
    let terminal = Terminal::find().map(Arc::new);
    command.terminal = terminal.as_deref().map(Terminal::describe);
    let signals = signals::listen(terminal.is_some()).or_cannot("handle signals")?;
    let raw = terminal.as_deref().map(Terminal::raw_until_dropped);
    let mut process = running.exec(command)?;
    let (signalled, fed, resized) =
        (Arc::clone(&process.input), Arc::clone(&process.input), terminal.clone());
    thread::spawn(move || signals::forward(signals, signalled, resized.as_deref()));
    thread::spawn(move || stdio::feed(&*fed));
    let ended = show(context, &mut process, terminal.as_deref());
    let reference = running.plan.record.reference();
    match ended {
        Ok(ended) if ended.exit != Exit::Lost => {
            drop(raw);
            if ended.ran_out_of_memory {
                let notice = Notice::new(format!(
                    "{reference} ran out of memory, and its kernel killed a process"
                ));
                context.warn(
                    notice.action(format!(
                        "`brig stop {reference}`, then run it with a larger --mem"
                    )),
                );
            }
            Ok(ended)
        }
        _ => {
            terminal.iter().for_each(|terminal| terminal.reset_screen());
            ended.or_cannot("write the command's output")?;
            Err(Failure::general(format!(
                "the sandbox {} stopped while the command was running",
                running.plan.sandbox
            ))
            .action(format!("`brig logs {reference}` shows why; the next command starts it again")))
        }
    }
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
