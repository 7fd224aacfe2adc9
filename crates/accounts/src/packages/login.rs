//! A registry's login, and the requests that it is added to.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brig_protocol::account::{Account, Issued, Rule, Usage};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::{Credential, Source, origin, placeholder};

/// The paths that a login never reaches, since reading them makes or shows a token, or gives a repository's sources.
/// They are npm's, Artifactory's, Nexus's and GitLab's.
const DENIED: [&str; 13] = [
    "**/-/npm/v1/tokens/**",
    "**/-/npm/v1/user/**",
    "**/-/user/**",
    "**/-/v1/done/**",
    "**/api/npm/auth",
    "**/api/npm/*/auth/*",
    "**/api/security/**",
    "/access/api/**",
    "/service/rest/**",
    "**/v2/token",
    "**/users/authenticate",
    "**/-/archive/**",
    "**/repository/archive*",
];

/// What a registry serves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Npm,
    Python,
    Cargo,
    Go,
    /// The git repositories of private Go modules.
    Git,
    /// Files below its URL, as for Maven and apt.
    Files,
}

/// A header that logs in.
#[derive(Clone)]
pub struct Login {
    header: String,
    value: Result<String, Source>,
}

impl Kind {
    /// The globs of the downloads that such a registry may keep beside its own path.
    fn downloads(self) -> &'static [&'static str] {
        match self {
            Kind::Npm => &["/**/-/**.tgz"],
            Kind::Python => &["/**.whl", "/**.whl.metadata", "/**/*-*.tar.gz"],
            Kind::Cargo => &["/**/*/*/download", "/**.crate"],
            _ => &[],
        }
    }
}

impl Login {
    /// An `Authorization` header with this whole value.
    pub fn whole(value: impl Into<String>) -> Login {
        Login::in_header("authorization", value)
    }

    pub fn in_header(header: &str, value: impl Into<String>) -> Login {
        Login { header: header.to_ascii_lowercase(), value: Ok(value.into().trim().into()) }
    }

    pub fn bearer(token: &str) -> Login {
        Login::whole(format!("Bearer {}", token.trim()))
    }

    pub fn basic(user: &str, password: &str) -> Login {
        Login::whole(format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))))
    }

    /// An `Authorization` header whose value a program prints.
    pub fn from_source(source: Source) -> Login {
        Login { header: "authorization".into(), value: Err(source) }
    }

    pub fn is_value_of(&self, credential: &Credential) -> bool {
        let given = credential.account.value.as_ref();
        given
            .zip(self.value.as_ref().ok())
            .is_some_and(|(given, own)| given.value.0 == own.as_bytes())
    }
}

/// Splits the login from an HTTP or HTTPS URL.
pub fn split_url(text: &str) -> Option<(Url, Option<Login>)> {
    let mut url =
        Url::parse(text.trim_start_matches("sparse+")).ok().filter(|url| origin(url).is_some())?;
    let decoded = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
    let login = url.authority().contains('@').then(|| {
        Login::basic(&decoded(url.username()), &decoded(url.password().unwrap_or_default()))
    });
    url.set_username("").and(url.set_password(None)).ok()?;
    Some((url, login))
}

/// Whether `url` lies at or below the registry of `account`.
pub fn is_below(url: &Url, account: &Account) -> bool {
    matches!(&account.usage, Usage::Reads { prefix, .. } if format!("{}/", url.path()).starts_with(&format!("{prefix}/")))
}

pub fn rule(methods: &[&str], path: String) -> Rule {
    Rule { methods: methods.iter().map(|method| method.to_string()).collect(), path }
}

/// The credential that adds `login` to the reads of the registry at `url`.
pub fn credential(url: &Url, kind: Kind, login: Login) -> Option<Credential> {
    let mut prefix = url.path().trim_end_matches('/');
    if kind == Kind::Python {
        // An index keeps its files beside its list of them.
        prefix = ["/simple", "/+simple"]
            .iter()
            .find_map(|end| prefix.strip_suffix(end))
            .unwrap_or(prefix);
    }
    let below = format!("{}/**", percent_decode_str(prefix).decode_utf8_lossy());
    let paths =
        [below.clone()].into_iter().chain(kind.downloads().iter().map(|path| path.to_string()));
    let mut allow = Vec::from_iter(paths.map(|path| rule(&["GET", "HEAD"], path)));
    let mut deny = Vec::from(DENIED.map(String::from));
    let top = below.trim_end_matches("/**");
    match kind {
        Kind::Npm => allow.push(rule(&["POST"], format!("{top}/-/npm/v1/security/**"))),
        Kind::Git => {
            allow.push(rule(&["POST"], format!("{top}**/git-upload-pack")));
            allow.push(rule(&["GET"], format!("{top}.git/info/refs")));
            deny.push("/api/**".into());
        }
        _ => {}
    }
    let account = Account {
        // The proxy keeps one value for each name, and a server may have a login for each scheme and kind.
        placeholder: placeholder(&format!(
            "{}{prefix} ({kind:?})",
            url.origin().ascii_serialization()
        )),
        origins: vec![origin(url)?],
        usage: Usage::Reads { header: login.header, prefix: prefix.into() },
        allow,
        deny,
        value: login.value.clone().ok().map(Issued::lasting),
    };
    Some(Credential { account, source: login.value.err() })
}
