//! The control sequences that a guest may send to the user's terminal.
//!
//! A query passes only if the terminal alone decides its answer. With any other, the guest could make the terminal type
//! a command into the user's shell, or send what passes for a key.

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::filter::KeyPress;

/// The private modes that are allowed: those of the cursor, the screens, the mouse and the keyboard. VT52's and
/// Tektronix's modes are left out because they have other sequences, and kitty's 5522 because it hands over the
/// clipboard.
const MODES: &[u32] = &[
    1, 4, 5, 6, 7, 8, 9, 12, 25, 45, 47, 66, 67, 69, 80, 1000, 1001, 1002, 1003, 1004, 1005, 1006,
    1007, 1015, 1016, 1034, 1035, 1036, 1039, 1047, 1048, 1049, 1070, 2004, 2026, 2027, 2031, 2048,
    7727, 8452, 9001,
];
/// The ANSI modes that are allowed: insertion, the direction of text, and a newline's carriage return.
const ANSI_MODES: &[u32] = &[4, 8, 20];
/// The window operations that are allowed: reports of its size, and the stack of titles. Others move the window, or
/// report its title.
const WINDOW_OPERATIONS: [u32; 5] = [14, 16, 18, 22, 23];
/// The most bytes in a title, a link or a notification.
const MAX_TEXT: usize = 8192;

/// Whether the escape sequence that consists of ESC, `between` and `last` is allowed.
pub fn is_escape(between: &[u8], last: u8) -> bool {
    match between {
        [] => b"6789=>DEHMNOcno".contains(&last),
        [b'(' | b')' | b'*' | b'+'] => true,
        [b'#'] => b"34568".contains(&last),
        _ => false,
    }
}

/// Filters a control sequence that has `inside` between its CSI and `last`. Returns the part of `inside` that may pass,
/// or `None` if the sequence is dropped.
pub fn control(inside: &str, last: u8) -> Option<Cow<'_, str>> {
    let (mark, rest) = inside.split_at(usize::from(inside.starts_with(['?', '>', '<', '='])));
    let (numbers, after) = rest.split_at(
        rest.find(|c: char| !c.is_ascii_digit() && !";:".contains(c)).unwrap_or(rest.len()),
    );
    let is_among =
        |number: &str, all: &[u32]| number.parse().is_ok_and(|number| all.contains(&number));
    let first = numbers.split(';').next().unwrap_or_default();
    let modes = if mark.is_empty() { ANSI_MODES } else { MODES };
    let is_allowed = match (mark, after, last) {
        ("" | "?", "", b'h' | b'l') | ("?", "", b's' | b'r') => {
            let kept = Vec::from_iter(numbers.split(';').filter(|mode| is_among(mode, modes)));
            return (!kept.is_empty()).then(|| format!("{mark}{}", kept.join(";")).into());
        }
        ("" | "?", "$", b'p') => is_among(numbers, modes),
        ("", "", b't') => is_among(first, &WINDOW_OPERATIONS),
        ("", "", b'n') => is_among(numbers, &[5, 6]),
        ("?", "", b'n') => is_among(numbers, &[6, 996]),
        ("?", "", b'm') => is_among(numbers, &[0, 1, 2, 4]),
        ("?", "", b'S') => ["1;1", "1;1;0", "2;1", "2;1;0", "2;4;0"].contains(&numbers),
        ("", "", _) => b"@ABCDEFGHIJKLMPSTXZ`abcdefgmrsu".contains(&last),
        ("?", "", _) => b"JKu".contains(&last),
        (">", "", _) => b"cmnqu".contains(&last),
        ("<" | "=", "", b'u') | ("=", "", b'c') => true,
        ("", " ", b'q' | b'@' | b'A')
        | ("", "!", b'p')
        | ("", "\"", b'q')
        | ("", "#", b'{' | b'}') => true,
        _ => false,
    };
    is_allowed.then_some(inside.into())
}

/// The rules for control strings (OSC, DCS and APC). They have state, since they depend on what came before.
#[derive(Clone)]
pub struct Rules {
    keys: KeyPress,
    /// The numbers of the OSC commands by which the guest has set a colour. It may not query those, since it would
    /// choose the answer.
    set_colours: BTreeSet<String>,
}

fn is_base64(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte))
}

impl Rules {
    pub fn new(keys: KeyPress) -> Rules {
        Rules { keys, set_colours: BTreeSet::new() }
    }

