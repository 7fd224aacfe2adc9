//! The refs and reflogs in git's reftable files, as git's technical document on that format lays
//! them out.

mod write;

use std::collections::BTreeMap;

use flate2::{Decompress, FlushDecompress, Status};

pub use self::write::Table;

const MAX_NAME: usize = 4096;
/// The limit on a stack's names and inflated logs, which take far less room in its files.
const MAX_EXPANDED: usize = 256 << 20;
/// The size of the footer's own part: five positions and a checksum, after a copy of the header.
const FOOTER: usize = 44;

/// What a ref points to.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// An object's id, and for a tag also the id of what that leads to.
    Ids(Vec<Vec<u8>>),
    /// The name of another ref.
    Symbolic(Vec<u8>),
}

impl Value {
    /// The object's id in hex, or `None` for a symbolic ref.
    pub fn id(&self) -> Option<String> {
        if let Value::Ids(ids) = self { ids.first().map(hex::encode) } else { None }
    }
}

/// What a repository's tables say together.
#[derive(Default)]
pub struct Stack {
    refs: BTreeMap<Vec<u8>, Value>,
    /// Log entries as they are stored, keyed by the ref's name, a NUL, and a number that puts the newest first.
    logs: BTreeMap<Vec<u8>, Vec<u8>>,
    id_size: usize,
    /// The number of the newest change.
    last_update: u64,
    expanded: usize,
}

impl Stack {
    /// Lays `table` over the older ones. Returns `None` if it is malformed.
    pub fn add(&mut self, table: &[u8]) -> Option<()> {
        let (header, id_size) = match (table.get(..5)?, table.get(24..28)) {
            (b"REFT\x01", _) => (24, 20),
            (b"REFT\x02", Some(b"s256")) => (28, 32),
            (b"REFT\x02", _) => (28, 20),
            _ => return None,
        };
        let (blocks, footer) = table.split_at(table.len().checked_sub(header + FOOTER)?);
        (self.id_size, self.last_update) =
            (id_size, self.last_update.max(number(table.get(16..24)?) as u64));
        // The first block's length counts the file's header.
        let mut origin = 0;
        let mut start = header;
        while blocks.get(start) == Some(&b'r') {
            let end = origin + number(blocks.get(start + 1..start + 4)?);
            self.add_refs(records(blocks.get(start + 4..end)?)?, id_size)?;
            start = end + blocks[end..].iter().take_while(|byte| **byte == 0).count();
            origin = start;
        }
        origin = number(&footer[header + 24..header + 32]);
        start = origin.max(header);
        while blocks.get(start) == Some(&b'g') {
            let size = number(blocks.get(start + 1..start + 4)?).checked_sub(start + 4 - origin)?;
            let mut inflater = Decompress::new(true);
            let mut block = vec![0; self.expand(size)?];
            let status =
                inflater.decompress(&blocks[start + 4..], &mut block, FlushDecompress::Finish);
            status.ok().filter(|status| *status == Status::StreamEnd)?;
            self.add_logs(records(&block)?, id_size)?;
            start += 4 + inflater.total_in() as usize;
            origin = start;
        }
        Some(())
    }

    /// The number of refs.
    pub fn len(&self) -> usize {
        self.refs.len()
    }

    /// The name of each ref with its id in hex. Symbolic refs are left out.
    pub fn refs(&self) -> impl Iterator<Item = (String, String)> {
        self.refs.iter().filter_map(|(name, value)| {
            Some((String::from_utf8_lossy(name).into_owned(), value.id()?))
        })
    }

    /// Every ref by its name, the symbolic ones included.
    pub fn values(&self) -> &BTreeMap<Vec<u8>, Value> {
        &self.refs
    }

    /// The ids that `name` has had, the newest first.
    pub fn log(&self, name: &str) -> impl Iterator<Item = String> {
        let entries =
            self.logs.iter().filter(move |(key, _)| Stack::name_in(key) == name.as_bytes());
        entries.filter_map(|(_, entry)| entry.get(self.id_size..2 * self.id_size).map(hex::encode))
    }

    pub fn log_entry(&self, key: &[u8]) -> Option<&Vec<u8>> {
        self.logs.get(key)
    }

    /// The ref's name in the key of a log entry.
    pub fn name_in(key: &[u8]) -> &[u8] {
        key.split(|byte| *byte == 0).next().unwrap_or(key)
    }

    /// The ids before and after a log entry, without the all-zero id that stands for no object.
    pub fn ids_in(&self, entry: &[u8]) -> impl Iterator<Item = String> {
        entry
            .chunks(self.id_size.max(1))
            .take(2)
            .filter(|id| id.iter().any(|byte| *byte != 0))
            .map(hex::encode)
    }

