//! The YAML and JSON files that users write. One parser reads both.

#[macro_use]
pub mod keys;
#[macro_use]
pub(crate) mod json_schema;
mod directory;
mod outline;
mod text;
pub(crate) mod values;

use std::fmt::{self, Display};
use std::fs::File;
use std::io;
use std::path::Path;

use brig_base::files::read_limited;
pub use directory::{DocumentDirectory, DocumentFile, EXTENSIONS, Named};
pub use outline::Outline;
use serde::de::DeserializeOwned;
use serde_saphyr::granit_parser::Parser;
pub(crate) use text::check_text;

pub const MAX_SIZE: usize = 1 << 20;
const MAX_DEPTH: usize = 32;
const MAX_NODES: usize = 100_000;

/// What comes before the line number at the end of a message, in the parser's messages and in ours.
const AT_LINE: &str = " at line ";
const TAB: &str = "found a tab";
const PLAINER: [(&str, &str); 7] = [
    (TAB, "YAML allows no tab here; indent with spaces"),
    ("expected sequence start", "a list belongs here"),
    ("expected mapping start", "a mapping, as in `key: value`, belongs here"),
    ("expected string scalar", "one value belongs here, not a list or a mapping"),
    ("reference to unknown value", "YAML takes * for an alias; put the value in quotes"),
    ("breached: Depth", "it is nested over the limit of 32 levels"),
    (
        "too large or too complex",
        "it is too complex; the limit is 100,000 values, aliases expanded",
    ),
];

/// Why a document was refused.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub line: Option<u64>,
    pub cause: String,
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.line.iter().try_for_each(|line| write!(f, "line {line}: "))?;
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Problem {}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Problem {
        Problem { line: None, cause: error.to_string() }
    }
}

/// A rule that a document breaks, and where, as in `env.2.name`.
pub struct Invalid {
    pub at: String,
    pub cause: String,
}

impl Invalid {
    /// Puts `parent` before the path, for a value that is part of a larger document.
    pub fn within(self, parent: &str) -> Invalid {
        Invalid { at: format!("{parent}.{}", self.at).trim_end_matches('.').into(), ..self }
    }
}

/// Fails with `cause` unless `holds`.
pub fn require(holds: bool, at: &str, cause: impl Display) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(invalid(at, cause)) }
}

/// An [`Invalid`] for the value at the path `at`.
pub fn invalid(at: &str, cause: impl Display) -> Invalid {
    Invalid { at: at.to_owned(), cause: cause.to_string() }
}

/// A document's bytes as saved, and its text.
#[derive(Clone, Debug)]
pub struct Document {
    pub bytes: Vec<u8>,
    pub text: String,
}

impl Document {
    pub fn new(bytes: Vec<u8>) -> Document {
        let text = encoding_rs::UTF_8.decode(&bytes).0.into_owned();
        Document { bytes, text }
    }

    pub fn read(path: &Path) -> io::Result<Document> {
        read_limited(File::open(path)?, MAX_SIZE).map(Document::new)
    }

    pub fn is_json(&self) -> bool {
        self.text.trim_start().starts_with('{')
    }

