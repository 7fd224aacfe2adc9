//! Agent profiles. docs/profiles.md gives the format.

mod catalog;
mod extend;
mod login;
mod network;
mod provider;
mod proxy;
mod repository;
mod schema;
mod validate;

pub use catalog::{ALIASES, Agent, Catalog};
pub use login::Login;
pub use network::AgentSettings;
pub use provider::{Cloud, Provider, Providers, Reference};
pub use proxy::{Allow, Proxy, Proxying, Refresh};
pub use repository::from_repository;
pub use schema::*;
pub use validate::check_variable;

use std::path::Path;

use brig_base::Context;
use brig_base::paths::real_prefix;

use crate::document::{Document, Named, Problem};
use crate::settings::Layer;

impl Named for Profile {
    const NOUN: &str = "profile";

    fn load(document: &Document) -> Result<Profile, Problem> {
        let mut profile: Profile = document.parse()?;
        let check = if profile.extends.is_some() { validate::fold } else { validate::normalise };
        check(&mut profile).map_err(|invalid| document.explain(invalid))?;
        Ok(profile)
    }

    fn name(&self) -> &str {
        &self.name
    }
}

impl Profile {
    /// Whether `allowTokens` lists this path, or a directory above it.
    pub fn allows_tokens_in(&self, context: &Context, path: &Path) -> bool {
        self.allow_tokens
            .iter()
            .filter(|listed| !listed.is_empty())
            .map(|listed| context.expand_home(listed))
            .any(|listed| {
                path.starts_with(&listed)
                    || listed.is_absolute() && path.starts_with(real_prefix(&listed))
            })
    }

    /// A profile that has nothing but a name, and cannot run.
    pub fn named(name: &str) -> Profile {
        Profile { name: name.into(), ..Profile::default() }
    }

    /// Whether a Brigfile defines this profile, which is then not trusted.
    pub fn is_from_repository(&self) -> bool {
        self.name.starts_with(REPOSITORY_PREFIX)
    }

    /// The agent to name in `brig login` and `brig secret import`: the built-in that a repository's profile extends, or
    /// else the profile's own name. No other profile keeps its `extends` once it is complete.
    pub fn catalog_name(&self) -> &str {
        self.extends.as_ref().unwrap_or(&self.name)
    }

    /// The name as its file gives it.
    pub fn declared_name(&self) -> &str {
        self.name.strip_prefix(REPOSITORY_PREFIX).unwrap_or(&self.name)
    }

    pub fn kind(&self) -> Kind {
        self.kind.unwrap_or(Kind::Agent)
    }

    pub fn secret(&self, name: &str) -> Option<&SecretSpec> {
        self.secrets.iter().find(|secret| secret.name == name)
    }

    /// The proxy rule for a variable. It still applies if `BRIG_FORWARD_ENV` has replaced the variable's binding.
    pub fn proxy_of(&self, variable: &str) -> Option<&Proxy> {
        let bound = self.env.iter().find(|binding| binding.name == variable);
        bound.and_then(|binding| binding.proxy.as_ref()).or(self.proxies.get(variable))
    }

    /// Decides which credentials are proxied. `asked` is what the settings say of `proxySecrets`, and `has_proxy` is
    /// whether the runtime has a secret proxy.
    pub fn proxying(&self, asked: Option<bool>, has_proxy: bool) -> Proxying {
        let has_rule = self.proxy_rules().next().is_some() || self.login.is_some();
        match asked {
            Some(true) => Proxying::Always,
            // Only the proxy can enforce an `allow`.
            None if self.proxy_rules().any(|proxy| proxy.allow.is_some()) => Proxying::Always,
            None if has_proxy && has_rule => Proxying::WithRule,
            _ => Proxying::Never,
        }
    }

    /// The profile's settings in two layers: those that it has from a built-in profile, and its own. The user's config
    /// lies between them.
    pub fn layers(&self) -> [Layer; 2] {
        let all = Layer {
            image: Some(self.image.clone()),
            mem: Some(self.mem),
            cpus: Some(self.cpus),
            network: self.network,
            ..self.settings.clone()
        };
        [true, false].map(|is_built_in| {
            all.only(|setting| self.built_in_keys.contains(&setting.key()) == is_built_in)
        })
    }

    fn proxy_rules(&self) -> impl Iterator<Item = &Proxy> {
        let of_env = self.env.iter().filter_map(|binding| binding.proxy.as_ref());
        let of_files = self.files.iter().filter_map(|file| file.proxy.as_ref());
        of_env.chain(of_files).chain(self.proxies.values())
    }

    /// Makes the secret proxy add a variable's value for these hosts too.
    pub fn add_proxy_hosts(&mut self, variable: &str, hosts: &[String]) {
        let bound = self
            .env
            .iter_mut()
            .filter(|binding| binding.name == variable)
            .filter_map(|binding| binding.proxy.as_mut());
        for proxy in bound.chain(self.proxies.get_mut(variable)) {
            let new =
                Vec::from_iter(hosts.iter().filter(|host| !proxy.hosts.contains(host)).cloned());
            proxy.hosts.extend(new);
        }
    }

    /// The secrets that would be delivered to the file in which `brig login` puts its login.
    pub fn replaced_by_login(&self) -> impl Iterator<Item = &str> {
        let is_replaced =
            |file: &&FileSpec| self.login.as_ref().is_some_and(|login| login.file == file.path);
        self.files.iter().filter(is_replaced).filter_map(|file| file.source.secret())
    }

    /// Drops the delivered file, such as an imported login, whose place the file of `brig login` takes.
    pub fn prefer_login(&mut self) {
        let file = self.login.as_ref().map(|login| &login.file);
        self.files.retain(|imported| Some(&imported.path) != file);
    }

    /// Makes a path of the guest home outlive `stop`, if a tmpfs covers it.
    pub fn keep(&mut self, path: &str, is_file: bool) {
        if validate::is_covered(self, path, VolumeKind::Tmpfs)
            && !validate::is_covered(self, path, VolumeKind::Hostmount)
        {
            let size = None;
            let at = None;
            let source = None;
            self.volumes.push(Volume {
                kind: VolumeKind::Hostmount,
                path: path.into(),
                size,
                at,
                file: is_file,
                keep: false,
                source,
            });
        }
    }

    /// The paths in the guest home that may hold a login or a delivered secret.
    pub fn login_files(&self) -> impl Iterator<Item = &String> {
        let delivered = self.files.iter().map(|file| &file.path);
        delivered
            .chain(self.login.iter().map(|login| &login.file))
            .chain(&self.stale_credential_files)
    }

    /// Where a path of the guest home appears in the guest, once a tmpfs has moved it with `at`.
    pub fn guest_path(&self, path: &str) -> String {
        let moved = self.volumes.iter().find_map(|volume| {
            Some(format!("{}{}", volume.at.as_ref()?, suffix_under(path, &volume.path)?))
        });
        moved.unwrap_or_else(|| format!("{}/{path}", self.guest_home.trim_end_matches('/')))
    }
}

/// What follows `top` in `path`, when `path` is at or under it.
fn suffix_under<'a>(path: &'a str, top: &str) -> Option<&'a str> {
    path.strip_prefix(top).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}
