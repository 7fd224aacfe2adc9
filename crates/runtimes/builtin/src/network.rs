//! A plan's network, in the gateway's terms.

use std::path::{Path, PathBuf};

use brig_base::paths::real_prefix;
use brig_base::{Context, Failure, Result, ResultExt, files};
use brig_config::port::{Port, Protocol};
use brig_config::posture::Posture;
use brig_config::profile::Allow;
use brig_egress::Proxies;
use brig_gateway::{Change, Forward, Setup, SwitchPort};
use brig_plan::{Plan, git_scope};
use brig_protocol::account::Rule;
use brig_protocol::{Interface, PLACEHOLDER_PREFIX, Sensitive};
use brig_proxy::{Authority, GitScope};
use brig_runtime::network::Grant;
use brig_state::answers::Answers;
use brig_state::questions::Queue;
use serde::{Deserialize, Serialize};

use crate::{credential_use, trust};

/// What the supervisor needs to start a sandbox's gateway and secret proxy.
#[derive(Serialize, Deserialize)]
pub struct Network {
    pub setup: Setup,
    /// The changes that the gateway puts in force before the guest starts.
    pub changes: Vec<Change>,
    pub secret_proxy: Option<brig_proxy::Setup>,
    pub answers: Answers,
    pub queue: Queue,
}

impl Network {
    /// Prepares the network. Returns `None` for an offline sandbox, which has no network device at all.
    pub fn prepare(context: &Context, plan: &Plan, directory: &Path) -> Result<Option<Network>> {
        if plan.settings.network == Posture::Offline {
            return Ok(None);
        }
        check_free(&plan.settings.publish).map_err(|failure| {
            failure.action(format!(
                "if the sandbox remembers it: brig network unpublish {} <port>",
                plan.record.reference()
            ))
        })?;
        let traffic = traffic_directory(directory);
        files::make_private_directory(&traffic)?;
        // The sandbox joins the shared network even under a policy, which only cuts it off from that network,
        // so that detaching the policy needs no reboot.
        let switch_port = (plan.record.settings.network == Some(Posture::Shared)).then(|| {
            files::make_private_directory(&context.dirs.switch)?;
            // The path is resolved here, since the confined gateway may not see where a symlink leads.
            SwitchPort::take(&real_prefix(&context.dirs.switch), &plan.sandbox)
                .or_cannot("join the shared network")
        });
        let answers = Answers::of(context, &plan.sandbox, plan.record.project_id.as_deref());
        // They are read here too, so that a damaged file gets its own advice.
        answers.load()?;
        Ok(Some(Network {
            answers,
            queue: Queue::of(context, &plan.sandbox),
            setup: Setup { traffic, switch_port: switch_port.transpose()? },
            changes: changes(context, plan)?,
            secret_proxy: plan
                .has_secret_proxy()
                .then(|| secret_proxy(context, plan, directory))
                .transpose()?,
        }))
    }

    /// The addresses that the guest gives its network interface.
    pub fn interface(&self) -> Interface {
        let netmask = brig_gateway::NETMASK;
        let router = brig_gateway::ROUTER;
        Interface { address: self.setup.guest(), netmask, router }
    }
}

fn secret_proxy(context: &Context, plan: &Plan, directory: &Path) -> Result<brig_proxy::Setup> {
    let git_scope = || -> Result<GitScope> {
        Ok(GitScope::new(
            format!("{PLACEHOLDER_PREFIX}{}", git_scope::TOKEN),
            plan.record.git_remotes.clone().unwrap_or_default(),
            credential_use::branches(directory)?,
        ))
    };
    Ok(brig_proxy::Setup {
        authority: Authority::new(&plan.sandbox).or_cannot("make the sandbox's CA")?,
        roots: [trust::roots(), trust::extra(context, &trust::files_of(plan))].concat(),
        git_scope: plan.settings.git_scope.then(git_scope).transpose()?,
    })
}

/// Converts a credential's grant to the form that the secret proxy takes.
pub fn grant(Grant { placeholder, value, refresh, proxy }: &Grant) -> brig_proxy::Grant {
    let rule = |rule: &Allow| Rule { methods: rule.methods(), path: rule.path.clone() };
    brig_proxy::Grant {
        placeholder: placeholder.clone(),
        value: Sensitive(value.expose().to_vec()),
        refresh: refresh.as_ref().map(|token| Sensitive(token.expose().to_vec())),
        hosts: proxy.hosts.clone(),
        header: proxy.header.clone(),
        allow: proxy.allow.iter().flatten().map(rule).collect(),
    }
}

/// The changes that put a plan in force, at a boot or on a running sandbox.
pub fn changes(context: &Context, plan: &Plan) -> Result<Vec<Change>> {
    let proxies = Proxies::read(|name| context.var(name));
    let proxies = proxies.map_err(|cause| {
        Failure::general(cause)
            .action("name an HTTP proxy in https_proxy and http_proxy, or unset it")
    })?;
    let mut changes = vec![
        Change::Access(plan.access.clone()),
        Change::Policy(plan.filter.clone()),
        publish(&plan.settings.publish),
        Change::HostPorts(plan.open_host_ports()),
    ];
    // The HTTP proxies change only if this command's environment names some. Otherwise a script with a bare
    // environment would cut a running agent off from its proxy.
    changes.extend(proxies.is_set().then_some(Change::Proxies(proxies)));
    Ok(changes)
}

/// The change that makes the gateway publish exactly `ports`.
pub fn publish(ports: &[Port]) -> Change {
    Change::Publish(ports.iter().map(forward).collect())
}

/// Fails if one of the ports cannot be opened on the host.
pub fn check_free(ports: &[Port]) -> Result<()> {
    ports.iter().try_for_each(|port| forward(port).check()).map_err(unpublishable)
}

/// The failure for a port that cannot be published.
pub fn unpublishable(cause: String) -> Failure {
    Failure::general(cause).action("free it, or name another host port, as in 8081:80")
}

pub fn traffic_directory(directory: &Path) -> PathBuf {
    directory.join("traffic")
}

fn forward(port: &Port) -> Forward {
    Forward { host: port.host, guest: port.guest, is_udp: port.protocol == Protocol::Udp }
}
