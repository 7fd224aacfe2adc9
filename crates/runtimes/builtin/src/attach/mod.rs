//! Joins this process's standard streams and signals to a command in the guest.

mod signals;
mod terminal;

use std::io::{self, BufReader};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use brig_base::{Attempt, Context, Failure, Notice, Result, text};
use brig_plan::Plan;
use brig_protocol::{
    CHUNK, Command, Input, MAX_GUEST_FRAME, Output, Sensitive, Stream, WINDOW, read_frame,
    write_frame,
};
use brig_runtime::{Exec, Exit};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

pub use self::terminal::Terminal;
use crate::client::{Client, Request};
use crate::skeleton::DEFAULT_PATH;

/// After this long with no word from the guest, a full disk is looked for.
const SILENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
struct Session(Arc<Mutex<UnixStream>>);

impl Session {
    /// A failure shows on the reading side too, which reports it.
    fn send(&self, input: &Input) {
        let _ = write_frame(&*self.0.lock().unwrap_or_else(PoisonError::into_inner), input);
    }
}

pub fn run(
    context: &Context,
    client: &Client,
    plan: &Plan,
    environment: &[String],
    exec: Exec,
) -> Result<Exit> {
    let terminal = Terminal::find().map(Arc::new);
    let stream = client.open(&Request::Session)?;
    let outputs = BufReader::new(stream.try_clone().or_cannot("reach the sandbox")?);
    let session = Session(Arc::new(Mutex::new(stream)));
    let (credit, credits) = mpsc::sync_channel(WINDOW);
    while credit.try_send(()).is_ok() {}

    let signals = signals::listen(terminal.is_some()).or_cannot("handle signals")?;
    let raw = terminal.as_deref().map(Terminal::raw_until_dropped);
    session.send(&Input::Start(Box::new(command(
        context,
        plan,
        environment,
        exec,
        terminal.as_deref(),
    ))));
    let (forwarding, feeding, resized) = (session.clone(), session.clone(), terminal.clone());
    thread::spawn(move || signals::forward(signals, &forwarding, resized.as_deref()));
    thread::spawn(move || feed(&feeding, &credits));
    let mut ran_out = false;
    let on_silence = || client.lack_of_room().into_iter().for_each(|notice| context.warn(notice));
    match show(outputs, &session, terminal.as_deref(), &credit, &mut ran_out, &on_silence) {
        Ok(Some(exit)) => {
            drop(raw);
            if ran_out {
                let reference = plan.record.reference();
                let notice = Notice::new(format!(
                    "{reference} ran out of memory, and its kernel killed a process"
                ));
                context.warn(
                    notice.action(format!(
                        "`brig stop {reference}`, then run it with a larger --mem"
                    )),
                );
            }
            Ok(exit)
        }
        ended => {
            terminal.iter().for_each(|terminal| terminal.reset_screen());
            ended.or_cannot("write the command's output")?;
            let reference = plan.record.reference();
            Err(Failure::general(format!(
                "the sandbox {} stopped while the command was running",
                plan.sandbox
            ))
            .action(format!("`brig logs {reference}` shows why; the next command starts it again")))
        }
    }
}

pub fn command(
    context: &Context,
    plan: &Plan,
    environment: &[String],
    exec: Exec,
    terminal: Option<&Terminal>,
) -> Command {
    let mut defaults = vec![
        ("PATH", DEFAULT_PATH.to_owned()),
        ("LANG", "C.UTF-8".into()),
        ("USER", "root".into()),
    ];
    let of_image = environment.iter().filter_map(|entry| entry.split_once('='));
    defaults.extend(of_image.map(|(name, value)| (name, value.to_owned())));
    if terminal.is_some() {
        defaults.push(("TERM", terminal::kind(context)));
        defaults.extend(context.var("COLORTERM").map(|value| ("COLORTERM", value)));
    }
    let defaults =
        defaults.into_iter().map(|(name, value)| (name.to_owned(), Sensitive(value.into_bytes())));
    let bound =
        exec.env.into_iter().map(|(name, value)| (name, Sensitive(value.expose().to_vec())));
    Command {
        argv: exec.argv.into_iter().map(|word| word.into_vec().into()).collect(),
        fallback: exec.fallback,
        env: defaults.chain(bound).collect(),
        directory: plan.directory.clone(),
        files: None,
        terminal: terminal.map(Terminal::describe),
    }
}

