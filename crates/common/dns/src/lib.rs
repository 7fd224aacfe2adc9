//! Parses a guest's DNS questions, and looks names up as the host does.
//!
//! Questions are hostile, and none of their bytes reach a server. The gateway and the firewall call it.
#![forbid(unsafe_code)]

pub mod lookup;
pub mod wire;
