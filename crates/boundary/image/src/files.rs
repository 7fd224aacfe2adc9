//! Images in files: an OCI layout, an archive of one, or what `docker save` writes.
//!
//! They may lie in a project, where a guest can change them meanwhile. So their blobs are copied
//! and checked as a registry's are.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use brig_base::digest::Digest;
use brig_base::{Failure, Result, ResultExt};
use serde::Deserialize;
use tempfile::NamedTempFile;

use crate::download::DownloadError;
use crate::layer::{self, Hashing, MAX_UNPACKED};
use crate::manifest::{self, Descriptor, Manifest, Origin, Resolved};
use crate::source::{Format, Remote};
use crate::store::ImageStore;

const TAG: &str = "org.opencontainers.image.ref.name";
const MAX_HEADERS: u64 = 16 << 20;

struct Files {
    path: PathBuf,
    /// The offset and size of each member, for an archive.
    members: Option<HashMap<PathBuf, (u64, u64)>>,
    /// The members that are not named after their digest.
    blobs: HashMap<Digest, String>,
    _unpacked: Option<NamedTempFile>,
}

/// Finds the image in a layout or an archive. `place` is its path, perhaps followed by a colon and a tag.
pub fn resolve(format: Format, place: &str, store: &ImageStore) -> Result<Resolved> {
    let splits = place.rmatch_indices(':').map(|(at, _)| (&place[..at], Some(&place[at + 1..])));
    let found =
        [(place, None)].into_iter().chain(splits).find(|(path, _)| Path::new(path).exists());
    let (path, tag) = found.ok_or_else(|| {
        Failure::general(format!("the image {place} does not exist")).action("check the path")
    })?;
    let files = match format {
        Format::Layout => {
            Ok(Files { path: path.into(), members: None, blobs: HashMap::new(), _unpacked: None })
        }
        _ => Files::archive(path.as_ref(), &store.work()?),
    };
    let files = files.or_cannot(format_args!("read {path} as a tar archive"))?;
    let index = if format == Format::DockerArchive { "manifest.json" } else { "index.json" };
    let index = files.document(index).map_err(|failure| {
        failure.action("oci: takes a layout's directory, oci-archive: a tar of one, and docker-archive: what `docker save` writes")
    })?;
    if format == Format::DockerArchive {
        return docker_archive(files, &index, tag);
    }
    let listed = manifest::parse::<Manifest>(&index, "index")?.manifests.unwrap_or_default();
    let tag_of = |entry: &Descriptor| entry.annotations.as_ref()?.get(TAG).cloned();
    // An index that only lists one image for several CPUs needs no tag.
    if tag.is_none()
        && listed.iter().all(|entry| entry.platform.is_some() && tag_of(entry).is_none())
    {
        return manifest::resolve(Box::new(files), index);
    }
    let chosen = pick(listed, tag, |entry| tag_of(entry).into_iter().collect())?.digest;
    let bytes = manifest::checked(files.manifest(&chosen)?, &chosen)?;
    manifest::resolve(Box::new(files), bytes)
}

/// Picks the image with that tag or, if no tag is given, the only image.
fn pick<T>(mut images: Vec<T>, tag: Option<&str>, tags: impl Fn(&T) -> Vec<String>) -> Result<T> {
    let is_named = |name: &String| {
        tag == Some(name)
            || name.parse::<Remote>().is_ok_and(|name| tag.map(str::parse) == Some(Ok(name)))
    };
    let only = (tag.is_none() && images.len() == 1).then_some(0);
    match only.or_else(|| images.iter().position(|image| tags(image).iter().any(is_named))) {
        Some(index) => Ok(images.swap_remove(index)),
        None => {
            let cause = tag.map_or("those files hold no single image".into(), |tag| {
                format!("those files hold no tag {tag:?}")
            });
            let known: Vec<_> = images.iter().flat_map(tags).take(20).collect();
            Err(Failure::general(cause)
                .action(format!("end the path with a colon and one of: {}", known.join(", "))))
        }
    }
}

