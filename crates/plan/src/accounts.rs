//! The user's model provider and package registries, as far as a plan's sandbox gets them.

use std::cell::LazyCell;
use std::path::Path;

use brig_accounts::{Accounts, packages, providers};
use brig_base::{Context, Failure, Result};
use brig_config::profile::Profile;
use brig_egress::{KnownHost, Origin, Pattern};
use brig_state::consents::Consents;
use brig_state::project::Project;

use crate::Plan;
use crate::credentials::Bindings;
use crate::git_scope::TOKEN;
use crate::probe::Probe;
use crate::request::Request;

/// The consents of a plan's project. They are read only if there is a question.
pub(crate) struct ProjectConsents<'a>(
    LazyCell<Result<Consents>, Box<dyn FnOnce() -> Result<Consents> + 'a>>,
);

impl<'a> ProjectConsents<'a> {
    pub fn new(context: &'a Context, project: Option<&'a Path>) -> ProjectConsents<'a> {
        ProjectConsents(LazyCell::new(Box::new(move || {
            let all = Project::all(context);
            let known = project.and_then(|top| Project::find(&all, top));
            known.map_or(Ok(Consents::default()), |known| Consents::load(context, &known.id))
        })))
    }

    /// The answer to a question. If the file cannot be read it is a no, and [`ProjectConsents::into_failure`] says why.
    fn get(&self, key: &str) -> Option<bool> {
        self.0.as_ref().map_or(Some(false), |consents| consents.get(key))
    }

    pub fn into_failure(self) -> Option<Failure> {
        LazyCell::get(&self.0)?.as_ref().err().cloned()
    }
}

/// The providers of the plan's agent. The bindings lose the variables that those give in their place.
pub(crate) fn provider(
    context: &Context,
    probe: &Probe,
    request: &Request,
    profile: &Profile,
    bindings: &mut Bindings,
    consents: &ProjectConsents<'_>,
) -> Result<Accounts> {
    if request.command.logs_in || !context.switch(&profile.name, "HOST_PROVIDER", true)? {
        return Ok(Accounts::default());
    }
    let has_proxy = probe.has_additions();
    let found = providers::find(
        context,
        providers::Terms {
            profile,
            is_project_session: probe.root.is_some() && has_proxy,
            allow_denied: context
                .setting(&profile.name, "ALLOW_DENIED")
                .map(|_| bindings.allow_denied),
            is_bound: &|name, host| bindings.takes_to(profile, name, host),
            consent: &|key| consents.get(key),
        },
    );
    let Some(chosen) = found.servers.iter().find(|server| server.is_chosen) else {
        bindings.stop_forwarding(&found);
        return Ok(found);
    };
    // A user who gives the guest a base URL or a cloud's switch themselves has chosen the sandbox's provider.
    let chooses = |name: &String| {
        found
            .variables
            .get(name)
            .is_some_and(|value| value.starts_with("http") || name.contains("_USE_"))
    };
    let is_in_profile = profile.env.iter().any(|own| own.value.is_some() && chooses(&own.name));
    let mut passed =
        bindings.env.iter().map(|own| &own.name).chain(request.env.iter().map(|(name, _)| name));
    if is_in_profile && !profile.is_from_repository() || !has_proxy && passed.any(chooses) {
        return Ok(Accounts::default());
    } else if !has_proxy {
        let names = Vec::from_iter(found.variables.keys().map(String::as_str)).join(" ");
        let failure = Failure::general("this runtime has no secret proxy")
            .action("run with BRIG_RUNTIME=builtin");
        let failure = failure
            .action(format!("or give the guest the values themselves: BRIG_FORWARD_ENV='{names}'"));
        return Ok(Accounts {
            refused: Some(providers::refusal(profile, chosen.url.authority(), failure)),
            ..Accounts::default()
        });
    }
    bindings.stop_forwarding(&found);
    Ok(found)
}

/// The user's package registries.
pub(crate) fn registries(
    context: &Context,
    profile: &Profile,
    project: Option<&Path>,
    has_docker: bool,
    consents: &ProjectConsents<'_>,
) -> Accounts {
    let git_hosts = profile.proxy_of(TOKEN).map_or(&[][..], |proxy| &proxy.hosts);
    let terms =
        packages::Terms { project, has_docker, git_hosts, consent: &|key| consents.get(key) };
    let mut found = packages::find(context, terms);
    // A project's file may name any variable.
    found.variables.retain(|name, _| !crate::credentials::is_structural(name));
    found
}

impl Plan {
    /// The provider's accounts, and then the registries'.
    pub fn accounts(&self) -> [&Accounts; 2] {
        [&self.provider, &self.registries]
    }

    /// Whether the secret proxy has an account's credential to add.
    pub fn proxies_accounts(&self) -> bool {
        self.accounts().iter().any(|own| !own.credentials.is_empty())
    }

    /// Adds the accounts' servers to the record. Those of earlier commands stay while the sandbox runs, so that a
    /// second shell with other variables cuts no agent off from its provider.
    pub fn remember_origins(&mut self, is_running: bool) {
        let found = Vec::from_iter(self.accounts().into_iter().flat_map(Accounts::origins));
        let origins = &mut self.record.account_origins;
        origins.retain(|_| is_running);
        origins.extend(found);
        origins.sort();
        origins.dedup();
    }

    /// The accounts' servers, as hosts that need no question.
    pub(crate) fn hosts_of_accounts(&self) -> impl Iterator<Item = KnownHost> {
        let patterns = self
            .record
            .account_origins
            .iter()
            .filter_map(|origin| Pattern::of_url(&origin.parse().ok()?));
        patterns.map(|pattern| KnownHost {
            pattern,
            reason: "your settings name it as a provider or a registry".into(),
        })
    }

    /// The ports of the host's loopback on which the accounts have servers.
    pub fn loopback_ports(&self) -> Vec<u16> {
        let origins = self.record.account_origins.iter().filter_map(|origin| Origin::parse(origin));
        origins.filter(Origin::is_loopback).map(|origin| origin.port).collect()
    }

    /// The ports of the host's loopback that the guest may reach. A policy that denies by default keeps the accounts'
    /// closed, and so does an administrator's restriction of `hostPorts`.
    pub fn open_host_ports(&self) -> Vec<u16> {
        let opens = self.may_go_beyond_policy()
            && !self.filter.is_sealed
            && self.restrictions.host_ports.is_none();
        self.settings
            .host_ports
            .iter()
            .copied()
            .chain(self.loopback_ports().into_iter().filter(|_| opens))
            .collect()
    }
}
