//! What a terminal would show of a command's output.

use std::mem::take;
use std::num::NonZeroU16;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use vt100::Parser;
use vt100::capture::{BasicFormattedCaptureRange, BasicFormattedCaptureState};

use crate::sequences::Sequences;

const SCROLLBACK: usize = 1000;
/// The most rows, and columns, that are kept.
const MAX_SIDE: u16 = 1000;
/// The time allowed for parsing one piece of output, since a few bytes can ask for 65,535 characters. What is not
/// parsed in this time is left off the screen.
const BUDGET: Duration = Duration::from_secs(1);
const PIECE: usize = 512;

/// Sequences that end whatever the terminal may be in the middle of: a sequence, a string, VT52's mode, a printer's
/// copy and a held frame.
const INTERRUPT: &str = "\x18\x1b\\\x1b<\x1b[4i\x1b[?2026l";
/// Sequences that clear the screen and turn off margins, insertion, other character sets, reports and keyboard modes.
/// The colours are given as RGB, since the command can change what the named ones are.
const PLAIN: &str = "\x1b[r\x1b[?69l\x1b[?6l\x1b[?7h\x1b[4l\x1b(B\x0f\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\
    \x1b[?2004l\x1b[<8u\x1b[>4m\x1b[?25h\x1b[0;38;2;255;255;255;48;2;0;0;0m\x1b[2J\x1b[H";

/// A terminal emulator that keeps a command's screen and scrollback.
pub struct Screen(Parser<Sequences>);

/// What some output caused, other than changes to the screen.
#[derive(Debug, Default, PartialEq)]
pub struct Effects {
    /// Whether the command rang the bell, or sent a notification.
    pub has_alert: bool,
    /// The answers that a terminal would give to the command's queries.
    pub reply: String,
}

fn side(length: u16) -> NonZeroU16 {
    NonZeroU16::new(length.clamp(2, MAX_SIDE)).expect("it is at least 2")
}

impl Screen {
    pub fn new(rows: u16, columns: u16) -> Screen {
        Screen(Parser::new_with_callbacks(
            side(rows),
            side(columns),
            SCROLLBACK,
            Sequences::default(),
        ))
    }

    /// Applies the command's output to the screen.
    pub fn feed(&mut self, output: &[u8]) -> Effects {
        let began = Instant::now();
        self.guarded(|parser| {
            let pieces = output.chunks(PIECE).take_while(|_| began.elapsed() < BUDGET);
            pieces.for_each(|piece| parser.process(piece));
        });
        let sequences = self.0.callbacks_mut();
        Effects { has_alert: take(&mut sequences.has_alert), reply: take(&mut sequences.reply) }
    }

    pub fn resize(&mut self, rows: u16, columns: u16) {
        self.guarded(|parser| parser.set_size(side(rows), side(columns)));
    }

    /// Returns the output that brings a terminal of this size to this state, with the scrollback above it.
    pub fn repaint(&mut self) -> Vec<u8> {
        let draw = |parser: &mut Parser<Sequences>| {
            let shown = parser.screen();
            let mut main = Parser::default();
            main.screen_mut().clone_from(shown);
            if shown.alternate_screen() {
                main.process(b"\x1b[?1049l");
            }
            let mut lines = String::new();
            let mut state = BasicFormattedCaptureState::new();
            let all = BasicFormattedCaptureRange::Full(&mut state);
            main.screen()
                .write_contents_formatted_basic(&mut lines, all)
                .expect("a string takes any text");
            // These lines scroll what the terminal showed, and then the scrollback, off its top.
            let mut text = format!("\r\x1b[J{}\x1b[m", lines.replace('\n', "\r\n"));
            if shown.alternate_screen() {
                text += &(main.screen().contents_formatted() + "\x1b[?1049h");
            }
            text + &shown.state_formatted() + &parser.callbacks().modes()
        };
        self.guarded(draw).unwrap_or_default().into_bytes()
    }

    /// Whether the command has asked for pasted text to be marked.
    pub fn takes_pastes(&self) -> bool {
        self.0.screen().bracketed_paste()
    }

    /// Returns the output that gives the host a blank, plain screen, whatever modes the command has set. The main
    /// screen stays as it is, with all that the terminal showed before the command.
    pub fn cover(&self) -> String {
        let aside = if self.0.screen().alternate_screen() { "" } else { "\x1b[?1049h" };
        format!("{INTERRUPT}{aside}{PLAIN}")
    }

