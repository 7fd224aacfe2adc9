//! Brings a share's table up to date with the host, before a command, and answers a command's requests.

use std::collections::BTreeSet;
use std::io::Result;

use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use brig_base::ResultExt;
use brig_dependencies::request::News;
use brig_dependencies::rules::Kind;
use brig_dependencies::snapshot::fingerprint_of;
use brig_dependencies::table::{Divergence, Entry, Fingerprint, LockChange, UNKNOWN};
use brig_versions::state::{self, find};
use brig_versions::version::Stamp;

use crate::mounting::Install;
use crate::tree::Tree;

impl Tree {
    /// Gathers what a scan needs for the entry at `path`. `source` is the path of the host's directory to scan.
    pub fn install(&self, share: usize, path: &Path, source: &Path) -> Result<Install> {
        let own = &self.nodes.shares[share];
        let top =
            find(&own.base, source)?.filter(|top| state::kind(top).is_ok_and(|kind| kind.is_dir()));
        Ok(Install {
            share,
            entry: self.table(share).entries.get(path).cloned().unwrap_or_default(),
            source: (source.to_owned(), top),
            hiding: own.hiding.clone(),
            ignored: self.classify(share, |classifier, _| {
                Vec::from_iter(classifier.rules.settings.ignored.iter().cloned())
            }),
        })
    }

    /// Updates each table with the host's changes that show without a scan. Returns the installs that only a scan
    /// can judge, each as its share, its path and the inode of the host's directory.
    pub fn follow_host(&mut self) -> Result<Vec<(usize, PathBuf, u64)>> {
        self.command_began = Instant::now();
        let mut installs = Vec::new();
        for share in Vec::from_iter(self.dependencies.keys().copied()) {
            self.show_refilled(share)?;
            let generation = self.classify(share, |classifier, project| {
                classifier.read_indexes(project, ".git".as_ref())
            });
            let may_be_tracked =
                self.state(share).checked_at.replace(generation) != Some(generation);
            let is_of_interest = |entry: &Entry| {
                !entry.is_asked_for
                    && (may_be_tracked
                        || entry.kind != Kind::Cache
                        || !entry.is_changed && entry.host != Some(UNKNOWN))
            };
            let entries =
                self.table(share).entries.iter().filter(|(_, entry)| is_of_interest(entry));
            for (path, entry) in
                Vec::from_iter(entries.map(|(path, entry)| (path.clone(), entry.clone())))
            {
                let inode = self.follow_entry(share, &path, &entry, may_be_tracked)?;
                installs.extend(inode.map(|inode| (share, path, inode)));
            }
            self.collect_garbage(share);
        }
        self.follow_stores().or_log("read what installs refer to");
        Ok(installs)
    }

    /// Shows again each directory that the guest has removed, and in which the host has put something since.
    fn show_refilled(&mut self, share: usize) -> Result<()> {
        for path in Vec::from_iter(self.table(share).masked.iter().rev().cloned()) {
            let own = &self.nodes.shares[share];
            let known = self.table(share).names_in(&path);
            let is_left = own.list_underlying(&path).is_ok_and(|names| {
                !names.is_empty() && names.iter().all(|name| known.get(name) == Some(&false))
            });
            if !is_left {
                self.table_mut(share).set_masked(&path, false)?;
                self.announce(share, &path);
            }
        }
        Ok(())
    }

    fn follow_entry(
        &mut self,
        share: usize,
        path: &Path,
        entry: &Entry,
        may_be_tracked: bool,
    ) -> Result<Option<u64>> {
        let is_loaded = entry
            .object
            .as_ref()
            .is_some_and(|object| self.mounting.installs.slot_of(object).is_some());
        let Ok(file) = self.nodes.shares[share].open_underlying(path) else {
            let has_data = entry.object.is_some() && entry.is_guests();
            let parent = path
                .parent()
                .filter(|parent| self.nodes.shares[share].open_underlying(parent).is_err());
            return match has_data {
                true if parent.is_some() => {
                    self.state(share).missing.extend(entry.parent.zip(parent.map(Path::to_owned)));
                    Ok(None)
                }
                true => {
                    self.table_mut(share).update(path, |entry| entry.host = None).map(|()| None)
                }
                false if is_loaded => Ok(Some(0)),
                false => self.drop_entry(share, path).map(|()| None),
            };
        };
        let stamp = Stamp::of(&file)?;
        if may_be_tracked || entry.host.is_none() {
            let (kind, is_staged) = self.classify(share, |classifier, project| {
                let kind = classifier.existing(project, path, (&file, stamp.kind()))?;
                Result::Ok((kind, classifier.is_tracked(project, path)))
            })?;
            if kind.is_none() {
                self.table_mut(share).set_dormant(path, true)?;
                self.announce(share, path);
                return Ok(None);
            }
            // A staged directory is checked again next time. It waits for a commit of the user's, and a commit
            // changes no path of the index.
            self.state(share).checked_at.take_if(|_| is_staged);
        }
        if !stamp.kind().is_dir() {
            return self.follow_change(share, path, Some(fingerprint_of(&stamp))).map(|()| None);
        } else if entry.kind != Kind::Install {
            return self
                .table_mut(share)
                .update(path, |entry| entry.host = Some(UNKNOWN))
                .map(|()| None);
        }
        Ok((entry.news == Divergence::None && (is_loaded || entry.is_changed))
            .then_some(stamp.inode))
    }

