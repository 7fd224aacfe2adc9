//! A directory of root disks: `<id>.squashfs`, and `<id>.json` once the disk is whole.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use brig_base::Format;
use brig_base::digest::Digest;
use brig_base::{Context, Failure, Result, ResultExt, files};
use serde::{Deserialize, Serialize};

const FORMAT: Format = Format { version: 1, advice: "delete that file" };
const WORK: &str = "work";
const LAYERS: &str = "layers";

/// The description of one root disk in a store.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stored {
    /// The image's id, after which its files are named.
    pub id: Digest,
    /// The size of the disk, in bytes.
    pub size: u64,
    /// When the image came to this machine, in RFC 3339.
    pub added: String,
    /// The image's variables, as `NAME=value`.
    pub environment: Vec<String>,
    /// Whether the disk holds only the changes that a sandbox made to the `host` image.
    pub over_host: bool,
    pub names: Vec<Name>,
    #[serde(skip)]
    pub disk: PathBuf,
}

/// A reference that leads to a stored image, with the digest that it stood for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Name {
    pub reference: String,
    pub digest: Digest,
}

impl Stored {
    pub(crate) fn write(&self) -> Result<()> {
        FORMAT.write(&self.disk.with_extension("json"), self)
    }

    pub(crate) fn delete(&self) -> Result<()> {
        let removed = fs::remove_file(self.disk.with_extension("json"));
        removed
            .and_then(|()| fs::remove_file(&self.disk))
            .or_cannot(format_args!("remove {}", self.disk.display()))
    }
}

pub struct ImageStore(PathBuf);

impl ImageStore {
    pub fn new(directory: PathBuf) -> ImageStore {
        ImageStore(directory)
    }

    pub fn holds(&self, stored: &Stored) -> bool {
        stored.disk.starts_with(&self.0)
    }

    /// Finds an image by id. One whose disk is missing or cut short counts as absent.
    pub fn get(&self, id: &Digest) -> Result<Option<Stored>> {
        let path = self.0.join(format!("{}.json", id.hex()));
        let stored = FORMAT.read::<Stored>(&path)?;
        let stored =
            stored.map(|stored| Stored { disk: path.with_extension("squashfs"), ..stored });
        Ok(stored
            .filter(|stored| stored.disk.metadata().is_ok_and(|disk| disk.len() == stored.size)))
    }

    /// Lists the store's images. One whose description cannot be read is left out, with a warning.
    pub fn list(&self, context: &Context) -> Result<Vec<Stored>> {
        let warn = |failure: Failure| context.warn(failure.notice);
        Ok(self.ids("json")?.iter().filter_map(|id| self.get(id).map_err(warn).ok()?).collect())
    }

    fn ids(&self, extension: &str) -> Result<Vec<Digest>> {
        let entries = files::optional(fs::read_dir(&self.0))
            .or_cannot(format_args!("list {}", self.0.display()))?;
        let id = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            format!("sha256:{}", name.strip_suffix(extension)?.strip_suffix('.')?).try_into().ok()
        };
        Ok(entries.into_iter().flatten().flatten().filter_map(id).collect())
    }

    /// Returns the directory for downloads and drafts. Nothing there is trusted unchecked.
    pub fn work(&self) -> Result<PathBuf> {
        let work = self.0.join(WORK);
        files::make_private_directory(&work).map(|()| work)
    }

    /// Returns the directory in which the layers from one registry are kept, each under its digest. Each registry has
    /// its own, so that no other gets a layer into its image by naming the digest.
    pub fn layers(&self, registry: &str) -> Result<PathBuf> {
        let layers = self.0.join(LAYERS).join(&Digest::of(registry).hex()[..16]);
        files::make_private_directory(&layers).map(|()| layers)
    }

    /// The bytes that the kept layers take.
    pub fn size_of_layers(&self) -> u64 {
        let entries = |directory: PathBuf| fs::read_dir(directory).into_iter().flatten().flatten();
        let layers = entries(self.0.join(LAYERS)).flat_map(|registry| entries(registry.path()));
        layers.flat_map(|layer| layer.metadata()).map(|layer| layer.len()).sum()
    }

    /// Takes in a finished disk. The caller holds the lock on `id`.
    pub fn add(
        &self,
        id: &Digest,
        draft: &Path,
        environment: Vec<String>,
        over_host: bool,
    ) -> Result<Stored> {
        let disk = self.0.join(format!("{}.squashfs", id.hex()));
        let keep = || -> std::io::Result<u64> {
            File::open(draft)?.sync_all()?;
            fs::rename(draft, &disk)?;
            Ok(disk.metadata()?.len())
        };
        let size = keep().or_cannot(format_args!("write {}", disk.display()))?;
        let id = id.clone();
        let added = format!("{:.0}", jiff::Timestamp::now());
        let stored = Stored { id, size, added, environment, over_host, names: Vec::new(), disk };
        stored.write().map(|()| stored)
    }

    /// Points `reference` at the image `id`, and at no other.
    pub fn name(&self, id: &Digest, reference: &str, digest: &Digest) -> Result<Stored> {
        let _lock = files::lock(&self.0.join("names.lock"), || {})?;
        let name = Name { reference: reference.into(), digest: digest.clone() };
        let mut named = self
            .get(id)?
            .ok_or_else(|| Failure::general(format!("the disk of {reference} has vanished")))?;
        if !named.names.contains(&name) {
            named.names.retain(|name| name.reference != reference);
            named.names.push(name);
            named.write()?;
        }
        for mut other in self
            .ids("json")?
            .iter()
            .filter(|other| *other != id)
            .filter_map(|id| self.get(id).ok()?)
        {
            if other.names.extract_if(.., |name| name.reference == reference).count() > 0 {
                other.write()?;
            }
        }
        Ok(named)
    }

    /// Deletes the kept layers, unfinished work, and disks that never got their description.
    pub fn sweep(&self) -> Result<()> {
        let unfinished =
            self.ids("squashfs")?.into_iter().filter(|id| matches!(self.get(id), Ok(None)));
        let mut paths: Vec<_> = unfinished
            .flat_map(|id| ["json", "squashfs"].map(|end| format!("{}.{end}", id.hex())))
            .collect();
        paths.extend([WORK.into(), LAYERS.into()]);
        paths
            .iter()
            .try_for_each(|path| files::remove_tree(&self.0.join(path)))
            .or_cannot(format_args!("clear {}", self.0.display()))
    }
}
