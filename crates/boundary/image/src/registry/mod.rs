//! The pull side of the OCI distribution protocol.

pub mod anonymous;
mod http;
mod login;

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brig_base::digest::Digest;
use brig_base::{Context, Failure, Result, ResultExt};
use url::Url;

pub use self::http::ca_directories;
use self::http::{Client, Response, header};
use self::login::Login;
use crate::download::{DownloadError, with_retries};
use crate::manifest::{self, Descriptor, Manifest, Origin, Resolved};
use crate::source::{DOCKER_HUB, Remote, Version};

/// The host that serves Docker Hub's images.
pub const DOCKER_HUB_API: &str = "registry-1.docker.io";
const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";
const TOKEN: &str = "a token";
/// The longest `Retry-After` that is honoured.
const MAX_WAIT: Duration = Duration::from_secs(10);

/// A client for one repository of a registry, with the authorization that it has obtained.
pub struct Registry {
    client: Client,
    remote: Remote,
    /// The API's URL, which ends with the repository and a slash.
    base: Url,
    login: login::Lookup,
    authorization: Mutex<Option<String>>,
    has_refused_login: AtomicBool,
}

/// The `Authorization` header with which the user's login pulls from `repository`, if the registry asks for one.
pub fn pull_authorization(
    context: &Context,
    registry: &str,
    repository: &str,
) -> Result<Option<String>> {
    let remote = Remote {
        registry: registry.into(),
        repository: repository.into(),
        version: Version::Tag(String::new()),
    };
    let registry = Registry::new(context, &remote)?;
    let top = registry.base.join("/v2/").or_cannot("address the registry")?;
    with_retries(|| match registry.client.get(&top, None, ("Accept", "*/*"))? {
        (response, false) if response.status() == 401 => registry.authorize(&response),
        _ => Ok(None),
    })
}

impl Registry {
    /// Fetches the manifest of `remote`, and follows it to the image for this CPU.
    pub fn resolve(context: &Context, remote: &Remote) -> Result<Resolved> {
        let (registry, bytes) = Registry::open(context, remote)?;
        manifest::resolve(Box::new(registry), bytes)
    }

    /// Returns the digest that the reference stands for at present, which is what a signature covers.
    pub fn digest(context: &Context, remote: &Remote) -> Result<Digest> {
        Registry::open(context, remote).map(|(_, manifest)| Digest::of(manifest))
    }

    /// Returns the layers that the manifest of `remote` lists. It may be any OCI artifact, and need not be an image.
    pub fn layers(context: &Context, remote: &Remote) -> Result<Vec<Descriptor>> {
        let manifest: Manifest = manifest::parse(&Registry::open(context, remote)?.1, "manifest")?;
        Ok(manifest.layers.unwrap_or_default())
    }

    fn new(context: &Context, remote: &Remote) -> Result<Registry> {
        let host = if remote.registry == DOCKER_HUB { DOCKER_HUB_API } else { &remote.registry };
        let base = Url::parse(&format!("https://{host}/v2/{}/", remote.repository));
        let mut base = base.or_cannot(format_args!("use the registry {host}"))?;
        let client = Client::new(context, &remote.registry, &base)?;
        client.choose_scheme(&mut base);
        let login = login::Lookup::new(context, &remote.registry);
        let (authorization, has_refused_login) = Default::default();
        Ok(Registry {
            client,
            remote: remote.clone(),
            base,
            login,
            authorization,
            has_refused_login,
        })
    }

    fn open(context: &Context, remote: &Remote) -> Result<(Registry, Vec<u8>)> {
        let mut registry = Registry::new(context, remote)?;
        let manifest = match registry.top_manifest() {
            // A login that has expired must not block a public image.
            Err(refusal) if *registry.has_refused_login.get_mut() => {
                (registry.login, registry.authorization) =
                    (login::Lookup::none(), Mutex::default());
                let manifest = registry.top_manifest().map_err(|_| refusal)?;
                context.warn(anonymous::notice(&remote.registry));
                manifest
            }
            manifest => manifest?,
        };
        Ok((registry, manifest))
    }

    fn top_manifest(&self) -> Result<Vec<u8>> {
        match &self.remote.version {
            Version::Tag(tag) => self.manifest_of(tag),
            Version::Digest(digest) => manifest::checked(self.manifest(digest)?, digest),
        }
    }

    fn manifest_of(&self, version: &str) -> Result<Vec<u8>> {
        with_retries(|| {
            let response = self.get(&format!("manifests/{version}"), ("Accept", MANIFEST_TYPES))?;
            manifest::read_document(response.into_body().into_reader())
                .map_err(|error| DownloadError::reading("the image's manifest", &error))
        })
    }

    fn get(&self, path: &str, extra: (&str, &str)) -> Result<Response, DownloadError> {
        let url = self.base.join(path).or_cannot("address the registry")?;
        let held = || self.authorization.lock().unwrap_or_else(PoisonError::into_inner);
        let sent = held().clone();
        let (mut response, redirected) = self.client.get(&url, sent.as_deref(), extra)?;
        // Only the registry itself may ask for the login, and not a host that it redirects to.
        if response.status() == 401
            && !redirected
            && let Some(fresh) = self.authorize(&response)?
        {
            *held() = Some(fresh.clone());
            response = self.client.get(&url, Some(&fresh), extra)?.0;
        }
        self.accepted(response, path)
    }

