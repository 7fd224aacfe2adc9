//! A Brigfile's keys. Their comments are the descriptions in its JSON Schema.

use std::time::Duration;

use brig_base::json::{API_VERSION, is_default};
use indexmap::IndexMap;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::document::json_schema::Scalar;
use crate::document::values::{blank_as_absent, length, length_as_text};
use crate::policy::InlinePolicy;
use crate::profile::Profile;
use crate::settings::{self, Layer, Place};

keys_in_any_case!(Spec, ProfileSource, PolicySource, Step, Service);

/// A project's sandboxes.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", rename_all = "camelCase")]
#[schemars(!remote, deny_unknown_fields, title = "Brigfile")]
pub(super) struct Spec {
    #[serde(default)]
    #[schemars(!default, extend("const" = API_VERSION))]
    pub api_version: String,
    /// A label for people.
    #[serde(default, deserialize_with = "blank_as_absent")]
    pub name: Option<String>,
    /// The target of a bare `brig run`.
    #[serde(default, deserialize_with = "blank_as_absent")]
    pub default_target: Option<String>,
    /// The agents, by alias.
    #[serde(default)]
    pub profiles: IndexMap<String, ProfileSource>,
    /// The egress policies, by alias.
    #[serde(default)]
    pub policies: IndexMap<String, PolicySource>,
    /// The sandboxes, by name.
    #[serde(default)]
    #[schemars(!default, extend("minProperties" = 1))]
    pub targets: IndexMap<String, TargetSpec>,
}

/// Exactly one of from, file and inline.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self")]
#[schemars(!remote, deny_unknown_fields)]
pub(super) struct ProfileSource {
    /// A built-in by its full name, as in builtin:claude-code.
    pub from: Option<String>,
    /// A path below the Brigfile.
    pub file: Option<String>,
    pub inline: Option<Profile>,
}

/// Exactly one of file and inline.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self")]
#[schemars(!remote, deny_unknown_fields)]
pub(super) struct PolicySource {
    /// A path below the Brigfile.
    pub file: Option<String>,
    pub inline: Option<InlinePolicy>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", rename_all = "camelCase", default)]
#[schemars(!remote, deny_unknown_fields, extend("required" = ["profile"]), transform = add_settings)]
pub struct TargetSpec {
    /// An alias of profiles.
    #[serde(skip_serializing_if = "is_default")]
    pub profile: String,
    /// Aliases of policies.
    pub policies: Vec<String>,
    /// These take the place of the profile's.
    #[serde(deserialize_with = "settings::overrides")]
    #[schemars(schema_with = "overrides_schema")]
    pub overrides: Layer,
    /// The agent's arguments. Words after -- take their place.
    #[schemars(with = "Vec<Scalar>")]
    pub args: Vec<String>,
    /// Run in the guest, once. Each step's result is cached.
    pub setup: Vec<Step>,
    /// Started in the guest at each boot, in this order.
    pub services: IndexMap<String, Service>,
    /// Variables of the set-up, the services and every command.
    #[schemars(with = "IndexMap<String, Scalar>")]
    pub env: IndexMap<String, String>,
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    pub settings: Layer,
}

impl Serialize for TargetSpec {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        TargetSpec::serialize(self, to)
    }
}

impl<'de> Deserialize<'de> for TargetSpec {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<TargetSpec, D::Error> {
        let (spec, settings) =
            settings::with_settings(from, Place::Target, |keys| TargetSpec::deserialize(keys))?;
        Ok(TargetSpec { settings, ..spec })
    }
}

fn add_settings(schema: &mut Schema) {
    settings::add_to_schema(schema, Place::Target);
}

fn overrides_schema(_: &mut SchemaGenerator) -> Schema {
    let mut schema = schemars::json_schema!({"type": "object", "additionalProperties": false});
    settings::add_to_schema(&mut schema, Place::Overrides);
    schema
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self")]
#[schemars(!remote, deny_unknown_fields)]
pub struct Step {
    /// A script for sh -e.
    pub run: String,
    /// All that it sees of the project: files, directories, or patterns with * and **.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self")]
#[schemars(!remote, deny_unknown_fields)]
pub struct Service {
    /// A script for sh -e.
    pub run: String,
    /// A script that exits 0 once the service can be used.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "blank_as_absent")]
    pub ready: Option<String>,
    /// How long it may take to be ready. By default 2m.
    #[serde(
        default,
        skip_serializing_if = "is_default",
        deserialize_with = "length",
        serialize_with = "length_as_text"
    )]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
}

/// The Brigfile's JSON Schema. It is in draft 7, which most editors know.
pub fn json_schema() -> serde_json::Value {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<Spec>().into()
}
