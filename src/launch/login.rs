//! A proxied login file. The guest's copy holds placeholders, and the host keeps the token fresh.

use std::time::Duration;

use brig_base::secret::Secret;
use brig_base::{Context, Failure, Notice, Result};
use brig_config::profile::{FileSpec, Proxy, Refresh};
use brig_plan::Plan;
use brig_runtime::Grant;
use brig_secrets::Vault;
use brig_state::record::{self, Record};
use brig_web::Web;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::ledger::{Ledger, Trigger};
use super::live;

const LOGIN: &str = "claudeAiOauth";
/// The rest of the file may hold other tokens, so only these go to the guest.
const HARMLESS: [&str; 3] = ["scopes", "subscriptionType", "rateLimitTier"];
/// The year 2100, so that the guest never tries to refresh it.
const NEVER: i64 = 4_102_444_800_000;
const MARGIN_MS: i64 = 5 * 60 * 1000;
const TICK: Duration = Duration::from_secs(1);
const RETRY_MS: i64 = 60 * 1000;

#[derive(Clone)]
pub struct Login {
    pub secret: String,
    pub placeholder: String,
    pub proxy: Proxy,
    /// When it is next to be refreshed, in milliseconds since the epoch.
    pub due: i64,
}

fn now() -> i64 {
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
        vault: &Vault<'_>,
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
    fn renew(&self, context: &Context, vault: &Vault<'_>, refresh: &Refresh) -> Result<Value> {
        let (_lock, store) = (vault.lock()?, vault.required()?);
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

/// Refreshes the sandbox's proxied logins for as long as this process runs.
pub fn keep_fresh(plan: &Plan) {
    let is_refreshed =
        |file: &FileSpec| file.proxy.as_ref().is_some_and(|proxy| proxy.refresh.is_some());
    if !plan.proxy_secrets || !plan.profile.files.iter().any(is_refreshed) {
        return;
    }
    let sandbox = plan.sandbox.clone();
    std::thread::spawn(move || -> Result<()> {
        // A warning now would land in the middle of the agent's screen.
        let context = brig_state::process_context(Box::new(drop))?;
        loop {
            // By the wall clock, which a sleep of the host does not stop.
            std::thread::sleep(TICK);
            for secret in Ledger::due_logins(&context, &sandbox, now()) {
                if grant_again(&context, &sandbox, &secret).is_err() {
                    std::thread::sleep(Duration::from_millis(RETRY_MS as u64));
                }
            }
        }
    });
}

fn grant_again(context: &Context, sandbox: &str, secret: &str) -> Result<()> {
    // Another command has the sandbox; the next tick tries again.
    let Some(_lock) = record::try_lock(context, sandbox) else { return Ok(()) };
    let _running = RENEWING.lock();
    let Some(record) = Record::load(context, sandbox)? else { return Ok(()) };
    live::refresh(context, &Vault::new(context), &record, Trigger::Secret(secret)).map(drop)
}

static RENEWING: std::sync::Mutex<()> = std::sync::Mutex::new(());

/// To exit between a refresh and its storing would lose the login.
pub fn finish_renewing() {
    std::mem::forget(RENEWING.lock());
}
