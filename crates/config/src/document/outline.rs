//! The structure of a document, with the line of each value, so that an error can name its line.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Location, Spanned};

/// The children of a mapping or list, by key or index, and the line of each key. A scalar has none.
#[derive(Default)]
pub struct Outline(Vec<(String, Spanned<Outline>)>, Vec<u64>);

impl Outline {
    /// The place of a path such as `env.2.name`, or of as much of it as exists.
    pub fn nearest(&self, path: &str) -> Option<Location> {
        let (child, rest) = self.first_of(path)?;
        child.value.nearest(rest).or(Some(child.referenced))
    }

    /// The child that `path` begins with, and the rest. A key may have dots, so the longest counts.
    fn first_of<'a>(&self, path: &'a str) -> Option<(&Spanned<Outline>, &'a str)> {
        let dots = path.rmatch_indices('.').map(|(at, _)| (&path[..at], &path[at + 1..]));
        [(path, "")].into_iter().chain(dots).find_map(|(key, rest)| Some((self.child(key)?, rest)))
    }

    /// The longest path that leads to every value on `line`.
    pub fn path_at(&self, line: u64) -> Vec<&str> {
        fn holds(child: &Spanned<Outline>, line: u64) -> bool {
            match &child.value.0[..] {
                [] => child.referenced.line() == line,
                children => children.iter().any(|(_, child)| holds(child, line)),
            }
        }
        match Vec::from_iter(self.0.iter().filter(|(_, child)| holds(child, line)))[..] {
            [(key, child)] => [vec![&**key], child.value.path_at(line)].concat(),
            _ => Vec::new(),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Outline> {
        self.child(key).map(|child| &child.value)
    }

    pub fn children(&self) -> impl Iterator<Item = (&str, &Outline)> {
        self.0.iter().map(|(key, child)| (&**key, &child.value))
    }

    /// The keys of a mapping, each with its line.
    pub fn key_lines(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(key, _)| &**key).zip(self.1.iter().copied())
    }

    pub fn has(&self, key: &str) -> bool {
        self.child(key).is_some()
    }

    fn child(&self, step: &str) -> Option<&Spanned<Outline>> {
        self.0.iter().find(|(key, _)| key.eq_ignore_ascii_case(step)).map(|(_, child)| child)
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Outline, D::Error> {
        from.deserialize_any(Outline::default())
    }
}

macro_rules! scalars {
    ($($method:ident($($kind:ty)?)),+) => {$(
        fn $method<E>(self $(, _: $kind)?) -> Result<Outline, E> {
            Ok(self)
        }
    )+};
}

impl<'de> Visitor<'de> for Outline {
    type Value = Outline;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<S: SeqAccess<'de>>(mut self, mut list: S) -> Result<Outline, S::Error> {
        while let Some(item) = list.next_element()? {
            self.0.push((self.0.len().to_string(), item));
        }
        Ok(self)
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Outline, M::Error> {
        while let Some((key, child)) = map.next_entry::<Spanned<String>, _>()? {
            self.1.push(key.referenced.line());
            self.0.push((key.value, child));
        }
        Ok(self)
    }
}
