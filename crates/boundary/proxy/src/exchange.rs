//! Requests and their replies, on an intercepted connection.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use brig_egress::Host;
use brig_protocol::PLACEHOLDER_PREFIX;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{ACCEPT_ENCODING, HOST, HeaderValue, SEC_WEBSOCKET_EXTENSIONS, UPGRADE};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::server::conn as listening;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};

use crate::git::Verdict;
use crate::git::push::Push;
use crate::grants::{Grant, Grants};
use crate::login::{Call, Login};
use crate::refusals::{self, Refusal};
use crate::stream::{Body, Outcome, Stream};
use crate::target::RequestTarget;
use crate::upstream::{Driver, Upstream};
use crate::usage::Use;
use crate::{body, inject, reply, rules, websocket};

/// What the requests of one connection share.
struct Exchange {
    host: Host,
    upstream: Upstream,
    grants: Arc<Grants>,
    login: Arc<Login>,
}

/// Answers the guest's HTTP requests on one intercepted connection, until either side closes it.
pub async fn serve(
    guest: impl Stream,
    is_h2: bool,
    host: Host,
    (upstream, driver): (Upstream, Option<Driver>),
    grants: Arc<Grants>,
    login: Arc<Login>,
) -> Outcome<()> {
    let exchange = Arc::new(Exchange { host, upstream, grants, login });
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        let exchange = Arc::clone(&exchange);
        let (head, body) = request.into_parts();
        async move {
            let answer = exchange.answer(head, body.map_err(io::Error::other).boxed()).await;
            Ok::<_, Infallible>(answer.unwrap_or_else(|refusal| refusal.answer(&exchange.host)))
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
            !named.as_str().contains('@') && Host::parse(named.host()).as_ref() == Some(host)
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

impl Exchange {
    async fn answer(
        self: &Arc<Self>,
        mut head: Parts,
        body: Body,
    ) -> Result<Response<Body>, Refusal> {
        check(&head, &self.host)?;
        // Compression is turned off, since credentials are masked in the plain bytes of a reply.
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        head.headers.remove(SEC_WEBSOCKET_EXTENSIONS);
        if let Some(endpoint) =
            self.login.endpoint_at(&self.host).filter(|own| own.is_called_by(&head))
        {
            let exchange = Arc::clone(self);
            // The call runs as a task of its own, so that it goes on if the guest hangs up.
            let call = tokio::spawn(async move {
                let Exchange { host, upstream, grants, login } = &*exchange;
                Call { login, endpoint, host, upstream, grants }.answer(head, body).await
            });
            return call.await.unwrap_or_else(|error| {
                Err(Refusal { status: StatusCode::BAD_GATEWAY, why: error.to_string() })
            });
        }
        let carried = inject::apply(&mut head.headers, &self.host, &self.grants.all())?;
        let mut uses = Vec::from_iter(
            carried.iter().map(|grant| Use::new(&grant.placeholder, &self.host, &head)),
        );
        let mut note = |status: StatusCode, is_refused: bool| {
            for Use(request) in &mut uses {
                (request.status, request.is_refused) = (Some(status.as_u16()), is_refused);
            }
        };
        let judged = self.judge(&carried, &head, body).await;
        let (push, body) = judged.inspect_err(|refusal| note(refusal.status, true))?;
        let push = push.zip(self.grants.git_scope.as_ref());
        if let Some((push, scope)) = &push
            && let Some(why) = push.refusal(scope)
        {
            note(StatusCode::FORBIDDEN, true);
            refusals::log(&self.host, &format!("--git-scope: {why}"));
            return Ok(push.reject(scope, body).await);
        }
        let response = self.pass(Request::from_parts(head, body)).await?;
        note(response.status(), false);
        if response.status() == StatusCode::UNAUTHORIZED {
            carried.iter().for_each(|grant| self.login.note_rejected(grant));
        }
        match push {
            Some((push, scope)) => Ok(push.settle(scope, response).await?),
            None => Ok(response),
        }
    }

    /// Checks a request against the limits of each credential that it carries. Returns its body, and its ref updates if
    /// it is a push.
    async fn judge(
        &self,
        carried: &[Grant],
        head: &Parts,
        body: Body,
    ) -> Result<(Option<Push>, Body), Refusal> {
        let target = RequestTarget::of(head);
        let mut verdict = None;
        for grant in carried.iter().filter(|grant| !grant.allow.is_empty()) {
            let name = grant.placeholder.trim_start_matches(PLACEHOLDER_PREFIX);
            rules::check(name, &grant.allow, &target).map_err(Refusal::forbidden)?;
            verdict = Some(Verdict::Pass);
        }
        if let Some(scope) = &self.grants.git_scope
            && carried.iter().any(|grant| grant.placeholder == scope.placeholder)
        {
            verdict = Some(scope.judge(&self.host, &target).map_err(Refusal::forbidden)?);
        }
        match verdict {
            None => Ok((None, body)),
            Some(Verdict::Pass) => Ok((None, body::without_override(head, body).await?)),
            Some(Verdict::Push(repository)) => {
                let body = body::without_override(head, body).await?;
                Push::read(repository, head, body).await.map(|(push, body)| (Some(push), body))
            }
        }
    }

    async fn pass(&self, mut request: Request<Body>) -> Outcome<Response<Body>> {
        let granted = self.grants.placeholders_for(&self.host);
        let guest_side =
            request.headers().contains_key(UPGRADE).then(|| hyper::upgrade::on(&mut request));
        let mut response = self.upstream.send(request).await?;
        let patterns = self.grants.patterns();
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let guest_side = guest_side.ok_or("the server switched protocols unasked")?;
            let server_side = hyper::upgrade::on(&mut response);
            let patterns = Arc::clone(&patterns);
            let grants = Arc::clone(&self.grants);
            let host = self.host.clone();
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
