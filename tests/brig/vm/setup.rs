//! A target's cached set-up.

use rustix::process::Signal;

use crate::support::images::{Requests, reply, serve_http};
use crate::support::{REMOTE_ADDRESS, World, eventually, signal};

/// Each step says to the server that it runs.
const STEPS: &str = "policies: [closed]
guestDirs: [deps]
hide: [.env]
env: {MODE: test}
setup:
  - run: curl -s packages.test/first; (echo $MODE $GH_TOKEN; ls -A . ~) > /opt/first
  - run: curl -s packages.test/second; echo $(cat conf/*) $(ls -A . conf) $PWD > deps/second; touch conf/new stray
    inputs: [conf]";

fn with_server() -> (World, Requests) {
    let mut world = World::new().with_kernel();
    world.set("GH_TOKEN", "token-of-the-user");
    world.hosts(&format!("{REMOTE_ADDRESS} packages.test other.test"));
    let requests = world.remote(|| serve_http("0.0.0.0:80", |_| reply("200 OK", "")));
    (world, requests)
}

fn steps_run(requests: &Requests) -> String {
    let taken = std::mem::take(&mut *requests.lock().unwrap());
    taken.iter().map(|request| request.split(' ').nth(1).unwrap()).collect()
}

mod slow {
    use super::*;

    #[test]
    fn a_steps_cached_result_depends_only_on_its_inputs() {
        let (world, requests) = with_server();
        let checkout = |name: &str, lock: &str| {
            world.brigfile(name, STEPS);
            for (path, text) in
                [("conf/lock", lock), ("conf/.env", "hidden"), ("source", ""), ("deps/hosts", "")]
            {
                world.write(format!("{name}/{path}"), text);
            }
        };
        let inside = |name: &str, script: &str| {
            world.shell(&format!("cd {name}; brig sh --target dev -ec '{script}'"))
        };
        let seen = "xargs < /opt/first; cat deps/second";
        let expected = |lock: &str| {
            format!("test .: deps /root:\n{lock} .: conf deps conf: lock /opt/brig/project\n")
        };

        checkout("one", "1");
        world
            .start_target("one", "")
            .succeeds_with("step 2 of 2 wrote conf/new, stray, which no sandbox gets");
        assert_eq!(steps_run(&requests), "/first/second");
        assert_eq!(inside("one", seen).ok(), expected("1"));
        assert_eq!(
            world.shell("cd one; echo * */*").ok(),
            "Brigfile conf deps source conf/lock deps/hosts\n"
        );
        inside(
            "one",
            "cd /opt/brig/project; echo poison | tee /opt/first deps/second ~/kept; sync",
        )
        .ok();

        checkout("two", "1");
        world.start_target("two", "").ok();
        assert_eq!((steps_run(&requests), inside("two", seen).ok()), ("".into(), expected("1")));

        world.write("one/conf/lock", "2");
        world
            .shell("cd one; brig run -d")
            .succeeds_with("set-up step 2 or its inputs have changed");
        world.shell("cd one; brig run -d --recreate").ok();
        assert_eq!(steps_run(&requests), "/second");
        assert_eq!(inside("one", &format!("{seen}; cat ~/kept")).ok(), expected("2") + "poison\n");

        // The same commands with other variables, or another policy, could do anything else.
        world.shell("cd two; brig network allow . packages.test").ok();
        for (old, new) in [("MODE: test", "MODE: poison"), ("[closed]", "[]")] {
            world.brigfile("two", &STEPS.replace(old, new));
            world.start_target("two", "").fails(1, "was made from another configuration");
            world.start_target("two", "--recreate").ok();
            assert_eq!(steps_run(&requests), "/first/second");
        }

        world.brig("image prune").succeeds_with("of cached set-up steps");
        assert!(!world.path(".brig/setup/1").exists());
        let copies = "cd one; brig checkpoint create --target dev; brig fork --target dev try >&2; brig sh . -c 'rm deps/second'
        brig checkpoint restore --target dev 1 -y >&2; brig cp --target dev :deps/second out; cat out
        brig sh $(brig ls -q | grep -e -try-) cat deps/second; brig rm --target dev --session try >&2";
        assert_eq!(world.shell(copies).ok().matches("2 .: conf").count(), 2);
        assert_eq!(steps_run(&requests), "");
    }

    #[test]
    fn a_step_that_does_not_finish_changes_nothing() {
        let (world, requests) = with_server();
        let steps = |second: &str| {
            world.brigfile("demo", &format!("policies: [closed]\nsetup:\n  - run: curl -s packages.test/first\n  - run: {second}"))
        };
        let disks = || world.shell("find .brig/setup -name disk | wc -l").ok();
        steps("echo old > /opt/root");
        world.start_target("demo", "--no-review --hide none --no-browser").ok();

        steps("touch /opt/half; echo the cause >&2; curl -s other.test");
        let failed = world
            .start_target("demo", "--recreate")
            .fails(1, "set-up step 2 of 2: touch /opt/half");
        assert!(
            failed.stderr.contains("↳ the cause")
                && failed.stderr.contains("it was refused other.test"),
            "{failed:?}"
        );
        assert_eq!(world.in_demo("brig sh . cat /opt/root; brig stop .").ok(), "old\n");

        // Of the flags that it kept, only those that restrict it outlast its configuration.
        world.brigfile("demo", "review: true\nhide: [.env]");
        let plan = &world.in_demo("brig --json plan --target dev").json()["data"];
        assert!(
            plan["review"] == true && plan["hide"][0] == ".env" && plan["browser"].is_null(),
            "{plan}"
        );

        steps("setsid sleep 999 & curl -s packages.test/second; sleep 999");
        let digest = world.approval("demo", "--target dev");
        let killed = world.start(&format!("env -C demo brig run -d --recreate --approve {digest}"));
        eventually("the step", || {
            requests.lock().unwrap().concat().contains("/second").then_some(())
        });
        assert_eq!(world.brig("ls").ok().lines().count(), 2);
        signal(killed.0.id(), Signal::KILL);
        eventually("its sandbox to stop", || world.processes("").is_empty().then_some(()));
        assert_eq!((disks(), steps_run(&requests)), ("2\n".into(), "/first/second".into()));
        world.brig("image prune").ok();
        assert_eq!(world.shell("ls .brig/sandboxes | wc -l").ok(), "1\n");
    }
}
