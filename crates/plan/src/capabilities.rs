//! What a runtime can do, and the one comparison that refuses a plan that needs more.

use brig_base::Failure;
use brig_base::failure::Kind;
use brig_config::posture::Posture;
use brig_config::profile;
use brig_config::settings::Capability;
use brig_image::source::Source;

use crate::plan::Plan;

/// What a runtime can do and enforce, on this host and with its backend.
#[derive(Clone, Debug, Default)]
pub struct Capabilities {
    /// The runtime with its backend, as a refusal names it.
    pub subject: String,
    /// Why nothing boots with these settings on this host.
    pub unbootable: Option<Failure>,
    /// Whether it can show the window of an agent that has a GUI.
    pub display: bool,
    pub egress_policy: bool,
    /// How to get a backend that enforces a policy, where this one does not.
    pub policy_advice: Option<&'static str>,
    pub isolated_network: bool,
    pub published_ports: bool,
    /// Whether it can supply the kernel for a profile that has `genericBoot`.
    pub generic_boot: bool,
    /// Whether it supports the flags and images that the Go brig lacks.
    pub additions: bool,
    /// Whether the guest's root outlives `stop`, and so belongs to one image.
    pub keeps_root: bool,
}

impl Capabilities {
    pub fn default_posture(&self) -> Posture {
        if self.isolated_network { Posture::Isolated } else { Posture::Shared }
    }

    /// The failure for the first of the plan's needs that the runtime does not meet, if there is one.
    pub fn refusal(&self, plan: &Plan) -> Option<Failure> {
        let refuse =
            |kind: Kind, what: String, action: &str| Some(self.cannot(kind, &what).action(action));
        let agent = &plan.profile.name;
        let online = plan.settings.network != Posture::Offline;
        let needs = |capability| plan.settings.flag_needing(capability).is_some();
        if self.unbootable.is_some() {
            self.unbootable.clone()
        } else if plan.profile.kind() == profile::Kind::Gui && !self.display {
            let action = "run an agent that works in a terminal; only hull's vz has a display";
            refuse(Kind::General, format!("show the window of {agent}"), action)
        } else if online && plan.filter.is_bound() && !self.egress_policy {
            let what = format!("enforce the egress policy {}", plan.filter.policies.join(", "));
            let action = "run with --offline, or unbind it with `brig policy detach`";
            let failure = refuse(Kind::Unenforceable, what, action)?;
            Some(self.policy_advice.into_iter().fold(failure, Failure::action))
        } else if let Some(addition) = addition(plan).filter(|_| !self.additions) {
            let action = "drop it; or remove the sandbox, and run with BRIG_RUNTIME=builtin";
            refuse(Kind::Unenforceable, addition, action)
        } else if needs(Capability::IsolatedNetwork) && !self.isolated_network {
            let action = "run with --network shared, or with BRIG_HYPERVISOR=hvi";
            refuse(Kind::General, "give a sandbox an isolated network".into(), action)
        } else if needs(Capability::PublishedPorts) && !self.published_ports {
            let port = String::from_iter(plan.settings.publish.first().map(ToString::to_string));
            let action = "publish no port, or run with BRIG_HYPERVISOR=hvi";
            refuse(Kind::General, format!("publish the port {port}"), action)
        } else if plan.profile.generic_boot && !self.generic_boot {
            let action = "use nerdctl or BRIG_RUNTIME=builtin, or a profile without genericBoot";
            refuse(Kind::General, format!("give {agent} the kernel that genericBoot needs"), action)
        } else {
            None
        }
    }

    /// A failure which says that this runtime cannot do `what`.
    pub fn cannot(&self, kind: Kind, what: &str) -> Failure {
        Failure::new(kind, format!("{} cannot {what}", self.subject))
    }
}

fn addition(plan: &Plan) -> Option<String> {
    let others = [
        (plan.login.is_some(), "`brig login`"),
        (plan.filter.also.is_some(), "both your policy and the target's"),
        (plan.filter.has_ports(), "a policy's rule for one port"),
        (!plan.setup().is_empty(), "a target's setup"),
        (
            plan.target.as_ref().is_some_and(|target| !target.services.is_empty()),
            "a target's services",
        ),
        (plan.command.background, "--background"),
        (plan.command.timeout.is_some(), "--timeout"),
    ];
    let other = others.into_iter().find_map(|(is_used, name)| is_used.then_some(name));
    let flag = plan
        .settings
        .flag_needing(Capability::Additions)
        .or(other)
        .map(|name| format!("honour {name}"));
    let is_local = !matches!(plan.image.source, Source::Registry(_));
    flag.or_else(|| is_local.then(|| format!("boot the image {}", plan.image.reference)))
}
