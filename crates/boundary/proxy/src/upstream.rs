//! The connection to a server.

use std::io;

use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use crate::stream::{Body, Outcome, Stream};

/// The HTTP connection to the real server, over which the guest's requests are sent on.
pub enum Upstream {
    Http1(Mutex<http1::SendRequest<Body>>),
    Http2(http2::SendRequest<Body>),
    /// The server cannot be used. The guest is told why, in answer to its request.
    Unusable(String),
}

/// The task that runs the connection to a server. It ends when that connection closes.
pub type Driver = JoinHandle<hyper::Result<()>>;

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

    /// Whether the server has closed a connection that worked.
    pub fn has_closed(&self) -> bool {
        match self {
            Upstream::Http1(sender) => sender.try_lock().is_ok_and(|sender| sender.is_closed()),
            Upstream::Http2(sender) => sender.is_closed(),
            Upstream::Unusable(_) => false,
        }
    }

    pub async fn send(&self, request: Request<Body>) -> Outcome<Response<Incoming>> {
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
