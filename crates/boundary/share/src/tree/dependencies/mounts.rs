//! Orders the mount of an entry when a program first touches it, and takes PID 1's reports.

use std::ffi::CStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use brig_dependencies::rules::Kind;
use brig_dependencies::table::{self, Entry};
use brig_protocol::dependencies::{Mounting, Place, Report, Task};
use brig_versions::directory;
use rustix::io::{Errno, Result};

use crate::nodes::NodeId;
use crate::tree::Tree;

impl Tree {
    /// The entry of a local directory that PID 1 has to mount, with its share and path.
    fn to_mount(&self, id: NodeId) -> Option<(usize, PathBuf, &Entry)> {
        let node = self.nodes.get(id).ok().filter(|node| node.is_local && node.is_directory())?;
        let path = self.nodes.path_of(id).ok()?;
        let entry = self.table(node.share).entries.get(&path)?;
        let is_served = entry.kind == Kind::Cache && !entry.needs_disk()
            || self.dependencies[&node.share].in_use.contains(entry.object.as_ref()?);
        (!is_served).then_some((node.share, path, entry))
    }

    /// Whether the node is a directory that PID 1 has to mount. The guest must not cache the attributes of such a
    /// directory, since asking for them is what mounts it.
    pub(in crate::tree) fn is_mount_point(&self, id: NodeId) -> bool {
        self.to_mount(id).is_some()
    }

    /// Spares the thread a mount at its first lookup of a directory that a rename has moved into the table. The
    /// guest's kernel walks a path twice at most. It spends the first walk on finding that what it knew of the
    /// directory is stale, so the second must not be spent on a mount.
    pub(in crate::tree) fn note_lookup(&mut self, id: NodeId, thread: i32) {
        let Some(share) = self.share_with_table(id) else { return };
        if !self.dependencies[&share].absorbed.is_empty() && self.state(share).absorbed.remove(&id)
        {
            self.state(share).exempt =
                self.to_mount(id).and_then(|(.., entry)| Some((entry.object.clone()?, thread)));
        }
    }

    fn place_for_guest(&self, share: usize, path: &Path) -> Place {
        let name = self.nodes.shares[share].name.to_string_lossy();
        Place { share: name.into(), path: path.as_os_str().as_bytes().to_vec().into() }
    }

    /// Has PID 1 mount the directory for this thread, if it is a mount point. Returns whether the request must wait
    /// for that.
    pub fn order_mount(&mut self, id: NodeId, thread: i32) -> Result<bool> {
        let Some((share, path, entry)) = self.to_mount(id) else { return Ok(false) };
        let entry = entry.clone();
        let inode = self.nodes.shares[share].guest_inode(self.nodes.open_path(id)?.1.inode());
        let object = entry.object.clone().unwrap_or_default();
        let is_exempt = self
            .state(share)
            .exempt
            .take_if(|exempt| *exempt == (object.clone(), thread))
            .is_some();
        // What is written through a handle would be lost under the mount.
        let is_open = || {
            self.nodes.get(id).is_ok_and(|node| node.open_file().is_some())
                || self.is_open_below(share, &path)
        };
        if is_exempt || !entry.needs_disk() && is_open() {
            return Ok(false);
        }
        let fixed =
            self.dependencies[&share].guest_dirs.get(&path).filter(|_| entry.is_asked_for).cloned();
        let directory = entry.disk.or(fixed).unwrap_or_else(|| object.clone());
        let mounting = Mounting {
            thread,
            place: self.place_for_guest(share, &path),
            inode,
            directory,
            lower: None,
        };
        let ticket = match entry.origin {
            Some(_) => self.mounting.mount_install(object.clone(), mounting)?,
            None => self.mounting.orders.ask(Task::Mount(mounting))?,
        };
        let orders = self.mounting.orders.clone();
        let state = self.state(share);
        state.empty.remove(&object);
        state.mounting.retain(|_, ticket| orders.is_pending(*ticket));
        state.mounting.insert(object, ticket);
        self.awaited = Some(ticket);
        Ok(true)
    }

