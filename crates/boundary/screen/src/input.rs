//! What a terminal sends: keys, in any of the encodings that agents turn on, and its own reports.

/// The keys that detach from a held command, as messages name them.
pub const DETACH_KEYS: &str = "Ctrl-\\ d";

const ESC: u8 = 0x1b;
/// The modifier bit of Ctrl in kitty's keyboard protocol. The two locks, `RELEASE` and `MODIFIER_KEYS` are from it too.
const CTRL: u32 = 4;
const LOCKS: u32 = 64 | 128;
const RELEASE: u32 = 3;
/// In xterm's reports of the mouse, the buttons from here on are a move or the wheel.
const MOUSE_MOVE: u32 = 32;
const MODIFIER_KEYS: std::ops::RangeInclusive<u32> = 57441..=57454;

#[derive(PartialEq)]
enum Token {
    Key {
        code: u32,
        modifiers: u32,
    },
    /// An answer, a change of focus or a key's release, none of which the user typed.
    Report,
    Other,
}

const PREFIX: Token = Token::Key { code: b'\\' as u32, modifiers: CTRL };
const DETACH: Token = Token::Key { code: b'd' as u32, modifiers: 0 };
const PASTE_KEY: Token = Token::Key { code: b'v' as u32, modifiers: CTRL };
const CTRL_V: u8 = 0x16;
const PASTE_START: &str = "\x1b[200~";
const PASTE_END: &str = "\x1b[201~";

/// Whether the user typed any of `input`, as opposed to the terminal sending reports.
pub fn has_keys(input: &[u8]) -> bool {
    tokens(input).any(|(token, _)| token != Token::Report)
}

/// Returns whether the user pressed a key or a button, and any unfinished sequence that `input` ends with. A flood of
/// answers is read in pieces, and neither half of a split answer counts as a key. Nor does a move of the mouse.
pub(crate) fn has_press(input: &[u8]) -> (bool, &[u8]) {
    let mut rest = input;
    let mut has_press = false;
    for (token, bytes) in tokens(input) {
        let is_cut = match rest {
            [ESC] => true,
            [ESC, b'[', inside @ ..] => inside.iter().all(|byte| (0x20..0x40).contains(byte)),
            [ESC, b']' | b'P' | b'_', inside @ ..] => {
                !inside.strip_suffix(&[ESC]).unwrap_or(inside).iter().any(u8::is_ascii_control)
            }
            _ => false,
        };
        let button = || {
            str::from_utf8(bytes)
                .ok()?
                .strip_prefix("\x1b[<")?
                .split(';')
                .next()?
                .parse::<u32>()
                .ok()
        };
        match bytes {
            _ if is_cut => break,
            // The mouse's older encodings go on with bytes that look like keys.
            [ESC, b'[', .., b'M'] if button().is_none() => return (has_press, &[]),
            _ => {
                has_press |=
                    token != Token::Report && button().is_none_or(|button| button < MOUSE_MOVE)
            }
        }
        rest = &rest[bytes.len()..];
    }
    (has_press, rest)
}

/// The characters that the user typed. Ctrl with a letter gives its control character.
pub fn typed(input: &[u8]) -> impl Iterator<Item = char> {
    tokens(input).filter_map(|(token, _)| match token {
        Token::Key { code, modifiers } => {
            char::from_u32(if modifiers == CTRL { code & 0x1f } else { code })
        }
        Token::Report | Token::Other => None,
    })
}

/// Something that the user has pasted.
#[derive(Debug, PartialEq)]
pub enum Paste<'a> {
    /// Ctrl-V, for which an agent looks at the clipboard.
    Key,
    /// What the terminal has marked as pasted text. It does so for a dropped file's path too.
    Text(&'a str),
}

