//! The method and path of a request, as its server will read them. A request that a server could read in another way is
//! refused, since a rule would then judge the wrong thing.

use hyper::header::UPGRADE;
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;

const MAX_PATH: usize = 2048;
/// The headers with which frameworks replace a request's method or path.
const OVERRIDES: [&str; 7] = [
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-forwarded-method",
    "x-forwarded-uri",
    "x-original-url",
    "x-rewrite-url",
];

/// The method and path by which a request is judged.
#[derive(Debug, PartialEq)]
pub struct RequestTarget {
    pub method: String,
    /// The path, with its percent escapes decoded.
    pub path: String,
}

impl RequestTarget {
    /// Reads a request's method and path, or says why they cannot be judged.
    pub fn of(head: &Parts) -> Result<RequestTarget, &'static str> {
        RequestTarget::with_path(head, head.uri.path())
    }

    /// As [`RequestTarget::of`], but an escaped slash counts as a slash. Also returns the number of segments before the
    /// first one, if there is one.
    pub fn with_escaped_slashes(
        head: &Parts,
    ) -> Result<(RequestTarget, Option<usize>), &'static str> {
        let path = head.uri.path().replace("%2f", "%2F");
        let escaped_from = path.split_once("%2F").map(|(start, _)| start.matches('/').count());
        Ok((RequestTarget::with_path(head, &path.replace("%2F", "/"))?, escaped_from))
    }

    /// As [`RequestTarget::of`], for a provider or a registry. A scoped package's name and a model's ARN have an escaped
    /// slash, and apt asks a flat repository for `./Packages`. However a server reads those, they lead no higher.
    pub fn for_account(head: &Parts) -> Result<RequestTarget, &'static str> {
        RequestTarget::with_path(
            head,
            &head.uri.path().replace("%2f", "/").replace("%2F", "/").replace("/./", "/"),
        )
    }

    /// Reads a request's path alone, which a WebSocket has too.
    pub fn path_of(head: &Parts) -> Result<String, &'static str> {
        check_overrides(head).and_then(|()| decode(head.uri.path()))
    }

    fn with_path(head: &Parts, path: &str) -> Result<RequestTarget, &'static str> {
        check_overrides(head)?;
        if head.headers.contains_key(UPGRADE) {
            return Err("what a WebSocket carries cannot be judged");
        }
        Ok(RequestTarget { method: head.method.to_string(), path: decode(path)? })
    }
}

fn check_overrides(head: &Parts) -> Result<(), &'static str> {
    // CGI reads `_` and `-` in a header's name alike.
    let is_override = |name: &str| OVERRIDES.contains(&&*name.replace('_', "-"));
    if head.headers.keys().any(|name| is_override(name.as_str()))
        || has_method_field(head.uri.query().unwrap_or_default().as_bytes())
    {
        return Err("it overrides its method or path");
    }
    Ok(())
}

/// Decodes the percent escapes of a path, and refuses one that a server could split or normalise in another way.
pub fn decode(path: &str) -> Result<String, &'static str> {
    let segments = path.strip_prefix('/').filter(|_| path.len() <= MAX_PATH);
    let mut decoded = String::new();
    for segment in segments.ok_or("its path is not absolute, or is too long")?.split('/') {
        let text = percent_decode_str(segment).decode_utf8();
        let text = text.map_err(|_| "its path is not UTF-8")?;
        // Java's servers cut a segment at `;`, and some decode twice.
        if text.contains(|c: char| c.is_control() || "/\\;%?#".contains(c)) {
            return Err("its path has an escaped or unusual separator");
        } else if decoded.ends_with('/')
            || !text.is_empty() && text.trim_matches(['.', ' ']).is_empty()
        {
            return Err("its path has a dot segment, or an empty one");
        }
        decoded = decoded + "/" + &text;
    }
    Ok(decoded)
}

/// Whether a query or a form has `_method`.
pub fn has_method_field(form: &[u8]) -> bool {
    let mut fields = form.split(|byte| *byte == b';').flat_map(url::form_urlencoded::parse);
    fields.any(|(name, _)| is_method_field(&name))
}

/// Whether a server could read a field's name as `_method`. PHP turns a dot or a space in a name into `_`, and Rack
/// drops brackets.
pub fn is_method_field(name: &str) -> bool {
    let name = name.trim_start_matches([' ', '[', ']']).split(['[', ']', '\0']).next();
    name.is_some_and(|name| name.replace('.', "_").eq_ignore_ascii_case("_method"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_request_that_a_server_could_read_otherwise_is_refused() {
        let target = |uri: &str, header: &str| {
            let request = hyper::Request::get(uri).header(header, "DELETE").body(());
            RequestTarget::of(&request.unwrap().into_parts().0).map(|target| target.path)
        };
        assert_eq!(target("/a/%62.c/d%20e/?x=../_method", "accept").unwrap(), "/a/b.c/d e/");
        let uris = "/a/../b /a/./b /a/%2e%2E/b /a/..;/b /a%2fb /a%5Cb /a\\b /a/%252e%252e /a//b \
            /a%00 /a%3f /a/..%20/b /%c0%ae * /a?_method=PUT /a?x=1;%5Fmethod=PUT /a?.method=PUT";
        for uri in uris.split(' ') {
            assert!(target(uri, "accept").is_err(), "{uri}");
        }
        for header in ["X-HTTP-Method-Override", "x_http_method", "X-Original-URL", "Upgrade"] {
            assert!(target("/a", header).is_err(), "{header}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_path_that_passes_means_the_same_to_a_url_parser(path in "(/|\\.|a|%2[eEf5]|%61|\\\\){1,8}") {
            if let Ok(decoded) = decode(&path) {
                let parsed = url::Url::parse(&format!("https://a.test{decoded}")).unwrap();
                prop_assert_eq!(parsed.path(), decoded);
            }
        }
    }
}
