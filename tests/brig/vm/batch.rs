use rustix::process::Signal;
use serde_json::Value;

use super::review::with_repository;
use crate::support::{World, eventually, signal};

impl World {
    /// Writes `~/night.yaml`, whose tasks are each a name, a script, and further keys.
    pub fn batch(&self, head: &str, tasks: &[(&str, &str, &str)]) {
        let tasks = tasks.iter().map(|(name, script, more)| {
            format!("  - {{name: {name}, args: [-c, {}], {more}}}\n", Value::from(*script))
        });
        self.write(
            "night.yaml",
            format!(
                "apiVersion: brig.sh/v1alpha1\nname: night\n{head}\ntasks:\n{}",
                String::from_iter(tasks)
            ),
        );
    }

    pub fn tasks(&self) -> Vec<Value> {
        self.brig("batch status night --json").json()["data"]["tasks"].as_array().unwrap().clone()
    }

    /// Each task's state, exit status, check and number of changed files.
    pub fn outcomes(&self) -> Vec<String> {
        let outcome = |task: &Value| {
            format!(
                "{} {} {} {} {}",
                task["name"], task["state"], task["exit"], task["check"], task["change"]["files"]
            )
        };
        self.tasks()
            .iter()
            .map(|task| outcome(task).replace('"', "").replace(" null", ""))
            .collect()
    }
}

const RUN: &str = "env -C demo brig batch run ../night.yaml";

#[test]
fn each_task_ends_as_a_session_of_its_own() {
    let world = with_repository("echo old > file");
    world.policy("closed", "default: deny");
    world.in_demo("echo uncommitted > new; echo secret > .env; brig run -d --hide .env host@.; brig policy attach closed .").ok();
    world.batch(
        "agent: host\ncheck: grep -q fixed file",
        &[
            ("fix", "cat new; test ! -s .env; getent hosts a.test; echo fixed > file; git commit -qm fix file; echo kept > /opt/root", ""),
            ("try", "cat file; echo other > file", "attempts: 2"),
            ("crash", "exit 3", ""),
            ("hang", "touch begun; sleep 999", "timeout: 15s"),
        ],
    );
    let ran = world
        .run(&format!("{RUN} --jobs 3"))
        .fails(1, "fix: passed (changed: 1 file, +1 -1, commits)");
    assert!(ran.stdout.ends_with("night: 1 passed, 3 failed, 1 timed-out\n"), "{ran:?}");
    assert_eq!(
        world.outcomes(),
        [
            "fix passed 0 0 1",
            "try-1 failed 0 1 1",
            "try-2 failed 0 1 1",
            "crash failed 3 0",
            "hang timed-out 124 1"
        ]
    );
    assert_eq!(world.processes("qemu-system").len(), 1);
    assert_eq!(world.read("demo/file"), "old\n");
    assert_eq!(world.brig("logs --output host@night-fix").ok().trim(), "uncommitted");
    assert_eq!(world.brig("logs --output host@night-try-2").ok().trim(), "old");
    assert!(world.brig("report host@night-fix").ok().contains("a.test"));
    assert_eq!(world.inside("host@night-fix", "cat /opt/root; test ! -s .env").ok(), "kept\n");
    assert_eq!(world.brig("policy check host@night-crash").ok().trim(), "closed");

    world.run(RUN).fails(1, "every task of night has finished");
    world.brig("apply host@night-fix -y").ok();
    assert_eq!(world.read("demo/file"), "fixed\n");
    world.brig("batch rm night").fails(1, "host@night-try-1: ");
    world.brig("batch rm night --force").ok();
    assert_eq!(world.brig("ls -q").ok().lines().count(), 1);
    assert!(!world.read(".config/brig/policies/attachments.yaml").contains("night"));
    world.brig("batch status night").fails(3, "no batch night");
}

mod outside {

    #[test]
    fn claude_code_does_a_targets_task_under_a_live_table_once_the_file_is_approved() {
        let mut world = crate::vm::agents::with_agents();
        let _model = crate::vm::agents::provider_asking(
            &mut world,
            &crate::vm::agents::CLAUDE_HOSTS,
            "cat /opt/set-up > edit.txt",
        );
        crate::vm::agents::store_claude_login(&mut world, &["user:inference"]);
        let target = "{profile: claude, overrides: {image: host}, args: [-p, go, --dangerously-skip-permissions], setup: [{run: echo once > /opt/set-up}]}";
        world.write("demo/Brigfile", format!("apiVersion: brig.sh/v1alpha1\nprofiles: {{claude: {{from: 'builtin:claude-code'}}}}\ntargets: {{dev: {target}}}\n"));
        world.write("demo/night.yaml", "apiVersion: brig.sh/v1alpha1\nname: night\ntarget: dev\ncheck: grep once edit.txt\ntasks: [{name: a}]\n");
        let mut terminal = world.terminal("env -C demo brig batch run night.yaml");
        terminal
            .expect("the task a")
            .expect("approve this run?")
            .send("y\n")
            .expect("STATE")
            .expect("1 running")
            .expect("night: 1 passed");
        let reference = world.tasks()[0]["ref"].as_str().unwrap().to_owned();
        world.brig(&format!("apply {reference} -y")).ok();
        assert_eq!(world.read("demo/edit.txt"), "once\n");
    }
}

mod slow {
    use super::*;

    #[test]
    fn an_interrupted_batch_repeats_no_finished_task() {
        let world = with_repository("echo old > file");
        let script = "cat file >> seen; touch ~/begun; until test -e ~/go; do sleep 0.2; done";
        world.batch("agent: host", &["a", "b", "c"].map(|name| (name, script, "")));
        let home = |task: &str, file: &str| {
            world.path(format!(".brig/homes/brig-host-night-{task}/{file}"))
        };
        let run_until = |task: &str| {
            let run = world.start(&format!("{RUN} --jobs 1 --json"));
            eventually(task, || std::fs::remove_file(home(task, "begun")).ok());
            run
        };
        let run = run_until("a");
        world.run(RUN).fails(1, "another command is running");
        drop(run);
        assert_eq!(world.outcomes(), ["a running", "b waiting", "c waiting"]);
        world.write("demo/file", "edited later\n");
        world.write(home("a", "go"), "");

        let run = run_until("b");
        drop(run);
        world
            .processes("")
            .into_iter()
            .for_each(|pid| drop(std::panic::catch_unwind(|| signal(pid, Signal::KILL))));
        eventually("the reboot", || world.processes("").is_empty().then_some(()));
        assert_eq!(world.outcomes(), ["a passed 0 1", "b interrupted", "c waiting"]);

        let mut run = run_until("b");
        world.brig("batch stop night").ok();
        assert_eq!(
            (run.status(), world.outcomes()),
            (1, ["a passed 0 1", "b stopped", "c stopped"].map(String::from).into())
        );
        assert!(world.processes("qemu-system").is_empty());

        world.write(home("b", "go"), "");
        world.shell("echo mem: 700 >> night.yaml").ok();
        let mut run = run_until("c");
        world.write(home("c", "go"), "");
        assert_eq!(run.status(), 0);
        let plan = world.run("BRIG_MEM= brig --json plan host@night-b").json();
        assert_eq!(plan["data"]["limits"]["mem"], 700);
        world
            .shell(&format!("sed -i '/name: a,/d' night.yaml; {RUN}"))
            .succeeds_with("also has 1 earlier task");
        for task in ["a", "c"] {
            assert!(world.brig(&format!("diff host@night-{task}")).ok().ends_with("@@\n+old\n"));
        }
    }
}
