//! Keeps what the guest sees of the host's package stores in step with the host's installs.

use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use brig_base::ResultExt;
use brig_dependencies::rules::Kind;
use brig_dependencies::stores::{Manager, References, Source};
use brig_versions::state::{self, find};
use brig_versions::version::Stamp;

use crate::nodes::NodeId;
use crate::spec::Selection;
use crate::tree::Tree;

impl Tree {
    /// Works out what the guest may see of the stores, when it first looks into one. It must be called before the
    /// guest learns what `directory` holds.
    pub(in crate::tree) fn prepare_stores(&mut self, directory: NodeId) {
        let is_in_store = || {
            let share = self
                .nodes
                .share_of(directory)
                .ok()
                .filter(|share| share.stores().next().is_some())?;
            let path = self.nodes.path_of(directory).ok()?;
            share.stores().find(|(graft, _)| path.starts_with(&graft.path)).map(drop)
        };
        if let Some(share) =
            self.project_share().filter(|_| self.sources.paths.is_none() && is_in_store().is_some())
        {
            let found =
                self.classify(share, |classifier, project| classifier.walk(project, "".as_ref()));
            self.sources.paths =
                Some(found.or_log("look for installs").into_iter().flatten().collect());
            self.follow_stores().or_log("read what installs refer to");
            self.sources.have_grown = false;
        }
    }

    /// Adds to each store's view what the host's installs refer to, if they or the store have changed. It does
    /// nothing until the guest has looked into a store.
    pub(super) fn follow_stores(&mut self) -> Result<()> {
        let Some((share, mut paths)) = self.project_share().zip(self.sources.paths.take()) else {
            return Ok(());
        };
        let entries =
            self.table(share).entries.iter().filter(|(_, entry)| entry.kind == Kind::Install);
        paths.extend(entries.map(|(path, _)| path.clone()));
        let names = self.classify(share, |classifier, _| {
            Vec::from_iter(classifier.rules.last_names().map(PathBuf::from))
        });
        paths.extend(names);
        paths.retain(|path| !path.ends_with("__pycache__"));
        let own = &self.nodes.shares[share];
        let files = Vec::from_iter(
            paths.iter().filter_map(|path| Some((path.clone(), find(&own.base, path).ok()??))),
        );
        self.sources.paths = Some(paths);
        let mut number = 0;
        for at in 0..self.nodes.shares.len() {
            for (graft, store) in Vec::from_iter(
                self.nodes.shares[at]
                    .stores()
                    .map(|(graft, store)| (graft.clone(), store.try_clone())),
            ) {
                let (Selection::Referred(manager, place), store) = (graft.selection, store?) else {
                    continue;
                };
                let stamps = stamps_of(manager, &store, &files);
                self.sources.stamps.resize(self.sources.stamps.len().max(number + 1), Vec::new());
                if std::mem::replace(&mut self.sources.stamps[number], stamps)
                    != self.sources.stamps[number]
                {
                    let sources = self.trusted(share, &files)?;
                    let mut references = match self.nodes.shares[at].references.remove(&graft.path)
                    {
                        Some(references) => references,
                        None => References::open(manager, self.table(share).top.try_clone()?)?,
                    };
                    let added = references.add((&store, &place), &sources);
                    self.nodes.shares[at].references.insert(graft.path, references);
                    self.sources.have_grown |= added?;
                }
                number += 1;
            }
        }
        Ok(())
    }

    /// Picks the installs that are the user's own, and not hidden. Only those may decide what a store shows, since
    /// a guest could name any package in a file that it has written.
    fn trusted<'a>(
        &self,
        share: usize,
        files: &'a [(PathBuf, OwnedFd)],
    ) -> Result<Vec<Source<'a>>> {
        let mut sources = Vec::new();
        for (path, file) in files {
            let is_hidden =
                self.nodes.shares[share].hiding.hides_path(path, state::kind(file)?.is_dir());
            if !is_hidden
                && self.classify(share, |classifier, project| {
                    classifier.is_users_install(project, path, file)
                })?
            {
                sources.push(Source { path: self.nodes.shares[share].top.join(path), file });
            }
        }
        Ok(sources)
    }
}

fn stamps_of(
    manager: Manager,
    store: &OwnedFd,
    files: &[(PathBuf, OwnedFd)],
) -> Vec<Option<Stamp>> {
    let stamp = |file: &OwnedFd, record: &str| match record {
        "" => Stamp::of(file).ok(),
        _ => Stamp::of(find(file, Path::new(record)).ok()??).ok(),
    };
    let records = files
        .iter()
        .flat_map(|(_, file)| manager.records().iter().map(move |record| stamp(file, record)));
    records.chain([stamp(store, "")]).collect()
}
