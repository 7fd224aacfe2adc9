//! The network's part of a plan: its posture under its policies.

use brig_base::{Context, Failure, Result};
use brig_config::policy::Rules;
use brig_config::posture::Posture;
use brig_config::settings::{Merged, Source};
use brig_egress::Filter;

use crate::plan::Plan;
use crate::request::RuntimeStatus;
use crate::session::Session;

/// A sandbox's posture and egress rules.
pub struct Network {
    /// The posture that was asked for, as a policy narrows it.
    pub posture: Posture,
    /// The sandbox's posture, while it runs.
    now: Option<Posture>,
    /// Why the posture of a sandbox that exists cannot be told.
    pub unknown: Option<Failure>,
    /// The policies' merged rules, as a plan shows them.
    pub egress: Option<Rules>,
    /// The same rules, as the gateway enforces them.
    pub filter: Filter,
}

impl Network {
    pub fn resolve(
        context: &Context,
        session: &Session,
        merged: &Merged,
        status: &RuntimeStatus,
    ) -> Result<Network> {
        let (egress, filter) = session.policies(context)?;
        let booted = status.booted.clone().and_then(Result::ok);
        let is_known = matches!(
            merged.sources.network,
            Source::Sandbox
                | Source::Variable(_)
                | Source::Flag
                | Source::Purpose
                | Source::Restriction
        );
        Ok(Network {
            posture: merged.values.network.under(&filter),
            now: booted.filter(|_| status.is_running).map(|booted| booted.under(&filter)),
            unknown: status.booted.clone().and_then(Result::err).filter(|_| !is_known),
            egress,
            filter,
        })
    }

    /// The posture's name, or `unknown`.
    pub fn word(&self) -> String {
        self.unknown.as_ref().map_or(self.posture.to_string(), |_| "unknown".into())
    }

    /// The posture described for the user. It also says if the next boot will change the posture.
    pub fn sentence(&self) -> String {
        match self.now {
            _ if self.unknown.is_some() => "unknown (the runtime does not say)".to_owned(),
            Some(now) if now != self.posture => {
                format!("{}; {} from its next boot", now.sentence(), self.posture)
            }
            _ => self.posture.sentence().to_owned(),
        }
    }
}

/// The failure for an offline sandbox that is asked to publish a port, or to reach one of the host's.
pub fn offline_refusal(plan: &Plan) -> Option<Failure> {
    let refuse = |what: String| Failure::general(format!("an offline sandbox cannot {what}"));
    match (plan.settings.publish.first(), plan.settings.host_ports.first()) {
        _ if plan.settings.network != Posture::Offline => None,
        (Some(port), _) => Some(refuse(format!("publish the port {port}")).action(format!(
            "drop --publish, or close it with `brig network unpublish {} --all`",
            plan.record.reference()
        ))),
        (_, Some(port)) => Some(
            refuse(format!("reach the host's port {port}"))
                .action("close it with `--host-port none`"),
        ),
        _ => None,
    }
}
