//! A login's token endpoint. The agent's own client makes each request, with placeholders; the real
//! tokens are put in on the way out, and taken out of the reply.

pub(crate) mod tokens;

use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use brig_base::sync::locked;
use brig_egress::Host;
use brig_protocol::Sensitive;
use brig_protocol::login::{FromStore, ToStore, Tokens};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::header::{
    ACCEPT, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, HeaderValue, TRANSFER_ENCODING,
};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::tokens::{TokenRequest, refresh_placeholder};
use crate::grants::{Grant, Grants};
use crate::refusals::{self, Challenge, Refusal};
use crate::stream::{Body, Outcome, exchange_frames, json_response, whole};
use crate::target::RequestTarget;
use crate::upstream::Upstream;
use crate::usage::Use;
use crate::{body, reply};

const MAX_BODY: usize = 64 << 10;
/// The size of the largest refresh request. It is small, so that no reply which repeats it is too large to store.
const MAX_REFRESH: usize = 4 << 10;
/// How long a reply is awaited. It is long after the agent has given up, since a missed reply loses the login.
const TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// The OAuth token endpoint of a login, at which the proxy swaps placeholders and real tokens.
#[derive(Clone, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: String,
    pub path: String,
    /// The grant of the access token. Its value is empty while a new login is awaited.
    pub grant: Grant,
    /// Whether the proxy keeps a new login for `brig login` to collect. If so, the store is never asked.
    pub captures: bool,
}

/// The proxy's state for the sandbox's login.
pub struct Login {
    endpoint: Mutex<Option<Endpoint>>,
    captured: Mutex<Option<Tokens>>,
    rejected: Mutex<Option<Sensitive>>,
    /// The connection to the secret store. It is locked for the whole of a refresh.
    store: tokio::sync::Mutex<Arc<UnixStream>>,
}

/// One request to the token endpoint, with all that is needed to answer it.
pub struct Call<'a> {
    pub login: &'a Login,
    pub endpoint: Endpoint,
    pub host: &'a Host,
    pub upstream: &'a Upstream,
    pub grants: &'a Grants,
}

impl Login {
    pub fn new(store: UnixStream) -> Login {
        let (endpoint, captured, rejected) = Default::default();
        Login { endpoint, captured, rejected, store: Arc::new(store).into() }
    }

    /// Sets the token endpoint and grants its access token. `None` revokes the login.
    pub fn set(&self, endpoint: Option<Endpoint>, grants: &Grants) {
        let old = std::mem::replace(&mut *locked(&self.endpoint), endpoint.clone());
        let is_same = |old: &Grant| {
            endpoint.as_ref().is_some_and(|new| new.grant.placeholder == old.placeholder)
        };
        if let Some(old) = old.map(|old| old.grant).filter(|old| !is_same(old)) {
            grants.add(Grant { hosts: Vec::new(), ..old });
        }
        endpoint.into_iter().for_each(|endpoint| grants.add(endpoint.grant));
    }

    /// Returns the tokens of the new login that was captured for `brig login`, if there is one.
    pub fn captured(&self) -> Option<Tokens> {
        locked(&self.captured).clone()
    }

    pub fn endpoint_at(&self, host: &Host) -> Option<Endpoint> {
        locked(&self.endpoint).clone().filter(|endpoint| endpoint.host == host.as_str())
    }

    /// Notes a value to which a server answered 401, so that the next refresh is a real one.
    pub fn note_rejected(&self, grant: &Grant) {
        if locked(&self.endpoint)
            .as_ref()
            .is_some_and(|own| own.grant.placeholder == grant.placeholder)
        {
            *locked(&self.rejected) = Some(grant.value.clone());
        }
    }
}

impl Endpoint {
    pub fn is_called_by(&self, head: &Parts) -> bool {
        head.method == Method::POST && head.uri.path() == self.path
    }
}

