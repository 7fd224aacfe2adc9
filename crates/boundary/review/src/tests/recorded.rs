//! Runs without review. The tests tell the recorder of each change, as the file server does.

use std::fs::{self, File};
use std::path::Path;

use brig_versions::log::Log;
use brig_versions::recorder::{LOG, RUN_BYTES, Record, Recorder};
use brig_versions::state::State;
use brig_versions::version::Version;

use super::Fixture;
use crate::history::{Area, History, Kind, MAX_STEPS};
use crate::undo::{Options, Undo};

impl Fixture {
    /// One run, which writes each text or removes the file.
    fn run_within(&self, limit: u64, edits: &[(&str, Option<&str>)]) {
        self.history.begin_run().unwrap();
        let held = |path: &Path| File::open(path).unwrap().into();
        let steps = History::steps_directory(&self.scratch.path().join("history"));
        let mut recorder = Recorder::new(
            held(&self.review.project),
            held(&steps),
            Area::Project.name().into(),
            limit,
        );
        for (path, text) in edits {
            recorder.before(path.as_ref());
            text.map_or_else(
                || fs::remove_file(self.on_host(path)).unwrap(),
                |text| self.host_writes(path, text),
            );
            recorder.after(path.as_ref(), false);
        }
        recorder.flush();
    }

    fn run(&self, edits: &[(&str, Option<&str>)]) {
        self.run_within(RUN_BYTES, edits);
    }

    fn plan(&self) -> Undo {
        Undo::plan(
            &self.context,
            &self.history,
            None,
            &self.history.last_steps(1, &[], None).unwrap(),
            Options::default(),
        )
        .unwrap()
    }
}

#[test]
fn large_files_past_the_limit_are_named_and_cost_no_small_one() {
    let large = "x".repeat(600_000);
    let project =
        Fixture::new(&[("kept", &large), ("lost", &large.replace('x', "y")), ("small", "0")]);
    project.run_within(1 << 20, &[("kept", None), ("lost", None), ("small", None)]);
    assert_eq!(project.history.steps().unwrap()[0].summary(&[]).unwrap().lost, [Path::new("lost")]);
    project.undo();
    assert_eq!(
        ["kept", "lost", "small"].map(|path| project.on_host(path).exists()),
        [true, false, true]
    );

    project.run_within(100, &[("small", None), ("kept", None)]);
    assert!(!project.history.steps().unwrap().pop().unwrap().is_complete());
}

#[test]
fn only_the_newest_steps_that_changed_something_are_kept_and_those_that_a_checkpoint_needs() {
    let mut project = Fixture::new(&[]);
    for number in 0..MAX_STEPS + 3 {
        project.run(&[("file", Some(&number.to_string()))]);
        project.run(&[("scratch", Some("")), ("scratch", None)]);
    }
    let mut count = |needed_from| {
        project
            .history
            .prune(needed_from)
            .and_then(|_| project.history.last_steps(99, &[], None))
            .unwrap()
            .len()
    };
    assert_eq!([count(3), count(u64::MAX)], [MAX_STEPS + 2, MAX_STEPS]);
}

#[test]
fn a_ref_that_was_moved_and_then_packed_stays_and_so_does_every_object() {
    let ([old, guests, users], object) =
        (["a", "b", "c"].map(|digit| digit.repeat(40)), ".git/objects/bb/b");
    let (moved, kept) = (".git/refs/heads/moved", ".git/refs/heads/kept");
    let project = Fixture::new(&[(moved, &old), (kept, &old)]);
    project.run(&[(moved, None), (kept, Some(&guests)), (object, Some(""))]);
    fs::remove_file(project.on_host(kept)).unwrap();
    project.host_writes(
        ".git/packed-refs",
        &format!("{guests} refs/heads/kept\n{users} refs/heads/moved\n"),
    );
    assert_eq!(project.plan().left, [Path::new(moved)]);
    project.undo();
    assert!(
        project.host_has(kept).trim() == old
            && !project.on_host(moved).exists()
            && project.on_host(object).exists()
    );
}

#[test]
fn a_packed_branch_comes_back_though_the_user_has_packed_others_since() {
    let (id, packed) = ("a".repeat(40), ".git/packed-refs");
    let project =
        Fixture::new(&[(packed, &format!("{id} refs/heads/side\n{id} refs/../../forged\n"))]);
    project.run(&[(packed, Some(""))]);
    project.host_writes(packed, &format!("{id} refs/heads/mine\n"));
    assert!(project.plan().left.is_empty());
    project.undo();
    assert_eq!(project.host_has(".git/refs/heads/side").trim(), id);
    assert!(project.host_has(packed).contains("mine") && !project.on_host("forged").exists());
}

#[test]
fn an_edit_of_the_users_that_the_guest_wiped_comes_back() {
    for (mine, force, back) in
        [("guest\n2\nmine\n", false, "1\n2\nmine\n"), ("mine\n", true, "mine\n")]
    {
        let project = Fixture::new(&[("file", "1\n2\n3\n")]);
        project.run(&[("file", Some("guest\n2\n3\n"))]);
        project.host_writes("file", mine);
        project.run(&[("file", Some("1\n2\n3\n"))]);
        let Fixture { context, history, .. } = &project;
        let undo = Undo::plan(
            context,
            history,
            None,
            &history.steps().unwrap(),
            Options { paths: &[], force },
        )
        .unwrap();
        undo.run(context, history, None, Kind::Undo).unwrap();
        assert_eq!(project.host_has("file"), back);
    }
}

#[test]
fn an_undo_that_was_cut_short_is_finished_and_not_taken_back() {
    let project = Fixture::new(&[("a", "0"), ("b", "0"), ("c", "0")]);
    project.run(&[("a", Some("1")), ("b", None), ("c", Some("1"))]);
    let undo = project.plan();
    // As a kill leaves it, after the first file.
    undo.run(&project.context, &project.history, None, Kind::Undo).unwrap();
    fs::write(project.history.steps().unwrap()[1].path.join("unfinished"), "").unwrap();
    fs::remove_file(project.on_host("b")).unwrap();
    project.host_writes("c", "mine");
    project
        .history
        .unfinished()
        .unwrap()
        .unwrap()
        .finish(&project.context, &project.history, None)
        .unwrap();
    assert_eq!(["a", "b", "c"].map(|path| project.host_has(path)), ["0", "0", "mine"]);
}

#[test]
fn a_forged_history_writes_nothing_outside_the_project() {
    let (project, forged) = (Fixture::new(&[]), ["../outside/made", "link/made"]);
    fs::create_dir(project.scratch.path().join("outside")).unwrap();
    std::os::unix::fs::symlink("../outside", project.on_host("link")).unwrap();
    project.run(&[("file", Some(""))]);
    let step = project.history.steps().unwrap().remove(0);
    let log = Log::open(&File::open(step.path.join("project")).unwrap().into(), LOG).unwrap();
    for path in forged {
        log.append(&Record::Before(path.into(), Version::of_state(State::Directory))).unwrap();
        log.append(&Record::After(path.into(), Version::default())).unwrap();
    }
    assert_eq!(step.segments(Area::Project).unwrap().len(), 2);
    let undo = project.plan();
    assert!(undo.refuse_conflicts("undone").is_err());
    undo.run(&project.context, &project.history, None, Kind::Undo).unwrap();
    assert_eq!(fs::read_dir(project.scratch.path().join("outside")).unwrap().count(), 0);
}
