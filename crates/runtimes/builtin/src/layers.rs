//! Turns a set-up step's disk into a layer, and creates new roots on top of such layers.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use brig_base::digest::Digest;
use brig_base::progress::Progress;
use brig_base::{Result, ResultExt, files};
use brig_host_files::Snapshot;
use brig_plan::Plan;
use brig_runtime::Runtime;
use brig_runtime::layers::{Base, Layers, Stack};

use crate::builtin::Builtin;
use crate::{disk, pin};

impl Layers for Builtin {
    fn base(&self, plan: &Plan, progress: &dyn Progress) -> Result<Base> {
        let image = self.image(plan, None, progress)?;
        let is_over_host = image.as_ref().is_none_or(|image| image.stored.over_host);
        let packages = is_over_host.then(|| Snapshot::obtain(&self.context)).transpose()?;
        let pin = image.as_ref().map(|image| image.pin());
        let parts = pin.iter().map(|pin| &pin.id).chain(packages.iter().map(|host| &host.packages));
        *brig_base::sync::locked(&self.fetched) = image;
        Ok(Base { id: Digest::of(String::from_iter(parts.map(Digest::hex))), pin })
    }

    fn create_root(&self, plan: &Plan, stack: &Stack) -> Result<()> {
        // The root is made under another name first, since one with only some of its layers would look complete.
        let directory = self.directory(&plan.sandbox);
        let draft = directory.with_extension("draft");
        let creating = "create the sandbox's disk";
        files::remove_tree(&draft).or_cannot(creating)?;
        files::make_private_directory(&draft)?;
        if !stack.layers.is_empty() {
            disk::create_over(&draft, &stack.layers).or_cannot(creating)?;
        }
        stack
            .base
            .pin
            .iter()
            .try_for_each(|pin| pin::save(&draft, &plan.image.source, pin.clone()))?;
        fs::rename(&draft, &directory).or_cannot(creating)
    }

    fn commit(&self, sandbox: &str, to: &Path) -> Result<()> {
        // `stop` does not report a guest that it had to kill, so `freeze` first confirms that the guest has synced.
        drop(self.client(sandbox).freeze()?);
        self.stop(sandbox)?;
        let top = disk::top(&self.directory(sandbox));
        let keep = || {
            let file = File::open(&top)?;
            // QEMU holds this lock until it has ended.
            file.lock()?;
            file.set_permissions(Permissions::from_mode(0o400))?;
            file.sync_all().and_then(|()| fs::rename(&top, to))
        };
        keep().or_cannot(format_args!("write {}", to.display()))
    }
}
