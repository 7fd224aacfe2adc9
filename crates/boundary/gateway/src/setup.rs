//! What a gateway is told once, as it starts.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::addresses::LONE_GUEST;
use crate::switch::SwitchPort;

#[derive(Serialize, Deserialize)]
pub struct Setup {
    /// The directory for the record of the traffic. It holds nothing else.
    pub traffic: PathBuf,
    /// The sandbox's port on the switch, if it is on the shared network.
    pub switch_port: Option<SwitchPort>,
}

impl Setup {
    /// The guest's IP address.
    pub fn guest(&self) -> Ipv4Addr {
        self.switch_port.as_ref().map_or(LONE_GUEST, SwitchPort::address)
    }
}
