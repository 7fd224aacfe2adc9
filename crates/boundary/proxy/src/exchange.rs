//! Requests and their replies, on an intercepted connection.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use brig_egress::{Host, Origin, Question};
use brig_protocol::PLACEHOLDER_PREFIX;
use brig_protocol::account::{Account, Issued};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{
    ACCEPT_ENCODING, CONNECTION, HOST, HeaderValue, LOCATION, RANGE, SEC_WEBSOCKET_EXTENSIONS,
    UPGRADE,
};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::server::conn as listening;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};

use crate::accounts::{self, Accounts, is_login_of_registry};
use crate::git::{FollowUp, Verdict};
use crate::grants::{Grant, Grants};
use crate::login::{Call, Login};
use crate::refusals::{self, Challenge, Refusal};
use crate::stream::{Body, Outcome, Stream, whole};
use crate::target::RequestTarget;
use crate::upstream::{Driver, Upstream};
use crate::usage::Use;
use crate::{body, inject, reply, rules, websocket};

/// The size of the largest request that is read at Google's token endpoint.
const MAX_REFRESH: usize = 64 << 10;

/// What the requests of one connection share.
pub struct Exchange {
    pub origin: Origin,
    pub upstream: Upstream,
    pub grants: Arc<Grants>,
    pub login: Arc<Login>,
    pub accounts: Arc<Accounts>,
}

/// The credentials that one request asks for.
struct Carried {
    /// The grants, whose values are in the request already.
    grants: Vec<Grant>,
    accounts: Vec<Arc<Account>>,
}

/// Answers the guest's HTTP requests on one intercepted connection, until either side closes it.
pub async fn serve(
    guest: impl Stream,
    is_h2: bool,
    exchange: Exchange,
    driver: Option<Driver>,
) -> Outcome<()> {
    let exchange = Arc::new(exchange);
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        let exchange = Arc::clone(&exchange);
        let (head, body) = request.into_parts();
        async move {
            let answer = exchange.answer(head, body.map_err(io::Error::other).boxed()).await;
            Ok::<_, Infallible>(
                answer.unwrap_or_else(|refusal| refusal.answer(&exchange.origin.host)),
            )
        }
    });
    // The guest must see the connection close when the server's does, or it would use it again.
    let server_left = async {
        match driver {
            Some(driver) => drop(driver.await),
            None => std::future::pending().await,
        }
    };
    macro_rules! run {
        ($connection:expr) => {{
            let mut connection = std::pin::pin!($connection);
            tokio::select! {
                biased;
                ended = &mut connection => return Ok(ended?),
                () = server_left => connection.as_mut().graceful_shutdown(),
            }
            Ok(connection.await?)
        }};
    }
    match is_h2 {
        true => run!(
            listening::http2::Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(guest), service)
        ),
        false => run!(
            listening::http1::Builder::new()
                .serve_connection(TokioIo::new(guest), service)
                .with_upgrades()
        ),
    }
}

fn check(head: &Parts, host: &Host) -> Result<(), Refusal> {
    let headers =
        head.headers.get_all(HOST).iter().map(|value| Authority::try_from(value.as_bytes()).ok());
    let named: Vec<_> = headers.chain(head.uri.authority().cloned().map(Some)).collect();
    let agrees = |named: &Option<Authority>| {
        named.as_ref().is_some_and(|named| {
            !named.as_str().contains('@')
                && Host::parse_or_address(named.host()).as_ref() == Some(host)
        })
    };
    let is_websocket =
        |protocol: &HeaderValue| protocol.as_bytes().eq_ignore_ascii_case(b"websocket");
    if named.is_empty() || !named.iter().all(agrees) {
        let why = "the request's Host is not the connection's TLS name".into();
        Err(Refusal { status: StatusCode::MISDIRECTED_REQUEST, why })
    } else if [Method::TRACE, Method::CONNECT].contains(&head.method)
        || !head.headers.get_all(UPGRADE).iter().all(is_websocket)
    {
        Err(Refusal::forbidden("TRACE, CONNECT and upgrades other than WebSocket are not carried"))
    } else {
        Ok(())
    }
}

/// Has the client make its request again on a new connection, since the proxy can neither dial nor send a body twice.
fn again(head: &Parts) -> Outcome<Response<Body>> {
    let place = head.uri.path_and_query().map_or("/", |own| own.as_str());
    let redirect = Response::builder().status(StatusCode::TEMPORARY_REDIRECT);
    Ok(redirect.header(LOCATION, place).header(CONNECTION, "close").body(Body::default())?)
}