    /// Parses the text as YAML, which includes JSON, within limits on its depth and size. An error is put in plain
    /// words.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        self.refuse_tags()?;
        let options = serde_saphyr::options! {
            budget: serde_saphyr::budget! { max_depth: MAX_DEPTH, max_nodes: MAX_NODES },
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_NODES },
            with_snippet: false,
        };
        serde_saphyr::from_str_with_options(&self.text, options).map_err(|error| {
            let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let (cause, place) = message.split_once(AT_LINE).unwrap_or((&message, ""));
            let line =
                place.split(|c: char| !c.is_ascii_digit()).next().and_then(|n| n.parse().ok());
            // The parser blames the line of the value before a tab, since it took the tab's line to continue that
            // value.
            let line = if cause.ends_with(TAB) { self.next_tab(line).or(line) } else { line };
            let plainer = PLAINER.iter().find(|(jargon, _)| cause.contains(jargon));
            let mut cause = plainer.map_or(cause, |(_, plain)| plain).to_owned();
            if (1..)
                .zip(self.text.lines())
                .any(|(at, text)| Some(at) == line && text.contains('\u{a0}'))
            {
                cause += "; the line has a no-break space, which YAML does not take for a space";
            }
            Problem { line, cause }
        })
    }

    /// Refuses YAML tags. YAML takes a `!` before a value for a tag and drops it, which would turn `! grep -q TODO f`
    /// into its opposite. A text that does not parse passes here, and the caller's parser explains what is wrong.
    fn refuse_tags(&self) -> Result<(), Problem> {
        let parser = self.text.contains('!').then(|| Parser::new_from_str(&self.text));
        let mut events = parser.into_iter().flatten().map_while(Result::ok);
        events.find(|(event, _)| event.tag().is_some()).map_or(Ok(()), |(_, span)| {
            Err(Problem {
                line: Some(span.tag_start().unwrap_or(span.start).line() as u64),
                cause: "YAML takes a leading ! for a tag; put the whole value in quotes".into(),
            })
        })
    }

    /// The first line from `start` on that is indented with a tab.
    fn next_tab(&self, start: Option<u64>) -> Option<u64> {
        let mut lines = (1..).zip(self.text.lines()).skip_while(|(line, _)| Some(*line) < start);
        lines.find(|(_, text)| text.trim_start_matches(' ').starts_with('\t')).map(|(line, _)| line)
    }

    /// Finds the line that `invalid` is about.
    pub fn explain(&self, invalid: Invalid) -> Problem {
        let outline = self.parse::<Outline>().ok();
        let line = outline.and_then(|outline| outline.nearest(&invalid.at)).map(|at| at.line());
        Problem { line, cause: invalid.cause }
    }

    /// The value of the least indented `name`, in a text that need not parse.
    pub fn declared_name(&self) -> Option<String> {
        let fields = self.text.lines().flat_map(|line| line.split(','));
        let names = fields.filter_map(|field| {
            let (key, value) = field.split_once(':')?;
            let quotes = ['"', '\''];
            let is_name = key
                .trim()
                .trim_start_matches(['{', ' '])
                .trim_matches(quotes)
                .eq_ignore_ascii_case("name");
            let value = value.trim().trim_start_matches(quotes);
            let value = value.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c)).next()?;
            let indent = key.len() - key.trim_start().len();
            (is_name && !value.is_empty()).then_some((indent, value))
        });
        names.min_by_key(|(indent, _)| *indent).map(|(_, name)| name.to_owned())
    }

    /// The same text with only the value of the top-level `name` changed.
    pub fn renamed(&self, name: &str) -> Option<String> {
        let span = self.parse::<Outline>().ok()?.nearest("name")?.span();
        let start = usize::try_from(span.byte_offset()?).ok()?;
        let end = start + usize::try_from(span.byte_len()?).ok()?;
        let quote = self.is_json() || !reads_as_text(name);
        let value = if quote { format!("\"{name}\"") } else { name.to_owned() };
        Some([self.text.get(..start)?, &value, self.text.get(end..)?].concat())
    }
}

/// Writes a text as a YAML scalar. It is left unquoted if it reads back the same inside a list, where the rules are
/// strictest.
pub(crate) fn scalar(text: &str) -> String {
    let read = Document::new(format!("[{text}]").into()).parse::<Vec<serde_json::Value>>();
    if read.is_ok_and(|items| items == [text]) {
        text.into()
    } else {
        brig_base::json::plain(&text)
    }
}

/// Whether YAML takes the bare word for a string, and not for a number, boolean or null.
pub fn reads_as_text(word: &str) -> bool {
    Document::new(word.into()).parse::<serde_json::Value>().is_ok_and(|value| value.is_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<serde_json::Value, Problem> {
        Document::new(text.into()).parse()
    }

    #[test]
    fn a_tag_is_refused_at_its_line() {
        for value in
            ["! grep -q TODO f", "!important", "!!str 5", "[a, ! b]", "!x\n  - b", "{! k: v}"]
        {
            let problem = parse(&format!("name: a\r\ncheck: {value}\n")).unwrap_err();
            assert!(problem.line == Some(2) && problem.cause.contains("in quotes"), "{problem}");
        }
    }

    #[test]
    fn an_exclamation_mark_that_is_text_stays() {
        for value in ["'! b'", "\"! b\"", "|-\n  ! b", "a ! b # !"] {
            assert!(
                parse(&format!("check: {value}")).unwrap()["check"].to_string().contains("! b")
            );
        }
    }
}
