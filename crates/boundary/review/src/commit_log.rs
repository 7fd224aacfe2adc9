//! Reads the commits among the loose objects that a guest wrote, without git.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use brig_overlay::repository::is_id;
use brig_versions::state::{kind, reopen};
use flate2::read::ZlibDecoder;
use serde::Serialize;

/// What is read of one object, before and after it is inflated.
const MAX_READ: u64 = 64 << 10;
const MAX_CHARACTERS: usize = 200;

#[derive(Debug, PartialEq, Serialize)]
pub struct Commit {
    pub id: String,
    pub subject: String,
    pub author: String,
    /// The author's line, which an amended or rebased commit keeps.
    #[serde(skip)]
    origin: String,
    /// When the file was written, by the host's clock.
    #[serde(skip)]
    written: (i64, i64),
}

impl Commit {
    /// Nothing for any other object, or one that is damaged.
    pub(crate) fn read(path: &Path, pinned: &OwnedFd) -> Option<Commit> {
        let id = [path.parent()?.file_name()?.to_str()?, path.file_name()?.to_str()?].concat();
        if !is_id(&id) || !kind(pinned).ok()?.is_file() {
            return None;
        }
        let inflated = ZlibDecoder::new(reopen(pinned).ok()?.take(MAX_READ)).take(MAX_READ);
        let status = rustix::fs::fstat(pinned).ok()?;
        let commit = Commit::parse(id, BufReader::with_capacity(512, inflated))?;
        Some(Commit { written: (status.st_ctime as _, status.st_ctime_nsec as _), ..commit })
    }

    fn parse(id: String, mut object: impl BufRead) -> Option<Commit> {
        let mut header = Vec::new();
        object.by_ref().take(32).read_until(0, &mut header).ok()?;
        header.starts_with(b"commit ").then_some(())?;
        let mut lines = object.split(b'\n').map_while(Result::ok).map(|line| {
            String::from_utf8_lossy(&line).chars().take(MAX_CHARACTERS).collect::<String>()
        });
        let headers: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
        let origin = headers.iter().find_map(|line| line.strip_prefix("author "))?.to_owned();
        let author = origin.split(" <").next().unwrap_or_default().to_owned();
        Some(Commit {
            id,
            subject: lines.next().unwrap_or_default(),
            author,
            origin,
            written: (0, 0),
        })
    }

    pub(crate) fn is_since(&self, seconds: i64) -> bool {
        self.written.0 >= seconds
    }
}

/// The newest first, with only the last form of one that was amended or rebased.
pub(crate) fn newest_first(mut commits: Vec<Commit>) -> Vec<Commit> {
    commits.sort_by_key(|commit| std::cmp::Reverse(commit.written));
    let mut seen = HashSet::new();
    commits.retain(|commit| seen.insert((commit.origin.clone(), commit.subject.clone())));
    commits
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_subject_is_found_behind_a_signature_and_other_objects_give_none(
            subject in "[^\n]{1,300}",
            noise in prop::collection::vec(any::<u8>(), 0..200),
        ) {
            let text = format!("commit 9\0tree 0\nauthor A B <a@b> 1 +0000\ngpgsig x\n \n y\n\n{subject}\n");
            let commit = Commit::parse(String::new(), &[text.as_bytes(), &noise].concat()[..]).unwrap();
            prop_assert_eq!(commit.author, "A B");
            prop_assert_eq!(commit.subject, subject.chars().take(200).collect::<String>());
            prop_assert_eq!(Commit::parse(String::new(), &[b"blob ", &noise[..], text.as_bytes()].concat()[..]), None);
        }
    }
}
