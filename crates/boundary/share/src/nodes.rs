//! The files that the guest has looked up, and the way back to each.
//!
//! A node remembers its names, not a descriptor. When none of them leads to the same file any
//! more, the answer is ESTALE, on which the guest's kernel looks the path up again.

use std::collections::HashMap;
use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Instant;

use brig_overlay::layer::Layer;
use rustix::io::{Errno, Result};

use crate::hiding::Visibility;
use crate::host::{Identity, Status, Version};
use crate::links;
use crate::name::Name;
use crate::share::Share;
use crate::watch::Pending;

pub type NodeId = u64;

/// The device's root is node 1. Share roots follow in order, and are never forgotten.
const FIRST_SHARE: NodeId = 2;
const MAX_NODES: usize = 4_000_000;
const MAX_DEPTH: usize = 2048;
/// How many names a node remembers. Further hard links are found again by lookup.
const MAX_PLACES: usize = 8;

pub struct Node {
    pub share: usize,
    /// The host file that the node stands for. It is `None` for the root of a share.
    pub identity: Option<Identity>,
    /// The file is known to be a layer's own, and not the host's.
    pub is_copied_up: bool,
    /// The file has been found to be neither a protected file of the host's nor one with a name outside the share.
    /// Only then may it be changed after it has lost its name.
    pub may_change: bool,
    /// The file is protected, and has changed since its changes were last passed on to the host.
    pub is_edited: bool,
    /// The node is one of the guest's own dependency directories, or lies in one.
    pub is_local: bool,
    /// When this directory was last found not to be a dependency directory.
    pub found_ordinary: Option<Instant>,
    /// The node's names, each with its parent, the latest last.
    places: Vec<(NodeId, CString)>,
    /// The end of a regular file's lease, until which the guest may cache it without asking.
    pub leased_until: Option<Instant>,
    /// The names that have left `places` since a leased file's last check. The guest may still have them.
    pub former_places: Vec<(NodeId, CString)>,
    lookups: u64,
    /// The file's open handles, through which it stays reachable after its last name has gone.
    open: Vec<Weak<File>>,
    /// The content whose size the guest was last told.
    pub reported: Option<Version>,
    /// The content that the guest's page cache may hold.
    pub cached: Option<Version>,
}

impl Node {
    fn new(share: usize, identity: Option<Identity>) -> Node {
        let places = Vec::new();
        let open = Vec::new();
        Node {
            share,
            identity,
            is_copied_up: false,
            may_change: false,
            is_edited: false,
            is_local: false,
            found_ordinary: None,
            places,
            leased_until: None,
            former_places: Vec::new(),
            lookups: 0,
            open,
            reported: None,
            cached: None,
        }
    }

    pub fn is_share_root(&self) -> bool {
        self.identity.is_none()
    }

    pub fn is_directory(&self) -> bool {
        self.identity.is_some_and(|identity| identity.format() == libc::S_IFDIR)
    }

    pub fn parent(&self) -> Option<NodeId> {
        self.places.last().map(|(parent, _)| *parent)
    }

    pub fn places(&self) -> &[(NodeId, CString)] {
        &self.places
    }

    pub fn is_at(&self, parent: NodeId, name: &CStr) -> bool {
        self.places.iter().any(|place| (place.0, place.1.as_c_str()) == (parent, name))
    }

    pub fn note_open(&mut self, file: &Arc<File>) {
        self.open.retain(|file| file.strong_count() > 0);
        self.open.push(Arc::downgrade(file));
    }

    pub fn open_file(&self) -> Option<Arc<File>> {
        self.open_files().next()
    }

    pub fn open_files(&self) -> impl Iterator<Item = Arc<File>> {
        self.open.iter().filter_map(Weak::upgrade)
    }

    fn add_place(&mut self, parent: NodeId, name: Name<'_>, only: bool) {
        self.remove_place(parent, name);
        while self.places.len() >= if only { 1 } else { MAX_PLACES } {
            let oldest = self.places.remove(0);
            self.note_former(oldest);
        }
        self.places.push((parent, name.as_c_str().to_owned()));
    }

    pub fn has_room_for_former_place(&self) -> bool {
        self.former_places.len() < MAX_PLACES
    }

    fn note_former(&mut self, place: (NodeId, CString)) {
        if self.leased_until.is_some() && self.has_room_for_former_place() {
            self.former_places.push(place);
        }
    }

    fn remove_place(&mut self, parent: NodeId, name: Name<'_>) {
        self.places.retain(|place| (place.0, place.1.as_c_str()) != (parent, name.as_c_str()));
    }
}

