//! OCI images: pulled, verified and made into read-only root disks.
//!
//! This is a trust boundary: registries, archives and layers are hostile. Every byte is checked
//! against a digest, and no name in a layer ever becomes a path on the host.
//!
//! ```text
//! registry, files ─► manifest ─► verify ─► download ─► layer ─► tree ─► disk ─► store
//! ```
#![forbid(unsafe_code)]

pub mod boot_assets;
mod build;
mod disk;
mod download;
mod files;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod layer;
mod manifest;
mod registry;
pub mod source;
#[cfg_attr(not(target_os = "linux"), path = "no_sqfstar.rs")]
mod sqfstar;
mod store;
mod tree;
pub mod trust;
mod verify;

use std::fs::File;
use std::io::Write;

use brig_base::check::Check;
use brig_base::digest::Digest;
use brig_base::progress::Progress;
use brig_base::{Context, Failure, Notice, Result};
use serde::{Deserialize, Serialize};

use crate::manifest::Resolved;
use crate::registry::Registry;
pub use crate::registry::{DOCKER_HUB_API, anonymous, ca_directories, pull_authorization};
use crate::source::{Pull, Remote, Source, Version};
#[cfg(target_os = "linux")]
pub use crate::sqfstar::run_helper;
use crate::store::ImageStore;
pub use crate::store::{Name, Stored};
use crate::trust::{Verify, VerifyMode};
use crate::verify::Verifier;
pub use crate::verify::verify;

/// The exact identity of an image, which a sandbox remembers so that it always boots the same one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    /// The digest of the image's config, which names the content and so the disk.
    pub id: Digest,
    /// The digest that the reference stood for, which is what a signature covers.
    pub digest: Digest,
}

/// An image that stays on disk for as long as this is held.
pub struct Image {
    pub stored: Stored,
    /// The digest that the reference stood for, as in [`Pin::digest`].
    pub digest: Digest,
    _hold: File,
}

impl Image {
    pub fn pin(&self) -> Pin {
        Pin { id: self.stored.id.clone(), digest: self.digest.clone() }
    }
}

/// The images on this machine: those that were pulled into the cache, and those that were saved from sandboxes.
pub struct Library {
    context: Context,
    cached: ImageStore,
    /// The saved images. They cannot be fetched again, so they are not in the cache.
    saved: ImageStore,
}

impl Library {
    pub fn new(context: &Context) -> Library {
        let store = |top: &std::path::Path| ImageStore::new(top.join("images"));
        Library {
            context: context.clone(),
            cached: store(&context.dirs.cache),
            saved: store(&context.dirs.data),
        }
    }

    /// Returns the image for a boot, pulled and verified as the settings ask, or `None` for `host`. An existing sandbox
    /// passes its `pin`.
    pub fn obtain(
        &self,
        source: &Source,
        pull: Pull,
        verify: &Verify,
        pin: Option<&Pin>,
        progress: &dyn Progress,
    ) -> Result<Option<Image>> {
        let (verifier, unverified) = Verifier::for_image(&self.context, verify, source)?;
        if *source == Source::Host {
            return Ok(None);
        }
        let verifier = verifier.map(|verifier| verifier.fresh(pull == Pull::Always));
        let _hold = self.hold(progress)?;
        let (stored, digest) = match pin {
            Some(pin) => (
                self.fetch_pinned(source, pull, pin, verifier.as_ref(), progress)?,
                pin.digest.clone(),
            ),
            None => self.fetch(source, pull, verifier.as_ref(), progress)?,
        };
        unverified.into_iter().for_each(|notice| self.context.warn(notice));
        Ok(Some(Image { stored, digest, _hold }))
    }

    /// Looks up and verifies the digest that the registry has for `remote`, and returns a reference to that digest.
    /// Nothing is pulled.
    pub fn resolve(
        &self,
        remote: &Remote,
        verify: &Verify,
        progress: &dyn Progress,
    ) -> Result<Remote> {
        let source = Source::Registry(remote.clone());
        let (verifier, unverified) = Verifier::for_image(&self.context, verify, &source)?;
        progress.stage(&format!("looking up {remote}"));
        let digest = Registry::resolve(&self.context, remote)?.digest;
        verifier.iter().try_for_each(|verifier| verifier.admit(&digest, progress))?;
        unverified.into_iter().for_each(|notice| self.context.warn(notice));
        Ok(remote.at(&digest))
    }

