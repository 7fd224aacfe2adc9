//! A git config, read as git reads it, and edited so that every other line stays as it is.
//!
//! The file server needs a parser of its own, because it cannot run git or any other program.

use std::collections::BTreeSet;
use std::fmt;

use brig_base::tokens;

/// The size of the largest config that is read. It is far above that of a config with thousands of branches.
pub const MAX_SIZE: usize = 4 << 20;
/// The most keys that are changed one by one, each of which costs a pass over the config.
pub(crate) const MAX_KEYS: usize = 1000;
const BOM: &[u8] = b"\xef\xbb\xbf";

/// The full name of a setting, `section.subsection.name`. The section and the name are in lower case.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    pub name: String,
}

/// The value of a setting. It is `None` for a key with no `=`, which git reads as true.
pub type Value = Option<Vec<u8>>;

/// A parsed config that keeps the text of each line, so that an edit leaves the other lines as they were.
#[derive(Clone, Default)]
pub struct Config(Vec<Item>);

#[derive(Clone)]
struct Item {
    text: Vec<u8>,
    begins_line: bool,
    /// The key of the section that the item is in or begins. Its name is empty unless the item is an entry.
    key: Key,
    part: Part,
}

#[derive(Clone, PartialEq)]
enum Part {
    Header,
    Entry(Value),
    /// A comment, or the end of a line.
    Other,
}

struct Reader<'a> {
    text: &'a [u8],
    at: usize,
}

impl Key {
    pub fn new(section: &str, subsection: Option<&[u8]>, name: &str) -> Key {
        Key { section: section.into(), subsection: subsection.map(Vec::from), name: name.into() }
    }

    fn has_section_of(&self, other: &Key) -> bool {
        (&self.section, &self.subsection) == (&other.section, &other.subsection)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        let between =
            self.subsection.iter().map(|name| format!("{}.", String::from_utf8_lossy(name)));
        write!(to, "{}.{}{}", self.section, String::from_iter(between), self.name)
    }
}

fn is_space(byte: u8) -> bool {
    b" \t\r\n".contains(&byte)
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-'
}

impl Reader<'_> {
    /// Takes the next byte. A CRLF reads as a newline, and so does the end of the text.
    fn next(&mut self) -> u8 {
        let (byte, length) = match &self.text[self.at..] {
            [] => (b'\n', 0),
            [b'\r', b'\n', ..] => (b'\n', 2),
            [byte, ..] => (*byte, 1),
        };
        self.at += length;
        byte
    }

    /// Reads on from `byte`, and returns the first byte that is a newline or for which `is_skipped` is false.
    fn skip(&mut self, mut byte: u8, is_skipped: impl Fn(u8) -> bool) -> u8 {
        while byte != b'\n' && is_skipped(byte) {
            byte = self.next();
        }
        byte
    }

    /// Returns the name that begins with `byte`, and the byte after it.
    fn name(&mut self, mut byte: u8, is_in: impl Fn(u8) -> bool) -> (String, u8) {
        let mut name = String::new();
        while is_in(byte) {
            name.push(byte.to_ascii_lowercase().into());
            byte = self.next();
        }
        (name, byte)
    }

    fn header(&mut self) -> Option<Key> {
        let first = self.next();
        let (dotted, after) = self.name(first, |byte| is_in_name(byte) || byte == b'.');
        let mut whole = dotted.into_bytes();
        if after != b']' {
            (is_space(after) && self.skip(after, is_space) == b'"').then_some(())?;
            whole.push(b'.');
            loop {
                match self.next() {
                    b'"' => break,
                    b'\\' => whole.push(Some(self.next()).filter(|byte| *byte != b'\n')?),
                    b'\n' => return None,
                    byte => whole.push(byte),
                }
            }
            (self.next() == b']').then_some(())?;
        }
        let mut parts = whole.splitn(2, |byte| *byte == b'.');
        let section = str::from_utf8(parts.next()?).ok().filter(|_| !whole.is_empty())?;
        Some(Key::new(section, parts.next(), ""))
    }

    fn value(&mut self) -> Option<Vec<u8>> {
        // `kept` leaves out the spaces at the end.
        let mut value = Vec::new();
        let mut kept = 0;
        let mut is_quoted = false;
        loop {
            match self.next() {
                b'\n' if is_quoted => return None,
                byte @ (b'\n' | b'#' | b';') if !is_quoted => {
                    self.skip(byte, |_| true);
                    value.truncate(kept);
                    return Some(value);
                }
                byte if is_space(byte) && !is_quoted => {
                    value.extend((!value.is_empty()).then_some(byte));
                    continue;
                }
                b'"' => is_quoted = !is_quoted,
                b'\\' => match self.next() {
                    b'\n' => {}
                    b't' => value.push(b'\t'),
                    b'b' => value.push(8),
                    b'n' => value.push(b'\n'),
                    byte @ (b'\\' | b'"') => value.push(byte),
                    _ => return None,
                },
                byte => value.push(byte),
            }
            kept = value.len();
        }
    }
}

