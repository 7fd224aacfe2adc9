//! What `--image` can name.

use std::fmt::{self, Display};
use std::str::FromStr;

use brig_base::digest::Digest;
use brig_base::{Context, Failure, Result, words};

/// The image that is made from the host's own `/usr`.
pub const HOST: &str = "host";
pub const DOCKER_HUB: &str = "docker.io";
const MAX_NAME: usize = 255;
const MAX_TAG: usize = 128;

words!(Pull { Missing = "missing", Always = "always", Never = "never" });
words!(Format { Layout = "oci", LayoutArchive = "oci-archive", DockerArchive = "docker-archive" });

/// Where an image comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Host,
    /// The image that `brig image save` kept under this name.
    Saved(String),
    /// An image in files: an absolute path, then perhaps a colon and a tag. A path may hold a colon too, so only a look
    /// at the disk can tell the two apart.
    Files(Format, String),
    Registry(Remote),
}

/// A reference to an image in a registry, in its canonical spelling.
#[derive(Clone, Debug, PartialEq)]
pub struct Remote {
    pub registry: String,
    pub repository: String,
    pub version: Version,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Version {
    Tag(String),
    Digest(Digest),
}

impl Source {
    pub fn parse(context: &Context, text: &str) -> Result<Source> {
        let (prefix, rest) = text.split_once(':').unwrap_or_default();
        let parsed = match prefix.parse::<Format>() {
            _ if text == HOST => Ok(Source::Host),
            _ if prefix == "local" && !rest.contains('/') => return Source::saved(rest),
            Ok(_) if rest.is_empty() => Err("it names no path".into()),
            Ok(format) => {
                let path = context.cwd.join(context.expand_home(rest));
                let path: std::path::PathBuf = path.components().collect();
                Ok(Source::Files(format, path.to_string_lossy().into_owned()))
            }
            Err(_) => text.parse().map(Source::Registry),
        };
        parsed.map_err(|cause| {
            Failure::general(format!("{text:?} is not an image: {cause}")).action(
                "write host, [registry/]name[:tag|@digest], local:<name>, oci:<dir>[:tag], \
                 oci-archive:<file> or docker-archive:<file>",
            )
        })
    }

    /// Returns the source of the saved image `name`, or fails if that is not a valid name.
    pub fn saved(name: &str) -> Result<Source> {
        if is_path_part(name) && name.len() <= MAX_TAG {
            return Ok(Source::Saved(name.into()));
        }
        Err(Failure::general(format!("{name:?} is not a saved image's name"))
            .action("use lowercase letters and digits, with dot, dash or underscore between"))
    }
}

fn is_path_part(part: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    part.starts_with(plain)
        && part.ends_with(plain)
        && part.chars().all(|c| plain(c) || "._-".contains(c))
}

/// Returns a registry's host in the form in which it is compared: lower case, no `:443`, and one name for Docker Hub.
pub fn canonical_registry(host: &str) -> String {
    match host.strip_suffix(":443").unwrap_or(host).to_ascii_lowercase() {
        host if ["index.docker.io", "registry-1.docker.io"].contains(&&*host) => DOCKER_HUB.into(),
        host => host,
    }
}

pub fn without_scheme(text: &str) -> &str {
    ["https://", "http://", "docker://"].iter().find_map(|s| text.strip_prefix(s)).unwrap_or(text)
}

impl FromStr for Remote {
    type Err = String;

    fn from_str(text: &str) -> Result<Remote, String> {
        let text = without_scheme(text);
        let (name, digest) =
            text.split_once('@').map_or((text, None), |(name, at)| (name, Some(at)));
        let (name, tag) =
            name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
        let is_host =
            |first: &str| first.contains(['.', ':']) || first.eq_ignore_ascii_case("localhost");
        let (host, path) =
            name.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or((DOCKER_HUB, name));
        let registry = canonical_registry(host);
        let only = |text: &str, marks: &str| {
            text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        if !only(host, ".-:[]")
            || !host.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
            || !is_host(&registry)
        {
            return Err(format!("{host:?} is not a registry's name"));
        } else if name.len() > MAX_NAME || !path.split('/').all(is_path_part) {
            return Err(
                "its name takes lowercase letters and digits, with . _ - or / between".into()
            );
        } else if !(1..=MAX_TAG).contains(&tag.len())
            || !only(tag, "._-")
            || tag.starts_with(['.', '-'])
        {
            return Err(format!("{tag:?} is not a tag"));
        }
        let is_official = registry == DOCKER_HUB && !path.contains('/');
        Ok(Remote {
            registry,
            repository: if is_official { format!("library/{path}") } else { path.into() },
            version: match digest {
                Some(digest) => Version::Digest(digest.to_owned().try_into()?),
                None => Version::Tag(tag.into()),
            },
        })
    }
}

impl Remote {
    /// Returns a reference to exactly this digest, in the same repository.
    pub fn at(&self, digest: &Digest) -> Remote {
        Remote { version: Version::Digest(digest.clone()), ..self.clone() }
    }
}

impl Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.repository)?;
        match &self.version {
            Version::Tag(tag) => write!(f, ":{tag}"),
            Version::Digest(digest) => write!(f, "@{digest}"),
        }
    }
}

/// Writes the canonical spelling, so that references to an image can be compared as text.
impl Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Source::Host => f.write_str(HOST),
            Source::Saved(name) => write!(f, "local:{name}"),
            Source::Files(format, place) => write!(f, "{format}:{place}"),
            Source::Registry(remote) => remote.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn short_names_are_completed_as_docker_does() {
        let digest = Digest::of("");
        for (typed, meant) in [
            ("ubuntu", "docker.io/library/ubuntu:latest"),
            ("index.docker.io/me/tool:V1", "docker.io/me/tool:V1"),
            ("https://GHCR.io:443/a/b/c", "ghcr.io/a/b/c:latest"),
            ("localhost:5000/a", "localhost:5000/a:latest"),
            (&format!("[::1]:5000/a:tag@{digest}"), &format!("[::1]:5000/a@{digest}")),
        ] {
            assert_eq!(typed.parse::<Remote>().unwrap().to_string(), meant);
        }
        for bad in
            ["", "Ubuntu", "a:", "a@sha256:00", "x.test/../a", "x.test/a?b", "-x.test/a", "a b"]
        {
            assert!(bad.parse::<Remote>().is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 5000, ..Default::default() })]

        #[test]
        fn a_reference_that_parses_prints_as_itself_and_is_safe_in_a_url(text in "[aB1./:@?-]{0,9}") {
            if let Ok(remote) = text.parse::<Remote>() {
                prop_assert!(!remote.to_string().contains(['?', '@']) && !remote.repository.contains("/."));
                prop_assert_eq!(remote.to_string().parse(), Ok(remote));
            }
        }
    }
}
