//! Where a project's branches have been, and whether the user or a guest put them there.
//!
//! A protected file that is as a branch of the user's has it passes to the host. A guest can commit and
//! move branches too, so a commit is the user's only if it first shows after a time in which no guest has
//! changed the project.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use brig_base::Format;
use brig_base::{Context, Result, files};
use brig_overlay::repository::is_id;
use brig_protect::branches::Tip;
use brig_protect::git_config::Config;
use serde::{Deserialize, Serialize};

use brig_base::git::Git;

const FORMAT: Format = Format { version: 1, advice: "delete that file" };
const FILE: &str = "branches.json";
/// Past this many tips, the oldest ones that no branch points to any more are forgotten.
const MAX_TIPS: usize = 5000;
const MAX_REPOSITORIES: usize = 32;

/// The commits that a project's branches have pointed to, as stored in `branches.json`.
#[derive(Default, Serialize, Deserialize)]
pub struct BranchTips {
    /// When the branches were last looked at, in microseconds since the epoch.
    pub seen: u64,
    /// The tips that have been seen, the oldest first.
    pub tips: Vec<Tip>,
}

impl BranchTips {
    /// Reads the tips from `top`, the project's directory in brig's state. Returns `None` if none were ever noted.
    pub fn load(top: &Path) -> Result<Option<BranchTips>> {
        let path = top.join(FILE);
        FORMAT.read(&path)
    }

    /// Notes where the branches are, and returns all the tips. `is_quiet` says whether no guest has
    /// changed the project since the time that it is given.
    pub fn update(
        context: &Context,
        top: &Path,
        project: &Path,
        is_quiet: impl FnOnce(u64) -> Result<bool>,
    ) -> Result<Vec<Tip>> {
        let last = BranchTips::load(top)?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let current = Vec::from_iter(
            repositories(project).flat_map(|repository| tips_of(context, project, repository)),
        );
        // `is_quiet` is asked after the branches were read, so that its answer covers whatever moved them.
        let is_users = last.as_ref().map_or(Ok(true), |last| is_quiet(last.seen))?;
        let is_first = last.is_none();
        let mut tips = last.unwrap_or_default().tips;
        let key = |tip: &Tip| (tip.repository.clone(), tip.commit.clone());
        let mut known = HashSet::<_>::from_iter(tips.iter().map(key));
        let count = tips.len();
        for (repository, commit) in
            current.iter().filter(|tip| known.insert((*tip).clone())).cloned()
        {
            tips.push(Tip { repository, commit, is_users });
        }
        if is_users && !is_first && tips.len() == count {
            return Ok(tips);
        }
        let current = HashSet::<_>::from_iter(current);
        let mut excess = tips.len().saturating_sub(MAX_TIPS);
        tips.retain(|tip| {
            excess == 0 || current.contains(&key(tip)) || {
                excess -= 1;
                false
            }
        });
        let updated = BranchTips { seen: now.as_micros() as u64, tips };
        FORMAT.write(&top.join(FILE), &updated).map(|()| updated.tips)
    }
}

/// The tops of the project's own worktree, of its submodules, and of the repositories directly in it.
fn repositories(project: &Path) -> impl Iterator<Item = PathBuf> {
    let modules = files::read_text(&project.join(".gitmodules"))
        .and_then(|text| Config::parse(text.as_bytes()));
    let paths = modules.iter().flat_map(Config::entries).filter(|(key, _)| key.name == "path");
    let paths =
        paths.filter_map(|(_, path)| Some(PathBuf::from(str::from_utf8(path.as_ref()?).ok()?)));
    let children =
        project.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name().into());
    let all = std::collections::BTreeSet::from_iter(paths.chain(children).chain([PathBuf::new()]));
    let is_one = move |top: &PathBuf| {
        let whole = project.join(top);
        whole.join(".git").exists()
            && top.to_str().is_some()
            && whole.canonicalize().is_ok_and(|real| real == whole && real.starts_with(project))
    };
    all.into_iter().filter(is_one).take(MAX_REPOSITORIES)
}

fn tips_of(context: &Context, project: &Path, repository: PathBuf) -> Vec<(PathBuf, String)> {
    let top = project.join(&repository);
    // `rev-parse` fails for a `HEAD` with no commit, but has printed the branches by then, so its
    // status is ignored.
    let listed = Git::at(context, &top)
        .and_then(|git| git.output(&["rev-parse", "--branches", "--remotes", "HEAD"], b"").ok());
    let listed = String::from_utf8(listed.map(|output| output.stdout).unwrap_or_default())
        .unwrap_or_default();
    listed
        .lines()
        .filter(|line| is_id(line))
        .map(|commit| (repository.clone(), commit.into()))
        .collect()
}
