//! What undo does for files, renames, and a guest that tries to get round it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brig_review::undo::{Options, Selection};
use brig_versions::history::record::Record;
use brig_versions::history::recorder::Instruction;
use brig_versions::log::Log;
use brig_versions::state::State;
use brig_versions::version::{Stamp, Version};

use super::{FORCE, Project, assert_same};

/// A binary file that is too large to be known by its digest.
const LARGE: &str = "head -c 17M /dev/urandom > large";

#[test]
fn a_deleted_file_is_kept_with_no_copy_and_comes_back_as_itself() {
    let project =
        Project::with(&format!("mkdir data; cd data; {LARGE}; echo small > small"), Some(0), None);
    let identity = || project.host("stat -c '%i %y %h' data/*");
    let before = identity();
    project.round_trip(|guest| guest.remove("data").unwrap());
    assert!(project.copied_bytes() < 100_000 && identity() == before);
}

#[test]
fn a_renamed_directory_is_one_record_and_moves_back_with_the_users_edits() {
    let project =
        Project::with("mkdir -p data/sub; seq 9 | tee data/{1..50} > data/sub/f", Some(0), None);
    project.turn(|guest| {
        guest.rename("data", "old").and_then(|()| guest.replace("old/sub/f", "guest\n")).unwrap()
    });
    assert!(project.host("find ../state -name log -printf %s").parse::<u64>().unwrap() < 1000);
    let shown = project.plan(1).changes(&project.context, &project.history, &[], true).unwrap();
    assert_eq!(
        (shown.renames[0].to.to_str(), shown.files[0].path.to_str(), shown.count()),
        (Some("old"), Some("old/sub/f"), 2)
    );
    project.host("echo mine | tee old/1 > old/new");
    project.undo(1);
    assert_eq!(project.host("ls; cat data/1 data/new; tail -n1 data/sub/f"), "data\nmine\nmine\n9");
}

#[test]
fn renames_that_need_each_others_places_are_taken_back() {
    let project = Project::new(
        "mkdir -p a/in b d; echo a > a/in/f; echo b > b/f; echo d > d/f; echo x > x; echo y > y",
    );
    project.round_trip(|guest| guest.rename_with("a", "b", libc::RENAME_EXCHANGE).unwrap());
    project.round_trip(|guest| {
        [("x", "t"), ("y", "x"), ("t", "y"), ("a/in", "in"), ("a", "in/a")]
            .iter()
            .for_each(|(from, to)| guest.rename(from, to).unwrap())
    });
    project.round_trip(|guest| {
        guest
            .rename("d/f", "f")
            .and_then(|()| guest.remove("d"))
            .and_then(|()| guest.rename("f", "d"))
            .unwrap();
        guest
            .rename("b", "b.old")
            .and_then(|()| guest.mkdir("b"))
            .and_then(|()| guest.write("b/f", "new"))
            .unwrap();
        guest.rename("x", "y").unwrap();
    });
}

#[test]
fn a_file_that_is_saved_by_way_of_a_backup_is_merged_with_the_users_edit() {
    let project = Project::new("seq 9 | tee vim > git");
    project.turn(|guest| {
        let edited = "guest\n2\n3\n4\n5\n6\n7\n8\n9\n";
        guest
            .rename("vim", "vim~")
            .and_then(|()| guest.write("vim", edited))
            .and_then(|()| guest.remove("vim~"))
            .unwrap();
        guest.remove("git").and_then(|()| guest.write("git", edited)).unwrap();
    });
    project.host("sed -i s/9/mine/ git vim");
    project.undo(1);
    assert_eq!(project.host("grep '[a-z]' *"), "git:mine\nvim:mine");
}

#[test]
fn a_rename_whose_origin_is_taken_is_a_conflict_and_force_loses_neither() {
    let project = Project::new("mkdir data; echo old > data/f");
    project.turn(|guest| guest.rename("data", "moved").unwrap());
    project.host("mkdir data; echo mine > data/f");
    assert!(project.plan(1).refuse_conflicts("undone").is_err());
    project.run(project.plan_with(1, FORCE));
    assert_eq!(project.host("grep -r . . | sort"), "./data.before-undo/f:mine\n./data/f:old");
}

