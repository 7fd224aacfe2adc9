//! Where package managers keep the servers that they use, and finding the URLs in such files.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use brig_base::{glob, words};
use serde::Deserialize;
use url::Url;

use crate::document::Document;

words!(
    /// What a package server speaks.
    Protocol { Npm = "npm", Python = "python", Cargo = "cargo", Docker = "docker" }
);

/// One entry of `package-servers.yaml`, which describes the fields.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tool {
    pub name: String,
    pub variables: Vec<String>,
    pub files: Vec<String>,
    pub keys: Vec<String>,
    pub defaults: Vec<DefaultCommand>,
    pub protocol: Option<Protocol>,
    pub main: Vec<String>,
}

/// A command that prints a tool's default server.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DefaultCommand {
    pub run: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub after: String,
    /// An end of the printed URL that is no part of the server's.
    pub without: String,
}

pub static TOOLS: LazyLock<Vec<Tool>> = LazyLock::new(|| {
    let document = Document::new(include_str!("../package-servers.yaml").into());
    document.parse().expect("a test loads the built-in list")
});

impl DefaultCommand {
    /// The server in what the command has printed. A name on its own stands for HTTPS.
    pub fn server_in(&self, output: &str) -> Option<Url> {
        let (_, rest) = output.split_once(&self.after)?;
        let alone =
            || brig_egress::Host::parse(rest.trim()).filter(|host| host.as_str().contains('.'));
        let found = urls(rest).next().map(|(_, url)| url.to_string());
        let found = found.or_else(|| Some(format!("https://{}", alone()?)))?;
        found.strip_suffix(&self.without).unwrap_or(&found).parse().ok()
    }
}

/// The URLs in a settings file or a lock file whose key matches one of `keys`, each with that key in lower case.
///
/// The formats are many: INI, TOML, YAML, JSON, XML and apt's. In all of them a value follows its key, so a URL's key is
/// taken to be the last word before it that is not itself a URL.
pub fn urls_under(text: &str, keys: &[impl AsRef<str>]) -> Vec<(String, Url)> {
    let outside_xml_comments = text.split("<!--").enumerate().map(|(index, part)| match index {
        0 => part,
        _ => part.split_once("-->").map_or("", |(_, rest)| rest),
    });
    let lines = outside_xml_comments
        .flat_map(str::lines)
        .filter(|line| !line.trim_start().starts_with(['#', ';']));
    let text =
        String::from_iter(lines.flat_map(|line| [line.split(" #").next().unwrap_or(line), "\n"]));
    let mut key = String::new();
    let mut found = Vec::new();
    for (before, url) in urls(&text) {
        let is_apart = |c: char| c.is_whitespace() || "\"'<>=,|[]{}".contains(c);
        let mut words = before.rsplit(is_apart).map(|word| word.trim_matches([':', '-']));
        // A word that ends in `+` is part of the scheme, as in `sparse+https`.
        if let Some(word) = words.find(|word| !word.is_empty() && !word.ends_with('+')) {
            key = word.to_ascii_lowercase();
        }
        // In Cargo's lock file this scheme stands for the default server, which is no longer reached there.
        let is_wanted = keys.iter().any(|own| glob::matches(own.as_ref(), &key.replace('/', "_")));
        found.extend((is_wanted && !before.ends_with("registry+")).then(|| (key.clone(), url)));
    }
    found
}

/// Each HTTP or HTTPS URL in `text`, with the text between the last one and it.
pub fn urls(text: &str) -> impl Iterator<Item = (&str, Url)> {
    let scheme_at = |text: &str| {
        let starts = text.match_indices("http").map(|(at, _)| at);
        starts
            .into_iter()
            .find(|at| ["http://", "https://"].iter().any(|scheme| text[*at..].starts_with(scheme)))
    };
    let mut rest = text;
    let pieces = std::iter::from_fn(move || {
        let (before, from) = rest.split_at(scheme_at(rest)?);
        let next = scheme_at(&from[1..]).map_or(from.len(), |at| at + 1);
        let word =
            from[..next].split(|c: char| c.is_whitespace() || "\"'`<>".contains(c)).next()?;
        // A password may hold the characters that end a URL in a list.
        let after_login = word.rfind('@').unwrap_or(0);
        let end = word[after_login..]
            .find([',', '|', ')', '}'])
            .map_or(word.len(), |at| after_login + at);
        rest = &from[end..];
        Some((before, &word[..end]))
    });
    pieces.filter_map(|(before, word)| Some((before, word.parse().ok()?)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn hosts(tool: &str, text: &str) -> String {
        let keys = &TOOLS.iter().find(|own| own.name == tool).unwrap().keys;
        Vec::from_iter(urls_under(text, keys).iter().map(|(_, url)| url.host_str().unwrap()))
            .join(" ")
    }

    #[test]
    fn each_tools_settings_give_its_servers_and_nothing_else() {
        for (tool, text) in [
            (
                "npm",
                "; registry=https://no.test\r\nREGISTRY = \"https://a.test/\"\r\n@me:registry=http://b.test:81\r\nproxy=http://no.test",
            ),
            (
                "Yarn",
                "registry \"https://a.test\"\nnpmScopes:\n  me:\n    npmRegistryServer: 'https://b.test' # https://no.test",
            ),
            (
                "pip",
                "[global]\nindex-url: https://me:p,w=@a.test/simple\nextra-index-url =\n  https://b.test\nproxy = http://no.test",
            ),
            (
                "uv",
                "[[index]]\nname = \"x\"\nurl = \"https://a.test\"\npublish-url = \"https://no.test\"\nfind-links = [\n\"https://b.test\",\n]",
            ),
            (
                "Cargo",
                "[source.m]\nregistry = \"sparse+https://a.test/\"\n[registries]\nx = { index = \"https://b.test/i\" }",
            ),
            ("Go", "GOPROXY=https://a.test,https://b.test|direct\nGOINSECURE=http://no.test"),
            (
                "Maven",
                "<settings xmlns=\"http://no.test\"><!-- <url>http://no.test</url>\n --><url>https://a.test</url><url>\n https://b.test </url>",
            ),
            (
                "apt",
                "deb [signed-by=/a/b.gpg] https://a.test/ stable main\n# deb http://no.test\nURIs: http://b.test",
            ),
            (
                "Docker",
                r#"{"registry-mirrors": ["https://a.test", "https://b.test"], "proxies": {"http-proxy": "http://no.test"}}"#,
            ),
        ] {
            assert_eq!(hosts(tool, text), "a.test b.test", "{tool}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..Default::default() })]

        #[test]
        fn a_server_is_found_whatever_stands_on_the_lines_around_it(noise in "(é|http|https://|@|,|\"|=|-->| |\r\n|x){0,12}") {
            let found = hosts("npm", &format!("{noise}\nregistry=https://a.test/\nother={noise}"));
            prop_assert!(found.split(' ').any(|host| host == "a.test"));
        }
    }
}
