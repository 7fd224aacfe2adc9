//! A snapshot on the host's disk, for an install that the guest has changed and so keeps after a stop.
//!
//! Its directory has the listing, one pack of the small files, and each large file under its index in the listing. None
//! of them changes afterwards.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Result, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::OnceLock;

use brig_versions::state::{find, reopen};
use brig_versions::{digest, directory};
use rustix::fs::{AtFlags, Mode};
use serde::{Deserialize, Serialize};

use super::contents::{Descriptors, Snapshot, Source, copy_bytes};
use super::{Listing, Node};
use crate::table::{self, Table};

/// The file that holds the listing. The number is the version of the format.
const LISTING: &str = "listing.1";
const PACK: &str = "pack";
/// From this size on, a file is kept by a hard link where that is possible.
const LARGE: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
enum Place {
    /// No bytes are stored: the node is not a regular file, or the host changed it before it could be held.
    None,
    Packed(u64),
    Linked,
    Copied,
}

impl Snapshot {
    /// Writes the snapshot to the directory `name` in `parent`. `link` makes a hard link from the host's file at its
    /// first path to its second, below `parent`. Returns how many files the host had changed before they could be held.
    pub fn store(
        &self,
        parent: &OwnedFd,
        name: &str,
        link: &dyn Fn(&Path, &Path) -> Result<()>,
    ) -> Result<usize> {
        let draft = Table::new_name()?;
        let write = || {
            let top = directory::make_all(parent, draft.as_ref(), Mode::RWXU)?;
            let pack = directory::create_file(&top, PACK, Mode::RUSR)?;
            let mut end = 0;
            let mut places = Vec::new();
            for (at, node) in self.listing.nodes.iter().enumerate() {
                let size = node.stamp.size;
                let own = at.to_string();
                let is_readable =
                    node.stamp.kind().is_file() && self.read(at, |_, _| Ok(())).is_ok();
                let is_linked = || {
                    node.parent != 0
                        && link(&self.listing.path(at), &Path::new(&draft).join(&own)).is_ok()
                        && self.has_linked(at, &top, own.as_ref())
                };
                places.push(if !is_readable {
                    Place::None
                } else if size < LARGE || matches!(self.sources[at].get(), Some(Source::Packed(_)))
                {
                    self.read(at, |file, offset| copy_bytes((file, offset), (&pack, end), size))?;
                    end += size;
                    Place::Packed(end - size)
                } else if is_linked() {
                    Place::Linked
                } else {
                    let copy = directory::create_file(&top, &own, Mode::RUSR)?;
                    self.read(at, |file, _| digest::copy(file, &copy))
                        .and_then(|()| copy.sync_data())?;
                    Place::Copied
                });
            }
            let is_lost = |(node, place): &(&Node, &Place)| {
                node.stamp.kind().is_file()
                    && node.stamp.mode & 0o400 != 0
                    && matches!(place, Place::None)
            };
            let lost = self.listing.nodes.iter().zip(&places).filter(is_lost).count();
            let listing =
                postcard::to_stdvec(&(&self.listing, places)).map_err(io::Error::other)?;
            let mut file = directory::create_file(&top, LISTING, Mode::RUSR)?;
            pack.sync_data()
                .and_then(|()| file.write_all(&listing))
                .and_then(|()| file.sync_data())?;
            Ok(rustix::fs::renameat(parent, &draft, parent, name).map(|()| lost)?)
        };
        write().inspect_err(|_| table::delete(parent, &draft))
    }

    /// Whether the new hard link `name` leads to the file that was listed. A link that does not is removed.
    fn has_linked(&self, at: usize, top: &OwnedFd, name: &OsStr) -> bool {
        let linked = find(top, name.as_ref()).ok().flatten().map(File::from);
        linked.is_some_and(|file| self.check(at, &file).is_ok())
            || rustix::fs::unlinkat(top, name, AtFlags::empty()).is_err()
    }

    /// Loads the snapshot that was stored as `name` in `parent`, or returns `None` if there is none.
    pub fn load(
        parent: &OwnedFd,
        name: &str,
        is_hidden: &dyn Fn(&Path, bool) -> bool,
    ) -> Result<Option<Snapshot>> {
        let Some(top) = find(parent, name.as_ref())? else { return Ok(None) };
        let open = |name: &str| reopen(&find(&top, name.as_ref())?.ok_or(io::ErrorKind::NotFound)?);
        let mut bytes = Vec::new();
        let pack = open(PACK)?;
        open(LISTING)?.read_to_end(&mut bytes)?;
        let (mut listing, places) = postcard::from_bytes::<(Listing, Vec<Place>)>(&bytes)
            .ok()
            .filter(|(listing, places)| listing.is_sound() && places.len() == listing.nodes.len())
            .ok_or_else(|| io::Error::other("its snapshot is damaged"))?;
        for at in 1..listing.nodes.len() {
            listing.nodes[at].is_hidden =
                is_hidden(&listing.path(at), listing.nodes[at].stamp.kind().is_dir());
        }
        let source = |place: Place| match place {
            Place::None => OnceLock::new(),
            Place::Packed(offset) => Source::Packed(offset).into(),
            Place::Linked => Source::Stored { is_link: true }.into(),
            Place::Copied => Source::Stored { is_link: false }.into(),
        };
        let sources = places.into_iter().map(source).collect();
        let descriptors = Descriptors::new(0);
        Ok(Some(Snapshot {
            listing,
            top: Some(top),
            is_stored: true,
            sources,
            pack: Some(pack),
            packed: 0.into(),
            descriptors,
        }))
    }
}
