//! The guest's commits. They cross as a bundle, which is only data, and each object in it is checked.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use brig_plan::{Attempt, Context, Failure, Result, tool};

use crate::layer::list_at;
use crate::repository::{MAX_REFS_FILE, is_id};
use crate::{Layer, Review};

const TIMEOUT: Duration = Duration::from_secs(300);
const MAX_BRANCHES: usize = 100;
const MAX_KNOWN: &str = "--count=1000";

/// The host's git, on the host's repository. It runs no hook, fsmonitor or transport.
pub struct Git<'a> {
    program: PathBuf,
    context: &'a Context,
    project: &'a Path,
}

impl<'a> Git<'a> {
    pub fn at(context: &'a Context, project: &'a Path) -> Option<Git<'a>> {
        Some(Git { program: context.which("git")?, context, project })
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command
            .env_clear()
            .env("HOME", &self.context.dirs.home)
            .env("PATH", self.context.safe_path());
        command.envs(self.context.raw("XDG_CONFIG_HOME").map(|path| ("XDG_CONFIG_HOME", path)));
        // An older git ignores the first, and would fetch a missing object by a command of the config.
        command.env("GIT_NO_LAZY_FETCH", "1").env("GIT_ALLOW_PROTOCOL", "");
        command
            .args(["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"])
            .args(arguments)
            .current_dir(self.project);
        command
    }

    pub(crate) fn output(&self, arguments: &[&str], input: &[u8]) -> std::io::Result<Output> {
        tool::output_within(&mut self.command(arguments), input, TIMEOUT)
    }

    fn run(&self, arguments: &[&str], input: &[u8]) -> Result<String> {
        tool::run(&mut self.command(arguments), &format!("git {}", arguments[0]), input, TIMEOUT)
    }
}

impl Review {
    fn repository<'a>(&'a self, context: &'a Context) -> Option<Git<'a>> {
        Git::at(context, &self.project).filter(|_| self.project.join(".git").exists())
    }

    /// The layer that holds the repository, and its place there.
    fn repository_layer(&self) -> Result<(Layer, &'static Path)> {
        Ok(match &self.git_directory {
            Some(directory) => (crate::open(&self.git_layer(), directory)?, Path::new("")),
            None => (self.layer()?, Path::new(".git")),
        })
    }

