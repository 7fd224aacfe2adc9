//! Shows a plan as labelled rows. `brig info` and `--verbose` print these as the execution envelope, a summary of
//! what a sandbox gets. `brig plan` uses many of the same rows.

use std::fmt::Display;

use brig_config::profile::Login;
use brig_config::settings::{self, Source};
use brig_image::trust::TrustPolicy;
use brig_plan::Plan;
use brig_plan::mount::Mount;
use brig_plan::plan::PlannedTarget;
use brig_plan::signer::Signer;
use brig_sandbox::credentials::Credentials;

use crate::console;

/// A table of two columns: a label and a value.
#[derive(Default)]
pub struct Rows(Vec<Vec<String>>);

impl Rows {
    /// Adds a row for each line of each value, with the label on the first. With no values it adds nothing.
    pub fn group(&mut self, label: &str, values: impl IntoIterator<Item = impl Display>) {
        let mut label = Some(label.to_owned());
        for value in values {
            let value = value.to_string();
            self.0.extend(
                value.lines().map(|line| vec![label.take().unwrap_or_default(), line.to_owned()]),
            );
        }
    }

    pub fn row(&mut self, label: &str, value: impl Display) {
        self.group(label, [value]);
    }

    pub fn render(&self) -> String {
        console::table(&self.0, "  ", &[])
    }

    /// Adds the rows that the Go brig does not have, which `info` and `plan` both end with.
    pub fn additions(&mut self, plan: &Plan) {
        self.group("AGENT", plan.agent_mounts.shares.iter().map(mounted));
        self.group(
            "SECRETS",
            (plan.settings.proxy_secrets
                || plan
                    .credentials
                    .iter()
                    .any(|credential| credential.proxy.is_some() && credential.source.is_some()))
            .then_some(if plan.settings.proxy_secrets {
                "proxied (the guest gets placeholders)"
            } else {
                "proxied where the profile names their hosts"
            }),
        );
        let login = |login: &Login| {
            format!("the secret {}, proxied to {}", login.secret, login.proxy.hosts.join(", "))
        };
        self.group("LOGIN", plan.login.iter().map(login));
        for (label, accounts) in ["PROVIDER", "REGISTRIES"].into_iter().zip(plan.accounts()) {
            let servers =
                accounts.servers.iter().map(|server| match server.credentials.join(", ") {
                    none if none.is_empty() => format!("{}, at {}", server.name, server.url),
                    names => format!("{}, at {} (proxied: {names})", server.name, server.url),
                });
            self.group(label, servers);
        }
        let scoped = |remote: &String| format!("{remote} (fetch, new branches and pull requests)");
        self.group("GIT SCOPE", plan.git_scope.iter().map(scoped));
        let signed = |Signer { name, email, program, .. }: &Signer| {
            format!("commits of {name} <{email}>, on the host by {program}")
        };
        self.group("SIGN", plan.sign.iter().map(signed));
        if let Some(tools) = &plan.host_tools {
            let shared = tools.shares.iter().map(|share| {
                let part = if share.only_programs { ", its programs only" } else { "" };
                format!("{} ({}{part})", share.path.display(), share.toolchain)
            });
            let left_out = tools.left_out.iter().map(|entry| format!("left off PATH: {entry}"));
            let none = tools.shares.is_empty().then(|| "(none found)".into());
            self.group("TOOLS", shared.chain(none).chain(left_out));
        }
        if let Some(copies) = &plan.host_config {
            let copied = copies.iter().map(|copy| {
                let is_filtered =
                    plan.profile.safe_keys.keys().any(|path| copy.guest.ends_with(path));
                format!(
                    "{} (copied{})",
                    copy.host.display(),
                    if is_filtered { ", its safe keys only" } else { "" }
                )
            });
            self.group(
                "CONFIG",
                copied.chain(["git's aliases, ignore file and harmless settings".into()]),
            );
        }
        self.group(
            "STORES",
            plan.dependencies
                .shared_stores()
                .map(|store| format!("{}, what this project uses of it", store.path.display())),
        );
        self.group("ENV", (!plan.env.is_empty()).then(|| or_none(&plan.env)));
        for (label, lines) in settings::ALL.iter().filter_map(|setting| setting.row(&plan.settings))
        {
            self.group(label, lines);
        }
        self.group("MOUNTS", plan.mounts.iter().map(mounted));
        self.group(
            "GIT",
            plan.git_directory
                .iter()
                .map(|git| mounted(&git.mount) + ", but for its hooks and config"),
        );
        let restricted = settings::ALL
            .iter()
            .filter(|setting| *setting.source(&plan.sources) == Source::Restriction);
        self.group(
            "RESTRICTED",
            restricted.map(|setting| format!("{}, by this machine's administrator", setting.key())),
        );
        plan.target.iter().for_each(|target| self.target(target));
    }

