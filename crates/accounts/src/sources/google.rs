//! Access tokens for Google's APIs. Those of a user and of a service account are fetched here, and any other by `gcloud`.

use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use brig_base::{Context, Failure, Result, ResultExt};
use brig_protocol::account::GOOGLE_TOKEN_URL;
use brig_web::Web;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use super::{LIFETIME, command, unusable};
use crate::reading;

/// Where the application default credentials are, below the configuration of `gcloud`.
pub const DEFAULT_FILE: &str = "application_default_credentials.json";
const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const HOUR: u64 = 3600;

/// The file of the application default credentials, if there is one.
pub fn default_file(context: &Context, named: Option<String>) -> Option<PathBuf> {
    let top =
        context.path("CLOUDSDK_CONFIG").unwrap_or_else(|| context.dirs.home.join(".config/gcloud"));
    named
        .map(|path| context.cwd.join(path))
        .or(Some(top.join(DEFAULT_FILE)).filter(|path| path.exists()))
}

/// Reads a file of credentials. It names the server that they go to, so it must be the user's alone.
pub fn read(context: &Context, path: &Path) -> Result<Value> {
    let text = reading::users_text(context, path)
        .and_then(|text| text.ok_or("there is no such file".into()));
    text.and_then(|text| reading::tree("json".as_ref(), &text)).map_err(|why| unusable(path, why))
}

/// An access token, and how long it lasts. `client` is the agent's own OAuth client, for a file that names none.
pub fn issue(
    context: &Context,
    file: Option<&Path>,
    client: Option<&(String, String)>,
) -> Result<(String, Duration)> {
    let credentials = file.map(|path| read(context, path)).transpose()?.unwrap_or_default();
    let text = |key: &str| credentials[key].as_str();
    let url = text("token_uri").unwrap_or(GOOGLE_TOKEN_URL);
    let own_client = text("client_id").zip(text("client_secret"));
    let form = match (text("type"), text("refresh_token")) {
        (None | Some("authorized_user"), Some(token)) => {
            let client = own_client.or(client.map(|(id, secret)| (&**id, &**secret)));
            let (id, secret) = client.ok_or_else(|| {
                Failure::general("the agent has not refreshed its Google login yet")
            })?;
            vec![
                ("grant_type", "refresh_token".into()),
                ("refresh_token", token.into()),
                ("client_id", id.into()),
                ("client_secret", secret.into()),
            ]
        }
        (Some("service_account"), _) => {
            let signed = assertion(&credentials, url)
                .ok_or("its key is not RSA in PKCS #8")
                .or_cannot("use the service account")?;
            vec![
                ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer".into()),
                ("assertion", signed),
            ]
        }
        _ => {
            let words =
                ["gcloud", "auth", "application-default", "print-access-token"].map(String::from);
            let named = file.map(|path| ("GOOGLE_APPLICATION_CREDENTIALS".into(), path.into()));
            return Ok((
                command::key(&context.with_variables(Vec::from_iter(named)), &words)?,
                LIFETIME,
            ));
        }
    };
    let (status, reply) = Web::new(context, [])?.post_form(url, form)?;
    let reply: Value = serde_json::from_slice(&reply).unwrap_or_default();
    let token = reply["access_token"].as_str().ok_or_else(|| {
        let again = if own_client.is_some() {
            "run `gcloud auth application-default login`"
        } else {
            "renew its credentials"
        };
        Failure::general(format!("Google gave no token (status {status}). On the host, {again}"))
    })?;
    Ok((token.into(), reply["expires_in"].as_u64().map_or(LIFETIME, Duration::from_secs)))
}

/// The signed JWT with which a service account asks for a token.
fn assertion(account: &Value, audience: &str) -> Option<String> {
    let der =
        PrivatePkcs8KeyDer::from_pem_slice(account["private_key"].as_str()?.as_bytes()).ok()?;
    let key = RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).ok()?;
    let now = UNIX_EPOCH.elapsed().ok()?.as_secs();
    let header = json!({"alg": "RS256", "typ": "JWT", "kid": account["private_key_id"]});
    let claims = json!({"iss": account["client_email"], "scope": SCOPE, "aud": audience, "iat": now, "exp": now + HOUR});
    let message = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public_modulus_len()];
    key.sign(
        &RSA_PKCS1_SHA256,
        &aws_lc_rs::rand::SystemRandom::new(),
        message.as_bytes(),
        &mut signature,
    )
    .ok()?;
    Some(format!("{message}.{}", URL_SAFE_NO_PAD.encode(signature)))
}