pub struct Nodes {
    pub shares: Vec<Share>,
    by_id: HashMap<NodeId, Node>,
    by_identity: HashMap<(usize, Identity), NodeId>,
    next: NodeId,
}

impl Nodes {
    pub fn new(mut shares: Vec<Share>) -> Nodes {
        for (share, number) in shares.iter_mut().filter(|share| !share.is_fixed).zip(0..) {
            // Above the 32 bits that git's index keeps.
            share.inode_salt = number << 36;
        }
        let roots = (0..shares.len()).map(|share| (Nodes::root_of(share), Node::new(share, None)));
        let next = Nodes::root_of(shares.len());
        Nodes { by_id: roots.collect(), by_identity: HashMap::new(), next, shares }
    }

    pub fn root_of(share: usize) -> NodeId {
        FIRST_SHARE + share as NodeId
    }

    pub fn get(&self, id: NodeId) -> Result<&Node> {
        self.by_id.get(&id).ok_or(Errno::STALE)
    }

    pub fn get_mut(&mut self, id: NodeId) -> Result<&mut Node> {
        self.by_id.get_mut(&id).ok_or(Errno::STALE)
    }

    pub fn share_of(&self, id: NodeId) -> Result<&Share> {
        Ok(&self.shares[self.get(id)?.share])
    }

    pub fn is_local(&self, id: NodeId) -> bool {
        self.get(id).is_ok_and(|node| node.is_local)
    }

    fn is_local_at(&self, parent: NodeId, name: Name<'_>) -> Result<bool> {
        let share = self.share_of(parent)?;
        let has_entries = share.table.as_ref().is_some_and(|table| !table.entries.is_empty());
        Ok(self.is_local(parent)
            || has_entries && share.is_local(&self.path(parent, name.as_c_str())?))
    }

    /// The review's layer that takes the node's changes.
    pub fn layer_of(&self, id: NodeId) -> Result<Option<&Layer>> {
        Ok(self.share_of(id)?.layer().filter(|_| !self.is_local(id)))
    }

