//! The network's part of a plan: its posture, policies and ports.

use brig_base::{Context, Failure, Result};
use brig_config::policy::Rules;
use brig_config::port::{self, Port};
use brig_config::posture::Posture;
use brig_config::profile::Profile;
use brig_egress::Filter;
use brig_state::record::Record;

use crate::capabilities::Capabilities;
use crate::plan::Plan;
use crate::request::{Request, RuntimeStatus};
use crate::session::Session;

pub struct Network {
    /// The posture that was asked for, before a policy narrows it.
    pub asked: Posture,
    pub posture: Posture,
    /// The sandbox's posture, while it runs.
    now: Option<Posture>,
    /// Why the posture of a sandbox that exists cannot be told.
    pub unknown: Option<Failure>,
    pub egress: Option<Rules>,
    pub filter: Filter,
    pub ports: Vec<Port>,
    pub host_ports: Vec<u16>,
}

impl Network {
    pub fn resolve(
        context: &Context,
        (session, profile): (&Session, &Profile),
        record: &Record,
        request: &Request,
        status: &RuntimeStatus,
    ) -> Result<Network> {
        let (egress, filter) = session.policies(context)?;
        let named = request
            .network
            .map_or_else(|| context.parsed(&profile.name, "NETWORK"), |flag| Ok(Some(flag)))?;
        let booted = status.booted.clone().and_then(Result::ok);
        let known = named.or(record.posture).or(booted);
        let fallback = status.capabilities.as_ref().map(Capabilities::default_posture);
        let asked = known.or(profile.network).or(fallback).unwrap_or(Posture::Isolated);

        let mut ports = record.ports.clone();
        port::merge(&mut ports, &request.publish).map_err(Failure::usage)?;
        let mut host_ports =
            request.host_ports.clone().unwrap_or_else(|| record.host_ports.clone());
        host_ports.sort_unstable();
        host_ports.dedup();
        Ok(Network {
            asked,
            posture: asked.under(&filter),
            now: booted.filter(|_| status.is_running).map(|booted| booted.under(&filter)),
            unknown: status.booted.clone().and_then(Result::err).filter(|_| known.is_none()),
            egress,
            filter,
            ports,
            host_ports,
        })
    }

    pub fn word(&self) -> String {
        self.unknown.as_ref().map_or(self.posture.to_string(), |_| "unknown".into())
    }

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

pub fn offline_refusal(plan: &Plan) -> Option<Failure> {
    let refuse = |what: String| Failure::general(format!("an offline sandbox cannot {what}"));
    match (plan.ports.first(), plan.host_ports.first()) {
        _ if plan.posture != Posture::Offline => None,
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
