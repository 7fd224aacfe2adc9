//! What every secret store does.

use brig_base::failure::Kind;
use brig_base::secret::Secret;
use brig_base::{Failure, Result};
use jiff::Timestamp;

use crate::provenance::Provenance;

/// The Go brig's name for its items, so that a user's secrets are found.
pub const SERVICE: &str = "sh.brig.secret";

/// The advice for a host on which no keyring can be used.
pub const FILE_STORE_HINT: &str = "on a server, set BRIG_SECRET_STORE=file to keep secrets unencrypted, in a file that only you can read";

/// A stored secret: its value, and where it came from.
#[derive(Clone, Debug)]
pub struct Item {
    pub value: Secret,
    pub provenance: Provenance,
}

/// A secret as a listing shows it, without its value.
#[derive(Debug)]
pub struct Listed {
    pub name: String,
    pub modified: Option<Timestamp>,
    pub provenance: Provenance,
}

/// A secret store. Writers hold [`crate::Vault::lock`]. Only `read` and the writes may raise a prompt.
pub trait Store: Send + Sync {
    /// Which store this is, in words for the user.
    fn kind(&self) -> String;
    /// Every secret, in any order.
    fn list(&self) -> Result<Vec<Listed>>;
    fn has(&self, name: &str) -> Result<bool>;
    fn read(&self, name: &str) -> Result<Option<Item>>;
    /// Creates or replaces a secret. A failure leaves the stored value as it was.
    fn write(&self, name: &str, item: &Item) -> Result<()>;
    fn delete(&self, name: &str) -> Result<()>;
}

/// The failure for a store that cannot be used, which exits 6.
pub fn unusable(text: impl Into<String>) -> Failure {
    Failure::new(Kind::Secret, text)
}

/// The failure for a stored secret whose value cannot be decoded.
pub fn damaged(name: &str, cause: &str) -> Failure {
    Failure::general(format!("the secret {name} is damaged: {cause}"))
        .action(format!("store it again with `brig secret update {name}`"))
}
