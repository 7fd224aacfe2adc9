//! Merges the host's newer state into a review.

use std::path::PathBuf;

use brig_base::{Context, Failure, Result, ResultExt};

use crate::base::update::{NewBases, Rescan};
use crate::change::{self, Changes};
use crate::review::Review;

impl Review {
    /// Merges the host's edits into the guest's files, and takes a new base. Fails on a conflict,
    /// unless `markers` is set: then one between texts gets git's markers in the guest's file, and any
    /// other stays as it is. Returns the guest's files that took an edit of the host's. The caller then
    /// has the layer drop the files that no longer differ.
    ///
    /// The files are written before the base. If a sync is cut short, merging them again changes nothing.
    #[tracing::instrument(level = "debug", skip_all)]
    pub fn sync(
        &self,
        context: &Context,
        changes: &Changes,
        markers: bool,
    ) -> Result<Vec<PathBuf>> {
        change::refuse(
            Failure::general(
                "nothing was synced: the host has changed these too, in ways that do not merge",
            ),
            changes.conflicts().filter(|_| !markers),
            "pass --markers to leave git's conflict markers for the agent; or discard the sandbox's",
        )?;
        let layer = self.layer()?;
        let mut bases = NewBases::new();
        let mut merged = Vec::new();
        // Removals come first, since a directory may replace a file.
        for removals in [true, false] {
            for (path, sides) in &changes.sides {
                let new = match changes.file(path) {
                    Some(change) if change.is_conflict => sides.markers.as_ref(),
                    Some(change) => Some(&change.new),
                    None => Some(&sides.host),
                };
                let Some(new) = new.filter(|new| new.version.is_absent() == removals) else {
                    continue;
                };
                if new.state() != sides.theirs.state() {
                    let put =
                        || match layer.content(path)?.state().tracked() == sides.theirs.state() {
                            true => layer.put(path, new),
                            false => Err(std::io::Error::other("the sandbox has just changed it")),
                        };
                    put()
                        .or_cannot(format_args!("sync {}", path.display()))
                        .map_err(|failure| failure.action("sync again for the rest"))?;
                    merged.extend(changes.file(path).map(|_| path.clone()));
                }
                bases.insert(path.clone(), sides.host.clone());
            }
        }
        self.update_base(context, Rescan::Yes, bases).map(|()| merged)
    }
}
