//! An egress policy on the bridge of a nerdctl network.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use brig_base::Result;
use brig_firewall::{Bridge, Firewall};
use brig_plan::Plan;
use serde_json::Value;

use crate::program::Program;

/// Fails if this host cannot enforce a policy, because `nft` is missing or does not work.
pub fn probe(program: &Program) -> Result<()> {
    Firewall::new(&program.context, "").probe()
}

/// Puts the plan's policy in force on the sandbox's bridge, and returns the address of the DNS resolver to use.
pub fn start(program: &Program, plan: &Plan) -> Result<Ipv4Addr> {
    let output = program.ask(&["network", "inspect", "--mode", "native", &plan.sandbox])?;
    let bridge = bridge(&output).ok_or_else(|| program.unexpected("network inspect", &output))?;
    let address = bridge.address;
    Firewall::new(&program.context, &plan.sandbox).start(bridge, &plan.filter).map(|()| address)
}

pub fn is_running(program: &Program, sandbox: &str) -> bool {
    Firewall::new(&program.context, sandbox).is_running()
}

pub fn stop(program: &Program, sandbox: &str) -> Result<()> {
    Firewall::new(&program.context, sandbox).stop()
}

/// The path of the firewall's log, if the sandbox has one.
pub fn log(program: &Program, sandbox: &str) -> Option<PathBuf> {
    Some(Firewall::new(&program.context, sandbox).log()).filter(|log| log.exists())
}

fn bridge(output: &str) -> Option<Bridge> {
    let networks: Value = serde_json::from_str(output).ok()?;
    let plugin = networks[0]["CNI"]["plugins"]
        .as_array()?
        .iter()
        .find(|plugin| plugin["type"] == "bridge")?;
    // The bridge's name is written into nftables rules, so it may hold only plain characters.
    let name = plugin["bridge"].as_str().filter(|name| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    })?;
    let range = &plugin["ipam"]["ranges"][0][0];
    Some(Bridge {
        name: name.into(),
        address: range["gateway"].as_str()?.parse().ok()?,
        subnet: range["subnet"].as_str()?.parse().ok()?,
    })
}
