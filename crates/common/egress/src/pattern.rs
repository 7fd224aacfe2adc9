//! What one rule covers: host names or addresses, on one port or on all.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use brig_base::as_text;
use brig_base::glob::Glob;
use ipnet::IpNet;

use crate::{Host, address};

/// Where a lookup or a connection leads. A lookup has no address or port yet, and a bare address has no name.
#[derive(Clone, Copy, Debug, Default)]
pub struct Target<'a> {
    pub name: Option<&'a Host>,
    pub address: Option<IpAddr>,
    pub port: Option<u16>,
    /// Whether the address is on a [local network](address::is_local).
    pub is_local: bool,
}

impl<'a> Target<'a> {
    /// The lookup of `name`.
    pub fn lookup(name: &'a Host) -> Target<'a> {
        Target { name: Some(name), ..Target::default() }
    }

    /// The pattern of this name, or else this address, on this port.
    pub fn pattern(&self) -> Option<Pattern> {
        let host = self.name.map(Host::to_string).or(self.address.map(|own| own.to_string()))?;
        Some(host.parse::<Pattern>().ok()?.on_port(self.port))
    }
}

/// A host glob, an address or a CIDR, with an optional `:port`.
#[derive(Clone, Debug)]
pub struct Pattern {
    /// The text before the port.
    written: String,
    covers: Covers,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq)]
enum Covers {
    Names(Glob),
    Network(IpNet),
}

as_text!(Pattern);

/// Two patterns are equal if they mean the same, however they are spelt.
impl PartialEq for Pattern {
    fn eq(&self, other: &Pattern) -> bool {
        (&self.covers, self.port) == (&other.covers, other.port)
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Pattern, String> {
        let (written, port) = split_port(text)?;
        let covers = match address::network(written) {
            Some(network) => Covers::Network(unmapped(network).trunc()),
            None => {
                let glob = Glob::parse(&name_in_dns(written));
                Covers::Names(
                    glob.map_err(|why| format!("the host {written:?} is a malformed glob: {why}"))?,
                )
            }
        };
        Ok(Pattern { written: written.into(), covers, port })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            None => f.write_str(&self.written),
            Some(port) if self.written.contains(':') => write!(f, "[{}]:{port}", self.written),
            Some(port) => write!(f, "{}:{port}", self.written),
        }
    }
}

/// Splits `host:port`. An IPv6 address has a port only if it stands in brackets.
fn split_port(text: &str) -> Result<(&str, Option<u16>), String> {
    let is_number = |port: &str| !port.is_empty() && port.bytes().all(|byte| byte.is_ascii_digit());
    let Some((host, port)) = text.rsplit_once(':').filter(|(_, port)| is_number(port)) else {
        return Ok((text, None));
    };
    let bracketed = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let host = match bracketed.filter(|inside| address::network(inside).is_some()) {
        Some(inside) => inside,
        None if host.contains(':') && address::network(host).is_none() => return Ok((text, None)),
        None if address::network(text).is_some() => return Ok((text, None)),
        None => host,
    };
    let number = port.parse().ok().filter(|port| *port > 0);
    Ok((host, Some(number.ok_or_else(|| format!("{port} is not a port from 1 to 65535"))?)))
}

fn name_in_dns(name: &str) -> String {
    let labels = name.strip_suffix('.').unwrap_or(name).split('.');
    labels.map(as_in_dns).collect::<Vec<_>>().join(".")
}

fn as_in_dns(label: &str) -> String {
    let encoded = (!label.is_ascii()).then(|| url::Host::parse(label).ok()).flatten();
    encoded.map_or_else(|| label.to_ascii_lowercase(), |encoded| encoded.to_string())
}

fn unmapped(network: IpNet) -> IpNet {
    let as_v4 =
        || IpNet::new(network.addr().to_canonical(), network.prefix_len().checked_sub(96)?).ok();
    as_v4().filter(|v4| v4.addr().is_ipv4()).unwrap_or(network)
}

