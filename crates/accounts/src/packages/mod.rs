//! The user's package registries. The guest's tools get their addresses, and the secret proxy their logins.
//!
//! The proxy adds a login to each read of its registry, so most tools need no credential in the guest at all.

mod apt;
mod bun;
mod cargo;
mod docker;
mod finder;
mod go;
mod gradle;
mod login;
mod maven;
mod netrc;
mod npm;
mod python;
#[cfg(test)]
mod tests;
mod yarn;

use brig_base::Context;

use self::finder::Finder;
pub use self::finder::Terms;
use self::netrc::Netrc;
use crate::{Accounts, origin};

type Reader = fn(&mut Finder<'_>);

const TOOLS: [(&str, Reader); 11] = [
    ("npm", npm::read),
    ("Yarn", yarn::read),
    ("Bun", bun::read),
    ("pip", python::read_pip),
    ("uv", python::read_uv),
    ("Cargo", cargo::read),
    ("Go", go::read),
    ("Maven", maven::read),
    ("Gradle", gradle::read),
    ("apt", apt::read),
    ("Docker", docker::read),
];

pub fn find(context: &Context, terms: Terms<'_>) -> Accounts {
    let mut finder = Finder {
        context,
        terms,
        netrc: Netrc::default(),
        tool: "",
        pairings: 0,
        java_urls: Vec::new(),
        found: Accounts::default(),
    };
    let place = if context.raw("NETRC").is_some() { "$NETRC" } else { "~/.netrc" };
    finder.netrc =
        finder.parsed(&[place], Netrc::parse).pop().map(|(_, netrc)| netrc).unwrap_or_default();
    for (tool, read) in TOOLS {
        finder.tool = tool;
        read(&mut finder);
    }
    // The proxy stands before a whole server, even if only another tool has a login there.
    let mut secure =
        finder.java_urls.iter().filter(|url| url.scheme() == "https").filter_map(origin);
    let is_proxied = |origin: String| {
        finder.found.credentials.iter().any(|own| own.account.origins.contains(&origin))
    };
    let needs_java_trust = secure.any(is_proxied);
    Accounts { needs_java_trust, ..finder.found }
}
