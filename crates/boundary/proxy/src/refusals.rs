//! What the proxy refuses: the guest's answer, and a line in the log that the gateway writes to as well.

use std::error::Error;
use std::fs::File;
use std::io::Write;
use std::sync::OnceLock;

use brig_base::ResultExt;
use brig_egress::Host;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};

use crate::stream::{Body, whole};

static LOG: OnceLock<File> = OnceLock::new();

/// A request that the proxy does not carry, with the status and the reason that the guest gets.
pub struct Refusal {
    pub status: StatusCode,
    pub why: String,
}

impl Refusal {
    pub fn forbidden(why: impl Into<String>) -> Refusal {
        Refusal { status: StatusCode::FORBIDDEN, why: why.into() }
    }

    /// Logs the refusal, and returns the response for the guest, which also closes the connection.
    pub fn answer(&self, host: &Host) -> Response<Body> {
        log(host, &self.why);
        let mut response = Response::new(whole(format!("brig's secret proxy: {}\n", self.why)));
        *response.status_mut() = self.status;
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        // git shows a reply of this type to its user.
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        response
    }
}

impl From<Box<dyn Error + Send + Sync>> for Refusal {
    fn from(error: Box<dyn Error + Send + Sync>) -> Refusal {
        let status =
            if error.is::<Challenge>() { StatusCode::FORBIDDEN } else { StatusCode::BAD_GATEWAY };
        Refusal { status, why: error.to_string() }
    }
}

/// A provider's firewall has answered with a puzzle for a browser, which no agent can show.
#[derive(Debug)]
pub struct Challenge;

impl Challenge {
    pub fn check<B>(response: &Response<B>) -> Result<(), Challenge> {
        if response.headers().contains_key("cf-mitigated") { Err(Challenge) } else { Ok(()) }
    }
}

impl Error for Challenge {}

impl std::fmt::Display for Challenge {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(
            "the provider's firewall has challenged this connection. Log in another way: set the agent's API key or \
             long-lived token on the host, or run `brig logout`, start with --no-proxy-secrets and log in inside the sandbox",
        )
    }
}

/// Sets the file that refusals are logged to.
pub fn write_to(file: File) {
    LOG.get_or_init(|| file);
}

pub fn log(host: &Host, text: &str) {
    if let Some(mut log) = LOG.get() {
        log.write_all(format!("proxy refused {host}: {text}\n").as_bytes()).or_log("log a refusal");
    }
}
