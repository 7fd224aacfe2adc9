//! The history at its limit, and on a full disk.

use std::path::PathBuf;

use brig_versions::history::recorder::{Cause, Instruction};

use super::super::errno;
use super::{Guest, Project};

const LIMIT: Option<u64> = Some(1 << 20);

/// Replaces a file's bytes in place, so that only a copy can keep them.
fn overwrite(guest: &Guest, path: &str) -> std::io::Result<()> {
    guest.write(path, vec![b'g'; 400_000])
}

fn lost(project: &Project, count: usize) -> Vec<PathBuf> {
    project.plan(count).lost().cloned().collect()
}

#[test]
fn at_the_limit_a_change_of_the_users_file_fails_and_nothing_of_theirs_goes() {
    let project = Project::with(
        "git init -q; echo '*' > .gitignore; for f in a b c; do head -c 400000 /dev/urandom > $f; done",
        LIMIT,
        None,
    );
    let before = project.files();
    let outcomes = project.turn(|guest| ["a", "b", "c"].map(|path| errno(overwrite(guest, path))));
    assert_eq!(outcomes, [0, 0, libc::EDQUOT]);
    let refusals = project.instruct(Instruction::Report).unwrap();
    assert_eq!(
        (refusals.count, refusals.path.to_str(), refusals.cause),
        (1, Some("c"), Cause::Limit(1 << 20))
    );
    // A file that a link keeps does not count.
    project.turn(|guest| guest.remove("c").unwrap());
    project.undo(2);
    assert!(project.files() == before);
    project.instruct(Instruction::Limit(None));
    project.turn(|guest| overwrite(guest, "c").unwrap());
}

#[test]
fn output_gives_way_first_and_then_the_guests_own_versions() {
    let project = Project::with(
        "mkdir target; touch target/CACHEDIR.TAG; for f in target/out a b; do head -c 400000 /dev/urandom > $f; done",
        LIMIT,
        None,
    );
    project.turn(|guest| overwrite(guest, "made").unwrap());
    project.turn(|guest| guest.write("made", "second").unwrap());
    project.turn(|guest| guest.write("target/out", "second").unwrap());
    assert!(lost(&project, 2).is_empty());
    project.turn(|guest| guest.write("a", "second").unwrap());
    assert_eq!(lost(&project, 3), [PathBuf::from("target/out")]);
    project.turn(|guest| guest.write("b", "second").unwrap());
    assert_eq!(lost(&project, 4), ["made", "target/out"].map(PathBuf::from));
    assert_eq!(lost(&project, 5), [PathBuf::from("target/out")]);
}

#[test]
fn a_guest_cannot_make_the_users_file_expendable() {
    let tricks: [fn(&Guest) -> std::io::Result<&'static str>; 6] = [
        |guest| guest.write("data/CACHEDIR.TAG", "").map(|()| "data/db"),
        |guest| guest.rename("target/CACHEDIR.TAG", "data/CACHEDIR.TAG").map(|()| "data/db"),
        |guest| guest.rename("data/db", "target/db").map(|()| "target/db"),
        |guest| guest.rename("data", "node_modules").map(|()| "node_modules/db"),
        |guest| {
            guest
                .chmod("data/db", 0o600)
                .and_then(|()| guest.set_time("data/db", (5, 0)))
                .map(|()| "data/db")
        },
        |guest| guest.link("data/db", "twin").map(|()| "twin"),
    ];
    for (number, trick) in tricks.iter().enumerate() {
        let mut project = Project::with(
            "mkdir data target; touch package.json target/CACHEDIR.TAG; head -c 400000 /dev/urandom > data/db",
            Some(100_000),
            None,
        );
        let path = project.turn(|guest| trick(guest).unwrap());
        project.crash();
        assert_eq!(errno(project.guest.write(path, "lost")), libc::EDQUOT, "trick {number}");
    }
}

#[test]
fn a_checkpoint_makes_the_guests_files_the_users() {
    let project = Project::with("", Some(100_000), None);
    project.turn(|guest| overwrite(guest, "made").unwrap());
    project.turn(|guest| overwrite(guest, "made").unwrap());
    project.instruct(Instruction::EndRun);
    project.history.adopt_guests_files().unwrap();
    assert_eq!(errno(project.guest.write("made", "lost")), libc::EDQUOT);
}

#[test]
fn on_a_full_disk_a_change_is_kept_or_fails() {
    let project = Project::with(
        "mkdir data; head -c 100000 /dev/urandom | tee data/db > notes",
        Some(1 << 30),
        Some("1m"),
    );
    let before = project.files();
    project.host("head -c 970000 /dev/zero > ../state/filler");
    project.turn(|guest| {
        guest.rename("data", "old").unwrap();
        assert_eq!(errno(guest.remove("notes")), libc::ENOSPC);
    });
    project.host("cat /dev/zero > ../state/rest || true");
    assert_eq!(
        project.turn(|guest| [guest.rename("old", "other"), guest.write("new", "")].map(errno)),
        [libc::ENOSPC; 2]
    );
    assert_eq!(project.instruct(Instruction::Report).unwrap().cause, Cause::FullDisk);
    project.host("rm ../state/rest");
    project.undo(1);
    assert!(project.files() == before);
}

#[test]
fn on_a_full_disk_output_gives_way_to_the_users_file() {
    let project = Project::with(
        "mkdir target; touch target/CACHEDIR.TAG; head -c 600000 /dev/urandom | tee target/out > notes",
        Some(1 << 30),
        Some("1m"),
    );
    project.turn(|guest| guest.remove("target").and_then(|()| guest.remove("notes")).unwrap());
    assert!(
        lost(&project, 1).iter().all(|path| path.starts_with("target"))
            && !lost(&project, 1).is_empty()
    );
    project.run(project.plan(1));
    assert_eq!(project.host("wc -c < notes"), "600000");
}
