//! What undo does for repositories, with the real git on both sides.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{Files, Guest, Project, files_in};

pub const FORMATS: [&str; 2] = ["files", "reftable"];

/// Leads to a git that knows reftables, which Debian 12's does not.
pub fn search_path() -> OsString {
    let default = || format!("/var/tmp/brig-assets-{}", rustix::process::getuid().as_raw()).into();
    let bin =
        std::env::var_os("BRIG_TEST_ASSETS").map_or_else(default, PathBuf::from).join("git/bin");
    assert!(bin.join("git").exists(), "{} is missing; `make test` fetches it", bin.display());
    format!("{}:/usr/bin:/bin", bin.display()).into()
}

impl Project {
    fn repository(format: &str, script: &str) -> Project {
        Project::new(&format!(
            "git init -q --ref-format={format}; seq 9 > f; git add f; git commit -qm first; {script}"
        ))
    }

    /// Runs a script on a copy of the project at the project's own path, and has the guest make the
    /// changes that it made there. Returns whether all of them could be made.
    pub fn replay(&self, guest: &Guest, script: &str) -> bool {
        let on_copy = r#"rm -rf ../copy; cp -a . ../copy; unshare -m bash -ec 'mount --bind ../copy $PWD; cd $PWD; eval "$0"' "$0""#;
        let has_run = self.shell(on_copy).arg(script).output().unwrap().status.success();
        let before = files_in(&self.top);
        let after = files_in(&self.top.with_file_name("copy"));
        let is_directory =
            |files: &Files, path: &Path| files[path].0 & libc::S_IFMT == libc::S_IFDIR;
        let mut changed =
            Vec::from_iter(after.iter().filter(|(path, file)| before.get(*path) != Some(file)));
        // git writes objects before anything names them.
        changed.sort_by_key(|(path, _)| {
            !is_directory(&after, path) && !path.starts_with(".git/objects")
        });
        let made = changed.into_iter().try_for_each(|(path, (mode, bytes))| {
            if before.get(path).is_some_and(|(old, _)| {
                old & libc::S_IFMT != mode & libc::S_IFMT || mode & libc::S_IFMT == libc::S_IFLNK
            }) {
                guest.remove(path)?;
            }
            match mode & libc::S_IFMT {
                libc::S_IFLNK => return guest.symlink(str::from_utf8(bytes).unwrap(), path),
                _ if !is_directory(&after, path) => guest.replace(path, bytes)?,
                _ if guest.node(path).is_err() => guest.mkdir(path)?,
                _ => {}
            }
            guest.chmod(path, *mode)
        });
        let mut gone = before
            .keys()
            .rev()
            .filter(|path| !after.contains_key(*path) && guest.node(path).is_ok());
        made.and_then(|()| gone.try_for_each(|path| guest.remove(path))).is_ok() && has_run
    }

    #[track_caller]
    fn guest_runs(&self, script: &str) {
        assert!(self.turn(|guest| self.replay(guest, script)), "{script}");
    }

    /// Each ref with its commit's subject, once git has found nothing wrong.
    #[track_caller]
    fn refs(&self) -> String {
        self.host("git fsck --no-dangling --no-progress >&2; git for-each-ref --format='%(refname:short):%(subject)' | xargs")
    }
}

const PRUNE: &str = "git reflog expire --expire=now --all; git gc -q --prune=now";
const SIDE: &str =
    "git switch -qc side; echo side > g; git add g; git commit -qm side; git switch -q main";

#[test]
fn a_deleted_branch_comes_back_whole_after_the_user_has_pruned() {
    for format in FORMATS {
        let project = Project::repository(format, &format!("{SIDE}; git gc -q"));
        project.guest_runs("git branch -D side");
        project.host(PRUNE);
        project.undo(1);
        assert_eq!(
            (&*project.refs(), &*project.host("git show side:g")),
            ("main:first side:side", "side")
        );
    }
}

#[test]
fn no_ref_goes_back_to_a_commit_that_is_gone() {
    for format in FORMATS {
        let project = Project::repository(format, SIDE);
        project.guest_runs("git branch other side; git branch -D side; echo new > made");
        project.host(&format!("git branch -D other; {PRUNE}"));
        let undo = project.plan(1);
        assert_eq!(Vec::from_iter(undo.without_objects()), [Path::new(".git/refs/heads/side")]);
        project.run(undo);
        assert_eq!((&*project.refs(), &*project.host("ls")), ("main:first", "f"));
    }
}

