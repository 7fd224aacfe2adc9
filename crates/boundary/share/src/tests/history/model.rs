//! Seeded sequences of a guest's changes, a user's edits and git, and undos. After any of them, each
//! byte that the user had is in the project or can be had back by `undo`, and `git fsck` passes.
//!
//! `MODEL_SEED` and `MODEL_STEPS` run other sequences, and `MODEL_ROUNDS` more of them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use brig_review::undo::Options;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::{FORCE, Files, Guest, Project, assert_same};

const NAMES: [&str; 4] = ["a", "b", "c", "d"];

struct Dice {
    chance: TestRng,
    count: u32,
    trace: Vec<String>,
}

impl Dice {
    fn pick(&mut self, count: usize) -> usize {
        self.chance.next_u32() as usize % count
    }

    /// Mostly one that exists, or that lies in a directory which does.
    fn path(&mut self, files: &Files) -> PathBuf {
        let name = NAMES[self.pick(NAMES.len())];
        let known = files.iter().nth(self.pick(files.len() + 1));
        match known {
            Some((path, (mode, _)))
                if mode & libc::S_IFMT == libc::S_IFDIR && self.pick(2) == 0 =>
            {
                path.join(name)
            }
            Some((path, _)) if self.pick(4) > 0 => path.clone(),
            _ => name.into(),
        }
    }

    fn line(&mut self, who: &str) -> String {
        self.count += 1;
        format!("{who}-{}-line\n", self.count)
    }

    /// One system call or a few, which may well fail.
    fn change(&mut self, guest: &Guest, files: &Files) {
        let path = self.path(files);
        let other = self.path(files);
        let line = self.line("guest");
        let size = files.get(&path).map_or(0, |(_, bytes)| bytes.len());
        let kind = self.pick(16);
        let offset = self.pick(size + 1) as u64;
        let is_file =
            files.get(&path).is_some_and(|(mode, _)| mode & libc::S_IFMT == libc::S_IFREG);
        let (what, outcome) = match kind {
            0 => ("write", guest.write(&path, line)),
            1 => ("replace", guest.replace(&path, line)),
            2 => ("append", guest.write_at(&path, None, line)),
            3 | 4 => ("overwrite", guest.write_at(&path, Some(offset), line)),
            5 if is_file => ("truncate", guest.truncate(&path, offset)),
            6 | 7 => ("remove", guest.remove(&path)),
            8 => ("mkdir", guest.mkdir(&path)),
            9 => ("chmod", guest.chmod(&path, [0o700, 0o755][self.pick(2)])),
            10 => ("symlink", guest.symlink("nowhere", &path)),
            11 => ("exchange", guest.rename_with(&path, &other, libc::RENAME_EXCHANGE)),
            _ => ("rename", guest.rename(&path, &other)),
        };
        self.trace.push(format!(
            "guest: {what} {} {} at {offset}: {outcome:?}",
            path.display(),
            other.display()
        ));
    }
}

fn number(name: &str, default: u32) -> u32 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn rounds(default: u32) -> impl Iterator<Item = Dice> {
    let first = number("MODEL_SEED", 1);
    (first..first + number("MODEL_ROUNDS", default)).map(|round| {
        let mut seed = [0; 32];
        seed[..4].copy_from_slice(&round.to_le_bytes());
        Dice {
            chance: TestRng::from_seed(RngAlgorithm::ChaCha, &seed),
            count: 0,
            trace: vec![format!("MODEL_SEED={round}")],
        }
    })
}

const TREE: &str = "mkdir -p a/b c; for f in a/a a/b/c c/d d; do seq 9 | sed s,^,user-$f-, > $f; done; ln -s d a/d";

