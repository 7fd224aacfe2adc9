//! Signatures, checked by cosign.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use brig_base::digest::Digest;
use brig_base::failure::Kind;
use brig_base::progress::Progress;
use brig_base::{Context, Failure, Notice, Result, ResultExt, files, json, tool};

use crate::registry::{self, Registry, anonymous};
use crate::source::{Remote, Source, Version, canonical_registry, without_scheme};
use crate::trust::{Signer, Verify, VerifyMode};

pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Checks the signature of one image in a registry.
pub struct Verifier<'a> {
    context: &'a Context,
    settings: &'a Verify,
    remote: &'a Remote,
    cosign: PathBuf,
    /// Whether to verify again, even if an earlier success is remembered.
    is_fresh: bool,
}

impl<'a> Verifier<'a> {
    /// Makes a verifier for `source`, or fails with the reason why that image cannot be verified.
    pub fn new(
        context: &'a Context,
        settings: &'a Verify,
        source: &'a Source,
    ) -> Result<Verifier<'a>, String> {
        let unverified = |why: &str| format!("{source} is not verified: {why}");
        match source {
            _ if settings.mode == VerifyMode::Off => Err(unverified("BRIG_VERIFY is off")),
            Source::Registry(remote) if is_under(remote, &settings.prefix) => {
                let cosign = settings
                    .cosign(context)
                    .ok_or_else(|| unverified("cosign is not installed"))?;
                Ok(Verifier { context, settings, remote, cosign, is_fresh: false })
            }
            Source::Registry(_) => Err(unverified(&format!("it is outside {}", settings.prefix))),
            _ => Err(unverified("it comes from this machine, and nothing vouches for it")),
        }
    }

    /// Returns the verifier for an image. If the image cannot be verified but may still boot, returns no verifier, and
    /// perhaps a notice for the user.
    pub fn for_image(
        context: &'a Context,
        settings: &'a Verify,
        source: &'a Source,
    ) -> Result<(Option<Verifier<'a>>, Option<Notice>)> {
        match Verifier::new(context, settings, source) {
            Ok(verifier) => Ok((Some(verifier), None)),
            Err(why) if settings.mode == VerifyMode::Require => {
                Err(Failure::new(Kind::Verification, why)
                    .note("BRIG_VERIFY=require boots only what it has verified")
                    .action("name a signed image, with cosign installed; or set BRIG_VERIFY=warn"))
            }
            // No notice is needed, since the user made this image and knows that it is not signed.
            Err(_) if matches!(source, Source::Host | Source::Saved(_)) => Ok((None, None)),
            Err(why) => Ok((None, Some(Notice::new(why).essential()))),
        }
    }

    /// Sets whether to verify again, even if an earlier success is remembered.
    pub fn fresh(self, is_fresh: bool) -> Verifier<'a> {
        Verifier { is_fresh, ..self }
    }

    /// Checks the signature of `digest`. Under `warn`, the user may overrule a failure.
    pub fn admit(&self, digest: &Digest, progress: &dyn Progress) -> Result<()> {
        progress.stage(&format!("verifying {}", self.remote));
        let verified = || Notice::new(format!("{} is verified at {digest}", self.remote));
        let checked = self.check(digest).map(|()| self.context.warn(verified()));
        checked.or_else(|failure| self.overrule(failure, progress))
    }

    fn overrule(&self, failure: Failure, progress: &dyn Progress) -> Result<()> {
        let question = format!("{}. Use it all the same?", failure.notice.text);
        let overruled =
            self.settings.mode == VerifyMode::Warn && progress.confirm(&question) == Some(true);
        if overruled { Ok(()) } else { Err(failure) }
    }

    /// Returns the digest that the reference stands for at present.
    pub fn current_digest(&self) -> Result<Digest> {
        if let Version::Digest(digest) = &self.remote.version {
            return Ok(digest.clone());
        }
        Registry::digest(self.context, self.remote).map_err(|mut failure| {
            failure.notice.text =
                format!("the digest of {} is not known: {}", self.remote, failure.notice.text);
            failure.with_kind(Kind::Verification)
        })
    }

    fn cosign(&self) -> Command {
        let mut command = Command::new(&self.cosign);
        command.env("PATH", self.context.safe_path());
        // cosign is written in Go, which takes a list in `SSL_CERT_DIR` and reads the system's bundle as well.
        let named = std::env::split_paths(
            self.context.raw("SSL_CERT_DIR").unwrap_or("/etc/ssl/certs".as_ref()),
        );
        let directories = named.chain(
            registry::ca_directories(self.context, &self.remote.registry)
                .filter(|path| path.is_dir()),
        );
        command.envs(std::env::join_paths(directories).map(|list| ("SSL_CERT_DIR", list)));
        command
    }

    /// Adjusts the failure to resolve a reference. Under `require` it counts as a failure to verify.
    pub fn unresolved(&self, failure: Failure) -> Failure {
        let required = self.settings.mode == VerifyMode::Require;
        if required { failure.with_kind(Kind::Verification) } else { failure }
    }

    /// Runs cosign. A success is remembered for that digest and signer, so a later boot needs no
    /// network.
    pub fn check(&self, digest: &Digest) -> Result<()> {
        let exact = self.remote.at(digest).to_string();
        let (arguments, trust) =
            self.arguments().map_err(|failure| failure.with_kind(Kind::Verification))?;
        let receipt =
            Digest::of(json::compact(&(&exact, &arguments, &trust, self.cosign.to_string_lossy())));
        let receipt = self.context.dirs.cache.join("verified").join(receipt.hex());
        if trust.is_some() && !self.is_fresh && receipt.exists() {
            return Ok(());
        }
        let mut command = self.cosign();
        command.arg("verify").args(arguments).arg(&exact);
        let verify = |command: &mut Command| tool::output_within(command, b"", TIMEOUT);
        let mut output = verify(&mut command);
        if output.as_ref().is_ok_and(|output| {
            !output.status.success()
                && anonymous::was_refused(&String::from_utf8_lossy(&output.stderr))
        }) {
            let again = verify(anonymous::without_login(self.context, &mut command)?);
            if again.as_ref().is_ok_and(|again| again.status.success()) {
                self.context.warn(anonymous::notice(&self.remote.registry));
                output = again;
            }
        }
        let cause = match output {
            Ok(output) if output.status.success() => return files::replace(&receipt, b"", 0o600),
            Ok(output) => {
                let stderr = String::from_utf8_lossy(&output.stderr);
                let last = stderr.lines().rfind(|line| !line.trim().is_empty());
                last.map_or(output.status.to_string(), |line| {
                    line.trim().chars().take(400).collect()
                })
            }
            Err(error) => error.to_string(),
        };
        Err(Failure::new(Kind::Verification, format!("the signature of {exact} did not verify"))
            .note(format!("cosign: {cause}"))
            .action("check the BRIG_VERIFY_* settings, and that the image is the one you mean"))
    }

    /// Returns cosign's arguments, with a digest of the key or identity that they trust. There is no digest if the key
    /// can change where brig cannot see it.
    fn arguments(&self) -> Result<(Vec<String>, Option<Digest>)> {
        // With a key, the transparency log is not checked: the key is all that is trusted, and a team's signatures are
        // often in no public log.
        let with_key =
            |key: &str| ["--key", key, "--insecure-ignore-tlog=true"].map(String::from).into();
        Ok(match &self.settings.signer {
            Signer::Keyless { identity, issuer } => {
                let words = [
                    "--certificate-identity-regexp",
                    identity,
                    "--certificate-oidc-issuer",
                    issuer,
                ];
                (words.map(String::from).into(), Some(Digest::of(identity)))
            }
            Signer::Key(uri) if uri.contains("://") => (
                with_key(uri),
                uri.strip_prefix("env://").and_then(|name| self.context.var(name)).map(Digest::of),
            ),
            Signer::Key(path) => {
                let path = self.context.cwd.join(self.context.expand_home(path));
                let key = std::fs::read(&path)
                    .or_cannot(format_args!("read BRIG_VERIFY_KEY, {}", path.display()))?;
                (with_key(&path.to_string_lossy()), Some(Digest::of(key)))
            }
        })
    }
}

