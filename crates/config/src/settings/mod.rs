//! The settings of a sandbox. docs/settings.md describes them for users.
//!
//! `table.rs` declares each one once, with the properties of `property.rs`. The flags, variables,
//! keys, schema, help, approvals, restarts and refusals are all read from that table. A source of
//! settings gives a [`Layer`], and [`Layers::merge`] turns the layers into [`Values`].

mod declaration;
mod edit;
mod field;
mod file;
mod keys;
mod kinds;
mod layer;
mod merge;
mod property;
mod table;
#[cfg(test)]
mod tests;

pub use edit::{set, template, unset};
pub use field::{AnySetting, Merged, Overruled};
pub use file::{ConfigFile, ConfigFiles};
pub(crate) use keys::{add_to_schema, overrides, with_settings};
pub(crate) use kinds::megabytes;
pub use merge::Layers;
pub use property::{Capability, Place, Purpose, Section, SessionKind, Source};
pub use table::*;
