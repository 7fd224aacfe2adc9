//! The questions that brig itself asks on a terminal which a guest is using.
//!
//! While a question is shown, the guest's output waits and the guest gets no keys. A guest can make a terminal send
//! input to brig, and can draw what looks like brig's question. So the user agrees by typing a random code, which
//! the guest cannot know.

use std::fs::File;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use brig_base::sync::locked;
use brig_base::text::printable;
use brig_base::{Notice, ResultExt};
use brig_egress::Choice;
use brig_runtime::exec::WindowSize;
use brig_sandbox::requests::{ANSWER_TIME, Asking, CALLBACK_TIME, Link, User};
use brig_screen::{Screen, input};
use brig_unix::pty;

use super::stdio;
use super::terminal::Terminal;

/// An Enter on an empty line is ignored for this long after a dialog opens, since it was meant for the guest.
const TYPE_AHEAD: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(10);

/// Interrupts a guest's use of the terminal to ask the user something, and then restores the guest's screen.
pub struct Dialogs {
    terminal: Arc<Terminal>,
    /// What the guest has drawn, kept so that it can be drawn again after a dialog. Whoever writes to the terminal
    /// must hold this lock.
    screen: Mutex<(Screen, WindowSize)>,
    /// Where keys go while a dialog is open.
    keys: Mutex<Option<Sender<Vec<u8>>>>,
}

/// An open dialog. Dropping it gives the screen and the keys back to the guest.
pub(super) struct Dialog<'a> {
    dialogs: &'a Dialogs,
    screen: MutexGuard<'a, (Screen, WindowSize)>,
    keys: Receiver<Vec<u8>>,
}

/// What the user has done in a dialog.
#[derive(PartialEq)]
pub(super) enum Typed {
    /// They typed these digits, and Enter.
    Line(String),
    Cancel,
    /// The time has run out.
    Nothing,
}

/// A random code of three digits.
pub(super) fn draw_code() -> Result<u32, getrandom::Error> {
    getrandom::u32().map(|random| 100 + random % 900)
}

impl Dialogs {
    /// Sets up dialogs on `terminal`. Returns `None` unless all output goes straight to the terminal, since output
    /// that goes through a pipe could arrive during a dialog.
    pub fn on(terminal: &Arc<Terminal>) -> Option<Arc<Dialogs>> {
        let size = terminal.full_size()?;
        let screen = Mutex::new((Screen::new(size.rows, size.columns), size));
        Some(Arc::new(Dialogs { terminal: Arc::clone(terminal), screen, keys: Mutex::default() }))
    }

    /// Waits until no dialog is open, and adds `output` to the copy of the guest's screen. No dialog can open until
    /// the result is dropped, so the caller can then write `output` to the terminal.
    pub fn reserve(&self, output: &[u8]) -> MutexGuard<'_, (Screen, WindowSize)> {
        let mut guard = locked(&self.screen);
        let now = self.terminal_size();
        let (screen, size) = &mut *guard;
        if std::mem::replace(size, now) != now {
            screen.resize(now.rows, now.columns);
        }
        screen.feed(output);
        guard
    }

    /// Passes `input` to the open dialog. Returns false if there is none, in which case the input is the guest's.
    pub fn take(&self, input: &[u8]) -> bool {
        locked(&self.keys).as_ref().is_some_and(|keys| keys.send(input.into()).is_ok())
    }

    /// Calls `look` with the copy of the guest's screen, once no dialog is open.
    pub fn with_screen<T>(&self, look: impl FnOnce(&Screen) -> T) -> T {
        look(&locked(&self.screen).0)
    }

    /// Asks the user whether the sandbox may have a copy of the images at these dropped or pasted paths.
    pub fn agrees_to_give(&self, paths: &[PathBuf]) -> bool {
        let listed = String::from_iter(paths.iter().map(|path| format!("{}\n", path.display())));
        let question =
            format!("you have dropped or pasted the path of an image on this machine:\n\n{listed}");
        self.agrees(&question, "give the sandbox a copy")
    }

    fn agrees(&self, question: &str, action: &str) -> bool {
        let Some(code) = draw_code().or_log("draw a code") else { return false };
        let text = format!("{question}\nEnter alone refuses. To {action}, type {code} and Enter: ");
        self.open(&text).read_line(Instant::now() + ANSWER_TIME, true)
            == Typed::Line(code.to_string())
    }

    pub(super) fn open(&self, text: &str) -> Dialog<'_> {
        let screen = self.reserve(b"");
        let (sender, keys) = mpsc::channel();
        *locked(&self.keys) = Some(sender);
        let dialog = Dialog { dialogs: self, screen, keys };
        dialog.write(format!(
            "{}\x07brig: {}",
            dialog.screen.0.cover(),
            printable(text).replace('\n', "\r\n")
        ));
        dialog
    }
}