#[test]
fn force_stops_once_at_an_edit_of_the_users_that_nothing_else_could_bring_back() {
    let project = Project::new("echo first > f");
    project.turn(|guest| {
        for edit in ["second", "third"] {
            guest.write("f", "guest").unwrap();
            project.host(&format!("echo {edit} > f"));
        }
        guest.write("f", "guest again").unwrap();
    });
    for (count, expected, halted) in [(1, "third", 1), (2, "second", 1), (3, "first", 0)] {
        let undo = project.plan_with(count, FORCE);
        assert_eq!(undo.halted().count(), halted);
        project.run(undo);
        assert_eq!(project.host("cat f"), expected);
    }
}

#[test]
fn a_rename_goes_back_into_a_directory_whose_name_a_file_has_taken() {
    let project = Project::new("echo 1 > x; echo 2 > a; mkdir d; echo 3 > d/f");
    project.round_trip(|guest| {
        guest
            .remove("a")
            .and_then(|()| guest.mkdir("a"))
            .and_then(|()| guest.rename("x", "a/x"))
            .unwrap()
    });
    project.turn(|guest| guest.rename("d/f", "f").unwrap());
    project.host("rmdir d; echo mine > d");
    assert!(project.plan(1).refuse_conflicts("undone").is_err());
    project.run(project.plan_with(1, FORCE));
    assert_eq!(project.host("cat d/f d.before-undo | xargs"), "3 mine");
}

#[test]
fn a_file_that_the_user_made_anew_between_two_steps_gets_one_edit() {
    let project = Project::new("echo first > f");
    project.turn(|guest| guest.remove("f").unwrap());
    project.host("echo first > f");
    project.turn(|guest| guest.write("f", "guest").unwrap());
    project.undo(2);
    assert_eq!(project.host("cat f"), "first");
}

#[test]
fn a_file_and_a_directory_that_both_had_one_name_are_a_conflict() {
    let project = Project::new("mkdir d; echo 1 > d/f");
    project.turn(|guest| guest.rename("d/f", "f").unwrap());
    project.host("rmdir d; echo mine > d");
    project.turn(|guest| guest.rename("d", "e").unwrap());
    assert!(project.plan(2).refuse_conflicts("undone").is_err());
    project.run(project.plan_with(2, FORCE));
    assert_eq!(project.host("cat d/f d.before-undo | xargs"), "1 mine");
}

#[test]
fn two_files_that_were_renamed_from_one_name_are_a_conflict() {
    let project = Project::new("echo 1 > log");
    project.turn(|guest| guest.rename("log", "one").unwrap());
    project.host("echo 2 > log");
    project.turn(|guest| guest.rename("log", "two").unwrap());
    assert!(project.plan(2).refuse_conflicts("undone").is_err());
    project.run(project.plan_with(2, FORCE));
    assert_eq!(project.host("cat log log.before-undo | sort | xargs"), "1 2");
}

#[test]
fn a_path_in_a_renamed_directory_is_taken_back_by_itself() {
    let project = Project::new("mkdir data; echo 1 | tee data/a data/b > data/c");
    project.turn(|guest| {
        guest
            .rename("data", "old")
            .and_then(|()| guest.write("old/a", "2"))
            .and_then(|()| guest.remove("old/b"))
            .unwrap()
    });
    let paths = ["old/a", "data/b"].map(PathBuf::from);
    project.run(project.plan_with(1, Options { paths: &paths, force: false }));
    assert_eq!(project.host("grep -r . . | sort | xargs"), "./data/a:1 ./data/b:1 ./old/c:1");
}

#[test]
fn a_large_file_costs_only_what_is_overwritten_and_so_does_its_undo() {
    let project = Project::with(LARGE, Some(200_000), None);
    let before = project.files();
    let inode = project.host("stat -c %i large");
    project.turn(|guest| {
        guest
            .write_at("large", Some(5000), "one")
            .and_then(|()| guest.write_at("large", None, "end"))
            .unwrap()
    });
    project.turn(|guest| guest.set_time("large", (9, 0)).unwrap());
    project.turn(|guest| {
        guest
            .punch("large", 4096, 20_000)
            .and_then(|()| guest.truncate("large", (17 << 20) - 9000))
            .unwrap()
    });
    let after = project.files();
    for (count, expected) in [(2, &before), (1, &after), (1, &before)] {
        project.undo(count);
        assert_same(&project.files(), expected, "");
    }
    assert!(project.copied_bytes() < 500_000 && project.host("stat -c %i large") == inode);
    project.round_trip(|guest| {
        guest
            .write_at("large", Some(0), "two")
            .and_then(|()| guest.rename("large", "gone"))
            .and_then(|()| guest.remove("gone"))
            .unwrap()
    });
}

