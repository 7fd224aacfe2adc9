//! Replaces secret values with stars in a stream, such as a server's reply or a command's output. The stream keeps its
//! length.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

/// The shortest base64 that is masked. A shorter piece would match by chance.
const MIN_ENCODED: usize = 6;

/// The byte strings to mask: each secret value, as it is and in its common encodings.
pub struct Patterns {
    all: Vec<Vec<u8>>,
    /// The bytes that could be part of a value.
    alphabet: [bool; 256],
}

impl Patterns {
    pub fn of<'a>(values: impl Iterator<Item = &'a [u8]>) -> Patterns {
        let all: Vec<_> =
            values.flat_map(spellings).filter(|pattern| !pattern.is_empty()).collect();
        let mut alphabet = std::array::from_fn(|byte| {
            (byte as u8).is_ascii_alphanumeric() || b"+/=-_.%".contains(&(byte as u8))
        });
        all.iter().flatten().for_each(|byte| alphabet[usize::from(*byte)] = true);
        Patterns { all, alphabet }
    }

    /// Overwrites each match in `bytes` with stars.
    pub fn mask(&self, bytes: &mut [u8]) {
        let found: Vec<_> = self
            .all
            .iter()
            .flat_map(|pattern| {
                memchr::memmem::find_iter(bytes, pattern).map(|at| at..at + pattern.len())
            })
            .collect();
        found.into_iter().for_each(|range| bytes[range].fill(b'*'));
    }
}

/// The forms of a value: as it is, escaped for JSON and for a URL, and at each of its three
/// alignments in base64.
fn spellings(value: &[u8]) -> Vec<Vec<u8>> {
    let escaped = |marks: &[u8], spell: fn(u8) -> String| -> Vec<u8> {
        value
            .iter()
            .flat_map(
                |byte| if marks.contains(byte) { spell(*byte).into_bytes() } else { vec![*byte] },
            )
            .collect()
    };
    let backslash = |byte: u8| format!("\\{}", char::from(byte));
    let mut all = vec![
        value.to_vec(),
        escaped(b"\"\\", backslash),
        escaped(b"\"\\/", backslash),
        escaped(b"+/=:@ ", |byte| format!("%{byte:02X}")),
    ];
    all.dedup();
    for (before, mixed) in [(0, 0), (1, 2), (2, 3)] {
        let encoded = STANDARD_NO_PAD.encode([&[0; 2][..before], value].concat());
        let own = encoded.as_bytes().get(mixed..(before + value.len()) * 4 / 3);
        all.extend(own.filter(|own| own.len() >= MIN_ENCODED).map(Vec::from));
    }
    all
}

/// Masks a stream that arrives in pieces, where a value may be split between two of them.
pub struct Masker {
    patterns: Arc<Patterns>,
    held: Vec<u8>,
}

impl Masker {
    pub fn new(patterns: Arc<Patterns>) -> Masker {
        Masker { patterns, held: Vec::new() }
    }

    pub fn set_patterns(&mut self, patterns: Arc<Patterns>) {
        self.patterns = patterns;
    }

    /// Takes the next piece, and returns the masked bytes that are ready to pass on.
    ///
    /// The last word is held back, since it may be the start of a value. It is held whether or not it matches one so
    /// far: otherwise a guest could learn a value byte by byte.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut ready = [&self.held, bytes].concat();
        self.patterns.mask(&mut ready);
        let longest = self.patterns.all.iter().map(Vec::len).max().unwrap_or(0);
        let open = ready
            .iter()
            .rev()
            .take(longest)
            .take_while(|byte| self.patterns.alphabet[usize::from(**byte)])
            .count();
        self.held = ready.split_off(ready.len() - open);
        ready
    }

    /// Ends the stream, and returns the bytes that were held back.
    pub fn finish(self) -> Vec<u8> {
        self.held
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_value_is_masked_however_it_is_cut_and_events_are_not_held(value in "sk-[a-z/+]{12,30}", user in "[A-Z]{0,5}", size in 1..20usize) {
            let basic = STANDARD_NO_PAD.encode(format!("{user}:{value}"));
            let text = format!("data: {value}, {basic} {}\n\n", value.replace('/', "\\/"));
            let mut masker = Masker::new(Arc::new(Patterns::of([value.as_bytes()].into_iter())));
            let passed = String::from_utf8(text.as_bytes().chunks(size).flat_map(|piece| masker.feed(piece)).collect()).unwrap();
            prop_assert_eq!(passed.len(), text.len());
            prop_assert!(!passed.contains("sk-") && !passed.contains(&basic[9..17]), "{}", passed);
        }
    }
}