/// Replaces each paste for which `replace` has a text with a paste of that text.
pub fn replace_pastes(
    mut input: &[u8],
    mut replace: impl FnMut(Paste<'_>) -> Option<String>,
) -> Vec<u8> {
    let mut passed = Vec::with_capacity(input.len());
    loop {
        let Some((token, bytes)) = tokens(input).next() else { return passed };
        let (paste, length) = match input.strip_prefix(PASTE_START.as_bytes()) {
            Some(rest) => {
                match rest.windows(PASTE_END.len()).position(|end| end == PASTE_END.as_bytes()) {
                    Some(end) => (
                        str::from_utf8(&rest[..end]).ok().map(Paste::Text),
                        PASTE_START.len() + end + PASTE_END.len(),
                    ),
                    // The paste does not end within this read, so it is too long to be a path.
                    None => (None, input.len()),
                }
            }
            None => ((bytes == [CTRL_V] || token == PASTE_KEY).then_some(Paste::Key), bytes.len()),
        };
        let (original, rest) = input.split_at(length);
        match paste.and_then(&mut replace) {
            Some(text) => passed.extend(format!("{PASTE_START}{text}{PASTE_END}").bytes()),
            None => passed.extend(original),
        }
        input = rest;
    }
}

/// Finds [`DETACH_KEYS`] in the user's input. Typing the first key twice sends it to the command once.
#[derive(Default)]
pub struct DetachFilter {
    prefix: Option<Vec<u8>>,
}

impl DetachFilter {
    /// Returns what goes to the command, and whether to detach after it.
    pub fn feed(&mut self, input: &[u8]) -> (Vec<u8>, bool) {
        let mut passed = Vec::with_capacity(input.len());
        for (token, bytes) in tokens(input) {
            match (self.prefix.take_if(|_| token != Token::Report), token) {
                (None, PREFIX) => self.prefix = Some(bytes.into()),
                (Some(_), DETACH) => return (passed, true),
                (None, _) | (Some(_), PREFIX) => passed.extend(bytes),
                (Some(prefix), _) => passed.extend(prefix.iter().chain(bytes)),
            }
        }
        (passed, false)
    }
}

/// Splits input into tokens, each with its bytes. A terminal writes each sequence at once, so the rest of one that is
/// cut short is not waited for.
fn tokens(mut input: &[u8]) -> impl Iterator<Item = (Token, &[u8])> {
    std::iter::from_fn(move || {
        let (token, length) = match input {
            [] => return None,
            [ESC, b'[', rest @ ..] => {
                match rest.iter().position(|byte| !(0x20..0x40).contains(byte)) {
                    Some(at) => (control_sequence(&rest[..at], rest[at]), at + 3),
                    None => (Token::Other, input.len()),
                }
            }
            [ESC, b']' | b'P' | b'_', rest @ ..] => {
                match rest.iter().position(|byte| [7, ESC].contains(byte)) {
                    Some(at) if rest[at] == 7 => (Token::Report, at + 3),
                    Some(at) if rest.get(at + 1) == Some(&b'\\') => (Token::Report, at + 4),
                    _ => (Token::Other, 2),
                }
            }
            [0x1c, ..] => (PREFIX, 1),
            [byte, ..] => (Token::Key { code: (*byte).into(), modifiers: 0 }, 1),
        };
        Some((token, input.split_off(..length)?))
    })
}

fn control_sequence(parameters: &[u8], last: u8) -> Token {
    let text = String::from_utf8_lossy(parameters);
    let number = |field: usize, part: usize| {
        text.split(';').nth(field)?.split(':').nth(part)?.parse::<u32>().ok()
    };
    let modifiers = number(1, 0).unwrap_or(1).saturating_sub(1) & !LOCKS;
    match (last, number(0, 0), number(2, 0)) {
        _ if text.starts_with(['?', '>']) || number(1, 1) == Some(RELEASE) => Token::Report,
        (b'R' | b'n' | b't' | b'y' | b'I' | b'O', ..) => Token::Report,
        (b'u', Some(code), _) if MODIFIER_KEYS.contains(&code) => Token::Report,
        // On a layout that is not Latin, the third part names the key as it is on a Latin one.
        (b'u', Some(code @ 0x80..), _) => {
            Token::Key { code: number(0, 2).unwrap_or(code), modifiers }
        }
        (b'u', Some(code), _) | (b'~', Some(27), Some(code)) => Token::Key { code, modifiers },
        _ => Token::Other,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_keys_detach_in_each_encoding_and_across_reads() {
        for prefix in ["\x1c", "\x1b[92;5u", "\x1b[92;133:1u", "\x1b[27;5;92~"] {
            for key in ["d", "\x1b[100u", "\x1b[100;1:1;100u"] {
                let mut filter = DetachFilter::default();
                assert_eq!(filter.feed(format!("a{prefix}").as_bytes()), (b"a".into(), false));
                assert!(!filter.feed(b"\x1b[92;5:3u\x1b[57442;1:3u").1);
                assert_eq!(filter.feed(key.as_bytes()), (vec![], true));
            }
        }
        assert_eq!(DetachFilter::default().feed(b"\x1c\x1cd\x1cx"), (b"\x1cd\x1cx".into(), false));
    }

    #[test]
    fn a_terminals_answers_are_not_keys() {
        assert!(!has_keys(
            b"\x1b[3;1R\x1b[?62;22c\x1b[I\x1b]11;rgb:0/0/0\x1b\\\x1bP>|xterm\x1b\\\x1b[?1u"
        ));
        assert!(
            [&b"\x1b"[..], b"\x1b[A", b"\x1b[3;1Rx", b"\x1b]", b"\x1b[13u"]
                .into_iter()
                .all(has_keys)
        );
    }

    #[test]
    fn only_a_paste_that_the_user_made_is_replaced() {
        let replaced = |input: &str| {
            let replace = |paste: Paste<'_>| {
                matches!(paste, Paste::Key | Paste::Text("/a.png")).then(|| "new".into())
            };
            String::from_utf8(replace_pastes(input.as_bytes(), replace)).unwrap()
        };
        for paste in [
            "\x16",
            "\x1b[118;5u",
            "\x1b[1084::118;5u",
            "\x1b[27;5;118~",
            "\x1b[200~/a.png\x1b[201~",
        ] {
            assert_eq!(replaced(&format!("a{paste}b")), "a\x1b[200~new\x1b[201~b");
        }
        for other in
            ["v", "\x1b[118;5:3u", "\x1b]l\x16\x07", "\x1b[200~\x16\x1b[201~", "\x1b[200~/a.png"]
        {
            assert_eq!(replaced(other), other);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn all_else_passes_unchanged(input in "[\x1b\\[\\]P;:?0-8a-z~\x07\\\\é]{0,40}") {
            prop_assert_eq!(replace_pastes(input.as_bytes(), |_| None), input.as_bytes());
            prop_assert_eq!(DetachFilter::default().feed(input.as_bytes()), (input.into_bytes(), false));
        }
    }
}