    /// The log entries to add, and with `None` those to delete, to turn the logs of `other` into this stack's.
    pub fn log_changes_from<'a>(
        &'a self,
        other: &'a Stack,
    ) -> impl Iterator<Item = (&'a Vec<u8>, Option<&'a Vec<u8>>)> {
        let added = self.logs.iter().filter(|(key, entry)| other.logs.get(*key) != Some(entry));
        let deleted = other.logs.keys().filter(|key| !self.logs.contains_key(*key));
        added.map(|(key, entry)| (key, Some(entry))).chain(deleted.map(|key| (key, None)))
    }

    fn add_refs(&mut self, mut rest: &[u8], id_size: usize) -> Option<()> {
        let mut name = Vec::new();
        while !rest.is_empty() {
            let kind = self.next_key(&mut rest, &mut name)?;
            let _update_index = varint(&mut rest)?;
            match kind {
                0 => self.refs.remove(&name),
                ids @ (1 | 2) => {
                    let ids = rest.split_off(..ids * id_size)?.chunks(id_size).map(Vec::from);
                    self.refs.insert(name.clone(), Value::Ids(ids.collect()))
                }
                3 => self.refs.insert(name.clone(), Value::Symbolic(text(&mut rest)?.into())),
                _ => return None,
            };
        }
        Some(())
    }

    fn add_logs(&mut self, mut rest: &[u8], id_size: usize) -> Option<()> {
        let mut key = Vec::new();
        while !rest.is_empty() {
            if self.next_key(&mut rest, &mut key)? == 0 {
                self.logs.remove(&key);
                continue;
            }
            let entry = rest;
            rest.split_off(..2 * id_size)?;
            // Skips the author's name and address, the time and its zone, and the message.
            text(&mut rest)?;
            text(&mut rest)?;
            varint(&mut rest)?;
            rest.split_off(..2)?;
            text(&mut rest)?;
            self.logs.insert(key.clone(), entry[..entry.len() - rest.len()].into());
        }
        Some(())
    }

    /// Turns the last record's key into the next one's, and returns that record's type.
    fn next_key(&mut self, rest: &mut &[u8], key: &mut Vec<u8>) -> Option<usize> {
        key.truncate(varint(rest)?);
        let length_and_kind = varint(rest)?;
        key.extend(rest.split_off(..length_and_kind >> 3)?);
        self.expand(key.len()).filter(|length| *length <= MAX_NAME).map(|_| length_and_kind & 7)
    }

    fn expand(&mut self, size: usize) -> Option<usize> {
        self.expanded += size;
        (self.expanded <= MAX_EXPANDED).then_some(size)
    }
}

/// A block's body, less the table of restart points at its end.
fn records(body: &[u8]) -> Option<&[u8]> {
    let (rest, count) = body.split_last_chunk::<2>()?;
    rest.get(..rest.len().checked_sub(3 * number(count))?)
}

fn text<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = varint(rest)?;
    rest.split_off(..length)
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

    /// What git 2.47 wrote for a commit and three stashes, and then for dropping the second.
    const OLDER: &str = "\
        524546540100100000000000000000010000000000000009720000a0002348454144000f726566732f686561\
        64732f6d61696e00494f5249475f484541440305cbd5352727b1ba214333d651331bfa383de9450079726566\
        732f68656164732f6d61696e0105cbd5352727b1ba214333d651331bfa383de945052973746173680748e6a9\
        148301918cf1a7d820d484482b72c103be00001c0000330000530003670002b478da63c8f470757461f80f01\
        df584f5f355557dfb84bd1d9f85aa0b1f42f0bdb97aed8c4181399131d925a6f1c3892cbc02056945a9c5a62\
        a5909b5f969997ae5092af0032938b87f307758dfb455de3fe326001048d1349cecfcdcd2c51d0c8cccb2cc9\
        4cccd1b45230e46268702c4a4d2bd6cf484d4c29d6cf4dcccc838528152d612d2c2e492cce8099fc5de54de3\
        859d8a5e975db427b3d42c9f3af3ccd13b973c9ead1469669cd8f371f90d852b2d1eda450799f7a1982c1eee\
        19a0909fa70072a39582816972528aa931d07021ce9f8a964a772aec6af68bf79b78bf59a2b1a2a2ded7009b\
        1d449af7079bcfb1d94194790c0c2c0c8c5e0c4c00524ff67452454654010010000000000000000001000000\
        000000000900000000000000000000000000000000000000000000000000000000000000a000000000000000\
        007f63e96a";
    const NEWER: &str = "\
        5245465401001000000000000000000a000000000000000a720000420051726566732f73746173680048e6a9\
        148301918cf1a7d820d484482b72c103be00001c0001670000bf78da6368902c4a4d2bd62f2e492cce60f80f\
        01df152d95ee54d8d5ec17ef37f17eb344634545bdaf81c7b39522cd8c137b3e2ebfa170a5c543bbe820f33e\
        c644e64487a4d61b078ee4323088877b0628e4e729e42666e6592918982627a5981a2b18720971fc14e2fcc3\
        800560b3862823191858181801faa23f6e5245465401001000000000000000000a000000000000000a000000\
        000000000000000000000000000000000000000000000000000000004200000000000000006394edcf";

    #[test]
    fn a_newer_table_overrides_an_older() {
        let mut stack = Stack::default();
        stack.add(&hex::decode(OLDER).unwrap()).unwrap();
        assert_eq!(stack.log("refs/stash").count(), 3);
        stack.add(&hex::decode(NEWER).unwrap()).unwrap();
        let stashes: Vec<_> = stack.log("refs/stash").map(|id| id[..8].to_owned()).collect();
        assert_eq!(stashes, ["48e6a914", "213922dc"]);
        let refs: Vec<_> = stack.refs().map(|(name, id)| format!("{name} {}", &id[..8])).collect();
        assert_eq!(refs, ["ORIG_HEAD 05cbd535", "refs/heads/main 05cbd535", "refs/stash 48e6a914"]);
    }

    #[test]
    fn a_deletion_removes_an_older_ref() {
        let mut stack = Stack::default();
        stack.add(&hex::decode(OLDER).unwrap()).unwrap();
        stack.add_refs(b"\x00\x78refs/heads/main\x00", 20).unwrap();
        assert!(
            stack.refs().count() == 2 && stack.refs().all(|(name, _)| name != "refs/heads/main")
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_damaged_table_gives_only_whole_ids(edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..6)) {
            let mut table = hex::decode(OLDER).unwrap();
            let mut stack = Stack::default();
            edits.iter().for_each(|(at, byte)| *at.get_mut(&mut table) = *byte);
            stack.add(&table);
            prop_assert!(stack.refs().map(|(_, id)| id).chain(stack.log("refs/stash")).all(|id| id.len() == 40));
        }
    }
}
