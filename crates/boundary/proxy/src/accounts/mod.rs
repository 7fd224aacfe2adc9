//! The credentials of model providers and package registries.
//!
//! Unlike a [`Grant`](crate::Grant), each is for exact servers, which may speak plain HTTP, and its value may expire.

mod choice;
mod google;
mod signature;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use brig_base::sync::locked;
use brig_egress::{Host, Origin};
use brig_protocol::Sensitive;
use brig_protocol::account::{Account, Issued, Renewal, Usage};
use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HeaderName};
use hyper::http::request::Parts;

pub use self::choice::{check, is_login_of_registry, repository};
use crate::inject;
use crate::refusals::Refusal;
use crate::stream::{Body, Outcome, exchange_frames};

/// The shortest value that is masked in replies. A shorter key, such as `ollama`, would match other text, and stars
/// there would damage a model's answer or a package.
const MIN_MASKED: usize = 12;
/// How many of an account's latest values are masked.
const MAX_MASKED: usize = 4;
/// The most renewed values that are kept. An image registry has one for each repository.
const MAX_KEPT: usize = 256;
/// How old a value must be for a server's refusal to have it renewed.
const MIN_AGE: Duration = Duration::from_secs(5);

/// All the accounts that the proxy holds.
pub struct Accounts {
    state: Arc<Mutex<State>>,
    /// The connection on which the supervisor renews values. It is locked for the whole of a renewal.
    supervisor: Arc<tokio::sync::Mutex<Arc<UnixStream>>>,
}

#[derive(Default)]
struct State {
    all: Vec<Arc<Account>>,
    /// The current values, by placeholder and repository, each with when it came.
    values: HashMap<(String, String), (Issued, Instant)>,
    /// The latest values of each placeholder.
    used: HashMap<String, Vec<Issued>>,
    /// The OAuth client of the agent's last refresh at Google.
    client: Option<(String, String)>,
}

impl State {
    fn keep(&mut self, key: (String, String), issued: Issued) {
        let used = self.used.entry(key.0.clone()).or_default();
        used.retain(|old| old.value.0 != issued.value.0);
        used.insert(0, issued.clone());
        used.truncate(MAX_MASKED);
        if self.values.len() >= MAX_KEPT {
            self.values.retain(|(_, repository), _| repository.is_empty());
        }
        self.values.insert(key, (issued, Instant::now()));
    }
}

impl Accounts {
    pub fn new(supervisor: UnixStream) -> Accounts {
        Accounts { state: Arc::default(), supervisor: Arc::new(Arc::new(supervisor).into()) }
    }

    /// Adds accounts, in place of the earlier ones that have their placeholders. Where an earlier one fits a
    /// request as well as a new one, the new one is taken, since it is what the user's settings say now.
    pub fn add(&self, accounts: Vec<Account>) {
        let state = &mut *locked(&self.state);
        let is_new = |name: &String| accounts.iter().any(|new| new.placeholder == *name);
        state.all.retain(|old| !is_new(&old.placeholder));
        state.values.retain(|(placeholder, _), _| !is_new(placeholder));
        for (index, mut account) in accounts.into_iter().enumerate() {
            if let Some(issued) = account.value.take() {
                state.keep((account.placeholder.clone(), String::new()), issued);
            }
            state.all.insert(index, account.into());
        }
    }

    /// The accounts that are for `origin`.
    pub fn at(&self, origin: &Origin) -> Vec<Arc<Account>> {
        let origin = origin.to_string();
        locked(&self.state)
            .all
            .iter()
            .filter(|own| own.origins.contains(&origin))
            .cloned()
            .collect()
    }

    /// The host whose grants hold at `origin`, if that is a gateway to it.
    pub fn behind(&self, origin: &Origin) -> Option<Host> {
        self.at(origin).iter().find_map(|account| match &account.usage {
            Usage::GatewayTo(host) => Host::parse(host),
            _ => None,
        })
    }

    /// The accounts whose credentials a request to `origin` asks for. [`check`] says whether it may have them.
    pub fn asked_for(&self, origin: &Origin, head: &Parts) -> Vec<Arc<Account>> {
        choice::asked_for(self.at(origin), head)
    }

