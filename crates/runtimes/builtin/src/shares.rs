//! What the file server shares for a plan, and where the guest mounts it.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use brig_base::{Context, Result, ResultExt, files, gitignore};
use brig_config::mount::MountMode;
use brig_config::profile::VolumeKind;
use brig_plan::Plan;
use brig_plan::host_tools::HostTools;
use brig_protocol::{Kept, Mount, MountSource, TOOLS_SHARE};
use brig_review::Review;
use brig_review::history::{Area, History};
use brig_share::{Graft, HistorySpec, Patterns, Selection, ShareSpec};

use crate::kernel::Kernel;
use crate::{booted, dependencies};

/// Holds the empty files and directories that stand where something else is served or mounted.
const PLACEHOLDERS: &str = "placeholders";

/// Returns the plan's shares, and the guest's mounts in mount order. `directory` is the one that holds this
/// runtime's files for the sandbox.
pub fn of(
    context: &Context,
    plan: &Plan,
    kernel: &Kernel,
    directory: &Path,
) -> Result<(Vec<ShareSpec>, Vec<Mount>)> {
    let placeholders = brig_base::paths::real_prefix(directory).join(PLACEHOLDERS);
    files::remove_tree(&placeholders)
        .or_cannot(format_args!("remove {}", placeholders.display()))?;
    let git = plan.git_directory.as_ref();
    let given = plan
        .project
        .iter()
        .chain([&plan.home])
        .chain(git.map(|git| &git.mount))
        .chain(&plan.mounts);
    let project = plan.project.as_ref().filter(|_| !plan.settings.hide.is_empty());
    let common = ShareSpec {
        hidden: context
            .dirs
            .concealed(&given.map(|mount| mount.host.as_path()).collect::<Vec<_>>())?,
        hidden_patterns: project.map(|project| Patterns {
            top: project.host.clone(),
            lines: plan.settings.hide.clone(),
        }),
        frozen_patterns: git
            .map(|git| Patterns { top: git.mount.host.clone(), lines: git.frozen.clone() }),
        ..ShareSpec::default()
    };
    let writable =
        |path: &Path| ShareSpec { path: path.to_owned(), writable: true, ..common.clone() };
    let fixed = |path: &Path| ShareSpec { path: path.to_owned(), is_fixed: true, ..common.clone() };

    let mut shares = Vec::new();
    let mut mounts = Vec::new();
    let mut share = |spec: ShareSpec| {
        let name = shares.len().to_string();
        let is_fixed = spec.is_fixed;
        shares.push(ShareSpec { name: name.clone(), ..spec });
        MountSource::Share { name, is_fixed }
    };
    let mut mount = |source: MountSource, target: String| mounts.push(Mount { source, target });

    mount(share(writable(&plan.home.host)), plan.home.guest.clone());
    for target in plan.host_tools.iter().flat_map(|tools| covered(plan, tools)) {
        mount(MountSource::Root, target);
    }
    let review = brig_runtime::review::planned(context, plan);
    let with_layer = |layer: fn(&Review) -> PathBuf, spec: ShareSpec| match &review {
        // Git's settings and hooks need not be read-only here, since changes to them go to the layer.
        Some(review) if review.is_protected_only => {
            ShareSpec { protected: Some(layer(review)), frozen_patterns: None, ..spec }
        }
        review => ShareSpec { layer: review.as_ref().map(layer), ..spec },
    };
    let history = |area: Area| plan.is_recorded().then(|| area.name().to_owned());
    if let Some(project) = &plan.project {
        let guest_path = Some(project.guest.clone().into());
        let dependencies = dependencies::of_project(context, plan)?;
        let history = history(Area::Project);
        mount(
            share(with_layer(
                Review::project_layer,
                ShareSpec { history, guest_path, dependencies, ..writable(&project.host) },
            )),
            project.guest.clone(),
        );
    }
    if let Some(git) = git {
        let history = history(Area::Git);
        mount(
            share(with_layer(
                Review::git_layer,
                ShareSpec {
                    history,
                    guest_path: Some(git.mount.guest.clone().into()),
                    ..writable(&git.mount.host)
                },
            )),
            git.mount.guest.clone(),
        );
    }
    for volume in &plan.profile.volumes {
        let source = match volume.kind {
            VolumeKind::Hostmount => share(ShareSpec {
                member: Some(volume.path.clone().into()),
                ..writable(&plan.home.host)
            }),
            _ => MountSource::Tmpfs {
                size: volume.size().into(),
                kept: volume.keep.then(|| kept(plan, &volume.path)),
            },
        };
        mount(source, plan.profile.guest_path(&volume.path));
    }
    for extra in &plan.mounts {
        // A single file is shared as a name in its directory, since editors save by renaming a new file over it.
        let (path, member) = match extra.host.parent().zip(extra.host.file_name()) {
            Some((parent, name)) if extra.host.is_file() => (parent, Some(name.into())),
            _ => (&*extra.host, None),
        };
        mount(
            share(ShareSpec {
                writable: extra.mode == MountMode::ReadWrite,
                member,
                ..writable(path)
            }),
            extra.guest.clone(),
        );
    }
    for agent in &plan.agent_mounts.shares {
        mount(share(fixed(&agent.host)), agent.guest.clone());
    }
    mount(share(fixed(&kernel.modules)), format!("/lib/modules/{}", kernel.version));
    if let Some(tools) =
        plan.host_tools.as_ref().filter(|_| booted::tools_of(plan).next().is_some())
    {
        let top = placeholders.join(TOOLS_SHARE);
        let grafts = place_tools(context, plan, tools, &top)
            .or_cannot(format_args!("write {}", top.display()))?;
        let scripts = plan
            .scripts_with_tokens
            .iter()
            .map(|(path, _)| gitignore::escape(&path.to_string_lossy()));
        let hidden_patterns = Some(Patterns {
            top: top.clone(),
            lines: tools.hide.iter().cloned().chain(scripts).collect(),
        });
        shares.push(ShareSpec { name: TOOLS_SHARE.into(), grafts, hidden_patterns, ..fixed(&top) });
    }
    // The home is the first share.
    shares[0].dependencies = dependencies::of_home(context, plan, &mounts)?;
    // Parent directories are mounted first. The sort is stable, so of two mounts at one path the later is on top.
    mounts.sort_by_key(|mount| Path::new(&mount.target).components().count());
    Ok((shares, mounts))
}