    fn target(&mut self, target: &PlannedTarget) {
        let session =
            String::from_iter(target.session.iter().map(|name| format!(", session {name}")));
        self.row("TARGET", format!("{}{session}, of {}", target.name, target.file.display()));
        self.group("VARIABLES", target.env.iter().map(|(name, value)| format!("{name}={value:?}")));
        let script = |text: &str| text.trim().replace('\n', "\n   ");
        let steps = target.setup.iter().zip(1..).map(|(step, number): (_, u32)| {
            let inputs = (!step.inputs.is_empty())
                .then(|| format!("\n   (with {})", step.inputs.join(", ")));
            format!("{number}. {}{}", script(&step.run), inputs.unwrap_or_default())
        });
        self.group("SETUP", steps);
        let services = target.services.iter().map(|(name, service)| {
            let ready =
                service.ready.iter().map(|ready| format!("\n   (ready when: {})", script(ready)));
            format!("{name}: {}{}", script(&service.run), String::from_iter(ready))
        });
        self.group("SERVICES", services);
    }
}

/// Describes a mount: its host path, its mode and its path in the guest.
pub fn mounted(mount: &Mount) -> String {
    format!("{} ({}, mounted at {})", mount.host.display(), mount.mode, mount.guest)
}

/// Describes the plan's image, and when it is pulled.
pub fn image(plan: &Plan) -> String {
    format!("{} (pull {})", plan.image.reference, plan.image.pull)
}

/// Describes how the plan's image is verified.
pub fn verification(plan: &Plan) -> String {
    match plan.verify.policy {
        TrustPolicy::Brig => format!("{} (brig's own trust policy)", plan.verify.mode),
        TrustPolicy::Replaced => {
            format!("{} (a trust policy that BRIG_VERIFY_* replaced)", plan.verify.mode)
        }
        TrustPolicy::Off => "off (no image is verified)".into(),
    }
}

/// Joins the names with commas, or gives "(none)".
pub fn or_none(names: &[impl AsRef<str>]) -> String {
    let names: Vec<_> = names.iter().map(AsRef::as_ref).collect();
    if names.is_empty() { "(none)".into() } else { names.join(", ") }
}

/// The execution envelope of a plan, as text.
pub fn render(plan: &Plan, credentials: &Credentials) -> String {
    let mut rows = Rows::default();
    let runtime = plan.runtime.kind.as_deref().filter(|_| plan.runtime.available);
    rows.group("SESSION", &plan.session);
    rows.row("PROFILE", &plan.profile.name);
    rows.row("SANDBOX", format!("{} ({})", plan.sandbox, runtime.unwrap_or("runtime unavailable")));
    rows.row("ISOLATION", &plan.isolation);
    rows.row("WORKSPACE", format!("{} ({})", plan.home.host.display(), plan.home.mode));
    rows.group("PROJECT", plan.project.iter().map(mounted));
    rows.row("IMAGE", image(plan));
    rows.row("VERIFY", verification(plan));
    rows.row(
        "CREDENTIALS",
        or_none(&credentials.names.iter().map(|named| &named.name).collect::<Vec<_>>()),
    );
    rows.row("NETWORK", &plan.network);
    rows.group(
        "PORTS",
        plan.settings.publish.iter().map(|port| {
            let remark = if port.host.ip().is_loopback() {
                ""
            } else {
                " (open to the network that this host is on)"
            };
            format!("{} -> {}{}{remark}", port.host, port.guest, port.protocol_suffix())
        }),
    );
    let policy = |rules: &brig_config::policy::Rules| {
        format!("{} (egress default: {})", or_none(&plan.filter.policies), rules.default)
    };
    rows.group("POLICY", plan.egress.iter().map(policy));
    rows.additions(plan);
    rows.render()
}

/// Describes the plan's runtime: its kind, its program and its backend.
pub fn runtime(plan: &Plan) -> String {
    let (Some(kind), Some(bin)) = (&plan.runtime.kind, &plan.runtime.bin) else {
        return "unavailable (`brig doctor` says why)".into();
    };
    let backend = plan.runtime.backend.iter().map(|backend| format!(", backend {backend}"));
    format!("{kind} ({}){}", bin.display(), backend.collect::<String>())
}