impl Pattern {
    /// The pattern of a URL's one host and port. It is `None` for a host that no guest can reach by that name.
    pub fn of_url(url: &url::Url) -> Option<Pattern> {
        let port = Some(url.port_or_known_default()?);
        let text = url.host_str().filter(|host| !crate::is_loopback(host))?;
        let address = text.trim_matches(['[', ']']).parse().ok();
        Target { name: Host::parse(text).as_ref(), address, port, is_local: false }.pattern()
    }

    /// Calls `judge` with the pattern's name, or with the first address of its range, and its port.
    pub fn with_target<T>(&self, judge: impl FnOnce(Target<'_>) -> T) -> T {
        let name = self.glob().and_then(|glob| Host::parse(&glob));
        let address = self.network().map(|network| network.addr());
        judge(Target { name: name.as_ref(), address, port: self.port, is_local: false })
    }

    /// The same hosts on `port`, or on every port.
    pub fn on_port(&self, port: Option<u16>) -> Pattern {
        Pattern { port, ..self.clone() }
    }

    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// The addresses that the pattern covers, or `None` if it is a host glob.
    pub fn network(&self) -> Option<IpNet> {
        match self.covers {
            Covers::Network(network) => Some(network),
            Covers::Names(_) => None,
        }
    }

    /// The host glob as DNS spells names: in lower case and Punycode. It is `None` for an address or a CIDR.
    pub fn glob(&self) -> Option<String> {
        self.is_for_names().then(|| name_in_dns(&self.written))
    }

    pub fn is_for_names(&self) -> bool {
        matches!(self.covers, Covers::Names(_))
    }

    /// As [`Pattern::allows`], but `*` and `0.0.0.0/0` do not open a local network, since they name nothing on it.
    pub fn opens(&self, target: Target<'_>) -> bool {
        let names_something = match self.covers {
            Covers::Network(network) => network.prefix_len() > 0,
            Covers::Names(_) => self.written.contains(char::is_alphanumeric),
        };
        self.allows(target) && (names_something || !target.is_local)
    }

    /// Whether an `allow` rule with this pattern matches. One for a port lets its names be looked up.
    pub fn allows(&self, target: Target<'_>) -> bool {
        self.covers_host(target) && self.port.zip(target.port).is_none_or(|(own, port)| own == port)
    }

    /// Whether a `deny` rule with this pattern matches. One for a port leaves the lookup alone.
    pub fn denies(&self, target: Target<'_>) -> bool {
        self.covers_host(target) && (self.port.is_none() || self.port == target.port)
    }

    fn covers_host(&self, Target { name, address, .. }: Target<'_>) -> bool {
        match &self.covers {
            Covers::Names(glob) => name.is_some_and(|name| glob.matches(name.as_str())),
            Covers::Network(network) => {
                address.is_some_and(|to| network.contains(&address::canonical(to)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_port_is_told_from_the_end_of_an_ipv6_address() {
        for (text, host, port) in [
            ("A.test:443", "a.test", Some(443)),
            ("[a-c].test:80", "[a-c].test", Some(80)),
            ("10.0.0.0/8:22", "10.0.0.0/8", Some(22)),
            ("[2001:db8::1]:443", "2001:db8::1", Some(443)),
            ("2001:db8::/32:443", "2001:db8::/32", Some(443)),
            ("2001:db8::1:443", "2001:db8::1:443", None),
        ] {
            let pattern: Pattern = text.parse().unwrap();
            assert_eq!((pattern.on_port(None), pattern.port), (host.parse().unwrap(), port));
        }
        assert!(["a.test:0", "a.test:65536"].iter().all(|text| text.parse::<Pattern>().is_err()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn a_pattern_reads_back_as_itself(text in "(a|\\*|\\.|:|::|\\[|\\]|/|8|10\\.0\\.0\\.1|:443){1,6}") {
            if let Ok(pattern) = text.parse::<Pattern>() {
                prop_assert_eq!(pattern.to_string().parse(), Ok(pattern));
            }
        }
    }
}
