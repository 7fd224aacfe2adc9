//! Describes in words what a plan lets the guest reach on the host. Each line ends the sentence "The sandbox may".
//!
//! The lines say what is permitted, and not what this machine happens to have, so that a new login or another
//! terminal's PATH changes no approval.

use std::path::Path;

use brig_base::paths::real_prefix;
use brig_config::mount::MountMode;
use brig_config::profile::{Catalog, Kind, Proxy, ValueRef};
use brig_config::settings::Section;
use brig_image::source::Source;

use crate::Plan;
use crate::git_scope::TOKEN;
use crate::session::Session;

/// The lines for a plan's files, network, credentials and programs, in that order.
pub fn describe(session: &Session, plan: &Plan) -> Vec<String> {
    let declared = |section: Section| plan.settings.approval(section);
    [
        files(plan),
        network(plan),
        declared(Section::Network),
        credentials(session, plan),
        program(plan),
        declared(Section::Programs),
    ]
    .concat()
}

fn files(plan: &Plan) -> Vec<String> {
    let mounts = plan.mounts.iter().map(|mount| {
        let verb = if mount.mode == MountMode::ReadWrite { "read and change" } else { "read" };
        format!("{verb} {}, mounted at {}", mount.host.display(), mount.guest)
    });
    let image = match &plan.image.source {
        Source::Registry(_) if Catalog::is_built_in_image(&plan.image.reference) => None,
        Source::Registry(remote) => Some(format!(
            "read all of the image {remote}, which is pulled with your registry logins"
        )),
        Source::Files(format, place) => Some(format!(
            "read all of the image {format}:{}, which is on this machine",
            real_place(place)
        )),
        Source::Host => {
            Some("read this machine's /usr, and the public part of its /etc and /var".into())
        }
        saved => Some(format!("read all of the image {saved}, which you saved")),
    };
    mounts.chain(image).collect()
}

/// An image's path, and perhaps its tag, with the project's links resolved.
fn real_place(place: &str) -> String {
    let tagged = place.rsplit_once(':').filter(|_| !Path::new(place).exists());
    let (path, tag) = tagged.map_or((place, ""), |(path, _)| place.split_at(path.len()));
    format!("{}{tag}", real_prefix(path.as_ref()).display())
}

/// The hosts that a project's files open: all of them, or those that its policies and its profile name.
fn network(plan: &Plan) -> Vec<String> {
    let is_open = plan.can_protect && plan.may_go_beyond_policy() && !plan.asks();
    let of_target = plan.target.iter().flat_map(|target| &target.policies);
    let rules =
        plan.filter.allow.iter().chain(plan.filter.also.iter().flat_map(|also| &also.allow));
    let rules = rules.filter(|rule| of_target.clone().any(|name| *name == rule.policy));
    let mut hosts = Vec::from_iter(rules.map(|rule| rule.pattern.to_string()));
    if plan.profile.is_from_repository() {
        let parent = Catalog::built_in(plan.profile.catalog_name());
        let inherited = parent.map(|parent| parent.profile.own_hosts(TOKEN)).unwrap_or_default();
        hosts.extend(
            plan.profile.own_hosts(TOKEN).into_iter().filter(|host| !inherited.contains(host)),
        );
    }
    let named = hosts.iter().map(|host| format!("connect to {host}, on your local network too"));
    is_open.then(|| "connect to any host on the internet".into()).into_iter().chain(named).collect()
}

fn credentials(session: &Session, plan: &Plan) -> Vec<String> {
    let profile = session.profile();
    let sent =
        |what: String, proxy: &Proxy| format!("have {what} sent to {}", proxy.hosts.join(", "));
    let line = |link: &ValueRef, proxy: Option<&Proxy>| {
        let what = match link {
            ValueRef::Env(name) => format!("your variable {name}"),
            ValueRef::Secret(name) => format!("your secret {name}"),
        };
        match proxy {
            _ if !plan.bindings.is_proxied(proxy) => {
                Some(format!("read {what}, and send it to any host that it reaches"))
            }
            proxy => proxy.map(|proxy| sent(what, proxy)),
        }
    };
    let variables =
        plan.bindings.env.iter().flat_map(|binding| {
            binding.chain().map(|link| (link, profile.proxy_of(&binding.name)))
        });
    let files = profile.files.iter().map(|file| (&file.source, file.proxy.as_ref()));
    let mut lines =
        Vec::from_iter(variables.chain(files).filter_map(|(link, proxy)| line(link, proxy)));
    lines.extend(
        profile
            .login
            .iter()
            .map(|login| sent(format!("your login of {}", profile.catalog_name()), &login.proxy)),
    );
    if plan.can_protect && !profile.providers.list.is_empty() {
        lines.push("have your key sent to the model provider that your own settings choose".into());
    }
    if plan.can_protect && plan.settings.host_config {
        lines.push(
            "read your private packages with your registry logins, in set-up steps too".into(),
        );
    }
    lines
}

fn program(plan: &Plan) -> Vec<String> {
    let binary = plan
        .profile
        .binary
        .iter()
        .filter(|_| plan.profile.kind() == Kind::Agent || plan.has_host_usr);
    binary
        .map(|name| format!("read the program {name} as it is installed on this machine"))
        .collect()
}
