use super::Engine;
use crate::support::snapshot;

#[test]
fn nerdctl_gets_only_what_it_can_enforce() {
    let engine = Engine::new("nerdctl");
    engine.mkdir("a:b");
    engine.transcript().run(
        "brig -q run box demo -d --publish 8080:80 --publish 0.0.0.0:53:53/udp
        brig -q sh box true
        brig network ls box
        brig network publish box 3000
        brig run box -d --publish 3000
        brig stop box
        brig network unpublish box --all
        brig -q run box -d --network shared
        brig logs --gateway
        brig network log box
        brig image save box mine
        brig run box --host-port 80
        brig run box --image host
        brig -q run box@colon a:b
        brig run desktop
        BRIG_CONTAINERD_RUNTIME=io.containerd.runc.v2 brig run box@runc
        sh -c 'for shim in \"\" crun io.containerd.kata.v2; do BRIG_CONTAINERD_RUNTIME=$shim brig info box | grep ISOL; done'
        brig run box@wide . -d
        nerdctl network create brig-stray
        nerdctl network create other
        brig rm --all -y
        nerdctl network ls --format {{.Name}}",
    ).check("nerdctl");
    let calls = engine.calls("");
    snapshot(
        "nerdctl-calls",
        calls
            .lines()
            .filter(|call| !call.contains(" ps "))
            .map(|call| format!("{call}\n"))
            .collect(),
    );
}

#[test]
fn another_runtime_refuses_a_gateway_and_a_projects_file_of_variables() {
    let engine = Engine::new("nerdctl");
    engine.write("demo/vars", "LD_PRELOAD=./planted.so\n");
    engine.brig("run --env-file demo/vars box demo").fails(7, "keep the file outside the project");
    let gateway = "ANTHROPIC_BASE_URL=https://llm.test ANTHROPIC_API_KEY=key";
    engine.run(&format!("{gateway} brig run claude demo")).fails(7, "has no secret proxy");
    assert!(!engine.calls("").contains(" run "));
}

#[test]
fn docker_is_the_fallback_and_takes_no_policy_or_kernel() {
    let mut engine = Engine::new("docker");
    engine.world.set("BRIG_RUNTIME", "nerdctl");
    engine.policy("closed", "default: deny");
    engine
        .transcript()
        .run(
            "brig -q policy attach closed box
        brig run box
        brig network publish box 80
        sh -c 'brig -q plan box | head -n 2'
        brig -q sh box --offline echo offline
        brig -q run ubuntu
        BRIG_RUNTIME=hull brig run box@other",
        )
        .check("docker");
}

#[test]
fn a_running_sandbox_of_the_go_brig_is_restarted_before_use() {
    let engine = Engine::new("nerdctl");
    let home = engine.mkdir("brig/box-old");
    engine
        .run(&format!("nerdctl run -d --name brig-box-old -v {}:/root image", home.display()))
        .ok();
    engine.shell("nerdctl network create odd; nerdctl run -d --name brig-box --network odd image; nerdctl run -d --name brig-what image").ok();
    engine
        .transcript()
        .run(
            "brig ls
        brig sh box@old -c 'echo kept > ~/notes'
        cat brig/box-old/notes
        brig run box
        sh -c 'brig plan box --json | grep -i -e posture -e reason'
        brig -q sh box --network shared pwd
        brig rm --all -y
        brig ls",
        )
        .check("of-the-go-brig");
}

#[test]
fn a_brigfiles_variables_never_reach_the_runtimes_own_program() {
    let engine = Engine::new("nerdctl");
    let file = |more: &str| {
        let profile = format!(
            "{{extends: ubuntu, image: {}, genericBoot: false, env: [{{name: PYTHONHOME, value: /nowhere}}]}}",
            super::IMAGE
        );
        let target = format!("{{profile: own, env: {{PYTHONIOENCODING: none}}, {more}}}");
        engine.write("demo/Brigfile", format!("apiVersion: brig.sh/v1alpha1\nprofiles: {{own: {{inline: {profile}}}}}\ntargets: {{dev: {target}}}"));
    };
    // The stand-in is a Python program, which either variable would end.
    file("");
    engine.start_target("demo", "").ok();
    assert_eq!(
        engine.in_demo("brig sh --target dev -c 'echo $PYTHONHOME $PYTHONIOENCODING'").ok(),
        "/nowhere none\n"
    );
    file("setup: [{run: make}]");
    engine.in_demo("brig run --target dev").fails(7, "cannot honour a target's setup");
}

#[test]
fn a_runtime_that_protects_no_files_refuses_that_restriction() {
    let engine = Engine::new("docker");
    engine.system_config("restrictions: {protect: []}");
    engine.mkdir("code");
    engine.brig("run box code -d").fails(7, "cannot protect the project's files");
}
