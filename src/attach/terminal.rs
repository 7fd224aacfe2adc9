//! The user's terminal, while the guest has it.

use std::os::fd::BorrowedFd;
use std::sync::{Mutex, PoisonError};

use brig_base::ResultExt;
use brig_runtime::exec::{self, WindowSize};
use rustix::process::Signal;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{OptionalActions, Termios, isatty};

/// Turns off what a full-screen program leaves on when it is cut short: a scrolling region, the
/// alternate screen, a held frame, reports, bracketed paste, keyboard modes, colours and its cursor.
const RESET: &[u8] = b"\x18\x1b7\x1b[r\x1b8\x1b[?1049l\x1b[?2026l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l\
    \x1b[?2031l\x1b[?2004l\x1b[<8u\x1b[>4m\x1b[?1l\x1b>\x1b[0m\x1b[0 q\x1b[?25h\r\n\x1b[J";

/// The terminal on stdin, with the modes that it had before brig changed them.
pub struct Terminal {
    saved: Termios,
    is_raw: Mutex<bool>,
}

/// Keeps the terminal in raw mode until it is dropped.
pub struct Raw<'a>(&'a Terminal);

impl Drop for Raw<'_> {
    fn drop(&mut self) {
        self.0.restore();
    }
}

impl Terminal {
    /// Returns the terminal on stdin, or `None` if there is none or this job is in the background.
    pub fn find() -> Option<Terminal> {
        let saved = rustix::termios::tcgetattr(stdin()).ok().filter(|_| !is_background())?;
        Some(Terminal { saved, is_raw: Mutex::new(false) })
    }

    /// The terminal's size, and which output streams are on it, from which the guest makes its own terminal.
    pub fn describe(&self) -> exec::Terminal {
        let size = rustix::termios::tcgetwinsize(stdin())
            .map_or((24, 80), |size| (size.ws_row, size.ws_col));
        let size = WindowSize { rows: size.0, columns: size.1 };
        exec::Terminal { size, stdout: isatty(stdout()), stderr: isatty(stderr()) }
    }

    /// The terminal's size, if all three standard streams are on it.
    pub fn full_size(&self) -> Option<WindowSize> {
        let terminal = self.describe();
        (terminal.stdout && terminal.stderr).then_some(terminal.size)
    }

    /// Where the guest's terminal output goes, echo included.
    pub fn screen(&self) -> BorrowedFd<'static> {
        [stdout(), stderr()].into_iter().find(|stream| isatty(stream)).unwrap_or(stdin())
    }

    pub fn raw_until_dropped(&self) -> Raw<'_> {
        self.set(|_| Some(true));
        Raw(self)
    }

    /// Leaves raw mode, and puts back the saved modes.
    pub fn restore(&self) {
        self.set(|is_raw| is_raw.then_some(false));
    }

    /// Sets raw mode again if it should be on. While this job was stopped from outside, the user's shell has put
    /// back its own modes.
    pub fn reapply(&self) {
        self.set(|is_raw| is_raw.then_some(true));
    }

    /// Stops this job as Ctrl-Z would have, and returns when it is resumed.
    pub fn suspend(&self) {
        self.restore();
        rustix::process::kill_current_process_group(Signal::TSTP).or_log("suspend this job");
        self.set(|_| Some(true));
    }

    /// Turns off the screen modes that a program which was cut short may have left on.
    pub fn reset_screen(&self) {
        rustix::io::write(self.screen(), RESET).or_log("reset the screen");
    }

    /// Changes the mode. `next` gets whether the terminal is raw, and returns whether it should be, or `None` to
    /// leave it.
    fn set(&self, next: impl FnOnce(bool) -> Option<bool>) {
        let mut is_raw = self.is_raw.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(raw) = next(*is_raw) else { return };
        let mut modes = self.saved.clone();
        if raw {
            modes.make_raw();
            if !isatty(stdout()) {
                // The rest of the pipeline prints to this terminal too, and needs its newlines.
                modes.output_modes = self.saved.output_modes;
            }
        }
        rustix::termios::tcsetattr(stdin(), OptionalActions::Now, &modes)
            .or_log("set the terminal's modes");
        *is_raw = raw;
    }
}

/// Whether stdin is our terminal, and another job has it.
pub fn is_background() -> bool {
    rustix::termios::tcgetpgrp(stdin())
        .is_ok_and(|foreground| foreground != rustix::process::getpgrp())
}
