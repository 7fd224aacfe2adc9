//! Brings what only the guest's repository holds into the host's, under `brig/<session>/`.
//!
//! The objects cross as a pack, which is only data, and the host's git checks each of them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};

use brig_base::{Context, Failure, Result, ResultExt, tool};

use crate::refs::{HEAD, Ref, STASH, guest_refs};
use crate::repository::Repository;
use crate::review::Review;
use brig_base::git::Git;

/// The most refs that one `apply` brings. The rest stay pending.
pub const MAX_IMPORTED: usize = 1000;
const MAX_KNOWN: &str = "--count=1000";
const BRANCHES: &str = "refs/heads/";
const TAGS: &str = "refs/tags/";
/// The script that prints a pack in the guest. Its arguments are the project, the git directory in it
/// (empty for the project's own), and then the commits.
const PACK_SCRIPT: &str = r#"cd "$1" || exit
[ -z "$2" ] || export GIT_DIR="$2" GIT_WORK_TREE=.
shift 2
printf '%s\n' "$@" |
git --no-replace-objects rev-list --objects --ignore-missing --stdin |
git pack-objects -q --stdout --delta-base-offset"#;

/// The refs that only the guest has, in one repository.
pub struct NewRefs {
    /// The git directory of a submodule or a nested repository. Empty for the project's own.
    pub repository: PathBuf,
    /// The refs, with the branch that the guest is on first.
    pub refs: Vec<Ref>,
}

/// A ref that `apply` has made or moved in the host's repository.
pub struct Imported {
    /// The repository that has the ref, as in [`NewRefs::repository`].
    pub repository: PathBuf,
    /// The guest's name for it.
    pub source: String,
    /// The host's name for it, as git's commands take it.
    pub name: String,
    pub is_branch: bool,
}

impl Imported {
    /// Whether it comes from a branch or a detached head, which the user may want to merge into their own branch.
    pub fn is_line_of_work(&self) -> bool {
        self.is_branch && self.source != STASH
    }
}

