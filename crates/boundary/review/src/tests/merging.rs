//! Edits on both sides, with and without a fixed view.

use std::fs;

use super::{Fixture, NOTHING};

const TEXT: &str = "1\n2\n3\n4\n5\n";

fn edited(lines: &[(&str, &str)]) -> String {
    lines.iter().fold(TEXT.into(), |text, (old, new)| text.replace(old, new))
}

#[test]
fn a_stale_copy_reverts_no_edit_of_the_hosts_whichever_version_it_was_made_of() {
    let project = Fixture::committed(&[("tracked", TEXT)], false);
    project.host_writes("later", TEXT);
    for path in ["tracked", "later"] {
        project.host_writes(path, &edited(&[("1", "one")]));
        let copy = project.guest_reads(path);
        project.host_writes(path, &edited(&[("1", "one"), ("3", "three")]));
        project.guest_reads(path);
        project.guest_writes(path, &copy.replace('5', "five"));
    }
    assert!(project.patch().iter().all(|line| line != "-three" && line != "+one"));
    project.apply();
    let all = edited(&[("1", "one"), ("3", "three"), ("5", "five")]);
    assert_eq!(["tracked", "later"].map(|path| project.host_has(path)), [&*all; 2]);
    assert_eq!(project.guest_reads("later"), all);
}

#[test]
fn the_guest_can_rework_a_line_of_the_hosts_only_if_it_has_read_that() {
    let project = Fixture::committed(&[("read", TEXT), ("unread", TEXT)], false);
    for path in ["read", "unread"] {
        project.host_writes(path, &edited(&[("3", "host")]));
        (path == "read").then(|| project.guest_reads(path));
        project.guest_writes(path, &edited(&[("3", "guest")]));
    }
    assert_eq!(project.summary(&[]), ["modified read", "modified unread (conflict)"]);
    project.apply();
    assert_eq!(
        project.host_has("unread"),
        edited(&[("3", "<<<<<<< host\nhost\n=======\nguest\n>>>>>>> sandbox")])
    );
    assert_eq!(project.summary(&[]), NOTHING);
}

#[test]
fn what_only_takes_back_an_edit_of_the_hosts_is_left_out_unless_named() {
    let project = Fixture::committed(&[("fixed", TEXT)], false);
    ["fixed", "new"].into_iter().for_each(|path| project.host_writes(path, "mine"));
    project.guest_writes("fixed", TEXT);
    project.guest_removes("new");
    assert_eq!((project.summary(&[]).len(), project.changes(&[]).reverted.len()), (0, 2));
    assert_eq!(project.summary(&["new"]), ["deleted new"]);
    project.apply();
    assert_eq!(["fixed", "new"].map(|path| project.guest_reads(path)), ["mine"; 2]);
}

#[test]
fn an_edit_of_the_hosts_follows_a_file_that_the_guest_has_moved() {
    let project = Fixture::committed(&[("old", TEXT)], false);
    project.layer().rename("old".as_ref(), "new".as_ref()).unwrap();
    project.host_writes("old", "mine");
    project.apply();
    assert!(project.host_has("new") == "mine" && !project.on_host("old").exists());
}

#[test]
fn the_guest_can_move_a_new_file_of_the_hosts_and_make_one_that_the_host_has_removed() {
    let project = Fixture::committed(&[("removed", TEXT)], false);
    project.host_writes("old", "mine");
    fs::remove_file(project.on_host("removed")).unwrap();
    project.layer().rename("old".as_ref(), "new".as_ref()).unwrap();
    project.guest_writes("removed", "again");
    assert_eq!(project.summary(&[]), ["added new", "deleted old", "added removed"]);
}

#[test]
fn a_line_that_the_host_added_can_be_reworked_and_is_dropped_only_by_force() {
    let project = Fixture::committed(&[("dropped", TEXT), ("reworked", TEXT)], false);
    for (path, edit) in [("dropped", ("5", "five")), ("reworked", ("1\n", "1\nguest\n"))] {
        project.host_writes(path, &edited(&[("1\n", "1\nmine\n")]));
        project.guest_reads(path);
        project.guest_writes(path, &edited(&[edit]));
    }
    assert_eq!(project.summary(&[]), ["modified dropped", "modified reworked"]);
    let mut changes = project.changes(&[]);
    assert_eq!(changes.stale, [std::path::Path::new("dropped")]);
    changes.prefer_theirs(&["dropped".into()]);
    project.try_apply(&changes).unwrap();
    assert_eq!(project.host_has("dropped"), edited(&[("5", "five")]));
}

