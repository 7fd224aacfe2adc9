//! Proxies an imported login file. The guest's copy holds a placeholder, and the host keeps the token fresh.

use brig_base::secret::Secret;
use brig_base::{Context, Failure, Notice, Result};
use brig_config::profile::{Proxy, Refresh};
use brig_runtime::network::Grant;
use brig_secrets::Vault;

use brig_web::Web;
use jiff::Timestamp;
use serde_json::{Value, json};

const LOGIN: &str = "claudeAiOauth";
/// The fields of the login that the guest gets. The rest of the file may hold other tokens.
const HARMLESS: [&str; 3] = ["scopes", "subscriptionType", "rateLimitTier"];
/// The expiry that the guest is shown: the year 2100, so that it never tries to refresh the token.
const NEVER: i64 = 4_102_444_800_000;
/// How long before its expiry a token is refreshed.
const MARGIN_MS: i64 = 5 * 60 * 1000;
/// How long to wait after a failed refresh before the next try.
pub const RETRY_MS: i64 = 60 * 1000;

/// An imported login that the host refreshes for the guest.
#[derive(Clone)]
pub struct Login {
    /// The login's name in the secret store.
    pub secret: String,
    pub placeholder: String,
    pub proxy: Proxy,
    /// When the login is next to be refreshed, in milliseconds since the epoch.
    pub due: i64,
}

/// The current time, in milliseconds since the epoch.
pub fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

fn due(file: &Value) -> i64 {
    file[LOGIN]["expiresAt"].as_i64().map_or(i64::MAX, |expires| expires.saturating_sub(MARGIN_MS))
}

impl Login {
    /// Refreshes the login if that is due. Returns the file for the guest, which holds the placeholder, and
    /// the grant with the real token. Returns `None` if `stored` is not a login file of this form.
    pub fn open(
        &mut self,
        context: &Context,
        vault: &Vault,
        stored: &Secret,
    ) -> Option<(Secret, Grant)> {
        let mut file: Value = serde_json::from_slice(stored.expose()).ok()?;
        if let Some(refresh) = self.proxy.refresh.as_ref().filter(|_| due(&file) <= now()) {
            match self.renew(context, vault, refresh) {
                Ok(renewed) => file = renewed,
                Err(failure) => context.warn(
                    Notice::new(format!("cannot refresh the login {}", self.secret))
                        .note(failure.notice.text)
                        .action("log in again on the host, then run `brig secret import`"),
                ),
            }
        }
        self.due = if due(&file) > now() { due(&file) } else { now() + RETRY_MS };
        let value = Secret::new(file[LOGIN]["accessToken"].as_str()?);
        let refresh = file[LOGIN]["refreshToken"].as_str().map(Secret::new);
        // After any 401, Claude Code would try a refresh token, and log itself out when that failed.
        let mut shown =
            json!({"accessToken": self.placeholder, "refreshToken": null, "expiresAt": NEVER});
        for key in HARMLESS.into_iter().filter(|key| !file[LOGIN][key].is_null()) {
            shown[key] = file[LOGIN][key].clone();
        }
        Some((
            Secret::new(json!({LOGIN: shown}).to_string()),
            Grant {
                placeholder: self.placeholder.clone(),
                value,
                refresh,
                proxy: self.proxy.clone(),
            },
        ))
    }

    /// Refreshes the token and stores the result. A refresh token works once, so sandboxes take turns under
    /// the store's lock, and each first checks that no other has just refreshed it.
    fn renew(&self, context: &Context, vault: &Vault, refresh: &Refresh) -> Result<Value> {
        let _lock = vault.lock()?;
        let store = vault.required()?;
        let mut item =
            store.read(&self.secret)?.ok_or_else(|| Failure::general("it has been deleted"))?;
        let mut file: Value = serde_json::from_slice(item.value.expose()).unwrap_or_default();
        if due(&file) > now() {
            return Ok(file);
        }
        let asked = json!({"grant_type": "refresh_token", "refresh_token": file[LOGIN]["refreshToken"], "client_id": refresh.client_id});
        let (status, body) =
            Web::new(context, [])?.post_json(&refresh.url, asked.to_string().as_bytes())?;
        let granted: Value = serde_json::from_slice(&body).unwrap_or_default();
        let (200, Some(token), Some(seconds)) =
            (status, granted["access_token"].as_str(), granted["expires_in"].as_i64())
        else {
            return Err(Failure::general(format!(
                "{} answered {status}, with no new token",
                refresh.url
            )));
        };
        let expires = now().saturating_add(seconds.saturating_mul(1000));
        (file[LOGIN]["accessToken"], file[LOGIN]["expiresAt"]) = (token.into(), expires.into());
        if granted["refresh_token"].is_string() {
            file[LOGIN]["refreshToken"] = granted["refresh_token"].clone();
        }
        (item.value, item.provenance.expires) =
            (Secret::new(file.to_string()), Timestamp::from_millisecond(expires).ok());
        store.write(&self.secret, &item).map(|()| file)
    }
}
