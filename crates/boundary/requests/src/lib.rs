//! Parses what a guest asks of the host: a link to open, or a commit to sign.
//!
//! This is a trust boundary, of pure functions. `builtin` calls [`parse`] in a confined process.
#![forbid(unsafe_code)]

mod commit;
mod link;

use brig_protocol::{Request, RequestKind};
use serde::{Deserialize, Serialize};

pub use crate::commit::Commit;
pub use crate::link::{Link, Site};

/// A request of the guest's that has been found to be well formed.
#[derive(Debug, Serialize, Deserialize)]
pub enum Parsed {
    Link(Link),
    Commit(Commit),
}

pub fn parse(Request { kind, content }: &Request) -> Result<Parsed, String> {
    let parsed = match kind {
        RequestKind::Link => Link::parse(content).map(Parsed::Link),
        RequestKind::Signature => Commit::parse(content).map(Parsed::Commit),
    };
    parsed.map_err(String::from)
}