    /// Filters a control string that begins with ESC and `kind`, and returns the text that may pass. `text` must have
    /// no control character.
    pub fn string(&mut self, kind: u8, text: String) -> Option<String> {
        match kind {
            b']' => self.is_command(&text).then_some(text),
            b'P' => is_sixel(&text).then_some(text),
            b'_' => kitty_image(text.strip_prefix('G')?),
            _ => None,
        }
    }

    fn is_command(&mut self, text: &str) -> bool {
        let (number, rest) = text.split_once(';').unwrap_or((text, ""));
        let (first, second) = rest.split_once(';').unwrap_or((rest, ""));
        match number {
            "52" => {
                first.bytes().all(|byte| byte.is_ascii_alphanumeric())
                    && rest.contains(';')
                    && is_base64(second)
                    && self.keys.take()
            }
            "1337" => is_inline_image(rest),
            _ if text.len() > MAX_TEXT => false,
            // These are titles, links, text of another size and resets of colours. 133 marks a prompt.
            "0" | "1" | "2" | "8" | "66" | "104" | "110" | "111" | "112" => true,
            "133" => ["A", "B", "C", "D"].contains(&first),
            // OSC 9 is a notification, or with 4 a progress bar. With another number first it is one of ConEmu's
            // commands, which can start a program.
            "9" => {
                first == "4"
                    || !rest.starts_with(|c: char| c.is_ascii_digit())
                    || first.parse::<u64>().is_err() && first.contains(' ')
            }
            "777" => first == "notify",
            // Only plain notifications pass. kitty answers the other kinds with an id that the guest has chosen.
            "99" => first.split(':').all(|pair| match pair.split_once('=') {
                Some(("p", payload)) => ["title", "body"].contains(&payload),
                Some(("a", actions)) => {
                    !actions.split(',').any(|action| action.trim_start_matches('+') == "report")
                }
                Some((key, _)) => ["i", "d", "e", "o", "u", "w"].contains(&key),
                None => pair.is_empty(),
            }),
            "4" | "10" | "11" | "12" if rest.contains('?') => {
                let is_plain = if number == "4" {
                    first.parse::<u8>().is_ok() && second == "?"
                } else {
                    rest == "?"
                };
                is_plain && !self.set_colours.contains(number)
            }
            "4" | "10" | "11" | "12" => {
                // Only one value is allowed, since a further one would set the next colour.
                let is_one = number == "4" || second.is_empty();
                self.set_colours.extend(is_one.then(|| number.into()));
                is_one
            }
            _ => false,
        }
    }
}

fn is_sixel(text: &str) -> bool {
    let data = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').strip_prefix('q');
    data.is_some_and(str::is_ascii)
}

/// Whether an iTerm2 command only shows an image. iTerm2 saves a file that is not `inline` among the user's downloads.
fn is_inline_image(command: &str) -> bool {
    let (name, rest) = command.split_once('=').unwrap_or((command, ""));
    let (arguments, data) = rest.split_once(':').unwrap_or((rest, ""));
    let mut inline = arguments
        .split(';')
        .filter(|argument| argument.to_ascii_lowercase().contains("inline"))
        .peekable();
    match name {
        "File" | "MultipartFile" => {
            inline.peek().is_some()
                && inline.all(|argument| argument == "inline=1")
                && is_base64(data)
        }
        "FilePart" | "FileEnd" => is_base64(rest),
        _ => false,
    }
}

/// Filters a command of kitty's graphics protocol. The data must be in the sequence itself, since any other medium is a
/// file of the host's. Answers are turned off except for a probe, since an answer repeats the image's id.
fn kitty_image(command: &str) -> Option<String> {
    let (keys, data) = command.split_once(';').unwrap_or((command, ""));
    let mut keys =
        Vec::from_iter(keys.split(',').filter(|key| !key.is_empty() && !key.starts_with("q=")));
    let is_plain = |key: &&str| matches!(key.as_bytes(), [name, b'=', value @ ..] if name.is_ascii_alphabetic() && value.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'-'));
    let is_direct = |key: &&str| key.strip_prefix("t=").is_none_or(|medium| medium == "d");
    let is_probe = keys.contains(&"a=q") && keys.iter().all(|key| key.len() <= 4);
    (keys.iter().all(is_plain) && keys.iter().all(is_direct) && is_base64(data)).then_some(())?;
    keys.extend((!is_probe).then_some("q=2"));
    Some(format!("G{}{}{data}", keys.join(","), if command.contains(';') { ";" } else { "" }))
}
