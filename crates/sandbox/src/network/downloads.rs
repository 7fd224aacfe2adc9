//! Asks a package server where it keeps its downloads.
//!
//! It is asked about its own tool's package. Anyone may publish another, and could name a host of theirs in it.

use std::io::Read;
use std::time::{Duration, Instant};

use brig_config::package_servers::{Protocol, urls};
use brig_web::Web;
use serde_json::Value;
use url::Url;

/// The time for all of the requests to one server.
const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_REPLY: u64 = 256 << 10;
const MAX_REDIRECTS: usize = 3;

struct Probe<'a> {
    web: &'a Web,
    deadline: Instant,
    /// The origin of each URL that the server has led to.
    origins: Vec<Url>,
}

struct Reply {
    url: Url,
    is_found: bool,
    /// The `WWW-Authenticate` header.
    challenge: String,
    body: String,
}

/// The origins that `server` leads to for a download, with its own. It is empty if the server does not answer.
pub fn hosts(web: &Web, server: &Url, protocol: Protocol) -> Vec<Url> {
    let mut probe = Probe { web, deadline: Instant::now() + TIMEOUT, origins: Vec::new() };
    let mut top = server.clone();
    top.set_path(&format!("{}/", server.path().trim_end_matches('/')));
    if let Some(file) = probe.file(&top, protocol) {
        probe.note(&file);
        probe.fetch(file, 0);
    }
    probe.origins
}

impl Probe<'_> {
    /// The URL of one download, or for an image registry that of its token service.
    fn file(&mut self, top: &Url, protocol: Protocol) -> Option<Url> {
        let mut get = |path: &str| self.fetch(top.join(path).ok()?, MAX_REPLY);
        let text_at = |reply: Reply, pointer: &str| {
            Some(
                serde_json::from_str::<Value>(&reply.body)
                    .ok()?
                    .pointer(pointer)?
                    .as_str()?
                    .to_owned(),
            )
        };
        match protocol {
            Protocol::Npm => text_at(get("npm/latest")?, "/dist/tarball")?.parse().ok(),
            Protocol::Cargo => text_at(get("config.json")?, "/dl")?.split('{').next()?.parse().ok(),
            Protocol::Docker => urls(&get("/v2/")?.challenge).next().map(|(_, realm)| realm),
            Protocol::Python => match get("pip/")? {
                page if page.is_found => first_link(&page),
                // An index that lacks pip is a private one, whose packages are its owner's.
                _ => {
                    let package =
                        first_link(&get("")?).filter(|link| link.origin() == top.origin())?;
                    first_link(&get(package.as_str())?)
                }
            },
        }
    }

    /// Gets up to `limit` bytes of a URL, through its redirects.
    fn fetch(&mut self, mut url: Url, limit: u64) -> Option<Reply> {
        for _ in 0..=MAX_REDIRECTS {
            let left = self.deadline.checked_duration_since(Instant::now())?;
            let request = self.web.route(&url, self.web.agent.get(url.as_str())).ok()?;
            let response = request.config().timeout_global(Some(left)).build().call().ok()?;
            self.note(&url);
            let header = |name: &str| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
            if let Some(next) = header("location").filter(|_| response.status().is_redirection()) {
                url = url.join(&next).ok()?;
                self.note(&url);
                continue;
            }
            let (is_found, challenge) =
                (response.status().is_success(), header("www-authenticate").unwrap_or_default());
            let mut body = Vec::new();
            response.into_body().into_reader().take(limit).read_to_end(&mut body).ok()?;
            return Some(Reply {
                url,
                is_found,
                challenge,
                body: String::from_utf8_lossy(&body).into(),
            });
        }
        None
    }

    fn note(&mut self, url: &Url) {
        let origin = url.origin().ascii_serialization().parse().ok();
        self.origins.extend(origin.filter(|origin| !self.origins.contains(origin)));
    }
}

/// Where the first `<a>` of a page of Python's simple index leads.
fn first_link(page: &Reply) -> Option<Url> {
    let (_, anchor) = page.body.split_once("<a ").filter(|_| page.is_found)?;
    let (_, value) = anchor.split_once("href=")?;
    page.url.join(value.split(['"', '\'']).nth(1)?).ok()
}
