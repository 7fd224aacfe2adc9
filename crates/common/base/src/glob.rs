//! Patterns for names and paths, and finding the files that they match.
//!
//! There are two dialects and one matcher. What users write in the syntax of `.gitignore` goes to
//! [`crate::gitignore`] instead.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::Chars;

/// A compiled pattern, of either dialect.
#[derive(Clone, Debug, PartialEq)]
pub struct Glob(Vec<Piece>);

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    /// Any number of characters.
    Run {
        takes_slash: bool,
    },
    Literal(char),
    Class {
        ranges: Vec<RangeInclusive<char>>,
        negated: bool,
    },
}

/// Whether `text` matches a pattern in the dialect of [`Glob::of_stars`].
pub fn matches(pattern: &str, text: &str) -> bool {
    if pattern.contains('*') { Glob::of_stars(pattern).matches(text) } else { pattern == text }
}

/// The paths below `top` that match a pattern in the dialect of [`Glob::of_stars`], sorted. Names without a `*` are
/// joined on unchecked, so a path that ends in one need not exist.
pub fn expand(top: &Path, pattern: &str) -> Vec<PathBuf> {
    let below = |directory: PathBuf, name: &str| -> Vec<PathBuf> {
        if !name.contains('*') {
            return vec![directory.join(name)];
        }
        let entries = directory.read_dir().into_iter().flatten().flatten();
        entries
            .filter(|entry| matches(name, &entry.file_name().to_string_lossy()))
            .map(|entry| entry.path())
            .collect()
    };
    let mut paths = names(pattern).fold(vec![top.to_owned()], |paths, name| {
        paths.into_iter().flat_map(|path| below(path, name)).collect()
    });
    paths.sort();
    paths
}

/// If the last components of `path` match `pattern`, returns the part before them.
pub fn strip_suffix<'a>(path: &'a Path, pattern: &str) -> Option<&'a Path> {
    names(pattern).rev().try_fold(path, |path, name| {
        matches(name, path.file_name()?.to_str()?).then(|| path.parent())?
    })
}

fn names(pattern: &str) -> impl DoubleEndedIterator<Item = &str> {
    pattern.split('/').filter(|name| !matches!(*name, "" | "."))
}

impl Glob {
    /// A pattern in which only stars are special: `*` stands for any characters but `/`, and `**` for any at all.
    pub fn of_stars(text: &str) -> Glob {
        let mut pieces = Vec::with_capacity(text.len());
        for c in text.chars() {
            match (c, pieces.last_mut()) {
                ('*', Some(Piece::Run { takes_slash })) => *takes_slash = true,
                ('*', _) => pieces.push(Piece::Run { takes_slash: false }),
                _ => pieces.push(Piece::Literal(c)),
            }
        }
        Glob(pieces)
    }

    /// A pattern for host names, in the dialect of Go's `path.Match`, which policies were written for.
    pub fn parse(text: &str) -> Result<Glob, &'static str> {
        let mut pieces = Vec::new();
        let mut rest = text.chars();
        while let Some(c) = rest.next() {
            pieces.push(match c {
                '*' => Piece::Run { takes_slash: true },
                '?' => Piece::Class { ranges: Vec::new(), negated: true },
                '[' => class(&mut rest).ok_or("its [ opens no class such as [a-z]")?,
                '\\' => Piece::Literal(rest.next().ok_or("it ends in a backslash")?),
                c => Piece::Literal(c),
            });
        }
        Ok(Glob(pieces))
    }

    pub fn matches(&self, text: &str) -> bool {
        self.matches_with(text, |_| true)
    }

    /// As [`Glob::matches`], where a star takes only `/` and the characters that are `allowed`.
    ///
    /// It backtracks only to the latest `*` and the latest `**`, so no pattern takes exponential time.
    pub fn matches_with(&self, text: &str, allowed: fn(char) -> bool) -> bool {
        let mut place = (0, text.chars());
        // Where to resume if a star has to match one more character: for the latest `*`, and the latest `**`.
        let mut retries: [Option<(usize, Chars<'_>)>; 2] = [None, None];
        loop {
            let (at, rest) = &mut place;
            let fits = match (self.0.get(*at), rest.clone().next()) {
                (None, None) => return true,
                (Some(Piece::Run { takes_slash }), _) => {
                    retries[0] = None;
                    retries[usize::from(*takes_slash)] = Some((*at + 1, rest.clone()));
                    true
                }
                (Some(Piece::Literal(own)), Some(_)) => rest.next() == Some(*own),
                (Some(Piece::Class { ranges, negated }), Some(c)) => {
                    rest.next();
                    ranges.iter().any(|range| range.contains(&c)) != *negated
                }
                _ => false,
            };
            if fits {
                *at += 1;
                continue;
            }
            let longer = retries.iter_mut().zip([false, true]).find_map(|(retry, takes_slash)| {
                let (after, mut rest) = retry.take()?;
                rest.next().filter(|c| if *c == '/' { takes_slash } else { allowed(*c) })?;
                Some(retry.insert((after, rest)).clone())
            });
            match longer {
                Some(next) => place = next,
                None => return false,
            }
        }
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
    let negated = skip(rest, '^');
    let mut ranges = Vec::new();
    while ranges.is_empty() || !skip(rest, ']') {
        let low = bound(rest)?;
        ranges.push(low..=if skip(rest, '-') { bound(rest)? } else { low });
    }
    Some(Piece::Class { ranges, negated })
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

    #[test]
    fn a_star_stays_within_one_name_and_its_characters() {
        assert!(
            matches("python3*", "python3")
                && matches("*-conda-*", "é-conda-gnu")
                && matches("**", "a/b")
        );
        assert!(!matches("*", "a/b") && !matches("a*b", "abc") && !matches("a", "ab"));
        assert!(
            !Glob::of_stars("https://*/mcp")
                .matches_with("https://me:pw@host/mcp", char::is_alphanumeric)
        );
    }

    fn stars_by_recursion(glob: &str, text: &str) -> bool {
        let rest = glob.trim_start_matches('*');
        let stops: &[char] = if glob.len() - rest.len() > 1 { &[':'] } else { &[':', '/'] };
        match glob.split_at_checked(1) {
            None => text.is_empty(),
            Some(("*", _)) => (0..=text.find(stops).unwrap_or(text.len()))
                .any(|at| stars_by_recursion(rest, &text[at..])),
            Some((one, rest)) => {
                text.strip_prefix(one).is_some_and(|text| stars_by_recursion(rest, text))
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 30000, ..Default::default() })]

        #[test]
        fn stars_agree_with_their_definition(glob in r"(a|/|:|\*|\*\*){0,6}", text in "(a|a|b|/|/|:){0,7}") {
            prop_assert_eq!(Glob::of_stars(&glob).matches_with(&text, |c| c != ':'), stars_by_recursion(&glob, &text));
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
