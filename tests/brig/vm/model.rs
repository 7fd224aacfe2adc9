//! Seeded interleavings of edits and git on both sides with the verbs that move work about. Each line
//! that the user writes is unique, and must be in the project after every step.
//!
//! `MODEL_SEED` and `MODEL_STEPS` run other sequences.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::review::with_repository;
use crate::support::{Ran, World, finish};

struct Model {
    world: World,
    chance: TestRng,
    is_reviewed: bool,
    /// Each with its file.
    users_lines: Vec<(String, String)>,
    /// The lines from this one on are newer than the review's base, so no edit of the guest's may cost them.
    since_base: usize,
    users_commit: String,
    trace: Vec<String>,
}

impl Model {
    fn pick(&mut self, count: u32) -> u32 {
        self.chance.next_u32() % count
    }

    fn host(&mut self, script: &str) -> Ran {
        let ran = self.world.in_demo(script);
        self.trace.push(format!("host, exit {}: {script}", ran.status));
        ran
    }

    fn guest(&mut self, script: &str) {
        self.trace.push(format!("guest: {script}"));
        finish(self.world.command("env -C demo brig sh . -c").arg(format!("{script}; true")), b"")
            .ok();
    }

    /// A verb may refuse a conflict, or find nothing to do.
    fn brig(&mut self, arguments: &str) -> bool {
        let ran = self.host(&format!("brig {arguments}"));
        let is_refusal =
            ["do not merge", "nothing to undo"].iter().any(|text| ran.stderr.contains(text));
        assert!(ran.status == 0 || is_refusal, "{}\n{}", self.trace.join("\n"), ran.stderr);
        ran.status == 0
    }

    fn missing(&self, from: usize) -> Vec<&(String, String)> {
        let has = |(line, file): &&(String, String)| {
            std::fs::read_to_string(self.world.path(format!("demo/{file}")))
                .is_ok_and(|text| text.lines().any(|found| found == line))
        };
        self.users_lines[from..].iter().filter(|line| !has(line)).collect()
    }

    fn step(&mut self, number: u32) {
        let file = format!("f{}", self.pick(2));
        let place = self.pick(30) * 3 + 1;
        let insert = |who: &str, file: &str| format!("sed -i '/^{place}$/a{who}-{number}' {file}");
        match (self.pick(16), self.is_reviewed) {
            (0..=2, _) => {
                let file = if self.pick(4) == 0 { format!("new{number}") } else { file };
                self.host(&format!("test -e {file} || seq 90 > {file}; {}", insert("user", &file)))
                    .ok();
                self.users_lines.push((format!("user-{number}"), file));
            }
            (3..=5, _) => self.guest(&format!("cp {file} /opt/{file}; {}", insert("guest", &file))),
            (6, _) => {
                let more = [
                    "true",
                    "git pack-refs --all",
                    "git commit -q --amend -m amended --allow-empty; git reflog expire --expire=now --all; git gc -q --prune=now",
                ];
                let more = more[self.pick(3) as usize];
                self.users_commit = self
                    .host(&format!(
                        "git add -A; git commit -qm user --allow-empty; {more}; git rev-parse HEAD"
                    ))
                    .ok();
            }
            (7, _) => self.guest("git add -A; git commit -qm guest"),
            (8, true) => self.guest(&format!(
                "{} && cat /opt/{file} > {file}",
                insert("stale", &format!("/opt/{file}"))
            )),
            (9, true) => self.guest("git checkout -q -- .; git clean -fdq"),
            (10 | 11, true) if self.brig("apply . -y") => {
                assert!(self.missing(self.since_base).is_empty(), "{}", self.trace.join("\n"));
                // What the guest has removed of the base was its own doing, which the user takes back.
                if !self.missing(0).is_empty() {
                    assert!(self.brig("undo . --steps 1 -y") && self.brig("discard ."));
                    self.guest(&insert("guest", &file));
                    self.brig("discard .");
                }
                self.since_base = self.users_lines.len();
            }
            (12, true) if self.brig("sync .") => self.since_base = self.users_lines.len(),
            (8 | 9, false) => {
                let damage = [
                    "rm -rf ./* .git",
                    "git reset -q --hard; git clean -fdq; git gc -q",
                    "git stash -qu",
                ][self.pick(3) as usize];
                self.guest(&format!("touch made{number}; {damage}; touch left{number}"));
                assert!(self.brig("undo . --steps 1 -y"), "{}", self.trace.join("\n"));
                self.guest(&insert("guest", &file));
            }
            (13 | 14, _)
                if self
                    .trace
                    .last()
                    .is_some_and(|last| last.contains("guest-") || last.contains("apply")) =>
            {
                // Twice brings it back.
                (0..=self.pick(2)).for_each(|_| _ = self.brig("undo . --steps 1 -y"));
            }
            (15, _) => drop(self.brig("checkpoint restore . first -y")),
            _ => {}
        }
        let is_kept = self.world.in_demo(&format!(
            "git fsck --no-dangling; git merge-base --is-ancestor {} main",
            self.users_commit.trim()
        ));
        assert!(
            self.missing(0).is_empty() && is_kept.status == 0,
            "lost {:?} {}\n{}",
            self.missing(0),
            is_kept.stderr,
            self.trace.join("\n")
        );
    }
}

fn interleave(flag: &str) {
    let number = |name: &str, default: u32| {
        std::env::var(name).map_or(default, |text| text.parse().unwrap())
    };
    let mut seed = [flag.len() as u8; 32];
    seed[..4].copy_from_slice(&number("MODEL_SEED", 1).to_le_bytes());
    let world = with_repository("seq 90 | tee f0 > f1");
    let users_commit = world.in_demo(&format!("brig run -d {flag} host@. > /dev/null; brig checkpoint create . first > /dev/null; git rev-parse HEAD")).ok();
    let chance = TestRng::from_seed(RngAlgorithm::ChaCha, &seed);
    let is_reviewed = !flag.is_empty();
    let mut model = Model {
        world,
        chance,
        is_reviewed,
        users_lines: Vec::new(),
        since_base: 0,
        users_commit,
        trace: Vec::new(),
    };
    (0..number("MODEL_STEPS", 40)).for_each(|step| model.step(step));
}

#[test]
fn no_line_of_the_users_is_lost_under_review() {
    interleave("--review");
}

mod slow {
    use super::*;

    #[test]
    fn no_line_of_the_users_is_lost_without_review() {
        interleave("");
    }

    #[test]
    fn no_line_of_the_users_is_lost_under_a_snapshot() {
        interleave("--snapshot");
    }
}
