//! The credentials and settings that each pod's brig gets, as the keys of one Secret.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::{fs, io};

use brig_base::failure::Kind;
use brig_base::secret::Secret;
use brig_base::{Context, Failure, Result, ResultExt};
use brig_config::profile::{Profile, Proxy};
use brig_plan::credentials::{Stored, Value};
use brig_sandbox::credentials::Credentials;
use brig_sandbox::git_access::GitAccess;
use brig_secrets::{Item, Provenance, Vault};

use super::layout::SecretData;
use crate::proposal::Proposal;

/// The prefix of the Secret's keys that become variables in the pod.
const VARIABLE: &str = "env.";
/// The prefix of the Secret's keys that go into the pod's secret store.
const STORED: &str = "secret.";
/// The `BRIG_*` settings that no record keeps, and that must therefore be sent to the pods as variables.
const SETTINGS: [&str; 8] = [
    "ALLOW_DENIED",
    "ALLOW_REFS",
    "FORWARD_ENV",
    "GIT_CONFIG",
    "GIT_HOSTS",
    "GIT_IDENTITY",
    "READY_TIMEOUT",
    "TRUST_WORKSPACE",
];

/// Collects the credentials and settings that the pods need. Fails if the agent has only a login that rotates.
pub fn gather(proposal: &Proposal<'_>) -> Result<SecretData> {
    let context = proposal.context;
    let vault = &proposal.resolved.vault;
    let plan = &proposal.resolved.plan;
    Credentials::open(context, vault, plan)?.check_deliverable()?;
    if let Some(server) = plan.provider.servers.iter().find(|server| server.is_chosen) {
        let failure =
            Failure::general("a cluster's pods get neither its address nor its credentials");
        return Err(brig_accounts::providers::refusal(
            &plan.profile,
            &server.name,
            failure.action("run the batch on this machine"),
        ));
    }
    let read = |name: &str| vault.store()?.map_or(Ok(None), |store| store.read(name));
    // Failures to read are ignored here, since `Credentials::open` has reported them above.
    let found = |name: &str| {
        read(name).ok().flatten().map(|item| item.value).filter(|value| !value.expose().is_empty())
    };
    let traced = plan.bindings.trace(context, &plan.profile, &mut |name| {
        found(name).map_or(Stored::Missing, Stored::Found)
    });

    let mut data = SecretData::new();
    let mut hosts = Vec::new();
    let mut rotating = plan.login.as_ref().map(|login| login.proxy.clone());
    for (credential, value) in
        traced.into_iter().filter_map(|traced| Some((traced.credential, traced.value?)))
    {
        if credential.proxy.as_ref().is_some_and(|proxy| proxy.refresh.is_some()) {
            rotating = credential.proxy;
            continue;
        }
        data.extend(match value {
            Value::Plain(value) => plan
                .bindings
                .variable_of(context, &credential)
                .map(|name| (format!("{VARIABLE}{name}"), value)),
            Value::Stored(value) => {
                credential.secret.as_ref().map(|name| (format!("{STORED}{name}"), value))
            }
        });
        hosts.extend(credential.proxy.into_iter().flat_map(|proxy| proxy.hosts));
    }
    if let Some(login) =
        rotating.filter(|login| !login.hosts.iter().any(|host| hosts.contains(host)))
    {
        return Err(refusal(&plan.profile, &login));
    }

    let GitAccess { identity, user, .. } = GitAccess::resolve(context, plan)?;
    let (name, email) = identity.map_or((None, None), |who| (who.name, who.email));
    let settings = SETTINGS.map(|key| (key, context.value(&plan.profile.name, key)));
    for (key, value) in
        settings.into_iter().chain([("GIT_NAME", name), ("GIT_EMAIL", email), ("GIT_USER", user)])
    {
        data.extend(value.map(|value| (format!("{VARIABLE}BRIG_{key}"), Secret::new(value))));
    }
    Ok(data)
}

/// The refusal to send a rotating login to a cluster. A refresh token works once, so the pods would log each
/// other out, and this machine too.
fn refusal(profile: &Profile, login: &Proxy) -> Failure {
    let text = format!(
        "the login of {} rotates, so it cannot be shared with a cluster",
        profile.catalog_name()
    );
    let bound =
        profile.env.iter().filter_map(|binding| Some((&binding.name, binding.proxy.as_ref()?)));
    let fitting = bound
        .chain(&profile.proxies)
        .filter(|(_, proxy)| proxy.hosts.iter().any(|host| login.hosts.contains(host)));
    let mut names = Vec::from_iter(fitting.map(|(name, _)| (profile.deny.contains(name), name)));
    names.sort();
    let failure =
        Failure::new(Kind::Secret, text).note("the pods need a long-lived token or an API key");
    names.into_iter().fold(failure, |failure, (is_denied, name)| {
        failure.action(format!(
            "set {name} and BRIG_FORWARD_ENV={name}{}",
            if is_denied { ", with BRIG_ALLOW_DENIED=1" } else { "" }
        ))
    })
}

/// Fills a pod's secret store from the Secret that is mounted at `top`, and returns the variables in that Secret.
pub fn receive(context: &Context, top: &str) -> Result<Vec<(OsString, OsString)>> {
    let read = || -> io::Result<Vec<(String, Vec<u8>)>> {
        let names = fs::read_dir(top)?.flatten().flat_map(|entry| entry.file_name().into_string());
        // Names that begin with a dot are the kubelet's own entries.
        names
            .filter(|name| !name.starts_with('.'))
            .map(|name| fs::read(format!("{top}/{name}")).map(|value| (name, value)))
            .collect()
    };
    let vault = Vault::new(context);
    let mut variables = Vec::new();
    for (key, value) in read().or_cannot("read the credentials")? {
        if let Some(name) = key.strip_prefix(VARIABLE) {
            variables.push((name.into(), OsStr::from_bytes(&value).into()));
        } else if let Some(name) = key.strip_prefix(STORED) {
            vault.required()?.write(
                name,
                &Item { value: Secret::new(value), provenance: Provenance::default() },
            )?;
        }
    }
    Ok(variables)
}
