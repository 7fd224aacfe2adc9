//! Passes on only those of a guest's control sequences that draw, and the few others that agents need.
//!
//! A sequence is held until it is whole, and is then written anew or dropped. So the terminal never sees the start of a
//! sequence that it could end in another place than the filter does.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::allowed::{self, Rules};
use crate::input;

const ESC: u8 = 0x1b;
const BEL: u8 = 7;
/// CAN and SUB, which cancel a sequence.
const CANCEL: [u8; 2] = [0x18, 0x1a];
/// The control characters that pass: the bell, moves of the cursor, and the shifts between character sets. ENQ is left
/// out, since the terminal would answer it.
const CONTROLS: &[u8] = b"\x07\x08\t\n\x0b\x0c\r\x0e\x0f";
const MAX_SEQUENCE: usize = 256;
/// The most bytes in a control string, which leaves room for an inline image in base64.
const MAX_STRING: usize = 32 << 20;
/// How long after a key the guest may write the clipboard, once.
const CLIPBOARD_TIME: Duration = Duration::from_secs(3);
/// The prefix of a string that tmux passes on to its own terminal. Each ESC inside is doubled.
const PASSTHROUGH: &[u8] = b"tmux;";

/// Tracks the user's last press of a key, since the guest may write the clipboard only just after one.
#[derive(Clone, Default)]
pub struct KeyPress(Arc<Mutex<Presses>>);

#[derive(Default)]
struct Presses {
    /// When a key was last pressed, or `None` if that press has been used up by a write of the clipboard.
    last: Option<Instant>,
    /// The start of a sequence, whose rest is still to be read.
    unfinished: Vec<u8>,
}

impl KeyPress {
    /// Looks for a press of a key or a button in what the terminal has sent.
    pub fn note(&self, input: &[u8]) {
        let mut presses = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let whole = [&presses.unfinished, input].concat();
        let (has_press, unfinished) = input::has_press(&whole);
        presses.last = has_press.then(Instant::now).or(presses.last);
        presses.unfinished = unfinished[..unfinished.len().min(MAX_SEQUENCE)].into();
    }

    /// Uses up the last press, and returns whether it was recent enough for a write of the clipboard.
    pub(crate) fn take(&self) -> bool {
        let last = self.0.lock().unwrap_or_else(PoisonError::into_inner).last.take();
        last.is_some_and(|time| time.elapsed() < CLIPBOARD_TIME)
    }
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Text,
    Escape,
    Control,
    /// Inside a string that began with ESC and this byte. The flag says whether its last byte was an ESC.
    String(u8, bool),
}

/// The filter for one stream of output on its way to the user's terminal.
pub struct Filter {
    state: State,
    /// The sequence so far, or the first bytes of a character.
    held: Vec<u8>,
    is_too_long: bool,
    /// Whether this filters the inside of a tmux passthrough, where a further passthrough is not allowed.
    is_inner: bool,
    rules: Rules,
}

impl Filter {
    pub fn new(keys: KeyPress) -> Filter {
        Filter::with(Rules::new(keys), false)
    }

    fn with(rules: Rules, is_inner: bool) -> Filter {
        Filter { state: State::Text, held: Vec::new(), is_too_long: false, is_inner, rules }
    }

    /// Takes more output, and returns what may go to the terminal. An unfinished sequence is held for the next call.
    pub fn feed(&mut self, mut output: &[u8]) -> Vec<u8> {
        let mut passed = Vec::with_capacity(output.len());
        loop {
            if matches!(self.state, State::Text) && self.held.is_empty() {
                let plain = output.iter().position(|byte| !(b' '..=b'~').contains(byte));
                passed
                    .extend(output.split_off(..plain.unwrap_or(output.len())).unwrap_or_default());
            }
            let Some(byte) = output.split_off_first() else { return passed };
            self.step(*byte, &mut passed);
        }
    }