/// Where the file server keeps what the guest replaces in the project.
pub fn history(context: &Context, plan: &Plan) -> Result<Option<HistorySpec>> {
    let Some(id) = plan.record.project_id.as_ref().filter(|_| plan.is_recorded()) else {
        return Ok(None);
    };
    let steps = History::steps_directory(&brig_state::project::directory(context, id));
    files::make_private_directory(&steps)?;
    Ok(Some(HistorySpec { steps, sandbox: plan.sandbox.clone(), limit: plan.history_limit() }))
}

/// Describes which files of the tmpfs at `path` in the guest home are kept when the sandbox stops.
fn kept(plan: &Plan, path: &str) -> Kept {
    let inside = |other: &String| Some(other.strip_prefix(path)?.strip_prefix('/')?.to_owned());
    Kept {
        home: format!("{}/{path}", plan.home.guest),
        logins: plan.profile.login_files().filter_map(inside).collect(),
        mounted: plan.profile.volumes.iter().filter_map(|volume| inside(&volume.path)).collect(),
    }
}

/// Makes a tree with a placeholder at each toolchain's path. It is a layer of the guest's root.
fn place_tools(
    context: &Context,
    plan: &Plan,
    tools: &HostTools,
    top: &Path,
) -> io::Result<Vec<Graft>> {
    let place = |host: &Path| {
        let path: PathBuf = host.iter().skip(1).collect();
        top.join(&path).parent().map_or(Ok(()), fs::create_dir_all).map(|()| path)
    };
    let mut grafts = Vec::new();
    for share in &tools.shares {
        let path = place(&share.path)?;
        if share.path.is_dir() {
            fs::create_dir_all(top.join(&path))
        } else {
            fs::write(top.join(&path), "")
        }?;
        let selection = if share.only_programs {
            Selection::Programs { allowed: allowed_with_tokens(context, plan, &share.path) }
        } else {
            Selection::All
        };
        grafts.push(Graft { path, host: share.path.clone(), selection });
    }
    for (store, real) in
        plan.dependencies.stores.iter().filter_map(|store| Some((store, store.shared.as_ref()?)))
    {
        let is_behind_link = tools.links.keys().any(|link| store.path.starts_with(link));
        let path = place(if is_behind_link { real } else { &store.path })?;
        fs::create_dir_all(top.join(&path))?;
        grafts.push(Graft {
            path,
            host: real.clone(),
            selection: Selection::Referred(store.manager, store.path.clone()),
        });
    }
    // Each link's own directory is a real one, so nothing is made through another link.
    tools.links.iter().try_for_each(|(link, target)| {
        std::os::unix::fs::symlink(target, top.join(place(link)?))
    })?;
    Ok(grafts)
}

/// The files in the directory `bin` that `allowTokens` lets the guest have, even if they hold a token.
fn allowed_with_tokens(context: &Context, plan: &Plan, bin: &Path) -> Vec<PathBuf> {
    if plan.profile.allow_tokens.is_empty() {
        return Vec::new();
    }
    let entries = bin.read_dir().into_iter().flatten().flatten();
    entries
        .filter(|entry| plan.profile.allows_tokens_in(context, &entry.path()))
        .map(|entry| entry.file_name().into())
        .collect()
}

/// The directories of the root that hold tools, and that another mount would cover.
fn covered(plan: &Plan, tools: &HostTools) -> BTreeSet<String> {
    let below = |path: &Path, top: &str| {
        Some(Path::new(top).join(path.strip_prefix(top).ok()?.iter().next()?).to_str()?.to_owned())
    };
    let tops = [&*plan.home.guest, "/tmp", "/var/tmp"];
    let top_of = |path: &Path| tops.into_iter().find_map(|top| below(path, top));
    let mut covered =
        BTreeSet::from_iter(tools.shares.iter().filter_map(|share| top_of(&share.path)));
    // Only the store itself is listed, since it lies in a directory such as `.cache` whose other entries are
    // the guest's.
    let stores = plan
        .dependencies
        .shared_stores()
        .filter(|store| top_of(&store.path).is_some_and(|top| !covered.contains(&top)));
    covered.extend(Vec::from_iter(stores.map(|store| store.path.display().to_string())));
    covered
}
