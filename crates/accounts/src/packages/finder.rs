//! What the readers of the tools' settings share: reading files, and noting registries and logins.

use std::path::{Path, PathBuf};

use brig_base::text::printable;
use brig_base::{Context, Notice, files, tokens};
use brig_config::place;
use brig_egress::Origin;
use brig_protocol::CA_BUNDLES;
use serde_json::Value;
use url::Url;

use super::login::{self, Kind, Login};
use super::netrc::Netrc;
use crate::{Accounts, Consent, GuestFile, Question, Server, origin, placeholder, reading};

/// What a tool is given where it must have a login to go on. The proxy knows it by its start.
pub const STAND_IN: &str = "login";
/// The most pairings that one project may ask for.
pub const MAX_PAIRINGS: usize = 16;

/// What a plan says of how the registries are to be found.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub project: Option<&'a Path>,
    pub has_docker: bool,
    /// The hosts of `GH_TOKEN`, where `--git-scope` alone decides which repositories are read.
    pub git_hosts: &'a [String],
    pub consent: Consent<'a>,
}

/// A settings file.
pub struct File {
    /// Its path in messages.
    pub shown: String,
    pub path: PathBuf,
    pub text: String,
    /// Whether it is the project's, so that it may only ask for a pairing.
    pub is_projects: bool,
}

/// Collects what the tools' settings say.
pub struct Finder<'a> {
    pub context: &'a Context,
    pub terms: Terms<'a>,
    pub netrc: Netrc,
    /// The name of the tool whose settings are being read.
    pub tool: &'static str,
    pub pairings: usize,
    /// The repositories that Maven and Gradle use.
    pub java_urls: Vec<Url>,
    pub found: Accounts,
}

