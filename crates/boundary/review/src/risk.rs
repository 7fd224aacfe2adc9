//! Which of a guest's changes could run a program on the host, or in CI, with nobody asking for it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};
use std::sync::LazyLock;

use brig_base::gitignore::{self, Gitignore};
use brig_protect::everyday::unusual_settings;
use brig_protect::{Kind, names};
use brig_versions::content::Content;
use brig_versions::state::State;

use crate::change::Change;

/// How a change could run a program. The variants are in order, the most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Risk {
    Hook,
    GitSetting,
    /// A link that may lead out of the project.
    OutsideLink,
    /// A file that a tool on the host, such as an editor, reads its settings from.
    ToolSetting,
    Ci,
    BuildScript,
    /// A file that has become executable.
    Executable,
}

impl From<Kind> for Risk {
    fn from(kind: Kind) -> Risk {
        match kind {
            Kind::Hook => Risk::Hook,
            Kind::GitSetting => Risk::GitSetting,
            Kind::ToolSetting | Kind::Local | Kind::Transient => Risk::ToolSetting,
        }
    }
}

/// The names of CI files and build scripts, as lines of a `.gitignore` that match at any depth and in
/// any letter case. Those run only on the user's own command, so they are not among the protected
/// files.
const NAMES: [(Risk, &str); 2] = [
    (
        Risk::Ci,
        ".github/workflows .github/actions .gitlab-ci.yml .gitlab/ci .circleci .buildkite .travis.yml \
         Jenkinsfile azure-pipelines*.yml bitbucket-pipelines.yml .drone.yml .woodpecker* .ci \
         .forgejo/workflows .gitea/workflows cloudbuild.y*ml",
    ),
    (
        Risk::BuildScript,
        "Makefile GNUmakefile *.mk justfile Taskfile.y*ml CMakeLists.txt meson.build configure \
         configure.ac install.sh setup.sh build.sh build.rs .cargo/config* rust-toolchain* setup.py \
         pyproject.toml conftest.py noxfile.py tox.ini sitecustomize.py package.json .npmrc .yarnrc* \
         .pnpmfile.cjs binding.gyp *.gradle *.gradle.kts gradlew gradle/wrapper pom.xml mvnw .mvn \
         Gemfile Rakefile Dockerfile* Containerfile compose.y*ml docker-compose*.y*ml flake.nix shell.nix",
    ),
];

static ANYWHERE: LazyLock<Vec<(Risk, Gitignore)>> = LazyLock::new(|| matchers("**/"));
static AT_TOP: LazyLock<Vec<(Risk, Gitignore)>> = LazyLock::new(|| matchers("/"));

fn matchers(prefix: &str) -> Vec<(Risk, Gitignore)> {
    let compile = |(risk, names): (Risk, &str)| {
        let lines: Vec<_> = names.split(' ').map(|name| format!("{prefix}{name}")).collect();
        (risk, gitignore::matcher(&lines).expect("the patterns are brig's own"))
    };
    NAMES.into_iter().map(compile).collect()
}

fn by_name(matchers: &[(Risk, Gitignore)], path: &Path) -> Option<Risk> {
    let covers = |names: &Gitignore| names.matched_path_or_any_parents(path, false).is_ignore();
    matchers.iter().find(|(_, names)| covers(names)).map(|(risk, _)| *risk)
}

/// The risk of a change to a file outside any git directory. What cannot be read counts as risky.
pub(crate) fn of_file(Change { path, old, new, .. }: &Change) -> Option<Risk> {
    let is_executable =
        |content: &Content| matches!(content.state(), State::File { is_executable: true, .. });
    let is_inside = |target: Vec<u8>| !leads_outside(path, OsStr::from_bytes(&target).as_ref());
    match new.state() {
        State::Link { .. } if !new.text().ok().flatten().is_some_and(is_inside) => {
            Some(Risk::OutsideLink)
        }
        _ => (names::of_path(path).map(|(kind, _)| kind.into()))
            .or_else(|| by_name(&ANYWHERE, path))
            .filter(|risk| {
                *risk != Risk::BuildScript
                    || !path.ends_with("package.json")
                    || changes_scripts(old, new)
            })
            .or((is_executable(new) && !is_executable(old)).then_some(Risk::Executable)),
    }
}

