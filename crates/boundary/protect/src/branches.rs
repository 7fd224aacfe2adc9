//! What the user's own branches have at a path.
//!
//! The guest can rewrite any object, so each is checked against its id. Nothing is read from a
//! repository that uses SHA-256.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use brig_unix::descriptors::path_of;
use brig_versions::content::Content;
use brig_versions::objects::open_database;
use brig_versions::state::State;
use gix_hash::ObjectId;
use gix_object::tree::EntryKind;
use gix_object::{CommitRefIter, Find, TreeRefIter};
use serde::{Deserialize, Serialize};

/// A commit that a branch was seen at.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tip {
    /// The top directory of the branch's worktree, relative to the project's.
    pub repository: PathBuf,
    /// The commit's id, in hex.
    pub commit: String,
    /// Whether the commit counts as the user's: no guest had changed the project since the branches were last looked
    /// at.
    pub is_users: bool,
}

type Entry = (EntryKind, ObjectId);

/// The tips of one repository, and its objects.
pub(crate) struct Branches {
    database: gix_odb::Handle,
    /// Held open because the database's path leads through this descriptor.
    _objects: OwnedFd,
    /// The tree of each readable tip, oldest first, with whether that tip is the user's.
    trees: Vec<(ObjectId, bool)>,
}

impl Branches {
    /// Opens a repository's `objects` directory and finds the tree of each tip. Tips that cannot be read are left out.
    pub fn open<'a>(objects: OwnedFd, tips: impl Iterator<Item = &'a Tip>) -> Option<Branches> {
        let database = open_database(path_of(&objects).as_ref())?;
        let mut buffer = Vec::new();
        let tree = |tip: &Tip| {
            let id = ObjectId::from_hex(tip.commit.as_bytes()).ok()?;
            let commit = checked(&database, &id, &mut buffer)?;
            Some((CommitRefIter::from_bytes(commit, id.kind()).tree_id().ok()?, tip.is_users))
        };
        Some(Branches { trees: tips.filter_map(tree).collect(), database, _objects: objects })
    }

    /// Returns what each tip has at `path`, with whether that tip is the user's. Tips that cannot be read are left out.
    fn at(&self, path: &Path) -> Vec<(Option<Entry>, bool)> {
        let mut known = HashMap::new();
        let mut buffer = Vec::new();
        let mut step = |tree: ObjectId, name: &'_ std::ffi::OsStr| {
            *known.entry((tree, name.to_owned())).or_insert_with(|| {
                let mut entries = TreeRefIter::from_bytes(
                    checked(&self.database, &tree, &mut buffer)?,
                    tree.kind(),
                );
                let found = entries.find(|entry| {
                    entry.as_ref().map_or(true, |entry| entry.filename == name.as_bytes())
                });
                Some(found.transpose().ok()?.map(|entry| (entry.mode.kind(), entry.oid.to_owned())))
            })
        };
        let of_tip = |(tree, is_users): &(ObjectId, bool)| {
            let found =
                path.iter().try_fold(Some((EntryKind::Tree, *tree)), |above, name| match above {
                    Some((EntryKind::Tree, tree)) => step(tree, name),
                    _ => Some(None),
                });
            Some((found?, *is_users))
        };
        self.trees.iter().filter_map(of_tip).collect()
    }

    /// Whether a branch of the user's has anything at `path`.
    pub fn has_path(&self, path: &Path) -> bool {
        self.at(path).iter().any(|(entry, is_users)| entry.is_some() && *is_users)
    }

    /// Whether a branch of the user's had `content` at `path` before any branch of the guest's did.
    pub fn has(&self, path: &Path, content: &Content) -> bool {
        let kind = match content.state() {
            State::Absent => return self.at(path).contains(&(None, true)),
            State::File { is_executable: true, .. } => EntryKind::BlobExecutable,
            State::File { .. } => EntryKind::Blob,
            State::Link { .. } => EntryKind::Link,
            State::Directory | State::Special => return false,
        };
        let hash = |bytes: Vec<u8>| {
            gix_object::compute_hash(gix_hash::Kind::Sha1, gix_object::Kind::Blob, &bytes).ok()
        };
        let Some(id) = content.bytes().ok().flatten().and_then(hash) else { return false };
        let first = self.at(path).into_iter().find(|(entry, _)| *entry == Some((kind, id)));
        first.is_some_and(|(_, is_users)| is_users)
    }
}

fn checked<'a>(
    database: &gix_odb::Handle,
    id: &ObjectId,
    buffer: &'a mut Vec<u8>,
) -> Option<&'a [u8]> {
    let found = database.try_find(id, buffer).ok()??;
    found.verify_checksum(id).is_ok().then_some(found.data)
}
