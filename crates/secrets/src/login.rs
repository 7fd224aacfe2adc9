//! The login of `brig login`. A refresh token works once, so the store is its one holder.

use brig_base::Format;
use brig_base::secret::Secret;
use brig_base::{Failure, Notice, Result, files, json};
use brig_config::profile;
use brig_protocol::login::{ToStore, Tokens};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use zeroize::Zeroizing;

use crate::{Item, Provenance, Store, Vault, value};

const FORMAT: Format = Format { version: 1, advice: "log in again" };
const PROVENANCE: &str = "login";
/// How many seconds before its expiry an access token is refreshed. Agents ask five minutes before the end, and must
/// then be given a new token.
const MARGIN: i64 = 10 * 60;
/// The lifetime of an access token, in seconds, if its service does not give one.
const USUAL_LIFETIME: i64 = 60 * 60;

/// A stored login: its tokens, when they expire, and what the agent is shown in their place.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Login {
    pub access_token: Zeroizing<String>,
    pub refresh_token: Zeroizing<String>,
    pub client_id: Option<String>,
    /// When the access token was issued. This and `expires` are in seconds since the epoch.
    issued: i64,
    expires: i64,
    state: State,
    /// The token endpoint's last reply, and the agent's own file. Both hold placeholders.
    reply: Value,
    file: Value,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Live,
    /// The refresh token has gone out, and no reply is stored.
    Refreshing,
    /// The service has refused the refresh token. A guest can cause that, so the token is still tried.
    Refused,
}

fn now() -> i64 {
    Timestamp::now().as_second()
}

fn text(token: &brig_protocol::Sensitive) -> Zeroizing<String> {
    Zeroizing::new(String::from_utf8_lossy(&token.0).into())
}

impl Login {
    /// A login from freshly granted tokens. `file` is the agent's login file, with placeholders.
    pub fn new(tokens: &Tokens, file: Value) -> Login {
        let (access_token, refresh_token, reply) = Default::default();
        let client_id = tokens.client_id.clone();
        let mut login = Login {
            access_token,
            refresh_token,
            client_id,
            issued: 0,
            expires: 0,
            state: State::Live,
            reply,
            file,
        };
        login.renew(tokens);
        login
    }

    fn renew(&mut self, tokens: &Tokens) {
        self.access_token = text(&tokens.access);
        tokens.refresh.iter().for_each(|token| self.refresh_token = text(token));
        self.reply = serde_json::from_str(&tokens.reply).unwrap_or_default();
        (self.issued, self.state) = (now(), State::Live);
        self.expires = self.issued.saturating_add(tokens.lifetime.unwrap_or(USUAL_LIFETIME));
    }

    pub fn read(store: &dyn Store, name: &str) -> Result<Option<Login>> {
        // The parser's own message is dropped, since it can quote a token.
        let unreadable = |_| {
            Failure::general(format!("the secret {name} is not a login that this brig can read"))
                .action("upgrade brig, or replace it with `brig login`")
        };
        store
            .read(name)?
            .map(|item| FORMAT.parse(item.value.expose()).map_err(unreadable))
            .transpose()
    }

    /// Stores the login as the secret `name`. The caller must hold [`Vault::lock`].
    pub fn write(&self, store: &dyn Store, name: &str) -> Result<()> {
        let value = Secret::new(json::compact(&FORMAT.versioned(self)));
        if value.expose().len() > value::MAX_SIZE {
            return Err(Failure::general(format!("the login is over {} bytes", value::MAX_SIZE)));
        }
        store.write(name, &Item { value, provenance: Provenance::new(PROVENANCE, None) })
    }

    fn is_fresh(&self, rejected: Option<&[u8]>) -> bool {
        let margin = MARGIN.min(self.expires.saturating_sub(self.issued) / 2);
        now() < self.expires.saturating_sub(margin)
            && rejected != Some(self.access_token.as_bytes())
    }

    /// The token endpoint's last reply, with placeholders, and with `expires_in` brought up to date.
    pub fn reply(&self) -> String {
        let mut reply = self.reply.clone();
        reply
            .get_mut("expires_in")
            .into_iter()
            .for_each(|left| *left = self.expires.saturating_sub(now()).max(0).into());
        reply.to_string()
    }

