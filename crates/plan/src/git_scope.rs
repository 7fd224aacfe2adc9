//! `--git-scope`: the repositories that `GH_TOKEN` is limited to.
//!
//! A guest can add a remote. So the project's remotes are read only when the scope is set, and the user then confirms
//! them.

use std::collections::BTreeSet;
use std::path::Path;

use brig_base::{Context, Failure, Notice, Result};
use brig_config::profile::{Profile, Proxying};
use brig_egress::Host;
use brig_state::record::Record;
use url::Url;

use crate::request::Request;

/// The credential that `--git-scope` limits.
pub const TOKEN: &str = "GH_TOKEN";

/// The repositories in the scope, sorted, each as `host/owner/name`.
pub(crate) fn resolve(
    context: &Context,
    profile: &Profile,
    record: &Record,
    request: &Request,
    project: Option<&Path>,
) -> Result<Vec<String>> {
    if request.settings.git_scope.is_none() && !record.git_remotes.is_empty() {
        return Ok(record.git_remotes.clone());
    }
    let proxy = profile.proxy_of(TOKEN).ok_or_else(|| {
        Failure::general(format!(
            "--git-scope narrows {TOKEN}, which {} does not proxy",
            profile.name
        ))
        .action(format!("bind {TOKEN} with a `proxy` in the profile, or use --no-git-scope"))
    })?;
    let hosts = proxy.hosts.join(", ");
    let in_reach = |url: &str| {
        let (host, path) = repository(url)?;
        let is_granted =
            proxy.hosts.iter().any(|granted| Host::parse(granted).as_ref() == Some(&host));
        is_granted.then(|| format!("{host}/{path}"))
    };
    let mut found = BTreeSet::new();
    for url in &request.git_remotes {
        // The address is not repeated, since it may hold a token.
        found.insert(in_reach(url).ok_or_else(|| {
            Failure::usage(format!("--git-remote takes a repository's address at one of {hosts}"))
        })?);
    }
    if let Some(project) = project.filter(|_| found.is_empty()) {
        let remotes = brig_base::git::config(context, project, r"^remote\..*\.(push)?url$")?;
        found.extend(remotes.iter().filter_map(|remote| in_reach(&remote.value)));
    }
    if found.is_empty() {
        return Err(Failure::general(format!(
            "--git-scope finds no remote of the project at {hosts}"
        ))
        .action("name one with --git-remote URL, or use --no-git-scope"));
    }
    Ok(found.into_iter().collect())
}

/// The host and the path of a remote, in any of git's spellings, or with no scheme.
fn repository(remote: &str) -> Option<(Host, String)> {
    let url = match remote.contains("://") {
        true => Url::parse(remote),
        false => Url::parse(&format!("ssh://{}", remote.replacen(':', "/", 1))),
    };
    let url = url.ok()?;
    let path = url.path().trim_matches('/').to_ascii_lowercase();
    let path = path.strip_suffix(".git").unwrap_or(&path);
    let is_plain = |part: &str| {
        !part.trim_matches('.').is_empty()
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    // A path with only an owner is refused, since in the API all of that owner's repositories lie below it.
    (path.contains('/') && path.split('/').all(is_plain))
        .then_some((Host::parse(url.host_str()?)?, path.into()))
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
