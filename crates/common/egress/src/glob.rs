//! Host globs, in the dialect of Go's `path.Match`, which policies were written for.

use std::ops::RangeInclusive;
use std::str::Chars;

#[derive(Clone, Debug, PartialEq)]
pub struct Glob(Vec<Piece>);

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Run,
    One { ranges: Vec<RangeInclusive<char>>, negated: bool },
}

impl Glob {
    pub fn parse(text: &str) -> Result<Glob, &'static str> {
        let (mut pieces, mut rest) = (Vec::new(), text.chars());
        let literal = |c: char| Piece::One { ranges: vec![c..=c], negated: false };
        while let Some(c) = rest.next() {
            pieces.push(match c {
                '*' => Piece::Run,
                '?' => Piece::One { ranges: Vec::new(), negated: true },
                '[' => class(&mut rest).ok_or("its [ opens no class such as [a-z]")?,
                '\\' => literal(rest.next().ok_or("it ends in a backslash")?),
                c => literal(c),
            });
        }
        Ok(Glob(pieces))
    }

    /// Matches a name. It backtracks only to the latest `*`, so no pattern takes exponential time.
    pub fn matches(&self, ascii: &str) -> bool {
        let (text, mut piece, mut at, mut retry) = (ascii.as_bytes(), 0, 0, None);
        while at < text.len() {
            match (self.0.get(piece), retry) {
                (Some(Piece::Run), _) => {
                    piece += 1;
                    retry = Some((piece, at + 1));
                }
                (Some(Piece::One { ranges, negated }), _)
                    if ranges.iter().any(|range| range.contains(&char::from(text[at])))
                        != *negated =>
                {
                    (piece, at) = (piece + 1, at + 1);
                }
                (_, Some(after_run)) => {
                    (piece, at) = after_run;
                    retry = Some((piece, at + 1));
                }
                _ => return false,
            }
        }
        self.0[piece..].iter().all(|piece| *piece == Piece::Run)
    }
}

fn class(rest: &mut Chars<'_>) -> Option<Piece> {
    let skip =
        |rest: &mut Chars<'_>, mark: char| rest.as_str().starts_with(mark) && rest.next().is_some();
    let bound = |rest: &mut Chars<'_>| match rest.next()? {
        '\\' => rest.next(),
        '-' | ']' => None,
        c => Some(c),
    };
    let (negated, mut ranges) = (skip(rest, '^'), Vec::new());
    while ranges.is_empty() || !skip(rest, ']') {
        let low = bound(rest)?;
        ranges.push(low..=if skip(rest, '-') { bound(rest)? } else { low });
    }
    Some(Piece::One { ranges, negated })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn each_form_matches_what_it_should() {
        for (glob, matching, other) in [
            ("*.example.test", "a.b.example.test", "example.test"),
            ("*.example.test", "a.example.test", "a.example.test.evil"),
            ("a?c", "abc", "ac"),
            ("n[0-9a].test", "na.test", "nb.test"),
            ("[^a]", "b", "a"),
            (r"\*[\-]", "*-", "a-"),
        ] {
            let glob = Glob::parse(glob).unwrap();
            assert!(glob.matches(matching) && !glob.matches(other), "{glob:?}");
        }
        for malformed in ["[", "[]", "[^]", "[a", "[a-]", "[-a]", "a\\"] {
            assert!(Glob::parse(malformed).is_err(), "{malformed}");
        }
    }

    fn by_recursion(glob: &str, text: &str) -> bool {
        match glob.split_at_checked(1) {
            None => text.is_empty(),
            Some(("*", rest)) => (0..=text.len()).any(|at| by_recursion(rest, &text[at..])),
            Some((one, rest)) => {
                !text.is_empty()
                    && ["?", &text[..1]].contains(&one)
                    && by_recursion(rest, &text[1..])
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..Default::default() })]

        #[test]
        fn matching_agrees_with_the_definition(glob in "[a.*?]{0,6}", text in "[ab.]{0,6}") {
            prop_assert_eq!(Glob::parse(&glob).unwrap().matches(&text), by_recursion(&glob, &text));
        }
    }
}