#[test]
fn a_snapshot_outlives_the_hosts_files_and_copies_only_what_git_lacks_or_converts() {
    let attributes = "crlf eol=crlf\nfiltered filter=any\n";
    let files =
        [(".gitattributes", attributes), ("crlf", "a\r\n"), ("filtered", "f"), ("dir/plain", TEXT)];
    let project = Fixture::committed(&files, true);
    let kept = fs::read_dir(project.review.project_layer().join("contents")).unwrap();
    let kept: Vec<_> = kept.map(|entry| fs::read(entry.unwrap().path()).unwrap()).collect();
    assert_eq!(["a\r\n", "f", TEXT].map(|text| kept.contains(&text.into())), [true, true, false]);

    [".git", "dir"].into_iter().for_each(|path| fs::remove_dir_all(project.on_host(path)).unwrap());
    ["crlf", "filtered", "new"].into_iter().for_each(|path| project.host_writes(path, "later"));
    assert_eq!(files.map(|(path, _)| project.guest_reads(path)), files.map(|(_, text)| text));
    assert!(
        project.layer().open_path("new".as_ref()).is_err()
            && project.layer().open_path(".git/HEAD".as_ref()).is_ok()
    );
}

#[test]
fn a_git_directory_outside_the_project_is_not_read() {
    let other = Fixture::committed(&[("private", TEXT)], false);
    let project = Fixture::new(&[]);
    project.host_writes(".git", &format!("gitdir: {}\n", other.on_host(".git").display()));
    project.review.restart(&project.context).unwrap();
    assert_eq!(
        fs::read_dir(project.review.project_layer().with_extension("base").join("objects"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn a_snapshot_gets_the_hosts_edits_by_sync_alone() {
    let project = Fixture::committed(&[("both", TEXT), ("dir/gone", TEXT)], true);
    project.guest_writes("both", &edited(&[("1", "guest")]));
    ["dir/gone", "dir"].into_iter().for_each(|path| project.guest_removes(path));
    project.host_writes("both", &edited(&[("5", "host")]));
    project.apply();
    assert_eq!(project.host_has("both"), edited(&[("1", "guest"), ("5", "host")]));
    assert_eq!(project.guest_reads("both"), edited(&[("1", "guest")]));
    assert!(project.layer().open_path("dir".as_ref()).is_err() && !project.on_host("dir").exists());

    project.guest_writes("both", &edited(&[("1", "guest"), ("3", "more")]));
    project.host_writes("new", "host");
    project.review.sync(&project.context, &project.changes(&[]), false).unwrap();
    assert_eq!(
        project.guest_reads("both"),
        edited(&[("1", "guest"), ("3", "more"), ("5", "host")])
    );
    assert_eq!(
        (project.guest_reads("new"), project.summary(&[])),
        ("host".into(), vec!["modified both".into()])
    );
}

#[test]
fn an_apply_and_a_discard_can_be_undone_and_so_can_that() {
    for snapshot in [false, true] {
        let project = Fixture::committed(&[("both", TEXT), ("dir/gone", TEXT)], snapshot);
        project.guest_writes("both", &edited(&[("1", "guest")]));
        project.guest_writes("deep/new", "guest");
        ["dir/gone", "dir"].into_iter().for_each(|path| project.guest_removes(path));
        let pending = project.summary(&[]);
        project.apply();
        project.host_writes("both", &edited(&[("1", "guest"), ("5", "host")]));
        project.undo();
        assert_eq!(
            [project.host_has("both"), project.host_has("dir/gone")],
            [edited(&[("5", "host")]), TEXT.into()]
        );
        assert!(project.summary(&[]) == pending && !project.on_host("deep").exists());
        project.undo();
        assert!(project.summary(&[]).is_empty() && project.host_has("deep/new") == "guest");
        project.undo();

        project
            .review
            .record_discard(&project.context, (&project.history, super::SANDBOX), &[])
            .unwrap();
        project.discard(&[""]);
        project.review.restart(&project.context).unwrap();
        assert_eq!(project.summary(&[]), NOTHING);
        project.undo();
        assert_eq!(project.summary(&[]), pending);
        project.apply();
        assert_eq!(project.host_has("both"), edited(&[("1", "guest"), ("5", "host")]));
    }
}

#[test]
fn an_lfs_object_arrives_only_under_its_own_hash() {
    let project = Fixture::committed(&[("file", TEXT)], false);
    let id = brig_base::digest::Digest::of("large").hex().to_owned();
    let path = format!(".git/lfs/objects/{}/{}/{id}", &id[..2], &id[2..4]);
    project.guest_writes(&path, "forged");
    assert!(project.review.import_lfs_objects().is_err() && !project.on_host(&path).exists());
    project.guest_writes(&path, "large");
    project.review.import_lfs_objects().unwrap();
    assert_eq!(
        (project.host_has(&path), project.review.new_lfs_objects()),
        ("large".into(), Ok(0))
    );
}

#[test]
fn a_deleted_directory_goes_whole_when_it_is_applied_again_after_an_undo() {
    let project = Fixture::new(&[("top/sub/file", "0"), ("top/other", "0")]);
    fs::create_dir_all(project.on_host("top/empty/too")).unwrap();
    ["top/sub/file", "top/sub", "top/empty/too", "top/empty", "top/other", "top"]
        .iter()
        .for_each(|path| project.guest_removes(path));
    for _ in 0..2 {
        project.apply();
        assert!(!project.on_host("top").exists());
        project.undo();
        assert!(
            project.on_host("top/sub/file").exists() && project.on_host("top/empty/too").exists()
        );
        assert!(project.layer().open_path("top".as_ref()).is_err());
    }
}
