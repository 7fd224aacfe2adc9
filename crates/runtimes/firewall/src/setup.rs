//! What the firewall's process is told when it starts.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use brig_egress::Filter;
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::namespace::Namespace;

/// The Linux bridge of a sandbox's network.
#[derive(Serialize, Deserialize)]
pub struct Bridge {
    /// The name of the network interface.
    pub name: String,
    /// The bridge's own address, which is the guest's router and its DNS resolver.
    pub address: Ipv4Addr,
    pub subnet: Ipv4Net,
}

#[derive(Serialize, Deserialize)]
pub struct Setup {
    /// The name of the sandbox's nftables table.
    pub table: String,
    pub bridge: Bridge,
    pub filter: Filter,
    pub namespace: Namespace,
    /// The file that the process locks while it runs, and writes its pid to.
    pub lock: PathBuf,
}
