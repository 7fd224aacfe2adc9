//! What the fuzz target `layers` checks.

use std::collections::HashMap;

use brig_archive::Kind;

use crate::disk;
use crate::layer::{self, Budget};
use crate::tree::Tree;

/// Stacks the bytes twice as a layer. What goes to `sqfstar` must then be a tree: plain paths, each once, and each in a
/// directory.
pub fn layers(bytes: &[u8]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, with_checksums(bytes)).unwrap();
    let Ok((listing, _)) = layer::scan(file.path(), &Budget::with_room(1 << 20)) else { return };
    let mut tree = Tree::default();
    let mut made = Vec::new();
    if tree.add_layer(listing.clone()).and_then(|()| tree.add_layer(listing)).is_err() {
        return;
    }
    disk::feed(tree.into_paths(), &[file.path().into(), file.path().into()], &mut made).unwrap();
    let mut kinds = HashMap::new();
    let read = brig_archive::read(&made[..], |member, _| {
        assert!(
            member.path.split(|byte| *byte == b'/').all(|part| !matches!(part, b"" | b"." | b".."))
        );
        assert!(kinds.insert(member.path, member.kind).is_none());
        Ok(())
    });
    read.unwrap();
    for (path, kind) in &kinds {
        let parent = path.iter().rposition(|byte| *byte == b'/').map(|at| &path[..at]);
        assert!(parent.is_none_or(|parent| kinds[parent] == Kind::Directory));
        assert!(!matches!(kind, Kind::HardLink(target) if !kinds.contains_key(target)));
    }
}

/// Corrects the tar's header checksums, which a fuzzer would seldom hit.
fn with_checksums(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for block in bytes.chunks_exact_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
        let mut header = tar::Header::from_byte_slice(block).clone();
        header.set_cksum();
        block.copy_from_slice(header.as_bytes());
    }
    bytes
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn a_damaged_layer_makes_a_tree_or_is_refused(damage in proptest::collection::vec((0..3usize, 0..160usize, 0..128u8), 0..4)) {
        let mut bytes = Vec::new();
        let mut writer = brig_archive::Writer::new(&mut bytes);
        for (path, kind) in [("a/b", Kind::File(0)), ("c", Kind::Symlink("a".into())), ("c/d", Kind::HardLink("a/b".into()))] {
            writer.add(&brig_archive::Member::new(path, kind), std::io::empty()).unwrap();
        }
        writer.finish().unwrap();
        damage.into_iter().for_each(|(block, at, byte)| bytes[512 * block + at] = byte);
        layers(&bytes);
    }
}
