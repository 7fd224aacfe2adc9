//! What a runtime can do, and the one comparison that refuses a plan that needs more.

use brig_base::Failure;
use brig_base::failure::Kind;
use brig_config::posture::Posture;
use brig_config::profile;
use brig_image::source::Source;

use crate::plan::Plan;

#[derive(Clone, Debug, Default)]
pub struct Capabilities {
    /// The runtime with its backend, as a refusal names it.
    pub subject: String,
    /// Why nothing boots with these settings on this host.
    pub unbootable: Option<Failure>,
    pub display: bool,
    pub egress_policy: bool,
    /// How to get a backend that enforces a policy, where this one does not.
    pub policy_advice: Option<&'static str>,
    pub isolated_network: bool,
    pub published_ports: bool,
    pub generic_boot: bool,
    /// The flags and images that the Go brig lacks.
    pub additions: bool,
    /// The guest's root outlives `stop`, and so belongs to one image.
    pub keeps_root: bool,
}

impl Capabilities {
    pub fn default_posture(&self) -> Posture {
        if self.isolated_network { Posture::Isolated } else { Posture::Shared }
    }

    /// The first of the plan's needs that is not met.
    pub fn refusal(&self, plan: &Plan) -> Option<Failure> {
        let refuse =
            |kind: Kind, what: String, action: &str| Some(self.cannot(kind, &what).action(action));
        let (agent, online) = (&plan.profile.name, plan.posture != Posture::Offline);
        if self.unbootable.is_some() {
            self.unbootable.clone()
        } else if plan.profile.kind() == profile::Kind::Gui && !self.display {
            let action = "run an agent that works in a terminal; only hull's vz has a display";
            refuse(Kind::General, format!("show the window of {agent}"), action)
        } else if online && !plan.no_policy && !self.egress_policy {
            let what = format!("enforce the egress policy {}", plan.policies.join(", "));
            let action = "run with --offline, or unbind it with `brig policy detach`";
            let failure = refuse(Kind::Unenforceable, what, action)?;
            Some(self.policy_advice.into_iter().fold(failure, Failure::action))
        } else if let Some(addition) = addition(plan).filter(|_| !self.additions) {
            let action = "drop it; or remove the sandbox, and run with BRIG_RUNTIME=builtin";
            refuse(Kind::Unenforceable, addition, action)
        } else if plan.posture == Posture::Isolated && !self.isolated_network {
            let action = "run with --network shared, or with BRIG_HYPERVISOR=hvi";
            refuse(Kind::General, "give a sandbox an isolated network".into(), action)
        } else if let Some(port) = plan.ports.first().filter(|_| !self.published_ports) {
            let action = "publish no port, or run with BRIG_HYPERVISOR=hvi";
            refuse(Kind::General, format!("publish the port {port}"), action)
        } else if plan.profile.generic_boot && !self.generic_boot {
            let action = "use nerdctl or BRIG_RUNTIME=builtin, or a profile without genericBoot";
            refuse(Kind::General, format!("give {agent} the kernel that genericBoot needs"), action)
        } else {
            None
        }
    }

    pub fn cannot(&self, kind: Kind, what: &str) -> Failure {
        Failure::new(kind, format!("{} cannot {what}", self.subject))
    }
}

fn addition(plan: &Plan) -> Option<String> {
    let flags = [
        (!plan.host_ports.is_empty(), "--host-port"),
        (plan.login.is_some(), "`brig login`"),
        (!plan.git_scope.is_empty(), "--git-scope"),
        (plan.proxy_secrets, "--proxy-secrets"),
        (plan.browser, "--browser"),
        (plan.sign.is_some() || plan.record.sign == Some(true), "--sign"),
        (plan.clipboard, "--clipboard"),
        (plan.auto_publish, "--auto-publish"),
        (plan.snapshot, "--snapshot"),
        (plan.review, "--review"),
        (plan.docker, "--docker"),
        (plan.same_path, "--same-path"),
        (plan.host_tools.is_some(), "--host-tools"),
        (plan.host_config.is_some(), "--host-config"),
        (!plan.guest_dirs.is_empty(), "--guest-dir"),
        (!plan.hide.is_empty(), "--hide"),
        (!plan.protect.0.is_empty() && !plan.protect.is_off(), "--protect"),
        (plan.filter.also.is_some(), "both your policy and the target's"),
        (!plan.mounts.is_empty(), "--mount"),
        (plan.idle_stop.is_some(), "--idle-stop"),
        (plan.history_limit().is_some(), "--history"),
        (!plan.setup().is_empty(), "a target's setup"),
        (
            plan.target.as_ref().is_some_and(|target| !target.services.is_empty()),
            "a target's services",
        ),
        (plan.command.background, "--background"),
        (plan.command.timeout.is_some(), "--timeout"),
    ];
    let flag = flags.iter().find(|(is_used, _)| *is_used).map(|(_, flag)| format!("honour {flag}"));
    let is_local = !matches!(plan.image.source, Source::Registry(_));
    flag.or_else(|| is_local.then(|| format!("boot the image {}", plan.image.reference)))
}
