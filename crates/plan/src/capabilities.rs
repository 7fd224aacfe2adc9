//! What a runtime can enforce, and the one comparison that refuses a plan that needs more.

use crate::failure::Kind;
use crate::plan::{Plan, Posture};
use crate::{Failure, profile};

#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    pub display: bool,
    pub egress_policy: bool,
    pub published_ports: bool,
    pub shared_network: bool,
}

impl Capabilities {
    pub fn refusal(&self, runtime: &str, plan: &Plan) -> Option<Failure> {
        let agent = &plan.profile.name;
        let online = plan.posture != Posture::Offline;
        let refuse = |kind: Kind, what: String, action: String| {
            Some(Failure::new(kind, format!("the {runtime} runtime cannot {what}")).action(action))
        };
        if plan.profile.kind() == profile::Kind::Gui && !self.display {
            refuse(
                Kind::General,
                format!("show the window of {agent}"),
                "run an agent that works in a terminal".into(),
            )
        } else if online && !plan.no_policy && !self.egress_policy {
            let what = format!(
                "enforce the egress policy {} on its qemu backend",
                plan.policies.join(", ")
            );
            refuse(
                Kind::Unenforceable,
                what,
                "run with --offline, or unbind it with `brig policy detach`".into(),
            )
        } else if !plan.ports.is_empty() && !self.published_ports {
            refuse(
                Kind::General,
                format!("publish the port {}", plan.ports[0]),
                "run without published ports".into(),
            )
        } else if plan.posture == Posture::Shared && !self.shared_network {
            refuse(
                Kind::General,
                "join sandboxes in a shared network".into(),
                "run with --network isolated".into(),
            )
        } else {
            None
        }
    }
}
