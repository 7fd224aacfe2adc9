//! Where secrets are kept: the Secret Service on Linux, the keychain on macOS, or a file.
#![forbid(unsafe_code)]

mod file;
pub mod import;
mod keychain;
#[cfg(target_os = "linux")]
mod keyring;
mod provenance;
pub mod value;

use std::cell::LazyCell;
use std::fs::File;

pub use crate::provenance::Provenance;
use brig_base::failure::Kind;
use brig_base::secret::Secret;
use brig_base::{Context, Failure, Result, files};
use jiff::Timestamp;

/// The original's name for its items, so that a user's secrets are found.
const SERVICE: &str = "sh.brig.secret";

#[derive(Clone, Debug)]
pub struct Item {
    pub value: Secret,
    pub provenance: Provenance,
}

#[derive(Debug)]
pub struct Listed {
    pub name: String,
    pub modified: Option<Timestamp>,
    pub provenance: Provenance,
}

/// Writers hold [`Vault::lock`]. Only `read` and the writes may raise a prompt.
pub trait Store {
    fn kind(&self) -> String;
    /// In any order.
    fn list(&self) -> Result<Vec<Listed>>;
    fn has(&self, name: &str) -> Result<bool>;
    fn read(&self, name: &str) -> Result<Option<Item>>;
    /// Creates or replaces. A failure leaves the stored value as it was.
    fn write(&self, name: &str, item: &Item) -> Result<()>;
    fn delete(&self, name: &str) -> Result<()>;
}

type Opened = Result<Option<Box<dyn Store>>>;

/// The host's store, opened when it is first needed.
pub struct Vault<'a> {
    context: &'a Context,
    store: LazyCell<Opened, Box<dyn FnOnce() -> Opened + 'a>>,
}

impl<'a> Vault<'a> {
    pub fn new(context: &'a Context) -> Vault<'a> {
        Vault { context, store: LazyCell::new(Box::new(move || open(context))) }
    }

    /// Nothing on a host that has no store. A failure when there is one and it does not open.
    pub fn store(&self) -> Result<Option<&dyn Store>> {
        self.store.as_ref().map(Option::as_deref).map_err(Failure::clone)
    }

    pub fn required(&self) -> Result<&dyn Store> {
        self.store()?.ok_or_else(|| {
            unusable("this host has no secret store: no keyring answers on the session bus")
                .action("on a desktop, start a keyring, such as gnome-keyring or KWallet")
                .action(FILE_STORE_HINT)
        })
    }

    /// Makes a look and the write that follows it one step, among all brig processes.
    pub fn lock(&self) -> Result<File> {
        files::lock(&self.context.dirs.data.join("secrets.lock"), || {})
    }
}

pub const FILE_STORE_HINT: &str = "on a server, set BRIG_SECRET_STORE=file to keep secrets unencrypted, in a file that only you can read";

fn open(context: &Context) -> Opened {
    match context.var("BRIG_SECRET_STORE").map(|kind| kind.trim().to_ascii_lowercase()).as_deref() {
        Some("file") => {
            Ok(Some(Box::new(file::FileStore::open(context.dirs.data.join("secrets.json"))?)))
        }
        None | Some("keyring") => open_keyring(),
        Some(other) => {
            Err(unusable(format!("BRIG_SECRET_STORE: {other:?} is not one of keyring, file"))
                .action("correct it, or unset it"))
        }
    }
}

fn open_keyring() -> Opened {
    #[cfg(target_os = "linux")]
    return Ok(keyring::Keyring::connect()?.map(|keyring| Box::new(keyring) as _));
    #[cfg(not(target_os = "linux"))]
    return Ok(Some(Box::new(keychain::Keychain::system())));
}

fn unusable(text: impl Into<String>) -> Failure {
    Failure::new(Kind::Secret, text)
}

fn damaged(name: &str, cause: &str) -> Failure {
    Failure::general(format!("the secret {name} is damaged: {cause}"))
        .action(format!("store it again with `brig secret update {name}`"))
}
