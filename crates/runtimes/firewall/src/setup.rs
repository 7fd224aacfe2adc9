//! What the firewall's process is told when it starts.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use brig_egress::Filter;
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::namespace::Namespace;

#[derive(Serialize, Deserialize)]
pub struct Bridge {
    pub name: String,
    pub address: Ipv4Addr,
    pub subnet: Ipv4Net,
}

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub table: String,
    pub bridge: Bridge,
    pub filter: Filter,
    pub namespace: Namespace,
    pub lock: PathBuf,
}
