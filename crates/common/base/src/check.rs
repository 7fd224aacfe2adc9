//! One line of `brig doctor`.

use serde::Serialize;

use crate::Notice;
use crate::json::is_default;

/// Whether a check passed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Health {
    #[serde(rename = "ok")]
    Ok,
    #[serde(rename = "!!")]
    Failed,
    #[serde(rename = "--")]
    Skipped,
}

/// The result of one check that `brig doctor` makes.
#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub state: Health,
    pub finding: String,
    /// What the user can do about a failed check.
    #[serde(skip_serializing_if = "is_default")]
    pub fix: Option<String>,
}

impl Check {
    pub fn ok(name: &'static str, finding: impl Into<String>) -> Check {
        Check { name, state: Health::Ok, finding: finding.into(), fix: None }
    }

    pub fn skipped(name: &'static str, finding: impl Into<String>) -> Check {
        Check { state: Health::Skipped, ..Check::ok(name, finding) }
    }

    pub fn failed(name: &'static str, finding: impl Into<String>, fix: impl Into<String>) -> Check {
        Check { state: Health::Failed, fix: Some(fix.into()), ..Check::ok(name, finding) }
    }

    /// Makes a failed check whose finding is the notice's text, and whose fix is the notice's hints.
    pub fn from_notice(name: &'static str, notice: &Notice) -> Check {
        let details = notice.hints.iter().map(|hint| hint.text());
        Check::failed(name, &notice.text, details.collect::<Vec<_>>().join("; "))
    }
}
