//! [`AnySetting`], the operations on a setting of any type, which all work from its declaration in the table.

use brig_base::{Failure, Result};
use serde::Serialize;
use serde_json::{Value, json};

use super::property::*;
use super::table::{Layer, Sources, Values};

/// The settings as far as their layers have been merged.
#[derive(Clone, Debug, Default)]
pub struct Merged {
    pub values: Values,
    pub sources: Sources,
    /// The settings that the sandbox's record is to keep.
    pub remembered: Layer,
    pub overruled: Vec<Overruled>,
}

/// A value that asked for more than the administrator allows.
#[derive(Clone, Debug, PartialEq)]
pub struct Overruled {
    pub key: &'static str,
    pub source: Source,
    /// The restriction, as JSON.
    pub limit: Value,
}

/// A setting, whatever the type of its value.
pub trait AnySetting: Sync {
    /// The setting's name in files and in JSON.
    fn key(&self) -> &'static str;
    /// One sentence on what the setting is for.
    fn summary(&self) -> &'static str;
    fn flags(&self) -> &'static [SettingFlag];
    fn variable(&self) -> Variable;
    fn is_allowed_in(&self, place: Place) -> bool;
    fn is_list(&self) -> bool;
    /// Whether the user's own restricting value wins over a Brigfile's target.
    fn binds_targets(&self) -> bool;
    /// The JSON Schema of the setting's value.
    fn schema(&self) -> Value;

    /// Parses `words`, and sets the setting in `layer`. `place` is where in a file they stand, or `None` for the words
    /// of a flag or a variable.
    fn read(&self, words: &[String], place: Option<Place>, layer: &mut Layer)
    -> Result<(), String>;
    /// As [`AnySetting::read`], for the flag of this name.
    fn read_flag(&self, name: &str, words: &[String], layer: &mut Layer) -> Result<()>;
    /// The setting's value in `layer` as JSON, if the layer has one.
    fn written(&self, layer: &Layer) -> Option<Value>;
    /// Gives the setting the same value in `to` as in `from`, or none if `from` has none.
    fn copy(&self, from: &Layer, to: &mut Layer);
    /// Whether `layer` gives the setting a value that restricts the guest.
    fn is_strict(&self, layer: &Layer) -> bool;
    /// Whether the value in `layer` outlives a change of the target's Brigfile.
    fn is_carried(&self, layer: &Layer) -> bool;

    /// The setting's merged value, as JSON.
    fn value(&self, values: &Values) -> Value;
    /// The layer that the setting's merged value came from.
    fn source<'a>(&self, sources: &'a Sources) -> &'a Source;
    /// Whether the merged value is its type's default, which means "off".
    fn is_off(&self, values: &Values) -> bool;
    /// The setting's lines in this section of an approval.
    fn approval(&self, values: &Values, section: Section) -> Vec<String>;
    /// The setting's label and lines in `brig plan`, unless it is off or has no row.
    fn row(&self, values: &Values) -> Option<(&'static str, Vec<String>)>;
    /// The capability that the merged value needs of the runtime, if any.
    fn needs(&self, values: &Values) -> Option<Capability>;
    /// The part of the value that a running sandbox cannot change without a restart. It is `None` if there is no such
    /// part, or if that part is off.
    fn fixed_at_boot(&self, values: &Values) -> Option<Value>;

    /// The first step of a merge: gives the setting its default.
    fn begin(&self, merged: &mut Merged, session: SessionKind);
    /// Puts the value of `layer`, if it has one, on top of what has been merged so far.
    fn apply(&self, merged: &mut Merged, layer: &Layer, source: &Source);
    /// Changes what the sandbox remembers by what the flags say.
    fn amend(&self, remembered: &mut Layer, flags: &Layer) -> Result<()>;
    /// Gives the setting the value that it has in a sandbox of this purpose.
    fn apply_purpose(&self, merged: &mut Merged, purpose: Purpose);
    /// Brings the setting's value within the administrator's restrictions. `flags` are those of this run.
    fn restrict(
        &self,
        merged: &mut Merged,
        restrictions: &Layer,
        flags: &Layer,
        purpose: Option<Purpose>,
    );
    /// The last step of a merge: settles what the sandbox remembers of the setting.
    fn finish(&self, merged: &mut Merged, session: SessionKind);
    /// Makes the sandbox remember the setting's value, whichever layer gave it.
    fn keep(&self, merged: &mut Merged);
}

type Access<Whole, Part> = (fn(&Whole) -> &Part, fn(&mut Whole) -> &mut Part);

