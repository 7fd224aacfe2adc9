//! Reads values as leniently as users write them. A key with nothing after it, as when every item below it is commented
//! out, has an empty value. A number or a boolean may be quoted.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, Visitor};
use serde::{Serialize, Serializer};

use crate::duration;

/// The adapter that reads a field leniently. It wraps first the field's seed, and then the deserializer that the seed
/// reads.
pub struct Lenient<T>(pub T);

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Lenient<S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(Lenient(from))
    }
}

macro_rules! unchanged {
    ($($method:ident),+) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
            self.0.$method(visitor)
        }
    )+};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Lenient<D> {
    type Error = D::Error;

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_option(Wanted::List(visitor))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_option(Wanted::Mapping(visitor))
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_option(Wanted::Switch(visitor))
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        let text = Option::<String>::deserialize(self.0)?.unwrap_or("0".into());
        let not_whole = |_| Error::custom(format!("{text:?} is not a whole number"));
        visitor.visit_u32(text.replace('_', "").parse().map_err(not_whole)?)
    }

    unchanged!(
        deserialize_any,
        deserialize_str,
        deserialize_string,
        deserialize_option,
        deserialize_ignored_any
    );

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u64 f32 f64 char bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct struct enum identifier
    }
}

enum Wanted<V> {
    List(V),
    Mapping(V),
    Switch(V),
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Wanted<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value, or nothing")
    }

    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        match self {
            Wanted::List(inner) => inner.visit_seq(SeqDeserializer::new(std::iter::empty::<()>())),
            Wanted::Mapping(inner) => {
                inner.visit_map(MapDeserializer::new(std::iter::empty::<((), ())>()))
            }
            Wanted::Switch(inner) => inner.visit_bool(false),
        }
    }

    fn visit_some<D: Deserializer<'de>>(self, from: D) -> Result<V::Value, D::Error> {
        match self {
            Wanted::List(inner) => from.deserialize_seq(inner),
            Wanted::Mapping(inner) => from.deserialize_map(inner),
            Wanted::Switch(inner) => match String::deserialize(from)?.to_lowercase().as_str() {
                "true" | "yes" | "y" | "on" => inner.visit_bool(true),
                "false" | "no" | "n" | "off" => inner.visit_bool(false),
                other => Err(Error::custom(format!("{other:?} is neither true nor false"))),
            },
        }
    }
}

/// Deserializes a positive whole number, or a blank as `None`.
pub fn positive<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u32>, D::Error> {
    let parse = |text: String| {
        let number = text.replace('_', "").parse().ok().filter(|number| *number > 0);
        number.ok_or_else(|| Error::custom(format!("{text:?} is not a positive whole number")))
    };
    blank_as_absent(from)?.map(parse).transpose()
}

/// Deserializes a length of time such as `30m`, or a blank as `None`.
pub fn length<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    blank_as_absent(from)?
        .map(|text: String| duration::parse(&text).map_err(Error::custom))
        .transpose()
}

/// Serializes a length of time as [`length`] reads it.
pub fn length_as_text<S: Serializer>(length: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
    length.map(duration::format).serialize(to)
}

/// Reads a value from its text, unless that is empty.
pub fn blank_as_absent<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    let text = Option::<String>::deserialize(from)?.filter(|text| !text.is_empty());
    text.map(|text| text.parse().map_err(Error::custom)).transpose()
}
