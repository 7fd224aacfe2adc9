//! Requests to a registry and to wherever it points: its scheme, its redirects and its failures.

use std::path::PathBuf;
use std::time::Duration;

use brig_base::{Context, Failure, Result, ResultExt};
use brig_egress::is_loopback;
use brig_web::Web;
use ureq::RequestBuilder;
use url::Url;

use crate::download::DownloadError;

pub type Response = ureq::http::Response<ureq::Body>;

const MAX_REDIRECTS: usize = 10;

/// An HTTP client for one registry. It follows redirects itself, so that it can check where each leads.
pub struct Client {
    web: Web,
    /// Whether the registry is on this machine's loopback.
    is_local: bool,
}

pub fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Where Docker keeps a registry's private CA.
pub fn ca_directories(context: &Context, registry: &str) -> impl Iterator<Item = PathBuf> {
    [PathBuf::from("/etc/docker"), context.dirs.home.join(".docker")]
        .into_iter()
        .map(move |top| top.join("certs.d").join(registry))
}

impl Client {
    pub fn new(context: &Context, registry: &str, base: &Url) -> Result<Client> {
        Ok(Client {
            web: Web::new(context, ca_directories(context, registry))?,
            is_local: is_loopback(base.host_str().unwrap_or_default()),
        })
    }

    /// Changes `base` to plain HTTP if the registry is on loopback and does not speak TLS.
    pub fn choose_scheme(&self, base: &mut Url) {
        let probe = || self.web.agent.head(base.as_str()).config().proxy(None).build().call();
        if self.is_local && probe().is_err_and(|error| !is_distrusted(&error)) {
            // Changing between these two schemes cannot fail.
            let _ = base.set_scheme("http");
        }
    }

    /// Fetches a URL, and says whether a redirect led to another host. `authorization` never
    /// follows there.
    pub fn get(
        &self,
        first: &Url,
        authorization: Option<&str>,
        extra: (&str, &str),
    ) -> Result<(Response, bool), DownloadError> {
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let elsewhere = url.origin() != first.origin();
            let mut request =
                self.route(&url, self.web.agent.get(url.as_str()))?.header(extra.0, extra.1);
            if let Some(authorization) = authorization.filter(|_| !elsewhere) {
                request = request.header("Authorization", authorization);
            }
            let response = request.call().map_err(|error| self.unreachable(&url, &error))?;
            if !response.status().is_redirection() {
                return Ok((response, elsewhere));
            }
            url = url
                .join(header(&response, "Location"))
                .or_cannot("follow the registry's redirect")?;
        }
        Err(Failure::general(format!("the registry redirects more than {MAX_REDIRECTS} times"))
            .into())
    }

    pub fn post(&self, url: &Url, form: &[(&str, &str)]) -> Result<Response, DownloadError> {
        let request = self.route(url, self.web.agent.post(url.as_str()))?;
        request.send_form(form.iter().copied()).map_err(|error| self.unreachable(url, &error))
    }

    fn route<B>(&self, url: &Url, request: RequestBuilder<B>) -> Result<RequestBuilder<B>> {
        check_destination(url, self.is_local)?;
        self.web.route(url, request)
    }

    /// The error for a failed request. The URL's path and query may hold a token, so only its host
    /// is named.
    fn unreachable(&self, url: &Url, error: &ureq::Error) -> DownloadError {
        let host = url.authority();
        let cause = error.to_string();
        let through = self.web.proxy_for(url).map(|proxy| format!(" through the proxy {proxy:?}"));
        let failure = Failure::general(format!(
            "cannot reach {host}{}: {}",
            through.unwrap_or_default(),
            cause.trim_start_matches("io: ")
        ));
        if is_distrusted(error) {
            let action = format!(
                "if it has a private CA, set SSL_CERT_FILE, or put the CA in ~/.docker/certs.d/{host}/"
            );
            return failure.action(action).into();
        } else if let Some(rustls::Error::InvalidMessage(_)) = tls_error(error) {
            return failure
                .note("it does not speak TLS, and plain HTTP is for loopback only")
                .into();
        }
        let failure = failure
            .action("check the network, or run with `--image host`, which needs no download");
        match error {
            // A timeout on the first request means that the network is down, and more waiting would not help.
            ureq::Error::Timeout(_) if url.path().contains("/manifests/") => failure.into(),
            ureq::Error::ConnectProxyFailed(_) => failure.into(),
            _ => DownloadError::Transient(failure, Duration::ZERO),
        }
    }
}

/// Refuses plain HTTP and loopback, unless the registry is on loopback itself. A registry elsewhere must not steer
/// requests, or a login, into the clear or at this machine.
fn check_destination(url: &Url, from_loopback: bool) -> Result<()> {
    let to_loopback = is_loopback(url.host_str().unwrap_or_default());
    match url.scheme() {
        "https" if !to_loopback => Ok(()),
        "https" | "http" if to_loopback && from_loopback => Ok(()),
        _ => {
            let text =
                format!("will not follow the registry to {}", url.origin().ascii_serialization());
            Err(Failure::general(text)
                .note("plain HTTP and loopback are only for a registry on loopback"))
        }
    }
}

fn tls_error(error: &ureq::Error) -> Option<&rustls::Error> {
    match error {
        ureq::Error::Rustls(error) => Some(error),
        ureq::Error::Io(error) => error.get_ref()?.downcast_ref(),
        _ => None,
    }
}

fn is_distrusted(error: &ureq::Error) -> bool {
    matches!(tls_error(error), Some(rustls::Error::InvalidCertificate(_)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn plain_http_stays_on_loopback() {
        for (url, from_elsewhere, from_loopback) in [
            ("https://blobs.test/a", true, true),
            ("http://blobs.test/a", false, false),
            ("http://127.1:5000/a", false, true),
            ("https://LOCALHOST/a", false, true),
            ("file:///a", false, false),
        ] {
            let allowed = |local| super::check_destination(&url.parse().unwrap(), local).is_ok();
            assert_eq!((allowed(false), allowed(true)), (from_elsewhere, from_loopback), "{url}");
        }
    }
}
