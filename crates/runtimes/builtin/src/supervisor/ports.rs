//! `--auto-publish`: the guest's listening ports, on the host's loopback for as long as they listen.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use brig_base::ResultExt;
use brig_gateway::Forward;
use brig_protocol::{Input, Output};

use super::gateway::Gateway;
use super::links::is_taken_on_ipv6;
use super::router::Router;

const PERIOD: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_PORTS: usize = 32;
/// The lowest port that is published. Lower ports belong to the system, even where this user may open them.
const FIRST_PORT: u16 = 1024;

/// Asks the guest which TCP ports it listens on. Returns `None` if it does not say.
pub fn listening(router: &Router) -> Option<Vec<u16>> {
    match router.ask(Input::Ports, ANSWER_TIMEOUT)? {
        Output::Listening(ports) => Some(ports),
        _ => None,
    }
}

/// Starts the thread that publishes the guest's ports. Returns a sender for turning that on and off.
pub fn watch(mut is_on: bool, gateway: Option<Gateway>, router: Arc<Router>) -> Sender<bool> {
    let (settings, received) = mpsc::channel();
    thread::spawn(move || {
        let mut known = BTreeSet::new();
        loop {
            match received.recv_timeout(if is_on { PERIOD } else { Duration::MAX }) {
                Ok(now) => is_on = now,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            let now = if is_on { listening(&router) } else { Some(Vec::new()) };
            if let Some((gateway, now)) = gateway.as_ref().zip(now) {
                let now = now.into_iter().filter(|port| *port >= FIRST_PORT).collect();
                update(gateway, &std::mem::take(&mut known), &now);
                known = now;
            }
        }
    });
    settings
}

/// Publishes the ports that have appeared, and closes those that have gone. A port is tried only when it first
/// appears, or the guest could take it from a host program that is restarting.
fn update(gateway: &Gateway, before: &BTreeSet<u16>, now: &BTreeSet<u16>) {
    let settings = gateway.settings();
    let is_wanted = |port: &u16| {
        now.contains(port)
            && !settings
                .published
                .iter()
                .any(|own| !own.is_udp && own.guest == *port || own.takes(*port))
    };
    let is_free = |port: &u16| {
        !is_taken_on_ipv6(*port)
            && (gateway.has_callback(*port) || Forward::loopback(*port).check().is_ok())
    };
    let new = now.difference(before).copied().filter(is_wanted).filter(is_free);
    let wanted =
        settings.automatic.iter().copied().filter(is_wanted).chain(new).take(MAX_PORTS).collect();
    gateway.set_automatic(wanted).or_log("publish the guest's ports");
}
