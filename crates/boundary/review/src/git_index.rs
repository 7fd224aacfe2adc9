//! Reads git's index, which a guest may have written.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::SystemTime;

use brig_versions::objects::ObjectId;
use brig_versions::version::Stamp;
use gix_index::entry::stat::Time;

/// The size in bytes of the largest index that is read.
pub const MAX_SIZE: usize = 256 << 20;

/// A file that the index lists.
pub struct Entry {
    pub path: PathBuf,
    pub id: ObjectId,
    inner: gix_index::Entry,
}

/// Parses an index. Returns `None` if it is damaged, or belongs to a repository that uses SHA-256.
pub fn parse(bytes: &[u8]) -> Option<Vec<Entry>> {
    let options = gix_index::decode::Options {
        thread_limit: Some(1),
        alloc_limit_bytes: Some(MAX_SIZE),
        ..Default::default()
    };
    let (index, _) = gix_index::State::from_bytes(
        bytes,
        SystemTime::UNIX_EPOCH.into(),
        gix_hash::Kind::Sha1,
        options,
    )
    .ok()?;
    let entry = |inner: &gix_index::Entry| {
        let path = OsStr::from_bytes(inner.path(&index)).into();
        Some(Entry { path, id: inner.id.as_bytes().try_into().ok()?, inner: inner.clone() })
    };
    index.entries().iter().map(entry).collect()
}

/// Whether two indexes stage the same files. Their bytes cannot tell, since a mere `git status` changes those.
pub fn stage_the_same(one: &[u8], other: &[u8]) -> bool {
    let staged = |bytes: &[u8]| {
        let entry = |Entry { path, id, inner }| (path, id, inner.mode, inner.stage_raw());
        parse(bytes).map(|entries| entries.into_iter().map(entry).collect::<Vec<_>>())
    };
    staged(one).is_some_and(|entries| Some(entries) == staged(other))
}

impl Entry {
    /// Whether the entry names a blob of this repository. A submodule's commit is in another, and a
    /// file from `git add --intent-to-add` has no object.
    pub fn is_blob(&self) -> bool {
        !self.inner.mode.is_submodule()
            && !self.inner.flags.contains(gix_index::entry::Flags::INTENT_TO_ADD)
    }

    /// Whether `file` is as it was when git hashed it. One that is as new as the `index` itself may
    /// have been written again within the same tick of the clock.
    pub fn is_clean(&self, file: &Stamp, index: &Stamp) -> bool {
        let stat = &self.inner.stat;
        let time = |time: Time| (i64::from(time.secs), time.nsecs);
        self.inner.stage_raw() == 0
            && (time(stat.mtime), time(stat.ctime)) == (file.modified, file.changed)
            && (stat.ino, u64::from(stat.size)) == (file.inode as u32, file.size)
            && file.changed < index.modified
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_bytes_give_no_more_entries_than_they_claim(version in 2..5u8, count in 0..3u8, rest in any::<Vec<u8>>()) {
            let bytes = [&b"DIRC\0\0\0"[..], &[version, 0, 0, 0, count], &rest, &[0; 20]].concat();
            prop_assert!(super::parse(&bytes).is_none_or(|entries| entries.len() == usize::from(count)));
        }
    }
}
