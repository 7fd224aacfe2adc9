//! One server of the web: a scheme, a host and a port.

use std::fmt;
use std::net::IpAddr;

use url::Url;

use crate::Host;

/// The names by which a URL leads to its own machine. Servers print the last, and users copy it.
pub const LOOPBACK_NAMES: [&str; 4] = ["localhost", "127.0.0.1", "::1", "0.0.0.0"];

/// A server, as `scheme://host:port`. Its host may be an address.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub is_tls: bool,
    pub host: Host,
    pub port: u16,
}

impl Origin {
    /// The origin of an HTTP or HTTPS URL.
    pub fn of_url(url: &Url) -> Option<Origin> {
        Some(Origin {
            is_tls: ["http", "https"].iter().position(|scheme| *scheme == url.scheme())? == 1,
            host: Host::parse_or_address(url.host_str()?)?,
            port: url.port_or_known_default()?,
        })
    }

    pub fn parse(text: &str) -> Option<Origin> {
        Origin::of_url(&text.parse().ok()?)
    }

    pub fn is_loopback(&self) -> bool {
        LOOPBACK_NAMES.contains(&self.host.as_str())
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_tls { "https" } else { "http" };
        match self.host.as_str().parse() {
            Ok(IpAddr::V6(address)) => write!(f, "{scheme}://[{address}]:{}", self.port),
            _ => write!(f, "{scheme}://{}:{}", self.host, self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_has_one_spelling() {
        for (url, origin) in [
            ("https://user:word@A.Test./v1?x", "https://a.test:443"),
            ("http://0x7f.1:4000", "http://127.0.0.1:4000"),
            ("http://[0::1]/", "http://[::1]:80"),
        ] {
            assert_eq!(Origin::parse(url).unwrap().to_string(), origin);
            assert_eq!(Origin::parse(origin), Origin::parse(url));
        }
        assert_eq!(Origin::parse("ftp://a.test"), None);
    }
}
