//! The kernel and initrd that hull and urunc boot a plain image with.

mod release;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use brig_base::check::Check;
use brig_base::digest::Digest;
use brig_base::failure::Kind;
use brig_base::progress::Progress;
use brig_base::{Context, Failure, Result, ResultExt, files, json};

use crate::layer::Hashing;
use crate::manifest::ARCHITECTURE;
use crate::registry::Registry;
use crate::source::{Remote, Source};
use crate::trust::{Verify, VerifyMode};
use crate::verify::Verifier;

const KERNEL: &str = if cfg!(target_arch = "aarch64") { "Image" } else { "bzImage" };
const INITRD: &str = "container-initrd";
const FILES: [&str; 2] = [KERNEL, INITRD];
/// The file that records where the assets came from, in the shape that hull writes and reads.
const PROVENANCE: &str = "provenance.json";
const PREFIX: &str = "ghcr.io/nofireai/";
const IDENTITY: &str = r"^https://github\.com/NOFireAI/hull-assets/\.github/workflows/build-assets\.yml@refs/heads/main$";

/// The directory that holds the kernel and the initrd, with the means to fetch and verify them.
pub struct BootAssets<'a> {
    context: &'a Context,
    directory: PathBuf,
    /// Whether the user chose the directory, with `BRIG_BOOT_ASSETS`. If so, nothing is fetched into it.
    is_named: bool,
}

/// Downloads the bundle that the reference names into the directory.
pub type Fetch<'a> = &'a dyn Fn(&str, &Path) -> Result<()>;

enum Finding {
    Verified,
    /// The assets are not verified. `require` refuses them, and `warn` boots them.
    Doubtful(Failure),
    Refused(Failure),
}

