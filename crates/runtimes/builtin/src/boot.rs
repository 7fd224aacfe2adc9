//! Boots a sandbox: turns a plan into a running guest that takes commands.

use brig_base::progress::Progress;
use brig_base::sync::locked;
use brig_base::{Notice, Result, files};
use brig_plan::Plan;

use crate::accelerator::Accelerator;
use crate::booted::Booted;
use crate::builtin::Builtin;
use crate::machine::Machine;
use crate::template::Template;
use crate::{disk, host_image, kernel, pin};

impl Builtin {
    /// Boots the plan's sandbox, and returns when the guest is ready. It is restored from a template where
    /// possible, and booted cold otherwise.
    pub(crate) fn start(&self, plan: &Plan, progress: &dyn Progress) -> Result<()> {
        let qemu = self.qemu.clone()?;
        let directory = self.directory(&plan.sandbox);
        let accelerator = Accelerator::choose(&self.context)?;
        let fetched = locked(&self.fetched).take();
        let image = match fetched {
            None => self.image(plan, pin::load(&directory, Some(&plan.image.source))?, progress)?,
            fetched => fetched,
        };
        let kernel = kernel::obtain(&self.context, progress)?;
        if accelerator == Accelerator::Emulation {
            let notice =
                Notice::new("this sandbox runs under emulation, which is much slower than KVM");
            progress.remark(notice.action("`brig doctor` says why"));
        }
        files::make_private_directory(&directory)?;
        image
            .iter()
            .try_for_each(|image| pin::save(&directory, &plan.image.source, image.pin()))?;
        disk::create_if_absent(&self.context, &directory)?;
        // The saved pin keeps the image from being removed, so the image need not be held any longer.
        let image = image.map(|image| image.stored.clone());
        // Preparing is slow the first time: it copies from `/etc` and unpacks the kernel's modules.
        progress.stage(&format!("preparing {}", plan.sandbox));
        let mut booted = Booted::of(plan, accelerator, &kernel, image.as_ref());
        let mut machine = Machine::describe(
            &self.context,
            plan,
            &kernel,
            image.as_ref(),
            qemu,
            &mut booted,
            directory.clone(),
        )?;
        let last_packages = Booted::last_packages(&directory);
        if last_packages.is_some() && last_packages != booted.packages {
            self.context.warn(host_image::changed_while_stopped(plan));
        }
        booted.save(&directory)?;
        let is_cold = self.context.switch(&plan.profile.name, "COLD_BOOT", false)?;
        let template =
            if is_cold { Ok(None) } else { Template::obtain(&self.context, &machine, progress) };
        progress.stage(&format!("starting {} with {accelerator}", plan.sandbox));
        let client = self.client(&plan.sandbox);
        // A template is blamed for a failure only after a cold boot has worked, since the fault may lie elsewhere.
        let template = match template {
            Ok(None) => return client.launch(&machine, progress),
            Ok(Some(template)) => template,
            Err(unsaved) => {
                return client
                    .launch(&machine, progress)
                    .map(|()| self.context.warn(unsaved.give_up()));
            }
        };
        machine.template = Some(template.path.clone());
        client.launch(&machine, progress).or_else(|_| {
            machine.template = None;
            client.launch(&machine, progress).map(|()| template.discard())
        })
    }
}
