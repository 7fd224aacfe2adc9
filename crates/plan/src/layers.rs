//! The layers of settings that come from files, in their order.

use brig_base::{Context, Notice, Result};
use brig_config::brigfile::Target;
use brig_config::profile::{Catalog, Profile};
use brig_config::settings::{AnySetting, ConfigFiles, Layer, Layers, Merged, Place, Source};
use brig_state::record::{self, Record};

use crate::target::SessionTarget;

/// The files' layers, the lowest first. `users` is the user's own profile of the agent that a target runs.
pub fn of_files(
    config: &ConfigFiles,
    profile: &Profile,
    target: Option<&Target>,
    users: Option<&Profile>,
) -> Vec<(Source, Layer)> {
    let [built_in, own] = target.map_or(profile, |target| &target.profile).layers();
    let mut layers =
        vec![(Source::SystemConfig, config.system.clone()), (Source::BuiltInProfile, built_in)];
    let Some(target) = target else {
        layers.extend([(Source::UserConfig, config.user.clone()), (Source::Profile, own)]);
        return layers;
    };
    let binding = |layer: &Layer| layer.only(|setting| binds(setting, layer));
    // A target's ports go to its new sandbox, which remembers them as it does a flag's.
    let of_target = Layer { publish: None, host_ports: None, ..target.spec.settings.clone() };
    layers.extend([
        (Source::UserConfig, config.user.only(|setting| !binds(setting, &config.user))),
        (Source::Profile, own),
        (Source::Target, of_target),
        (Source::Overrides, target.spec.overrides.clone()),
        // The user's restrictions come last, so that nothing of the target's takes one back.
        (Source::UserConfig, binding(&config.user)),
    ]);
    layers.extend(users.map(|users| (Source::Profile, binding(&users.layers()[1]))));
    layers
}

/// Whether the user's value in `layer` wins over a target's: it is a strict value, or one that no target may set.
fn binds(setting: &dyn AnySetting, layer: &Layer) -> bool {
    setting.binds_targets() && (setting.is_strict(layer) || !setting.is_allowed_in(Place::Target))
}

/// Merges a sandbox's settings from its files and its record alone, for work that has no flags or variables to apply.
pub fn of_record(context: &Context, profile: &Profile, record: &Record) -> Result<Merged> {
    let config = ConfigFiles::load(context)?;
    let target = record
        .target
        .as_ref()
        .map(SessionTarget::stored)
        .transpose()?
        .map(|stored| stored.anchored());
    Layers {
        files: of_files(&config, profile, target.as_ref(), None),
        remembered: record.settings.clone(),
        restrictions: config.restrictions,
        ..Layers::default()
    }
    .merge()
}

/// A notice that names whatever would win over the user's config for this setting, so that a new value is never
/// silently ignored.
pub fn above_config(context: &Context, setting: &dyn AnySetting) -> Result<Option<Notice>> {
    let config = ConfigFiles::load(context)?;
    let alone = Layers {
        files: vec![(Source::UserConfig, config.user.clone())],
        restrictions: config.restrictions,
        ..Layers::default()
    };
    let overruled = alone.merge()?.overruled.into_iter().filter(|each| each.key == setting.key());
    let path = context.dirs.system_config.display();
    let mut notes = Vec::from_iter(
        overruled.map(|each| format!("{path} has the restriction `{}: {}`", each.key, each.limit)),
    );
    // Lists add up, unless a sandbox remembers `none`.
    let differs = |layer: &Layer| {
        setting.written(layer).is_some_and(|value| {
            match setting.is_list() && setting.key() != "hostPorts" {
                true => value == serde_json::json!([]),
                false => Some(value) != setting.written(&config.user),
            }
        })
    };
    for agent in Catalog::load_quietly(context)
        .agents()
        .iter()
        .filter(|agent| differs(&agent.profile.layers()[1]))
    {
        notes.push(format!("your profile {} has another value", agent.profile.name));
    }
    for record in record::readable(context).iter().filter(|record| differs(&record.settings)) {
        notes.push(format!(
            "{} remembers another value; {} changes it",
            record.reference(),
            setting.flags()[0].flag.name
        ));
    }
    let notice = Notice::new(format!("this {} does not count everywhere", setting.key()));
    Ok((!notes.is_empty()).then(|| notes.iter().fold(notice, Notice::note)))
}
