//! `--git-scope`: the repositories that `GH_TOKEN` is limited to.
//!
//! A guest can add a remote. So the project's remotes are read only at a project session's first run, which lists
//! them, and when the user sets the scope, who then confirms them.

use std::collections::BTreeSet;
use std::path::Path;

use brig_base::{Context, Failure, Notice, Result};
use brig_config::profile::{Profile, Proxy, Proxying, ValueRef};
use brig_egress::{Host, repository_path};
use brig_state::record::Record;
use url::Url;

use crate::request::Request;

/// The credential that `--git-scope` limits.
pub const TOKEN: &str = "GH_TOKEN";
/// The secret that holds the token for every agent.
pub const STORED_TOKEN: &str = "gh-token";
/// Why a session whose scope is empty does not get the token.
pub(crate) const NO_REMOTE: &str = "the project had no remote at its hosts at the first run; --git-scope reads them again, \
    and --git-remote URL names one";

/// The repositories in the scope, sorted, each as `host/owner/name`.
pub(crate) fn resolve(
    context: &Context,
    profile: &Profile,
    record: &Record,
    request: &Request,
    project: Option<&Path>,
) -> Result<Vec<String>> {
    let remembered = record.git_remotes.as_ref().filter(|remotes| !remotes.is_empty());
    if let Some(remotes) = remembered.filter(|_| request.settings.git_scope.is_none()) {
        return Ok(remotes.clone());
    }
    let proxy = profile.proxy_of(TOKEN).ok_or_else(|| {
        Failure::general(format!(
            "--git-scope narrows {TOKEN}, which {} does not proxy",
            profile.name
        ))
        .action(format!("bind {TOKEN} with a `proxy` in the profile, or use --no-git-scope"))
    })?;
    let hosts = proxy.hosts.join(", ");
    let mut found = BTreeSet::new();
    for url in &request.git_remotes {
        // The address is not repeated, since it may hold a token.
        found.insert(in_reach(proxy, url).ok_or_else(|| {
            Failure::usage(format!("--git-remote takes a repository's address at one of {hosts}"))
        })?);
    }
    if let Some(project) = project.filter(|_| found.is_empty()) {
        found = of_project(context, proxy, project)?;
    }
    if found.is_empty() {
        return Err(Failure::general(format!(
            "--git-scope finds no remote of the project at {hosts}"
        ))
        .action("name one with --git-remote URL, or use --no-git-scope"));
    }
    Ok(found.into_iter().collect())
}

/// The repositories of a scope that nobody has asked for: the remotes that the project had at the session's first run.
/// It is `None` while they cannot be read.
pub(crate) fn by_default(
    context: &Context,
    profile: &Profile,
    record: &Record,
    project: Option<&Path>,
) -> Option<Vec<String>> {
    let read = || {
        Some(of_project(context, profile.proxy_of(TOKEN)?, project?).ok()?.into_iter().collect())
    };
    record.git_remotes.clone().or_else(read)
}

fn of_project(context: &Context, proxy: &Proxy, project: &Path) -> Result<BTreeSet<String>> {
    let remotes = brig_base::git::config(context, project, r"^remote\..*\.(push)?url$")?;
    Ok(remotes.iter().filter_map(|remote| in_reach(proxy, &remote.value)).collect())
}

/// The repository of a remote, if the token is for its host.
fn in_reach(proxy: &Proxy, remote: &str) -> Option<String> {
    let (host, path) = repository(remote)?;
    let is_granted = proxy.hosts.iter().any(|granted| Host::parse(granted).as_ref() == Some(&host));
    is_granted.then(|| format!("{host}/{path}"))
}

/// A remote as a URL, from any of git's spellings, or from one with no scheme.
pub fn remote_url(remote: &str) -> Option<Url> {
    match remote.contains("://") {
        true => Url::parse(remote).ok(),
        false => Url::parse(&format!("ssh://{}", remote.replacen(':', "/", 1))).ok(),
    }
}

fn repository(remote: &str) -> Option<(Host, String)> {
    let url = remote_url(remote)?;
    Some((Host::parse(url.host_str()?)?, repository_path(url.path())?))
}

/// The hosts of `BRIG_GIT_HOSTS`, for which the proxy adds the token too. The sandbox keeps them, so that a
/// command from another shell does not take the token from an agent.
pub(crate) fn token_hosts(
    context: &Context,
    agent: &str,
    record: &Record,
    proxying: Proxying,
) -> Vec<String> {
    let Some(listed) = context.value(agent, "GIT_HOSTS").filter(|_| proxying != Proxying::Never)
    else {
        return if proxying == Proxying::Never { Vec::new() } else { record.git_hosts.clone() };
    };
    let name = |host: &str| {
        let name = Host::parse(host.split_once(':').map_or(host, |(name, _)| name));
        if name.is_none() {
            let notice = Notice::new(format!(
                "{host} does not get {TOKEN}, which is added only for a host that has a name"
            ));
            context
                .warn(notice.action("to give the guest the token itself, pass --no-proxy-secrets"));
        }
        name.map(|name| name.to_string())
    };
    listed.split_whitespace().filter_map(name).collect()
}

/// Has a profile that takes the token only from the user's variable take the stored one too. That is for a project
/// session whose token has a scope.
pub fn add_stored_token(profile: &mut Profile) {
    let own = ValueRef::Env(TOKEN.into());
    for binding in
        profile.env.iter_mut().filter(|binding| binding.name == TOKEN && binding.proxy.is_some())
    {
        if let Some(variable) = binding.single.take_if(|single| *single == own) {
            binding.refs = vec![variable, ValueRef::Secret(STORED_TOKEN.into())];
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn what_is_not_one_repository_of_a_host_is_none() {
        for remote in [
            "",
            "../app",
            "/srv/me/app",
            "https://git.test/me",
            "https://git.test/me/app/..",
            "git.test:me/a b",
        ] {
            assert_eq!(repository(remote), None, "{remote}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_spelling_of_a_remote_is_the_same_repository(
            start in "https://(me:pw@)?Git\\.test/|ssh://git@git\\.test(:22)?/|git@git\\.test:/?|git\\.test/",
            path in "[A-Z][a-f_-]{0,5}/[a-f][a-f.]{0,5}",
            end in "(\\.git)?/?",
        ) {
            let (host, found) = repository(&format!("{start}{path}{end}")).unwrap();
            prop_assert_eq!((host.as_str(), found), ("git.test", path.to_lowercase()));
        }
    }
}
