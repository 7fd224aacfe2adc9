//! Agent profiles. docs/profiles.md gives the format.

mod catalog;
mod proxy;
mod schema;
mod validate;

pub use catalog::{ALIASES, Agent, Catalog};
pub use proxy::{Proxy, Refresh};
pub use schema::*;

use crate::document::{Document, Named, Problem};

impl Named for Profile {
    const NOUN: &str = "profile";

    fn load(document: &Document) -> Result<Profile, Problem> {
        let mut profile: Profile = document.parse()?;
        validate::normalise(&mut profile).map_err(|invalid| document.explain(invalid))?;
        Ok(profile)
    }

    fn name(&self) -> &str {
        &self.name
    }
}

impl Profile {
    pub fn kind(&self) -> Kind {
        self.kind.unwrap_or(Kind::Agent)
    }

    pub fn secret(&self, name: &str) -> Option<&SecretSpec> {
        self.secrets.iter().find(|secret| secret.name == name)
    }

    /// `BRIG_FORWARD_ENV` may have replaced the variable's binding, and its hosts still hold.
    pub fn proxy_of(&self, variable: &str) -> Option<&Proxy> {
        let bound = self.env.iter().find(|binding| binding.name == variable);
        bound.and_then(|binding| binding.proxy.as_ref()).or(self.proxies.get(variable))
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
