//! Project sessions: the refs `<agent>@.` and `.`, and the defaults that only they have.
//!
//! The guest can write `.git`, so git is never asked where the project is.

use std::path::{Path, PathBuf};

use brig_base::digest::Digest;
use brig_base::paths::real_prefix;
use brig_base::{Context, Failure, Result};
use brig_config::brigfile::worktree;
use brig_config::profile::{Catalog, Kind, Profile};
use brig_config::reference::slug;
use brig_config::settings::Layer;
use brig_state::record::{self, Record};
use brig_state::removed::Removed;

use crate::directory::real_path;
use crate::patterns;
use crate::request::Request;
use crate::session::Session;

/// The end of the ref of an agent's project session, as in `claude@.`.
pub const SUFFIX: &str = "@.";
const MAX_NAME: usize = 32;
const MAX_AT_ONE_PATH: usize = 256;

impl Session {
    /// As [`Session::find`], with the refs that depend on the current directory. `project` is the
    /// directory that the run line names.
    pub fn find_here(
        context: &Context,
        catalog: &Catalog,
        typed: &str,
        named: Option<&str>,
        project: Option<&Path>,
    ) -> Result<Session> {
        let agent =
            typed.strip_suffix(SUFFIX).filter(|agent| !agent.is_empty() && !agent.contains('@'));
        if agent.is_none() && typed != "." {
            return Session::find(context, catalog, typed, named);
        } else if named.is_some() {
            return Err(Failure::usage(format!("{typed} and --name both name a session"))
                .action("drop --name"));
        }
        let Some(agent) = agent else {
            let record = only_session(context)?;
            return Session::of_record(context, catalog, &record);
        };
        let profile = catalog.find(agent)?.profile.name;
        let records = record::readable(context);
        let root = match project {
            Some(named) => crate::directory::named_project(context, named)?,
            None => implied_project(context, &records, agent)?,
        };
        let removed = Removed::records(context);
        let of_agent = || {
            let all = records.iter().chain(&removed);
            all.filter(|record| {
                record.agent == profile && record.target.is_none() && record.project_root.is_some()
            })
        };
        let is_here = |record: &Record| {
            record.project_root.as_ref() == Some(&root) && record.is_of(context, &root)
        };
        let own =
            of_agent().find(|record| is_here(record) && !is_fork(record)).and_then(Record::label);
        // A project that has moved away, or that a fresh clone has replaced, keeps its session's name.
        let is_free = |label: &String| {
            !of_agent().any(|record| record.label().as_ref() == Some(label) && !is_here(record))
        };
        let label =
            own.or_else(|| labels(&root).find(is_free)).ok_or_else(|| too_many_sessions(&root))?;
        let session = Session::find(context, catalog, &format!("{agent}@{label}"), None)?;
        Ok(Session { project: Some(root), ..session })
    }
}

/// The labels that a project session at `root` may have. Each is the directory's name, and enough of a hash of its path
/// to tell two checkouts apart. Those after the first are for later projects at the same path.
fn labels(root: &Path) -> impl Iterator<Item = String> {
    let name: String = slug(&root.file_name().unwrap_or_default().to_string_lossy())
        .chars()
        .take(MAX_NAME)
        .collect();
    successive_keys(root).map(move |key| slug(&format!("{name}-{}", &Digest::of(key).hex()[..6])))
}

/// The bytes to hash for the first project at the path `root`, for the second, and so on.
pub(crate) fn successive_keys(root: &Path) -> impl Iterator<Item = Vec<u8>> {
    (0..MAX_AT_ONE_PATH)
        .map(|earlier| [root.as_os_str().as_encoded_bytes(), &vec![0; earlier]].concat())
}

pub(crate) fn too_many_sessions(root: &Path) -> Failure {
    Failure::general(format!(
        "{MAX_AT_ONE_PATH} earlier projects at {} still have a session",
        root.display()
    ))
    .action("remove those that `brig ls` marks as gone")
}

/// Whether the record is of a further session of its project, beside the one that the agent's or target's name gives.
fn is_fork(record: &Record) -> bool {
    match (&record.target, record.moved_from.as_ref().or(record.project_root.as_ref())) {
        (Some(target), _) => target.session.is_some(),
        (None, Some(root)) if record.project_root.is_some() => {
            record.is_fork || labels(root).all(|label| record.session.as_ref() != Some(&label))
        }
        _ => false,
    }
}

fn holds_home(context: &Context, directory: &Path) -> bool {
    real_prefix(&context.dirs.home).starts_with(directory)
}

/// The deepest of `directories` that holds the current directory. One does not count if a repository lies between the
/// two, since that repository is a project of its own.
fn innermost<'a>(
    context: &Context,
    directories: impl Iterator<Item = &'a PathBuf>,
) -> Option<&'a PathBuf> {
    let is_repository = |top: &&Path| top.join(".git").is_file() || top.join(".git/HEAD").exists();
    let nearest = context.cwd.ancestors().find(is_repository).unwrap_or("/".as_ref());
    directories
        .filter(|top| context.cwd.starts_with(top) && top.starts_with(nearest))
        .filter(|top| !holds_home(context, top) || **top == context.cwd)
        .max_by_key(|top| top.components().count())
}