    /// The agent's login file, with placeholders, as it would be after the last refresh.
    pub fn file(&self, spec: &profile::Login) -> String {
        let pointer = |key: &str| format!("/{}", key.replace('.', "/"));
        let mut file = self.file.clone();
        ["access_token", "id_token"]
            .iter()
            .filter_map(|name| self.reply[name].as_str())
            .for_each(|new| replace_token(&mut file, new));
        if let Some(expiry) =
            spec.expiry_key.as_ref().and_then(|key| file.pointer_mut(&pointer(key)))
        {
            *expiry = self.expires.saturating_mul(1000).into();
        }
        for path in spec.omit.iter().map(|key| pointer(key)) {
            let (parent, key) = path.rsplit_once('/').unwrap_or_default();
            file.pointer_mut(parent)
                .and_then(Value::as_object_mut)
                .map(|fields| fields.shift_remove(key));
        }
        file.to_string()
    }

    fn warning(&self, agent: &str) -> Option<Notice> {
        let (text, when) = match self.state {
            State::Live => return None,
            State::Refreshing => (
                "a refresh of the login was cut off, which may have ended it",
                "if the agent is logged out, ",
            ),
            State::Refused => ("the login has ended: its service refuses to refresh it", ""),
        };
        Some(Notice::new(text).action(format!("{when}run `brig login {agent}`")).essential())
    }
}

/// A warning for the user if the stored login's last refresh was cut off or refused.
pub fn warning(vault: &Vault, name: &str, agent: &str) -> Result<Option<Notice>> {
    let look = || Ok(Login::read(vault.required()?, name)?.and_then(|login| login.warning(agent)));
    // While the lock is taken, a refresh is under way and has not been cut off.
    if look()?.is_none() || files::is_locked(&vault.refresh_lock(name)) {
        return Ok(None);
    }
    look()
}

/// Puts `new` in place of each string that ends in the same placeholder. A JWT's claims change with each refresh, and
/// the placeholder at its end does not.
fn replace_token(within: &mut Value, new: &str) {
    match within {
        Value::Object(fields) => fields.values_mut().for_each(|value| replace_token(value, new)),
        Value::String(old) if old.rsplit('.').next() == new.rsplit('.').next() => *old = new.into(),
        _ => {}
    }
}

/// The result of [`refresh`].
pub enum Refreshed {
    /// The login has an access token that can be used.
    Fresh(Box<Login>),
    /// The login is gone, or its service has refused it. Only a new login helps.
    Ended,
    /// The refresh did not succeed this time, and can be tried again.
    Failed,
}

/// Refreshes the login `name`, unless another sandbox has just done so. `spend` sends the refresh token to the service,
/// and `rejected` is an access token that a server has refused. Only one refresh of a login runs at a time.
pub fn refresh(
    vault: &Vault,
    name: &str,
    rejected: Option<&[u8]>,
    spend: impl FnOnce(&Login) -> ToStore,
) -> Result<Refreshed> {
    let _turn = files::lock(&vault.refresh_lock(name), || {})?;
    let store = vault.required()?;
    let lock = vault.lock()?;
    let Some(mut login) = Login::read(store, name)? else { return Ok(Refreshed::Ended) };
    if login.is_fresh(rejected) {
        return Ok(Refreshed::Fresh(login.into()));
    }
    // This write also shows that the store is unlocked and has room, while nothing is spent yet.
    let before = std::mem::replace(&mut login.state, State::Refreshing);
    login.write(store, name)?;
    drop(lock);
    let spent = spend(&login);
    let _lock = vault.lock()?;
    // The user may have logged out, or in again, meanwhile.
    match Login::read(store, name)? {
        None => return Ok(Refreshed::Ended),
        Some(new) if new.refresh_token != login.refresh_token => {
            return Ok(Refreshed::Fresh(new.into()));
        }
        Some(_) => {}
    }
    let (state, failure) = match spent {
        ToStore::Granted(tokens) => {
            login.renew(&tokens);
            return login.write(store, name).map(|()| Refreshed::Fresh(login.into()));
        }
        ToStore::Refused => (State::Refused, Refreshed::Ended),
        ToStore::Unspent => (before, Refreshed::Failed),
        ToStore::Unanswered | ToStore::Refresh { .. } => return Ok(Refreshed::Failed),
    };
    Login { state, ..login }.write(store, name).map(|()| failure)
}