impl Item {
    fn header(key: &Key) -> Item {
        let mut text = format!("[{}", key.section).into_bytes();
        if let Some(subsection) = &key.subsection {
            text.extend([b" \"", &escaped(subsection, false)[..], b"\""].concat());
        }
        text.extend(b"]\n");
        Item {
            text,
            begins_line: true,
            key: Key { name: String::new(), ..key.clone() },
            part: Part::Header,
        }
    }

    /// Makes an entry, formatted as git would write it.
    fn entry(key: &Key, value: &Value) -> Item {
        let mut text = format!("\t{}", key.name).into_bytes();
        if let Some(value) = value {
            let has_edge = value.starts_with(b" ") || value.ends_with(b" ");
            let needs_quotes = has_edge || value.iter().any(|byte| b";#\r".contains(byte));
            let quote: &[u8] = if needs_quotes { b"\"" } else { b"" };
            text.extend([b" = ", quote, &escaped(value, true), quote].concat());
        }
        text.push(b'\n');
        Item { text, begins_line: true, key: key.clone(), part: Part::Entry(value.clone()) }
    }
}

fn escaped(text: &[u8], is_value: bool) -> Vec<u8> {
    let escape = |byte: &u8| match byte {
        b'"' | b'\\' => vec![b'\\', *byte],
        b'\n' if is_value => b"\\n".into(),
        b'\t' if is_value => b"\\t".into(),
        _ => vec![*byte],
    };
    text.iter().flat_map(escape).collect()
}

impl Config {
    /// Parses a config. Returns `None` for a text that git would refuse, or that has a NUL.
    pub fn parse(text: &[u8]) -> Option<Config> {
        // Git would end a name or a value at a NUL, and so read the text differently.
        (!text.contains(&0)).then_some(())?;
        let mut reader = Reader { text, at: if text.starts_with(BOM) { BOM.len() } else { 0 } };
        let mut items = Vec::new();
        let mut section = Key::default();
        let mut start = 0;
        while start < text.len() {
            let first = reader.skip(b' ', is_space);
            let mut name = String::new();
            let part = match first {
                b'\n' | b'#' | b';' => {
                    reader.skip(first, |_| true);
                    Part::Other
                }
                b'[' => {
                    section = reader.header()?;
                    Part::Header
                }
                _ if first.is_ascii_alphabetic() => {
                    let after;
                    (name, after) = reader.name(first, is_in_name);
                    match reader.skip(after, |byte| b" \t".contains(&byte)) {
                        b'\n' => Part::Entry(None),
                        b'=' => Part::Entry(Some(reader.value()?)),
                        _ => return None,
                    }
                }
                _ => return None,
            };
            let begins_line = text[..start].ends_with(b"\n");
            let key = Key { name, ..section.clone() };
            items.push(Item { text: text[start..reader.at].into(), begins_line, key, part });
            start = reader.at;
        }
        Some(Config(items))
    }

    /// Returns the config as the text of a file.
    pub fn text(&self) -> Vec<u8> {
        let mut text = Vec::new();
        for item in &self.0 {
            text.extend(
                (item.begins_line && !text.is_empty() && !text.ends_with(b"\n")).then_some(b'\n'),
            );
            text.extend(&item.text);
        }
        text
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Key, &Value)> {
        self.0.iter().filter_map(|item| match &item.part {
            Part::Entry(value) => Some((&item.key, value)),
            _ => None,
        })
    }

