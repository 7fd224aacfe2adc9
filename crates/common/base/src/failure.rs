//! What brig tells the user when something is wrong, and the exit code that goes with it.

use std::fmt::{self, Display};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub text: String,
    /// Further lines, each opening with its mark.
    pub details: Vec<String>,
    /// Shown even under `-q`.
    pub is_essential: bool,
}

impl Notice {
    pub fn new(text: impl Into<String>) -> Notice {
        Notice { text: text.into(), details: Vec::new(), is_essential: false }
    }

    pub fn essential(self) -> Notice {
        Notice { is_essential: true, ..self }
    }

    pub fn note(self, text: impl Display) -> Notice {
        self.detail('↳', text)
    }

    pub fn action(self, text: impl Display) -> Notice {
        self.detail('→', text)
    }

    pub fn missing(self, text: impl Display) -> Notice {
        self.detail('○', text)
    }

    fn detail(mut self, mark: char, text: impl Display) -> Notice {
        self.details.push(format!("{mark} {text}"));
        self
    }
}

impl Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)?;
        self.details.iter().try_for_each(|detail| write!(f, "\n{detail}"))
    }
}

/// The discriminant is the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    General = 1,
    Usage = 2,
    NotFound = 3,
    Runtime = 4,
    Verification = 5,
    Secret = 6,
    Unenforceable = 7,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub kind: Kind,
    pub notice: Notice,
}

impl Failure {
    pub fn new(kind: Kind, text: impl Into<String>) -> Failure {
        Failure { kind, notice: Notice::new(text) }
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

    pub fn note(self, text: impl Display) -> Failure {
        Failure { notice: self.notice.note(text), ..self }
    }

    pub fn action(self, text: impl Display) -> Failure {
        Failure { notice: self.notice.action(text), ..self }
    }

    /// Names the candidate that `typed` is most likely a slip for, if one is near.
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

impl std::error::Error for Failure {}

/// Turns a cause into "cannot `what`: cause".
pub trait Attempt<T> {
    fn or_cannot(self, what: impl Display) -> Result<T>;
}

impl<T, E: Display> Attempt<T> for Result<T, E> {
    fn or_cannot(self, what: impl Display) -> Result<T> {
        self.map_err(|cause| Failure::general(format!("cannot {what}: {cause}")))
    }
}