fn docker_archive(mut files: Files, index: &[u8], tag: Option<&str>) -> Result<Resolved> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Entry {
        config: String,
        repo_tags: Option<Vec<String>>,
        layers: Vec<String>,
    }

    let entry = pick(manifest::parse(index, "manifest")?, tag, |entry: &Entry| {
        entry.repo_tags.clone().unwrap_or_default()
    })?;
    let config = files.document(&entry.config)?;
    let id = Digest::of(&config);
    let unpacked =
        manifest::parse::<manifest::Config>(&config, "config")?.unpacked_digests().to_vec();
    let mut describe = |name: &String, known: Option<&Digest>| {
        let mut read = || -> io::Result<Descriptor> {
            let mut member = files.open(name, 0)?;
            let mut start = [0; 4];
            let size = member.limit();
            let is_plain = member.read_exact(&mut start).is_err() || !layer::is_packed(&start);
            let digest = known.filter(|_| is_plain).cloned();
            let digest = digest.map_or_else(|| Hashing::new(files.open(name, 0)?).finish(), Ok)?;
            files.blobs.insert(digest.clone(), name.clone());
            Ok(Descriptor {
                digest,
                size,
                media_type: String::new(),
                platform: None,
                annotations: None,
            })
        };
        read().or_cannot(format_args!("read {name:?} of the archive"))
    };
    let config = describe(&entry.config, Some(&id))?;
    let layers =
        entry.layers.iter().enumerate().map(|(index, name)| describe(name, unpacked.get(index)));
    let layers = layers.take(unpacked.len() + 1).collect::<Result<_>>()?;
    Resolved::new(Box::new(files), id, config, layers)
}

impl Files {
    fn archive(path: &Path, work: &Path) -> io::Result<Files> {
        let mut start = [0; 4];
        let mut unpacked = None;
        open_regular(path)?.read_exact(&mut start)?;
        if layer::is_packed(&start) {
            let copy = unpacked.insert(NamedTempFile::new_in(work)?);
            io::copy(&mut layer::unpacked(path)?.take(MAX_UNPACKED), copy)?;
        }
        let path = unpacked.as_ref().map_or(path, NamedTempFile::path).to_owned();
        let mut members = HashMap::new();
        let mut links = Vec::new();
        let headers = BoundedSeeker { file: open_regular(&path)?, left: MAX_HEADERS };
        for entry in tar::Archive::new(headers).entries_with_seek()? {
            let entry = entry.map_err(|_| io::Error::other("it is damaged, or not one"))?;
            let name = clean(&entry.path()?);
            match entry.link_name()? {
                // Docker stores a repeated layer as a link to the first.
                Some(target) => links.push((clean(&name.with_file_name(&*target)), name)),
                None => drop(members.insert(name, (entry.raw_file_position(), entry.size()))),
            }
        }
        for (target, name) in links {
            members.extend(members.get(&target).map(|extent| (name, *extent)));
        }
        Ok(Files { path, members: Some(members), blobs: HashMap::new(), _unpacked: unpacked })
    }

    fn open(&self, name: &str, offset: u64) -> io::Result<io::Take<File>> {
        let (mut file, (start, size)) = match &self.members {
            Some(members) => (
                open_regular(&self.path)?,
                *members
                    .get(&clean(name.as_ref()))
                    .ok_or(io::Error::other("the archive does not hold it"))?,
            ),
            None => (open_regular(&self.path.join(name))?, (0, u64::MAX)),
        };
        file.seek(SeekFrom::Start(start + offset))?;
        Ok(file.take(size.saturating_sub(offset)))
    }

    fn document(&self, name: &str) -> Result<Vec<u8>> {
        self.open(name, 0)
            .and_then(manifest::read_document)
            .or_cannot(format_args!("read {name:?} of the image"))
    }

    fn member_of(&self, digest: &Digest) -> String {
        self.blobs.get(digest).cloned().unwrap_or_else(|| format!("blobs/sha256/{}", digest.hex()))
    }
}

impl Origin for Files {
    fn manifest(&self, digest: &Digest) -> Result<Vec<u8>> {
        self.document(&self.member_of(digest))
    }

    fn blob(&self, digest: &Digest, offset: u64) -> Result<(u64, Box<dyn Read>), DownloadError> {
        let name = self.member_of(digest);
        Ok((
            offset,
            Box::new(
                self.open(&name, offset).or_cannot(format_args!("read {name:?} of the image"))?,
            ),
        ))
    }
}

/// Seeks over an archive's members, and bounds what is read between them, which is held in memory.
struct BoundedSeeker {
    file: File,
    left: u64,
}

impl Read for BoundedSeeker {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.file).take(self.left).read(buffer).inspect(|count| self.left -= *count as u64)
    }
}

impl Seek for BoundedSeeker {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}

/// Opens a regular file only, since opening a FIFO would wait for good.
fn open_regular(path: &Path) -> io::Result<File> {
    if path.metadata()?.is_file() {
        File::open(path)
    } else {
        Err(io::Error::other("it is not a file"))
    }
}

fn clean(name: &Path) -> PathBuf {
    let mut cleaned = PathBuf::new();
    for part in name.components() {
        match part {
            std::path::Component::Normal(part) => cleaned.push(part),
            std::path::Component::ParentDir => drop(cleaned.pop()),
            _ => {}
        }
    }
    cleaned
}
