//! What brig tells the user when something is wrong, and the exit code that goes with it.

use std::error::Error;
use std::fmt::{self, Display};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// A message for the user: a text, and the hints that follow it. Both warnings and failures are shown as one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notice {
    pub text: String,
    #[serde(rename = "details")]
    pub hints: Vec<Hint>,
    /// Whether the notice is shown even under `-q`.
    pub is_essential: bool,
}

/// A further line of a notice.
#[derive(Clone, Debug, PartialEq)]
pub enum Hint {
    /// More about what happened.
    Note(String),
    /// What the user can do next.
    Action(String),
    /// Something that was looked for and not found.
    Missing(String),
}

impl Hint {
    pub fn text(&self) -> &str {
        let (Hint::Note(text) | Hint::Action(text) | Hint::Missing(text)) = self;
        text
    }
}

/// Writes a hint as a terminal shows it, and as a run's record keeps it.
impl Display for Hint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Hint::Note(text) => write!(f, "↳ {text}"),
            Hint::Action(text) => write!(f, "→ {text}"),
            Hint::Missing(text) => write!(f, "○ {text}"),
        }
    }
}

impl std::str::FromStr for Hint {
    type Err = std::convert::Infallible;

    fn from_str(line: &str) -> Result<Hint, Self::Err> {
        Ok(match line.split_once(' ') {
            Some(("→", text)) => Hint::Action(text.into()),
            Some(("○", text)) => Hint::Missing(text.into()),
            Some(("↳", text)) => Hint::Note(text.into()),
            _ => Hint::Note(line.into()),
        })
    }
}

crate::as_text!(Hint);

impl Notice {
    pub fn new(text: impl Into<String>) -> Notice {
        Notice { text: text.into(), hints: Vec::new(), is_essential: false }
    }

    /// Marks the notice as one to show even under `-q`.
    pub fn essential(self) -> Notice {
        Notice { is_essential: true, ..self }
    }

    /// Adds a line that says more about what happened.
    pub fn note(self, text: impl Display) -> Notice {
        self.with(Hint::Note(text.to_string()))
    }

    /// Adds a line that says what the user can do next.
    pub fn action(self, text: impl Display) -> Notice {
        self.with(Hint::Action(text.to_string()))
    }

    /// Adds a line that names something that was looked for and not found.
    pub fn missing(self, text: impl Display) -> Notice {
        self.with(Hint::Missing(text.to_string()))
    }

    fn with(mut self, hint: Hint) -> Notice {
        self.hints.push(hint);
        self
    }
}

impl Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)?;
        self.hints.iter().try_for_each(|hint| write!(f, "\n{hint}"))
    }
}

/// The class of a failure. Its discriminant is brig's exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    General = 1,
    Usage = 2,
    NotFound = 3,
    /// There is no usable runtime, kernel or tool.
    Runtime = 4,
    /// The image was not verified.
    Verification = 5,
    /// A required secret is missing, or the secret store does not open.
    Secret = 6,
    /// The runtime lacks a capability that the sandbox needs.
    Unenforceable = 7,
    /// A target's run, or a batch, has not been approved.
    Unapproved = 8,
}

/// Why something failed, for callers that act on a failure rather than only show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The caller gave the work up.
    Cancelled,
    /// A question had to be answered, and [`Progress::confirm`](crate::progress::Progress::confirm) had nobody to ask.
    NeedsAnswer,
    /// The user answered a question with no.
    Declined,
    /// The sandbox would have to restart, and a command is held in it.
    InUse,
    /// The sandbox has changes that must first be applied or discarded.
    PendingChanges,
    /// An administrator's restriction forbids what was asked for.
    Restricted,
    /// The sandbox is not running.
    Stopped,
    /// Another version of brig started the sandbox.
    OtherProtocol,
}

/// brig's error type: a notice for the user, with the kind that gives the exit code.
#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: Kind,
    pub reason: Option<Reason>,
    pub notice: Notice,
    /// The error that this one reports. The notice already says what a user needs of it.
    cause: Option<Arc<dyn Error + Send + Sync>>,
}

