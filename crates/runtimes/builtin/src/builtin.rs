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

pub const KIND: &str = "builtin";

/// What this runtime keeps, in a sandbox's directory.
pub const DIRECTORY: &str = "vm";

pub struct Builtin {
    pub(crate) context: Context,
    pub(crate) qemu: Result<PathBuf>,
    pub(crate) library: Library,
    /// The image that was resolved and verified, cached for the boot.
    pub(crate) fetched: Mutex<Option<Image>>,
}

impl Builtin {
    /// `named` is a QEMU that the user chose, in place of the one on PATH.
    pub fn new(context: &Context, named: Option<PathBuf>) -> Builtin {
        let qemu = named.map_or_else(|| qemu::find(context), Ok);
        Builtin {
            context: context.clone(),
            qemu,
            library: Library::new(context),
            fetched: Mutex::default(),
        }
    }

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

    pub(crate) fn booted(&self, sandbox: &str) -> Result<Booted> {
        let directory = self.directory(sandbox);
        Booted::load(&directory).ok_or_else(if Booted::is_foreign(&directory) {
            client::is_foreign
        } else {
            client::has_stopped
        })
    }

    pub(crate) fn directory(&self, sandbox: &str) -> PathBuf {
        record::directory(&self.context, sandbox).join(DIRECTORY)
    }

    pub(crate) fn client(&self, sandbox: &str) -> Client {
        Client::new(self.directory(sandbox))
    }
}
