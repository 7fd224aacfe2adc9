//! Where each of a plan's settings comes from, for `brig plan --origins` and `brig config --target`.

use brig_base::{Context, Result};
use brig_config::settings::{self, AnySetting, ConfigFiles, Source};
use serde::Serialize;
use serde_json::{Value, json};

use crate::session::Session;
use crate::target::SessionTarget;
use crate::{Plan, layers};

/// One setting of a plan, and the layer that gave it its value.
#[derive(Serialize)]
pub struct Origin {
    pub name: &'static str,
    pub value: Value,
    /// The word of a [`Source`], or `attachment` for a policy.
    pub origin: String,
}

/// Lists the origin of every setting, then of the policies, then of what a target has beyond its settings. Empty lists
/// are left out, unless a restriction gave them.
pub fn of_plan(context: &Context, session: &Session, plan: &Plan) -> Result<Vec<Origin>> {
    let target = session.target.as_ref().map(SessionTarget::anchored);
    let mut files =
        layers::of_files(&ConfigFiles::load(context)?, session.profile(), target.as_ref(), None);
    files.extend(target.iter().map(|target| (Source::Target, target.spec.settings.clone())));
    let origin = |setting: &&dyn AnySetting| {
        let value = setting.value(&plan.settings);
        let in_file =
            files.iter().rev().find_map(|(source, layer)| Some((source, setting.written(layer)?)));
        let source = match (setting.source(&plan.sources), in_file) {
            // A sandbox remembers its image, network and ports whichever layer gave them.
            (Source::Sandbox, Some((source, written))) if written == value => source,
            (source, _) => source,
        };
        Origin { name: setting.key(), value, origin: source.to_string() }
    };
    let mut all = Vec::from_iter(settings::ALL.iter().map(origin));
    for (index, name) in plan.filter.policies.iter().enumerate() {
        let origin = match &target {
            Some(target) if index < target.spec.policies.len() => "target",
            Some(target) if index < target.policies.len() => "profile",
            _ if session.profile().policy.contains(name) => "profile",
            _ => "attachment",
        };
        all.push(Origin { name: "policy", value: json!(name), origin: origin.into() });
    }
    if let Some(target) = &target {
        let of_target = |(name, value)| Origin { name, value, origin: Source::Target.to_string() };
        let spec = &target.spec;
        all.insert(0, of_target(("profile", json!(target.profile.declared_name()))));
        all.extend(
            [
                ("args", json!(spec.args)),
                ("env", json!(spec.env)),
                ("setup", json!(spec.setup)),
                ("services", json!(spec.services)),
            ]
            .map(of_target),
        );
    }
    all.retain(|each| {
        each.origin == Source::Restriction.to_string()
            || each.value != json!([]) && each.value != json!({})
    });
    Ok(all)
}
