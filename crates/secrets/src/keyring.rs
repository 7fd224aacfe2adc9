//! The Secret Service of the session bus, with the Go brig's attributes.

use std::collections::HashMap;

use brig_base::secret::{Secret, check_name};
use brig_base::{Failure, Result};
use jiff::Timestamp;
use secret_service::blocking::{Collection, Item as Entry, SecretService};
use secret_service::{EncryptionType, Error};

use crate::provenance::Provenance;
use crate::store::{FILE_STORE_HINT, Item, Listed, SERVICE, Store, unusable};

const CONTENT_TYPE: &str = "application/octet-stream";

pub struct Keyring(SecretService<'static>);

impl Keyring {
    /// Connects to the keyring. Returns `None` if the host has no session bus, no Secret Service or no default
    /// collection.
    pub fn connect() -> Result<Option<Keyring>> {
        let connect = || {
            let service = SecretService::connect(EncryptionType::Plain)?;
            service.get_default_collection().map(drop)?;
            Ok(Keyring(service))
        };
        match connect() {
            Err(error) if is_absence(&error) => Ok(None),
            connected => connected.map(Some).map_err(explain),
        }
    }

    fn with_collection<T>(
        &self,
        action: impl FnOnce(&Collection<'_>) -> Result<T, Error>,
    ) -> Result<T> {
        self.0.get_default_collection().and_then(|collection| action(&collection)).map_err(explain)
    }

    /// Gives `action` the secret's item, unlocked through the keyring's own prompt.
    fn with_entry<T>(
        &self,
        name: &str,
        action: impl FnOnce(&Entry<'_>) -> Result<T, Error>,
    ) -> Result<Option<T>> {
        self.with_collection(|collection| {
            let Some(entry) = collection.search_items(identity(name))?.into_iter().next() else {
                return Ok(None);
            };
            if entry.is_locked()? {
                entry.unlock()?;
            }
            action(&entry).map(Some)
        })
    }
}

fn identity(name: &str) -> HashMap<&str, &str> {
    HashMap::from([("service", SERVICE), ("name", name)])
}

fn provenance(attributes: &HashMap<String, String>) -> Provenance {
    Provenance::decode(attributes.get("provenance").map(String::as_str))
}

fn is_absence(error: &Error) -> bool {
    let text = error.to_string();
    let signs = ["ServiceUnknown", "NameHasNoOwner", "No such file", "Connection refused"];
    matches!(error, Error::Unavailable | Error::NoResult)
        || signs.iter().any(|sign| text.contains(sign))
}

fn explain(error: Error) -> Failure {
    match error {
        Error::Locked | Error::Prompt | Error::PromptDisconnected => {
            unusable("the keyring is locked, and was not unlocked")
                .action("unlock it from your desktop session")
        }
        other => {
            unusable(format!("the keyring failed: {other}")).action("restart it, or log in again")
        }
    }
    .action(FILE_STORE_HINT)
}

impl Store for Keyring {
    fn kind(&self) -> String {
        "Secret Service".into()
    }

    fn list(&self) -> Result<Vec<Listed>> {
        self.with_collection(|collection| {
            let mut listed = Vec::new();
            for entry in collection.search_items(HashMap::from([("service", SERVICE)]))? {
                let attributes = entry.get_attributes()?;
                match attributes.get("name") {
                    // A locked gnome-keyring can match a name, but knows only its hash.
                    None if entry.is_locked()? => return Err(Error::Locked),
                    Some(name) if check_name(name).is_ok() => {
                        let seconds = entry
                            .get_modified()
                            .ok()
                            .and_then(|seconds| i64::try_from(seconds).ok());
                        let modified = seconds
                            .filter(|seconds| *seconds > 0)
                            .and_then(|s| Timestamp::from_second(s).ok());
                        listed.push(Listed {
                            name: name.clone(),
                            modified,
                            provenance: provenance(&attributes),
                        });
                    }
                    _ => {}
                }
            }
            Ok(listed)
        })
    }

    fn has(&self, name: &str) -> Result<bool> {
        self.with_collection(|collection| Ok(!collection.search_items(identity(name))?.is_empty()))
    }

    fn read(&self, name: &str) -> Result<Option<Item>> {
        self.with_entry(name, |entry| {
            Ok(Item {
                value: Secret::new(entry.get_secret()?),
                provenance: provenance(&entry.get_attributes()?),
            })
        })
    }

    fn write(&self, name: &str, item: &Item) -> Result<()> {
        let encoded = item.provenance.encode();
        let mut attributes = identity(name);
        attributes.extend(encoded.as_deref().map(|encoded| ("provenance", encoded)));
        let updated = self.with_entry(name, |entry| {
            entry.set_secret(item.value.expose(), CONTENT_TYPE)?;
            entry.set_attributes(attributes.clone())
        })?;
        if updated.is_some() {
            return Ok(());
        }
        self.with_collection(|collection| {
            if collection.is_locked()? {
                collection.unlock()?;
            }
            collection
                .create_item(
                    &format!("brig: {name}"),
                    attributes,
                    item.value.expose(),
                    true,
                    CONTENT_TYPE,
                )
                .map(drop)
        })
    }

    fn delete(&self, name: &str) -> Result<()> {
        self.with_entry(name, |entry| entry.delete()).map(drop)
    }
}