#[test]
fn a_guest_that_puts_a_files_time_back_hides_no_change() {
    let project = Project::new(&format!("{LARGE}; echo old > small"));
    project.round_trip(|guest| {
        for name in ["large", "small"] {
            let time = Stamp::of(fs::File::open(project.top.join(name)).unwrap()).unwrap().modified;
            guest.write_at(name, Some(0), "new").and_then(|()| guest.set_time(name, time)).unwrap();
        }
    });
}

#[test]
fn a_kept_file_cannot_be_written_through_a_handle_or_another_name() {
    let project = Project::new("echo mine | tee open replaced > linked");
    project.round_trip(|guest| {
        let [open, replaced] =
            ["open", "replaced"].map(|name| guest.open(name, libc::O_RDONLY).unwrap());
        guest.remove("open").and_then(|()| guest.replace("replaced", "new")).unwrap();
        for file in [open, replaced] {
            guest.put(guest.reopen(file.node, libc::O_WRONLY).unwrap(), Some(0), b"lost").unwrap();
        }
        guest.link("linked", "twin").and_then(|()| guest.write("twin", "lost")).unwrap();
    });
    project.turn(|guest| {
        // More names than a node remembers.
        (0..12).for_each(|number| guest.link("linked", format!("twin{number}")).unwrap());
        guest.write("twin11", "lost").unwrap();
    });
    project.run(project.plan_with(1, FORCE));
    assert_eq!(
        project.host("grep -r . . | sort | xargs"),
        "./linked:mine ./open:mine ./replaced:mine"
    );
}

#[test]
fn a_file_that_was_open_when_the_host_went_down_is_undone_but_not_a_later_edit() {
    let mut project = Project::new("echo mine | tee a > b");
    for name in ["a", "b"] {
        project.guest.write(name, "first").unwrap();
        project
            .guest
            .put(project.guest.open(name, libc::O_WRONLY).unwrap(), None, b" half")
            .unwrap();
    }
    project.crash();
    project.host("sleep 0.1; echo later >> b");
    assert!(project.plan(1).refuse_conflicts("undone").unwrap_err().to_string().contains("↳ b\n"));
    project.run(project.plan_with(1, Options { paths: &["a".into()], force: false }));
    assert_eq!(project.host("cat a"), "mine");
}

#[test]
fn a_path_longer_than_the_kernel_takes_comes_back() {
    let descend = "name=$(printf %0200d 0); for n in {1..30}; do";
    let project = Project::new(&format!("{descend} mkdir $name; cd $name; done; echo deep > file"));
    project.turn(|guest| guest.remove("").unwrap());
    project.undo(1);
    assert_eq!(project.host(&format!("{descend} cd $name; done; cat file")), "deep");
}

#[test]
fn an_edit_of_the_users_that_the_guest_wiped_comes_back() {
    for (mine, force, back) in
        [("guest\\n2\\nmine\\n", false, "1\n2\nmine"), ("mine\\n", true, "mine")]
    {
        let project = Project::new("seq 3 > file");
        project.turn(|guest| guest.write("file", "guest\n2\n3\n").unwrap());
        project.host(&format!("printf '{mine}' > file"));
        project.turn(|guest| guest.write("file", "1\n2\n3\n").unwrap());
        project.run(project.plan_with(2, Options { paths: &[], force }));
        assert_eq!(project.host("cat file"), back);
    }
}

#[test]
fn a_file_that_an_undo_edits_gets_a_new_time_so_that_it_is_built_again() {
    let project = Project::new("echo old > main.c; touch -d 2001-01-01 main.c");
    project.round_trip(|guest| guest.replace("main.c", "new").unwrap());
    assert!(project.top.join("main.c").metadata().unwrap().mtime() > 1 << 30);
}

