//! An imported login file, proxied. The guest's copy holds placeholders, and the host keeps the token fresh.

use brig_base::secret::Secret;
use brig_base::{Context, Failure, Notice, Result};
use brig_config::profile::{Proxy, Refresh};
use brig_runtime::network::Grant;
use brig_secrets::Vault;

use brig_web::Web;
use jiff::Timestamp;
use serde_json::{Value, json};

const LOGIN: &str = "claudeAiOauth";
/// The rest of the file may hold other tokens, so only these go to the guest.
const HARMLESS: [&str; 3] = ["scopes", "subscriptionType", "rateLimitTier"];
/// The year 2100, so that the guest never tries to refresh it.
const NEVER: i64 = 4_102_444_800_000;
const MARGIN_MS: i64 = 5 * 60 * 1000;
pub const RETRY_MS: i64 = 60 * 1000;

#[derive(Clone)]
pub struct Login {
    pub secret: String,
    pub placeholder: String,
    pub proxy: Proxy,
    /// When it is next to be refreshed, in milliseconds since the epoch.
    pub due: i64,
}

pub fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

fn due(file: &Value) -> i64 {
    file[LOGIN]["expiresAt"].as_i64().map_or(i64::MAX, |expires| expires.saturating_sub(MARGIN_MS))
}

impl Login {
    /// The guest's file, and what stands behind it. Nothing for a value that is not such a login.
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
        // After any 401, Claude Code would try a refresh token, and log itself out when that failed.
        let mut shown =
            json!({"accessToken": self.placeholder, "refreshToken": null, "expiresAt": NEVER});
        for key in HARMLESS.into_iter().filter(|key| !file[LOGIN][key].is_null()) {
            shown[key] = file[LOGIN][key].clone();
        }
        Some((
            Secret::new(json!({LOGIN: shown}).to_string()),
            Grant { placeholder: self.placeholder.clone(), value, proxy: self.proxy.clone() },
        ))
    }

    /// A refresh token works once, so all sandboxes take turns, and each looks again first.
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
