//! The terminals that are attached to a held command, and the screen that a new one is shown.
//!
//! Each has a queue and a thread, so none waits for another. The one that last attached or typed is
//! the active one: the command has its size, and hears only its answers.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use brig_base::ResultExt;
use brig_base::sync::locked;
use brig_protocol::{CHUNK, MAX_HOST_FRAME, WindowSize, read_frame, write_frame};
use brig_runtime::exec::{Control, ProcessInput};
use brig_screen::{Screen, input};
use rustix::process::Signal;

use super::messages::{ToHolder, ToViewer};

/// A terminal with more than this many bytes queued loses them, and is sent the current screen instead.
const MAX_BEHIND: usize = 4 << 20;
/// The bytes that each queued message counts for, in addition to its output.
const OVERHEAD: usize = 64;
/// What a terminal is sent before it skips to the current screen. It cancels an escape sequence that was cut
/// short, and resets the modes that the skipped output might have reset.
const CATCH_UP: &[u8] = b"\x18\x1b[?1049l\x1b[r\x1b[<8u";
const MAX_REPLIES: usize = 16;

/// The attached terminals of one held command, with the command's screen.
pub struct Viewers {
    state: Mutex<State>,
    changed: Condvar,
    command: Arc<dyn ProcessInput>,
    /// Answers to the command's terminal queries, for when no terminal is attached. They are written by a
    /// thread of their own, since the command may not be reading.
    replies: SyncSender<String>,
    /// A file that exists while the command has rung the bell and nobody has attached or typed since.
    alert: PathBuf,
}

struct State {
    screen: Screen,
    size: WindowSize,
    /// The attached terminals. The active one is last.
    viewers: Vec<Viewer>,
    next_id: u64,
    has_alert: bool,
    is_suspended: bool,
    has_ended: bool,
}

struct Viewer {
    id: u64,
    size: WindowSize,
    queue: VecDeque<ToViewer>,
    queued: usize,
    /// If set, the terminal must be sent these bytes and then the whole screen.
    repaint: Option<&'static [u8]>,
}

impl Viewer {
    fn push(&mut self, message: ToViewer) {
        self.queued +=
            OVERHEAD + if let ToViewer::Output(bytes) = &message { bytes.len() } else { 0 };
        if self.queued > MAX_BEHIND {
            self.repaint = Some(CATCH_UP);
            self.queue.clear();
            self.queued = 0;
        } else if self.repaint.is_none() || !matches!(message, ToViewer::Output(_)) {
            self.queue.push_back(message);
        }
    }
}

impl Viewers {
    pub fn new(command: Arc<dyn ProcessInput>, size: WindowSize, alert: PathBuf) -> Arc<Viewers> {
        let (replies, waiting) = mpsc::sync_channel(MAX_REPLIES);
        let asker = Arc::clone(&command);
        thread::spawn(move || {
            waiting.iter().try_for_each(|reply: String| asker.write(reply.as_bytes()))
        });
        let screen = Screen::new(size.rows, size.columns);
        let state = State {
            screen,
            size,
            viewers: Vec::new(),
            next_id: 0,
            has_alert: false,
            is_suspended: false,
            has_ended: false,
        };
        Arc::new(Viewers {
            state: Mutex::new(state),
            changed: Condvar::new(),
            command,
            replies,
            alert,
        })
    }

    /// Adds a terminal, which becomes the active one. It is sent the current screen unless `is_first`, which
    /// marks the terminal that started the command and so has missed nothing.
    pub fn attach(
        self: &Arc<Self>,
        connection: UnixStream,
        size: WindowSize,
        is_first: bool,
    ) -> io::Result<()> {
        let sending = connection.try_clone()?;
        let sender = Arc::clone(self);
        let receiver = Arc::clone(self);
        let mut state = locked(&self.state);
        let id = state.next_id;
        let repaint = (!is_first).then_some(&b""[..]);
        state.next_id += 1;
        state.viewers.push(Viewer { id, size, queue: VecDeque::new(), queued: 0, repaint });
        self.set_alert(&mut state, false);
        self.update_command(state, true);
        thread::spawn(move || {
            // An error means that the terminal has left.
            let _ = sender.send_to(id, &sending);
            let _ = sending.shutdown(Shutdown::Both);
            sender.leave(id);
        });
        thread::spawn(move || {
            while let Ok(message) = read_frame(&connection, MAX_HOST_FRAME) {
                receiver.receive(id, message);
            }
            receiver.leave(id);
        });
        Ok(())
    }

