//! The types that carry bytes through the proxy.

use std::error::Error;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use brig_protocol::{MAX_HOST_FRAME, read_frame, write_frame};
use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};

pub type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

pub type Body = BoxBody<Bytes, io::Error>;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

/// Makes a body from bytes that are all in memory.
pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed()
}

pub fn json_response(status: StatusCode, body: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(whole(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// Sends the supervisor a message, and waits for its answer.
pub async fn exchange_frames<T: DeserializeOwned + Send + 'static>(
    line: &Arc<UnixStream>,
    message: impl Serialize + Send + 'static,
) -> io::Result<T> {
    let line = Arc::clone(line);
    let exchange =
        move || write_frame(&*line, &message).and_then(|()| read_frame(&*line, MAX_HOST_FRAME));
    tokio::task::spawn_blocking(exchange).await?
}