    /// Has PID 1 move to the host each of the guest's dependency directories that git has begun to track, since
    /// that makes it an ordinary directory. It is called after each rename, and acts only if the new name is
    /// `index`, which is how git writes its index. The rename's reply waits for the move.
    pub(in crate::tree) fn export_tracked(
        &mut self,
        (parent, name): (NodeId, &CStr),
    ) -> Result<()> {
        let Some(share) =
            self.project_share().filter(|_| name == c"index" && !self.nodes.is_local(parent))
        else {
            return Ok(());
        };
        let is_guests =
            |entry: &Entry| entry.object.is_some() && entry.host.is_none() && !entry.is_asked_for;
        if !self.table(share).entries.values().any(is_guests) {
            return Ok(());
        }
        let git = self.nodes.share_of(parent)?.top.join(self.nodes.path_of(parent)?);
        let generation =
            self.classify(share, |classifier, project| classifier.read_indexes(project, &git));
        if self.state(share).exported_at.replace(generation) == Some(generation) {
            return Ok(());
        }
        let mut exported = Vec::new();
        for (path, _) in self.nodes.shares[share]
            .table
            .iter()
            .flat_map(|table| &table.entries)
            .filter(|(_, entry)| is_guests(entry))
        {
            if self.classify(share, |classifier, project| {
                classifier.is_tracked(project, path) && project.find(path).is_none()
            }) {
                self.awaited = Some(
                    self.mounting.orders.ask(Task::Export(self.place_for_guest(share, path)))?,
                );
                exported.push(path.clone());
            }
        }
        self.state(share).exported.extend(exported);
        Ok(())
    }

    /// Acts on a report from PID 1. Returns whether the guest has changed an install, which then needs its snapshot
    /// stored.
    pub fn take_report(&mut self, report: Report) -> io::Result<bool> {
        let name = match &report {
            Report::Done(ticket) => {
                self.mounting.orders.finish(*ticket);
                return Ok(false);
            }
            Report::Deleted(name) => {
                for share in Vec::from_iter(self.dependencies.keys().copied()) {
                    let was_ordered = self.state(share).deleting.remove(name);
                    was_ordered
                        .then(|| self.table_mut(share).set_garbage(name.clone(), false))
                        .transpose()?;
                }
                return Ok(false);
            }
            Report::Filled(name)
            | Report::InUse(name)
            | Report::Changed(name)
            | Report::Empty(name)
            | Report::Moving(name, _) => name.clone(),
        };
        let of_guest_dir = || {
            self.dependencies.iter().find_map(|(share, state)| {
                Some((
                    *share,
                    state.guest_dirs.iter().find(|(_, fixed)| **fixed == name)?.0.clone(),
                ))
            })
        };
        let (share, path) = self.find_object(&name).or_else(of_guest_dir).ok_or(Errno::NOENT)?;
        let entry = self.table(share).entries.get(&path).cloned().unwrap_or_default();
        let object = entry.object.clone().ok_or(Errno::NOENT)?;
        match report {
            Report::Filled(_) if entry.disk.is_none() => {
                let table = self.table_mut(share);
                let served = directory::open_path(&table.objects, object.as_ref())?;
                table.update(&path, |entry| entry.disk = Some(name))?;
                directory::list(&served)?.keys().for_each(|name| table::delete(&served, name));
            }
            Report::InUse(_) if !entry.needs_disk() => {
                self.state(share).in_use.insert(object);
            }
            Report::Empty(_) => _ = self.state(share).empty.insert(object),
            Report::Moving(_, thread) => self.state(share).exempt = Some((object, thread)),
            Report::Changed(_) if !entry.is_changed => {
                return self
                    .table_mut(share)
                    .update(&path, |entry| entry.is_changed = true)
                    .map(|()| true);
            }
            _ => {}
        }
        Ok(false)
    }
}