/// Whether `path` is directly in the project, or is below a risky name that is. Of the risky files that
/// git ignores, only these are listed with the rest, since installed packages and build output are full
/// of scripts and executables.
pub(crate) fn is_at_top(path: &Path) -> bool {
    path.iter().count() == 1
        || by_name(&AT_TOP, path).is_some()
        || names::of_path(path).is_some_and(|(_, at)| at == 0)
}

/// The risk of a change to a hook or a setting in a git directory.
pub(crate) fn of_git_setting(Change { path, old, new, .. }: &Change) -> Option<Risk> {
    let text = |content: &Content| content.text().ok().flatten();
    if path.iter().any(|name| name == "hooks") {
        return path.extension().is_none_or(|end| end != "sample").then_some(Risk::Hook);
    } else if path.ends_with("config") || path.ends_with("config.worktree") {
        let added =
            text(new).and_then(|new| unusual_settings(&text(old).unwrap_or_default(), &new));
        return added.is_none_or(|added| !added.is_empty()).then_some(Risk::GitSetting);
    }
    let is_everyday = ["info/exclude", "info/refs"].iter().any(|name| path.ends_with(name))
        || path.iter().any(|name| name == "worktrees");
    (!is_everyday).then_some(Risk::GitSetting)
}

fn changes_scripts(old: &Content, new: &Content) -> bool {
    let scripts = |content: &Content| match &content.text().ok()??[..] {
        [] => Some(serde_json::Value::Null),
        text => Some(serde_json::from_slice::<serde_json::Value>(text).ok()?["scripts"].clone()),
    };
    scripts(old).zip(scripts(new)).is_none_or(|(old, new)| old != new)
}

/// Whether a link at `path`, below some top, may lead out of that top.
pub fn leads_outside(path: &Path, target: &Path) -> bool {
    let mut parts = target.components().filter(|part| *part != Component::CurDir).peekable();
    let ups = std::iter::from_fn(|| parts.next_if_eq(&Component::ParentDir)).count();
    // A later `..` climbs from wherever another link has led.
    ups >= path.iter().count() || parts.any(|part| !matches!(part, Component::Normal(_)))
}

#[cfg(test)]
mod tests {
    use brig_versions::version::Version;

    use super::*;

    fn change(path: &str, old: &str, new: &str) -> Change {
        let content = |text: &str| Content::of_bytes(text.into(), &Version::default());
        Change::new(path.as_ref(), content(old), content(new))
    }

    #[test]
    fn files_are_risky_by_their_names_and_a_package_by_its_scripts() {
        for (path, risk, at_top) in [
            ("src/main.rs", None, false),
            ("tool", None, true),
            ("makefile", Some(Risk::BuildScript), true),
            ("node_modules/a/Makefile", Some(Risk::BuildScript), false),
            (".github/workflows/a.yml", Some(Risk::Ci), true),
            (".github/CODEOWNERS", None, false),
            (".claude/settings.local.json", Some(Risk::ToolSetting), true),
            ("web/.husky/pre-commit", Some(Risk::Hook), false),
        ] {
            let change = change(path, "", "x");
            assert_eq!((of_file(&change), is_at_top(&change.path)), (risk, at_top), "{path}");
        }
        let package = |new| of_file(&change("package.json", r#"{"scripts": {"a": "b"}}"#, new));
        assert_eq!(package(r#"{"version": "2", "scripts": {"a": "b"}}"#), None);
        for new in [r#"{"scripts": {"a": "b", "postinstall": "c"}}"#, "{", "[1]"] {
            assert_eq!(package(new), Some(Risk::BuildScript));
        }
    }

    #[test]
    fn a_link_leads_outside_if_it_can_climb_past_the_top() {
        for (path, target, expected) in [
            ("a", "./b/c", false),
            ("a/b", "../c", false),
            ("a", "../c", true),
            ("a/b", "/etc", true),
            ("a/b", "c/..", true),
        ] {
            assert_eq!(leads_outside(path.as_ref(), target.as_ref()), expected, "{path} {target}");
        }
    }
}
