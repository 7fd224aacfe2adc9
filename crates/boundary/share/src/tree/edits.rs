//! The host's edits: what the guest is told of them, and the answers to PID 1 when it repeats them in the guest.

use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, CString};
use std::time::{Duration, Instant};

use brig_protocol::{Action, Edit, Edits};
use fuse_backend_rs::abi::fuse_abi::Attr;
use fuse_backend_rs::api::filesystem::Entry;
use rustix::fs::inotify::ReadFlags;
use rustix::io::{Errno, Result};

use super::Tree;
use crate::host::Status;
use crate::name::Name;
use crate::nodes::{NodeId, Nodes};
use crate::replies;

const FIXED_TIMEOUT: Duration = Duration::from_secs(3600);
/// How long the guest may cache what it learns in a watched directory. It bounds the harm of a change that inotify
/// does not report, such as a new hard link from outside.
pub const WATCHED_TIMEOUT: Duration = Duration::from_secs(60);
const UNWATCHED_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_REMOVED: usize = 8192;

/// What the tree remembers between reports of the host's edits.
#[derive(Default)]
pub struct EditState {
    /// What had a name before the host removed it: its node, if the guest knew it, and its format.
    removed: HashMap<(NodeId, CString), (Option<NodeId>, u32)>,
    last_unwatched: Option<Instant>,
}

impl Tree {
    /// How long the guest may trust what it learns in a directory. An open is checked all the same.
    pub(super) fn cache_timeout(
        &mut self,
        directory: NodeId,
        has_other_names: bool,
    ) -> Result<Duration> {
        let share = self.nodes.share_of(directory)?;
        Ok(if share.is_fixed {
            FIXED_TIMEOUT
        } else if self.watch.sees_all_in(directory) && !has_other_names && share.is_watchable() {
            WATCHED_TIMEOUT
        } else {
            self.edit_state.last_unwatched = Some(Instant::now());
            UNWATCHED_TIMEOUT
        })
    }

    /// Reads the pending inotify events, and drops those that the current request has caused: those of the entries
    /// for which `is_named` holds, and of any others that the request has written.
    pub fn gather_events(&mut self, is_named: impl Fn(&Nodes, NodeId, &CStr) -> bool) {
        let nodes = &self.nodes;
        let written = HashSet::<_>::from_iter(self.also_written.drain(..));
        let is_written = |parent, name: &CStr| {
            nodes.path(parent, name).is_ok_and(|path| written.contains(&path))
        };
        self.watch.gather(|parent, name| {
            is_named(nodes, parent, name) || !written.is_empty() && is_written(parent, name)
        });
    }

    /// Takes the host's edits since the last call. With `is_answer`, they are for a command that is about to start,
    /// which must find nothing out of date.
    pub fn edits(&mut self, is_answer: bool) -> Edits {
        let pending = self.watch.take();
        let mut former = self.nodes.at(&pending);
        if self.edit_state.removed.len() > MAX_REMOVED {
            self.edit_state.removed.clear();
        }
        let mut edits = Vec::new();
        for (place, events) in pending {
            let known = former.remove(&place).unwrap_or_default();
            edits.extend(self.describe(place, events, known).unwrap_or_default());
        }
        let mut is_stale = std::mem::take(&mut self.watch.has_lost_events);
        if is_answer {
            let is_held = |since: Instant| since.elapsed() < 2 * UNWATCHED_TIMEOUT;
            is_stale |= self.edit_state.last_unwatched.take().is_some_and(is_held);
        }
        Edits {
            edits,
            is_stale,
            is_answer,
            are_stores_stale: std::mem::take(&mut self.sources.have_grown),
        }
    }

    fn describe(
        &mut self,
        (parent, name): (NodeId, CString),
        events: ReadFlags,
        known: Vec<NodeId>,
    ) -> Result<Vec<Edit>> {
        let entry = Name::new(&name)?;
        let is_announced = self.announced.remove(&(parent, name.clone()));
        if !is_announced && !self.follows_host(parent, entry, events.contains(ReadFlags::ISDIR))? {
            return Ok(Vec::new());
        }
        self.nodes.get_mut(parent)?.cached = None;
        let now = self.find(parent, entry).ok();
        let mut gone = None;
        for id in known {
            self.nodes.get_mut(id)?.cached = None;
            if let Some(format) = self.nodes.displace(id, (parent, entry), now.as_ref()) {
                gone = gone.max(Some((Some(id), format)));
            }
        }
        let is_new = events.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO);
        let format = if events.contains(ReadFlags::ISDIR) { libc::S_IFDIR } else { libc::S_IFREG };
        let gone = gone.or((now.is_none() && !is_new).then_some((None, format)));
        let mut actions = Vec::from_iter(
            gone.map(|(_, format)| Action::Removed { is_directory: format == libc::S_IFDIR }),
        );
        self.edit_state
            .removed
            .extend(gone.map(|lookup_removed| ((parent, name.clone()), lookup_removed)));
        if let Some(now) = now {
            actions.extend(is_new.then_some(Action::Created { mode: now.0.stx_mode.into() }));
            let has_content = now.kind().is_file() && !(events - ReadFlags::ATTRIB).is_empty();
            actions.extend(
                has_content.then_some(Action::Written).or((!is_new).then_some(Action::Touched)),
            );
        }
        actions.into_iter().map(|action| self.edit_of((parent, &name), action)).collect()
    }

    pub(super) fn edit_of(&self, (parent, name): (NodeId, &CStr), action: Action) -> Result<Edit> {
        Ok(Edit {
            share: self.nodes.share_of(parent)?.name.to_string_lossy().into(),
            directory: self.nodes.path(parent, c".")?.into_os_string().into_encoded_bytes().into(),
            name: name.to_bytes().to_vec().into(),
            action,
        })
    }

    /// Looks up a name that the host has removed, as its old node, so that a watch on the file
    /// itself fires too.
    pub fn lookup_removed(&mut self, parent: NodeId, name: Name<'_>) -> Result<Entry> {
        let (id, format) = *self
            .edit_state
            .removed
            .get(&(parent, name.as_c_str().to_owned()))
            .ok_or(Errno::NOENT)?;
        let inode = self.nodes.count_lookup(id);
        // A size of zero would take the pages from under a program that still has it open.
        let attr = match self.nodes.open_path_or_file(inode) {
            Ok((file, status)) => {
                Attr { nlink: 1, ..self.entry(inode, file, &status)?.attr.into() }
            }
            Err(_) => Attr { ino: inode, mode: format, nlink: 1, ..Attr::default() },
        };
        Ok(replies::entry(inode, attr, Duration::ZERO))
    }

    /// Answers PID 1's repeat of the host's `rmdir`. It fails if the name exists again, since the guest's kernel
    /// would never again use a directory that it believes to be removed.
    pub fn check_gone(&self, parent: NodeId, name: Name<'_>) -> Result<()> {
        self.find(parent, name).map_or(Ok(()), |_: Status| Err(Errno::NOTEMPTY))
    }
}