#[test]
fn the_guests_commit_goes_though_the_user_has_added_a_tag_and_packed() {
    for format in FORMATS {
        let project = Project::repository(format, "echo mine >> f; git stash -q");
        project.guest_runs("echo guest > f; git commit -qam guest; git stash drop");
        project.host("git tag mine; git pack-refs --all");
        project.undo(1);
        assert_eq!(
            project.host("git for-each-ref --format='%(refname)' | xargs"),
            "refs/heads/main refs/stash refs/tags/mine"
        );
        assert_eq!(
            project.host(
                "git log -1 --format=%s main; git status --short; git stash show -p | tail -n1"
            ),
            "first\n+mine"
        );
        project.host("git tag more; git reflog expire --expire=now HEAD main; git prune");
        project.undo(1);
        assert_eq!(project.refs(), "main:guest mine:guest more:first");
    }
}

#[test]
fn a_branch_that_stays_keeps_its_reflog_whatever_its_name() {
    let project = Project::repository(FORMATS[0], "git switch -qc fix/logs");
    project.guest_runs("git commit -qm guest --allow-empty");
    project.host("git commit -qm mine --allow-empty");
    let reflog = project.host("git reflog show fix/logs");
    project.undo(1);
    assert_eq!(project.host("git reflog show fix/logs"), reflog);
}

#[test]
fn a_ref_that_the_user_has_moved_stays_with_its_index() {
    for format in FORMATS {
        let project = Project::repository(format, "git branch kept");
        project.guest_runs("echo guest > g; git add g; git commit -qm guest; git branch -f kept");
        project.host("git commit -qm mine --allow-empty; git pack-refs --all");
        let undo = project.plan(1);
        assert_eq!(Vec::from_iter(undo.left()), [Path::new(".git/refs/heads/main")]);
        project.run(undo);
        assert_eq!(
            (&*project.refs(), &*project.host("git status --short")),
            ("kept:first main:mine", " D g")
        );
    }
}

#[test]
fn a_packed_branch_comes_back_though_the_user_has_packed_others_since() {
    let project = Project::repository("files", "git branch side; git pack-refs --all");
    project.host("echo \"$(git rev-parse HEAD) refs/../../forged\" >> .git/packed-refs");
    project.guest_runs("sed -i '/side/d; /forged/d' .git/packed-refs");
    project.host("git branch mine; git pack-refs --all");
    project.undo(1);
    assert_eq!((&*project.refs(), &*project.host("ls")), ("main:first mine:first side:first", "f"));
}

#[test]
fn a_worktree_or_repository_of_the_guests_stays_if_the_user_has_committed_in_it() {
    for format in FORMATS {
        let project = Project::repository(format, "");
        project.guest_runs("git worktree add -q used; git worktree add -q unused; git clone -q . nested; echo guest > f");
        project.host("for top in used nested; do (cd $top; echo mine > g; git add g; git commit -qm mine); done");
        project.undo(1);
        assert_eq!(project.refs(), "main:first used:mine");
        let look = "ls | xargs; git worktree list | wc -l; for top in . used nested; do git -C $top status --short -uno; git -C $top log -1 --format=%s; done";
        assert_eq!(project.host(look), "f nested used\n2\nfirst\nmine\nmine");
    }
}

#[test]
fn a_repository_that_was_deleted_or_put_aside_comes_back() {
    for format in FORMATS {
        let project =
            Project::repository(format, &format!("{SIDE}; git gc -q; echo mine > untracked"));
        project.round_trip(|guest| guest.remove("").unwrap());
        assert_eq!(project.refs(), "main:first side:side");
        project.turn(|guest| guest.rename(".git", "old.git").unwrap());
        project.guest_runs("git init -q; git add f; git commit -qm fresh");
        project.undo(2);
        assert_eq!(
            (&*project.refs(), &*project.host("git status --short")),
            ("main:first side:side", "?? untracked")
        );
    }
}

#[test]
fn no_commit_of_another_repository_is_saved_into_the_project() {
    for way in [
        "echo $other/.git/objects > .git/objects/info/alternates",
        "rmdir .git/objects/pack; ln -s $other/.git/objects/pack .git/objects",
    ] {
        let project = Project::repository(
            "files",
            "git init -q ../other; cd ../other; git commit -qm private --allow-empty; git gc -q",
        );
        let id = project.host("git -C ../other rev-parse HEAD");
        project
            .guest_runs(&format!("other=$HOME/other; {way}; echo {id} > .git/refs/heads/theirs"));
        project.guest_runs("rm .git/refs/heads/theirs");
        assert_eq!(
            project.host("find ../state -name '*.idx' -exec sh -c 'git show-index < {}' ';'"),
            "",
            "{way}"
        );
    }
}
