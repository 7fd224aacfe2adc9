//! `brig info`.

use std::path::{Path, PathBuf};

use brig_base::json::is_default;
use brig_base::{Context, Result};
use brig_config::profile::{Agent, Catalog};
use brig_image::trust::Verify;
use brig_plan::Plan;
use brig_plan::plan::{Image, RuntimeInfo};
use brig_plan::resolve::argv_exposed;
use brig_review::patch::quoted;
use brig_sandbox::Resolved;
use brig_sandbox::credentials::{Credentials, Login, Named};
use brig_sandbox::dependencies;
use brig_sandbox::git_access::GitAccess;
use brig_sandbox::host_config::HostConfig;
use serde::Serialize;

use crate::console;
use crate::envelope::{self, or_none};
use crate::grammar::{Line, flags};
use crate::request;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Info<'a> {
    #[serde(skip_serializing_if = "is_default")]
    session: Option<&'a str>,
    profile: &'a str,
    sandbox: &'a str,
    runtime: RuntimeInfo,
    isolation: &'a str,
    workspace: &'a Path,
    #[serde(skip_serializing_if = "Option::is_none")]
    project: Option<Project<'a>>,
    image: &'a Image,
    verify: &'a Verify,
    network: &'a str,
    credentials: Option<&'a [Named]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deny: Option<Deny<'a>>,
    git: Git<'a>,
    #[serde(skip_serializing_if = "is_default")]
    argv_exposed: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    guest_login: &'a [Login],
    #[serde(skip_serializing_if = "Option::is_none")]
    identity: Option<Identity<'a>>,
    #[serde(skip_serializing_if = "is_default")]
    project_refused: Option<&'a str>,
    #[serde(flatten)]
    settings: serde_json::Map<String, serde_json::Value>,
    #[serde(skip_serializing_if = "is_default")]
    config_left_out: Vec<String>,
    /// The dependency directories of which the guest has its own version.
    #[serde(skip_serializing_if = "is_default")]
    dependencies: Vec<OwnDirectory>,
    #[serde(skip_serializing_if = "Option::is_none")]
    login: Option<&'a brig_config::profile::Login>,
}

#[derive(Serialize)]
struct HostFile {
    path: String,
    reason: &'static str,
}

#[derive(Serialize)]
struct Project<'a> {
    host: &'a Path,
    guest: &'a str,
}

#[derive(Serialize)]
struct Deny<'a> {
    off: bool,
    #[serde(skip_serializing_if = "is_default")]
    forwarded: Vec<&'a String>,
    #[serde(skip_serializing_if = "is_default")]
    withheld: Vec<&'a String>,
}

#[derive(Serialize)]
struct Git<'a> {
    enabled: bool,
    #[serde(skip_serializing_if = "is_default")]
    user: Option<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    hosts: &'a [String],
}

#[derive(Serialize)]
struct Identity<'a> {
    cwd: String,
    #[serde(skip_serializing_if = "is_default")]
    name: Option<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    email: Option<&'a str>,
}

pub fn run(context: &Context, line: &Line) -> Result<u8> {
    let request = request::parse(line)?;
    let session = request::session(context, line)?;
    let resolved = Resolved::new(context, &session, &request)?;
    if line.has(&flags::HOST_FILES) {
        return list_host_files(line, &resolved).map(|()| 0);
    }
    let Resolved { plan, vault, .. } = &resolved;
    let credentials = Credentials::open(context, vault, plan)?;
    let git = GitAccess::resolve(context, plan)?;
    let (forwarded, withheld) = plan
        .profile
        .deny
        .iter()
        .partition(|denied| credentials.variables.iter().any(|(name, _)| name == *denied));
    let info = Info {
        session: plan.session.as_deref(),
        profile: &plan.profile.name,
        sandbox: &plan.sandbox,
        runtime: RuntimeInfo { backend: None, ..plan.runtime.clone() },
        isolation: &plan.isolation,
        workspace: &plan.home.host,
        project: plan
            .project
            .as_ref()
            .map(|mount| Project { host: &mount.host, guest: &mount.guest }),
        image: &plan.image,
        verify: &plan.verify,
        network: &plan.network,
        credentials: Some(&credentials.names[..]).filter(|names| !names.is_empty()),
        deny: (!plan.profile.deny.is_empty()).then_some(Deny {
            off: plan.bindings.allow_denied,
            forwarded,
            withheld,
        }),
        git: Git { enabled: plan.git_config, user: git.user.as_deref(), hosts: &git.hosts },
        argv_exposed: argv_exposed(context, &credentials.entries),
        guest_login: &credentials.logins,
        identity: git.identity.as_ref().map(|who| Identity {
            cwd: context.cwd.display().to_string(),
            name: who.name.as_deref(),
            email: who.email.as_deref(),
        }),
        project_refused: plan.project_refused.as_deref(),
        settings: plan.setting_fields(),
        config_left_out: HostConfig::read(context, plan).left_out,
        dependencies: dependencies::own(context, &plan.record)?
            .into_iter()
            .map(|own| OwnDirectory {
                path: quoted("", &own.path),
                removed: own.is_removed,
                diverged: own.has_diverged,
            })
            .collect(),
        login: plan.login.as_ref(),
    };
    if line.has(&flags::JSON) {
        return console::print_report("Info", info).map(|()| 0);
    }
    let remarks = remarks(plan, &session.agent, &info).join("\n").replace('\n', "\nbrig: ");
    console::print(format!("{}brig: {remarks}", envelope::render(plan, &credentials))).map(|()| 0)
}

