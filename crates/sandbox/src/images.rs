//! The stored images, as sandboxes use and make them.

use std::collections::HashMap;

use brig_base::digest::Digest;
use brig_base::progress::Progress;
use brig_base::{Context, Failure, Result};
use brig_config::profile::Profile;
use brig_image::Library;
use brig_image::source::Source;
use brig_state::checkpoint;
use brig_state::record::{self, Record};
use brig_state::removed::Removed;

use crate::runtimes::RuntimeSelection;
use crate::sandbox::Sandbox;

/// The refs of the sandboxes whose root, or one of whose checkpoints, is based on each image.
pub type Users = HashMap<Digest, Vec<String>>;

/// Finds the users of each stored image. Removed sandboxes count for as long as they can be brought back.
pub fn users(context: &Context) -> Result<Users> {
    let mut users = Users::new();
    for sandbox in record::sandboxes(context)? {
        let record = Record::load(context, &sandbox).ok().flatten();
        let selection = RuntimeSelection::make(context, None, record.as_ref())?;
        let Ok(runtime) = selection.runtime() else { continue };
        let mut ids =
            Vec::from_iter(runtime.images().map_or(Ok(None), |images| images.image_of(&sandbox))?);
        for (roots, checkpoint) in
            runtime.checkpoints().into_iter().cycle().zip(checkpoint::list(context, &sandbox)?)
        {
            ids.extend(roots.image_in(&checkpoint.directory)?.filter(|id| !ids.contains(id)));
        }
        let name = record.map_or(sandbox, |record| record.reference().to_string());
        ids.into_iter().for_each(|id| users.entry(id).or_default().push(name.clone()));
    }
    for Removed { record, directory, .. } in
        Removed::all(context)?.iter().filter(|removed| !removed.is_expired())
    {
        let selection = RuntimeSelection::make(context, None, Some(record))?;
        let Some(roots) = selection.runtime().ok().and_then(|runtime| runtime.checkpoints()) else {
            continue;
        };
        let saved = checkpoint::list_in(directory)?.into_iter().map(|saved| saved.directory);
        let ids = saved
            .chain([directory.clone()])
            .map(|root| roots.image_in(&root))
            .collect::<Result<std::collections::HashSet<_>>>()?;
        let name =
            format!("the removed {0} (`brig rm --purge {0}` deletes it)", record.reference());
        ids.into_iter().flatten().for_each(|id| users.entry(id).or_default().push(name.clone()));
    }
    Ok(users)
}

/// The image that a new sandbox of this agent boots.
pub fn of_agent(context: &Context, profile: &Profile) -> Result<Source> {
    let of_files =
        brig_plan::layers::of_record(context, profile, &Default::default())?.values.image;
    Source::parse(context, &context.value(&profile.name, "IMAGE").unwrap_or(of_files))
}

/// Fetches the current guest kernel, and returns its version.
pub fn update_kernel(context: &Context, progress: &dyn Progress) -> Result<String> {
    let selection = RuntimeSelection::make(context, None, None)?;
    let runtime = selection.runtime()?;
    runtime
        .images()
        .ok_or_else(|| runtime.cannot("boot a distribution's kernel"))?
        .update_kernel(progress)
}

impl Sandbox {
    /// Saves the sandbox's root as `image`, and returns the image's id. An image of that name is replaced
    /// only if `replaces` is set.
    pub fn save_image(
        &self,
        image: &Source,
        replaces: bool,
        progress: &dyn Progress,
    ) -> Result<Digest> {
        let runtime = self.runtime()?;
        let _lock = self.lock(progress)?;
        if Library::new(&self.context).find(image)?.is_some() && !replaces {
            return Err(
                Failure::general(format!("{image} exists")).action("pass --force to replace it")
            );
        }
        self.check_exists()?;
        self.while_running(progress, |plan| {
            runtime
                .images()
                .ok_or_else(|| runtime.cannot("save an image"))?
                .save(plan, image, progress)
        })
    }
}