impl Exchange {
    async fn answer(
        self: &Arc<Self>,
        mut head: Parts,
        mut body: Body,
    ) -> Result<Response<Body>, Refusal> {
        check(&head, &self.origin.host)?;
        // Compression is turned off, since credentials are masked in the plain bytes of a reply.
        let accepted = head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        head.headers.remove(SEC_WEBSOCKET_EXTENSIONS);
        if let Some(endpoint) = self
            .login
            .endpoint_at(&self.origin.host)
            .filter(|own| self.origin.is_tls && own.is_called_by(&head))
        {
            let exchange = Arc::clone(self);
            // The call runs as a task of its own, so that it goes on if the guest hangs up.
            let call = tokio::spawn(async move {
                let Exchange { origin: Origin { host, .. }, upstream, grants, login, .. } =
                    &*exchange;
                Call { login, endpoint, host, upstream, grants }.answer(head, body).await
            });
            return call.await.unwrap_or_else(|error| {
                Err(Refusal { status: StatusCode::BAD_GATEWAY, why: error.to_string() })
            });
        }
        if self.accounts.is_refresh(&self.origin, &head) {
            let form = body::read(body, MAX_REFRESH).await?;
            match self.accounts.answer_refresh(&self.origin, &form) {
                Some(reply) => return Ok(reply),
                None => body = whole(form),
            }
        }
        let grants = match self.granted_host() {
            Some(host) => inject::apply(&mut head.headers, &host, &self.grants.all())?,
            None => Vec::new(),
        };
        let carried = Carried { grants, accounts: self.accounts.asked_for(&self.origin, &head) };
        // A registry's lists of versions are ten times as large without compression, so the proxy undoes that itself.
        if carried.accounts.iter().any(|account| is_login_of_registry(account))
            && head.method == Method::GET
            && !head.headers.contains_key(RANGE)
            && accepted.is_some_and(|list| list.to_str().is_ok_and(|list| list.contains("gzip")))
        {
            head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let of_grants = carried.grants.iter().map(|grant| &grant.placeholder);
        let placeholders =
            of_grants.chain(carried.accounts.iter().map(|account| &account.placeholder));
        let mut uses =
            Vec::from_iter(placeholders.map(|own| Use::new(own, &self.origin.host, &head)));
        let answer = self.carry(&carried, head, body, &mut uses).await;
        let status = answer.as_ref().map_or_else(|refusal| refusal.status, Response::status);
        for Use(request) in &mut uses {
            // A request that went out and got no reply has no status.
            request.status = Some(status.as_u16()).filter(|_| answer.is_ok() || request.is_refused);
        }
        answer
    }

    /// The host whose grants hold on this connection. Over plain HTTP there is none, but at the user's own gateway.
    fn granted_host(&self) -> Option<Host> {
        self.accounts
            .behind(&self.origin)
            .or_else(|| self.origin.is_tls.then(|| self.origin.host.clone()))
    }

    /// Judges a request that asks for the `carried` credentials, and sends it on. Each of `uses` counts as refused until
    /// its credential goes out.
    async fn carry(
        &self,
        carried: &Carried,
        mut head: Parts,
        body: Body,
        uses: &mut [Use],
    ) -> Result<Response<Body>, Refusal> {
        uses.iter_mut().for_each(|used| used.0.is_refused = true);
        let (verdict, mut body) = self.judge(carried, &mut head, body).await?;
        let Verdict { questions, is_read, follow_up } = verdict;
        let permissions = &self.grants.permissions;
        if is_read && !permissions.allows_all(&questions) {
            return self.read_without_token(&carried.grants, head, body, &questions).await;
        }
        let scope = self.grants.git_scope.as_ref();
        let push = match (&follow_up, scope) {
            (FollowUp::Push(push), Some(scope)) => Some((push, scope)),
            _ => None,
        };
        let allowed = match push.and_then(|(push, scope)| push.refusal(scope)) {
            Some(why) => Err(format!("brig's --git-scope: {why}")),
            None if questions.is_empty() => Ok(()),
            None => {
                permissions.ask(&questions).await;
                match permissions.allows_all(&questions) && self.upstream.has_closed() {
                    false => permissions.take(&questions),
                    // git follows no redirect of a push.
                    true if push.is_some() => {
                        Err("the user has allowed it, but the server hung up meanwhile: push again"
                            .into())
                    }
                    true => return Ok(again(&head)?),
                }
            }
        };
        if let (Err(why), Some((push, scope))) = (&allowed, push) {
            refusals::log(&self.origin.host, why);
            return Ok(push.reject(scope, why, body).await);
        }
        allowed.map_err(Refusal::forbidden)?;
        let mut sent = Vec::new();
        for account in &carried.accounts {
            let issued;
            (body, issued) = self.accounts.apply(account, &self.origin, &mut head, body).await?;
            sent.push(issued);
        }
        uses.iter_mut().for_each(|used| used.0.is_refused = false);
        let response = self.pass(Request::from_parts(head, body), &sent).await?;
        if !carried.grants.is_empty()
            || carried.accounts.iter().any(|account| !is_login_of_registry(account))
        {
            Challenge::check(&response)
                .map_err(|challenge| Refusal::forbidden(challenge.to_string()))?;
        }
        if response.status() == StatusCode::UNAUTHORIZED {
            carried.grants.iter().for_each(|grant| self.login.note_rejected(grant));
        }
        // AWS answers 403 to a key that has expired.
        if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&response.status()) {
            carried.accounts.iter().for_each(|account| self.accounts.note_rejected(account));
        }
        match scope {
            Some(scope) => Ok(scope.follow_up(follow_up, &self.origin.host, response).await?),
            None => Ok(response),
        }
    }

