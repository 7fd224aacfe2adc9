//! Host names.

use std::fmt;

/// What a guest calls the machine that it runs on.
pub const HOST_NAME: &str = "host.brig.internal";
const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// A host's name in its one form: ASCII, lower case, no final dot. The verdict, the resolver and
/// the log all take this type, so no two of them can read a name differently.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Host(String);

impl Host {
    /// Parses a host name. Returns `None` for text that is not one, or that a resolver would read as an address.
    pub fn parse(text: &str) -> Option<Host> {
        Host::from_labels(text.strip_suffix('.').unwrap_or(text).split('.').map(str::as_bytes))
    }

    /// As [`Host::parse`], but also takes an IP address, as the host of a URL may be.
    pub fn parse_or_address(text: &str) -> Option<Host> {
        let address = text.trim_matches(['[', ']']).parse::<std::net::IpAddr>().ok();
        address.map(|address| Host(address.to_string())).or_else(|| Host::parse(text))
    }

    /// Builds a name from DNS labels, which may hold any byte, a dot among them.
    pub fn from_labels<'a>(labels: impl IntoIterator<Item = &'a [u8]>) -> Option<Host> {
        let plain = |label: &'a [u8]| {
            let fits = (1..=MAX_LABEL).contains(&label.len());
            let is_plain =
                label.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte));
            str::from_utf8(label).ok().filter(|_| fits && is_plain).map(str::to_ascii_lowercase)
        };
        let labels: Vec<_> = labels.into_iter().map(plain).collect::<Option<_>>()?;
        // A resolver takes `127.1` and `0x7f000001` for addresses.
        let last = labels.last()?;
        let is_number = match last.strip_prefix("0x") {
            Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
            None => last.bytes().all(|byte| byte.is_ascii_digit()),
        };
        Some(Host(labels.join("."))).filter(|host| !is_number && host.0.len() <= MAX_NAME)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_one_form_and_is_never_an_address() {
        assert_eq!(Host::parse("API.Example.test.").unwrap().as_str(), "api.example.test");
        for other in
            ["", ".", "a..b", "a b", "a\0.b", "é.test", "a:1", "127.1", "2130706433", "0X7f000001"]
        {
            assert_eq!(Host::parse(other), None, "{other}");
        }
        assert_eq!(Host::from_labels([&b"evil.test"[..], b"good"]), None);
    }
}