    /// Returns the `Authorization` header that answers the challenge in `refusal`, and fetches a token if that is
    /// needed.
    fn authorize(&self, refusal: &Response) -> Result<Option<String>, DownloadError> {
        let challenges =
            http_auth::parse_challenges(header(refusal, "WWW-Authenticate")).unwrap_or_default();
        let login = self.login.get();
        let basic = match login {
            Ok(Some(Login::Password(pair))) => Some(format!("Basic {}", STANDARD.encode(&**pair))),
            _ => None,
        };
        let Some(bearer) =
            challenges.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))
        else {
            return Ok(basic);
        };
        let parameter = |name: &str| {
            let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped()).unwrap_or_default()
        };
        let mut realm =
            Url::parse(&parameter("realm")).or_cannot("use the registry's token service")?;
        let service = parameter("service");
        let scope = format!("repository:{}:pull", self.remote.repository);
        let asked = [("service", &*service), ("scope", &scope)];
        // With no repository, the token only shows that the login is good.
        let asked = &asked[..if self.remote.repository.is_empty() { 1 } else { 2 }];
        let response = if let Ok(Some(Login::RefreshToken(token))) = login {
            let grant =
                [("grant_type", "refresh_token"), ("client_id", "brig"), ("refresh_token", token)];
            self.client.post(&realm, &[asked, &grant].concat())?
        } else {
            realm.query_pairs_mut().extend_pairs(asked);
            self.client.get(&realm, basic.as_deref(), ("Accept", "application/json"))?.0
        };
        let body =
            manifest::read_document(self.accepted(response, TOKEN)?.into_body().into_reader());
        let body = body.map_err(|error| DownloadError::reading("the registry's token", &error))?;
        let granted: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        Ok(granted["token"]
            .as_str()
            .or(granted["access_token"].as_str())
            .map(|token| format!("Bearer {token}")))
    }

    fn accepted(&self, response: Response, what: &str) -> Result<Response, DownloadError> {
        let Remote { registry, .. } = &self.remote;
        let remote = &self.remote;
        let log_in =
            format!("`docker login {registry}`, or any tool that writes Docker's config.json");
        // OAuth answers 400 for a refresh token that has expired.
        let is_expired =
            what == TOKEN && matches!(self.login.get(), Ok(Some(Login::RefreshToken(_))));
        Err(match response.status().as_u16() {
            200 | 206 => return Ok(response),
            code @ (400 | 401 | 403) if code != 400 || is_expired => match self.login.get() {
                Ok(Some(_)) => {
                    self.has_refused_login.store(true, Ordering::Relaxed);
                    Failure::general(format!("{registry} refused your login for {remote}"))
                        .action(format!("check the image's name, or log in again with {log_in}"))
                }
                Ok(None) => Failure::general(format!("{remote} does not exist, or needs a login"))
                    .action(format!("check its name, or log in with {log_in}")),
                Err(cause) => Failure::general(format!("{remote} needs a login, and {cause}"))
                    .action("mend Docker's config.json, or its credential helper"),
            }
            .into(),
            404 if what.starts_with("manifests/") => {
                Failure::general(format!("{registry} has no image {remote}"))
                    .action("check its name and tag")
                    .into()
            }
            416 => Failure::general(format!(
                "the image is corrupt: {registry} has only part of {what}"
            ))
            .action("the image must be pushed anew")
            .into(),
            429 => {
                let wait =
                    Duration::from_secs(header(&response, "Retry-After").parse().unwrap_or(0));
                let failure = Failure::general(format!("{registry} is limiting the rate of pulls"))
                    .action(format!(
                        "try again later, or raise the limit by logging in with {log_in}"
                    ));
                if wait > MAX_WAIT {
                    failure.into()
                } else {
                    DownloadError::Transient(failure, wait)
                }
            }
            code => {
                let failure = Failure::general(format!(
                    "{registry} answered {} when asked for {what}",
                    response.status()
                ));
                let failure = failure.action("try again later, or use `--image host`");
                if code >= 500 || code == 408 {
                    DownloadError::Transient(failure, Duration::ZERO)
                } else {
                    failure.into()
                }
            }
        })
    }
}

impl Origin for Registry {
    fn manifest(&self, digest: &Digest) -> Result<Vec<u8>> {
        self.manifest_of(&digest.to_string())
    }

    fn blob(&self, digest: &Digest, offset: u64) -> Result<(u64, Box<dyn Read>), DownloadError> {
        let range = format!("bytes={offset}-");
        let extra = if offset == 0 { ("Accept", "*/*") } else { ("Range", &*range) };
        let response = self.get(&format!("blobs/{digest}"), extra)?;
        let start = if response.status() == 206 { offset } else { 0 };
        Ok((start, Box::new(response.into_body().into_reader())))
    }
}