impl Call<'_> {
    /// Answers the request. It must run to its end whatever the guest does, since a dropped reply loses the login.
    pub async fn answer(&self, head: Parts, body: Body) -> Result<Response<Body>, Refusal> {
        let bytes = body::read(body, MAX_BODY).await?;
        let request = TokenRequest::parse(&bytes);
        let placeholder = &self.endpoint.grant.placeholder;
        let is_refresh = request.get("grant_type") == Some("refresh_token")
            && request.get("refresh_token") == Some(&refresh_placeholder(placeholder));
        if is_refresh {
            let mut used = Use::new(placeholder, self.host, &head);
            used.0.is_refused = true;
            RequestTarget::of(&head).map_err(Refusal::forbidden)?;
            if head.uri.query().is_some() || bytes.len() > MAX_REFRESH {
                return Err(Refusal::forbidden("a refresh takes no query, and up to 4 KiB"));
            } else if matches!(self.upstream, Upstream::Http2(_)) {
                return Err(Refusal::forbidden("a refresh needs a new connection"));
            }
            let response = self.refresh(head, request).await?;
            (used.0.status, used.0.is_refused) = (Some(response.status().as_u16()), false);
            Ok(response)
        } else if self.endpoint.captures {
            Ok(self.capture(head, request).await?)
        } else {
            // A login that the guest makes here stays its own. Storing it would plant an account in the other
            // sandboxes.
            let response = self.upstream.send(Request::from_parts(head, whole(bytes))).await?;
            Ok(reply::masked(response, self.grants.patterns(&[]))?)
        }
    }

    async fn capture(&self, head: Parts, request: TokenRequest) -> Outcome<Response<Body>> {
        let (status, reply) = self.send(head, &request).await?;
        let Some(tokens) = self.take(status, &reply, request.get("client_id")) else {
            return Ok(json_response(status, self.masked(reply.into())));
        };
        // Codex goes on to ask for an API key, which has no refresh token and must not take the login's place.
        if tokens.refresh.is_some() {
            *locked(&self.login.captured) = Some(tokens.clone());
        } else if self.login.captured().is_some() {
            return Ok(self.failure(true, "only the login itself is kept"));
        }
        Ok(self.grant(tokens.access, tokens.reply))
    }

    async fn refresh(&self, head: Parts, mut request: TokenRequest) -> Outcome<Response<Body>> {
        if self.endpoint.captures {
            let tokens = self.login.captured().ok_or("there is no login yet")?;
            return Ok(self.grant(tokens.access, tokens.reply));
        }
        let store = self.login.store.lock().await;
        let rejected = locked(&self.login.rejected).clone();
        let mut answer = exchange_frames(&store, ToStore::Refresh { rejected }).await?;
        if let FromStore::Spend { refresh, client_id } = &answer {
            self.grants.mask(refresh);
            request.set("refresh_token", &String::from_utf8_lossy(&refresh.0));
            client_id.iter().for_each(|own| request.set("client_id", own));
            let sent = self.send(head, &request).await;
            let is_challenged = sent.as_ref().is_err_and(|error| error.is::<Challenge>());
            let spent = match sent {
                Ok((status, reply)) if status.is_client_error() && tokens::is_refusal(&reply) => {
                    ToStore::Refused
                }
                Ok((status, _)) if !status.is_success() => ToStore::Unspent,
                Ok((status, reply)) => {
                    self.take(status, &reply, None).map_or(ToStore::Unanswered, ToStore::Granted)
                }
                Err(_) if is_challenged || matches!(self.upstream, Upstream::Unusable(_)) => {
                    ToStore::Unspent
                }
                Err(_) => ToStore::Unanswered,
            };
            answer = exchange_frames(&store, spent).await?;
            if is_challenged {
                return Ok(self.failure(false, &Challenge.to_string()));
            }
        }
        // The service's own error text never goes to the guest, since it could repeat the token.
        Ok(match answer {
            FromStore::Fresh { access, reply } => self.grant(access, reply),
            FromStore::Failed { is_final, cause } => self.failure(is_final, &cause),
            FromStore::Spend { .. } => return Err("the store broke the protocol".into()),
        })
    }

    async fn send(&self, mut head: Parts, request: &TokenRequest) -> Outcome<(StatusCode, Bytes)> {
        let (kind, body) = request.encode();
        [CONTENT_ENCODING, TRANSFER_ENCODING, EXPECT]
            .iter()
            .for_each(|name| _ = head.headers.remove(name));
        head.headers.insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        head.headers.insert(CONTENT_LENGTH, body.len().into());
        // JSON is asked for, since a reply in another form could not be read and its token would be lost.
        head.headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        let exchange = async {
            let response = self.upstream.send(Request::from_parts(head, whole(body))).await?;
            Challenge::check(&response)?;
            let (head, body) = reply::decoded(response)?.into_parts();
            Ok((head.status, Limited::new(body, MAX_BODY).collect().await?.to_bytes()))
        };
        tokio::time::timeout(TIMEOUT, exchange).await?
    }

    fn take(&self, status: StatusCode, reply: &[u8], client_id: Option<&str>) -> Option<Tokens> {
        let placeholder = &self.endpoint.grant.placeholder;
        let mut tokens =
            tokens::take(reply, placeholder, client_id).filter(|_| status.is_success())?;
        tokens.refresh.iter().for_each(|token| self.grants.mask(token));
        // The reply is masked before it is stored, since it may repeat the token that was spent, and other sandboxes
        // get it too.
        tokens.reply = String::from_utf8(self.masked(tokens.reply.into())).ok()?;
        Some(tokens)
    }

    fn masked(&self, mut reply: Vec<u8>) -> Vec<u8> {
        self.grants.patterns(&[]).mask(&mut reply);
        reply
    }

    /// Puts the access token in use, unless the login has been revoked meanwhile.
    fn grant(&self, access: Sensitive, reply: String) -> Response<Body> {
        if let Some(endpoint) = &mut *locked(&self.login.endpoint)
            && endpoint.grant.placeholder == self.endpoint.grant.placeholder
        {
            endpoint.grant.value = access;
            self.grants.add(endpoint.grant.clone());
        }
        json_response(StatusCode::OK, self.masked(reply.into()))
    }

    /// Builds an OAuth error. An agent forgets its login after `invalid_grant`, so a temporary fault gets another code.
    fn failure(&self, is_final: bool, cause: &str) -> Response<Body> {
        refusals::log(self.host, cause);
        let (status, error) = match is_final {
            true => (StatusCode::BAD_REQUEST, "invalid_grant"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "temporarily_unavailable"),
        };
        json_response(status, json!({"error": error, "error_description": cause}).to_string())
    }
}