fn feed(session: &Session, credits: &Receiver<()>) {
    let (stdin, mut buffer) = (rustix::stdio::stdin(), vec![0; CHUNK]);
    // Reading the terminal from the background would stop this process.
    while !terminal::is_background() && credits.recv().is_ok() {
        match blocking(stdin, PollFlags::IN, || rustix::io::read(stdin, &mut buffer[..])) {
            Ok(count @ 1..) => session.send(&Input::Stdin(buffer[..count].to_vec().into())),
            _ => break,
        }
    }
    session.send(&Input::StdinEnd);
}

/// Returns nothing if the sandbox went away first.
fn show(
    mut outputs: BufReader<UnixStream>,
    session: &Session,
    terminal: Option<&Terminal>,
    credit: &mpsc::SyncSender<()>,
    ran_out: &mut bool,
    on_silence: &dyn Fn(),
) -> io::Result<Option<Exit>> {
    let mut mid_line = false;
    while let Ok(output) = next_output(&mut outputs, on_silence) {
        match (output, terminal) {
            (Output::Data(stream, bytes), _) => {
                if stream != Stream::Stderr && !bytes.is_empty() {
                    mid_line = !bytes.ends_with(b"\n");
                }
                let target = match stream {
                    Stream::Stdout => Some(rustix::stdio::stdout()),
                    Stream::Stderr => Some(rustix::stdio::stderr()),
                    Stream::Terminal => terminal.map(Terminal::screen),
                };
                match target.map_or(Ok(()), |target| write_all(target, &bytes)) {
                    Err(Errno::PIPE) => session.send(&Input::Close(stream)),
                    written => written?,
                }
                session.send(&Input::OutputTaken);
            }
            (Output::InputTaken, _) => drop(credit.try_send(())),
            (Output::Suspended, Some(terminal)) => {
                terminal.suspend();
                session.send(&Input::Resize(terminal.describe().size));
                session.send(&Input::Signal(libc::SIGCONT));
            }
            (Output::Suspended, None) => {}
            (Output::OutOfMemory, _) => *ran_out = true,
            (Output::Exited(status), _) => return Ok(Some(Exit::Ended { status, mid_line })),
            (Output::Failed { status, cause }, _) => {
                return Ok(Some(Exit::NotStarted {
                    status: status.max(1),
                    cause: text::printable(&cause),
                }));
            }
        }
    }
    Ok(None)
}

fn next_output(outputs: &mut BufReader<UnixStream>, on_silence: &dyn Fn()) -> io::Result<Output> {
    let patience = SILENCE.try_into().ok();
    while outputs.buffer().is_empty()
        && rustix::event::poll(
            &mut [PollFd::new(outputs.get_ref(), PollFlags::IN)],
            patience.as_ref(),
        ) == Ok(0)
    {
        on_silence();
    }
    read_frame(outputs, MAX_GUEST_FRAME)
}

fn write_all(target: BorrowedFd<'_>, mut bytes: &[u8]) -> rustix::io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[blocking(target, PollFlags::OUT, || rustix::io::write(target, bytes))?..];
    }
    Ok(())
}

/// Our parent may have left a standard stream non-blocking, as Node does.
fn blocking(
    stream: BorrowedFd<'_>,
    ready: PollFlags,
    mut transfer: impl FnMut() -> rustix::io::Result<usize>,
) -> rustix::io::Result<usize> {
    loop {
        match transfer() {
            Err(Errno::AGAIN | Errno::INTR) => {
                let _ = rustix::event::poll(&mut [PollFd::new(&stream, ready)], None);
            }
            result => return result,
        }
    }
}
