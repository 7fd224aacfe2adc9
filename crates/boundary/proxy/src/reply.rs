//! A server's reply, decoded and masked as it streams.

use std::io::{self, Write};
use std::sync::Arc;

use brig_base::mask::{Masker, Patterns};
use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http_body_util::BodyExt;
use http_body_util::channel::{Channel, Sender};
use hyper::body::{Body as _, Incoming};
use hyper::header::{
    CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, HeaderValue, SEC_WEBSOCKET_EXTENSIONS,
    TRANSFER_ENCODING,
};
use hyper::{HeaderMap, Response, Version};

use crate::stream::{Body, Outcome};

/// How much compressed input is decoded at a time, which bounds what it can swell to.
const PIECE: usize = 512;

enum Decoder {
    Plain,
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Deflate(Box<ZlibDecoder<Vec<u8>>>),
    Zstd(zstd::stream::write::Decoder<'static, Vec<u8>>),
}

impl Decoder {
    fn decode(&mut self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let feed =
            |decoder: &mut dyn Write| decoder.write_all(bytes).and_then(|()| decoder.flush());
        Ok(std::mem::take(match self {
            Decoder::Plain => return Ok(bytes.to_vec()),
            Decoder::Gzip(decoder) => feed(decoder).map(|()| decoder.get_mut())?,
            Decoder::Deflate(decoder) => feed(decoder).map(|()| decoder.get_mut())?,
            Decoder::Zstd(decoder) => feed(decoder).map(|()| decoder.get_mut())?,
        }))
    }
}

/// Rebuilds a response with its body decoded and the credentials masked. Nothing but the status passes unmasked.
pub fn masked(response: Response<Incoming>, patterns: Arc<Patterns>) -> Outcome<Response<Body>> {
    let (mut head, body) = response.into_parts();
    let listed = |name| {
        head.headers
            .get_all(name)
            .iter()
            .map(|value| value.as_bytes().to_ascii_lowercase())
            .collect::<Vec<_>>()
            .join(&b',')
    };
    let is_framed_plainly = matches!(&listed(TRANSFER_ENCODING)[..], b"" | b"chunked")
        && listed(SEC_WEBSOCKET_EXTENSIONS).is_empty();
    let decoder = match (is_framed_plainly, &listed(CONTENT_ENCODING)[..]) {
        (true, b"" | b"identity") => Decoder::Plain,
        (true, b"gzip" | b"x-gzip") => Decoder::Gzip(MultiGzDecoder::new(Vec::new()).into()),
        (true, b"deflate") => Decoder::Deflate(ZlibDecoder::new(Vec::new()).into()),
        (true, b"zstd") => Decoder::Zstd(zstd::stream::write::Decoder::new(Vec::new())?),
        _ => return Err("the reply has an encoding that cannot be checked for credentials".into()),
    };
    if !matches!(decoder, Decoder::Plain) {
        head.headers.remove(CONTENT_ENCODING);
        head.headers.remove(CONTENT_LENGTH);
    }
    // An HTTP/1.0 server hangs up after each reply, which the guest would learn too late for its next request.
    if head.version == Version::HTTP_10 {
        head.headers.entry(CONNECTION).or_insert(HeaderValue::from_static("close"));
    }
    let headers = masked_headers(head.headers, &patterns)?;
    let mut response = Response::new(match body.is_end_stream() {
        true => Body::default(),
        false => {
            let (mut to, passed) = Channel::new(1);
            tokio::spawn(async move {
                if let Err(error) = stream(body, decoder, patterns, &mut to).await {
                    to.abort(io::Error::other(error));
                }
            });
            passed.boxed()
        }
    });
    (*response.status_mut(), *response.headers_mut()) = (head.status, headers);
    Ok(response)
}

/// Decodes a response and masks nothing, for the proxy itself to read.
pub fn decoded(response: Response<Incoming>) -> Outcome<Response<Body>> {
    masked(response, Arc::new(Patterns::of([].into_iter())))
}

fn masked_headers(mut headers: HeaderMap, patterns: &Patterns) -> Outcome<HeaderMap> {
    for value in headers.values_mut() {
        let mut bytes = value.as_bytes().to_vec();
        patterns.mask(&mut bytes);
        *value = HeaderValue::from_bytes(&bytes)?;
    }
    Ok(headers)
}

async fn stream(
    mut body: Incoming,
    mut decoder: Decoder,
    patterns: Arc<Patterns>,
    to: &mut Sender<Bytes, io::Error>,
) -> Outcome<()> {
    let mut masker = Masker::new(Arc::clone(&patterns));
    let mut trailers = None;
    let size = if matches!(decoder, Decoder::Plain) { usize::MAX } else { PIECE };
    let mut send = async |bytes: Vec<u8>| {
        if bytes.is_empty() { Ok(()) } else { to.send_data(bytes.into()).await }
    };
    while let Some(frame) = body.frame().await {
        match frame?.into_data() {
            Ok(data) => {
                for piece in data.chunks(size) {
                    send(masker.feed(&decoder.decode(piece)?)).await?;
                }
            }
            Err(other) => trailers = other.into_trailers().ok(),
        }
    }
    send(masker.finish()).await?;
    if let Some(trailers) = trailers {
        to.send_trailers(masked_headers(trailers, &patterns)?).await?;
    }
    Ok(())
}
