//! The macro and the shorthands with which the table declares its settings.

use super::property::{Restricts, SettingFlag};
use crate::flag::Flag;

/// Makes a static of each declaration, and the structs that have a field for each setting. The
/// comment on a setting is its description in the schema and in `brig config edit`.
macro_rules! settings {
    ($(#[doc = $summary:literal] $name:ident($field:ident, $key:literal): $type:ty = $setting:expr;)+) => {
        $(#[doc = $summary] pub static $name: Setting<$type> = $setting;)+

        /// Every setting, in the order of the table.
        pub static ALL: &[&dyn AnySetting] = &[$(&Field {
            key: $key,
            summary: $summary,
            declared: &$name,
            in_layer: (|layer| &layer.$field, |layer| &mut layer.$field),
            in_values: (|values| &values.$field, |values| &mut values.$field),
            in_sources: (|sources| &sources.$field, |sources| &mut sources.$field),
        }),+];

        /// What one source of settings says: a file, a sandbox's record, a variable or the flags.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Layer {$(
            #[doc = $summary]
            #[serde(rename = $key, default, skip_serializing_if = "Option::is_none")]
            pub $field: Option<$type>,
        )+}

        /// The value that each setting has.
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct Values {$(#[doc = $summary] pub $field: $type,)+}

        /// The highest layer that had a part in each value.
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct Sources {$(pub $field: Source,)+}
    };
}

pub(super) use settings;

pub const fn with_value(flag: Flag) -> SettingFlag {
    SettingFlag { flag, means: None }
}

pub const fn on(flag: Flag) -> SettingFlag {
    SettingFlag { flag, means: Some("true") }
}

pub const fn off(flag: Flag) -> SettingFlag {
    SettingFlag { flag, means: Some("false") }
}

pub const fn at_most() -> Restricts<u32> {
    Restricts::By {
        is_strict: |_| false,
        tighten: |number, limit| replace_if(*number > *limit, number, limit),
    }
}

pub fn replace_if<T: Copy>(is_looser: bool, value: &mut T, limit: &T) -> bool {
    if is_looser {
        *value = *limit;
    }
    is_looser
}