impl Failure {
    pub fn new(kind: Kind, text: impl Into<String>) -> Failure {
        Failure { kind, reason: None, notice: Notice::new(text), cause: None }
    }

    /// Sets the reason, which a caller can match on.
    pub fn because(self, reason: Reason) -> Failure {
        Failure { reason: Some(reason), ..self }
    }

    pub fn with_kind(self, kind: Kind) -> Failure {
        Failure { kind, ..self }
    }

    /// Keeps `cause` as the error's source. The message does not change.
    pub fn caused_by(self, cause: impl Into<Cause>) -> Failure {
        Failure { cause: Some(cause.into().into()), ..self }
    }

    pub fn general(text: impl Into<String>) -> Failure {
        Failure::new(Kind::General, text)
    }

    pub fn usage(text: impl Into<String>) -> Failure {
        Failure::new(Kind::Usage, text)
    }

    pub fn not_found(text: impl Into<String>) -> Failure {
        Failure::new(Kind::NotFound, text)
    }

    pub fn runtime(text: impl Into<String>) -> Failure {
        Failure::new(Kind::Runtime, text)
    }

    /// Adds a line that says more about what happened.
    pub fn note(self, text: impl Display) -> Failure {
        Failure { notice: self.notice.note(text), ..self }
    }

    /// Adds a line that says what the user can do next.
    pub fn action(self, text: impl Display) -> Failure {
        Failure { notice: self.notice.action(text), ..self }
    }

    /// Adds a "did you mean" line, if `typed` looks like a typo for one of `candidates`.
    pub fn suggest<'a>(
        self,
        typed: &str,
        candidates: impl IntoIterator<Item = &'a str>,
    ) -> Failure {
        match crate::text::closest(typed, candidates) {
            Some(near) => self.action(format!("did you mean {near}?")),
            None => self,
        }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.notice.fmt(f)
    }
}

impl From<Notice> for Failure {
    fn from(notice: Notice) -> Failure {
        Failure { kind: Kind::General, reason: None, notice, cause: None }
    }
}

/// Two failures are equal if a user would see the same.
impl PartialEq for Failure {
    fn eq(&self, other: &Failure) -> bool {
        (self.kind, &self.notice) == (other.kind, &other.notice)
    }
}

impl Error for Failure {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}

/// Any error that a [`Failure`] can keep as its source.
pub type Cause = Box<dyn Error + Send + Sync>;

/// Ways to report the error of any `Result`.
pub trait ResultExt<T, E> {
    /// Turns an error into "cannot `what`: error", and keeps it as the cause. A [`Failure`] keeps its kind and reason.
    fn or_cannot(self, what: impl Display) -> Result<T>
    where
        E: Into<Cause>;

    /// Logs an error that there is no way to act on, and goes on.
    fn or_log(self, what: impl Display) -> Option<T>
    where
        E: Display;
}

impl<T, E> ResultExt<T, E> for Result<T, E> {
    fn or_cannot(self, what: impl Display) -> Result<T>
    where
        E: Into<Cause>,
    {
        self.map_err(|cause| {
            let cause = cause.into();
            let inner = cause.downcast_ref::<Failure>();
            let (kind, reason) =
                inner.map_or((Kind::General, None), |failure| (failure.kind, failure.reason));
            Failure { reason, ..Failure::new(kind, format!("cannot {what}: {cause}")) }
                .caused_by(cause)
        })
    }

    fn or_log(self, what: impl Display) -> Option<T>
    where
        E: Display,
    {
        self.inspect_err(|error| tracing::warn!("cannot {what}: {error}")).ok()
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn context_keeps_the_kind_and_the_cause() {
        let failure = Err::<(), _>(io::Error::from(io::ErrorKind::StorageFull))
            .or_cannot("save")
            .unwrap_err();
        let cause = failure.source().unwrap().downcast_ref::<io::Error>().unwrap();
        assert_eq!((failure.kind, cause.kind()), (Kind::General, io::ErrorKind::StorageFull));
        let outer = Err::<(), _>(Failure::not_found("no image")).or_cannot("boot").unwrap_err();
        assert_eq!(
            (outer.kind, outer.to_string()),
            (Kind::NotFound, "cannot boot: no image".into())
        );
    }
}