    fn key(
        &self,
        (parent, name): (NodeId, Name<'_>),
        status: &Status,
    ) -> Result<(usize, Identity)> {
        let share = self.get(parent)?.share;
        let identity = status.identity();
        let own = (share, identity);
        let layer = self.shares[share].layer();
        if self.is_local_at(parent, name)? {
            return Ok(own);
        }
        let hosts = (share, identity.in_layer(parent, name.as_c_str()));
        let Some(layer) = layer else {
            return Ok(if self.is_apart((parent, name), status, hosts)? { hosts } else { own });
        };
        // An existing node is preferred to what the layer says, since the name may have been removed by now.
        let is_own = !status.kind().is_dir()
            && !self.by_identity.contains_key(&hosts)
            && (self.by_identity.contains_key(&own)
                || layer.covers(&self.path(parent, name.as_c_str())?));
        Ok(if is_own { own } else { hosts })
    }

    /// Whether this name of a file has a node of its own, since a write would go to a copy under this name only.
    fn is_apart(
        &self,
        (parent, name): (NodeId, Name<'_>),
        status: &Status,
        key: (usize, Identity),
    ) -> Result<bool> {
        let share = &self.shares[key.0];
        if !share.writable || !status.kind().is_file() {
            return Ok(false);
        }
        let common =
            self.by_identity.get(&(key.0, status.identity())).and_then(|id| self.by_id.get(id));
        Ok(self.by_identity.contains_key(&key)
            || status.0.stx_nlink > 1
                && !common.is_some_and(|node| node.is_at(parent, name.as_c_str()))
                && share
                    .open_path(&self.path(parent, name.as_c_str())?)
                    .is_ok_and(|file| links::has_others(file, status)))
    }

    /// The node that stands for the file under all its names.
    pub fn of_file(&self, share: usize, status: &Status) -> Option<NodeId> {
        self.by_identity.get(&(share, status.identity())).copied()
    }

    /// The node of the file at `place`, if the guest has looked it up.
    pub fn known(&self, place: (NodeId, Name<'_>), status: &Status) -> Option<NodeId> {
        self.by_identity.get(&self.key(place, status).ok()?).copied()
    }

    /// Points the node at another file, which has replaced its file under its one name.
    pub fn replace(&mut self, id: NodeId, status: &Status) -> Result<()> {
        let node = self.get_mut(id)?;
        let share = node.share;
        let old = node.identity.replace(status.identity());
        self.by_identity.remove(&(share, old.ok_or(Errno::INVAL)?));
        self.by_identity.insert((share, status.identity()), id);
        Ok(())
    }

    /// Points the node at the file that `status` describes, under the node's latest name.
    pub fn follow(&mut self, id: NodeId, status: &Status) -> Result<()> {
        let node = self.get(id)?;
        let (Some((parent, name)), Some(old)) = (node.places.last(), node.identity) else {
            return Ok(());
        };
        let key = self.key((*parent, Name::new(name)?), status)?;
        self.by_identity.remove(&(key.0, old));
        self.by_identity.insert(key, id);
        self.get_mut(id)?.identity = Some(key.1);
        Ok(())
    }

    /// Points the node at the file at `place`, and drops its other names.
    pub fn retarget(
        &mut self,
        id: NodeId,
        place: (NodeId, Name<'_>),
        status: &Status,
    ) -> Result<()> {
        let key = self.key(place, status)?;
        let is_local = self.is_local_at(place.0, place.1)?;
        let node = self.get_mut(id)?;
        let old = (key.0, node.identity.ok_or(Errno::INVAL)?);
        (node.identity, node.is_local, node.cached, node.reported) =
            (Some(key.1), is_local, None, None);
        node.add_place(place.0, place.1, true);
        (self.by_identity.get(&old) == Some(&id)).then(|| self.by_identity.remove(&old));
        self.by_identity.insert(key, id);
        Ok(())
    }

    /// Counts one lookup of the file found at `name` in `parent`, and returns its node, which may be new.
    pub fn remember(&mut self, parent: NodeId, name: Name<'_>, status: &Status) -> Result<NodeId> {
        let key = self.key((parent, name), status)?;
        if !self.by_identity.contains_key(&key) {
            if self.by_id.len() >= MAX_NODES {
                return Err(Errno::NFILE);
            }
            self.by_identity.insert(key, self.next);
            let is_local = self.is_local_at(parent, name)?;
            self.by_id.insert(self.next, Node { is_local, ..Node::new(key.0, Some(key.1)) });
            self.next += 1;
        }
        let id = self.by_identity[&key];
        let node = self.get_mut(id)?;
        node.lookups += 1;
        node.add_place(parent, name, status.kind().is_dir() || status.0.stx_nlink == 1);
        Ok(id)
    }

    pub fn forget(&mut self, id: NodeId, lookups: u64) {
        let Ok(node) = self.get_mut(id) else { return };
        node.lookups = node.lookups.saturating_sub(lookups);
        if let (0, Some(identity), share) = (node.lookups, node.identity, node.share) {
            if self.by_identity.get(&(share, identity)) == Some(&id) {
                self.by_identity.remove(&(share, identity));
            }
            self.by_id.remove(&id);
        }
    }

    /// The nodes that the guest knows under each of these names.
    pub fn at(&self, names: &Pending) -> HashMap<(NodeId, CString), Vec<NodeId>> {
        let mut found = HashMap::<_, Vec<_>>::new();
        for (id, node) in self.by_id.iter().take_while(|_| !names.is_empty()) {
            for place in node.places.iter().filter(|place| names.contains_key(*place)) {
                found.entry(place.clone()).or_default().push(*id);
            }
        }
        found
    }

    /// Takes the name from the node, unless its file is the one there `now`. If it did, returns the node's file type.
    pub fn displace(
        &mut self,
        id: NodeId,
        place: (NodeId, Name<'_>),
        now: Option<&Status>,
    ) -> Option<u32> {
        let node = self.by_id.get_mut(&id)?;
        let identity =
            node.identity.filter(|identity| !now.is_some_and(|now| identity.is_of(now)))?;
        node.remove_place(place.0, place.1);
        node.note_former((place.0, place.1.as_c_str().to_owned()));
        // The guest will take this directory for dead, so under a new name it needs a new node.
        if identity.format() == libc::S_IFDIR
            && self.by_identity.get(&(node.share, identity)) == Some(&id)
        {
            self.by_identity.remove(&(node.share, identity));
        }
        Some(identity.format())
    }

    /// Counts one lookup of the node, and returns its id. For an unknown node, returns an id that no other will have.
    pub fn count_lookup(&mut self, id: Option<NodeId>) -> NodeId {
        match id.and_then(|id| Some((id, self.by_id.get_mut(&id)?))) {
            Some((id, node)) => {
                node.lookups += 1;
                id
            }
            None => {
                self.next += 1;
                self.next - 1
            }
        }
    }

    /// Updates the node of a file that has been renamed, or removed if `to` is `None`.
    pub fn moved(
        &mut self,
        status: &Status,
        from: (NodeId, Name<'_>),
        to: Option<(NodeId, Name<'_>)>,
    ) -> Result<()> {
        self.known(from, status).map_or(Ok(()), |id| self.move_node(id, status, from, to))
    }

    /// As [`Nodes::moved`], for a node that is known. `status` is of the file that it stands for now.
    pub fn move_node(
        &mut self,
        id: NodeId,
        status: &Status,
        from: (NodeId, Name<'_>),
        to: Option<(NodeId, Name<'_>)>,
    ) -> Result<()> {
        let node = self.get_mut(id)?;
        let key = (node.share, node.identity.ok_or(Errno::INVAL)?);
        node.remove_place(from.0, from.1);
        match to {
            Some((parent, name)) => {
                node.add_place(parent, name, status.kind().is_dir());
                self.follow(id, status)?;
            }
            // Where files have no birth time, the next file with this inode number must not pass for this one.
            None if status.kind().is_dir() || status.0.stx_nlink == 1 => {
                self.by_identity.remove(&key);
                self.get_mut(id)?.places.clear();
            }
            None => {}
        }
        Ok(())
    }

    /// Opens a path descriptor for the node's file. Fails with `ESTALE` if none of its names leads to it any more.
    pub fn open_path(&self, id: NodeId) -> Result<(OwnedFd, Status)> {
        let node = self.get(id)?;
        let share = &self.shares[node.share];
        let with_status = |file: OwnedFd| Status::of(&file).map(|status| (file, status));
        if node.is_share_root() {
            return share.open_root().and_then(with_status);
        }
        self.locate(id).map(|(file, status, _)| (file, status))
    }

    /// As [`Nodes::open_path`] for any node but a share's root, with the path that leads to it.
    pub fn locate(&self, id: NodeId) -> Result<(OwnedFd, Status, PathBuf)> {
        let node = self.get(id)?;
        let mut failure = Errno::STALE;
        let walk = |(parent, name): &(NodeId, CString)| {
            let path = self.path(*parent, name)?;
            let file = self.shares[node.share].open_path(&path)?;
            Status::of(&file).map(|status| (file, status, path))
        };
        for place in node.places.iter().rev() {
            match walk(place) {
                Ok(found) if node.identity.is_some_and(|identity| identity.is_of(&found.1)) => {
                    return Ok(found);
                }
                Ok(_) | Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// As [`Nodes::open_path`], but a file that has lost its names will do while the guest has it open.
    pub fn open_path_or_file(&self, id: NodeId) -> Result<(OwnedFd, Status)> {
        self.open_path(id).or_else(|error| {
            let file = self.get(id)?.open_file().ok_or(error)?;
            Ok((rustix::io::fcntl_dupfd_cloexec(&*file, 0)?, Status::of(&*file)?))
        })
    }

    pub fn visibility(
        &self,
        parent: NodeId,
        name: &CStr,
        is_directory: bool,
    ) -> Result<Visibility> {
        self.share_of(parent)?.visibility(name, is_directory, || self.path(parent, name))
    }

    /// Fails with `EROFS` unless the guest may change the file itself.
    pub fn check_changeable(&self, id: NodeId) -> Result<()> {
        let node = self.get(id)?;
        let share = self.share_of(id)?;
        share.check_writable()?;
        if !share.hiding.has_frozen() {
            return Ok(());
        }
        // The host has moved a file that the guest holds open, perhaps to where it is frozen.
        if self.open_path(id).is_err() && self.open_path_or_file(id)?.1.0.stx_nlink > 0 {
            return Err(Errno::ROFS);
        }
        for (parent, name) in &node.places {
            if self.visibility(*parent, name, true)? == Visibility::Frozen {
                return Err(Errno::ROFS);
            }
        }
        Ok(())
    }

    pub fn path_of(&self, id: NodeId) -> Result<PathBuf> {
        match self.get(id)? {
            root if root.is_share_root() => Ok(PathBuf::new()),
            node => node
                .places
                .last()
                .map_or(Err(Errno::STALE), |(parent, name)| self.path(*parent, name)),
        }
    }

    /// The path of `name` in `parent`, relative to the share's root.
    pub fn path(&self, parent: NodeId, name: &CStr) -> Result<PathBuf> {
        Ok(self.route(parent, name)?.into_iter().map(OsStr::from_bytes).collect())
    }

    /// The names that lead from the share's root to `name` in `parent`.
    fn route<'a>(&'a self, parent: NodeId, name: &'a CStr) -> Result<Vec<&'a [u8]>> {
        let mut names = vec![name.to_bytes()];
        let mut parent = self.get(parent)?;
        while !parent.is_share_root() {
            // Renames on the host can leave our names in a circle.
            let (id, name) =
                parent.places.last().filter(|_| names.len() < MAX_DEPTH).ok_or(Errno::STALE)?;
            names.push(name.to_bytes());
            parent = self.get(*id)?;
        }
        names.reverse();
        Ok(names)
    }
}
