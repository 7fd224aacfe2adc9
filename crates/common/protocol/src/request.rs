//! What a program in the guest may ask of the host. The host parses each in a confined process.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::CHUNK;

/// The guest directory that holds PID 1's socket for requests, and the programs that make them.
pub const REQUESTS_DIR: &str = "/run/brig/requests";
/// The program in [`REQUESTS_DIR`] that asks the host to open a link. It is not named `xdg-open`, since `xdg-open`
/// skips a `$BROWSER` of its own name.
pub const OPENER: &str = "brig-open";
/// The program in [`REQUESTS_DIR`] that asks the host to sign a commit.
pub const SIGNER: &str = "brig-sign";
/// The directory in [`REQUESTS_DIR`] that goes on the guest's `PATH`. It holds `xdg-open`.
pub const OPENER_BIN: &str = "bin";

/// The most bytes that a request's content may have.
pub const MAX_REQUEST: usize = CHUNK;

/// What a guest asks the host to do: open a link, or sign a commit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RequestKind {
    Link,
    Signature,
}

impl RequestKind {
    pub const ALL: [RequestKind; 2] = [RequestKind::Link, RequestKind::Signature];
}

/// A request from the guest to the host. A guest has at most one of each kind open at a time.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub kind: RequestKind,
    /// The link, or the commit.
    pub content: ByteBuf,
}

/// What was asked for, or why not.
pub type Answer = Result<ByteBuf, String>;
