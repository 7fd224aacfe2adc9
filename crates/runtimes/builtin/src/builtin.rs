//! The runtime's own state, which its traits share.

use std::path::PathBuf;
use std::sync::Mutex;

use brig_base::progress::Progress;
use brig_base::{Context, Result};
use brig_image::{Image, Library, Pin};
use brig_plan::Plan;
use brig_state::record;

use crate::booted::Booted;
use crate::client::{self, Client};
use crate::kernel::prefetch;
use crate::qemu;

/// This runtime's name, as `BRIG_RUNTIME` and a sandbox's record spell it.
pub const KIND: &str = "builtin";

/// The subdirectory of a sandbox's directory that holds this runtime's files.
pub const DIRECTORY: &str = "vm";

/// The `builtin` runtime, which boots each sandbox in QEMU under a supervisor.
pub struct Builtin {
    pub(crate) context: Context,
    /// The path of QEMU, or the failure to report when something needs it.
    pub(crate) qemu: Result<PathBuf>,
    pub(crate) library: Library,
    /// The image that was resolved and verified, cached for the boot.
    pub(crate) fetched: Mutex<Option<Image>>,
}

impl Builtin {
    /// Creates the runtime. `named` is a QEMU that the user chose, in place of the one on `PATH`.
    pub fn new(context: &Context, named: Option<PathBuf>) -> Builtin {
        let qemu = named.map_or_else(|| qemu::find(context), Ok);
        Builtin {
            context: context.clone(),
            qemu,
            library: Library::new(context),
            fetched: Mutex::default(),
        }
    }

    /// Obtains the plan's image, pulling it if need be. Returns `None` for the `host` image, which has no file.
    #[tracing::instrument(level = "debug", skip_all)]
    pub(crate) fn image(
        &self,
        plan: &Plan,
        pin: Option<Pin>,
        progress: &dyn Progress,
    ) -> Result<Option<Image>> {
        prefetch::beside(&self.context, progress, |progress| {
            self.library.obtain(
                &plan.image.source,
                plan.image.pull,
                &plan.verify,
                pin.as_ref(),
                progress,
            )
        })
    }

    /// Reads what the sandbox was booted with. Fails if that is not stored, or if another version of brig booted it.
    pub(crate) fn booted(&self, sandbox: &str) -> Result<Booted> {
        let directory = self.directory(sandbox);
        Booted::load(&directory).ok_or_else(if Booted::is_foreign(&directory) {
            client::other_protocol
        } else {
            client::stopped
        })
    }

    /// The directory that holds this runtime's files for the sandbox.
    pub(crate) fn directory(&self, sandbox: &str) -> PathBuf {
        record::directory(&self.context, sandbox).join(DIRECTORY)
    }

    pub(crate) fn client(&self, sandbox: &str) -> Client {
        Client::new(self.directory(sandbox))
    }
}
