//! Where secrets are kept: the Secret Service on Linux, the keychain on macOS, or a file.
//!
//! It trusts that store with the values, and checks the attributes that other programs can write.
//! `sandbox` and the `secret` verbs call it.
#![forbid(unsafe_code)]

mod file;
pub mod import;
mod keychain;
#[cfg(target_os = "linux")]
mod keyring;
pub mod login;
mod provenance;
mod store;
pub mod value;

use std::fs::File;
use std::path::PathBuf;
use std::sync::OnceLock;

use brig_base::{Context, Failure, Result, files};

pub use crate::provenance::Provenance;
use crate::store::unusable;
pub use crate::store::{FILE_STORE_HINT, Item, Listed, Store};

/// The variables that choose the store, and lead to it.
pub const STORE_VARIABLES: [&str; 5] =
    ["HOME", "XDG_DATA_HOME", "BRIG_SECRET_STORE", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"];

type Opened = Result<Option<Box<dyn Store>>>;

/// The host's store, opened when it is first needed.
pub struct Vault {
    context: Context,
    store: OnceLock<Opened>,
}

impl Vault {
    pub fn new(context: &Context) -> Vault {
        Vault { context: context.clone(), store: OnceLock::new() }
    }

    /// Opens the store. Returns `None` on a host that has none, and a failure if there is one and it does not open.
    pub fn store(&self) -> Result<Option<&dyn Store>> {
        self.store
            .get_or_init(|| open(&self.context))
            .as_ref()
            .map(Option::as_deref)
            .map_err(Failure::clone)
    }

    /// As [`Vault::store`], but a host that has no store is a failure too.
    pub fn required(&self) -> Result<&dyn Store> {
        self.store()?.ok_or_else(|| {
            unusable("this host has no secret store: no keyring answers on the session bus")
                .action("on a desktop, start a keyring, such as gnome-keyring or KWallet")
                .action(FILE_STORE_HINT)
        })
    }

    /// The file that is locked for the whole of a login's refresh.
    fn refresh_lock(&self, name: &str) -> PathBuf {
        self.context.dirs.data.join(format!("refresh-{name}.lock"))
    }

    /// Locks the store against all other brig processes, so that a read and the write that follows it are one step.
    pub fn lock(&self) -> Result<File> {
        files::lock(&self.context.dirs.data.join("secrets.lock"), || {})
    }
}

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
