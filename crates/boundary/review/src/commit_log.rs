//! Reads the commits among the loose objects that a guest wrote, without git.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use brig_overlay::repository::is_id;
use brig_versions::state::{kind, reopen};
use flate2::read::ZlibDecoder;
use gix_object::CommitRefIter;
use serde::Serialize;

/// The most bytes that are read of one object, both before and after it is inflated.
const MAX_READ: u64 = 64 << 10;
const MAX_CHARACTERS: usize = 200;

/// A commit that a guest made, as `brig report` lists it.
#[derive(Debug, PartialEq, Serialize)]
pub struct Commit {
    pub id: String,
    pub subject: String,
    pub author: String,
    /// The author's address and time, which an amended or rebased commit keeps.
    #[serde(skip)]
    origin: String,
    /// When the file was written, by the host's clock.
    #[serde(skip)]
    written: (i64, i64),
}

impl Commit {
    /// Reads the loose object at `path`. Returns `None` if it is no commit, or is damaged.
    pub(crate) fn read(path: &Path, path_fd: &OwnedFd) -> Option<Commit> {
        let id = [path.parent()?.file_name()?.to_str()?, path.file_name()?.to_str()?].concat();
        if !is_id(&id) || !kind(path_fd).ok()?.is_file() {
            return None;
        }
        let inflated = ZlibDecoder::new(reopen(path_fd).ok()?.take(MAX_READ)).take(MAX_READ);
        let status = rustix::fs::fstat(path_fd).ok()?;
        let commit = Commit::parse(id, BufReader::with_capacity(512, inflated))?;
        Some(Commit { written: (status.st_ctime as _, status.st_ctime_nsec as _), ..commit })
    }

    /// Parses an inflated object, which may be cut short. Only its header is read if it is no commit.
    fn parse(id: String, mut object: impl BufRead) -> Option<Commit> {
        let mut bytes = Vec::new();
        object.by_ref().take(32).read_until(0, &mut bytes).ok()?;
        let (gix_object::Kind::Commit, ..) = gix_object::decode::loose_header(&bytes).ok()? else {
            return None;
        };
        bytes.clear();
        // An object over the limit ends in an error, after the part that counts.
        let _ = object.read_to_end(&mut bytes);
        let commit = CommitRefIter::from_bytes(&bytes, gix_hash::Kind::from_hex_len(id.len())?);
        let text =
            |bytes: &[u8]| String::from_utf8_lossy(bytes).chars().take(MAX_CHARACTERS).collect();
        let author = commit.author().ok()?;
        Some(Commit {
            id,
            subject: text(commit.message().ok()?.split(|byte| *byte == b'\n').next()?),
            author: text(author.name),
            origin: text(&[author.email, author.time.as_bytes()].concat()),
            written: (0, 0),
        })
    }

    /// Whether its file was written at or after `seconds` since the epoch.
    pub(crate) fn is_since(&self, seconds: i64) -> bool {
        self.written.0 >= seconds
    }
}

/// Sorts commits newest first, and keeps only the last form of one that was amended or rebased.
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
                let id = "0".repeat(40);
    let text = format!("commit 9\0tree {id}\nauthor A B <a@b> 1 +0000\ncommitter C <c@d> 2 +0000\ngpgsig x\n \n y\n\n{subject}\n");
                let commit = Commit::parse(id.clone(), &[text.as_bytes(), &noise].concat()[..]).unwrap();
                prop_assert_eq!(commit.author, "A B");
                prop_assert_eq!(commit.subject, subject.chars().take(200).collect::<String>());
                prop_assert_eq!(Commit::parse(id.clone(), &[b"blob ", &noise[..], text.as_bytes()].concat()[..]), None);
            }
        }
}
