//! What a gateway is told once, as it starts.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::addresses::LONE_GUEST;
use crate::switch::SwitchPort;

#[derive(Serialize, Deserialize)]
pub struct Setup {
    /// A directory for the record of the traffic, and nothing else.
    pub traffic: PathBuf,
    /// Present for a shared sandbox.
    pub switch_port: Option<SwitchPort>,
}

impl Setup {
    pub fn guest(&self) -> Ipv4Addr {
        self.switch_port.as_ref().map_or(LONE_GUEST, SwitchPort::address)
    }
}