/// A setting's declaration, with accessors for its field in `Layer`, `Values` and `Sources`.
pub(super) struct Field<T: 'static> {
    pub key: &'static str,
    pub summary: &'static str,
    pub declared: &'static Setting<T>,
    pub in_layer: Access<Layer, Option<T>>,
    pub in_values: Access<Values, T>,
    pub in_sources: Access<Sources, Source>,
}

impl<T> Field<T> {
    fn of_layer<'a>(&self, layer: &'a Layer) -> Option<&'a T> {
        self.in_layer.0(layer).as_ref()
    }

    fn of_values<'a>(&self, values: &'a Values) -> &'a T {
        self.in_values.0(values)
    }

    fn set(&self, merged: &mut Merged, value: T, source: Source) {
        *self.in_values.1(&mut merged.values) = value;
        *self.in_sources.1(&mut merged.sources) = source;
    }

    fn in_sandbox(&self, purpose: Purpose) -> &InSandbox<T> {
        match purpose {
            Purpose::Setup => &self.declared.in_setup,
            Purpose::Login => &self.declared.in_login,
            Purpose::Batch => &self.declared.in_batch,
            Purpose::Cluster => &self.declared.on_cluster,
        }
    }

    fn lines(&self, text: &Text<T>, values: &Values) -> Vec<String> {
        match text {
            Text::Is(line) => vec![line.to_string()],
            Text::Of(lines) => lines(self.of_values(values)),
        }
    }
}

