//! brig's own HTTP requests, with the host's proxy and CAs.
//!
//! It trusts the user's proxy variables, and no server: no request follows a redirect. `image` and
//! `sandbox` call it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use brig_base::{Context, Failure, Result, ResultExt, files};
use brig_egress::Proxies;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Proxy, ProxyProtocol, RequestBuilder};
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_JSON: usize = 4 << 20;

/// An HTTP client that uses the host's proxy and CAs.
pub struct Web {
    /// The `ureq` client. Pass each request that is made with it through [`Web::route`].
    pub agent: Agent,
    proxies: Proxies,
}

impl Web {
    /// A client that trusts the CAs in `ca_directories` beside the host's.
    pub fn new(
        context: &Context,
        ca_directories: impl IntoIterator<Item = PathBuf>,
    ) -> Result<Web> {
        let mut roots = rustls_native_certs::load_native_certs().certs;
        // A company that inspects TLS has its users set this variable for the agents, and often nothing else.
        let of_node = context.path("NODE_EXTRA_CA_CERTS").filter(|path| path.is_file());
        roots.extend(
            of_node.into_iter().flat_map(|path| {
                rustls_native_certs::load_certs_from_paths(Some(&path), None).certs
            }),
        );
        for directory in ca_directories {
            roots.extend(rustls_native_certs::load_certs_from_paths(None, Some(&directory)).certs);
        }
        let roots: Vec<_> =
            roots.iter().map(|root| Certificate::from_der(root).to_owned()).collect();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&roots))
            .unversioned_rustls_crypto_provider(Arc::new(
                rustls::crypto::aws_lc_rs::default_provider(),
            ));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .max_redirects(0)
            .user_agent("brig")
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(STALL_TIMEOUT));
        let proxies = Proxies::read(|name| context.var(name)).map_err(Failure::general)?;
        Ok(Web { agent: config.build().new_agent(), proxies })
    }

    /// Makes the request go through the proxy, if there is one for `url`.
    pub fn route<B>(&self, url: &Url, request: RequestBuilder<B>) -> Result<RequestBuilder<B>> {
        let proxy = self.proxy_for(url).map(|proxy| {
            let mut builder =
                Proxy::builder(ProxyProtocol::Http).host(&proxy.host).port(proxy.port);
            if let Some((user, password)) = &proxy.login {
                builder = builder.username(user).password(password);
            }
            builder.build().or_cannot("use the proxy")
        });
        Ok(request.config().proxy(proxy.transpose()?).build())
    }

    pub fn proxy_for(&self, url: &Url) -> Option<&brig_egress::Proxy> {
        self.proxies.route(url.host_str()?, url.port_or_known_default()?, false)
    }

    /// Posts JSON, and returns the reply's status and body.
    pub fn post_json(&self, url: &str, body: &[u8]) -> Result<(u16, Vec<u8>)> {
        self.post(url, "application/json", body)
    }

    /// Posts a form, and returns the reply's status and body.
    pub fn post_form(&self, url: &str, form: Vec<(&str, String)>) -> Result<(u16, Vec<u8>)> {
        let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        self.post(url, "application/x-www-form-urlencoded", body.as_bytes())
    }

    fn post(&self, url: &str, kind: &str, body: &[u8]) -> Result<(u16, Vec<u8>)> {
        let url = Url::parse(url).or_cannot(format_args!("use the URL {url}"))?;
        let reaching = format!("reach {}", url.authority());
        let request = self.route(&url, self.agent.post(url.as_str()))?;
        let response = request.content_type(kind).send(body).or_cannot(&reaching)?;
        let status = response.status().as_u16();
        let body = files::read_limited(response.into_body().into_reader(), MAX_JSON);
        Ok((status, body.or_cannot(reaching)?))
    }
}
