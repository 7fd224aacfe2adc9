//! What a runtime offers if a new root can start as the writes of other sandboxes, with no copy made.

use std::path::{Path, PathBuf};

use brig_base::Result;
use brig_base::digest::Digest;
use brig_base::progress::Progress;
use brig_image::Pin;
use brig_plan::Plan;

/// The exact image under a root. A layer is valid only over the image that it was written on.
pub struct Base {
    /// The image's id, with which the cache keys of the set-up steps begin.
    pub id: Digest,
    /// The exact identity of the stored image. `None` for the `host` image.
    pub pin: Option<Pin>,
}

/// What a new root starts as.
pub struct Stack {
    pub base: Base,
    /// The layers' files, the lowest first. Each was written over exactly those before it, and is never changed.
    pub layers: Vec<PathBuf>,
}

/// The operations with which set-up steps are cached as layers, and roots are made from them.
pub trait Layers {
    /// Pulls and verifies the plan's image.
    fn base(&self, plan: &Plan, progress: &dyn Progress) -> Result<Base>;

    /// Gives a root that starts as `stack` to a sandbox that has none. The root stays valid if the layers'
    /// files are removed later.
    fn create_root(&self, plan: &Plan, stack: &Stack) -> Result<()>;

    /// Stops the sandbox, and moves what it has written to the new layer `to`. Fails unless all of
    /// that reached the disk.
    fn commit(&self, sandbox: &str, to: &Path) -> Result<()>;
}