/// Verifies an image that another program pulls, and returns the exact one to boot, if there is
/// one. `local` asks that program for the digest of its copy.
pub fn verify(
    context: &Context,
    settings: &Verify,
    source: &Source,
    local: &dyn Fn() -> Option<Digest>,
    progress: &dyn Progress,
) -> Result<Option<Remote>> {
    let (verifier, unverified) = Verifier::for_image(context, settings, source)?;
    unverified.into_iter().for_each(|notice| context.warn(notice));
    let Some(verifier) = verifier.map(|verifier| verifier.fresh(true)) else { return Ok(None) };
    let digest = match verifier.current_digest() {
        Ok(digest) => digest,
        Err(failure) => return verifier.overrule(failure, progress).map(|()| None),
    };
    verifier.admit(&digest, progress)?;
    if let Some(local) = local().filter(|local| *local != digest) {
        let remote = verifier.remote;
        let text =
            format!("this machine has {remote} at {local}, and the verified one is {digest}");
        let failure = Failure::new(Kind::Verification, text).action("pull it again");
        verifier.overrule(failure, progress)?;
    }
    Ok(Some(verifier.remote.at(&digest)))
}

fn is_under(remote: &Remote, prefix: &str) -> bool {
    let prefix = without_scheme(prefix.trim());
    let (host, path) = prefix.split_at(prefix.find('/').unwrap_or(prefix.len()));
    remote.to_string().starts_with(&(canonical_registry(host) + path))
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_spelling_of_a_reference_escapes_the_prefix() {
        for image in ["ghcr.io/brig-sh/a", "https://GHCR.IO:443/brig-sh/a:1"] {
            for (prefix, under) in [
                ("ghcr.io/brig-sh/", true),
                ("https://Ghcr.io:443/", true),
                ("", true),
                ("ghcr.io/brig/", false),
            ] {
                assert_eq!(
                    super::is_under(&image.parse().unwrap(), prefix),
                    under,
                    "{image} {prefix}"
                );
            }
        }
    }
}