impl Dialog<'_> {
    pub(super) fn write(&self, bytes: impl AsRef<[u8]>) {
        stdio::write_all(self.dialogs.terminal.screen(), bytes.as_ref())
            .or_log("write to the terminal");
    }

    /// Reads a line of digits. An empty one counts only if `may_be_empty`.
    pub(super) fn read_line(&self, deadline: Instant, may_be_empty: bool) -> Typed {
        let began = Instant::now();
        let mut line = String::new();
        loop {
            let left = deadline.checked_duration_since(Instant::now());
            let Some(keys) = left.and_then(|left| self.keys.recv_timeout(left).ok()) else {
                return Typed::Nothing;
            };
            for key in input::typed(&keys) {
                match key {
                    '\r' | '\n'
                        if line.is_empty() && (!may_be_empty || began.elapsed() < TYPE_AHEAD) => {}
                    '\r' | '\n' => return Typed::Line(line),
                    '\x03' | '\x04' | '\x1b' => return Typed::Cancel,
                    '\x08' | '\x7f' if line.pop().is_some() => self.write("\x08 \x08"),
                    '0'..='9' if line.len() < 8 => {
                        line.push(key);
                        self.write(key.to_string());
                    }
                    _ => {}
                }
            }
        }
    }
}

impl Drop for Dialog<'_> {
    fn drop(&mut self) {
        *locked(&self.dialogs.keys) = None;
        let screen = self.screen.0.uncover();
        self.write(screen);
    }
}

impl User for Dialogs {
    fn agrees_to_open(&self, reference: &str, link: &Link) -> bool {
        let callback = link.callback.map_or(String::new(), |port| {
            format!(
                "It leads back to localhost:{port}, which will reach the sandbox for {} minutes:\n\
                 whatever you log in to there, the sandbox is logged in to.\n",
                CALLBACK_TIME.as_secs() / 60
            )
        });
        // The site's name comes last, where a long link cannot push it off the screen.
        let question = format!(
            "{reference} asks to open a link in your browser:\n\n{link}\n\n{callback}The site is {}.",
            link.site
        );
        self.agrees(&question, "open it")
    }

    fn choose(&self, asking: &Asking<'_>) -> Option<Vec<Choice>> {
        super::questions::choose(self, asking)
    }

    fn tell(&self, notice: &Notice) {
        self.open(&format!("{notice}\n\nPress Enter to go on. "))
            .read_line(Instant::now() + ANSWER_TIME, true);
    }

    fn terminal_size(&self) -> WindowSize {
        self.terminal.describe().size
    }

    fn attend(&self, heading: &str, mut program: &File, is_done: &mut dyn FnMut() -> bool) {
        let dialog = self.open(&format!("{heading}\n\n"));
        let mut buffer = [0; 4096];
        while !is_done() {
            if pty::has_output(program, TICK)
                && let Some(count) = program.read(&mut buffer).or_log("read the prompt")
            {
                dialog.write(&buffer[..count]);
            }
            for keys in dialog.keys.try_iter().filter(|keys| input::has_keys(keys)) {
                program.write_all(&keys).or_log("answer the prompt");
            }
        }
    }
}
