//! A link, in the one form that is judged, shown and opened. It is parsed as browsers parse it.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use brig_egress::Host;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use url::{Position, Url};

const MAX_LINK: usize = 4096;
/// How many links deep a callback is looked for, as when a login page leads on to another.
const MAX_NESTING: usize = 3;
/// The characters that are percent-encoded in a link, since the program that opens it is often a shell script.
const SHELL_SYNTAX: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'\'')
    .add(b'`')
    .add(b'$')
    .add(b'\\')
    .add(b';')
    .add(b'|')
    .add(b'<')
    .add(b'>')
    .add(b'(')
    .add(b')')
    .add(b'{')
    .add(b'}');

/// An `http` or `https` link that the guest asks the host to open.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub is_https: bool,
    pub site: Site,
    pub port: u16,
    /// The path, the query and the fragment.
    pub rest: String,
    /// The port on `localhost` that the link's query sends the browser back to, as for a login.
    pub callback: Option<u16>,
}

/// The host part of a link.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Site {
    Name(String),
    Address(IpAddr),
}

impl Link {
    pub fn parse(bytes: &[u8]) -> Result<Link, &'static str> {
        let url = str::from_utf8(bytes)
            .ok()
            .and_then(web_url)
            .ok_or("it is not an http or https link")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("it has a user name, which could pass for its host");
        }
        let mut callbacks = BTreeSet::new();
        find_callbacks(&url, MAX_NESTING, &mut callbacks);
        let link = Link {
            is_https: url.scheme() == "https",
            site: Site::of(&url).ok_or("its host is not a plain name")?,
            port: url.port_or_known_default().unwrap_or_default(),
            rest: utf8_percent_encode(&url[Position::BeforePath..], SHELL_SYNTAX).collect(),
            callback: callbacks.pop_first(),
        };
        match (link.rest.len() > MAX_LINK, callbacks.is_empty()) {
            (true, _) => Err("it is over 4,096 characters"),
            (_, false) => Err("it names more than one port on localhost"),
            (false, true) => Ok(link),
        }
    }

    /// Returns the link as text, without its query and its fragment.
    pub fn without_query(&self) -> String {
        self.to_string().split(['?', '#']).next().unwrap_or_default().into()
    }
}

fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()))
}

fn find_callbacks(url: &Url, depth: usize, found: &mut BTreeSet<u16>) {
    for (_, value) in url.query_pairs().filter(|_| depth > 0) {
        match web_url(&value) {
            Some(inner) if Site::of(&inner).is_some_and(|site| site.is_loopback()) => {
                found.extend(inner.port_or_known_default());
            }
            Some(inner) => find_callbacks(&inner, depth - 1, found),
            // The value is a path on the same site, whose own query may hold the callback.
            None if value.starts_with('/') => {
                url.join(&value).iter().for_each(|inner| find_callbacks(inner, depth - 1, found));
            }
            None => {}
        }
    }
}

impl Site {
    fn of(url: &Url) -> Option<Site> {
        Some(match url.host()? {
            url::Host::Domain(name) => Site::Name(Host::parse(name)?.to_string()),
            url::Host::Ipv4(address) => Site::Address(address.into()),
            url::Host::Ipv6(address) => Site::Address(address.to_canonical()),
        })
    }

    /// Whether the site is this machine. A browser takes every name under `localhost` for it, and asks no resolver.
    pub fn is_loopback(&self) -> bool {
        match self {
            Site::Name(name) => name == "localhost" || name.ends_with(".localhost"),
            Site::Address(address) => address.is_loopback() || address.is_unspecified(),
        }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Site::Name(name) => f.write_str(name),
            Site::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Site::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, usual) = if self.is_https { ("https", 443) } else { ("http", 80) };
        let port = if self.port == usual { String::new() } else { format!(":{}", self.port) };
        write!(f, "{scheme}://{}{port}{}", self.site, self.rest)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parse(text: &str) -> Result<Link, &'static str> {
        Link::parse(text.as_bytes())
    }

    #[test]
    fn a_link_is_http_or_https_and_has_one_plain_host() {
        assert_eq!(
            parse("HTTPS://Bücher.test.:443\\a/$(b)?c='d'").unwrap().to_string(),
            "https://xn--bcher-kva.test/a/%24%28b%29?c=%27d%27"
        );
        let long = format!("https://a.test/{}", "a".repeat(MAX_LINK));
        for other in [
            "file:///etc/passwd",
            "javascript:1",
            "-x",
            "/a",
            "https://a.test@b.test",
            "https://a$b.test",
            &long,
        ] {
            assert!(parse(other).is_err(), "{other}");
        }
        for own in ["0x7f.1", "2130706433", "[::ffff:127.0.0.1]", "0", "LOCALHOST.", "a.localhost"]
        {
            assert!(parse(&format!("http://{own}/")).unwrap().site.is_loopback(), "{own}");
        }
    }

    #[test]
    fn a_callback_is_found_in_a_link_within_the_link() {
        let callback =
            |query: &str| parse(&format!("https://a.test/?{query}")).map(|link| link.callback);
        assert_eq!(callback("to=http%3A%2F%2F127.0.0.1%3A1455%2Fx"), Ok(Some(1455)));
        assert_eq!(
            callback("next=%2Fauth%3Fto%3Dhttp%253A%252F%252Flocalhost%253A9000"),
            Ok(Some(9000))
        );
        assert_eq!(callback("to=https://b.test:9000"), Ok(None));
        assert!(callback("a=http://localhost:9000&b=http://localhost:9001").is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_is_shown_is_plain_and_is_the_same_link(text in "https?:/{0,3}[aé1.:@\\\\]{1,8}[/?#].{0,20}") {
            if let Ok(link) = parse(&text) {
                let shown = link.to_string();
                prop_assert!(shown.bytes().all(|byte| byte.is_ascii_graphic() && !b"`$'\"\\".contains(&byte)));
                prop_assert_eq!(parse(&shown), Ok(link));
            }
        }
    }
}
