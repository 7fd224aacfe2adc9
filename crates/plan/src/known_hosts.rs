//! The hosts that a sandbox reaches with no question.

use brig_base::Context;
use brig_config::posture::Internet;
use brig_config::profile::Profile;
use brig_config::settings::Source;
use brig_egress::{Access, KnownHost, Pattern};

use crate::Plan;
use crate::git_scope::TOKEN;
use crate::package_servers::{Needs, PackageServers};

impl Plan {
    /// Whether the user is asked about hosts that no rule names. A policy that denies by default refuses them instead.
    pub fn asks(&self) -> bool {
        self.settings.internet == Internet::Ask && self.may_go_beyond_policy()
    }

    /// Whether the sandbox may reach anything that no policy lists.
    pub fn may_go_beyond_policy(&self) -> bool {
        self.filter.closed_by.is_none()
            && self.settings.network != brig_config::posture::Posture::Offline
    }

    /// Works out [`Plan::package_servers`] and [`Plan::access`], from the rest of the plan and what has been learnt.
    pub fn find_known_hosts(&mut self, context: &Context) {
        let needs = Needs {
            defaults: self.asks(),
            gets_settings: self.host_config.is_some(),
            docker: self.settings.docker,
        };
        // Only brig's own gateway asks, or closes the local network.
        if self.can_protect {
            self.package_servers = PackageServers::find(context, needs);
        }
        let asks = self.settings.internet == Internet::Ask;
        // A remote that is only the project's needs a yes, and so does a code host that it has none at.
        let for_git = match (asks, &self.sources.git_scope) {
            (false, _) => token_hosts(&self.profile, None),
            (true, Source::Default) => Vec::new(),
            (true, _) => token_hosts(&self.profile, Some(&self.git_scope)),
        };
        let named = |hosts: &[String], reason: &str| {
            let patterns = hosts.iter().filter_map(|host| host.parse().ok());
            Vec::from_iter(patterns.map(|pattern| KnownHost { pattern, reason: reason.into() }))
        };
        let for_git = for_git
            .into_iter()
            .map(|pattern| KnownHost { pattern, reason: format!("{TOKEN} is for it") });
        let mut known: Vec<KnownHost> = Vec::new();
        for host in named(
            &self.profile.own_hosts(TOKEN),
            &format!("the profile {} lists it", self.profile.declared_name()),
        )
        .into_iter()
        .chain(named(&self.record.git_hosts, "BRIG_GIT_HOSTS names it"))
        .chain(for_git)
        .chain(self.package_servers.known_hosts(context))
        .chain(self.hosts_of_accounts())
        {
            if known.iter().all(|old| old.pattern != host.pattern) {
                known.push(host);
            }
        }
        let closed_urls = self
            .profile
            .connector_urls
            .iter()
            .filter(|_| !self.settings.connectors)
            .cloned()
            .collect();
        self.record.has_asked |= asks;
        self.access =
            Access { asks, known, closed_urls, reference: self.record.reference().to_string() };
    }
}

/// The hosts that get `GH_TOKEN`, on the port of HTTPS. With `repositories`, only the hosts that serve those.
pub fn token_hosts(profile: &Profile, repositories: Option<&[String]>) -> Vec<Pattern> {
    let serves = |host: &&String| {
        let sites = |all: &[String]| {
            let mut sites = all.iter().filter_map(|repository| repository.split('/').next());
            sites.any(|site| *host == site || host.ends_with(&format!(".{site}")))
        };
        repositories.is_none_or(sites)
    };
    let hosts = profile.proxy_of(TOKEN).into_iter().flat_map(|proxy| &proxy.hosts).filter(serves);
    hosts.filter_map(|host| Some(host.parse::<Pattern>().ok()?.on_port(Some(443)))).collect()
}
