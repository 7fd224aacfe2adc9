//! A registry's login, from Docker's `config.json` or the credential helper that it names.

use std::collections::HashMap;
use std::io;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brig_base::{Context, files, tool};
use serde::Deserialize;
use zeroize::Zeroizing;

use crate::source::{DOCKER_HUB, canonical_registry, without_scheme};

/// Docker files its hub's login under this name.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";
/// How long a credential helper may take: long enough to unlock a keyring.
const HELPER_TIMEOUT: Duration = Duration::from_secs(60);

pub enum Login {
    /// A user and a password, as `user:password`.
    Password(Zeroizing<Vec<u8>>),
    RefreshToken(Zeroizing<String>),
}

type Found = Result<Option<Login>, String>;

/// A login that is looked up on first use, so that a helper runs only once the registry has asked.
pub struct Lookup(LazyLock<Found, Box<dyn FnOnce() -> Found + Send>>);

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Config {
    auths: Option<HashMap<String, Entry>>,
    creds_store: String,
    cred_helpers: Option<HashMap<String, String>>,
}

/// An entry of `auths`, or a helper's answer.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    auth: Zeroizing<String>,
    #[serde(alias = "Username")]
    username: String,
    #[serde(alias = "Secret")]
    password: Zeroizing<String>,
    identitytoken: Zeroizing<String>,
}

impl Lookup {
    pub fn new(context: &Context, registry: &str) -> Lookup {
        let later: Box<dyn FnOnce() -> Found + Send> = match read_config(context) {
            Err(cause) => Box::new(|| Err(cause)),
            Ok(config) => {
                let own = for_registry(config.cred_helpers, registry);
                let helper = own.or(Some(config.creds_store)).filter(|name| !name.is_empty());
                let helper = helper.map(|name| format!("docker-credential-{name}"));
                let helper = helper.map(|name| (context.which(&name), context.safe_path(), name));
                let stored = for_registry(config.auths, registry).unwrap_or_default();
                let server =
                    if registry == DOCKER_HUB { DOCKER_HUB_KEY } else { registry }.to_owned();
                Box::new(move || {
                    let Some((program, path, name)) = helper else { return stored.login() };
                    let program = program.ok_or(format!("{name} is not on PATH"))?;
                    let answer = ask(Command::new(program).env("PATH", path), &server);
                    answer
                        .map_err(|error| format!("{name} failed: {error}"))?
                        .unwrap_or(stored)
                        .login()
                })
            }
        };
        Lookup(LazyLock::new(later))
    }

    /// Returns a lookup that finds no login.
    pub fn none() -> Lookup {
        Lookup(LazyLock::new(Box::new(|| Ok(None))))
    }

    pub fn get(&self) -> &Found {
        &self.0
    }
}

fn read_config(context: &Context) -> Result<Config, String> {
    let directory =
        context.path("DOCKER_CONFIG").unwrap_or_else(|| context.dirs.home.join(".docker"));
    let path = directory.join("config.json");
    let document = files::optional(files::read_user_text(&path))
        .map_err(|error| format!("{}: {error}", path.display()))?;
    match document.filter(|document| !document.trim().is_empty()) {
        // Only the line number is given, since the parser's own message can quote the file.
        Some(document) => serde_json::from_str(&document)
            .map_err(|error| format!("{} is damaged at line {}", path.display(), error.line())),
        None => Ok(Config::default()),
    }
}

fn for_registry<T>(entries: Option<HashMap<String, T>>, registry: &str) -> Option<T> {
    let host = |key: &str| canonical_registry(without_scheme(key).split('/').next().unwrap_or(key));
    let matching = entries?.into_iter().filter(|(key, _)| host(key) == registry);
    // The shortest key wins, since Docker keeps its hub's own tokens under longer names.
    matching.min_by_key(|(key, _)| key.len()).map(|(_, entry)| entry)
}

fn ask(helper: &mut Command, server: &str) -> io::Result<Option<Entry>> {
    let output = tool::output_within(helper.arg("get"), server.as_bytes(), HELPER_TIMEOUT)?;
    let answer = Zeroizing::new(output.stdout);
    if output.status.success() {
        serde_json::from_slice(&answer)
            .map(Some)
            .map_err(|_| io::Error::other("its answer is not JSON"))
    } else if answer.starts_with(b"credentials not found") {
        Ok(None)
    } else {
        Err(io::Error::other(output.status.to_string()))
    }
}

impl Entry {
    fn login(self) -> Found {
        Ok(Some(match &*self.username {
            _ if !self.identitytoken.is_empty() => Login::RefreshToken(self.identitytoken),
            "<token>" => Login::RefreshToken(self.password),
            _ if !self.auth.is_empty() => {
                let pair = STANDARD.decode(self.auth.trim());
                Login::Password(pair.map_err(|_| "its entry in config.json is not base64")?.into())
            }
            "" => return Ok(None),
            user => Login::Password([user, ":", &self.password].concat().into_bytes().into()),
        }))
    }
}