#[derive(PartialEq, Serialize)]
struct OwnDirectory {
    path: String,
    removed: bool,
    diverged: bool,
}

fn list_host_files(line: &Line, resolved: &Resolved) -> Result<()> {
    let file = |(path, reason): (PathBuf, _)| HostFile { path: path.display().to_string(), reason };
    let files: Vec<_> = resolved.host_files()?.into_iter().map(file).collect();
    if line.has(&flags::JSON) {
        return console::print_report("HostFiles", files);
    }
    let rows: Vec<_> = files.into_iter().map(|file| vec![file.reason.into(), file.path]).collect();
    console::print(console::table(&rows, "  ", &[]))
}

fn remarks(plan: &Plan, agent: &Agent, info: &Info<'_>) -> Vec<String> {
    let variables = info.credentials.into_iter().flatten().filter(|named| named.source != "file");
    let marked = |named: &Named| {
        format!("{}{}", named.name, if named.source == "secret" { " (secret)" } else { "" })
    };
    let mut lines = vec![
        format!("workspace {} is mounted at {}", plan.home.host.display(), plan.home.guest),
        format!("runtime {}", envelope::runtime(plan)),
        format!("image {}", envelope::image(plan)),
        format!("verification {}", envelope::verification(plan)),
        format!("forwarded: {}", or_none(&variables.map(marked).collect::<Vec<_>>())),
    ];
    lines.extend(info.deny.iter().map(|deny| match deny.off {
        true => format!(
            "BRIG_ALLOW_DENIED lifts the denylist; forwarded from it: {}",
            or_none(&deny.forwarded)
        ),
        false => format!("never forwarded: {}", or_none(&deny.withheld)),
    }));
    if let (Some(file), Some(built_in)) = (&agent.file, Catalog::built_in(info.profile)) {
        lines.push(format!("{} overrides the built-in {}", file.display(), info.profile));
        let dropped = built_in.profile.deny.iter().filter(|name| !plan.profile.deny.contains(name));
        lines.extend(dropped.map(|name| format!("↳ it drops {name} from the denylist")));
    }
    lines.push(match info.git.user {
        Some(user) => format!("guest git: HTTPS as {user}, for {}", or_none(info.git.hosts)),
        None => "guest git: no credential helper (BRIG_GIT_CONFIG=1 writes one)".into(),
    });
    lines.extend(info.guest_login.iter().map(|login| {
        format!(
            "guest login: {} from {}{}",
            login.name,
            login.source,
            if login.expired { " (expired)" } else { "" }
        )
    }));
    lines.push(match &info.identity {
        Some(Identity { name: None, email: None, cwd }) => {
            format!("commit identity: none is configured in {cwd}")
        }
        Some(who) => format!(
            "commit identity: {} <{}>",
            who.name.unwrap_or_default(),
            who.email.unwrap_or_default()
        ),
        None => "commit identity: not forwarded (BRIG_GIT_IDENTITY=0)".into(),
    });
    lines.extend(info.config_left_out.iter().map(|line| format!("not copied from {line}")));
    lines.extend(info.dependencies.iter().map(|OwnDirectory { path, removed, diverged }| {
        format!(
            "the guest has {} {path}{}",
            if *removed { "removed its" } else { "its own" },
            if *diverged { ", and yours has changed since" } else { "" }
        )
    }));
    lines.extend(plan.refused.iter().map(|failure| format!("a run would be refused: {failure}")));
    lines
}