#[test]
fn an_undo_that_was_cut_short_is_finished_and_not_taken_back() {
    let project = Project::new("mkdir a b; echo a > a/f; echo b > b/f; echo 0 | tee c d > e");
    let before = project.files();
    project.turn(|guest| {
        guest
            .rename("a", "old")
            .and_then(|()| guest.mkdir("a"))
            .and_then(|()| guest.write("a/f", "a\n"))
            .unwrap();
        guest
            .rename("b", "old/b")
            .and_then(|()| guest.remove("c"))
            .and_then(|()| guest.write("d", "1"))
            .unwrap();
    });
    let step = project.record(project.plan(1));
    // It stops in the middle, with `old` under its temporary name.
    project.host("touch a/obstacle");
    assert!(step.finish(&project.context, &project.history, None).is_err());
    project.host("rm -r a");
    for _ in 0..2 {
        let unfinished = project.history.unfinished().unwrap().unwrap();
        unfinished.finish(&project.context, &project.history, None).unwrap();
        assert_same(&project.files(), &before, "");
    }
}

#[test]
fn a_whole_run_is_all_its_turns_and_no_count_of_steps_drops_one() {
    let mut project = Project::new("echo 0 > file");
    project.turn(|guest| guest.write("file", "first run").unwrap());
    project.instruct(Instruction::EndRun);
    (0..50).for_each(|turn| project.turn(|guest| guest.write("file", turn.to_string()).unwrap()));
    project
        .turn(|guest| guest.write("scratch", "").and_then(|()| guest.remove("scratch")).unwrap());
    project.history.prune(u64::MAX, &Default::default()).unwrap();
    assert_eq!(project.last_steps(99, &[]).counted.len(), 51);
    project.undo(1);
    assert_eq!(project.host("cat file"), "48");
    let run = Selection::since_last_run(project.history.steps().unwrap(), &[]).unwrap();
    project.undo(run.counted.len());
    assert_eq!(project.host("cat file"), "first run");
}

#[test]
fn past_its_week_a_step_stays_only_among_the_newest_or_for_a_checkpoint() {
    let mut project = Project::new("");
    (0..25).for_each(|turn| project.turn(|guest| guest.write("file", turn.to_string()).unwrap()));
    project.host("cd ../state/steps/*; n=1000; for step in *; do mv $step $((++n))-run-1; done");
    let mut count = |needed_from: u64, sandboxes: &[&str]| {
        project.history.prune(needed_from, &sandboxes.iter().copied().collect()).unwrap();
        project.history.steps().unwrap().len()
    };
    assert_eq!(
        [count(1003, &[super::SANDBOX]), count(u64::MAX, &[super::SANDBOX]), count(u64::MAX, &[])],
        [23, 20, 0]
    );
}

#[test]
fn a_forged_history_writes_nothing_outside_the_project() {
    let project =
        Project::new("mkdir ../outside; echo private > ../outside/file; ln -s ../outside link");
    project.turn(|guest| guest.write("file", "").unwrap());
    let step = project.history.steps().unwrap().remove(0);
    let directory =
        fs::File::open(project.state.join("steps").join(step.path()).join("project")).unwrap();
    let log = Log::open(&directory.into(), "log").unwrap();
    for path in ["../outside/made", "link/made"] {
        log.append(&Record::Before(path.into(), Version::of_state(State::Directory))).unwrap();
        log.append(&Record::After(path.into(), Version::default())).unwrap();
    }
    for (from, to) in
        [("../outside/moved", "file"), ("stolen", "../outside/file"), ("stolen", "link/file")]
    {
        log.append(&Record::Moved { from: from.into(), to: to.into(), inode: 0, time: 0 }).unwrap();
    }
    let undo = project.plan(1);
    assert!(undo.refuse_conflicts("undone").is_err());
    assert!(undo.left().all(|path| !path.starts_with("..")));
    let step = undo.record(&project.history, super::SANDBOX, super::Kind::Undo).unwrap();
    project.finish(&step);
    assert_eq!(project.host("ls ../outside; ls"), "file\nlink");
    assert!(!Path::new(&project.top).join("stolen").exists());
}
