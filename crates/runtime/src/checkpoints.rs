//! What a runtime offers if a sandbox's root is a set of files that can be copied.

use std::os::fd::OwnedFd;
use std::path::Path;

use brig_base::Result;
use brig_base::digest::Digest;

/// Access to a sandbox's root as files, for checkpoints and forks.
pub trait Checkpoints {
    /// The files that make up a root, relative to its sandbox's directory. Some may not exist. If one is a
    /// directory, the files in it are never changed.
    fn root_files(&self) -> Vec<std::path::PathBuf>;

    /// Has a running guest write out what it holds in memory, and then stops its processors. The guest
    /// continues when the returned descriptor is closed, which also happens if this process is killed.
    fn freeze(&self, sandbox: &str) -> Result<OwnedFd>;

    /// The id of the stored image under the root that has been copied to `directory`.
    fn image_in(&self, directory: &Path) -> Result<Option<Digest>>;
}
