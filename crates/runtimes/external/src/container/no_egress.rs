//! Stands in for `egress.rs` on hosts other than Linux. There the bridge is in a VM that brig cannot reach, so
//! no policy can be enforced.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use brig_base::{Failure, Result};
use brig_plan::Plan;

use crate::program::Program;

pub fn probe(_: &Program) -> Result<()> {
    Err(Failure::general("that takes nftables, on Linux"))
}

pub fn start(program: &Program, _: &Plan) -> Result<Ipv4Addr> {
    probe(program).map(|()| Ipv4Addr::UNSPECIFIED)
}

pub fn is_running(_: &Program, _: &str) -> bool {
    false
}

pub fn stop(_: &Program, _: &str) -> Result<()> {
    Ok(())
}

pub fn log(_: &Program, _: &str) -> Option<PathBuf> {
    None
}