    /// Returns every value that `key` has, in the order of the file.
    pub fn get(&self, key: &Key) -> Vec<Value> {
        self.entries().filter(|(own, _)| *own == key).map(|(_, value)| value.clone()).collect()
    }

    /// Replaces the values of `key`. A section is removed along with its last entry, as it is by `git config`.
    pub fn set(&mut self, key: &Key, values: &[Value]) {
        let is_its = |item: &Item| item.key == *key && item.part != Part::Header;
        let in_section = |item: &Item| item.key.has_section_of(key);
        let after = self.0.iter().rposition(|item| in_section(item) && item.text.ends_with(b"\n"));
        let place = self.0.iter().position(is_its).or(after.map(|at| at + 1));
        let mut new = Vec::new();
        new.extend(place.is_none().then(|| Item::header(key)));
        new.extend(values.iter().map(|value| Item::entry(key, value)));
        let rest = self.0.split_off(place.unwrap_or(self.0.len()));
        self.0.extend(new.into_iter().chain(rest.into_iter().filter(|item| !is_its(item))));
        let is_bare = |item: &Item| item.part == Part::Header || item.text.trim_ascii().is_empty();
        if self.0.iter().filter(|item| in_section(item)).all(is_bare) {
            self.0.retain(|item| !in_section(item));
        }
    }

    /// Returns the keys whose values differ in `new`: first those that `new` has, in its order, then those that it
    /// lacks.
    pub fn changed_keys(&self, new: &Config) -> Vec<Key> {
        let numbered = |config: &'_ Config| {
            let mut entries =
                Vec::from_iter(config.entries().map(|(key, value)| (key.clone(), value.clone())));
            entries.sort_by(|(one, _), (other, _)| one.cmp(other));
            BTreeSet::from_iter(entries.chunk_by(|one, other| one.0 == other.0).map(Vec::from))
        };
        let old_entries = numbered(self);
        let new_entries = numbered(new);
        let differing = old_entries.symmetric_difference(&new_entries);
        let mut changed = BTreeSet::from_iter(differing.map(|entries| &entries[0].0));
        let in_order = new.entries().chain(self.entries());
        in_order.filter(|(key, _)| changed.remove(key)).map(|(key, _)| key.clone()).collect()
    }

    /// Returns a copy of this config with the values that `other` has for `keys`. Returns `None` if the text of the
    /// copy would not parse back to the same settings.
    pub fn with(&self, keys: &[Key], other: &Config) -> Option<Config> {
        let mut merged = self.clone();
        keys.iter().for_each(|key| merged.set(key, &other.get(key)));
        Config::parse(&merged.text()).filter(|read| read.changed_keys(&merged).is_empty())
    }
}

/// Applies the changes from `base` to `own` to the config `host`, key by key. Returns `None` if one of the three does
/// not parse, or if too many keys have changed.
pub fn merge(base: &[u8], host: &[u8], own: &[u8]) -> Option<Vec<u8>> {
    let own = Config::parse(own)?;
    let keys = Config::parse(base)?.changed_keys(&own);
    Some(Config::parse(host).filter(|_| keys.len() <= MAX_KEYS)?.with(&keys, &own)?.text())
}

