//! A review on scratch directories. The tests edit the layer as the file server does for a guest.

mod merging;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use brig_base::Context;
use brig_overlay::layer::Layer;

use crate::change::{Change, Changes};
use crate::history::History;
use crate::undo::{Options, Selection, Undo};
use crate::{Review, apply, patch, refs};
use brig_base::git::Git;

const SANDBOX: &str = "brig-test";

struct Fixture {
    scratch: tempfile::TempDir,
    context: Context,
    review: Review,
    history: History,
}

impl Fixture {
    fn new(files: &[(&str, &str)]) -> Fixture {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        let variables = [("HOME".into(), top.clone().into()), ("PATH".into(), "/usr/bin".into())];
        let context = Context::new(variables, top.clone(), Box::new(drop), |_| Default::default());
        let review = Review::new(top.join("review"), top.join("project"), None);
        fs::create_dir(&review.project).unwrap();
        let history = History::open(top.join("history"), &review.project).unwrap();
        let fixture = Fixture { scratch, context: context.unwrap(), review, history };
        files.iter().for_each(|(path, text)| fixture.host_writes(path, text));
        fixture.review.prepare_base(&fixture.context).unwrap();
        fixture
    }

    /// With these files committed, and old enough for git to trust its index.
    fn committed(files: &[(&str, &str)], snapshot: bool) -> Fixture {
        let mut fixture = Fixture::new(files);
        fixture.git(&["init", "-q"]);
        std::thread::sleep(std::time::Duration::from_millis(30));
        fixture.git(&["add", "."]);
        fixture.git(&[
            "-c",
            "user.name=Me",
            "-c",
            "user.email=me@example.test",
            "commit",
            "-qm",
            "first",
        ]);
        fixture.review.delete().unwrap();
        fixture.review.snapshot = snapshot;
        fixture.review.prepare_base(&fixture.context).unwrap();
        fixture
    }

    fn layer(&self) -> Layer {
        self.review.layer().unwrap()
    }

    fn guest_reads(&self, path: &str) -> String {
        self.layer().note_read(path.as_ref()).unwrap();
        self.layer().read_text(path.as_ref()).unwrap()
    }

    fn try_apply(&self, changes: &Changes) -> brig_base::Result<()> {
        apply::run(
            &self.context,
            &self.review,
            (&self.history, SANDBOX),
            changes,
            apply::Options { markers: true, is_whole: true },
        )
    }

    fn undo(&self) {
        let steps = Selection::last_steps(self.history.steps().unwrap(), 1, &[]).unwrap().steps;
        let review = Some(&self.review);
        let undo =
            Undo::plan(&self.context, &self.history, review, &steps, Options::default()).unwrap();
        undo.refuse_conflicts("undone").unwrap();
        let step = undo.record(&self.history, SANDBOX, crate::history::Kind::Undo).unwrap();
        step.finish(&self.context, &self.history, review)
            .and_then(|_| step.mark_finished())
            .unwrap();
        self.discard(&[]);
    }

    fn on_host(&self, path: &str) -> PathBuf {
        self.review.project.join(path)
    }

    fn in_layer(&self, path: &str) -> PathBuf {
        self.review.project_layer().join("upper").join(path)
    }

    fn host_writes(&self, path: &str, text: &str) {
        fs::create_dir_all(self.on_host(path).parent().unwrap()).unwrap();
        fs::write(self.on_host(path), text).unwrap();
    }

    fn host_has(&self, path: &str) -> String {
        fs::read_to_string(self.on_host(path)).unwrap()
    }

    fn guest_makes(&self, path: &str, make: impl FnOnce(PathBuf) -> std::io::Result<()>) {
        let parent = Path::new(path).parent().unwrap();
        if self.layer().open_path(parent).is_err() {
            self.guest_makes(parent.to_str().unwrap(), fs::create_dir);
        }
        self.layer().make(path.as_ref(), |_| make(self.in_layer(path))).unwrap();
    }

    fn guest_writes(&self, path: &str, text: &str) {
        match self.layer().copy_up(path.as_ref()) {
            Ok(_) => fs::write(self.in_layer(path), text).unwrap(),
            Err(_) => self.guest_makes(path, |new| fs::write(new, text)),
        }
    }

    fn guest_removes(&self, path: &str) {
        self.layer().remove(path.as_ref(), self.on_host(path).is_dir()).unwrap();
    }

    fn changes(&self, paths: &[&str]) -> Changes {
        let paths: Vec<_> = paths.iter().map(PathBuf::from).collect();
        self.review.changes(&self.context, &paths).unwrap()
    }

    fn summary(&self, paths: &[&str]) -> Vec<String> {
        let line = |change: &Change| {
            let mark = if change.is_conflict { " (conflict)" } else { "" };
            format!("{} {}{mark}", change.status(), change.path.display())
        };
        self.changes(paths).files.iter().map(line).collect()
    }

