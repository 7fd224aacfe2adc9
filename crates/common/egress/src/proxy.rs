//! `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`, read as curl reads them.

use std::fmt;
use std::net::IpAddr;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::address::network;

/// The HTTP proxies that the user's variables name, and the destinations that bypass them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Proxies {
    https: Option<Proxy>,
    http: Option<Proxy>,
    exceptions: Vec<String>,
}

/// An HTTP proxy. It prints without its login.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Proxy {
    /// The proxy's host. An IPv6 address has its brackets.
    pub host: String,
    pub port: u16,
    /// The user name and the password.
    pub login: Option<(String, String)>,
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl Proxies {
    /// Reads the proxy variables through `variable`. A name in lower case wins over the same one in upper case.
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Proxies, String> {
        let either = |name: &str| {
            [name.to_owned(), name.to_uppercase()]
                .into_iter()
                .find_map(|name| Some((variable(&name)?, name)))
        };
        let proxy = |name: &str| {
            let (value, name) = either(name).or_else(|| either("all_proxy"))?;
            // The value may hold a password, so it is not repeated.
            Some(
                parse(value.trim())
                    .ok_or(format!("{name} is not a proxy of the form http://host:port")),
            )
        };
        let listed = either("no_proxy").unwrap_or_default().0.to_ascii_lowercase();
        let exceptions = listed.split([',', ' ']).filter(|entry| !entry.is_empty());
        Ok(Proxies {
            https: proxy("https_proxy").transpose()?,
            http: proxy("http_proxy").transpose()?,
            exceptions: exceptions.map(str::to_owned).collect(),
        })
    }

    pub fn is_set(&self) -> bool {
        self.https.is_some() || self.http.is_some()
    }

    /// The proxy to use for a destination, or `None` to connect directly. `host` must be in lower case.
    pub fn route(&self, host: &str, port: u16, plain_http: bool) -> Option<&Proxy> {
        let direct =
            is_loopback(host) || self.exceptions.iter().any(|entry| covers(entry, host, port));
        if plain_http { &self.http } else { &self.https }.as_ref().filter(|_| !direct)
    }
}

/// Whether a URL's host is `localhost` or a loopback address.
pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || address(host).is_some_and(|address| address.is_loopback())
}

fn address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

fn parse(value: &str) -> Option<Proxy> {
    let whole = if value.contains("://") { value.to_owned() } else { format!("http://{value}") };
    let url = Url::parse(&whole).ok().filter(|url| url.scheme() == "http")?;
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let login = (decoded(url.username()), decoded(url.password().unwrap_or_default()));
    Some(Proxy {
        host: url.host_str()?.to_owned(),
        port: url.port_or_known_default()?,
        login: Some(login).filter(|(user, _)| !user.is_empty()),
    })
}

fn covers(entry: &str, host: &str, port: u16) -> bool {
    if let Some(network) = network(entry.trim_matches(['[', ']'])) {
        return address(host).is_some_and(|address| network.contains(&address));
    }
    let name = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry);
    let domain = name.trim_start_matches('*').trim_matches('.');
    name == "*"
        || host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxies(variables: &[(&str, &str)]) -> Result<Proxies, String> {
        Proxies::read(|name| Some(variables.iter().find(|(set, _)| *set == name)?.1.into()))
    }

    #[test]
    fn no_proxy_covers_domains_networks_and_ports() {
        let listed = "Corp.test, .dot.test,*.star.test,10.0.0.0/8,192.0.2.1,one.test:8443";
        let set = proxies(&[("HTTPS_PROXY", "me%40x:p%3A@proxy.test:3128"), ("no_proxy", listed)])
            .unwrap();
        let direct =
            "corp.test a.corp.test dot.test a.star.test 10.1.2.3 192.0.2.1 localhost [::1]";
        assert!(direct.split(' ').all(|host| set.route(host, 443, false).is_none()));
        for host in ["xcorp.test", "192.0.2.11", "one.test"] {
            assert_eq!(
                set.route(host, 443, false).unwrap().login,
                Some(("me@x".into(), "p:".into()))
            );
        }
        assert!(set.route("one.test", 8443, false).is_none() && set.route("x", 80, true).is_none());
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_named_without_its_password() {
        let error = proxies(&[("ALL_PROXY", "socks5://me:secret@proxy.test")]).unwrap_err();
        assert!(error.starts_with("ALL_PROXY") && !error.contains("secret"));
    }
}