impl Finder<'_> {
    pub fn leave_out(&mut self, place: &str, why: impl std::fmt::Display) {
        let line = printable(&format!("{place}: {why}"));
        if !self.found.left_out.contains(&line) {
            self.found.left_out.push(line);
        }
    }

    /// Reads and parses the files at `places`, in their order. A place with no `/`, `~` or `$` at its start is in the
    /// project.
    pub fn parsed<T>(
        &mut self,
        places: &[&str],
        parse: impl Fn(&File) -> Result<T, String>,
    ) -> Vec<(File, T)> {
        let mut all: Vec<(File, T)> = Vec::new();
        for place in places {
            if !place.starts_with(['/', '~', '$']) {
                let paths = self
                    .terms
                    .project
                    .into_iter()
                    .flat_map(|top| brig_base::glob::expand(top, place));
                let read = paths.take(MAX_PAIRINGS).filter_map(|path| {
                    let text = files::read_text(&path)?.trim_start_matches('\u{feff}').into();
                    let shown = format!(
                        "the project's {}",
                        path.strip_prefix(self.terms.project?).ok()?.display()
                    );
                    Some(File { shown, path, text, is_projects: true })
                });
                // The tool itself tells of a project's file that it cannot read.
                all.extend(read.filter_map(|file| parse(&file).ok().map(|parsed| (file, parsed))));
                continue;
            }
            for path in Vec::from_iter(
                place::expand(self.context, &[place.to_string()]).flat_map(reading::matching),
            ) {
                let shown = self.context.abbreviate(&path);
                let read = || -> Result<_, String> {
                    let is_new = all.iter().all(|(old, _)| old.path != path);
                    let Some(text) = reading::users_text(self.context, &path)?.filter(|_| is_new)
                    else {
                        return Ok(None);
                    };
                    let file =
                        File { shown: shown.clone(), path: path.clone(), text, is_projects: false };
                    parse(&file).map(|parsed| Some((file, parsed)))
                };
                match read() {
                    Ok(found) => all.extend(found),
                    Err(why) => self.leave_out(&shown, why),
                }
            }
        }
        all
    }

    /// As [`Finder::parsed`], for JSON, TOML and YAML.
    pub fn trees(&mut self, places: &[&str]) -> Vec<(File, Value)> {
        self.parsed(places, |file| reading::tree(&file.path, &file.text))
    }

    /// The user's variables whose names, in lower case, begin with `start`, sorted.
    pub fn variables(&self, start: &str) -> Vec<(String, String)> {
        let all = self.context.variables().into_iter().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let mut found =
            Vec::from_iter(all.filter(|(name, _)| name.to_ascii_lowercase().starts_with(start)));
        found.sort();
        found
    }

    /// Replaces each `${NAME}`, `${NAME?}` and `${NAME:-default}`, and adds to `used` the variables that are set.
    pub fn expand(&self, text: &str, used: &mut Vec<String>) -> String {
        reading::substitute(text, ["${", "}"], |inner| {
            let (name, default) = inner
                .split_once('-')
                .map_or((inner, None), |(name, default)| (name, Some(default)));
            let is_optional = name.ends_with('?');
            let name = name.trim_end_matches([':', '?']);
            let value = self.context.var(name).inspect(|_| used.push(name.into()));
            value.or(default.map(Into::into)).or(is_optional.then(String::new))
        })
    }

    /// Notes a registry that the user's own settings name, with the login in its URL or else that of `.netrc`. Returns
    /// the text to give the guest.
    pub fn registry(&mut self, place: &str, text: &str, kind: Kind) -> String {
        let Some((url, login)) = login::split_url(text) else {
            return match text.split_once("://").zip(text.rsplit_once('@')) {
                // git needs the user of an address for SSH.
                Some(((scheme, _), (_, rest))) if !scheme.ends_with("ssh") => {
                    format!("{scheme}://{rest}")
                }
                _ => tokens::masked(text, "REDACTED"),
            };
        };
        if url.query().is_some() || tokens::is_in_path(url.path().split('/')) {
            // The tool must still fail there, or it would look for a private package on the public registry.
            self.leave_out(
                place,
                format!(
                    "the token in the address of a registry at {}; give it as a login",
                    url.authority()
                ),
            );
            return format!("{}/brig-left-out-a-token/", url.origin().ascii_serialization());
        }
        self.add_server(&url);
        let given = match login {
            Some(_) => format!("{}{url}", if text.starts_with("sparse+") { "sparse+" } else { "" }),
            None => text.into(),
        };
        let of_netrc = || match kind {
            Kind::Python => self.netrc.login_for(&url, true),
            // Go passes over the default entry, and sends no login in the clear.
            Kind::Go if url.scheme() == "https" => self.netrc.login_for(&url, false),
            _ => None,
        };
        login.or_else(of_netrc).into_iter().for_each(|login| self.grant(&url, kind, place, login));
        given
    }

    pub fn add_server(&mut self, url: &Url) -> &mut Server {
        let servers = &mut self.found.servers;
        let is_same = |old: &Server| {
            old.url.as_str().trim_end_matches('/') == url.as_str().trim_end_matches('/')
        };
        let index = servers.iter().position(is_same).unwrap_or_else(|| {
            servers.push(Server {
                name: self.tool.into(),
                url: url.clone(),
                credentials: Vec::new(),
                is_chosen: true,
            });
            servers.len() - 1
        });
        &mut servers[index]
    }

    /// Has the proxy add a login to the reads of a registry, in place of any that was found before.
    pub fn grant(&mut self, url: &Url, kind: Kind, place: &str, login: Login) {
        let Some(credential) = login::credential(url, kind, login) else { return };
        self.found
            .credentials
            .retain(|old| old.account.placeholder != credential.account.placeholder);
        self.found.credentials.push(credential);
        self.add_server(url).credentials = vec![place.into()];
    }

    /// Whether the reads of `url` get a login, or with `login` that very one.
    pub fn has_login(&self, url: &Url, login: Option<&Login>) -> bool {
        self.found.credentials.iter().any(|own| {
            own.account.origins.iter().any(|own| Some(own) == origin(url).as_ref())
                && login::is_below(url, &own.account)
                && login.is_none_or(|login| login.is_value_of(own))
        })
    }

    /// Grants a login that `file` names. A project's file needs the user's consent to sending `what` to that registry.
    /// Returns whether the registry's reads get a login.
    pub fn grant_by(
        &mut self,
        file: &File,
        url: &Url,
        kind: Kind,
        what: &str,
        login: Login,
    ) -> bool {
        if !file.is_projects {
            self.grant(url, kind, &file.shown, login);
            return true;
        } else if self.has_login(url, Some(&login)) {
            return true;
        }
        self.pairings += 1;
        let key = format!("send {what} to {url}");
        let pairing =
            printable(&format!("{} sends {what} to {url}", file.shown)).replace('\n', " ");
        match (self.terms.consent)(&key) {
            _ if self.pairings > MAX_PAIRINGS => {
                self.leave_out(&file.shown, format!("logins past the first {MAX_PAIRINGS}"))
            }
            Some(true) => self.grant(url, kind, what, login),
            Some(false) => self
                .leave_out(&pairing, "you said no; a login in your own settings needs no question"),
            None if self.found.questions.iter().any(|old| old.key == key) => {}
            None => {
                let doubt = if self.context.guests_changed(&file.path) {
                    ", and a sandbox could have written that file"
                } else {
                    ""
                };
                let is_local = Origin::of_url(url).is_some_and(|own| own.is_loopback());
                let port = if is_local {
                    ", and open that port of this machine to the sandbox"
                } else {
                    ""
                };
                let unasked = Notice::new(format!("{pairing}, which you have not confirmed"));
                self.found.questions.push(Question {
                    key,
                    text: format!("{pairing}{doubt}. Send it there, to read packages only{port}?"),
                    unasked: unasked.action(
                        "run this once on a terminal, or put that login in your own settings",
                    ),
                });
            }
        }
        self.has_login(url, None)
    }

    /// As [`Finder::grant_by`], for a login that was made from the variables `used`. A project's file still names those
    /// in the guest, so there they get a placeholder.
    pub fn grant_from_variables(
        &mut self,
        file: &File,
        url: &Url,
        kind: Kind,
        used: &[String],
        login: Login,
    ) -> bool {
        // A login that is written out in the project is the guest's already.
        let is_due = !file.is_projects || !used.is_empty();
        let what = format!("your variable {}", used.join(" and "));
        self.found.withheld.extend_from_slice(used);
        let has_login = is_due && self.grant_by(file, url, kind, &what, login);
        for name in used.iter().filter(|_| has_login && file.is_projects) {
            self.give(name, placeholder(STAND_IN));
        }
        has_login
    }

    /// Sets a variable in the guest.
    pub fn give(&mut self, name: &str, value: String) {
        self.found.variables.insert(name.into(), value);
    }

    /// Gives the guest a file in its home, unless it would be empty.
    pub fn write(&mut self, path: &str, text: String) {
        self.found.files.extend((!text.is_empty()).then(|| (path.into(), GuestFile::Text(text))));
    }

    /// Gives the guest keys of a settings file in its home, unless there are none.
    pub fn write_keys(&mut self, path: &str, keys: Value) {
        self.found
            .files
            .extend((!keys.is_null()).then(|| (path.into(), GuestFile::Settings(keys))));
    }

    /// Has the guest and the proxy trust the CAs in a file that the user's settings name.
    pub fn trust(&mut self, path: &str) {
        let path = self.context.dirs.home.join(self.context.expand_home(path));
        // Both have the system's own bundle already.
        let is_new = CA_BUNDLES.iter().all(|bundle| path != Path::new(bundle));
        self.found
            .ca_files
            .extend((is_new && !reading::is_guests(self.context, &path)).then_some(path));
    }
}

/// The fields of a mapping. Any other value has none.
pub fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}
