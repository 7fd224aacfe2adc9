//! Git objects that outlive the host's `git gc`: hard links to its packs and loose objects.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::io::{self, Result};
use std::os::fd::OwnedFd;
use std::path::Path;

use brig_unix::descriptors::{open_path_beneath, path_of};
use gix_object::{Find, FindHeader};
use gix_odb::store::init::{Options, Slots};
use rustix::fs::{AtFlags, Mode};

use crate::state::{find, reopen};
use crate::{digest, directory};

/// A git object's SHA-1. In a repository that uses SHA-256, no file's bytes are left to git.
pub type ObjectId = [u8; 20];

/// The size of the largest file whose bytes are left to git, since a blob is read into memory.
pub const MAX_BLOB: u64 = 64 << 20;
const MAX_PACKS: u16 = 4096;

/// A directory that holds a copy of each of git's object directories, by name.
pub struct Objects {
    top: OwnedFd,
    databases: OnceCell<Vec<(gix_odb::Handle, OwnedFd)>>,
}

impl Objects {
    pub fn open(parent: &OwnedFd, name: &str) -> Result<Objects> {
        Ok(Objects {
            top: directory::make_all(parent, name.as_ref(), Mode::RWXU)?,
            databases: OnceCell::new(),
        })
    }

    pub(crate) fn top(&self) -> &OwnedFd {
        &self.top
    }

    /// Hard-links what `objects` holds into the copy `name`. Across file systems the files are copied.
    pub fn keep(&mut self, name: &str, objects: &OwnedFd) -> Result<()> {
        self.databases.take();
        let is_hex = |name: &OsStr| name.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit);
        for (part, _) in directory::list(objects)?.into_iter().filter(|(_, kind)| kind.is_dir()) {
            let is_object = |file: &OsStr| match Path::new(file).extension() {
                Some(end) => {
                    part == "pack" && ["pack", "idx", "promisor"].iter().any(|known| end == *known)
                }
                None => is_hex(&part) && is_hex(file),
            };
            let place = Path::new(name).join(&part);
            let from = find(objects, part.as_ref())?;
            let Some(from) = from.filter(|_| part == "pack" || is_hex(&part)) else { continue };
            let kept = directory::list_at(&self.top, &place)?;
            let listed = directory::list(&from)?;
            let is_new = |file: &OsStr| is_object(file) && !kept.contains_key(file);
            let to = directory::make_all(&self.top, &place, Mode::RWXU)?;
            // In reverse order a pack comes before its index, by which git finds it, so no index lacks its pack.
            for (file, _) in
                listed.iter().rev().filter(|(file, kind)| kind.is_file() && is_new(file))
            {
                rustix::fs::linkat(&from, file, &to, file, AtFlags::empty())
                    .or_else(|_| copy(&from, file, &to))?;
            }
        }
        Ok(())
    }

    /// Drops from the copy `name` what `objects` no longer holds.
    pub fn prune(&self, name: &str, objects: &OwnedFd) -> Result<()> {
        for part in directory::list_at(&self.top, name.as_ref())?.keys() {
            let kept = open_path_beneath(&self.top, &Path::new(name).join(part))?;
            let held = directory::list_at(objects, part.as_ref())?;
            for file in
                directory::list(&kept)?.keys().rev().filter(|file| !held.contains_key(*file))
            {
                rustix::fs::unlinkat(&kept, file, AtFlags::empty())?;
            }
        }
        Ok(())
    }

    pub fn blob_size(&self, id: &ObjectId) -> Option<u64> {
        let id = gix_hash::ObjectId::from(*id);
        let header = self.databases().find_map(|database| database.try_header(&id).ok()?)?;
        header.kind.is_blob().then_some(header.size)
    }

    /// Reads a blob, and checks it against its id.
    pub fn blob(&self, id: &ObjectId) -> Result<Vec<u8>> {
        let id = gix_hash::ObjectId::from(*id);
        let mut buffer = Vec::new();
        for database in self.databases() {
            if let Ok(Some(found)) = database.try_find(&id, &mut buffer)
                && found.verify_checksum(&id).is_ok()
            {
                return Ok(found.data.to_vec());
            }
        }
        Err(io::Error::other(format!("git's object {id} cannot be read")))
    }

    fn databases(&self) -> impl Iterator<Item = &gix_odb::Handle> {
        let open = |name: &OsStr| {
            let held = find(&self.top, name.as_ref()).ok()??;
            Some((open_database(path_of(&held).as_ref())?, held))
        };
        let all = || {
            directory::list(&self.top)
                .unwrap_or_default()
                .keys()
                .filter_map(|name| open(name))
                .collect()
        };
        self.databases.get_or_init(all).iter().map(|(database, _)| database)
    }
}

/// Opens a directory of git's objects, which may be hostile.
pub fn open_database(objects: &Path) -> Option<gix_odb::Handle> {
    let options = Options {
        slots: Slots::Given(MAX_PACKS),
        alloc_limit_bytes: Some(4 * MAX_BLOB as usize),
        current_dir: Some("/".into()),
        ..Options::default()
    };
    gix_odb::at_opts(objects, gix_hash::Kind::Sha1, None, options).ok()
}

fn copy(from: &OwnedFd, name: &OsStr, to: &OwnedFd) -> Result<()> {
    // The object may be gone, since git may have packed it meanwhile.
    let Some(file) = find(from, name.as_ref())? else { return Ok(()) };
    // git ignores a file with a name like this, so it never reads half a copy.
    const DRAFT: &str = "tmp_obj_brig";
    digest::copy(&reopen(&file)?, &directory::create_file(to, DRAFT, Mode::RUSR)?)?;
    Ok(rustix::fs::renameat(to, DRAFT, to, name)?)
}
