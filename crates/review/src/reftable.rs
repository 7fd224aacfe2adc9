//! The refs in one of git's reftable files, as git's technical document on that format lays them out.

use std::collections::BTreeMap;

const MAX_NAME: usize = 4096;

/// Each name's object id, in hex.
pub type Refs = BTreeMap<Vec<u8>, String>;

/// Lays `table` over the older ones in `refs`. Nothing if it is malformed.
pub fn read(table: &[u8], refs: &mut Refs) -> Option<()> {
    let (header, id_size) = match (table.get(..5)?, table.get(24..28)) {
        (b"REFT\x01", _) => (24, 20),
        (b"REFT\x02", Some(b"s256")) => (28, 32),
        (b"REFT\x02", _) => (28, 20),
        _ => return None,
    };
    // The first block's length counts the file's header.
    let (mut origin, mut start) = (0, header);
    while table.get(start) == Some(&b'r') {
        let end = origin + number(table.get(start + 1..start + 4)?);
        let restarts = number(table.get(end.checked_sub(2)?..end)?);
        read_records(table.get(start + 4..end.checked_sub(2 + 3 * restarts)?)?, id_size, refs)?;
        start = end + table[end..].iter().take_while(|byte| **byte == 0).count();
        origin = start;
    }
    Some(())
}

fn read_records(mut rest: &[u8], id_size: usize, refs: &mut Refs) -> Option<()> {
    let mut name = Vec::new();
    while !rest.is_empty() {
        name.truncate(varint(&mut rest)?);
        let length_and_kind = varint(&mut rest)?;
        name.extend(rest.split_off(..length_and_kind >> 3)?);
        let _update_index = varint(&mut rest).filter(|_| name.len() <= MAX_NAME)?;
        match length_and_kind & 7 {
            0 => refs.remove(&name),
            ids @ (1 | 2) => {
                refs.insert(name.clone(), hex::encode(&rest.split_off(..ids * id_size)?[..id_size]))
            }
            3 => {
                let target = varint(&mut rest)?;
                rest.split_off(..target)?;
                refs.remove(&name)
            }
            _ => return None,
        };
    }
    Some(())
}

fn number(bytes: &[u8]) -> usize {
    bytes.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte))
}

fn varint(rest: &mut &[u8]) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let byte = *rest.split_off_first()?;
        value |= usize::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The ref blocks that git 2.47 wrote for three branches, and then for deleting one.
    const OLDER: &str = "\
        52454654010010000000000000000001000000000000000572000097002348454144000f726566732f686561\
        64732f6d61696e0079726566732f68656164732f676f6e6503ca6ae674de85ef7f84f094fb649eef8d4c9712\
        010b216d61696e040ac76aab44c78a86afa2aa1e6603a694c760e3b50b217369646502ca6ae674de85ef7f84\
        f094fb649eef8d4c97120100001c0000330002";
    const NEWER: &str = "\
        524546540100100000000000000000060000000000000006720000330078726566732f68656164732f676f6e\
        650000001c0001";

    #[test]
    fn a_newer_table_overrides_an_older() {
        let mut refs = Refs::new();
        read(&hex::decode(OLDER).unwrap(), &mut refs).unwrap();
        assert!(refs.contains_key(&b"refs/heads/gone"[..]));
        read(&hex::decode(NEWER).unwrap(), &mut refs).unwrap();
        let found: Vec<_> = refs.iter().map(|(name, id)| (&name[..], &id[..8])).collect();
        assert_eq!(
            found,
            [(&b"refs/heads/main"[..], "0ac76aab"), (b"refs/heads/side", "ca6ae674")]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_damaged_table_gives_only_whole_ids(edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..6)) {
            let (mut table, mut refs) = (hex::decode(OLDER).unwrap(), Refs::new());
            edits.iter().for_each(|(at, byte)| *at.get_mut(&mut table) = *byte);
            read(&table, &mut refs);
            prop_assert!(refs.values().all(|id| id.len() == 40));
        }
    }
}