/// With nobody else at work, any number of steps goes back exactly, undos among them.
fn goes_back_exactly(mut dice: Dice, script: &str) {
    let mut project = Project::new(script);
    let mut states = vec![project.files()];
    for _ in 0..number("MODEL_STEPS", 12) {
        let steps = project.last_steps(usize::MAX, &[]).counted.len();
        if steps > 0 && dice.pick(3) == 0 {
            let count = dice.pick(steps.min(5)) + 1;
            dice.trace.push(format!("undo --steps {count}"));
            let undo = project.plan(count);
            let trace = dice.trace.join("\n");
            assert!(
                undo.refuse_conflicts("undone").is_ok() && undo.lost().count() == 0,
                "{:?} {:?}\n{trace}",
                undo.refuse_conflicts("undone"),
                undo.lost().next()
            );
            (!undo.is_empty()).then(|| project.run(undo));
            assert_same(&project.files(), &states[steps - count], &trace);
        } else {
            dice.trace.push("a turn".into());
            project.turn(|guest| {
                (0..=dice.pick(8)).for_each(|_| dice.change(guest, &project.files()))
            });
            (dice.pick(4) == 0).then(|| project.crash());
        }
        match project.last_steps(usize::MAX, &[]).counted.len() > steps {
            true => states.push(project.files()),
            false => assert_same(&project.files(), &states[steps], &dice.trace.join("\n")),
        }
    }
}

#[test]
fn any_changes_of_small_files_go_back_exactly() {
    rounds(40).for_each(|dice| goes_back_exactly(dice, TREE));
}

#[test]
fn any_changes_of_large_files_go_back_exactly() {
    let script = format!("{TREE}; head -c 1100000 /dev/urandom | tee a/c > b; truncate -s 17M a/c");
    rounds(3).for_each(|dice| goes_back_exactly(dice, &script));
}

/// The user's lines in these bytes. A guest's write may have cut into one.
fn users_lines(bytes: &[u8]) -> impl Iterator<Item = String> {
    let lines = bytes
        .split(|byte| *byte == b'\n')
        .filter(|line| line.starts_with(b"user-") && line.ends_with(b"-line"));
    lines.map(|line| String::from_utf8_lossy(line).into_owned())
}

fn assert_all_can_be_had(project: &Project, mut lines: BTreeSet<String>, trace: &str) {
    let mut found = |bytes: &[u8]| users_lines(bytes).for_each(|line| _ = lines.remove(&line));
    project.files().values().for_each(|(_, bytes)| found(bytes));
    let steps = project.last_steps(usize::MAX, &[]).counted.len();
    let mut halted = Vec::new();
    for count in 1..=steps {
        let undo = project.plan_with(count, FORCE);
        for change in undo.changes(&project.context, &project.history, &[], false).unwrap().files {
            found(&change.new.bytes().unwrap().unwrap_or_default());
        }
        halted.extend(undo.halted().next().map(|_| count));
    }
    // As brig says to, where an undo stops at an edit of the user's.
    for count in halted {
        for _ in 0..5 {
            let since = project.last_steps(usize::MAX, &[]).counted.len() - steps;
            let undo = project.plan_with(count + since, FORCE);
            let can_run = undo.refuse_conflicts("undone").is_ok() && !undo.is_empty();
            let goes_on = can_run && undo.halted().next().is_some();
            can_run.then(|| project.run(undo));
            project.files().values().for_each(|(_, bytes)| found(bytes));
            if !goes_on {
                break;
            }
        }
    }
    assert!(lines.is_empty(), "lost {lines:?}\n{trace}");
}

