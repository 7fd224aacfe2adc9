//! `BRIG_SECRET_STORE=file`: one JSON file that only its owner can read. Nothing is encrypted.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brig_base::secret::Secret;
use brig_base::{Format, FormatError};
use brig_base::{Result, ResultExt, files};
use jiff::Timestamp;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::provenance::Provenance;
use crate::store::{Item, Listed, Store, damaged, unusable};

const FORMAT: Format = Format { version: 1, advice: "restore that file" };

pub struct FileStore {
    path: PathBuf,
}

/// The file's contents. `V` is [`IgnoredAny`] where no value is wanted.
#[derive(Serialize, Deserialize)]
struct Contents<V> {
    secrets: BTreeMap<String, Entry<V>>,
}

#[derive(Serialize, Deserialize)]
struct Entry<V> {
    /// The value, in base64.
    value: V,
    modified: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    provenance: Option<String>,
}

type Encoded = Zeroizing<String>;

impl FileStore {
    /// Opens the store. It fails if the file is damaged, or if other users have any access to it.
    pub fn open(path: PathBuf) -> Result<FileStore> {
        if path.metadata().is_ok_and(|metadata| metadata.mode() & 0o077 != 0) {
            let failure =
                unusable(format!("other users can reach the secret store {}", path.display()));
            return Err(failure.action(format!("chmod 600 {}", path.display())));
        }
        let store = FileStore { path };
        store.load::<IgnoredAny>()?;
        Ok(store)
    }

    fn load<V: DeserializeOwned>(&self) -> Result<Contents<V>> {
        let refuse = |cause: String| {
            unusable(format!("the secret store {} does not open: {cause}", self.path.display()))
        };
        // Only the line is reported, since the parser's own message can quote a secret.
        let broken = |error: serde_json::Error| {
            refuse(format!("it is damaged at line {}", error.line()))
                .action("mend it or restore it; brig does not overwrite it")
        };
        let Some(bytes) =
            files::optional(fs::read(&self.path)).map_err(|error| refuse(error.to_string()))?
        else {
            return Ok(Contents { secrets: BTreeMap::new() });
        };
        let bytes = Zeroizing::new(bytes);
        FORMAT.parse(&bytes).map_err(|error| match error {
            FormatError::Damaged(error) => broken(error),
            other => refuse(other.to_string()).action("upgrade brig"),
        })
    }

    fn change(&self, change: impl FnOnce(&mut BTreeMap<String, Entry<Encoded>>)) -> Result<()> {
        let mut contents = self.load()?;
        change(&mut contents.secrets);
        // The buffer is made large enough at once, since one that grew would leave copies of the secrets behind.
        let room: usize = contents.secrets.values().map(|entry| entry.value.len() + 1024).sum();
        let mut bytes = Zeroizing::new(Vec::with_capacity(room + 1024));
        serde_json::to_writer_pretty(&mut *bytes, &FORMAT.versioned(&contents))
            .or_cannot("write the secret store")?;
        bytes.push(b'\n');
        files::replace(&self.path, &bytes, 0o600)
    }
}

impl Store for FileStore {
    fn kind(&self) -> String {
        format!("file {}", self.path.display())
    }

    fn list(&self) -> Result<Vec<Listed>> {
        let listed = |(name, entry): (String, Entry<IgnoredAny>)| Listed {
            name,
            modified: entry.modified.parse().ok(),
            provenance: Provenance::decode(entry.provenance.as_deref()),
        };
        Ok(self.load()?.secrets.into_iter().map(listed).collect())
    }

    fn has(&self, name: &str) -> Result<bool> {
        Ok(self.load::<IgnoredAny>()?.secrets.contains_key(name))
    }

    fn read(&self, name: &str) -> Result<Option<Item>> {
        let Some(entry) = self.load::<Encoded>()?.secrets.remove(name) else { return Ok(None) };
        let value =
            STANDARD.decode(&*entry.value).map_err(|_| damaged(name, "its value is not base64"))?;
        Ok(Some(Item {
            value: Secret::new(value),
            provenance: Provenance::decode(entry.provenance.as_deref()),
        }))
    }

    fn write(&self, name: &str, item: &Item) -> Result<()> {
        let entry = Entry {
            value: Zeroizing::new(STANDARD.encode(item.value.expose())),
            modified: format!("{:.0}", Timestamp::now()),
            provenance: item.provenance.encode(),
        };
        self.change(|secrets| drop(secrets.insert(name.into(), entry)))
    }

    fn delete(&self, name: &str) -> Result<()> {
        self.change(|secrets| drop(secrets.remove(name)))
    }
}