    fn fetch_pinned(
        &self,
        source: &Source,
        pull: Pull,
        pin: &Pin,
        verifier: Option<&Verifier<'_>>,
        progress: &dyn Progress,
    ) -> Result<Stored> {
        let fetch = |source: &Source, pull: Pull| self.fetch(source, pull, verifier, progress);
        let latest = (pull == Pull::Always).then(|| fetch(source, pull)).transpose()?;
        if let Some((_, digest)) = latest.filter(|(stored, _)| stored.id != pin.id) {
            let notice = Notice::new(format!(
                "{source} has changed, and this sandbox keeps the image that it was made from"
            ));
            self.context.warn(notice.action(match source {
                Source::Registry(remote) => format!(
                    "`--image {}` takes the new one, and resets the root",
                    remote.at(&digest)
                ),
                _ => "to take the new one, give it another name and run with that".into(),
            }));
        }
        let stored = match (self.store(source).get(&pin.id)?, source) {
            (Some(stored), _) => {
                verifier.iter().try_for_each(|verifier| verifier.admit(&pin.digest, progress))?;
                Some(stored)
            }
            (None, Source::Registry(remote)) => {
                Some(fetch(&Source::Registry(remote.at(&pin.digest)), pull)?.0)
            }
            (None, _) => fetch(source, pull).ok().map(|(stored, _)| stored),
        };
        stored.filter(|stored| stored.id == pin.id).ok_or_else(|| {
            Failure::general(format!("the {source} that this sandbox was made from is gone"))
                .action("put it back, or name another with --image, which resets the root")
        })
    }

    fn fetch(
        &self,
        source: &Source,
        pull: Pull,
        verifier: Option<&Verifier<'_>>,
        progress: &dyn Progress,
    ) -> Result<(Stored, Digest)> {
        let admit =
            |digest: &Digest| verifier.map_or(Ok(()), |verifier| verifier.admit(digest, progress));
        let resolved: Resolved = match (source, self.find(source)?) {
            (Source::Files(format, place), _) => files::resolve(*format, place, &self.cached)?,
            (Source::Registry(remote), None) if pull == Pull::Never => {
                let failure = Failure::general(format!(
                    "{remote} is not on this machine, and BRIG_PULL is never"
                ));
                return Err(failure.action(format!("run `brig image pull {remote}`")));
            }
            (Source::Registry(remote), known) if known.is_none() || pull == Pull::Always => {
                progress.stage(&format!("looking up {remote}"));
                let resolved = Registry::resolve(&self.context, remote);
                resolved.map_err(|failure| {
                    verifier.map_or(failure.clone(), |v| v.unresolved(failure))
                })?
            }
            (_, Some((stored, digest))) => return admit(&digest).map(|()| (stored, digest)),
            (_, None) => {
                return Err(Failure::general(format!("there is no image {source}"))
                    .action("`brig image ls` lists the images; `brig image save` makes one"));
            }
        };
        admit(&resolved.digest)?;
        let kept = match source {
            Source::Registry(remote) => Some(self.cached.layers(&remote.registry)?),
            _ => None,
        };
        let stored = build::from_layers(
            &self.context,
            &self.cached,
            &resolved,
            kept.as_deref(),
            &source.to_string(),
            progress,
        )?;
        Ok((self.cached.name(&stored.id, &source.to_string(), &resolved.digest)?, resolved.digest))
    }

    /// The image that is on this machine under that name, with its digest.
    pub fn find(&self, source: &Source) -> Result<Option<(Stored, Digest)>> {
        let reference = source.to_string();
        let matches = |name: &&Name| match source {
            Source::Registry(Remote { version: Version::Digest(digest), .. }) => {
                name.digest == *digest
            }
            _ => name.reference == reference,
        };
        let named = |stored: Stored| {
            let digest = stored.names.iter().find(matches)?.digest.clone();
            Some((stored, digest))
        };
        Ok(self.store(source).list(&self.context)?.into_iter().find_map(named))
    }