    /// Returns the output that undoes [`Screen::cover`].
    pub fn uncover(&mut self) -> String {
        let draw = |parser: &mut Parser<Sequences>| {
            let screen = parser.screen();
            let contents = match screen.alternate_screen() {
                true => screen.contents_formatted(),
                false if screen.hide_cursor() => "\x1b[?1049l\x1b[?25l".into(),
                false => "\x1b[?1049l\x1b[?25h".into(),
            };
            let modes = screen.input_mode_formatted() + &parser.callbacks().modes();
            // The alternate screen is entered again first, since a PIN prompt may have left it.
            format!("\x1b[m\x1b[?1047h{contents}\x1b[<8u{modes}")
        };
        self.guarded(draw).unwrap_or_default()
    }

    /// Runs `action`, and starts a blank screen if it panics. So a fault in the emulator does not end the command.
    fn guarded<T>(&mut self, action: impl FnOnce(&mut Parser<Sequences>) -> T) -> Option<T> {
        let (rows, columns) = self.0.screen().size();
        let result = catch_unwind(AssertUnwindSafe(|| action(&mut self.0)));
        result.inspect_err(|_| *self = Screen::new(rows.get(), columns.get())).ok()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn redrawn(screen: &mut Screen) -> Screen {
        let (rows, columns) = screen.0.screen().size();
        let mut other = Screen::new(rows.get(), columns.get());
        assert_eq!(other.feed(&screen.repaint()), Effects::default());
        other
    }

    #[test]
    fn a_repaint_has_the_scrollback_both_screens_and_the_modes() {
        let mut screen = Screen::new(4, 20);
        screen.feed(b"1\r\n2\r\n3\r\n4\r\n5\r\n6\x1b[?1049h\x1b[Heditor\x1b[?2004;1004h\x1b[>1u\x1b]0;title\x07\x07\x1b[6n");
        let mut other = redrawn(&mut screen);
        assert_eq!(other.0.screen().contents(), "editor");
        assert!(other.0.screen().bracketed_paste());
        assert_eq!(other.0.callbacks().modes(), "\x1b[?1004h\x1b[>1u\x1b]2;title\x1b\\");
        other.feed(b"\x1b[?1049l");
        assert_eq!(other.0.screen().contents(), "3\n4\n5\n6");
        other.0.screen_mut().set_scrollback(10);
        assert_eq!(other.0.screen().contents(), "1\n2\n3\n4");
    }

    #[test]
    fn a_bell_or_a_notification_is_an_alert_and_a_title_or_progress_is_not() {
        let alerts = |output: &str| Screen::new(4, 20).feed(output.as_bytes()).has_alert;
        assert!(
            ["\x07", "\x1b]9;done\x07", "\x1b]777;notify;a;b\x07", "\x1b]99;i=1;a\x1b\\"]
                .into_iter()
                .all(alerts)
        );
        assert!(
            !["\x1b]0;title\x07", "\x1b]9;4;1;50\x07", "\x1b]99;i=1:p=?;\x1b\\"]
                .into_iter()
                .any(alerts)
        );
    }

    #[test]
    fn a_flood_of_questions_or_modes_is_bounded() {
        let mut screen = Screen::new(4, 20);
        assert_eq!(screen.feed(b"ab\x1b[6n").reply, "\x1b[1;3R");
        assert!(screen.feed("\x1b[6n\x1b[>1u".repeat(5000).as_bytes()).reply.len() < 2000);
        screen.feed(format!("\x1b]0;{}\x07", "x".repeat(100_000)).as_bytes());
        assert!(screen.repaint().len() < 2000);
    }

    const PIECES: &[&str] = &[
        "a",
        "word ",
        "漢",
        "é",
        "\r\n",
        "\n",
        "\t",
        "\x08",
        "\x1b[H",
        "\x1b[3;7H",
        "\x1b[2J",
        "\x1b[K",
        "\x1b[1;31m",
        "\x1b[m",
        "\x1b[?1049h",
        "\x1b[?1049l",
        "\x1b[2;3r",
        "\x1bM",
        "\x1b[L",
        "\x1b[2P",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_repaint_shows_what_was_shown(pieces in prop::collection::vec(select(PIECES), 0..60), noise: Vec<u8>, rows in 0..9u16) {
            let mut screen = Screen::new(5, 12);
            screen.feed(pieces.concat().as_bytes());
            let rows_of = |screen: &Screen| Vec::from_iter(screen.0.screen().rows(0, 12).map(|row| row.trim_end().to_owned()));
            prop_assert_eq!(rows_of(&redrawn(&mut screen)), rows_of(&screen));
            screen.resize(rows, rows);
            screen.feed(&noise);
            prop_assert!(!screen.repaint().is_empty());
        }
    }
}
