//! Where the credentials come from that the host must obtain: a helper, a cloud, or an image registry.

pub(crate) mod aws;
mod command;
pub(crate) mod google;

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use brig_base::{Context, Failure, Result};
use brig_protocol::Sensitive;
use brig_protocol::account::{Issued, Renewal};
use serde::{Deserialize, Serialize};

/// How long a value is used if nothing says when it ends. It is Claude Code's own time for a helper's key.
pub(crate) const LIFETIME: Duration = Duration::from_secs(300);
/// How long before its end a value is renewed, so that none ends on its way.
const MARGIN: Duration = Duration::from_secs(60);
/// How long a value is used in any case, so that one near its end is not renewed for each request.
const MIN_USE: Duration = Duration::from_secs(5);
const MAX_USE: Duration = Duration::from_secs(12 * 3600);
/// How long an image registry's token is used. The protocol has each last at least a minute.
const REGISTRY_LIFETIME: Duration = Duration::from_secs(45);

/// How a new value of a credential is obtained.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Source {
    /// What a program prints. `words` has the program and its arguments.
    Command { words: Vec<String>, lifetime: Duration },
    /// The user's AWS credentials: what the shell command `export` prints, or else those of this profile or the default one.
    /// `variables` are those that the agent's settings add.
    Aws { profile: Option<String>, export: Option<String>, variables: Vec<(String, Sensitive)> },
    /// Google's credentials in this file, or else those that `gcloud` has.
    Google(Option<PathBuf>),
    /// Docker's login for this registry.
    Registry(String),
}

impl Source {
    /// A command for the shell.
    pub(crate) fn script(text: &str, lifetime: Duration) -> Source {
        Source::Command { words: command::in_shell(text), lifetime }
    }

    /// Obtains a value. It may run the user's programs and send requests.
    pub fn issue(&self, context: &Context, renewal: &Renewal) -> Result<Issued> {
        let for_a_while = |value: String, lifetime: Duration| Issued {
            expires: SystemTime::now().checked_add(lifetime),
            ..Issued::lasting(value)
        };
        match self {
            Source::Command { words, lifetime } => {
                Ok(for_a_while(command::key(context, words)?, *lifetime))
            }
            Source::Aws { profile, export, variables } => {
                let more = variables.iter().map(|(name, value)| {
                    (name.into(), String::from_utf8_lossy(&value.0).into_owned().into())
                });
                aws::issue(
                    &context.with_variables(more.collect()),
                    profile.as_deref(),
                    export.as_deref(),
                )
            }
            Source::Google(file) => {
                let (token, lifetime) =
                    google::issue(context, file.as_deref(), renewal.client.as_ref())?;
                Ok(Issued { expires: Some(renewal_time(lifetime)), ..Issued::lasting(token) })
            }
            Source::Registry(registry) => {
                let header =
                    brig_image::pull_authorization(context, registry, &renewal.repository)?;
                Ok(for_a_while(header.unwrap_or_default(), REGISTRY_LIFETIME))
            }
        }
    }

    /// Whether a value can be obtained before the guest has asked for one.
    pub fn stands_alone(&self) -> bool {
        matches!(self, Source::Command { .. } | Source::Aws { .. })
    }
}

/// When to renew a value that has this long `left`.
fn renewal_time(left: Duration) -> SystemTime {
    SystemTime::now() + left.saturating_sub(MARGIN).clamp(MIN_USE, MAX_USE)
}

/// The failure for a file of credentials that cannot be used.
fn unusable(path: &std::path::Path, why: String) -> Failure {
    Failure::general(format!("cannot use {}: {why}", path.display()))
}
