//! What a runtime offers if it boots the images and kernels that brig itself stores.

use brig_base::Result;
use brig_base::digest::Digest;
use brig_base::progress::Progress;
use brig_image::source::Source;
use brig_plan::Plan;

pub trait Images {
    /// Whether the guest would have the host's `/usr`, and so needs the host's agent.
    fn has_host_usr(&self, sandbox: &str, image: &Source) -> bool;

    /// Pulls and verifies the plan's image for a root made afresh, before an old one is given up.
    fn fetch(&self, plan: &Plan, progress: &dyn Progress) -> Result<()>;

    /// The id of the stored image that the sandbox's root stands on.
    fn image_of(&self, sandbox: &str) -> Result<Option<Digest>>;

    /// Keeps the running sandbox's root as `image`, and returns its id.
    fn save(&self, plan: &Plan, image: &Source, progress: &dyn Progress) -> Result<Digest>;

    /// Fetches the current guest kernel, and returns its version.
    fn update_kernel(&self, progress: &dyn Progress) -> Result<String>;
}