    fn step(&mut self, byte: u8, passed: &mut Vec<u8>) {
        match (self.state, byte) {
            (State::Text, _) => self.text(byte, passed),
            (State::String(b'P', true), ESC) if self.held.starts_with(PASSTHROUGH) => {
                self.hold(ESC, MAX_STRING);
                self.state = State::String(b'P', false);
            }
            (State::String(kind, true), b'\\') => self.end_string(kind, b"\x1b\\", passed),
            (State::String(_, true), _) => {
                self.enter(State::Escape);
                self.step(byte, passed);
            }
            (_, _) if CANCEL.contains(&byte) => self.enter(State::Text),
            (State::String(kind, false), ESC) => self.state = State::String(kind, true),
            (State::String(kind @ (b']' | b'k'), false), BEL) => {
                self.end_string(kind, &[BEL], passed)
            }
            (State::String(..), _) => self.hold(byte, MAX_STRING),
            (_, ESC) => self.enter(State::Escape),
            (_, ..b' ' | 0x7f) => passed.extend(CONTROLS.contains(&byte).then_some(byte)),
            (_, 0x80..) => {
                self.enter(State::Text);
                self.text(byte, passed);
            }
            (State::Escape, b'[') if self.held.is_empty() => self.state = State::Control,
            (State::Escape, b']' | b'P' | b'_' | b'^' | b'X' | b'k') if self.held.is_empty() => {
                self.state = State::String(byte, false)
            }
            (State::Escape, ..b'0') | (State::Control, ..b'@') => self.hold(byte, MAX_SEQUENCE),
            (State::Escape, _) => {
                if allowed::is_escape(&self.held, byte) {
                    passed.extend([&[ESC], &self.held[..], &[byte]].concat());
                }
                self.enter(State::Text);
            }
            (State::Control, _) => {
                let inside = str::from_utf8(&self.held).ok().filter(|_| !self.is_too_long);
                if let Some(inside) = inside.and_then(|inside| allowed::control(inside, byte)) {
                    passed.extend([b"\x1b[", inside.as_bytes(), &[byte]].concat());
                }
                self.enter(State::Text);
            }
        }
    }

    fn text(&mut self, byte: u8, passed: &mut Vec<u8>) {
        if !self.held.is_empty() && !(0x80..0xc0).contains(&byte) {
            self.flush_invalid(passed);
        }
        match byte {
            ESC => self.state = State::Escape,
            ..b' ' | 0x7f => passed.extend(CONTROLS.contains(&byte).then_some(byte)),
            ..0x80 => passed.push(byte),
            _ => {
                self.held.push(byte);
                match str::from_utf8(&self.held) {
                    // U+0080 to U+009F are dropped, since a terminal reads each as ESC and a letter.
                    Ok(character) if character.contains(char::is_control) => self.held.clear(),
                    Ok(_) => passed.append(&mut self.held),
                    Err(error) if error.error_len().is_some() => self.flush_invalid(passed),
                    Err(_) => {}
                }
            }
        }
    }

    /// Passes on held bytes that are not UTF-8, since the terminal may use Latin-1. The bytes up to 0x9f are controls
    /// there, so each becomes `?`.
    fn flush_invalid(&mut self, passed: &mut Vec<u8>) {
        passed.extend(self.held.drain(..).map(|byte| if byte < 0xa0 { b'?' } else { byte }));
    }

    fn hold(&mut self, byte: u8, limit: usize) {
        self.is_too_long |= self.held.len() >= limit;
        self.held.extend((!self.is_too_long).then_some(byte));
    }

    fn enter(&mut self, state: State) {
        self.held.clear();
        self.held.shrink_to(MAX_SEQUENCE);
        (self.state, self.is_too_long) = (state, false);
    }

