//! The lists of `--hide`, `--protect` and `--live-dir`: lines of a `.gitignore`, which may be typed as paths.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Component, Path};

use brig_base::gitignore::{escape, matcher};
use brig_base::paths::{normal, real_prefix};
use brig_base::{Context, Failure, Result};

/// Turns the values that were typed for `flag` into lines of a `.gitignore`.
pub(crate) fn of_flag(
    context: &Context,
    flag: &str,
    project: Option<&Path>,
    typed: &[String],
) -> Result<Vec<String>> {
    let lines: Result<Vec<_>, _> =
        typed.iter().map(|text| lines_of(context, project, text)).collect();
    lines.map(|lines| lines.concat()).map_err(|cause| Failure::usage(format!("{flag}: {cause}")))
}

/// Rewrites each absolute path among `lines` as a pattern from the project's top, since a profile or a record may have
/// one. Fails if a line is not a valid pattern.
pub(crate) fn anchor(flag: &str, project: Option<&Path>, lines: &mut [String]) -> Result<()> {
    for line in lines.iter_mut() {
        if let Some(anchored) = project.and_then(|project| in_project(project, line.as_ref())) {
            *line = anchored;
        }
    }
    matcher(lines).map(drop).map_err(|cause| Failure::usage(format!("{flag}: {cause}")))
}

/// Rewrites `line`, a pattern from the project's top, as the patterns that match the same files from its subdirectory
/// `inner`.
pub(crate) fn below(line: &str, inner: &Path) -> Vec<String> {
    let (sign, pattern) = line.strip_prefix('!').map_or(("", line), |pattern| ("!", pattern));
    if !pattern.trim_end_matches('/').contains('/') {
        return vec![line.into()];
    }
    let step =
        |rests: BTreeSet<_>, name| rests.into_iter().flat_map(|rest| after(rest, name)).collect();
    let rests = inner.iter().fold(BTreeSet::from([pattern.trim_start_matches('/')]), step);
    rests
        .iter()
        .map(|rest| format!("{sign}/{}", if rest.is_empty() { "*" } else { rest }))
        .collect()
}

/// What may be left of a pattern once it has matched a directory of this name. An empty rest means that the whole
/// pattern has matched.
fn after<'a>(pattern: &'a str, name: &OsStr) -> Vec<&'a str> {
    let (first, rest) = pattern.split_once('/').unwrap_or((pattern, ""));
    match first {
        "" => vec![pattern],
        "**" => [vec![pattern], after(rest, name)].concat(),
        _ => {
            let is_match =
                matcher(&[first.into()]).is_ok_and(|own| own.matched(name, true).is_ignore());
            Vec::from_iter(is_match.then_some(rest))
        }
    }
}

/// The line that matches just this full path, if that is below the project.
fn in_project(project: &Path, path: &Path) -> Option<String> {
    let real = real_prefix(path.parent().filter(|_| path.is_absolute())?).join(path.file_name()?);
    let inner = real.strip_prefix(project).ok().filter(|inner| inner.file_name().is_some())?;
    let is_pattern = real.symlink_metadata().is_err() && inner.to_str()?.contains(['*', '?']);
    Some(format!("/{}", if is_pattern { inner.to_str()?.into() } else { escape(inner.to_str()?) }))
}

/// The lines for one value of the flag. There are two if the value names one file from the current directory and
/// another from the project's top.
fn lines_of(context: &Context, project: Option<&Path>, typed: &str) -> Result<Vec<String>, String> {
    let (sign, text) = typed.strip_prefix('!').map_or(("", typed), |text| ("!", text));
    let path = normal(&context.cwd.join(context.expand_home(text)));
    let as_path =
        project.and_then(|project| in_project(project, &path)).map(|line| format!("{sign}{line}"));
    let outside = || match project {
        Some(project) => format!(
            "{typed} is not below the project {}, so it could never match",
            project.display()
        ),
        None => format!("{typed} is a path, and this run has no project"),
    };
    let exists = |path: &Path| path.symlink_metadata().is_ok();
    let at_top = project.map(|project| project.join(text.trim_start_matches('/')));
    let first = Path::new(text).components().next();
    if matches!(first, Some(Component::CurDir | Component::ParentDir)) || text.starts_with("~/") {
        return as_path.map(|line| vec![line]).ok_or_else(outside);
    } else if first == Some(Component::RootDir) {
        let is_hosts =
            path.parent().is_some_and(|parent| parent.parent().is_some() && parent.exists());
        return match as_path {
            Some(line) => Ok(vec![line]),
            None if is_hosts
                && !at_top.as_ref().is_some_and(|top| top.parent().is_some_and(exists)) =>
            {
                Err(outside())
            }
            None => checked(typed, at_top.as_deref()),
        };
    }
    let is_found_by_name = !text.trim_end_matches('/').contains('/') && escape(text) == text;
    match as_path.filter(|_| exists(&path) && !is_found_by_name) {
        Some(line) if at_top.as_ref().is_some_and(|top| *top == path) && escape(text) == text => {
            checked(typed, at_top.as_deref()).or(Ok(vec![line]))
        }
        Some(line) if at_top.as_ref().is_some_and(|top| *top != path && exists(top)) => {
            Ok(vec![typed.into(), line])
        }
        Some(line) => Ok(vec![line]),
        None => checked(typed, at_top.as_deref()),
    }
}

/// Refuses a line that no path of a project could match. `at_top` is the file that it names there.
fn checked(line: &str, at_top: Option<&Path>) -> Result<Vec<String>, String> {
    let inner = line.trim_start_matches('!').trim_matches('/');
    if inner.split('/').any(|name| ["", ".", ".."].contains(&name)) {
        return Err(format!(
            "{line:?} could never match; write a line of .gitignore, such as /.env, or a path in the project"
        ));
    } else if line.ends_with('/')
        && at_top.is_some_and(|path| {
            path.components().as_path().symlink_metadata().is_ok_and(|found| !found.is_dir())
        })
    {
        return Err(format!(
            "{line:?} matches only a directory, and {inner} is none; leave out the last /"
        ));
    }
    Ok(vec![line.into()])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn covers(lines: &[String], path: &Path) -> bool {
        matcher(lines).unwrap().matched_path_or_any_parents(path, false).is_ignore()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_full_path_covers_that_file(inner in r"([a!# \[\]{}\\é]{1,4}/){0,2}[a!# \[\]{}\\é]{1,4}") {
            let project = Path::new("/no such project");
            prop_assert!(covers(in_project(project, &project.join(&inner)).as_slice(), inner.as_ref()));
        }

        #[test]
        fn a_line_covers_the_same_files_from_below(line in r"/?((a|b|\*|\*\*)/){1,3}(a|b|\*)", inner in "[ab](/[ab])?", rest in "[ab](/[ab]){0,2}") {
            let whole = Path::new(&inner).join(&rest);
            prop_assert_eq!(covers(&below(&line, inner.as_ref()), rest.as_ref()), covers(&[line], &whole));
        }
    }
}
