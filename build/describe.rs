//! Derives a version from git as Go does: the tag, or a pseudo-version after the nearest one.

use std::path::Path;
use std::process::Command;

use semver::Version;

/// The commit and its time are empty when there is no git history.
#[derive(Default)]
pub struct Build {
    pub version: String,
    pub commit: String,
    pub commit_time: String,
}

pub fn describe(checkout: &Path) -> Build {
    from_git(checkout).unwrap_or_else(|| Build { version: "dev".into(), ..Build::default() })
}

fn from_git(checkout: &Path) -> Option<Build> {
    // A tarball unpacked inside someone else's repository has no history of its own.
    checkout.join(".git").metadata().ok()?;
    let git = |arguments: &[&str]| {
        let output = Command::new("git")
            .args(arguments)
            .current_dir(checkout)
            .env("TZ", "UTC")
            .output()
            .ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    let newest_tag = |relation: &str| {
        let tags = git(&["tag", relation, "HEAD"])?;
        tags.lines().filter_map(|tag| Version::parse(tag.strip_prefix('v')?).ok()).max()
    };
    let commit = git(&["rev-parse", "HEAD"])?;
    let commit_time = git(&[
        "log",
        "-1",
        "--no-show-signature",
        "--format=%cd",
        "--date=format-local:%Y-%m-%dT%H:%M:%SZ",
    ])?;
    let stamp =
        format!("{}-{}", commit_time.replace(|c: char| !c.is_ascii_digit(), ""), commit.get(..12)?);
    let mut version = match (newest_tag("--points-at"), newest_tag("--merged")) {
        (Some(tag), _) => format!("v{tag}"),
        (_, Some(tag)) if tag.pre.is_empty() => {
            format!("v{}.{}.{}-0.{stamp}", tag.major, tag.minor, tag.patch + 1)
        }
        (_, Some(tag)) => format!("v{tag}.0.{stamp}"),
        _ => format!("v0.0.0-{stamp}"),
    };
    if !git(&["--no-optional-locks", "status", "--porcelain"])?.is_empty() {
        version += "+dirty";
    }
    Some(Build { version, commit, commit_time })
}
