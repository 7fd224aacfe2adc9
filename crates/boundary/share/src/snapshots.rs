//! The slow work for the host's installs, which is done while the tree goes on serving: scanning them, storing
//! their snapshots, and asking PID 1 whether the guest has changed its own.

use std::io::{self, Result};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use brig_base::ResultExt;
use brig_base::sync::locked;
use brig_base::text::counted;
use brig_dependencies::request::{Answer, News, Request};
use brig_dependencies::snapshot::{Listing, Snapshot};
use brig_dependencies::table::{Divergence, Table};
use brig_protocol::dependencies::{Mounting as Mount, Report, Task};

use crate::control::{Question, Store};
use crate::mounting::{Install, Job, Key};
use crate::server::Server;

/// How long a scan waits for an install that is under way on the host. After that, the next command looks again.
const PATIENCE: Duration = Duration::from_secs(10);

impl Server {
    /// Gives the job's install its snapshot, and then orders PID 1 to mount it. A failure is noted for the user,
    /// and ends the wait for the ticket.
    pub fn mount_when_ready(&self, (ticket, object, mount): Job) {
        let loaded = self.mounting.installs.slot_of(&object).map_or_else(|| self.load(&object), Ok);
        match loaded {
            Ok(slot) => self
                .mounting
                .orders
                .send_as(ticket, Task::Mount(Mount { lower: Some(slot.to_string()), ..mount })),
            Err(error) => {
                self.note_failure(&object, format!("the guest cannot have it: {error}"));
                self.mounting.orders.finish(ticket);
            }
        }
    }

    fn note_failure(&self, object: &str, cause: String) {
        let tree = &mut *self.tree();
        tree.find_object(object)
            .into_iter()
            .for_each(|(share, path)| tree.note_failure(share, &path, cause.clone()));
    }

    /// The entry of an object, with the host's directory that it began as, and the directory of its table's snapshots.
    fn origin_of(&self, object: &str) -> Result<(Install, OwnedFd)> {
        let tree = self.tree();
        let (share, path) = tree.find_object(object).ok_or(io::ErrorKind::NotFound)?;
        let origin =
            tree.table(share).entries[&path].origin.as_ref().ok_or(io::ErrorKind::NotFound)?;
        Ok((
            tree.install(share, &path, origin.path.as_ref())?,
            tree.table(share).snapshots.try_clone()?,
        ))
    }

    /// Gives the object its snapshot, from the disk or by a scan of the host's directory, and returns the
    /// snapshot's slot.
    fn load(&self, object: &str) -> Result<u32> {
        let (install, snapshots) = self.origin_of(object)?;
        if let Some(stored) =
            load_stored(&install, &snapshots, object).or_log("read a snapshot").flatten()
        {
            return Ok(self.mounting.installs.add(object, stored.into()));
        }
        let listing = self.mounting.scan(&install, PATIENCE)?;
        let found = listing.as_ref().map(|listing| listing.fingerprint);
        let began_as = install.entry.origin.as_ref().and_then(|origin| origin.fingerprint);
        let outdated =
            install.entry.disk.clone().filter(|_| began_as.is_some() && began_as != found);
        outdated.iter().try_for_each(|disk| self.mounting.check(vec![disk.clone()]))?;

        let mut tree = self.tree();
        let (share, path) = tree.find_object(object).ok_or(io::ErrorKind::NotFound)?;
        let is_changed = tree.table(share).entries[&path].is_changed;
        // The guest's changes must not lie over another install than the one that they were made to.
        let is_lost = is_changed && outdated.is_some();
        if is_lost {
            tree.table_mut(share).update(&path, |entry| entry.news = Divergence::Told)?;
            tree.note_failure(share, &path, "the guest has only its own changes to it, since you replaced yours before brig could keep a snapshot".into());
        } else {
            let table = tree.table_mut(share);
            outdated.clone().map_or(Ok(()), |disk| table.set_garbage(disk, true))?;
            table.update(&path, |entry| {
                entry.origin.iter_mut().for_each(|origin| origin.fingerprint = found);
                entry.disk.take_if(|_| outdated.is_some());
                entry.host = if is_changed { entry.host } else { found };
            })?;
            tree.collect_garbage(share);
        }
        drop(tree);
        is_changed
            .then(|| locked(&self.mounting.watch).forget(&Key::new((share, install.source.0))));
        let listing = listing.filter(|_| !is_lost).unwrap_or_else(Listing::empty);
        let snapshot = Arc::new(Snapshot::of_host(
            listing,
            install.source.1,
            &snapshots,
            self.mounting.descriptors.clone(),
        ));
        let slot = self.mounting.installs.add(object, snapshot.clone());
        let server = self.clone();
        std::thread::Builder::new().spawn(move || {
            snapshot.hold_all(|| Arc::strong_count(&snapshot) > 1);
            is_changed.then(|| server.store_snapshots());
        })?;
        Ok(slot)
    }

