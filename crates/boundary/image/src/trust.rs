//! The `BRIG_VERIFY*` settings: which images must be signed, and by whom.

use std::path::PathBuf;

use brig_base::{Context, Result, words};
use serde::Serialize;

const REGISTRY: &str = "ghcr.io/brig-sh/";
const IDENTITY: &str = r"^https://github\.com/brig-sh/community-images/\.github/workflows/build-images\.yml@refs/heads/main$";
/// The issuer of the identities that GitHub Actions workflows sign with.
pub const ISSUER: &str = "https://token.actions.githubusercontent.com";

words!(VerifyMode { Warn = "warn", Require = "require" | "strict", Off = "off" | "none" | "0" });
words!(TrustPolicy { Brig = "brig", Replaced = "replaced", Off = "off" });

/// The settings for verifying signatures, as read from the `BRIG_VERIFY*` variables.
#[derive(Clone, Debug, Serialize)]
pub struct Verify {
    pub mode: VerifyMode,
    /// Whether the prefix and the signer are brig's own or the user's, or verification is off.
    pub policy: TrustPolicy,
    /// The images under this prefix must be signed.
    #[serde(skip)]
    pub prefix: String,
    #[serde(skip)]
    pub signer: Signer,
    #[serde(skip)]
    cosign: String,
}

/// Whose signature an image must have.
#[derive(Clone, Debug, PartialEq)]
pub enum Signer {
    /// A Sigstore certificate from `issuer`, whose identity matches the regular expression `identity`.
    Keyless { identity: String, issuer: String },
    /// A public key's file, or a URI that cosign knows.
    Key(String),
}

impl Verify {
    pub fn read(context: &Context, agent: &str) -> Result<Verify> {
        let mode = context.parsed(agent, "VERIFY")?.unwrap_or(VerifyMode::Warn);
        let setting =
            |key: &str, default: &str| context.value(agent, key).unwrap_or(default.into());
        let (prefix, signer) = match context.value(agent, "VERIFY_KEY") {
            // Brig's own images are not signed with a team's key, so the usual prefix would be wrong.
            Some(key) => (setting("VERIFY_REGISTRY", ""), Signer::Key(key)),
            None => {
                let identity = setting("VERIFY_IDENTITY", IDENTITY);
                let issuer = setting("VERIFY_ISSUER", ISSUER);
                (setting("VERIFY_REGISTRY", REGISTRY), Signer::Keyless { identity, issuer })
            }
        };
        let shipped = Signer::Keyless { identity: IDENTITY.into(), issuer: ISSUER.into() };
        let policy = match mode {
            VerifyMode::Off => TrustPolicy::Off,
            _ if prefix == REGISTRY && signer == shipped => TrustPolicy::Brig,
            _ => TrustPolicy::Replaced,
        };
        Ok(Verify { mode, policy, prefix, signer, cosign: setting("COSIGN_BIN", "cosign") })
    }

    /// Returns settings with the same mode and cosign, for the artifacts under `prefix` that `identity` signs.
    pub fn trusting(&self, prefix: &str, identity: &str) -> Verify {
        let signer = Signer::Keyless { identity: identity.into(), issuer: ISSUER.into() };
        Verify { prefix: prefix.into(), signer, ..self.clone() }
    }

    /// The program that `BRIG_COSIGN_BIN` names, else the one on PATH.
    pub fn cosign(&self, context: &Context) -> Option<PathBuf> {
        match self.cosign.contains('/') {
            true => Some(context.cwd.join(&self.cosign)).filter(|path| path.is_file()),
            false => context.which(&self.cosign),
        }
    }
}
