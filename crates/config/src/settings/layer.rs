//! Makes layers from the flags and the variables, and answers questions on all settings at once.

use brig_base::{Context, Failure, Result};

use super::field::{AnySetting, Merged};
use super::property::{Capability, Purpose, Section, Source, Variable};
use super::table::{ALL, Layer, Values};
use crate::flag::Flag;

impl Layer {
    /// The settings of a command line. `values_of` gives the values that a flag was typed with: an
    /// empty one for each use of a switch.
    pub fn of_flags(values_of: &dyn Fn(&Flag) -> Vec<String>) -> Result<Layer> {
        let mut layer = Layer::default();
        for setting in ALL {
            let mut first: Option<(String, _)> = None;
            for each in setting.flags() {
                let mut words = values_of(&each.flag);
                let Some(last) = words.last().cloned() else { continue };
                if !setting.is_list() {
                    words = vec![each.means.map_or(last.clone(), Into::into)];
                }
                setting.read_flag(each.flag.name, &words, &mut layer)?;
                let typed = each
                    .means
                    .map_or(format!("{} {last}", each.flag.name), |_| each.flag.name.into());
                let value = setting.written(&layer);
                let (other, earlier) = first.get_or_insert((typed.clone(), value.clone()));
                if *earlier != value {
                    return Err(Failure::usage(format!(
                        "{other} and {typed} cannot both be given"
                    )));
                }
            }
        }
        match (layer.snapshot, layer.review) {
            (Some(true), Some(false)) => {
                Err(Failure::usage("--snapshot and --no-review cannot both be given"))
            }
            _ => Ok(layer),
        }
    }

    /// Makes a layer for each variable that is set for this agent. A variable is not read if a layer of `above` has its
    /// setting.
    pub fn of_variables(
        context: &Context,
        agent: &str,
        has_additions: bool,
        above: &[&Layer],
    ) -> Result<Vec<(Source, Layer)>> {
        let mut layers = Vec::new();
        for setting in
            ALL.iter().filter(|setting| above.iter().all(|layer| setting.written(layer).is_none()))
        {
            let (name, is_strict, counts) = match setting.variable() {
                Variable::None => continue,
                Variable::Strict(name) => (name, true, true),
                Variable::Lenient(name) => (name, false, true),
                Variable::WhereSupported(name) => (name, true, has_additions),
            };
            let Some(variable) = context.setting(agent, name) else { continue };
            let mut layer = Layer::default();
            match setting.read(&[variable.value], None, &mut layer) {
                Err(cause) if is_strict => {
                    return Err(Failure::general(format!("{}: {cause}", variable.name)));
                }
                _ => layers.extend(counts.then_some((Source::Variable(variable.name), layer))),
            }
        }
        Ok(layers)
    }

    /// A copy of the layer with only the settings that `is_wanted` picks.
    pub fn only(&self, is_wanted: impl Fn(&dyn AnySetting) -> bool) -> Layer {
        let mut part = Layer::default();
        ALL.iter()
            .filter(|setting| is_wanted(**setting))
            .for_each(|setting| setting.copy(self, &mut part));
        part
    }

    /// A copy of the layer with only the values that restrict the guest.
    pub fn strict_part(&self) -> Layer {
        self.only(|setting| setting.is_strict(self))
    }
}

impl Values {
    /// The values for a sandbox that brig makes for `purpose`, derived from these and kept within `restrictions`.
    pub fn for_purpose(&self, purpose: Purpose, restrictions: &Layer) -> Values {
        let mut merged = Merged { values: self.clone(), ..Merged::default() };
        for setting in ALL {
            setting.apply_purpose(&mut merged, purpose);
            setting.restrict(&mut merged, restrictions, &Layer::default(), Some(purpose));
        }
        merged.values
    }

    /// The settings that are not off.
    pub fn in_use(&self) -> impl Iterator<Item = &'static dyn AnySetting> {
        ALL.iter().copied().filter(|setting| !setting.is_off(self))
    }

    /// The lines of all settings in this section of an approval.
    pub fn approval(&self, section: Section) -> Vec<String> {
        ALL.iter().flat_map(|setting| setting.approval(self, section)).collect()
    }

    /// The flag of the first setting that needs this of the runtime.
    pub fn flag_needing(&self, capability: Capability) -> Option<&'static str> {
        ALL.iter()
            .find(|setting| setting.needs(self) == Some(capability))
            .map(|setting| setting.flags()[0].flag.name)
    }
}
