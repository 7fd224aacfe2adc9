//! JSON Schemas for the values that are read from text.
#![expect(dead_code, reason = "these types only describe others")]

use schemars::JsonSchema;

/// Implements `JsonSchema` for enums that `words!` made.
macro_rules! schema_of_words {
    ($($name:ident),+) => {$(
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"enum": $name::WORDS})
            }
        }
    )+};
}

#[derive(JsonSchema)]
#[serde(untagged)]
pub enum Scalar {
    Text(String),
    Number(f64),
    Switch(bool),
}

#[derive(JsonSchema)]
#[serde(untagged)]
pub enum TextOr<T> {
    Text(String),
    Whole(T),
}