    /// Writes to the disk the snapshot of each install that the guest has changed.
    fn store_snapshots(&self) {
        let _storing = locked(&self.mounting.storing);
        for (object, snapshot) in self.mounting.installs.unstored() {
            let Ok((install, snapshots)) = self.origin_of(&object) else { continue };
            let link = |from: &Path, to: &Path| {
                // The lock keeps the recorder from asking at the same time.
                let tree = self.tree();
                let supervisor = self.mounting.supervisor.as_ref();
                let (supervisor, number) = supervisor
                    .zip(tree.recorded_share(install.share))
                    .ok_or(io::ErrorKind::Unsupported)?;
                let from = install.source.0.join(from).into();
                let to = Table::snapshot_path(to).into();
                Question::Link { tree: number, from, store: Store::Dependencies, to }
                    .ask(supervisor)
                    .map(drop)
            };
            let store = || {
                if let lost @ 1.. = snapshot.store(&snapshots, &object, &link)? {
                    self.note_failure(
                        &object,
                        format!(
                            "the guest cannot read {}, which you changed while it had them",
                            counted(lost, "file")
                        ),
                    );
                }
                let stored = load_stored(&install, &snapshots, &object)?;
                Result::Ok(
                    stored.map(|stored| self.mounting.installs.replace(&object, stored.into())),
                )
            };
            if let Some(Err(error)) = install.entry.is_changed.then(store) {
                self.note_failure(
                    &object,
                    format!("the guest will lose a part of it if you replace yours: {error}"),
                );
            }
        }
    }

    /// Acts on a report from PID 1. If the guest has changed an install, a new thread stores its snapshot.
    pub fn take_report(&self, report: Report) -> Result<()> {
        let needs_storing = self.tree().take_report(report)?;
        let server = self.clone();
        needs_storing
            .then(|| std::thread::Builder::new().spawn(move || server.store_snapshots()))
            .transpose()
            .map(drop)
    }

    /// Gives the guest the host's changes to each install that it has not changed itself. `is_thorough` is true
    /// before a command. It is false when a step ends, as at a line that the user submits: then this neither waits
    /// for an install to end, nor scans one that is not watched.
    pub fn follow_host(&self, is_thorough: bool) -> Result<()> {
        let installs = self.tree().follow_host()?;
        let mut changes = Vec::new();
        let ignored = installs
            .first()
            .map(|(share, path, _)| self.tree().install(*share, path, path))
            .transpose()?;
        ignored.iter().for_each(|install| locked(&self.mounting.watch).gather(&install.ignored));
        for (share, path, inode) in installs {
            let key = Key::new((share, path.clone()));
            let watch = locked(&self.mounting.watch);
            if watch.is_clean(&key, inode) || !is_thorough && watch.is_unwatched(&key) {
                continue;
            }
            drop(watch);
            let install = self.tree().install(share, &path, &path)?;
            let listing = self
                .mounting
                .scan(&install, if is_thorough { PATIENCE } else { Duration::ZERO })?;
            let found = listing.as_ref().map(|listing| listing.fingerprint);
            if listing.is_some_and(|listing| listing.is_settling) && !is_thorough {
                locked(&self.mounting.watch).forget(&key);
            } else if found != install.entry.host {
                changes.push((key, install.entry, found));
            }
        }
        let unknown = changes.iter().filter(|(_, entry, _)| !entry.is_changed);
        let unknown = Vec::from_iter(
            unknown.filter_map(|(_, entry, _)| entry.disk.clone().or(entry.object.clone())),
        );
        let forget = |_: &io::Error| {
            changes.iter().for_each(|(key, ..)| locked(&self.mounting.watch).forget(key))
        };
        (!unknown.is_empty())
            .then(|| self.mounting.check(unknown))
            .transpose()
            .inspect_err(forget)?;
        changes
            .iter()
            .try_for_each(|(key, _, found)| self.tree().follow_change(key.0, &key.1, *found))
    }

    /// Carries out a command's request about dependency directories.
    pub fn answer_request(&self, request: Request) -> Answer {
        let done = match request {
            Request::TakeNews(since) => {
                return self.tree().take_news(since).map_err(|error| error.to_string());
            }
            Request::Store => {
                self.store_snapshots();
                Ok(())
            }
            Request::Discard(paths) => {
                self.tree().discard(&Vec::from_iter(paths.into_iter().map(PathBuf::from)))
            }
            Request::RestoreRemoved(since) => self.tree().restore_removed(since),
        };
        done.map(|()| News::default()).map_err(|error| error.to_string())
    }
}

fn load_stored(install: &Install, snapshots: &OwnedFd, object: &str) -> Result<Option<Snapshot>> {
    // The guest may have moved the install, but the rules for hiding apply to its path on the host.
    let is_hidden = |inner: &Path, is_directory| {
        install.hiding.hides_path(&install.source.0.join(inner), is_directory)
    };
    Snapshot::load(snapshots, object, &is_hidden)
}
