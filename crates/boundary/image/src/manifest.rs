//! Resolves a manifest or an index, in Docker's or OCI's form, to one image for this CPU.

use std::collections::HashMap;
use std::io::Read;

use brig_base::digest::Digest;
use brig_base::{Failure, Result, ResultExt, files};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::download::DownloadError;

const MAX_DOCUMENT: usize = 4 << 20;
const MAX_LAYERS: usize = 256;
const MAX_NESTING: usize = 4;
/// This machine's architecture, as images name it.
pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
/// Variants that every CPU of their architecture runs.
const BASELINES: [&str; 3] = ["", "v1", "v8"];

/// Where an image's parts are read from.
pub trait Origin: Sync {
    fn manifest(&self, digest: &Digest) -> Result<Vec<u8>>;

    /// Opens a blob at `offset` if it can, else at the start, and returns which.
    fn blob(&self, digest: &Digest, offset: u64) -> Result<(u64, Box<dyn Read>), DownloadError>;
}

/// An OCI descriptor: a reference to a blob or a manifest, by digest and size.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    pub digest: Digest,
    pub size: u64,
    #[serde(default)]
    pub media_type: String,
    pub platform: Option<Platform>,
    pub annotations: Option<HashMap<String, String>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Platform {
    os: String,
    architecture: String,
    variant: String,
}

/// An index, which has `manifests`, or the manifest of one image, which has `config` and `layers`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    pub layers: Option<Vec<Descriptor>>,
}

/// The one image that a reference leads to on this CPU, before its layers are fetched.
pub struct Resolved {
    pub origin: Box<dyn Origin>,
    /// The digest of the first manifest or index.
    pub digest: Digest,
    /// The image's config. Its digest is the image's id, since it lists the digest of each unpacked
    /// layer.
    pub config: Descriptor,
    pub layers: Vec<Descriptor>,
}

/// The parts of an image's config that brig reads.
#[derive(Deserialize)]
pub struct Config {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Execution>,
    rootfs: Rootfs,
}

#[derive(Deserialize)]
struct Execution {
    #[serde(rename = "Env")]
    environment: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Rootfs {
    diff_ids: Option<Vec<Digest>>,
}

/// Reads a manifest, a config or another small document, within the size limit.
pub fn read_document(source: impl Read) -> std::io::Result<Vec<u8>> {
    files::read_limited(source, MAX_DOCUMENT)
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    serde_json::from_slice(bytes).or_cannot(format_args!("use the image's {what}"))
}

/// Returns `bytes` if they have that digest.
pub fn checked(bytes: Vec<u8>, digest: &Digest) -> Result<Vec<u8>> {
    if Digest::of(&bytes) == *digest { Ok(bytes) } else { Err(corrupt(digest)) }
}

pub fn corrupt(digest: &Digest) -> Failure {
    Failure::general(format!("the image is corrupt: its part {digest} does not match that digest"))
        .action("try again; if it stays so, the image must be pushed or exported anew")
}

/// Follows the manifest or index in `bytes` down to the image for this CPU.
pub fn resolve(origin: Box<dyn Origin>, mut bytes: Vec<u8>) -> Result<Resolved> {
    let digest = Digest::of(&bytes);
    for _ in 0..MAX_NESTING {
        match parse(&bytes, "manifest")? {
            Manifest { manifests: Some(choices), .. } => {
                let chosen = &choose(&choices)?.digest;
                bytes = checked(origin.manifest(chosen)?, chosen)?;
            }
            Manifest { config: Some(config), layers, .. } => {
                return Resolved::new(origin, digest, config, layers.unwrap_or_default());
            }
            _ => {
                return Err(Failure::general(
                    "the image's manifest is in an old or unknown format",
                )
                .action("push it again with a current tool, such as `skopeo copy`"));
            }
        }
    }
    Err(Failure::general(format!("the image's indexes are nested over the limit of {MAX_NESTING}")))
}

fn choose(choices: &[Descriptor]) -> Result<&Descriptor> {
    let rank = |choice: &&Descriptor| match &choice.platform {
        Some(platform) => (!BASELINES.contains(&&*platform.variant), false),
        None => (false, true),
    };
    let fitting =
        choices.iter().filter(|choice| choice.platform.as_ref().is_none_or(Platform::fits));
    fitting
        .min_by_key(rank)
        .ok_or_else(|| wrong_platform(choices.iter().flat_map(|choice| &choice.platform)))
}

fn wrong_platform<'a>(offered: impl IntoIterator<Item = &'a Platform>) -> Failure {
    let real = offered.into_iter().filter(|platform| platform.os != "unknown").take(20);
    let names: Vec<_> =
        real.map(|platform| format!("{}/{}", platform.os, platform.architecture)).collect();
    Failure::general(format!("the image is not built for linux/{ARCHITECTURE}"))
        .note(format!("it offers: {}", names.join(", ")))
        .action("name an image for this CPU, or use `--image host`")
}

impl Platform {
    fn fits(&self) -> bool {
        self.os == "linux" && self.architecture == ARCHITECTURE
    }
}

impl Resolved {
    pub fn new(
        origin: Box<dyn Origin>,
        digest: Digest,
        config: Descriptor,
        layers: Vec<Descriptor>,
    ) -> Result<Resolved> {
        let is_tar = |kind: &str| {
            ["", "tar", "gzip", "zstd"]
                .contains(&kind.rsplit(['.', '+']).next().unwrap_or_default())
        };
        if layers.len() > MAX_LAYERS {
            let text =
                format!("the image has {} layers, over the limit of {MAX_LAYERS}", layers.len());
            return Err(Failure::general(text).action("squash it, and push it again"));
        } else if let Some(other) = layers.iter().find(|layer| !is_tar(&layer.media_type)) {
            let text = format!(
                "this is not an image that can boot: it has a layer of type {:?}",
                other.media_type
            );
            return Err(Failure::general(text).action("name a Linux container image"));
        }
        Ok(Resolved { origin, digest, config, layers })
    }

    /// Fetches the config, and checks it against its digest, this CPU and the number of layers.
    pub fn read_config(&self) -> Result<Config> {
        let digest = &self.config.digest;
        let bytes = crate::download::with_retries(|| {
            read_document(self.origin.blob(digest, 0)?.1)
                .map_err(|error| DownloadError::reading("the image's config", &error))
        })?;
        let config: Config = parse(&checked(bytes, digest)?, "config")?;
        if !config.platform.fits() {
            return Err(wrong_platform([&config.platform]));
        } else if config.unpacked_digests().len() != self.layers.len() {
            return Err(Failure::general(
                "the image is corrupt: its manifest and its config list different layers",
            ));
        }
        Ok(config)
    }
}

impl Config {
    /// The digest of each layer once it is unpacked, which OCI calls `diff_ids`.
    pub fn unpacked_digests(&self) -> &[Digest] {
        self.rootfs.diff_ids.as_deref().unwrap_or_default()
    }

    /// The image's variables as `NAME=value`, without any that are malformed.
    pub fn environment(self) -> Vec<String> {
        let listed = self.config.and_then(|config| config.environment).unwrap_or_default();
        let is_sound =
            |entry: &String| entry.find('=').is_some_and(|at| at > 0) && !entry.contains('\0');
        listed.into_iter().filter(is_sound).collect()
    }
}