impl Review {
    /// Runs `action` with the host's git, in the repository that the refs `new` belong to.
    fn with_git<T>(
        &self,
        context: &Context,
        new: &NewRefs,
        action: impl FnOnce(&Git<'_>) -> Result<T>,
    ) -> Result<T> {
        let repository =
            self.repositories()?.into_iter().find(|repository| repository.name == new.repository);
        let git = repository.as_ref().and_then(|repository| repository.git(context)).ok_or_else(|| {
            Failure::general("the sandbox has made commits, and the project is not a git repository, or git is not installed")
                .action("run `git init` in it; or apply only the files, by naming the path `.`")
        });
        action(&git?)
    }

    /// The guest's refs that would be lost with it, for each repository that has any.
    pub fn new_refs(&self, context: &Context) -> Result<Vec<NewRefs>> {
        let mut found = Vec::new();
        for repository in self.repositories()? {
            let refs = self.new_refs_in(context, &repository)?;
            found.extend(
                (!refs.is_empty()).then_some(NewRefs { repository: repository.name, refs }),
            );
        }
        Ok(found)
    }

    fn new_refs_in(&self, context: &Context, repository: &Repository) -> Result<Vec<Ref>> {
        let Repository { layer, top, .. } = repository;
        let mut refs = guest_refs(layer, top).or_cannot("read the sandbox's branches")?;
        if let Some(git) = repository.git(context).filter(|_| !refs.is_empty()) {
            self.drop_known(&git, &mut refs)?;
        }
        let branches: HashSet<_> = refs
            .iter()
            .filter(|own| own.name.starts_with(BRANCHES))
            .map(|own| own.id.clone())
            .collect();
        let mut seen = HashSet::new();
        refs.retain(|Ref { name, id }| {
            (name != HEAD || !branches.contains(id)) && seen.insert((name.clone(), id.clone()))
        });
        let head = layer.read_text(&top.join(HEAD)).unwrap_or_default();
        let current = head.trim().strip_prefix("ref: ").unwrap_or(HEAD);
        refs.sort_by_key(|own| (own.name != current, !is_branch(&own.name)));
        Ok(refs)
    }

    /// Keeps the refs whose objects the host does not hold, and the tags whose names it lacks.
    fn drop_known(&self, git: &Git<'_>, refs: &mut Vec<Ref>) -> Result<()> {
        let listed = git.run(&["for-each-ref", "--format=%(refname) %(objectname)"], b"")?;
        let hosts: HashMap<_, _> = listed.lines().filter_map(|line| line.split_once(' ')).collect();
        let remotes = git.run(&["remote"], b"")?;
        // What the guest fetched from a remote of the host's, the host can fetch too.
        let is_fetched = |name: &str| {
            remotes.lines().any(|remote| name.starts_with(&format!("refs/remotes/{remote}/")))
        };
        refs.retain(|own| {
            let mut names = self.names_for(own).into_iter().chain([own.name.clone()]);
            !is_fetched(&own.name) && !names.any(|name| hosts.get(&*name) == Some(&&*own.id))
        });
        let mut held = reachable(git, refs)?;
        held.extend(hosts.into_values().map(String::from));
        refs.retain(|own| own.name.starts_with(TAGS) || !held.contains(&own.id));
        Ok(())
    }

    /// The full names that a guest's ref may get on the host, the best first. Tags and notes stay
    /// out of git's own namespaces, where `push --tags` and `describe` would use them.
    fn names_for(&self, Ref { name, id }: &Ref) -> Vec<String> {
        let short =
            name.strip_prefix(BRANCHES).or(name.strip_prefix("refs/")).unwrap_or("detached");
        let prefix = self.ref_prefix();
        let brief = &id[..8];
        let tops = [BRANCHES, "refs/"].into_iter().skip(usize::from(!is_branch(name)));
        // There are fallbacks, since a name may be taken, lie below one that is taken, or be one that git refuses.
        let flat = short.replace('/', "-");
        let endings =
            [short.to_owned(), format!("{short}-{brief}"), format!("{flat}-{brief}"), id.clone()];
        tops.flat_map(|top| endings.clone().map(|end| format!("{top}{prefix}/{end}"))).collect()
    }

    /// The prefix of imported refs. No part of a ref's name may end in `.lock` or hold two dots.
    pub(crate) fn ref_prefix(&self) -> String {
        let sandbox = self.top.parent().and_then(Path::file_name).unwrap_or_default();
        format!("brig/{}", sandbox.to_string_lossy().trim_start_matches("brig-").replace('.', "-"))
    }

    /// The command that prints a pack of the objects behind `new`, for a guest that has the project at `project`.
    pub fn pack_command(
        &self,
        context: &Context,
        new: &NewRefs,
        project: &str,
    ) -> Result<Vec<OsString>> {
        let listing = [
            "for-each-ref",
            MAX_KNOWN,
            "--sort=-committerdate",
            "--format=^%(objectname)",
            "refs/heads",
            "refs/remotes",
        ];
        let known = self.with_git(context, new, |git| git.run(&listing, b""))?;
        let script = ["/bin/sh", "-c", PACK_SCRIPT, "sh", project]
            .map(OsString::from)
            .into_iter()
            .chain([new.repository.clone().into()]);
        Ok(script
            .chain(new.refs.iter().map(|own| own.id.as_str()).chain(known.lines()).map(Into::into))
            .collect())
    }

    /// Checks and stores the pack's objects, then gives each ref a name on the host.
    pub fn import(&self, context: &Context, pack: File, new: &NewRefs) -> Result<Vec<Imported>> {
        self.with_git(context, new, |git| self.import_with(git, pack, new))
    }

    fn import_with(
        &self,
        git: &Git<'_>,
        mut pack: File,
        NewRefs { repository, refs }: &NewRefs,
    ) -> Result<Vec<Imported>> {
        pack.rewind().or_cannot("read the sandbox's commits")?;
        let output = git.command(&["index-pack", "--stdin", "--strict"]).stdin(pack).output();
        let is_complete = ["rev-list", "--quiet", "--objects", "--stdin", "--not", "--all"];
        tool::succeeded("git index-pack", &output.or_cannot("run git")?)
            .and_then(|_| {
                git.run(&is_complete, id_lines(refs.iter().map(|own| &*own.id)).as_bytes())
            })
            .map_err(|failure| {
                failure.note("the sandbox's commits are not sound, so nothing was applied")
            })?;
        refs.iter().map(|own| self.add_ref(git, repository, own)).collect()
    }

    /// Creates the host's ref for `own`. A name that already resolves is not used, except to
    /// fast-forward the branch that an earlier import made.
    fn add_ref(&self, git: &Git<'_>, repository: &Path, own: &Ref) -> Result<Imported> {
        for (rank, full) in self.names_for(own).iter().enumerate() {
            let branch = full.strip_prefix(BRANCHES);
            let name = branch.or(full.strip_prefix("refs/")).unwrap_or(full);
            let is_done = match git.succeeds(&["rev-parse", "--verify", "--quiet", name]) {
                false => git.succeeds(&["update-ref", "--no-deref", full, &own.id, ""]),
                true => {
                    rank == 0
                        && branch.is_some()
                        && git.succeeds(&["merge-base", "--is-ancestor", full, &own.id])
                        && git.succeeds(&["branch", "-f", name, &own.id])
                }
            };
            if is_done {
                let source = own.name.clone();
                let name = name.to_owned();
                return Ok(Imported {
                    repository: repository.into(),
                    source,
                    name,
                    is_branch: branch.is_some(),
                });
            }
        }
        let text =
            format!("git made no ref under {}/ for the sandbox's {}", self.ref_prefix(), own.name);
        Err(Failure::general(text)
            .action("check that you can write the repository, and apply again"))
    }

    /// Whether the host's branch has no commit that `branch` lacks.
    pub fn can_fast_forward(&self, context: &Context, branch: &str) -> bool {
        Git::at(context, &self.project)
            .is_some_and(|git| git.succeeds(&["merge-base", "--is-ancestor", HEAD, branch]))
    }
}

fn is_branch(name: &str) -> bool {
    name.starts_with(BRANCHES) || [HEAD, STASH].contains(&name)
}

fn id_lines<'a>(ids: impl Iterator<Item = &'a str>) -> String {
    ids.flat_map(|id| [id, "\n"]).collect()
}

/// The commits among `refs` that a ref or reflog of the host's leads to. To be present is not
/// enough: a pack that was refused may have left its objects.
fn reachable(git: &Git<'_>, refs: &[Ref]) -> Result<BTreeSet<String>> {
    let asked = id_lines(refs.iter().map(|own| &*own.id));
    let kinds =
        git.run(&["cat-file", "--batch-check=%(objectname) %(objecttype)"], asked.as_bytes())?;
    let mut commits: BTreeSet<_> =
        kinds.lines().filter_map(|line| line.strip_suffix(" commit")).collect();
    if !commits.is_empty() {
        let input = id_lines(commits.iter().copied());
        match git.run(&["rev-list", "--stdin", "--not", "--all", "--reflog"], input.as_bytes()) {
            Ok(ahead) => ahead.lines().for_each(|id| _ = commits.remove(id)),
            // `rev-list` fails if one of the commits lacks a parent on the host. None then counts as reachable.
            Err(_) => commits.clear(),
        }
    }
    Ok(commits.into_iter().map(String::from).collect())
}