/// Returns the config as the guest may read it: without the login in each URL, or any line that still has a token.
pub fn without_tokens(text: &[u8]) -> Vec<u8> {
    let is_clean = |text: &[u8]| tokens::find(text).is_none();
    let Some(Config(items)) = Config::parse(text) else {
        return text
            .split_inclusive(|byte| *byte == b'\n')
            .filter(|line| is_clean(line))
            .flatten()
            .copied()
            .collect();
    };
    let redact = |item: Item| {
        let item = match &item.part {
            Part::Entry(Some(value)) => match str::from_utf8(value).map(tokens::without_logins) {
                Ok(plain) if plain.as_bytes() != value => {
                    Item::entry(&item.key, &Some(plain.as_bytes().into()))
                }
                _ => item,
            },
            _ => item,
        };
        // These keys hold a secret, whether or not the value looks like a token.
        let is_secret = ["extraheader", "password", "token", "smtppass"].contains(&&*item.key.name);
        (!is_secret && is_clean(&item.text) && item.key.subsection.as_deref().is_none_or(is_clean))
            .then_some(item)
    };
    Config(items.into_iter().filter_map(redact).collect()).text()
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// As `git config --list -z` prints it.
    fn listed(config: &Config) -> Vec<u8> {
        let entry = |(key, value): (&Key, &Value)| {
            let parts = [
                Some(key.section.as_bytes()),
                key.subsection.as_deref(),
                Some(key.name.as_bytes()),
            ];
            let name = Vec::from_iter(parts.into_iter().flatten()).join(&b'.');
            [name, value.iter().flat_map(|value| [b"\n", &value[..]].concat()).collect(), vec![0]]
                .concat()
        };
        config.entries().flat_map(entry).collect()
    }

    fn by_git(text: &[u8]) -> Option<Vec<u8>> {
        let mut git = Command::new("git");
        git.args(["config", "--file", "-", "--list", "-z"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut git = git.stderr(Stdio::null()).spawn().expect("git is missing");
        git.stdin.take().unwrap().write_all(text).unwrap();
        let output = git.wait_with_output().unwrap();
        output.status.success().then_some(output.stdout)
    }

    #[test]
    fn an_edit_leaves_the_other_lines_as_they_were_saved() {
        let host = b"\xef\xbb\xbf# mine\r\n[Core]\r\n  Editor = \"vi\" ; short\r\n[branch \"old\"]\r\n\tremote = origin\r\n[pull] rebase";
        let own = b"[branch \"new\"]\n\tremote = origin\n[core]\n\tbare = false\n";
        let merged = merge(b"[branch \"old\"]\nremote = origin", host, own).unwrap();
        assert_eq!(
            String::from_utf8(merged).unwrap(),
            "\u{feff}# mine\r\n[Core]\r\n  Editor = \"vi\" ; short\r\n\tbare = false\n[pull] rebase\n[branch \"new\"]\n\tremote = origin\n"
        );
    }

    #[test]
    fn the_guest_reads_no_login() {
        let text = "[remote \"a\"]\n\turl = https://me:pw@a.test/x\n\tpushurl = ssh://git@a.test/x\n\
                    # was https://me:older@a.test/x\n[url \"https://me:pw@b.test/\"]\n\tinsteadOf = b:\n\
                    [http]\n\textraHeader = X-Key: k\n";
        assert_eq!(
            String::from_utf8(without_tokens(text.as_bytes())).unwrap(),
            "[remote \"a\"]\n\turl = https://a.test/x\n\tpushurl = ssh://git@a.test/x\n[http]\n"
        );
    }

    const PIECES: &[&str] = &[
        "[b]",
        "[B.c]",
        "[b \"C \\\"d\"]",
        "\n",
        "\n",
        "\r\n",
        "\nk",
        "\nK-2=",
        "\nk = v",
        " ",
        "\"",
        "\\",
        "\\n",
        "#",
        ";",
        "v",
        "=",
        "é",
        "]",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn it_is_read_as_git_reads_it(pieces in prop::collection::vec(select(PIECES), 0..9), value in "[ -~\n\t\r]{0,6}", subsection in "[ -~]{0,4}") {
            let text = format!("[a]{}", pieces.concat()).into_bytes();
            let config = Config::parse(&text);
            prop_assert_eq!(config.as_ref().map(listed), by_git(&text));
            let Some(config) = config else { return Ok(()) };
            prop_assert_eq!(config.text(), text);
            let key = Key::new("b", Some(subsection.as_bytes()), "k");
            let mut other = Config::default();
            other.set(&key, &[Some(value.into())]);
            if let Some(edited) = config.with(std::slice::from_ref(&key), &other) {
                prop_assert_eq!(Some(listed(&edited)), by_git(&edited.text()));
                prop_assert_eq!(config.changed_keys(&edited), [key]);
            }
        }
    }
}
