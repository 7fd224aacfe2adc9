//! Matches a struct's keys in any letter case, and keeps the parser's lines and coercions.

use std::fmt;

use brig_base::text::closest;
use serde::de::{self, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, Visitor};
use serde_saphyr::Spanned;

use super::AT_LINE;
use super::values::Lenient;

/// Implements `Serialize` and `Deserialize` for structs that derive both under `#[serde(remote = "Self")]`, so that
/// their keys are read in any letter case.
macro_rules! keys_in_any_case {
    ($($name:ident),+) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
                $name::deserialize($crate::document::keys::AnyCase(from, ()))
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
                $name::serialize(self, to)
            }
        }
    )+};
}

type Fields = &'static [&'static str];

/// The keys that a mapping may have beyond the fields of its struct.
pub trait MoreKeys {
    fn keys(&self) -> Vec<&'static str>;
    /// Takes the value of `key`, which is next in `map`.
    fn read<'de, M: MapAccess<'de>>(&mut self, key: &str, map: &mut M) -> Result<(), M::Error>;
}

impl MoreKeys for () {
    fn keys(&self) -> Vec<&'static str> {
        Vec::new()
    }

    fn read<'de, M: MapAccess<'de>>(&mut self, _: &str, _: &mut M) -> Result<(), M::Error> {
        Ok(())
    }
}

/// A message that names its line as the parser's own do.
pub fn at_line(cause: &str, line: u64) -> String {
    format!("{cause}{AT_LINE}{line}")
}

/// A deserializer that wraps `D`, and matches a struct's keys in any letter case. `K` takes the [`MoreKeys`].
pub struct AnyCase<D, K>(pub D, pub K);

impl<'de, D: Deserializer<'de>, K: MoreKeys> Deserializer<'de> for AnyCase<D, K> {
    type Error = D::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: Fields,
        inner: V,
    ) -> Result<V::Value, D::Error> {
        self.0.deserialize_map(Folding { fields, more: self.1, seen: Vec::new(), inner })
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// The adapter that matches the keys. It wraps first the struct's visitor, and then the map that the visitor reads.
struct Folding<T, K> {
    fields: Fields,
    more: K,
    seen: Vec<&'static str>,
    inner: T,
}

impl<'de, V: Visitor<'de>, K: MoreKeys> Visitor<'de> for Folding<V, K> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mapping of keys to values")
    }

    fn visit_map<M: MapAccess<'de>>(self, inner: M) -> Result<V::Value, M::Error> {
        self.inner.visit_map(Folding {
            fields: self.fields,
            more: self.more,
            seen: self.seen,
            inner,
        })
    }
}

impl<M, K: MoreKeys> Folding<M, K> {
    /// The proper spelling of a key that has not been seen yet.
    fn recognise(&mut self, typed: &str) -> Result<&'static str, String> {
        let mut known = self.fields.to_vec();
        known.extend(self.more.keys().into_iter().filter(|key| !self.fields.contains(key)));
        match known.iter().find(|key| key.eq_ignore_ascii_case(typed)) {
            Some(key) if self.seen.contains(key) => Err(format!("the key {key} is given twice")),
            Some(key) => {
                self.seen.push(key);
                Ok(key)
            }
            None => Err(match closest(typed, known.iter().copied()) {
                Some(near) => format!("unknown key {typed:?}; did you mean {near:?}?"),
                None => format!("unknown key {typed:?}; the keys here are {}", known.join(", ")),
            }),
        }
    }
}

impl<'de, M: MapAccess<'de>, K: MoreKeys> MapAccess<'de> for Folding<M, K> {
    type Error = M::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, M::Error> {
        while let Some(typed) = self.inner.next_key::<Spanned<String>>()? {
            let key = self
                .recognise(&typed.value)
                .map_err(|cause| de::Error::custom(at_line(&cause, typed.referenced.line())))?;
            if self.fields.contains(&key) {
                return seed.deserialize(key.into_deserializer()).map(Some);
            }
            self.more.read(key, &mut self.inner)?;
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, M::Error> {
        self.inner.next_value_seed(Lenient(seed))
    }
}