    /// Acts on `host`, the fingerprint of what the host has at an entry's path. If it has changed, the guest gets
    /// the host's version, unless the guest has changed its own. PID 1 must have reported that beforehand.
    pub fn follow_change(
        &mut self,
        share: usize,
        path: &Path,
        host: Option<Fingerprint>,
    ) -> Result<()> {
        match self.table(share).entries.get(path) {
            Some(entry) if entry.host != host && !entry.is_changed => self.drop_entry(share, path),
            _ => self.table_mut(share).update(path, |entry| {
                let is_news = entry.kind == Kind::Install
                    && host.is_some()
                    && ![host, Some(UNKNOWN)].contains(&entry.host);
                if is_news && entry.news == Divergence::None {
                    entry.news = Divergence::Untold;
                }
                entry.host = host;
            }),
        }
    }

    fn drop_entry(&mut self, share: usize, path: &Path) -> Result<()> {
        self.table_mut(share).replace(path, None)?;
        self.announce(share, path);
        self.collect_garbage(share);
        Ok(())
    }

    pub(super) fn project_share(&self) -> Option<usize> {
        self.dependencies.iter().find(|(_, state)| state.is_project).map(|(share, _)| *share)
    }

    /// Drops the guest's own dependency directories at and below these paths of the project, so that it has the
    /// host's again.
    pub fn discard(&mut self, paths: &[PathBuf]) -> Result<()> {
        let Some(share) = self.project_share() else { return Ok(()) };
        for path in paths {
            self.table_mut(share)
                .discard(path)?
                .iter()
                .for_each(|changed| self.announce(share, changed));
        }
        self.collect_garbage(share);
        Ok(())
    }

    /// Shows the guest again the host's dependency directories that it has removed from `since` on.
    pub fn restore_removed(&mut self, since: SystemTime) -> Result<()> {
        let removed = self.project_share().map(|share| self.table(share).removed(since));
        self.discard(&removed.unwrap_or_default())
    }

    /// Keeps the cause of a failure with a dependency directory, for [`Tree::take_news`].
    pub fn note_failure(&mut self, share: usize, path: &Path, cause: String) {
        self.state(share).failures.insert(path.to_owned(), cause);
    }

    /// Returns what the user should be told about the project's dependency directories, and marks it as told.
    /// `since` is the start of the run that is being reported.
    pub fn take_news(&mut self, since: SystemTime) -> Result<News> {
        let Some(share) = self.project_share() else { return Ok(News::default()) };
        let failures = self.state(share).failures.drain().map(|(path, cause)| (path.into(), cause));
        let mut news = News { failures: failures.collect(), ..News::default() };
        let exported = BTreeSet::from_iter(std::mem::take(&mut self.state(share).exported));
        news.not_exported.extend(
            exported
                .into_iter()
                .filter(|path| self.table(share).entries.contains_key(path))
                .map(Into::into),
        );
        let untold =
            self.table(share).entries.iter().filter(|(_, entry)| entry.news == Divergence::Untold);
        for path in Vec::from_iter(untold.map(|(path, _)| path.clone())) {
            self.table_mut(share).update(&path, |entry| entry.news = Divergence::Told)?;
            news.diverged.push(path.into());
        }
        let locks = self
            .table(share)
            .locks
            .iter()
            .filter(|(_, change)| !change.is_told || change.time >= since);
        for (path, change) in
            Vec::from_iter(locks.map(|(path, change)| (path.clone(), change.clone())))
        {
            let command = self.classify(share, |classifier, _| {
                classifier.rules.install_command(&path).map(str::to_owned)
            });
            let command = command.filter(|_| {
                self.digest_at(share, &path).is_some_and(|now| Some(now) != change.before)
            });
            let told = command.is_some().then_some(LockChange { is_told: true, ..change });
            self.table_mut(share).set_lock(&path, told)?;
            news.lock_files.extend(command.map(|command| (path.into(), command)));
        }
        Ok(news)
    }
}
