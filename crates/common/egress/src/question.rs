//! What the user is asked when a guest goes beyond what it may, and what they have answered.

use std::fmt;
use std::str::FromStr;

use brig_base::as_text;
use serde::{Deserialize, Serialize};

use crate::{Host, Pattern};

const MAX_TOKEN_USE: usize = 300;

/// What a question is about. As text it is one word, which `brig network allow` takes.
#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    /// Connecting to these hosts.
    Hosts(Pattern),
    /// A use of the token that `--git-scope` limits: a further repository, as `host/owner/name`, or one action beyond
    /// the scope, as `VERB:host/path`.
    Token(String),
}

as_text!(Subject);

impl FromStr for Subject {
    type Err = String;

    fn from_str(text: &str) -> Result<Subject, String> {
        let help = |what: &str| {
            format!(
                "{text:?} {what}: write a host such as a.test or a.test:443, a glob, or a range"
            )
        };
        if text.is_empty() || text.contains(|c: char| c.is_whitespace() || c.is_control()) {
            return Err(help("is not one word"));
        } else if text.contains("://") {
            return Err(help("is a URL"));
        }
        let pattern = text.parse::<Pattern>();
        let is_network = pattern.as_ref().is_ok_and(|pattern| !pattern.is_for_names());
        let Some((start, path)) = text.split_once('/').filter(|_| !is_network) else {
            let pattern = pattern?;
            let sample = pattern.glob().unwrap_or("a".into());
            let sample = sample.replace(['*', '?', '[', ']', '^', '\\'], "a");
            return match Host::parse(&sample) {
                Some(_) => Ok(Subject::Hosts(pattern)),
                None => Err(help("is no host")),
            };
        };
        let (verb, host) = start.split_once(':').unwrap_or(("", start));
        let is_plain = text.len() <= MAX_TOKEN_USE && text.bytes().all(|b| b.is_ascii_graphic());
        match (Host::parse(host).filter(|_| is_plain), verb, repository_path(path)) {
            (Some(host), "", Some(path)) => Ok(Subject::Token(format!("{host}/{path}"))),
            (Some(host), verb, _) if !verb.is_empty() => {
                Ok(Subject::Token(format!("{}:{host}/{path}", verb.to_ascii_uppercase())))
            }
            _ => Err(help("is neither a range nor a repository")),
        }
    }
}

/// A repository's `owner/name` in its one form. A path with only an owner is none, since in the API all of that owner's
/// repositories lie below it.
pub fn repository_path(path: &str) -> Option<String> {
    let path = path.trim_matches('/').to_ascii_lowercase();
    let path = path.strip_suffix(".git").unwrap_or(&path);
    let is_plain = |part: &str| {
        !part.trim_matches('.').is_empty()
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    (path.contains('/') && !path.ends_with(".git") && path.split('/').all(is_plain))
        .then(|| path.into())
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Subject::Hosts(pattern) => pattern.fmt(f),
            Subject::Token(text) => f.write_str(text),
        }
    }
}

impl Subject {
    /// The repository, if the subject is a whole one.
    pub fn repository(&self) -> Option<&str> {
        match self {
            Subject::Token(text) if !text.contains(':') => Some(text),
            _ => None,
        }
    }

    /// Whether an answer about this subject also answers a question about `asked`.
    pub fn settles(&self, asked: &Subject) -> bool {
        let (Subject::Hosts(own), Subject::Hosts(asked)) = (self, asked) else {
            return self == asked;
        };
        asked.with_target(|target| own.denies(target))
    }

    /// The subjects that a yes or a no to a question about this one is stored for. A yes to plain HTTP is for HTTPS
    /// too, to which most sites redirect.
    pub fn answered(&self, allows: bool) -> Vec<Subject> {
        match (self, allows) {
            (Subject::Hosts(pattern), true) if pattern.port() == Some(80) => {
                vec![self.clone(), Subject::Hosts(pattern.on_port(Some(443)))]
            }
            _ => vec![self.clone()],
        }
    }

    /// The subject as a word of a shell command.
    pub fn quoted(&self) -> String {
        let text = self.to_string();
        shlex::try_quote(&text).map(Into::into).unwrap_or_default()
    }
}

/// Something that a guest may not do until the user says so.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub subject: Subject,
    /// What else the user should know, such as which file names the host. It may be empty.
    pub note: String,
}

impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.note.is_empty() {
            true => self.subject.fmt(f),
            false => write!(
                f,
                "{} ({})",
                self.subject,
                brig_base::text::printable(&self.note).replace('\n', " ")
            ),
        }
    }
}

/// What the user chooses for a question on a terminal.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Choice {
    /// Allows what is waiting now.
    Once,
    Project,
    Always,
    No,
    /// Refuses what is waiting now, and leaves the question in the queue.
    Later,
}

/// A stored yes or no. Of those that match, the newest decides.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    pub subject: Subject,
    pub allows: bool,
    /// When it was given, in microseconds since the epoch.
    pub time: u64,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_subject_has_one_form_however_it_is_typed() {
        let same =
            |one: &str, other: &str| one.parse::<Subject>().unwrap() == other.parse().unwrap();
        assert!(
            same("Bücher.Test.:443", "xn--bcher-kva.test:443") && same("10.1.2.3/8", "10.0.0.0/8")
        );
        assert!(same("Git.test/Me/App.git/", "git.test/me/app"));
        assert!(same("delete:API.git.test/repos/me/a", "DELETE:api.git.test/repos/me/a"));
        for other in ["", "a b", "https://a.test", "a.test/docs", "10.0.0.0/40", "a.test:x", "a,b"]
        {
            assert!(other.parse::<Subject>().is_err(), "{other}");
        }
    }

    #[test]
    fn an_answer_settles_the_questions_that_it_covers() {
        let settles = |own: &str, asked: &str| {
            own.parse::<Subject>().unwrap().settles(&asked.parse().unwrap())
        };
        assert!(settles("*.test", "a.test:443") && settles("10.0.0.0/8:22", "10.0.0.1:22"));
        assert!(!settles("a.test:80", "a.test:443") && !settles("git.test", "git.test/me/app"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn a_subject_reads_back_as_itself(text in "(a|B|\\*|\\.|:|/|8|10\\.0\\.0\\.1|:443|PUT:|\\.git){1,7}") {
            if let Ok(subject) = text.parse::<Subject>() {
                prop_assert_eq!(subject.to_string().parse(), Ok(subject));
            }
        }
    }
}
