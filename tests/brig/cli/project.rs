//! Which session and project a line names, and what a project session starts with.

use serde_json::{Value, json};

use crate::support::World;

fn plan(world: &World, directory: &str, arguments: &str) -> Value {
    world.run(&format!("env -C {directory} brig --json plan {arguments}")).json()["data"].take()
}

#[test]
fn the_project_is_the_nearest_checkout_below_the_home() {
    let world = World::new();
    world.shell("mkdir -p {one,two}/App/{.git,src} loose/inner").ok();
    let [one, inside, two, loose] =
        ["one/App", "one/App/src", "two/App", "loose/inner"].map(|at| plan(&world, at, "host@."));
    assert_eq!(
        (&one["project"]["guest"], &one["digest"]),
        (&json!(world.path("one/App")), &inside["digest"])
    );
    assert!(
        one["session"].as_str().unwrap().starts_with("app-") && one["session"] != two["session"]
    );
    assert_eq!(loose["project"]["host"], json!(world.path("loose/inner")));
    assert_eq!(plan(&world, "loose", "host@. ../one/App")["digest"], one["digest"]);

    for directory in [".", ".."] {
        world.run(&format!("env -C {directory} brig host")).fails(1, "holds all of your home");
    }
    world.brig("host .").fails(1, "there is no terminal to ask on");
    world.mkdir(".git");
    world.run("env -C loose brig host").fails(1, "brig host .");
    world.run("env -C loose brig diff .").fails(3, "this project has no session");
    world.run("env -C one/App brig run --no-project host@.").fails(2, "takes no other project");
    world.run("env -C one/App brig doctor nosuch@.").fails(3, "unknown agent");
}

#[test]
fn the_home_and_a_directory_of_repositories_are_asked_about() {
    let world = World::new();
    world.shell("git init -q code/work/app").ok();
    for (line, question) in [
        ("brig host", "holds all of your home"),
        ("brig run host .", "holds all of your home"),
        ("env -C code brig host", "is no repository, but holds some"),
    ] {
        let mut terminal = world.terminal(line);
        terminal.expect(question).expect("[y/N]").send("\n").expect("nothing was started");
        assert_eq!(terminal.process.status(), 1);
    }
    assert_eq!(world.brig("ls -q").ok(), "");
}

#[test]
fn only_a_project_session_has_the_new_defaults() {
    let world = World::new();
    world.mkdir("demo");
    let settings = |arguments: &str| {
        let plan = plan(&world, "demo", arguments);
        json!([
            plan["image"]["ref"] == "host",
            plan["samePath"] == true,
            plan["hostTools"].is_object(),
            plan["hostConfig"].is_array()
        ])
    };
    assert_eq!(settings("claude@."), json!([false, true, true, true]));
    world.script("../bin/claude", "#!/bin/sh\n");
    assert_eq!(settings("claude@."), json!([true, true, true, true]));
    assert_eq!(settings("claude ."), json!([false, false, false, false]));
    assert_eq!(settings("claude . --same-path --host-tools"), json!([false, false, false, false]));
    assert_eq!(settings("--same-path --host-config claude ."), json!([false, true, false, true]));
    assert_eq!(
        settings("--no-same-path --no-host-tools --no-host-config claude@."),
        json!([true, false, false, false])
    );
    assert_eq!(settings("ubuntu@."), json!([false, true, true, true]));
    world.write(
        ".config/brig/mine.yaml",
        "name: mine\nextends: claude\nimage: my/own\nhostTools: false\n",
    );
    assert_eq!(settings("mine@."), json!([false, true, false, true]));
}

#[test]
fn a_policy_attaches_to_one_checkout() {
    let world = World::new();
    world.shell("mkdir one two; EDITOR=true brig policy create closed; cd one; brig policy attach closed host@.").ok();
    assert_eq!(
        ["one", "two"].map(|at| plan(&world, at, "host@.")["policies"].take()),
        [json!(["closed"]), json!([])]
    );
    assert_eq!(
        world
            .shell("cd one; brig policy check host@.; brig policy detach closed host@. > /dev/null")
            .ok(),
        "closed\n"
    );
    assert_eq!(plan(&world, "one", "host@.")["policies"], json!([]));
}

#[test]
fn a_profile_extends_another_or_says_why_it_cannot() {
    let world = World::new();
    let profile = |name: &str, rest: &str| {
        world.write(format!(".config/brig/{name}.yaml"), format!("name: {name}\n{rest}\n"))
    };
    profile("claude-code", "extends: claude-code\nreview: true");
    profile("big", "extends: claude\nmem: 8192");
    let big = plan(&world, ".", "big");
    assert_eq!(json!([big["limits"], big["review"]]), json!([{"mem": 8192, "cpus": 4}, true]));
    world.brig("agent new bigger --from big").ok();
    profile("child", "extends: big");
    world.brig("agent rm big").fails(1, "big is extended by child");

    profile("claude-code", "extends: claude-code\n\treview: true");
    world.brig("run big").fails(1, "claude-code.yaml does not load");
    profile("big", "extends: bigger");
    profile("bigger", "extends: big");
    world.brig("big").fails(1, "in a circle");
    world
        .feed("brig agent import -", "name: lost\nextends: nosuch\n")
        .fails(1, "cannot extend nosuch");
}