impl<'a> BootAssets<'a> {
    /// Uses the directory that `BRIG_BOOT_ASSETS` names, or else `default`.
    pub fn new(context: &'a Context, default: impl FnOnce() -> PathBuf) -> BootAssets<'a> {
        let named = context.path("BRIG_BOOT_ASSETS");
        BootAssets { context, is_named: named.is_some(), directory: named.unwrap_or_else(default) }
    }

    /// The `boot` line of `brig doctor`.
    pub fn check(&self) -> Check {
        match self.missing() {
            None => Check::ok("boot", format!("assets present at {}", self.directory.display())),
            Some(failure) => Check::from_notice("boot", &failure.notice),
        }
    }

    /// Fetches and verifies the two files as needed, and returns the annotations that name them to the runtime.
    pub fn obtain(
        &self,
        settings: &Verify,
        agent: &str,
        fetch: Fetch<'_>,
        progress: &dyn Progress,
    ) -> Result<Vec<String>> {
        self.missing().filter(|_| self.is_named).map_or(Ok(()), Err)?;
        let waiting = || progress.stage("waiting for another brig to fetch the boot assets");
        let _lock = files::lock(&self.context.dirs.cache.join("assets.lock"), waiting)?;
        progress.stage("preparing the boot assets");
        let is_checked = settings.mode != VerifyMode::Off;
        let finding = match self.is_named && release::is_in(&self.directory) {
            true if is_checked => release::verify(self.context, settings, agent, &self.directory),
            _ => self.bundle(&settings.trusting(PREFIX, IDENTITY), fetch)?,
        };
        match finding {
            Finding::Verified => {}
            Finding::Doubtful(_) if !is_checked => {}
            Finding::Doubtful(failure) if settings.mode == VerifyMode::Warn => {
                self.context.warn(failure.notice.essential());
            }
            Finding::Doubtful(failure) | Finding::Refused(failure) => {
                return Err(failure.with_kind(Kind::Verification));
            }
        }
        let path = |name: &str| self.directory.join(name).display().to_string();
        let named = [("bootKernel", path(KERNEL)), ("bootInitrd", path(INITRD))];
        Ok(named.map(|(key, path)| format!("com.urunc.unikernel.{key}={path}")).into())
    }

    fn missing(&self) -> Option<Failure> {
        let is_empty =
            |path: &PathBuf| !path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
        let path = FILES.iter().map(|name| self.directory.join(name)).find(is_empty)?;
        Some(Failure::general(format!("the boot asset {} is missing", path.display())).action(
            match self.is_named {
                true => "put it there, or unset BRIG_BOOT_ASSETS to have it fetched",
                false => "the first run of a genericBoot agent fetches it",
            },
        ))
    }

    fn bundle(&self, trust: &Verify, fetch: Fetch<'_>) -> Result<Finding> {
        let system = if cfg!(target_os = "macos") { "darwin" } else { "linux" };
        let default = format!("{PREFIX}hull-assets:{system}-{ARCHITECTURE}");
        let remote = self.context.var("BRIG_BOOT_ASSETS_REF").unwrap_or(default).parse::<Remote>();
        let remote = remote.or_cannot("use BRIG_BOOT_ASSETS_REF")?;
        let source = Source::Registry(remote.clone());
        let resolved = Verifier::new(self.context, trust, &source)
            .map_err(Failure::general)
            .and_then(|verifier| Ok((verifier.current_digest()?, verifier.fresh(true))));
        let digest = match resolved {
            Ok((digest, verifier)) => match verifier.check(&digest) {
                Ok(()) => digest,
                Err(failure) => return Ok(Finding::Refused(failure)),
            },
            Err(failure) => {
                if self.missing().is_some() && trust.mode != VerifyMode::Require {
                    self.fetch(&remote, "", fetch)?;
                }
                return Ok(Finding::Doubtful(failure));
            }
        };
        let exact = remote.at(&digest);
        let signed = digest.to_string();
        let recorded = fs::read(self.directory.join(PROVENANCE)).unwrap_or_default();
        let recorded: serde_json::Value = serde_json::from_slice(&recorded).unwrap_or_default();
        let is_older = recorded["digest"].as_str().is_some_and(|old| old != signed);
        if self.missing().is_some() || is_older && !self.is_named {
            self.fetch(&exact, &signed, fetch)?;
        }
        let layers = match Registry::layers(self.context, &exact) {
            Ok(layers) => layers,
            Err(failure) => {
                return Ok(Finding::Doubtful(failure.note("the boot assets are not verified")));
            }
        };
        for name in FILES {
            let path = self.directory.join(name);
            let found = hash(&self.directory.join(name))?;
            let is_signed = layers.iter().any(|layer| {
                let title = layer
                    .annotations
                    .as_ref()
                    .and_then(|all| all.get("org.opencontainers.image.title"));
                layer.digest == found && title.is_some_and(|title| title == name)
            });
            if !is_signed {
                let failure =
                    Failure::general(format!("{} is not the file in {exact}", path.display()));
                return Ok(match self.is_named {
                    true => Finding::Doubtful(failure),
                    false => Finding::Refused(failure.action(
                        "find out what changed it, then delete it to have it fetched again",
                    )),
                });
            }
        }
        Ok(Finding::Verified)
    }

    fn fetch(&self, remote: &Remote, digest: &str, fetch: Fetch<'_>) -> Result<()> {
        files::make_private_directory(&self.directory)?;
        // The old files are removed first, since hull does not download over files that are there.
        for path in FILES.map(|name| self.directory.join(name)) {
            files::optional(fs::remove_file(&path))
                .or_cannot(format_args!("remove {}", path.display()))?;
        }
        fetch(&remote.to_string(), &self.directory)?;
        self.missing().map_or(Ok(()), |failure| {
            Err(Failure::general(format!("{remote} was fetched, and {}", failure.notice.text)))
        })?;
        let mut described = serde_json::Map::new();
        for name in FILES {
            let path = self.directory.join(name);
            let size = path.metadata().map_or(0, |file| file.len());
            described.insert(
                name.into(),
                serde_json::json!({"sha256": hash(&path)?.hex(), "size": size}),
            );
        }
        let record = serde_json::json!({"ref": remote.to_string(), "digest": digest, "verifiedDigest": digest, "files": described});
        files::replace(&self.directory.join(PROVENANCE), json::indented(&record).as_bytes(), 0o644)
    }
}

fn hash(path: &Path) -> Result<Digest> {
    File::open(path)
        .and_then(|file| Hashing::new(file).finish())
        .or_cannot(format_args!("read {}", path.display()))
}
