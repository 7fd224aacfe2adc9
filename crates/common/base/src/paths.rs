//! Resolving host paths, link by link.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::Access;

use crate::{Failure, Result};

const MAX_LINKS: usize = 40;

/// Resolves the links of an absolute path, as far as it exists. `visit` is called with each link and the path that it
/// leads to.
pub fn follow(path: &Path, visit: &mut dyn FnMut(&Path, &Path)) -> io::Result<PathBuf> {
    fn walk(
        mut at: PathBuf,
        path: &Path,
        links: &mut usize,
        visit: &mut dyn FnMut(&Path, &Path),
    ) -> io::Result<PathBuf> {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(at.pop()),
                other => at.push(other),
            }
            if let Ok(target) = at.read_link() {
                *links += 1;
                if *links > MAX_LINKS {
                    return Err(rustix::io::Errno::LOOP.into());
                }
                let link = at.clone();
                at.pop();
                at = walk(at, &target, links, visit)?;
                visit(&link, &at);
            }
        }
        Ok(at)
    }
    walk(PathBuf::new(), path, &mut 0, visit)
}

/// Whether the user could replace `path`, through any directory above it.
pub fn is_user_writable(path: &Path) -> bool {
    let user = rustix::process::geteuid();
    path.ancestors().skip(1).any(|directory| match user.is_root() {
        true => directory.parent().is_some(),
        false => {
            directory.metadata().is_ok_and(|metadata| metadata.uid() == user.as_raw())
                || rustix::fs::access(directory, Access::WRITE_OK).is_ok()
        }
    })
}

/// Returns a path as text. One that is not UTF-8 is refused, since paths go into JSON and records.
pub fn utf8(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| {
        Failure::general(format!("the path {} is not valid UTF-8", path.display()))
            .action("rename it")
    })
}

/// Resolves the links in as much of `path` as exists.
pub fn real_prefix(path: &Path) -> PathBuf {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Ok(real), ..) => real,
        (_, Some(parent), Some(name)) => real_prefix(parent).join(name),
        _ => path.to_owned(),
    }
}

/// Resolves each `..` by its name alone, without looking at any file.
pub fn normal(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut whole, part| {
        if part == Component::ParentDir {
            whole.pop();
        } else {
            whole.push(part);
        }
        whole
    })
}