impl<T: Clone + Default + PartialEq + Serialize + Sync> AnySetting for Field<T> {
    fn key(&self) -> &'static str {
        self.key
    }

    fn summary(&self) -> &'static str {
        self.summary.trim()
    }

    fn flags(&self) -> &'static [SettingFlag] {
        self.declared.flags
    }

    fn variable(&self) -> Variable {
        self.declared.variable
    }

    fn is_allowed_in(&self, place: Place) -> bool {
        match place {
            Place::Restrictions => !matches!(self.declared.restricts, Restricts::No),
            _ => self.declared.places.contains(&place),
        }
    }

    fn is_list(&self) -> bool {
        self.declared.kind.is_list
    }

    fn binds_targets(&self) -> bool {
        self.declared.binds_targets
    }

    fn schema(&self) -> Value {
        let mut schema = (self.declared.kind.schema)();
        schema["description"] = self.summary().into();
        schema
    }

    fn read(
        &self,
        words: &[String],
        place: Option<Place>,
        layer: &mut Layer,
    ) -> Result<(), String> {
        let value = (self.declared.kind.read)(words, place)?;
        if let (Some(Place::Restrictions), Restricts::When(strict)) =
            (place, &self.declared.restricts)
            && value != *strict
        {
            return Err(format!(
                "only `{}: {}` restricts; a default goes outside restrictions",
                self.key,
                json!(strict)
            ));
        }
        // An empty list empties the lower layers only as a flag's `none`, and in a file adds nothing.
        let adds_nothing = words.is_empty() && place != Some(Place::Restrictions);
        *self.in_layer.1(layer) = Some(value).filter(|_| !adds_nothing);
        Ok(())
    }

    fn read_flag(&self, name: &str, words: &[String], layer: &mut Layer) -> Result<()> {
        self.read(words, None, layer).map_err(|cause| (self.declared.kind.bad_flag)(name, cause))
    }

    fn written(&self, layer: &Layer) -> Option<Value> {
        self.of_layer(layer).map(|value| json!(value))
    }

    fn copy(&self, from: &Layer, to: &mut Layer) {
        *self.in_layer.1(to) = self.of_layer(from).cloned();
    }

    fn is_strict(&self, layer: &Layer) -> bool {
        self.of_layer(layer).is_some_and(|value| match &self.declared.restricts {
            Restricts::No => false,
            Restricts::When(strict) => value == strict,
            Restricts::By { is_strict, .. } => is_strict(value),
        })
    }

    fn is_carried(&self, layer: &Layer) -> bool {
        match self.declared.carried {
            Carried::Never => false,
            Carried::IfStrict => self.is_strict(layer),
            Carried::If(is_carried) => self.of_layer(layer).is_some_and(is_carried),
        }
    }

    fn value(&self, values: &Values) -> Value {
        json!(self.of_values(values))
    }

    fn source<'a>(&self, sources: &'a Sources) -> &'a Source {
        self.in_sources.0(sources)
    }

    fn is_off(&self, values: &Values) -> bool {
        *self.of_values(values) == T::default()
    }

    fn approval(&self, values: &Values, wanted: Section) -> Vec<String> {
        match &self.declared.approval {
            Approval::Says(section, text) if *section == wanted && !self.is_off(values) => {
                self.lines(text, values)
            }
            _ => Vec::new(),
        }
    }

    fn row(&self, values: &Values) -> Option<(&'static str, Vec<String>)> {
        let (label, text) = self.declared.row.as_ref().filter(|_| !self.is_off(values))?;
        Some((label, self.lines(text, values)))
    }

    fn needs(&self, values: &Values) -> Option<Capability> {
        match self.declared.needs {
            Needs::Nothing => None,
            Needs::UnlessOff(capability) => (!self.is_off(values)).then_some(capability),
            Needs::If(capability, is_needed) => {
                is_needed(self.of_values(values)).then_some(capability)
            }
        }
    }

    fn fixed_at_boot(&self, values: &Values) -> Option<Value> {
        match self.declared.change {
            Change::AtOnce | Change::AtNextBoot => None,
            Change::Restarts => (!self.is_off(values)).then(|| self.value(values)),
            Change::RestartsWith(holds) => holds(self.of_values(values)).then_some(true.into()),
        }
    }

    fn begin(&self, merged: &mut Merged, session: SessionKind) {
        let has_defaults = session.is_project && session.has_additions;
        let value = match &self.declared.default {
            Initial::InProjectSession(value) if has_defaults => value.clone(),
            Initial::InNewProjectSession(value) if has_defaults && session.is_new => value.clone(),
            _ => T::default(),
        };
        self.set(merged, value, Source::Default);
    }

    fn apply(&self, merged: &mut Merged, layer: &Layer, source: &Source) {
        if let Some(upper) = self.of_layer(layer) {
            let stacked = (self.declared.kind.stack)(self.of_values(&merged.values), upper);
            self.set(merged, stacked, source.clone());
        }
    }

    fn amend(&self, remembered: &mut Layer, flags: &Layer) -> Result<()> {
        if let Some(typed) = self.of_layer(flags) {
            let amended = (self.declared.kind.amend)(self.of_layer(remembered), typed);
            *self.in_layer.1(remembered) = amended.map_err(Failure::usage)?;
        }
        Ok(())
    }

    fn apply_purpose(&self, merged: &mut Merged, purpose: Purpose) {
        let value = match self.in_sandbox(purpose) {
            InSandbox::Same => return,
            InSandbox::Unused => T::default(),
            InSandbox::Is(value) => value.clone(),
            InSandbox::Adjusted(adjust) => adjust(self.of_values(&merged.values)),
        };
        self.set(merged, value, Source::Purpose);
        self.keep(merged);
    }

    fn restrict(
        &self,
        merged: &mut Merged,
        restrictions: &Layer,
        flags: &Layer,
        purpose: Option<Purpose>,
    ) {
        let is_unused =
            purpose.is_some_and(|purpose| matches!(self.in_sandbox(purpose), InSandbox::Unused));
        let Some(limit) = self.of_layer(restrictions).filter(|_| !is_unused) else { return };
        let mut value = self.of_values(&merged.values).clone();
        let tighten = |value: &mut T| match &self.declared.restricts {
            Restricts::No => false,
            Restricts::When(_) => std::mem::replace(value, limit.clone()) != *limit,
            Restricts::By { tighten, .. } => tighten(value, limit),
        };
        let is_overruled = tighten(&mut value);
        let source = match self.source(&merged.sources) {
            // A flag that adds to a list is not to blame for what the list had before.
            Source::Flag
                if !self.of_layer(flags).is_some_and(|typed| tighten(&mut typed.clone())) =>
            {
                Source::Sandbox
            }
            source => source.clone(),
        };
        // A default is replaced even if the restriction agrees with it, since a default could still be decided
        // otherwise later, as git's settings decide `sign`.
        if value != *self.of_values(&merged.values) || source == Source::Default {
            self.set(merged, value, Source::Restriction);
        }
        merged.overruled.extend(is_overruled.then(|| Overruled {
            key: self.key,
            source,
            limit: json!(limit),
        }));
    }

    fn finish(&self, merged: &mut Merged, session: SessionKind) {
        match self.declared.remembered {
            Remembered::Always => self.keep(merged),
            Remembered::Flag => {}
            Remembered::FlagInProjectSession if session.is_project => {}
            Remembered::FlagInProjectSession | Remembered::Never => {
                *self.in_layer.1(&mut merged.remembered) = None
            }
        }
    }

    fn keep(&self, merged: &mut Merged) {
        *self.in_layer.1(&mut merged.remembered) = Some(self.of_values(&merged.values).clone());
    }
}
