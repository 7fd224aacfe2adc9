//! What a runtime offers if it boots the images and kernels that brig itself stores.

use std::path::PathBuf;

use brig_base::Result;
use brig_base::digest::Digest;
use brig_base::progress::Progress;
use brig_image::source::Source;
use brig_plan::Plan;
pub use brig_protocol::NO_DOCKERD;

/// The operations on a runtime's stored images and kernels, and on what a root holds.
pub trait Images {
    /// Whether the guest would have the host's `/usr`, and so needs the host's agent.
    fn has_host_usr(&self, sandbox: &str, image: &Source) -> bool;

    /// What the `host` image takes from `/etc` and `/var`, each with a word for why, and what it omits.
    fn host_files(&self) -> Vec<(PathBuf, &'static str)>;
    /// A toolchain that the plan shares, and that the running sandbox was booted without.
    fn missing_tool(&self, plan: &Plan) -> Option<PathBuf>;
    /// Whether the running sandbox has a program on its PATH.
    fn has_program(&self, plan: &Plan, name: &str) -> Result<bool>;
    /// Pulls and verifies the plan's image for a new root. This is called before an old root is given up, so
    /// that a failed pull loses nothing.
    fn fetch(&self, plan: &Plan, progress: &dyn Progress) -> Result<()>;

    /// The id of the stored image that the sandbox's root is based on.
    fn image_of(&self, sandbox: &str) -> Result<Option<Digest>>;

    /// Keeps the running sandbox's root as `image`, and returns its id.
    fn save(&self, plan: &Plan, image: &Source, progress: &dyn Progress) -> Result<Digest>;

    /// Fetches the current guest kernel, and returns its version.
    fn update_kernel(&self, progress: &dyn Progress) -> Result<String>;
}