/// Whether the current directory is in the record's project.
fn is_around(context: &Context, record: &Record) -> bool {
    record
        .project_path()
        .is_some_and(|path| context.cwd.starts_with(path) && record.is_of(context, path))
}

fn implied_project(context: &Context, records: &[Record], agent: &str) -> Result<PathBuf> {
    if !context.cwd.is_absolute() {
        return Err(Failure::general("the current directory has been deleted")
            .action("change to the project's"));
    }
    let around = records.iter().filter(|record| is_around(context, record));
    let known = innermost(context, around.flat_map(|record| &record.project_root));
    let root =
        known.map(PathBuf::as_path).or_else(|| worktree(&context.cwd)).unwrap_or(&context.cwd);
    // The home itself is not refused here, since the first run in it asks the user.
    if holds_home(context, root) && root != context.cwd {
        let failure = Failure::general(format!(
            "{} would be the project, and it holds all of your home",
            root.display()
        ));
        return Err(failure.action(format!("to share only the current directory: brig {agent} .")));
    }
    real_path(context, root, "project")
}

/// The record of the current project's one session. A fork, or a session that is not a project session, counts only if
/// the project has no other.
fn only_session(context: &Context) -> Result<Record> {
    let mut records = record::readable(context);
    records.retain(|record| is_around(context, record));
    let of = |directory: fn(&Record) -> &Option<PathBuf>| {
        let root = innermost(context, records.iter().flat_map(directory))?;
        Some(
            records
                .iter()
                .filter(|record| directory(record).as_ref() == Some(root))
                .collect::<Vec<_>>(),
        )
    };
    let mut found = of(|record| &record.project_root)
        .or_else(|| of(|record| &record.project))
        .unwrap_or_default();
    if !found.iter().all(|record| is_fork(record)) {
        found.retain(|record| !is_fork(record));
    }
    match &found[..] {
        [] => Err(Failure::not_found("this project has no session")
            .action("start one with `brig claude`, or name one that `brig ls` lists")),
        [one] => Ok((*one).clone()),
        several => {
            let refs: Vec<_> =
                several.iter().map(|record| record.reference().to_string()).collect();
            Err(Failure::usage("this project has several sessions")
                .action(format!("name one: {}", refs.join(", "))))
        }
    }
}

/// The record of this agent's session whose project contains the new project at `root`. That session's guest may have
/// made the inner repository in order to escape its restrictions.
pub fn enclosing(context: &Context, agent: &str, root: &Path) -> Option<Record> {
    let depth = |record: &Record| {
        let top =
            record.project_root.as_ref().filter(|top| *top != root && root.starts_with(top))?;
        (record.agent == agent && record.target.is_none() && !is_fork(record))
            .then(|| top.components().count())
    };
    record::readable(context).into_iter().filter(|record| depth(record).is_some()).max_by_key(depth)
}

/// The record that a new session at `root` starts with, which has the restrictions of the [`enclosing`] session.
pub(crate) fn inherited(context: &Context, agent: &str, root: &Path) -> Option<Record> {
    let outer = enclosing(context, agent, root)?;
    let inner = root.strip_prefix(outer.project_root.as_ref()?).ok()?.to_owned();
    let below = |lines: Vec<String>| {
        Some(Vec::from_iter(lines.iter().flat_map(|line| patterns::below(line, &inner))))
            .filter(|lines| !lines.is_empty())
    };
    let strict = outer.settings.strict_part();
    let settings = Layer {
        hide: strict.hide.clone().and_then(below),
        protect: strict.protect.clone().and_then(below),
        ..strict
    };
    Some(Record { agent: agent.into(), settings, ..Record::default() })
}

/// Refuses any project but `root` for the project session there.
pub(crate) fn check_project(
    context: &Context,
    session: &Session,
    record: &Record,
    request: &Request,
    root: &Path,
) -> Result<()> {
    let named = request
        .project
        .as_ref()
        .map(|named| crate::directory::named_project(context, named))
        .transpose()?;
    if let Some(other) = record.project.as_ref().filter(|other| *other != root) {
        return Err(Failure::general(format!(
            "{} has the project {}",
            session.reference(),
            other.display()
        ))
        .action(format!("remove it with `brig rm {}`", session.reference())));
    } else if request.no_project || named.is_some_and(|named| named != root) {
        return Err(Failure::usage(format!(
            "{} is the session of {}, and takes no other project",
            session.reference(),
            root.display()
        ))
        .action(format!("for another, run `brig {}` there", session.profile().name)));
    }
    Ok(())
}

/// Whether the agent is installed here, and the user has not chosen an image in a profile.
pub fn suits_host_image(context: &Context, profile: &Profile) -> bool {
    let is_installed = profile.binary.iter().any(|name| context.on_path(name).next().is_some());
    profile.kind() == Kind::Agent
        && is_installed
        && Catalog::is_built_in_image(&profile.image)
        && Path::new("/lib").is_symlink()
}

#[cfg(test)]
mod tests {
    use brig_config::reference::Ref;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_checkout_has_a_short_ordinary_label_of_its_own(name in "[-aZ._ é@]{1,60}") {
            let [one, other] = ["/a", "/b"].map(|top| labels(&Path::new(top).join(&name)).next().unwrap());
            prop_assert!(one != other && one.len() <= MAX_NAME + 7);
            let typed = format!("a@{one}");
            prop_assert!(Ref::parse(&typed).is_ok());
        }
    }
}
