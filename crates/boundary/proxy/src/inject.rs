//! Puts a value where its placeholder stands, in the granted header and nowhere else.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brig_egress::Host;
use hyper::HeaderMap;
use hyper::header::HeaderValue;

use crate::grants::Grant;
use crate::stream::Outcome;

/// Replaces the placeholders in `headers` that are granted for `host`, and returns the grants that were used.
pub fn apply(headers: &mut HeaderMap, host: &Host, grants: &[Grant]) -> Outcome<Vec<Grant>> {
    let mut used = Vec::new();
    for (name, value) in headers.iter_mut() {
        let mut granted = grants
            .iter()
            .filter(|grant| grant.is_for(host) && grant.header.eq_ignore_ascii_case(name.as_str()));
        if let Some((real, grant)) = granted
            .find_map(|grant| Some((replaced(value, &grant.placeholder, &grant.value.0)?, grant)))
        {
            *value = header(&real)?;
            used.push(grant.clone());
        }
    }
    Ok(used)
}

/// A header's value that holds a credential.
pub fn header(real: &[u8]) -> Outcome<HeaderValue> {
    let mut value = HeaderValue::from_bytes(real)
        .map_err(|_| "the credential has bytes that no header can hold")?;
    value.set_sensitive(true);
    Ok(value)
}

/// The user and the password of a header of Basic authentication.
pub fn basic_login(header: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let (scheme, token) = str::from_utf8(header).ok()?.split_once(' ')?;
    let mut user = STANDARD.decode(token).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let password = user.split_off(user.iter().position(|byte| *byte == b':')?)[1..].to_vec();
    Some((user, password))
}

/// Replaces a placeholder that is a whole word. Text of the guest's around a value could make a
/// server echo it in pieces.
pub fn replaced(given: &HeaderValue, placeholder: &str, value: &[u8]) -> Option<Vec<u8>> {
    let text = given.to_str().ok()?;
    match text.split_once(' ') {
        None => (text == placeholder).then(|| value.to_vec()),
        Some((scheme, _)) if scheme.eq_ignore_ascii_case("basic") => {
            let (user, password) = basic_login(given.as_bytes())?;
            let pair = match password == placeholder.as_bytes() {
                true => [&user[..], b":", value].concat(),
                false => {
                    (user == placeholder.as_bytes()).then(|| [value, b":", &password].concat())?
                }
            };
            Some(format!("{scheme} {}", STANDARD.encode(pair)).into())
        }
        Some((scheme, token)) => {
            // A login's JWT has the placeholder for its signature. All of it is replaced.
            let last =
                if token.matches('.').count() == 2 { token.rsplit('.').next()? } else { token };
            let is_whole = [token, last].contains(&placeholder)
                && scheme.bytes().all(|byte| byte.is_ascii_alphabetic());
            is_whole.then(|| [scheme.as_bytes(), b" ", value].concat())
        }
    }
}

#[cfg(test)]
mod tests {
    use brig_protocol::Sensitive;

    use super::*;

    #[test]
    fn a_value_goes_only_to_its_host_in_its_header_and_whole() {
        let grants = [Grant {
            placeholder: "P".into(),
            value: Sensitive(b"real".into()),
            refresh: None,
            hosts: vec!["API.test".into()],
            header: "Authorization".into(),
            allow: Vec::new(),
        }];
        for (host, name, sent, arrives) in [
            ("api.test", "authorization", "P", "real"),
            ("api.test", "authorization", "Bearer P", "Bearer real"),
            ("api.test", "authorization", "basic dTpQ", "basic dTpyZWFs"),
            ("api.test", "authorization", "Basic UDo=", "Basic cmVhbDo="),
            ("api.test", "authorization", "Bearer xP", "Bearer xP"),
            ("api.test", "authorization", "Bearer a.b.P", "Bearer real"),
            ("api.test", "user-agent", "P", "P"),
            ("sub.api.test", "authorization", "P", "P"),
        ] {
            let mut headers =
                HeaderMap::from_iter([(name.parse().unwrap(), sent.parse().unwrap())]);
            apply(&mut headers, &Host::parse(host).unwrap(), &grants).unwrap();
            assert_eq!(headers[name], arrives);
        }
    }
}
