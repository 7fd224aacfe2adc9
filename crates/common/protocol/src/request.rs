//! What a program in the guest may ask of the host. The host parses each in a confined process.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::CHUNK;

/// In the guest: PID 1's socket for requests, and the programs that make them.
pub const REQUESTS_DIR: &str = "/run/brig/requests";
/// In that directory. xdg-open passes over a `$BROWSER` of its own name, so this has another.
pub const OPENER: &str = "brig-open";
pub const SIGNER: &str = "brig-sign";
/// In that directory, and for `PATH`. It holds `xdg-open`.
pub const OPENER_BIN: &str = "bin";

pub const MAX_REQUEST: usize = CHUNK;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RequestKind {
    Link,
    Signature,
}

impl RequestKind {
    pub const ALL: [RequestKind; 2] = [RequestKind::Link, RequestKind::Signature];
}

/// A guest has one request of each kind open at a time.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub kind: RequestKind,
    /// The link, or the commit.
    pub content: ByteBuf,
}

/// What was asked for, or why not.
pub type Answer = Result<ByteBuf, String>;
