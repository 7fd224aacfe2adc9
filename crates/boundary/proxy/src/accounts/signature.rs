//! Signs a request with AWS's SigV4.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings};
use aws_sigv4::sign::v4::SigningParams;
use brig_egress::Origin;
use brig_protocol::account::Issued;
use hyper::header::{AUTHORIZATION, HOST, HeaderName};
use hyper::http::request::Parts;

use crate::stream::{Body, Outcome, whole};
use crate::{body, inject};

/// The size of the largest body that is signed, which is above what Bedrock takes.
const MAX_BODY: usize = 32 << 20;

/// Signs the request's method, host, path, query and body. Returns the body, which it has read.
pub async fn sign(
    issued: &Issued,
    (region, service): (&str, &str),
    origin: &Origin,
    head: &mut Parts,
    body: Body,
) -> Outcome<Body> {
    let bytes = body::read(body, MAX_BODY).await?;
    // AWS reads an operation and a date from these headers, which no rule judges.
    let unjudged = Vec::from_iter(
        head.headers.keys().filter(|name| name.as_str().starts_with("x-amz-")).cloned(),
    );
    unjudged.into_iter().chain([AUTHORIZATION]).for_each(|name| _ = head.headers.remove(name));

    let (id, session) = issued.aws.as_ref().ok_or("the credential is no AWS key")?;
    let session = session.as_ref().map(|token| String::from_utf8_lossy(&token.0).into());
    let identity =
        Credentials::new(id, String::from_utf8_lossy(&issued.value.0), session, None, "brig")
            .into();
    let parameters = SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name(service)
        .time(SystemTime::now())
        .settings(SigningSettings::default())
        .build()?;
    let host = head
        .uri
        .authority()
        .map(|own| own.as_str())
        .or(head.headers.get(HOST).and_then(|own| own.to_str().ok()));
    let url = format!("{origin}{}", head.uri.path_and_query().map_or("/", |own| own.as_str()));
    let headers = host.map(|host| (HOST.as_str(), host));
    let request = SignableRequest::new(
        head.method.as_str(),
        url,
        headers.into_iter(),
        SignableBody::Bytes(&bytes),
    )?;
    let (signed, _) = aws_sigv4::http_request::sign(request, &parameters.into())?.into_parts();
    for (name, value) in signed.headers() {
        head.headers.insert(HeaderName::try_from(name)?, inject::header(value.as_bytes())?);
    }
    Ok(whole(bytes))
}
