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
        Refusal { status: StatusCode::BAD_GATEWAY, why: error.to_string() }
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