    /// Puts an account's credential into a request. Returns the body, which may have been read, and the value.
    pub async fn apply(
        &self,
        account: &Account,
        origin: &Origin,
        head: &mut Parts,
        body: Body,
    ) -> Result<(Body, Issued), Refusal> {
        let issued = self.value(account, head).await?;
        let value = &issued.value.0[..];
        let mut set = |name: &str| -> Outcome<()> {
            head.headers.remove(AUTHORIZATION);
            head.headers.insert(HeaderName::try_from(name)?, inject::header(value)?);
            Ok(())
        };
        match &account.usage {
            Usage::Signature { region, service } => {
                let body = signature::sign(&issued, (region, service), origin, head, body).await?;
                return Ok((body, issued));
            }
            Usage::Reads { header, .. } => set(header)?,
            // A registry that asks for no login has no value.
            Usage::Pulls if value.is_empty() => {}
            Usage::Pulls => set(AUTHORIZATION.as_str())?,
            usage => {
                for (name, given) in head.headers.iter_mut() {
                    if choice::is_header_of(usage, name)
                        && let Some(real) = inject::replaced(given, &account.placeholder, value)
                    {
                        *given = inject::header(&real)?;
                    }
                }
            }
        }
        Ok((body, issued))
    }

    /// An account's value for a request. The supervisor is asked for one if there is none, or it has expired.
    async fn value(&self, account: &Account, head: &Parts) -> Result<Issued, Refusal> {
        let key = key(account, head);
        let current = || {
            let (issued, _) = locked(&self.state).values.get(&key).cloned()?;
            issued.expires.is_none_or(|end| SystemTime::now() < end).then_some(issued)
        };
        if let Some(issued) = current() {
            return Ok(issued);
        }
        let supervisor = Arc::clone(&self.supervisor).lock_owned().await;
        // Another request may have had it renewed meanwhile.
        if let Some(issued) = current() {
            return Ok(issued);
        }
        let (placeholder, repository) = key.clone();
        let renewal =
            Renewal { placeholder, repository, client: locked(&self.state).client.clone() };
        let state = Arc::clone(&self.state);
        // The renewal runs as a task of its own. If it ended when the guest hangs up, the next one would read its answer.
        let renewing = tokio::spawn(async move {
            let answer: Result<Issued, String> = exchange_frames(&supervisor, renewal)
                .await
                .unwrap_or_else(|error| Err(error.to_string()));
            answer.inspect(|issued| locked(&state).keep(key, issued.clone()))
        });
        let answer = renewing.await.unwrap_or_else(|error| Err(error.to_string()));
        answer.map_err(|why| Refusal { status: StatusCode::UNAUTHORIZED, why })
    }

    /// Drops the values of an account that can be renewed, since a server has refused one.
    pub fn note_rejected(&self, account: &Account) {
        locked(&self.state).values.retain(|(placeholder, _), (issued, since)| {
            *placeholder != account.placeholder
                || issued.expires.is_none()
                || since.elapsed() < MIN_AGE
        });
    }

    /// The text to mask in a reply from `origin`: the values that were `sent` in its request, and its other recent ones.
    pub fn masks(&self, origin: &Origin, sent: &[Issued]) -> Vec<Sensitive> {
        let accounts = self.at(origin);
        let state = locked(&self.state);
        let recent = accounts.iter().filter_map(|own| state.used.get(&own.placeholder)).flatten();
        let mut masks = Vec::from_iter(recent.chain(sent).flat_map(secret_parts));
        masks.retain(|mask| mask.0.len() >= MIN_MASKED);
        masks.sort_by(|one, other| one.0.cmp(&other.0));
        masks.dedup_by(|one, other| one.0 == other.0);
        masks
    }
}

fn key(account: &Account, head: &Parts) -> (String, String) {
    let repository = repository(head.uri.path()).filter(|_| account.usage == Usage::Pulls);
    (account.placeholder.clone(), repository.unwrap_or_default().into())
}

/// The parts of a value that are secret: its token without a scheme, a Basic login's password, and a session token.
fn secret_parts(issued: &Issued) -> Vec<Sensitive> {
    let value = &issued.value.0;
    let token = value.rsplit(|byte| *byte == b' ').next().unwrap_or_default();
    // A token may also stand in the user's place, with no password.
    let login = inject::basic_login(value)
        .map(|(user, password)| if password.is_empty() { user } else { password });
    let session = issued.aws.iter().filter_map(|(_, session)| session.clone());
    [token.to_vec()].into_iter().chain(login).map(Sensitive).chain(session).collect()
}
