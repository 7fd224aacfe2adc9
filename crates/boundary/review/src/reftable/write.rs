//! Writes one more table for a stack.

use std::collections::BTreeMap;
use std::io::Write;

use flate2::write::ZlibEncoder;
use flate2::{Compression, Crc};

use super::{Stack, Value};

/// A block's length has three bytes. All refs go in one block, and all log entries in another.
const MAX_BLOCK: usize = (1 << 24) - 1;
const USUAL_BLOCK: usize = 4096;

/// The refs and log entries of a new table, by their keys. A key with no value deletes that ref or entry.
#[derive(Default)]
pub struct Table {
    pub refs: BTreeMap<Vec<u8>, Option<Value>>,
    pub logs: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
}

impl Table {
    /// Encodes the table as the next one of `stack`, and returns the file's name and bytes. Returns
    /// `None` if it would be empty, or does not fit.
    pub fn write_over(&self, stack: &Stack) -> Option<(String, Vec<u8>)> {
        let update = stack
            .last_update
            .checked_add(1)
            .filter(|_| !self.refs.is_empty() || !self.logs.is_empty())?;
        let refs = self.refs.iter().flat_map(|(name, value)| {
            let (kind, bytes) = match value {
                None => (0, Vec::new()),
                Some(Value::Ids(ids)) => (ids.len(), ids.concat()),
                Some(Value::Symbolic(target)) => {
                    (3, [varint(target.len()), target.clone()].concat())
                }
            };
            // The ref's update index is counted from the table's first, so it is 0.
            [key(name, kind), varint(0), bytes].concat()
        });
        let logs = self.logs.iter().flat_map(|(name, entry)| {
            [key(name, entry.iter().len()), entry.clone().unwrap_or_default()].concat()
        });
        let refs = Vec::from_iter(refs);
        let logs = Vec::from_iter(logs);

        let (version, hash): (u8, &[u8]) =
            if stack.id_size == 32 { (2, b"s256") } else { (1, b"") };
        let block_size = (refs.len().max(logs.len()) + 64).max(USUAL_BLOCK);
        let header = [
            &b"REFT"[..],
            &[version][..],
            &three_bytes(block_size)?,
            &update.to_be_bytes(),
            &update.to_be_bytes(),
            hash,
        ]
        .concat();
        // The first block's length and offsets count the file's header.
        let mut file = header.clone();
        let mut before = header.len();
        let mut logs_at = 0;
        if !refs.is_empty() {
            let (start, body) = block(b'r', &refs, std::mem::take(&mut before))?;
            file.extend([start, body].concat());
            logs_at = if logs.is_empty() { 0 } else { file.len() };
        }
        if !logs.is_empty() {
            let (start, body) = block(b'g', &logs, before)?;
            let mut deflater = ZlibEncoder::new(start, Compression::default());
            deflater.write_all(&body).ok()?;
            file.extend(deflater.finish().ok()?);
        }
        let positions = [0, 0, 0, logs_at as u64, 0].map(u64::to_be_bytes);
        let footer = [header, positions.concat()].concat();
        let mut sum = Crc::new();
        sum.update(&footer);
        file.extend([footer, sum.sum().to_be_bytes().into()].concat());
        Some((format!("0x{update:012x}-0x{update:012x}-{:08x}.ref", sum.sum()), file))
    }
}

/// Encodes a block with one restart point, and returns its header (type and length) and its body.
/// `before` is the size of the file's header for the first block, and else 0.
fn block(kind: u8, records: &[u8], before: usize) -> Option<(Vec<u8>, Vec<u8>)> {
    let body = [records, &three_bytes(before + 4)?, &1u16.to_be_bytes()].concat();
    Some(([&[kind][..], &three_bytes(before + 4 + body.len())?].concat(), body))
}

/// A record's key, which shares no prefix with the last one's.
fn key(name: &[u8], kind: usize) -> Vec<u8> {
    [varint(0), varint(name.len() << 3 | kind), name.into()].concat()
}

fn three_bytes(number: usize) -> Option<[u8; 3]> {
    let [_, bytes @ ..] = (number as u32).to_be_bytes();
    (number <= MAX_BLOCK).then_some(bytes)
}

fn varint(mut value: usize) -> Vec<u8> {
    let mut bytes = vec![(value & 0x7f) as u8];
    while value >= 0x80 {
        value = (value >> 7) - 1;
        bytes.insert(0, 0x80 | (value & 0x7f) as u8);
    }
    bytes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn a_table_is_read_back(names in prop::collection::btree_set("[a-z/]{1,300}", 0..40), has_log: bool, is_long: bool) {
            let id_size = if is_long { 32 } else { 20 };
            let value = |name: &String| match name.len() % 3 {
                0 => Value::Symbolic(name.clone().into()),
                count => Value::Ids(vec![vec![7; id_size]; count]),
            };
            let refs = BTreeMap::from_iter(names.iter().map(|name| (name.clone().into_bytes(), value(name))));
            let entry = [vec![7; 2 * id_size], vec![0; 6]].concat();
            let logs = BTreeMap::from_iter((has_log || names.is_empty()).then(|| (b"HEAD\0\0\0\0\0\0\0\0\0".to_vec(), entry)));
            let table = Table {
                refs: refs.iter().map(|(name, value)| (name.clone(), Some(value.clone()))).collect(),
                logs: logs.iter().map(|(key, entry)| (key.clone(), Some(entry.clone()))).collect(),
            };
            let mut stack = Stack { id_size, ..Stack::default() };
            stack.add(&table.write_over(&stack).unwrap().1).unwrap();
            prop_assert_eq!((stack.refs, stack.logs, stack.last_update), (refs, logs, 1));
        }
    }
}
