//! HTTP/1 requests. Framing that two parsers could read differently counts as unreadable.

use std::net::IpAddr;

use brig_egress::Host;
use httparse::{EMPTY_HEADER, Request, Status};

use super::{Claim, State, Step};

const MAX_HEADERS: usize = 256;

/// How requests are readdressed for a proxy that does not tunnel to port 80.
pub struct Relayed {
    /// The `host:port` of the destination.
    pub authority: String,
    /// The `Proxy-Authorization` header line, or an empty string.
    pub login: String,
}

/// Parses the head of a request, and finds the names that it gives and how its body is framed.
pub(super) fn request(bytes: &[u8], relayed: Option<&Relayed>) -> Step {
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut request = Request::new(&mut headers);
    match request.parse(bytes) {
        Ok(Status::Partial) => Step::More,
        Ok(Status::Complete(size)) => judged(&request, size, relayed).unwrap_or(Step::Unreadable),
        Err(_) => Step::Unreadable,
    }
}

fn judged(request: &Request<'_, '_>, size: usize, relayed: Option<&Relayed>) -> Option<Step> {
    let values = |name: &str| -> Option<Vec<&str>> {
        let named = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
        named.map(|header| str::from_utf8(header.value).ok()).collect()
    };
    let method = request.method?;
    let target = request.path?;
    let version = request.version?;
    let next = match (&values("content-length")?[..], &values("transfer-encoding")?[..]) {
        ([], []) if method == "CONNECT" || !values("upgrade")?.is_empty() => State::Upgraded,
        ([], []) => State::Request,
        ([length], []) if length.bytes().all(|byte| byte.is_ascii_digit()) => {
            match length.parse().ok()? {
                0 => State::Request,
                length => State::Body(length),
            }
        }
        ([], [coding]) if version == 1 && coding.eq_ignore_ascii_case("chunked") => {
            State::ChunkSize
        }
        _ => return None,
    };
    let mut named = values("host")?;
    let is_path = target.starts_with('/') || target == "*";
    if !is_path {
        let after_scheme = target.split_once("://").map_or(target, |(_, rest)| rest);
        named.extend(after_scheme.split(['/', '?']).next());
    }
    let claims = named.into_iter().map(claim).collect::<Option<_>>()?;
    let Some(Relayed { authority, login }) = relayed else {
        return Some(Step::Judge(size, next, claims, None));
    };
    // These requests are refused, since a proxy may answer them itself and so show the guest its login.
    if !target.starts_with('/')
        || ["CONNECT", "TRACE"].iter().any(|own| method.eq_ignore_ascii_case(own))
    {
        return None;
    }
    let mut head =
        format!("{method} http://{authority}{target} HTTP/1.{version}\r\n{login}").into_bytes();
    for header in request.headers.iter() {
        head.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
    }
    head.extend(b"\r\n");
    Some(Step::Judge(size, next, claims, Some(head)))
}

fn claim(authority: &str) -> Option<Claim> {
    let with_port = authority
        .rsplit_once(':')
        .filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
    let host = with_port.map_or(authority, |(host, _)| host);
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(_) => Some(Claim::Address),
        Err(_) => Host::parse(host).map(Claim::Name),
    }
}

/// Parses the line that begins a chunk of a chunked body.
pub(super) fn chunk_size(bytes: &[u8]) -> Step {
    let digits = bytes.iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
    let size =
        str::from_utf8(&bytes[..digits]).ok().and_then(|hex| u64::from_str_radix(hex, 16).ok());
    match (size, &bytes[digits..]) {
        (Some(size), [b'\r', b'\n', ..]) => Step::Pass(digits + 2, State::Chunk(size, size == 0)),
        (Some(_), [] | [b'\r']) => Step::More,
        _ => Step::Unreadable,
    }
}
