use serde_json::Value;

use crate::support::World;

fn project() -> World {
    let world = World::new().with_kernel();
    world.batch("agent: host", &[("a", "true", "")]);
    world
}

#[test]
fn a_batch_that_a_guest_could_have_written_boots_nothing_until_it_is_approved() {
    let world = project();
    // `other` is no repository and not the batch's project, so only the guest's access to it calls for approval.
    let plant = "tee night.yaml > ../other/night.yaml; ln -s ../night.yaml link.yaml; cp -P link.yaml ../other";
    world
        .shell(&format!("mkdir other; brig run --mount other host demo -c '{plant}' < night.yaml"))
        .ok();
    for file in ["link.yaml", "../other/link.yaml", "../other/night.yaml"] {
        world.in_demo(&format!("brig batch run {file}")).fails(8, "needs your approval");
    }
    let asked = world.in_demo("brig batch run night.yaml").fails(8, "args: [\"-c\",\"true\"]");
    let approve = asked.stderr.rsplit_once("add ").unwrap().1.trim().to_owned();
    world.in_demo(&format!("brig batch run night.yaml {approve}; brig batch rm night")).ok();
    world.shell("sed -i s/true/false/ demo/night.yaml").ok();
    world.in_demo("brig batch run night.yaml").fails(8, "+ args: [\"-c\",\"false\"]");
    world.in_demo(&format!("brig batch run night.yaml {approve}")).fails(8, "names another run");
    assert_eq!(world.brig("batch ls --json").json()["data"]["batches"], Value::Array(Vec::new()));
}

#[test]
fn a_batch_in_a_fresh_clone_needs_approval() {
    let world = project();
    world
        .shell("git init -q demo; git init -q other; cp night.yaml demo; cp night.yaml other")
        .ok();
    for file in ["night.yaml", "../other/night.yaml"] {
        world.in_demo(&format!("brig batch run {file}")).fails(8, "needs your approval");
    }
}

#[test]
fn a_label_of_another_project_is_refused() {
    let world = project();
    world.shell("mkdir other; brig run -d host@night-a other").ok();
    world.in_demo("brig batch run ../night.yaml").fails(1, "belongs to the project");
    world.brig("batch status night").fails(3, "");
}

#[test]
fn a_batch_that_cannot_run_is_refused_with_its_cause() {
    let mut world = project();
    world.set("BRIG_SECRET_STORE", "file");
    let run = |world: &World, words: &str| {
        world.in_demo(&format!("brig batch run ../night.yaml {words}"))
    };
    run(&world, "--jobs 0").fails(2, "above 0");
    run(&world, "--namespace x").fails(2, "needs --kube-context");
    run(&world, "--kube-context ''").fails(2, "needs a value");
    run(&world, "--kube-context c").fails(1, "the image host is on this machine alone");
    world.batch("agent: host\ncheck: ! grep -q TODO f", &[("a", "private", "")]);
    run(&world, "").fails(1, "put the whole value in quotes");
    world.batch(
        "agent: claude\nimage: registry.test/a\nmem: 1000\ncpus: 3",
        &[("a", "private", "")],
    );
    run(&world, "--kube-context c --namespace a/b").fails(2, "not a namespace");
    run(&world, "--kube-context c --jobs 2").fails(2, "ResourceQuota");
    run(&world, "--kube-context c").fails(1, "BRIG_KUBE_IMAGE");
    world.set("BRIG_KUBE_IMAGE", "registry.test/brig");

    let job = &run(&world, "--kube-context c --dry-run --json").json()["items"][6];
    let resources = &job["spec"]["template"]["spec"]["containers"][0]["resources"];
    assert_eq!(resources["requests"], serde_json::json!({"cpu": "3", "memory": "1256Mi"}));
    assert_eq!(resources["limits"]["devices.kubevirt.io/kvm"], "1");
    let emulated = world
        .in_demo("BRIG_ACCEL=tcg brig batch run ../night.yaml --kube-context c --dry-run")
        .ok();
    assert!(
        emulated.matches("\nkind: ").count() == 7
            && !emulated.contains("kvm")
            && !emulated.contains("private"),
        "{emulated}"
    );

    world.link(crate::support::asset("kubectl/bin/kubectl"), "../bin/kubectl");
    world.shell("kubectl config set-cluster c --server https://127.0.0.1:1; kubectl config set-context c --cluster c").ok();
    run(&world, "--kube-context other").fails(1, "get-contexts");
    crate::vm::agents::store_claude_login(&mut world, &[]);
    run(&world, "--kube-context c").fails(6, "set CLAUDE_CODE_OAUTH_TOKEN and BRIG_FORWARD_ENV");
}

#[test]
fn a_kubeconfig_that_a_guest_could_have_written_is_not_used() {
    let mut world = project();
    world.batch("agent: ubuntu", &[("a", "true", "")]);
    world.link(crate::support::asset("kubectl/bin/kubectl"), "../bin/kubectl");
    world.set("BRIG_KUBE_IMAGE", "registry.test/brig");
    world.set("KUBECONFIG", "kubeconfig");
    world
        .in_demo("kubectl config set-context c; brig batch run ../night.yaml --kube-context c")
        .fails(1, "a sandbox could have written");
}
