//! The control sequences that change no cell: alerts, questions to the terminal, and keyboard modes.

use std::collections::BTreeSet;
use std::fmt::Write;

/// The private modes that turn on focus reports, and reports of a change of colour scheme.
const REPORT_MODES: [u16; 2] = [1004, 2031];
const MAX_KEYBOARD_MODES: usize = 8;
const MAX_REPLY: usize = 1024;

/// The emulator's callbacks, with the alerts, answers and modes that they have collected.
#[derive(Default)]
pub struct Sequences {
    pub has_alert: bool,
    pub reply: String,
    title: String,
    report_modes: BTreeSet<u16>,
    /// The stack of kitty's keyboard protocol.
    keyboard: Vec<u16>,
    /// The level of xterm's `modifyOtherKeys`.
    other_keys: u16,
}

impl Sequences {
    /// Returns the output that puts a fresh terminal in these modes.
    pub fn modes(&self) -> String {
        let mut parts =
            Vec::from_iter(self.report_modes.iter().map(|mode| format!("\x1b[?{mode}h")));
        parts.extend(self.keyboard.iter().map(|flags| format!("\x1b[>{flags}u")));
        parts.extend((self.other_keys > 0).then(|| format!("\x1b[>4;{}m", self.other_keys)));
        parts.extend((!self.title.is_empty()).then(|| format!("\x1b]2;{}\x1b\\", self.title)));
        parts.concat()
    }

    fn answer(&mut self, reply: std::fmt::Arguments<'_>) {
        if self.reply.len() < MAX_REPLY {
            self.reply.write_fmt(reply).expect("a string takes any text");
        }
    }
}

impl vt100::Callbacks for Sequences {
    fn audible_bell(&mut self, _: &mut vt100::Screen) {
        self.has_alert = true;
    }

    fn set_window_title(&mut self, _: &mut vt100::Screen, title: &[u8]) {
        self.title = String::from_utf8_lossy(title).replace(char::is_control, "");
    }

    /// Detects the notifications of iTerm2, rxvt and kitty. `9;4` is a progress bar and `p=?` a query, so neither
    /// counts.
    fn unhandled_osc(&mut self, _: &mut vt100::Screen, parts: &[&[u8]]) {
        self.has_alert |= match parts {
            [b"9", b"4", ..] => false,
            [b"99", metadata, ..] => !metadata.split(|byte| *byte == b':').any(|key| key == b"p=?"),
            [b"9", _, ..] | [b"777", b"notify", ..] => true,
            _ => false,
        };
    }

    fn unhandled_csi(
        &mut self,
        screen: &mut vt100::Screen,
        mark: Option<u8>,
        _: Option<u8>,
        parameters: &[&[u16]],
        last: char,
    ) {
        let number =
            |at: usize| parameters.get(at).and_then(|parts| parts.first()).copied().unwrap_or(0);
        let modes = (0..parameters.len()).map(number).filter(|mode| REPORT_MODES.contains(mode));
        match (mark, last, number(0)) {
            (None, 'n', 5) => self.answer(format_args!("\x1b[0n")),
            (None, 'n', 6) => {
                let (row, column) = screen.cursor_position();
                self.answer(format_args!("\x1b[{};{}R", row + 1, column + 1));
            }
            (None, 'c', 0) => self.answer(format_args!("\x1b[?62;22c")),
            (Some(b'?'), 'h', _) => self.report_modes.extend(modes),
            (Some(b'?'), 'l', _) => modes.for_each(|mode| _ = self.report_modes.remove(&mode)),
            (Some(b'>'), 'u', flags) if self.keyboard.len() < MAX_KEYBOARD_MODES => {
                self.keyboard.push(flags)
            }
            (Some(b'<'), 'u', count) => {
                self.keyboard.truncate(self.keyboard.len().saturating_sub(count.max(1).into()))
            }
            (Some(b'='), 'u', flags) => {
                let old = self.keyboard.pop().unwrap_or(0);
                self.keyboard.push(match number(1) {
                    2 => old | flags,
                    3 => old & !flags,
                    _ => flags,
                });
            }
            (Some(b'>'), 'm', 4) => self.other_keys = number(1),
            _ => {}
        }
    }
}
