//! Which changes are build output, by the host's `.gitignore` files.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use brig_base::{Context, glob};
use brig_overlay::layer::Layer;
use brig_unix::descriptors::open_path_beneath;
use brig_versions::state::{State, kind};
use rustix::fs::FileType;

use crate::review::Review;
use brig_base::git::Git;

/// Returns those of `paths` that the host's git ignores. `host` is a descriptor of `project`. The set
/// is empty outside a repository, or without git.
pub(crate) fn ignored<'a>(
    context: &Context,
    (project, host): (&Path, &OwnedFd),
    paths: impl Iterator<Item = &'a PathBuf>,
    is_directory: &dyn Fn(&Path) -> bool,
) -> HashSet<PathBuf> {
    let is_link = |path: &Path| {
        open_path_beneath(host, path)
            .is_ok_and(|found| kind(&found).is_ok_and(FileType::is_symlink))
    };
    // git gives up at the first path beyond a link, and a submodule has rules of its own.
    let mut asked = BTreeMap::<&Path, Vec<u8>>::new();
    let mut tops = HashMap::new();
    for path in paths {
        let above = || path.ancestors().skip(1);
        let find_top = || {
            let top = above().find(|top| open_path_beneath(host, &top.join(".git")).is_ok());
            (!above().any(is_link)).then(|| top.unwrap_or("".as_ref()))
        };
        let Some(top) = *tops.entry(path.parent()).or_insert_with(find_top) else { continue };
        // A rule that ends in a slash covers only what git is told is a directory.
        let end: &[u8] = if is_directory(path) && !is_link(path) { b"/\0" } else { b"\0" };
        let inside = path.strip_prefix(top).unwrap_or(path).as_os_str().as_bytes();
        asked.entry(top).or_default().extend([b"./", inside, end].concat());
    }
    let mut ignored = HashSet::new();
    for (top, paths) in asked {
        let directory = project.join(top);
        let list = |arguments: &[&str], input: &[u8]| -> HashSet<PathBuf> {
            let git = Git::at(context, &directory);
            git.iter()
                .flat_map(|git| git.paths(arguments, input))
                .map(|path| top.join(path))
                .collect()
        };
        // `--no-index` is needed, or git would also give up in a submodule that is not checked out.
        let covered = list(&["check-ignore", "--no-index", "-z", "--stdin"], &paths);
        if !covered.is_empty() {
            ignored.extend(&covered - &list(&["ls-files", "-z", "-ci", "--exclude-standard"], b""));
        }
    }
    ignored
}

/// The files of `project` with one of these names that git ignores, but for those in an ignored directory.
pub fn ignored_files(context: &Context, project: &Path, names: &[&str]) -> Vec<PathBuf> {
    let arguments =
        ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];
    let mut found =
        Git::at(context, project).map(|git| git.paths(&arguments, b"")).unwrap_or_default();
    let is_named = |name: &str| names.iter().any(|pattern| glob::matches(pattern, name));
    found.retain(|path| {
        path.file_name().is_some_and(|name| is_named(&name.to_string_lossy()))
            && project.join(path).is_file()
    });
    found
}

impl Review {
    /// Returns those of `paths` that the host's git ignores, taking each for a directory if the guest sees one.
    pub(crate) fn ignored<'a>(
        &self,
        context: &Context,
        layer: &Layer,
        paths: impl Iterator<Item = &'a PathBuf>,
    ) -> HashSet<PathBuf> {
        let is_directory = |path: &Path| {
            layer.open_path(path).and_then(|found| kind(&found)).is_ok_and(FileType::is_dir)
        };
        ignored(context, (&self.project, &layer.host), paths, &is_directory)
    }
}

/// Takes moved files off the ignored list. One that was moved to an ignored place must land with
/// its removal, or it would be lost.
pub(crate) fn unignore_moved(
    layer: &Layer,
    touched: &BTreeSet<PathBuf>,
    ignored: &mut HashSet<PathBuf>,
) {
    let size = |file: &OwnedFd| rustix::fs::fstat(file).map_or(0, |status| status.st_size);
    let removed =
        touched.iter().filter(|path| !ignored.contains(*path) && layer.open_path(path).is_err());
    let mut by_size = BTreeMap::<_, Vec<_>>::new();
    for path in removed {
        by_size.entry(layer.open_lower(path).map_or(0, |file| size(&file))).or_default().push(path);
    }
    by_size.remove(&0);
    let is_moved = |path: &PathBuf| {
        let theirs = layer.open_path(path).ok()?;
        let alike = by_size.get(&size(&theirs))?;
        let state = State::of(Some(&theirs)).ok()?;
        alike.iter().find(|old| State::of(layer.open_lower(old).ok().as_ref()).ok() == Some(state))
    };
    ignored.retain(|path| by_size.is_empty() || is_moved(path).is_none());
}
