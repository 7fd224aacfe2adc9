//! Finds the version of a file that the guest's change was made to.
//!
//! That is the version that the review began with, unless the guest has since read a newer one of the
//! host's. It may have read several, and built on any, so the one most like its own file counts.

use std::collections::HashMap;
use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use brig_overlay::journal::{self, Bases};
use brig_overlay::layer::Layer;
use brig_versions::base::{Base, Seen};
use brig_versions::content::Content;
use brig_versions::digest;
use brig_versions::manifest::Entry;
use brig_versions::state::{State, find, reopen};
use brig_versions::version::Version;

use crate::patch;

/// How many bytes of holes [`Ancestors::has_older_digest`] is willing to hash, beyond the two files' data.
const MAX_HOLES: u64 = 1 << 30;
/// How many of the versions that the guest has read are compared with its own file. The newest are taken.
const MAX_COMPARED: usize = 16;

/// Finds the merge base for each file that the guest has changed in a layer.
pub struct Ancestors<'a> {
    layer: &'a Layer,
    replaced: Bases,
    seen: Seen,
    earlier: HashMap<PathBuf, Vec<Option<Entry>>>,
    /// Whether the guest has its own work in the repository, so that its branch does not follow the host's.
    has_git_work: bool,
}

impl<'a> Ancestors<'a> {
    pub fn new(layer: &'a Layer, has_git_work: bool) -> Result<Ancestors<'a>> {
        let seen = layer.base.as_ref().map(Base::seen).transpose()?.unwrap_or_default().0;
        let mut earlier = HashMap::<_, Vec<_>>::new();
        for (path, entry) in layer.base.iter().flat_map(|base| &base.manifest.header.earlier) {
            earlier.entry(path.into()).or_default().push(entry.clone());
        }
        Ok(Ancestors { layer, replaced: journal::read(&layer.top)?, seen, earlier, has_git_work })
    }

    /// What lay below the guest's file when it first changed that.
    pub fn replaced(&self, path: &Path) -> State {
        self.replaced.get(path).copied().unwrap_or_default().tracked()
    }

    /// The merge base for `path`, given the host's file and the guest's.
    pub fn of(&self, path: &Path, host: &Content, theirs: &Content) -> Result<Content> {
        let Some(base) = &self.layer.base else { return Ok(self.by_journal(path, host)) };
        let entry = base.manifest.find(path)?.map(|(entry, _)| entry);
        let content = |entry: Option<&Entry>| match entry.and_then(Entry::stamp) {
            Some(stamp) if *stamp == host.version.stamp && stamp.inode != 0 => host.clone(),
            _ => base.content(entry),
        };
        if entry.as_ref().is_some_and(Entry::is_live) {
            return Ok(self.by_journal(path, host));
        }
        let first = content(entry.as_ref());
        let replaced = self.replaced(path);
        let is_own = |content: &Content| content.version.has_data_of(&theirs.version);
        let mut on_own_branch = Vec::new();
        for earlier in self.earlier.get(path).into_iter().flatten() {
            // `git checkout` or `git clean` in the guest has put back what its own branch has.
            let is_in_git = self.has_git_work
                && matches!(earlier.as_ref().or(entry.as_ref()), Some(Entry::Tracked(..)));
            let older = content(earlier.as_ref());
            // The earlier version is also the base if the guest began its change before the base moved on.
            if is_in_git && is_own(&older) || older.state() == replaced && first.state() != replaced
            {
                return Ok(older);
            }
            on_own_branch.extend((is_in_git && older.state().is_file()).then_some(older));
        }
        // The guest has made a file where the host had removed one.
        if replaced == State::Absent && host.version.is_absent() && !is_own(&first) {
            return Ok(Content::default());
        }

        let seen = self.seen.get(path).map_or(&[][..], Vec::as_slice);
        let is_among_seen = seen.iter().any(|version| version.stamp == first.version.stamp);
        let stored =
            |version: &Version| match version.stamp == host.version.stamp && version.is_unread() {
                true => host.clone(),
                false => Content::stored(&base.store, version.clone()),
            };
        let mut newest_first: Vec<_> = seen.iter().rev().take(MAX_COMPARED).map(stored).collect();
        newest_first.extend((!is_among_seen || seen.len() > MAX_COMPARED).then_some(first));
        newest_first.extend(on_own_branch.into_iter().rev());
        let mut nearest = newest_first.iter().find(|content| is_own(content));
        if let (None, [_, _, ..], Some(text)) =
            (nearest, &newest_first[..], theirs.text()?.filter(|_| theirs.state().is_file()))
        {
            let distance = |content: &&Content| match content.text() {
                Ok(Some(other)) if content.state().is_file() => patch::distance(&other, &text),
                _ => usize::MAX,
            };
            nearest = newest_first.iter().min_by_key(distance);
        }
        Ok(nearest.or(newest_first.first()).cloned().unwrap_or_default())
    }

    /// Whether the guest has read a version of the host's that is newer than `base`.
    pub fn has_read_newer(&self, path: &Path, base: &Content) -> bool {
        let newest = self.seen.get(path).and_then(|seen| seen.last());
        newest.is_some_and(|newest| !newest.has_data_of(&base.version))
    }

    /// Finds the merge base from the journal, for an ignored file or a review of an older release. The
    /// journal has only a digest, so the base has bytes only if the host's file is still that version.
    pub fn by_journal(&self, path: &Path, host: &Content) -> Content {
        let replaced = self.replaced(path);
        match host.state() == replaced
            || self.has_older_digest(path, host.state(), replaced).unwrap_or(false)
        {
            true => host.clone(),
            false => Version::of_state(replaced).into(),
        }
    }

    /// Whether `replaced` is the host's file, which is `now`, as an older release hashed it: holes and
    /// all. That release also wrote the holes out in its copy, which bounds the work here.
    fn has_older_digest(&self, path: &Path, now: State, replaced: State) -> Result<bool> {
        let (State::File { digest, .. }, Some(hosts)) = (replaced, find(&self.layer.host, path)?)
        else {
            return Ok(false);
        };
        let used = |file: &OwnedFd| {
            rustix::fs::fstat(file).map_or(0, |status| status.st_blocks as u64 * 512)
        };
        let limit =
            MAX_HOLES + used(&hosts) + self.layer.open_path(path).map_or(0, |theirs| used(&theirs));
        Ok(now.mode() == replaced.mode() && {
            let file = reopen(&hosts)?;
            file.metadata()?.len() <= limit && digest::dense(&file)? == digest
        })
    }
}