    fn patch(&self) -> Vec<String> {
        let changes = self.changes(&[]).files;
        let patches = changes.iter().flat_map(|change| patch::of(change).unwrap());
        patches.flat_map(|patch| [patch.header, patch.hunks].concat()).collect()
    }

    fn apply(&self) {
        self.try_apply(&self.changes(&[])).unwrap();
        self.discard(&[]);
    }

    fn discard(&self, paths: &[&str]) {
        let paths: Vec<_> = paths.iter().map(PathBuf::from).collect();
        self.review.tidy(&self.review.discards(&paths)).unwrap();
    }

    fn git(&self, arguments: &[&str]) {
        let git = Git::at(&self.context, &self.review.project).expect("git is not installed");
        git.run(arguments, b"").unwrap();
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn edits_stay_in_the_layer_until_they_are_applied() {
    let project =
        Fixture::new(&[("edit", "old\n"), ("gone", "x"), ("dir/moved", "m"), ("same", "s")]);
    project.guest_writes("edit", "new\n");
    project.guest_writes("deep/new", "n");
    project.guest_writes("same", "s");
    project.guest_removes("gone");
    project.layer().rename("dir".as_ref(), "renamed".as_ref()).unwrap();
    assert_eq!(
        project.summary(&[]),
        [
            "added deep/new",
            "deleted dir/moved",
            "modified edit",
            "deleted gone",
            "added renamed/moved"
        ]
    );
    assert_eq!(project.summary(&["deep"]), ["added deep/new"]);
    assert_eq!(project.host_has("edit"), "old\n");

    project.apply();
    assert_eq!(
        ["edit", "deep/new", "renamed/moved"].map(|path| project.host_has(path)),
        ["new\n", "n", "m"]
    );
    assert!(!project.on_host("gone").exists() && !project.on_host("dir").exists());
    assert_eq!(fs::read_dir(project.in_layer("")).unwrap().count(), 0);
}

#[test]
fn only_a_path_that_both_sides_changed_differently_is_a_conflict() {
    let project =
        Fixture::new(&[("both", "0"), ("agreed", "0"), ("opened", "0"), ("removed", "0")]);
    for (path, text) in [("both", "guest"), ("agreed", "1"), ("opened", "0"), ("new", "guest")] {
        project.guest_writes(path, text);
    }
    project.guest_removes("removed");
    for path in ["both", "agreed", "opened", "new", "removed"] {
        project.host_writes(path, "1");
    }
    assert_eq!(
        project.summary(&[]),
        ["modified both (conflict)", "added new (conflict)", "deleted removed (conflict)"]
    );
}

#[test]
fn nothing_is_applied_if_either_side_moves_after_the_listing() {
    let project = Fixture::new(&[("a", "0"), ("b", "0")]);
    project.guest_writes("a", "2");
    project.guest_writes("b", "1");
    let listed = project.changes(&[]);
    let refusal = || project.try_apply(&listed).unwrap_err().to_string();

    project.guest_writes("b", "unseen");
    assert!(refusal().contains("the sandbox has just changed b"));
    project.guest_writes("b", "1");
    project.host_writes("b", "mine");
    assert!(refusal().contains("the host has changed these too"));
    assert_eq!([project.host_has("a"), project.host_has("b")], ["0", "mine"]);
}

#[test]
fn a_file_and_a_directory_can_take_each_others_place() {
    let project = Fixture::new(&[("file", "0"), ("dir/inner", "0")]);
    ["file", "dir/inner", "dir"].into_iter().for_each(|path| project.guest_removes(path));
    project.guest_writes("file/inner", "1");
    project.guest_writes("dir", "2");
    project.apply();
    assert_eq!([project.host_has("file/inner"), project.host_has("dir")], ["1", "2"]);
    assert_eq!(project.summary(&[]), NOTHING);
}

#[test]
fn a_link_that_the_host_makes_later_is_not_written_through() {
    let project = Fixture::new(&[]);
    project.guest_writes("dir/file", "1");
    let listed = project.changes(&[]);
    let elsewhere = project.scratch.path().join("elsewhere");
    fs::create_dir(&elsewhere).unwrap();
    symlink(&elsewhere, project.on_host("dir")).unwrap();
    assert!(project.try_apply(&listed).is_err());
    assert_eq!(fs::read_dir(elsewhere).unwrap().count(), 0);
}

#[test]
fn a_file_keeps_who_may_read_it_and_gets_no_special_bit() {
    let project = Fixture::new(&[("private", "0")]);
    let set_mode =
        |path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    set_mode(project.on_host("private"), 0o600);
    project.guest_writes("private", "1");
    set_mode(project.in_layer("private"), 0o4777);
    project.apply();
    assert_eq!(project.on_host("private").metadata().unwrap().permissions().mode() & 0o7777, 0o700);
}

#[test]
fn discarding_one_file_of_a_removed_directory_brings_back_only_that() {
    let project = Fixture::new(&[("dir/a", "0"), ("dir/b", "0"), ("c", "0")]);
    ["dir/a", "dir/b", "dir"].into_iter().for_each(|path| project.guest_removes(path));
    project.guest_writes("c", "1");
    project.discard(&["dir/a"]);
    assert_eq!(project.summary(&[]), ["modified c", "deleted dir/b"]);
    project.discard(&[""]);
    assert_eq!(project.summary(&[]), NOTHING);
}

#[test]
fn no_spelling_of_dot_git_is_a_change() {
    let project = Fixture::new(&[]);
    for name in [".git", ".GIT", ".git. ", "GIT~1", ".g\u{200c}it", "sub/.git", ".github"] {
        project.guest_writes(&format!("{name}/config"), "x");
    }
    assert_eq!(project.summary(&[]), ["added .github/config"]);
}

#[test]
fn the_hosts_rules_say_what_is_ignored() {
    let project =
        Fixture::new(&[(".gitignore", "out/\n*.log\n"), ("tracked.log", "0"), ("notes", "text")]);
    project.git(&["init", "-q"]);
    project.git(&["add", "-f", "."]);
    project.guest_writes(".gitignore", "out/\n*.log\nhidden\n");
    ["hidden", "out/built", "tracked.log"]
        .into_iter()
        .for_each(|path| project.guest_writes(path, "123"));
    project.layer().rename("notes".as_ref(), "notes.log".as_ref()).unwrap();

    assert_eq!(
        project.summary(&[]),
        [
            "modified .gitignore",
            "added hidden",
            "deleted notes",
            "added notes.log",
            "modified tracked.log"
        ]
    );
    let changes = project.changes(&[]);
    assert_eq!((changes.ignored, changes.ignored_bytes), (vec!["out/built".into()], 3));
    assert_eq!(project.summary(&["out"]), ["added out/built"]);
}

#[test]
fn a_patch_is_gits_and_spells_out_what_a_terminal_would_act_on() {
    let project = Fixture::new(&[("link", "0\n"), ("text", "a\nb\n")]);
    project.guest_writes("binary", "\0");
    project.guest_removes("link");
    project.guest_makes("link", |path| symlink("/etc/passwd", path));
    project.guest_writes("text", "a\n\x1b[2J\u{202e}");
    let expected = r"diff --git a/binary b/binary
new file mode 100644
Binary files /dev/null and b/binary differ
diff --git a/link b/link
deleted file mode 100644
--- a/link
+++ /dev/null
@@ -1 +0,0 @@
-0
diff --git a/link b/link
new file mode 120000
--- /dev/null
+++ b/link
@@ -0,0 +1 @@
+/etc/passwd
\ No newline at end of file
diff --git a/text b/text
--- a/text
+++ b/text
@@ -1,2 +1,2 @@
 a
-b
+\u{1b}[2J\u{202e}
\ No newline at end of file";
    assert_eq!(project.patch().join("\n"), expected);
}

#[test]
fn odd_names_are_quoted_as_git_quotes_them() {
    let quoted = |name: &[u8]| patch::quoted("a/", OsStr::from_bytes(name).as_ref());
    assert_eq!(quoted("é b".as_bytes()), "a/é b");
    assert_eq!(quoted(b"x\n\"\xff"), r#""a/x\012\"\377""#);
}

#[test]
fn loose_refs_override_packed_ones_and_every_stash_is_found() {
    let project = Fixture::new(&[]);
    let [a, b, c] = ["a", "b", "c"].map(|digit| digit.repeat(40));
    let packed =
        format!("# header\n{a} refs/heads/main\n{a} refs/tags/v1\n^{b}\nshort refs/heads/bad\n");
    project.guest_writes(".git/packed-refs", &packed);
    project.guest_writes(".git/refs/heads/main", &format!("{b}\n"));
    project.guest_writes(".git/HEAD", "ref: refs/heads/main\n");
    project.guest_writes(".git/worktrees/other/HEAD", &c);
    project.guest_writes(".git/logs/refs/stash", &format!("{c} {a} older\n{a} {b} newer\n"));
    project.guest_makes(".git/refs/heads/link", |path| symlink("main", path));

    let found = refs::guest_refs(&project.layer(), ".git".as_ref()).unwrap();
    let found: Vec<_> =
        found.iter().map(|found| format!("{} {}", found.name, &found.id[..1])).collect();
    assert_eq!(
        found,
        ["refs/heads/main b", "refs/tags/v1 a", "refs/stash b", "refs/stash a", "HEAD c"]
    );
}