fn loses_nothing(mut dice: Dice, format: &str, limit: Option<u64>, disk: Option<&str>) {
    let project = Project::with(
        &format!("git init -q --ref-format={format}; {TREE}; git add .; git commit -qm first"),
        limit,
        disk,
    );
    let mut lines = BTreeSet::new();
    for step in 0..number("MODEL_STEPS", 24) {
        let is_full = disk.is_some() && dice.pick(4) == 0;
        is_full.then(|| {
            project.host(&format!(
                "cat /dev/zero > ../state/filler || truncate -s -{} ../state/filler",
                dice.pick(9) * 4096
            ))
        });
        match dice.pick(10) {
            0..=2 => project.turn(|guest| {
                (0..=dice.pick(5)).for_each(|_| dice.change(guest, &project.files()))
            }),
            3 | 4 => {
                let path = dice.path(&project.files());
                let line = dice.line("user");
                let script =
                    format!("test ! -L {0}; {{ echo; echo -n '{line}'; }} >> {0}", path.display());
                if project.shell(&script).output().unwrap().status.success() {
                    lines.insert(line.trim_end().to_owned());
                    dice.trace.push(format!("host: {script}"));
                }
            }
            5 | 6 => {
                let scripts = [
                    "git add -A; git commit -qm guest".into(),
                    format!("git worktree add -q tree{step}"),
                    format!("git switch -qc b{step}; git commit -qm guest --allow-empty; git switch -q -"),
                    "git for-each-ref --format='%(refname:short)' 'refs/heads/b*' | head -n1 | xargs git branch -D".into(),
                    "git stash -qu; git gc -q".into(),
                    "git reset -q --hard HEAD~; git clean -fdq".into(),
                ];
                let script = &scripts[dice.pick(scripts.len())];
                let is_whole = project.turn(|guest| project.replay(guest, script));
                dice.trace.push(format!("guest: {script}: {is_whole}"));
                if !is_whole
                    && project
                        .shell("git fsck")
                        .output()
                        .is_ok_and(|output| !output.status.success())
                {
                    // The guest was stopped halfway, which is for undo to mend.
                    project.host("rm -f ../state/filler");
                    project.run(project.plan(1));
                }
            }
            7 => {
                let scripts = [
                    "git add -A; git commit -qm mine".into(),
                    format!("git tag t{step}; git pack-refs --all"),
                    format!(
                        "git switch -qc b{step}; git commit -qm mine --allow-empty; git switch -q -"
                    ),
                    "git reflog expire --expire=now HEAD main; git gc -q --prune=now".into(),
                    "for tree in tree*; do git -C $tree commit -qm mine --allow-empty; done".into(),
                ];
                let script = &scripts[dice.pick(scripts.len())];
                dice.trace.push(format!(
                    "host: {script}: {}",
                    project.shell(script).output().unwrap().status
                ));
            }
            _ => {
                project.host("rm -f ../state/filler");
                let count = dice.pick(3) + 1;
                let force = dice.pick(2) == 0;
                let undo = project.plan_with(count, Options { paths: &[], force });
                if undo.refuse_conflicts("undone").is_ok() && !undo.is_empty() {
                    dice.trace.push(format!("undo --steps {count}, force: {force}"));
                    project.run(undo);
                }
            }
        }
        is_full.then(|| project.host("rm -f ../state/filler"));
        let checked = project.shell("git fsck --no-dangling").output().unwrap();
        let said = String::from_utf8_lossy(&[checked.stdout, checked.stderr].concat()).into_owned();
        assert!(
            checked.status.success() && Path::new(&project.top).join(".git").exists(),
            "{said}\n{}",
            dice.trace.join("\n")
        );
    }
    assert_all_can_be_had(&project, lines, &dice.trace.join("\n"));
}

#[test]
fn nothing_of_the_users_is_lost_with_loose_refs() {
    rounds(4).for_each(|dice| loses_nothing(dice, "files", None, None));
}

#[test]
fn nothing_of_the_users_is_lost_with_reftables() {
    rounds(4).for_each(|dice| loses_nothing(dice, "reftable", None, None));
}

mod slow {
    use super::*;

    #[test]
    fn nothing_of_the_users_is_lost_under_a_tiny_limit() {
        rounds(4).for_each(|dice| loses_nothing(dice, "files", Some(30_000), None));
    }

    #[test]
    fn nothing_of_the_users_is_lost_on_a_disk_that_fills() {
        rounds(4).for_each(|dice| loses_nothing(dice, "files", None, Some("16m")));
    }
}
