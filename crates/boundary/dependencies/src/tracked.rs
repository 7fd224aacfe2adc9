//! Whether git's index has a file at or below a path. The guest may have written the index.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use brig_base::files::read_limited;
use brig_base::paths::normal;
use brig_versions::state::{kind, reopen};
use brig_versions::version::Stamp;

use crate::classifier::Project;

const MAX_INDEX: usize = 256 << 20;
const MAX_POINTER: usize = 8192;
/// The most indexes that are cached. Past that the cache is emptied, and they are read again.
const MAX_KEPT: usize = 64;

type GitPath = Box<[u8]>;

/// A cache of the paths in the index of each of a project's repositories.
#[derive(Default)]
pub struct Indexes {
    /// For each git directory, the stamp of its index and the sorted paths in it.
    kept: HashMap<PathBuf, (Stamp, Vec<GitPath>)>,
    /// A counter that grows whenever an index is found to have other paths than before.
    generation: u64,
}

fn read(file: &OwnedFd, limit: usize) -> Option<Vec<u8>> {
    kind(file).ok().filter(|kind| kind.is_file())?;
    read_limited(reopen(file).ok()?, limit).ok()
}

/// Decodes an index. Both hashes are tried, since an index does not say which one its repository uses.
fn decode(bytes: &[u8]) -> Option<gix_index::State> {
    [gix_hash::Kind::Sha1, gix_hash::Kind::Sha256].into_iter().find_map(|hash| {
        let options = gix_index::decode::Options {
            thread_limit: Some(1),
            alloc_limit_bytes: Some(MAX_INDEX),
            ..Default::default()
        };
        let decoded =
            gix_index::State::from_bytes(bytes, SystemTime::UNIX_EPOCH.into(), hash, options);
        decoded.ok().map(|(index, _)| index)
    })
}

/// Returns the git directory of the worktree at `top`, or `None` if `top` has no usable `.git`.
fn git_directory(project: &dyn Project, top: &Path) -> Option<PathBuf> {
    let path = top.join(".git");
    let Some(pointer) = read(&project.find(&path)?, MAX_POINTER) else { return Some(path) };
    let named = pointer.strip_prefix(b"gitdir: ")?.trim_ascii_end();
    Some(normal(&project.top().join(top).join(OsStr::from_bytes(named))))
}

impl Indexes {
    /// Whether the index of any repository at or above `path` has a file at or below `path`.
    pub fn tracks(&mut self, project: &dyn Project, path: &Path) -> bool {
        path.ancestors().any(|top| {
            let Some(paths) = git_directory(project, top).and_then(|git| self.paths(project, git))
            else {
                return false;
            };
            let inner = path.strip_prefix(top).unwrap_or(path).as_os_str().as_bytes();
            let below = if inner.is_empty() { Vec::new() } else { [inner, b"/"].concat() };
            let next = paths.get(paths.partition_point(|path| **path < *below));
            next.is_some_and(|path| path.starts_with(&below))
                || paths.binary_search_by(|path| (**path).cmp(inner)).is_ok()
        })
    }

    /// Reads the index in `git`, and again each known index that has changed. Returns the generation.
    pub fn read_all(&mut self, project: &dyn Project, git: &Path) -> u64 {
        for git in Vec::from_iter(self.kept.keys().cloned().chain([git.to_owned()])) {
            self.paths(project, git);
        }
        self.generation
    }

    fn paths(&mut self, project: &dyn Project, git: PathBuf) -> Option<&[GitPath]> {
        let git = git.strip_prefix(project.top()).map_or(git.clone(), Path::to_owned);
        let file = project.find(&git.join("index"));
        let stamp = file.as_ref().and_then(|file| Stamp::of(file).ok()).unwrap_or_default();
        if self.kept.get(&git).is_none_or(|(known, _)| *known != stamp) {
            let load = |file: Option<OwnedFd>| decode(&read(&file?, MAX_INDEX)?);
            let own = load(file);
            // A split index has most of its entries in another file.
            let link = own.as_ref().and_then(gix_index::State::link);
            let shared =
                link.map(|link| git.join(format!("sharedindex.{}", link.shared_index_checksum)));
            let shared = shared.and_then(|path| load(project.find(&path)));
            let mut paths = Vec::<GitPath>::new();
            for index in own.iter().chain(&shared) {
                paths.extend(index.entries().iter().map(|entry| entry.path(index).to_vec().into()));
            }
            paths.sort();
            self.generation +=
                u64::from(self.kept.get(&git).is_none_or(|(_, known)| *known != paths));
            (self.kept.len() >= MAX_KEPT).then(|| self.kept.clear());
            self.kept.insert(git.clone(), (stamp, paths));
        }
        self.kept.get(&git).map(|(_, paths)| &paths[..])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_damaged_index_has_no_more_entries_than_it_says(version in 2..5u8, count in 0..4u8, rest in prop::collection::vec(any::<u8>(), 0..400)) {
            let bytes = [&b"DIRC\0\0\0"[..], &[version, 0, 0, 0, count], &rest].concat();
            prop_assert!(decode(&bytes).is_none_or(|index| index.entries().len() <= count.into()));
        }
    }
}
