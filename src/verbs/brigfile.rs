//! `brig target ls` and `brig config`.

use brig_base::json::is_default;
use brig_base::{Context, Result};
use brig_config::brigfile::{Brigfile, json_schema};
use brig_plan::origins;
use brig_sandbox::Resolved;
use serde::Serialize;
use serde_json::json;

use crate::envelope::Rows;
use crate::grammar::{Line, flags};
use crate::{console, request, target};

#[derive(Serialize)]
struct Listed<'a> {
    name: &'a str,
    default: bool,
    profile: &'a str,
    source: &'a str,
    #[serde(skip_serializing_if = "is_default")]
    policies: Vec<&'a str>,
}

fn listed(file: &Brigfile) -> Vec<Listed<'_>> {
    let listed = file.targets.iter().map(|(name, target)| Listed {
        name,
        default: file.default_target.as_ref() == Some(name),
        profile: &target.spec.profile,
        source: &file.profiles[&target.spec.profile],
        policies: target.policies.iter().map(|policy| &*policy.name).collect(),
    });
    listed.collect()
}

/// `brig target ls`.
pub fn targets(context: &Context, line: &Line) -> Result<u8> {
    let file = target::brigfile(context, line)?;
    let targets = listed(file);
    let mut rows = vec![["TARGET", "DEFAULT", "PROFILE", "SOURCE"].map(String::from).to_vec()];
    rows.extend(targets.iter().map(|one| {
        [one.name, if one.default { "yes" } else { "-" }, one.profile, one.source]
            .map(String::from)
            .to_vec()
    }));
    let report = json!({"file": file.path, "project": file.project(), "defaultTarget": file.default_target, "targets": targets});
    console::conclude(line, console::table(&rows, "  ", &[]), "TargetList", report)
}

pub fn config(context: &Context, line: &Line) -> Result<u8> {
    if line.has(&flags::SCHEMA) {
        return console::print_document(&json_schema()).map(|()| 0);
    }
    let file = target::brigfile(context, line)?;
    if line.has(&flags::TARGET) || line.has(&flags::SESSION_OF_TARGET) {
        return of_target(context, line, file);
    }
    let mut rows = Rows::default();
    rows.row("FILE", file.path.display());
    rows.row("PROJECT", file.project().display());
    rows.group("NAME", &file.name);
    rows.group(
        "PROFILES",
        file.profiles.iter().map(|(alias, source)| format!("{alias} ({source})")),
    );
    rows.group(
        "POLICIES",
        file.policies.iter().map(|(alias, source)| format!("{alias} ({source})")),
    );
    let targets = listed(file);
    rows.group(
        "TARGETS",
        targets
            .iter()
            .map(|one| format!("{}{}", one.name, if one.default { " (default)" } else { "" })),
    );
    let report = json!({
        "file": file.path,
        "project": file.project(),
        "name": file.name,
        "defaultTarget": file.default_target,
        "profiles": file.profiles,
        "policies": file.policies,
        "targets": targets,
    });
    console::conclude(line, rows.render(), "Config", report)
}

fn of_target(context: &Context, line: &Line, file: &Brigfile) -> Result<u8> {
    let session = target::session(context, line)?;
    let Resolved { plan, .. } = Resolved::new(context, &session, &request::parse(line)?)?;
    let settings = origins::of_plan(context, &session, &plan)?;
    let name = plan.target.map(|target| target.name);
    let report = json!({"file": file.path, "project": file.project(), "target": name, "sandbox": plan.sandbox, "settings": settings});
    console::conclude(line, super::plan::origins_table(&settings), "TargetConfig", report)
}
