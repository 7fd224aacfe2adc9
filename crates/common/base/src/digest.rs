//! SHA-256 digests, as OCI spells them.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// A SHA-256 digest. It is checked when it is parsed, so it is safe in a path and in a URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Digest {
    /// Wraps a SHA-256 hash that has already been computed.
    pub fn from_hash(hash: impl AsRef<[u8]>) -> Digest {
        Digest(format!("sha256:{}", hex::encode(hash)))
    }

    /// Hashes `bytes`.
    pub fn of(bytes: impl AsRef<[u8]>) -> Digest {
        Digest::from_hash(<sha2::Sha256 as sha2::Digest>::digest(bytes))
    }

    /// The 64 hex digits, without `sha256:`.
    pub fn hex(&self) -> &str {
        &self.0["sha256:".len()..]
    }
}

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Digest, String> {
        let is_hex =
            |hex: &str| hex.len() == 64 && hex.bytes().all(|c| b"0123456789abcdef".contains(&c));
        match text.strip_prefix("sha256:").is_some_and(is_hex) {
            true => Ok(Digest(text)),
            false => Err("a digest is sha256: and 64 hex digits".into()),
        }
    }
}

impl Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
