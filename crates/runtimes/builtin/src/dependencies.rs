//! What the file server and PID 1 are told of a plan's dependency directories.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use brig_base::digest::Digest;
use brig_base::paths::real_prefix;
use brig_base::{Context, Result, ResultExt, files, json};
use brig_dependencies::rules::Rules;
use brig_dependencies::stores::Manager;
use brig_plan::Plan;
use brig_protocol::dependencies::Dependencies;
use brig_protocol::{Mount, MountSource};
use brig_runtime::dependencies::{DIRECTORY, table_directory};
use brig_share::{DependencySpec, ShareSpec};
use brig_state::record;

/// Begins each file of settings that brig has written for pnpm.
const HEADING: &str =
    "# brig keeps pnpm's store where the host has it. Remove this line to choose another place.\n";

fn made(path: PathBuf) -> Result<PathBuf> {
    files::make_private_directory(&path).map(|()| real_prefix(&path))
}

/// Describes the project's dependency directories and `--guest-dir` paths for the file server. Returns `None`
/// if there is no project, or if the plan uses neither.
pub fn of_project(context: &Context, plan: &Plan) -> Result<Option<DependencySpec>> {
    let settings = plan.dependencies.settings.clone().map(|[project, _]| project);
    let Some(project) = plan
        .project
        .as_ref()
        .filter(|_| settings.is_some() || !plan.settings.guest_dirs.is_empty())
    else {
        return Ok(None);
    };
    let disk_name = |path: &String| {
        // A target's disk may come from the set-up of another checkout, so its names omit the project's path.
        let first_project = plan.record.moved_from.as_ref().unwrap_or(&project.host);
        let place = if plan.target.is_some() { path.into() } else { first_project.join(path) };
        (path.into(), Digest::of(place.as_os_str().as_encoded_bytes()).hex()[..24].to_owned())
    };
    let table = made(table_directory(context, &plan.sandbox, &plan.record))?;
    let shared = plan.record.project_id.as_ref().filter(|_| settings.is_some());
    let verdicts = shared
        .map(|id| made(brig_state::project::directory(context, id).join(DIRECTORY)))
        .transpose()?;
    Ok(Some(DependencySpec {
        settings: settings.unwrap_or_default(),
        guest_dirs: plan.settings.guest_dirs.iter().map(disk_name).collect(),
        verdicts: verdicts.unwrap_or_else(|| table.clone()),
        table,
        is_project: true,
    }))
}

/// Describes the package managers' caches in the guest home for the file server. A cache is left out if another
/// of the `mounts` lies inside it or contains it.
pub fn of_home(context: &Context, plan: &Plan, mounts: &[Mount]) -> Result<Option<DependencySpec>> {
    let Some([_, mut settings]) = plan.dependencies.settings.clone() else { return Ok(None) };
    let inner = mounts
        .iter()
        .filter_map(|mount| Path::new(&mount.target).strip_prefix(&plan.home.guest).ok());
    let inner = Vec::from_iter(inner.filter(|inner| inner.file_name().is_some()));
    for rule in &mut settings.rules {
        rule.directories.retain(|cache| {
            !inner
                .iter()
                .any(|other| other.starts_with(cache) || Path::new(cache).starts_with(other))
        });
    }
    let table = made(record::directory(context, &plan.sandbox).join(DIRECTORY).join("home"))?;
    Ok(Some(DependencySpec {
        settings,
        verdicts: table.clone(),
        table,
        ..DependencySpec::default()
    }))
}

/// Collects what PID 1 must know about the shares' dependency directories. Returns `None` if no share has any.
pub fn for_guest(shares: &[ShareSpec], mounts: &[Mount]) -> Option<Dependencies> {
    let mut names = BTreeSet::new();
    let mut all = None::<Dependencies>;
    for (share, spec) in
        shares.iter().filter_map(|share| Some((share, share.dependencies.as_ref()?)))
    {
        let is_its = |mount: &&Mount| matches!(&mount.source, MountSource::Share { name, .. } if *name == share.name);
        let top = Path::new(&mounts.iter().find(is_its)?.target);
        let all = all.get_or_insert_default();
        names.extend(Rules::new(spec.settings.clone()).last_names().map(String::from));
        all.ignored.extend(spec.settings.ignored.iter().cloned());
        for (path, _) in &spec.guest_dirs {
            names.extend(path.file_name().map(|name| name.display().to_string()));
            let parent = path.parent().filter(|parent| parent.file_name().is_some());
            all.parents.extend(parent.map(|parent| top.join(parent).display().to_string()));
        }
    }
    all.map(|all| Dependencies { names: names.into_iter().collect(), ..all })
}

/// Writes settings to the guest home that keep pnpm's store at the host's path. Left alone, pnpm chooses a
/// store from which it can make hard links to the project, and refuses an install that was made with another
/// store. An environment variable would work too, but npm would warn about it at each command.
pub fn configure_pnpm(plan: &Plan) -> Result<()> {
    let Some(store) = plan.dependencies.stores.iter().find(|store| store.manager == Manager::Pnpm)
    else {
        return Ok(());
    };
    // A session may start to use pnpm at any time, so it always gets the settings. The sandbox of a set-up step
    // gets them only if a step or the project uses pnpm.
    let has_lock_file = || {
        plan.record.project.as_ref().is_some_and(|project| project.join("pnpm-lock.yaml").exists())
    };
    if plan.ends_with_lock
        && !plan.setup().iter().any(|step| step.run.contains("pnpm"))
        && !has_lock_file()
    {
        return Ok(());
    }
    let home = brig_home::GuestHome::open(&plan.home.host)?;
    let path = json::compact(&store.path);
    // pnpm reads `rc` up to version 10, and `config.yaml` from version 11 on.
    for (name, line) in
        [("rc", format!("store-dir={path}\n")), ("config.yaml", format!("storeDir: {path}\n"))]
    {
        let file = format!(".config/pnpm/{name}");
        let text = format!("{HEADING}{line}");
        let is_ours = |old: &[u8]| {
            old.starts_with(HEADING.as_bytes())
                && old.split_inclusive(|byte| *byte == b'\n').count() == 2
        };
        let write = || match home.read(&file)? {
            Some(old) if !is_ours(&old) => Ok(()),
            _ => home.write(&file, text.as_bytes(), 0o644),
        };
        // What the guest has put in the way must not keep it from starting.
        write().or_log("write pnpm's settings");
    }
    Ok(())
}