    fn send_to(&self, id: u64, connection: &UnixStream) -> io::Result<()> {
        loop {
            let mut state = locked(&self.state);
            let messages = loop {
                let State { screen, viewers, has_ended, .. } = &mut *state;
                let Some(viewer) = viewers.iter_mut().find(|viewer| viewer.id == id) else {
                    return Ok(());
                };
                if let Some(first) = viewer.repaint.take() {
                    let bytes = [first, &screen.repaint()].concat();
                    break bytes
                        .chunks(CHUNK)
                        .map(|chunk| ToViewer::Output(chunk.to_vec().into()))
                        .collect();
                } else if !viewer.queue.is_empty() {
                    viewer.queued = 0;
                    break std::mem::take(&mut viewer.queue);
                } else if *has_ended {
                    return Ok(());
                }
                state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
            };
            drop(state);
            messages.iter().try_for_each(|message| write_frame(connection, message))?;
        }
    }

    fn receive(&self, id: u64, message: ToHolder) {
        let mut state = locked(&self.state);
        let Some(at) = state.viewers.iter().position(|viewer| viewer.id == id) else { return };
        match message {
            ToHolder::Stdin(bytes) => {
                let is_typed = input::has_keys(&bytes.0);
                if is_typed {
                    state.viewers[at..].rotate_left(1);
                    self.set_alert(&mut state, false);
                } else if at + 1 < state.viewers.len() {
                    return;
                }
                self.update_command(state, is_typed);
                // The write fails once the command has gone, which the command's events report.
                let _ = bytes.0.chunks(CHUNK).try_for_each(|chunk| self.command.write(chunk));
            }
            ToHolder::Resize(size) => {
                state.viewers[at].size = size;
                self.update_command(state, false);
            }
            ToHolder::Signal(number) => {
                state.is_suspended &= number != Signal::CONT.as_raw();
                drop(state);
                self.command.control(Control::Signal(number));
            }
            ToHolder::Attach(_) | ToHolder::Mask(_) => {}
        }
    }

    fn leave(&self, id: u64) {
        let mut state = locked(&self.state);
        state.viewers.retain(|viewer| viewer.id != id);
        self.changed.notify_all();
        self.update_command(state, true);
    }

    /// Gives the command the active terminal's size. With `resumes`, it also continues a command that Ctrl-Z
    /// has suspended, since the terminal that did so may never come back.
    fn update_command(&self, mut state: MutexGuard<'_, State>, resumes: bool) {
        let size =
            state.viewers.last().map(|active| active.size).filter(|size| *size != state.size);
        if let Some(size) = size {
            state.size = size;
            state.screen.resize(size.rows, size.columns);
        }
        let resumes = resumes && std::mem::take(&mut state.is_suspended);
        drop(state);
        let controls = size
            .map(Control::Resize)
            .into_iter()
            .chain(resumes.then_some(Control::Signal(Signal::CONT.as_raw())));
        controls.for_each(|control| self.command.control(control));
    }

    fn set_alert(&self, state: &mut State, has_alert: bool) {
        if std::mem::replace(&mut state.has_alert, has_alert) != has_alert {
            let done = if has_alert {
                File::create(&self.alert).map(drop)
            } else {
                fs::remove_file(&self.alert)
            };
            done.or_log("note the bell");
        }
    }

    /// Queues the command's output for every terminal, and applies it to the screen.
    pub fn output(&self, bytes: &[u8]) {
        let mut state = locked(&self.state);
        state
            .viewers
            .iter_mut()
            .for_each(|viewer| viewer.push(ToViewer::Output(bytes.to_vec().into())));
        let effects = state.screen.feed(bytes);
        if effects.has_alert {
            self.set_alert(&mut state, true);
        }
        if state.viewers.is_empty() && !effects.reply.is_empty() {
            // If the queue is full, the command is sending queries without reading the answers, so this one is dropped.
            let _ = self.replies.try_send(effects.reply);
        }
        drop(state);
        self.changed.notify_all();
    }

    /// Sends `message` to the active terminal. If there is none, a suspended command is continued.
    pub fn tell(&self, message: ToViewer) {
        let mut state = locked(&self.state);
        state.is_suspended |= matches!(message, ToViewer::Suspended);
        let is_unseen = state.viewers.last_mut().map(|active| active.push(message)).is_none();
        self.changed.notify_all();
        self.update_command(state, is_unseen);
    }

    /// Lets each terminal have the last output, and waits up to `limit` for a stalled one.
    pub fn finish(&self, limit: Duration) {
        let mut state = locked(&self.state);
        state.has_ended = true;
        self.set_alert(&mut state, false);
        self.changed.notify_all();
        drop(self.changed.wait_timeout_while(state, limit, |state| !state.viewers.is_empty()));
    }
}
