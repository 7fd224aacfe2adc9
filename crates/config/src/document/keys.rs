//! Matches a struct's keys in any letter case, and keeps the parser's lines and coercions.

use std::fmt;

use brig_base::text::closest;
use serde::de::{self, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, Visitor};
use serde_saphyr::Spanned;

use super::AT_LINE;
use super::values::Lenient;

/// Completes a struct that derives both traits under `#[serde(remote = "Self")]`.
macro_rules! keys_in_any_case {
    ($($name:ident),+) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
                $name::deserialize($crate::document::keys::AnyCase(from))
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

pub struct AnyCase<D>(pub D);

impl<'de, D: Deserializer<'de>> Deserializer<'de> for AnyCase<D> {
    type Error = D::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: Fields,
        inner: V,
    ) -> Result<V::Value, D::Error> {
        self.0.deserialize_map(Folding { fields, seen: 0, inner })
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// Wraps first the struct's visitor, then the map that it reads.
struct Folding<T> {
    fields: Fields,
    /// A bit for each field.
    seen: u64,
    inner: T,
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Folding<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mapping of keys to values")
    }

    fn visit_map<M: MapAccess<'de>>(self, inner: M) -> Result<V::Value, M::Error> {
        self.inner.visit_map(Folding { fields: self.fields, seen: 0, inner })
    }
}

impl<'de, M: MapAccess<'de>> MapAccess<'de> for Folding<M> {
    type Error = M::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, M::Error> {
        let Some(key) = self.inner.next_key::<Spanned<String>>()? else { return Ok(None) };
        let (line, key) = (key.referenced.line(), key.value);
        let cause = match self.fields.iter().position(|field| field.eq_ignore_ascii_case(&key)) {
            Some(index) if self.seen & 1 << index == 0 => {
                self.seen |= 1 << index;
                return seed.deserialize(self.fields[index].into_deserializer()).map(Some);
            }
            Some(index) => format!("the key {} is given twice", self.fields[index]),
            None => match closest(&key, self.fields.iter().copied()) {
                Some(near) => format!("unknown key {key:?}; did you mean {near:?}?"),
                None => {
                    format!("unknown key {key:?}; the keys here are {}", self.fields.join(", "))
                }
            },
        };
        Err(de::Error::custom(format!("{cause}{AT_LINE}{line}")))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, M::Error> {
        self.inner.next_value_seed(Lenient(seed))
    }
}
