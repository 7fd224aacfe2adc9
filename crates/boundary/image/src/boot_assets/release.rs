//! Boot assets from the Linux runtime bundle. `SHA256SUMS` lists them, `checksums.txt` lists that,
//! and the bundle's release workflow signed that.

use std::path::Path;
use std::process::Command;

use brig_base::{Context, Failure, Result, ResultExt, tool};

use super::{FILES, Finding, hash};
use crate::trust::{ISSUER, Verify};
use crate::verify::TIMEOUT;

const SUMS: &str = "SHA256SUMS";
const SIGNED: &str = "checksums.txt";
const IDENTITY: &str = r"^https://github\.com/NOFireAI/brig-standalone-linux/\.github/workflows/release\.yml@refs/tags/";

/// Whether `directory` has the checksums that come with the runtime bundle.
pub fn is_in(directory: &Path) -> bool {
    directory.join(SUMS).exists()
}

/// Checks the assets in `directory` against their checksums, and those against the release's signature.
pub fn verify(context: &Context, settings: &Verify, agent: &str, directory: &Path) -> Finding {
    let unchecked = |why: &str| {
        let text = format!("the boot assets in {} are not verified: {why}", directory.display());
        Finding::Doubtful(Failure::general(text))
    };
    let refused =
        |failure: Failure| Finding::Refused(failure.action("install the runtime bundle again"));
    if let Err(failure) = FILES.iter().try_for_each(|name| check_listed(directory, SUMS, name)) {
        return refused(failure);
    }
    let [signed, certificate, signature] =
        ["", ".pem", ".sig"].map(|end| directory.join(format!("{SIGNED}{end}")));
    if ![&signed, &certificate, &signature].iter().all(|path| path.exists()) {
        return unchecked(&format!("{SIGNED} or its signature is missing"));
    } else if let Err(failure) = check_listed(directory, SIGNED, SUMS) {
        return refused(failure);
    }
    let Some(cosign) = settings.cosign(context) else {
        return unchecked("cosign is not installed");
    };
    let setting = |key: &str, default: &str| context.value(agent, key).unwrap_or(default.into());
    let mut command = Command::new(cosign);
    command.env("PATH", context.safe_path()).arg("verify-blob");
    command.arg("--certificate").arg(certificate).arg("--signature").arg(signature);
    command.args(["--certificate-identity-regexp", &setting("VERIFY_RUNTIME_IDENTITY", IDENTITY)]);
    command.args(["--certificate-oidc-issuer", &setting("VERIFY_RUNTIME_ISSUER", ISSUER)]);
    tool::run(command.arg(signed), "cosign verify-blob", b"", TIMEOUT)
        .map_or_else(refused, |_| Finding::Verified)
}

/// Checks a file against a list of checksums. A release gives its files a prefix, so only the end
/// of the listed name counts.
fn check_listed(directory: &Path, list: &str, name: &str) -> Result<()> {
    let list = directory.join(list);
    let path = directory.join(name);
    let lines =
        std::fs::read_to_string(&list).or_cannot(format_args!("read {}", list.display()))?;
    let digest = hash(&path)?;
    let is_listed =
        lines.lines().any(|line| line.starts_with(digest.hex()) && line.trim_end().ends_with(name));
    is_listed.then_some(()).ok_or_else(|| {
        Failure::general(format!(
            "{} is not the file that {} lists",
            path.display(),
            list.display()
        ))
    })
}