    fn end_string(&mut self, kind: u8, end: &[u8], passed: &mut Vec<u8>) {
        let inside =
            match self.held.strip_prefix(PASSTHROUGH).filter(|_| kind == b'P' && !self.is_inner) {
                _ if self.is_too_long => None,
                Some(wrapped) => {
                    let mut inner = Filter::with(self.rules.clone(), true);
                    let allowed = inner.feed(wrapped).into_iter();
                    let doubled =
                        Vec::from_iter(allowed.flat_map(|byte| {
                            [byte].into_iter().chain((byte == ESC).then_some(ESC))
                        }));
                    self.rules = inner.rules;
                    // The inside must begin with ESC. Outside tmux, a terminal would take it for text after an empty
                    // string.
                    doubled.starts_with(&[ESC]).then(|| [PASSTHROUGH, &doubled].concat())
                }
                None => {
                    let text = str::from_utf8(&self.held)
                        .ok()
                        .map(|text| text.replace(char::is_control, ""));
                    text.and_then(|text| self.rules.string(kind, text)).map(String::into_bytes)
                }
            };
        passed.extend(inside.iter().flat_map(|inside| [&[ESC, kind], &inside[..], end].concat()));
        self.enter(State::Text);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn filtered(output: &str) -> String {
        String::from_utf8(Filter::new(KeyPress::default()).feed(output.as_bytes())).unwrap()
    }

    const DRAWING: &[&str] = &[
        "é漢\r\n\t\x07",
        "\x1b7\x1b(0\x1b=\x1bM",
        "\x1b[38:2::1:2:3;1m\x1b[2;3H\x1b[2J\x1b[1;9r\x1b[5 q",
        "\x1b[?1049;2004;2026h\x1b[>1u\x1b[<u\x1b[>4;2m\x1b[22;0t",
        "\x1b[c\x1b[6n\x1b[?u\x1b[>0q\x1b[?2026$p\x1b]11;?\x1b\\",
        "\x1b]0;título\x07\x1b]8;id=1;https://a.test\x1b\\\x1b]8;;\x07",
        "\x1b]9;done\x07\x1b]9;4;1;50\x07\x1b]777;notify;a;b\x07\x1b]99;i=1:d=0;a\x1b\\",
        "\x1bP0;1q#0;2;0;0;0~-\x1b\\\x1b_Ga=T,f=100,q=2;AAAA\x1b\\\x1b]1337;File=inline=1;size=3:AAAA\x07",
        "\x1bPtmux;\x1b\x1b]9;done\x07\x1b\\",
    ];
    const REFUSED: &[&str] = &[
        "\x1b]52;c;?\x07",
        "\x1b]52;c;QQ==\x07",
        "\x1b]052;c;?\x1b\\",
        "\x1b]5522;type=read;Lg==\x1b\\\x1b[?5522h",
        "\x1bPtmux;\x1b\x1b]52;c;?\x07\x1b\\",
        "\x1bPtmux;\x1b\x1bPtmux;\x1b\x1b\x1b\x1b]52;c;?\x1b\x1b\x1b\x1b\\\x1b\x1b\\\x1b\\",
        "\x1b]1337;File=name=YQ==:AAAA\x07\x1b]1337;File=inline=1;inline=0:AAAA\x07\x1b]1337;RequestUpload=format=tgz\x07",
        "\x1b]5113;ac=send\x1b\\\x1b_Ga=T,t=f;L2V0Yw==\x1b\\\x18",
        "\x1bP@kitty-cmd{}\x1b\\\x1bP1000p\x1b\\\x1b]9;7;calc\x07\x1b]7;ssh://a.test\x07\x1b[5i",
        "\x1b[21t\x1b[20t\x1b]50;?\x07\x1bP$qid\x1b\\\x1bP+q6964\x1b\\\x05\x1b[?12345$p\x1b]99;i=id:p=?;\x07",
        "\x1b%@\x1b G\x1b[?2l\u{9b}\u{9d}\x1bkname\x1b\\",
    ];

    #[test]
    fn the_terminal_gets_what_draws_and_no_read_of_the_clipboard() {
        DRAWING.iter().for_each(|output| assert_eq!(filtered(output), *output));
        REFUSED
            .iter()
            .for_each(|output| assert_eq!(filtered(&format!("a{output}b")), "ab", "{output:?}"));
        assert_eq!(
            filtered("\x1b[?25;38h\x1b_Ga=T,i=7;AA\x1b\\"),
            "\x1b[?25h\x1b_Ga=T,i=7,q=2;AA\x1b\\"
        );
        assert_eq!(filtered("\x1b]11;#123456\x07\x1b]11;?\x07"), "\x1b]11;#123456\x07");
        assert_eq!(filtered(&format!("\x1b]0;{}\x07a", "x".repeat(MAX_STRING + 1))), "a");
    }

    #[test]
    fn the_clipboard_is_written_once_after_a_key_and_not_after_a_report() {
        let keys = KeyPress::default();
        let write = b"\x1b]52;c;QQ==\x07";
        let mut filter = Filter::new(keys.clone());
        let reports = b"\x1b[3;1R\x1b[I\x1b[<35;1;1M\x1b[?62;22c\x1bP>|xterm\x1b\\";
        (1..reports.len()).flat_map(|size| reports.chunks(size)).for_each(|piece| keys.note(piece));
        keys.note(b"\x1b[MCab");
        assert_eq!(filter.feed(write), b"");
        keys.note(b"y");
        assert_eq!(filter.feed(b"\x1b]52;c;?\x07"), b"");
        assert_eq!(filter.feed(&write.repeat(2)), write);
        keys.0.lock().unwrap().last = Some(Instant::now() - CLIPBOARD_TIME);
        assert_eq!(filter.feed(write), b"");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn pieces_of_sequences_never_join_to_one_that_is_refused(
            pieces in prop::collection::vec((select([DRAWING, REFUSED].concat()), 0..40usize, 0..40usize), 0..8),
            noise: Vec<u8>,
            size in 1..9usize,
        ) {
            let cut = |(text, skipped, taken): &(&str, usize, usize)| Vec::from_iter(text.bytes().skip(skipped % 3 * skipped / 2).take(*taken));
            let output = Vec::from_iter(pieces.iter().flat_map(cut).chain(noise));
            let whole = Filter::new(KeyPress::default()).feed(&output);
            let mut filter = Filter::new(KeyPress::default());
            prop_assert_eq!(&Vec::from_iter(output.chunks(size).flat_map(|piece| filter.feed(piece))), &whole);
            prop_assert!(!whole.windows(5).any(|window| window == b"\x1b]52;"));
            prop_assert!(!String::from_utf8_lossy(&whole).contains(|c: char| c.is_control() && !c.is_ascii()));
        }
    }
}