    /// Checks a request against the limits of each credential that it carries. Returns its body too, which may have been
    /// read.
    async fn judge(
        &self,
        Carried { grants: carried, accounts }: &Carried,
        head: &mut Parts,
        body: Body,
    ) -> Result<(Verdict, Body), Refusal> {
        let permissions = &self.grants.permissions;
        if let Some(host) =
            self.granted_host().filter(|_| !carried.is_empty() || !accounts.is_empty())
        {
            permissions.check_connectors(&host, head)?;
        }
        accounts
            .iter()
            .try_for_each(|account| accounts::check(account, head))
            .map_err(Refusal::forbidden)?;
        let mut is_limited = false;
        for grant in carried.iter().filter(|grant| !grant.allow.is_empty()) {
            let name = grant.placeholder.trim_start_matches(PLACEHOLDER_PREFIX);
            rules::check(name, &grant.allow, &RequestTarget::of(head))
                .map_err(Refusal::forbidden)?;
            is_limited = true;
        }
        let body = if is_limited { body::without_override(head, body).await? } else { body };
        match &self.grants.git_scope {
            Some(scope) if carried.iter().any(|grant| grant.placeholder == scope.placeholder) => {
                scope.judge(&self.origin.host, head, body).await
            }
            Some(scope)
                if carried.is_empty()
                    && accounts.is_empty()
                    && permissions.asks()
                    && self.grants.scope_at(&self.origin.host).is_some() =>
            {
                Ok((scope.judge_without_token(&self.origin.host, head)?, body))
            }
            _ => Ok((Verdict::default(), body)),
        }
    }

    /// Sends a read outside `--git-scope` with no credential. The user is asked only if the server demands one.
    async fn read_without_token(
        &self,
        carried: &[Grant],
        mut head: Parts,
        body: Body,
        questions: &[Question],
    ) -> Result<Response<Body>, Refusal> {
        carried.iter().for_each(|grant| _ = head.headers.remove(&grant.header));
        let again = again(&head)?;
        let response = self.pass(Request::from_parts(head, body), &[]).await?;
        let permissions = &self.grants.permissions;
        match (response.status(), permissions.check(questions)) {
            (StatusCode::UNAUTHORIZED, _) => {
                permissions.ask(questions).await;
                permissions.check(questions).map(|()| again).map_err(Refusal::forbidden)
            }
            // An API hides a private repository behind a 404. Most are for what does not exist, so nobody is asked.
            (status @ StatusCode::NOT_FOUND, Err(refused)) => Err(Refusal {
                status,
                why: format!("not found without the token, so it may be private. {refused}"),
            }),
            _ => Ok(response),
        }
    }

    /// Sends a request on, and masks its reply. `sent` has the values of the accounts in it.
    async fn pass(&self, mut request: Request<Body>, sent: &[Issued]) -> Outcome<Response<Body>> {
        let granted = self.grants.placeholders_for(&self.origin.host);
        let guest_side =
            request.headers().contains_key(UPGRADE).then(|| hyper::upgrade::on(&mut request));
        let mut response = self.upstream.send(request).await?;
        let patterns = self.grants.patterns(&self.accounts.masks(&self.origin, sent));
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let guest_side = guest_side.ok_or("the server switched protocols unasked")?;
            let server_side = hyper::upgrade::on(&mut response);
            let patterns = Arc::clone(&patterns);
            let grants = Arc::clone(&self.grants);
            let host = self.origin.host.clone();
            tokio::spawn(async move {
                let guest = TokioIo::new(guest_side.await?);
                let server = TokioIo::new(server_side.await?);
                tokio::select! {
                    ended = websocket::relay(guest, server, &patterns) => ended,
                    // A WebSocket stays logged in for as long as it is open, so a revoked grant must close it.
                    () = grants.revoked(&host, &granted) => Ok(()),
                }
            });
        }
        reply::masked(response, patterns)
    }
}
