//! Requests and their replies, on an intercepted connection.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use brig_egress::Host;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::header::{
    ACCEPT_ENCODING, CONNECTION, HOST, HeaderValue, SEC_WEBSOCKET_EXTENSIONS, UPGRADE,
};
use hyper::http::uri::Authority;
use hyper::server::conn as listening;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use crate::grants::Grants;
use crate::stream::{Body, Outcome, Stream};
use crate::{inject, reply, websocket};

pub enum Upstream {
    Http1(Mutex<http1::SendRequest<Incoming>>),
    Http2(http2::SendRequest<Incoming>),
    /// The server cannot be used. The guest is told why, in answer to its request.
    Unusable(String),
}

type Driver = JoinHandle<hyper::Result<()>>;

impl Upstream {
    pub async fn open(server: io::Result<impl Stream>, is_h2: bool) -> (Upstream, Option<Driver>) {
        let open = async || -> Outcome<(Upstream, Option<Driver>)> {
            let server = TokioIo::new(server?);
            Ok(if is_h2 {
                let (sender, driver) = http2::handshake(TokioExecutor::new(), server).await?;
                (Upstream::Http2(sender), Some(tokio::spawn(driver)))
            } else {
                let (sender, driver) = http1::handshake(server).await?;
                (Upstream::Http1(Mutex::new(sender)), Some(tokio::spawn(driver.with_upgrades())))
            })
        };
        open().await.unwrap_or_else(|error| {
            (
                Upstream::Unusable(format!(
                    "the server is not trusted, or did not answer: {error}"
                )),
                None,
            )
        })
    }

    async fn send(&self, request: Request<Incoming>) -> Outcome<Response<Incoming>> {
        Ok(match self {
            Upstream::Http1(sender) => {
                let mut sender = sender.lock().await;
                sender.ready().await?;
                sender.send_request(request).await?
            }
            Upstream::Http2(sender) => sender.clone().send_request(request).await?,
            Upstream::Unusable(why) => return Err(why.as_str().into()),
        })
    }
}

pub async fn serve(
    guest: impl Stream,
    is_h2: bool,
    host: Host,
    (upstream, driver): (Upstream, Option<Driver>),
    grants: Arc<Grants>,
) -> Outcome<()> {
    let shared = Arc::new((host, upstream, grants));
    let service = hyper::service::service_fn(move |request| {
        let shared = Arc::clone(&shared);
        async move {
            let (host, upstream, grants) = &*shared;
            Ok::<_, Infallible>(match check(&request, host) {
                Err((status, why)) => refusal(host, status, why),
                Ok(()) => pass(request, host, upstream, grants)
                    .await
                    .unwrap_or_else(|why| refusal(host, StatusCode::BAD_GATEWAY, &why.to_string())),
            })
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

fn check<B>(request: &Request<B>, host: &Host) -> Result<(), (StatusCode, &'static str)> {
    let headers = request
        .headers()
        .get_all(HOST)
        .iter()
        .map(|value| Authority::try_from(value.as_bytes()).ok());
    let named: Vec<_> = headers.chain(request.uri().authority().cloned().map(Some)).collect();
    let agrees = |named: &Option<Authority>| {
        named.as_ref().is_some_and(|named| {
            !named.as_str().contains('@') && Host::parse(named.host()).as_ref() == Some(host)
        })
    };
    let is_websocket =
        |protocol: &HeaderValue| protocol.as_bytes().eq_ignore_ascii_case(b"websocket");
    if named.is_empty() || !named.iter().all(agrees) {
        Err((
            StatusCode::MISDIRECTED_REQUEST,
            "the request's Host is not the connection's TLS name",
        ))
    } else if [Method::TRACE, Method::CONNECT].contains(request.method())
        || !request.headers().get_all(UPGRADE).iter().all(is_websocket)
    {
        Err((
            StatusCode::FORBIDDEN,
            "TRACE, CONNECT and upgrades other than WebSocket are not carried",
        ))
    } else {
        Ok(())
    }
}

async fn pass(
    mut request: Request<Incoming>,
    host: &Host,
    upstream: &Upstream,
    grants: &Arc<Grants>,
) -> Outcome<Response<Body>> {
    let granted = grants.placeholders_for(host);
    inject::apply(request.headers_mut(), host, &grants.all())?;
    // A reply is masked as plain bytes.
    request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    request.headers_mut().remove(SEC_WEBSOCKET_EXTENSIONS);
    let guest_side =
        request.headers().contains_key(UPGRADE).then(|| hyper::upgrade::on(&mut request));
    let mut response = upstream.send(request).await?;
    let patterns = grants.patterns();
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let guest_side = guest_side.ok_or("the server switched protocols unasked")?;
        let (server_side, patterns) = (hyper::upgrade::on(&mut response), Arc::clone(&patterns));
        let (grants, host) = (Arc::clone(grants), host.clone());
        tokio::spawn(async move {
            let (guest, server) =
                (TokioIo::new(guest_side.await?), TokioIo::new(server_side.await?));
            tokio::select! {
                ended = websocket::relay(guest, server, &patterns) => ended,
                // It stays logged in for as long as it is open.
                () = grants.revoked(&host, &granted) => Ok(()),
            }
        });
    }
    reply::masked(response, patterns)
}

fn refusal(host: &Host, status: StatusCode, why: &str) -> Response<Body> {
    crate::refusals::log(host, why);
    let mut response = Response::new(
        Full::from(format!("brig's secret proxy: {why}\n")).map_err(|never| match never {}).boxed(),
    );
    *response.status_mut() = status;
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}