    /// Whether the image is `host`, or was saved from it.
    pub fn has_host_usr(&self, source: &Source, pin: Option<&Pin>) -> bool {
        let stored = match (source, pin) {
            (Source::Saved(_), Some(pin)) => self.saved.get(&pin.id).ok().flatten(),
            (Source::Saved(_), None) => self.find(source).ok().flatten().map(|(stored, _)| stored),
            _ => return *source == Source::Host,
        };
        stored.is_some_and(|stored| stored.over_host)
    }

    /// Makes an image from the tar that `produce` writes, and saves it under the name in `source`.
    pub fn save(
        &self,
        source: &Source,
        (environment, over_host): (Vec<String>, bool),
        produce: &mut dyn FnMut(&mut dyn Write) -> Result<()>,
        progress: &dyn Progress,
    ) -> Result<Stored> {
        let _hold = self.hold(progress)?;
        let stored = build::from_root(
            &self.context,
            &self.saved,
            environment,
            over_host,
            produce,
            progress,
        )?;
        self.saved.name(&stored.id, &source.to_string(), &stored.id)
    }

    pub fn list(&self) -> Result<Vec<Stored>> {
        Ok([self.cached.list(&self.context)?, self.saved.list(&self.context)?].concat())
    }

    /// Takes the lock for removing images. It waits until no image is being fetched or booted for the first time.
    pub fn for_removal(&self, progress: &dyn Progress) -> Result<Removal<'_>> {
        let waiting = || progress.stage("waiting for another command that uses images");
        Ok(Removal { library: self, _lock: brig_base::files::lock(&self.lock_path(), waiting)? })
    }

    /// The `image` line of `brig doctor`.
    pub fn check(&self, source: &Source, verify: &Verify) -> Check {
        let (verifier, remote) = match (Verifier::new(&self.context, verify, source), source) {
            (Ok(verifier), Source::Registry(remote)) => (verifier.fresh(true), remote),
            (Err(why), _) if verify.mode == VerifyMode::Require => {
                return Check::failed(
                    "image",
                    why,
                    "BRIG_VERIFY=require refuses it; name a signed image",
                );
            }
            (other, _) => return Check::skipped("image", other.err().unwrap_or_default()),
        };
        // The registry is asked first, so that its being down is not taken for a bad signature.
        let cached = self.find(source).ok().flatten().map(|(_, digest)| digest);
        let digest = Registry::resolve(&self.context, remote)
            .map(|resolved| cached.unwrap_or(resolved.digest));
        match digest.map(|digest| (verifier.check(&digest), digest)) {
            Ok((Ok(()), digest)) => Check::ok("image", format!("{remote} is verified at {digest}")),
            Ok((Err(failure), _)) => Check::from_notice("image", &failure.notice),
            Err(failure) => Check::skipped("image", failure.notice.text),
        }
    }

    fn hold(&self, progress: &dyn Progress) -> Result<File> {
        let waiting = || progress.stage("waiting for another command that removes images");
        brig_base::files::lock_shared(&self.lock_path(), waiting)
    }

    fn lock_path(&self) -> std::path::PathBuf {
        self.context.dirs.cache.join("images.lock")
    }

    fn store(&self, source: &Source) -> &ImageStore {
        if matches!(source, Source::Saved(_)) { &self.saved } else { &self.cached }
    }
}

/// The right to remove images. No other command fetches or starts to use one while this is held.
pub struct Removal<'a> {
    library: &'a Library,
    _lock: File,
}

impl Removal<'_> {
    /// Takes the name `reference` off an image, or all its names if that is `None`. The disk goes with the last name.
    pub fn remove(&self, stored: &Stored, reference: Option<&str>) -> Result<()> {
        let mut left = stored.clone();
        left.names.retain(|name| reference.is_some_and(|gone| name.reference != gone));
        if left.names.is_empty() { left.delete() } else { left.write() }
    }

    /// The bytes that the layers kept from earlier pulls take.
    pub fn size_of_layers(&self) -> u64 {
        self.library.cached.size_of_layers()
    }

    /// Deletes the kept layers, and what interrupted pulls and saves left.
    pub fn sweep(&self) -> Result<()> {
        self.library.cached.sweep().and_then(|()| self.library.saved.sweep())
    }

    /// Whether the image was saved from a sandbox, and so cannot be fetched again.
    pub fn is_saved(&self, stored: &Stored) -> bool {
        self.library.saved.holds(stored)
    }
}