    /// Work in the guest's repository that no bundle carries.
    pub fn stranded(&self) -> Result<Option<&'static str>> {
        let (layer, top) = self.repository_layer()?;
        for (place, what) in [("modules", "commits in a submodule"), ("lfs", "Git LFS objects")] {
            if layer
                .holds_new_objects(&top.join(place))
                .or_cannot("read the sandbox's repository")?
            {
                return Ok(Some(what));
            }
        }
        Ok(None)
    }

    /// The tips of the guest's branches that no ref of the host's has. It need not be running.
    pub fn new_tips(&self, context: &Context) -> Result<Vec<String>> {
        let (layer, top) = self.repository_layer()?;
        let mut places: Vec<_> = ["HEAD", "packed-refs", "refs/heads", "refs/stash", "reftable"]
            .map(|name| top.join(name))
            .into();
        let (worktrees, mut tips) = (top.join("worktrees"), BTreeSet::new());
        places.extend(
            list_at(&layer.upper, &worktrees)
                .unwrap_or_default()
                .keys()
                .flat_map(|name| ["HEAD", "reftable"].map(|own| worktrees.join(name).join(own))),
        );
        places
            .iter()
            .try_for_each(|path| layer.gather_tips(path, &mut tips))
            .or_cannot("read the sandbox's branches")?;
        let git = self.repository(context);
        // Not merely present: a bundle that was refused may have left its objects.
        let is_held = |tip: &String| {
            git.as_ref().is_some_and(|git| {
                git.run(&["rev-list", "-n1", tip, "--not", "--all", "--reflog"], b"")
                    .is_ok_and(|ahead| ahead.is_empty())
            })
        };
        let known = git
            .as_ref()
            .and_then(|git| git.run(&["for-each-ref", "--format=%(objectname)"], b"").ok())
            .unwrap_or_default();
        Ok(tips
            .into_iter()
            .filter(|tip| !known.contains(tip))
            .take(MAX_BRANCHES)
            .filter(|tip| !is_held(tip))
            .collect())
    }

    /// What the guest runs to print its bundle.
    pub fn bundle_command(&self, context: &Context) -> Result<Vec<OsString>> {
        let git = self.repository(context).ok_or_else(|| {
            Failure::general("the sandbox has made commits, and the project is not a git repository, or git is not installed")
                .action("run `git init` in it; or apply only the files, by naming the path `.`")
        })?;
        let known = git.run(
            &[
                "for-each-ref",
                MAX_KNOWN,
                "--sort=-committerdate",
                "--format=%(objectname)",
                "refs/heads",
                "refs/remotes",
            ],
            b"",
        )?;
        let words =
            "git bundle create -q - --ignore-missing --branches --glob=refs/stash* HEAD --not"
                .split(' ');
        Ok(words.chain(known.lines()).map(Into::into).collect())
    }

    /// Makes a branch under `prefix` for each of the bundle's heads that is one of `tips`.
    pub fn import(
        &self,
        context: &Context,
        mut bundle: File,
        tips: &[String],
        prefix: &str,
    ) -> Result<Vec<String>> {
        let git = self
            .repository(context)
            .ok_or_else(|| Failure::general("the project's repository has gone"))?;
        let mut heads = read_header(&mut bundle).or_cannot("read the sandbox's bundle")?;
        let output = git
            .command(&["index-pack", "--stdin", "--strict", "--fix-thin"])
            .stdin(bundle)
            .output();
        let refused = |failure: Failure| {
            failure.note("the sandbox's commits are not sound, so nothing was applied")
        };
        tool::succeeded("git index-pack", &output.or_cannot("run git")?).map_err(refused)?;
        // HEAD counts only when it is on no branch.
        heads.sort_by_key(|(_, name)| name == "HEAD");
        let (mut branches, mut done) = (Vec::new(), BTreeSet::new());
        for (id, name) in heads.into_iter().filter(|(id, _)| tips.contains(id)).take(MAX_BRANCHES) {
            if !done.insert(id.clone()) && name == "HEAD" {
                continue;
            }
            let short = name
                .strip_prefix("refs/heads/")
                .or(name.strip_prefix("refs/"))
                .unwrap_or("detached");
            let reference = format!("refs/heads/{prefix}/{short}");
            git.run(
                &[
                    "rev-list",
                    "--quiet",
                    "--objects",
                    &format!("{id}^{{commit}}"),
                    "--not",
                    "--all",
                ],
                b"",
            )
            .map_err(refused)?;
            // A branch that has other commits, perhaps the user's, is left as it is.
            let is_free = git.run(&["rev-parse", "--verify", "-q", &reference], b"").is_err();
            let branch = format!("{prefix}/{short}");
            let moved = || {
                git.run(&["merge-base", "--is-ancestor", &reference, &id], b"")
                    .and_then(|_| git.run(&["branch", "-f", &branch, &id], b""))
            };
            branches.push(match !is_free && moved().is_ok() {
                true => branch,
                false => {
                    let fresh = if is_free { branch } else { format!("{branch}-{}", &id[..8]) };
                    git.run(&["branch", &fresh, &id], b"").map(|_| fresh)?
                }
            });
        }
        Ok(branches)
    }
}

/// Its heads, as ids and names. Leaves the file at the start of its pack.
fn read_header(bundle: &mut File) -> std::io::Result<Vec<(String, String)>> {
    bundle.rewind()?;
    let (mut heads, mut size) = (Vec::new(), 0);
    for line in BufReader::new(bundle.take(MAX_REFS_FILE as u64)).split(b'\n') {
        let line = line?;
        size += line.len() as u64 + 1;
        if line.is_empty() {
            return bundle.seek(SeekFrom::Start(size)).map(|_| heads);
        }
        let head = str::from_utf8(&line)
            .ok()
            .and_then(|line| line.split_once(' '))
            .filter(|(id, _)| is_id(id));
        heads.extend(head.map(|(id, name)| (id.to_owned(), name.to_owned())));
    }
    Err(std::io::Error::other("it is not a bundle"))
}
