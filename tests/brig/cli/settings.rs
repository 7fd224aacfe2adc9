use serde_json::{Value, json};

use crate::support::World;

#[test]
fn a_flag_beats_the_agents_variable_which_beats_the_general_one_and_the_profile() {
    let world = World::new();
    let home = |name: &str| json!(world.path(name));
    let cases = [
        (
            "MEM",
            "--mem",
            "/limits/mem",
            ["1", "2", "3"],
            [json!(4096), json!(1), json!(2), json!(3)],
        ),
        (
            "CPUS",
            "--cpus",
            "/limits/cpus",
            ["1", "2", "3"],
            [json!(4), json!(1), json!(2), json!(3)],
        ),
        (
            "IMAGE",
            "--image",
            "/image/ref",
            ["a", "b", "c"],
            ["ghcr.io/brig-sh/claude-code-stock:root", "a", "b", "c"].map(Value::from),
        ),
        (
            "WORKSPACE",
            "--home",
            "/home/host",
            ["a", "b/", "./c"],
            [".brig/homes/brig-claude-code-x", "a-x", "b-x", "c-x"].map(home),
        ),
        (
            "NETWORK",
            "--network",
            "/posture",
            ["shared", "OFFLINE", "shared"],
            ["isolated", "shared", "offline", "shared"].map(Value::from),
        ),
    ];
    for (key, flag, field, [general, own, given], expected) in cases {
        let (general, own) =
            (format!("BRIG_{key}={general}"), format!("BRIG_CLAUDE_CODE_{key}={own}"));
        let plan = "brig plan claude@x --json";
        let lines = [
            format!("BRIG_CODEX_{key}={given} {plan}"),
            format!("{general} {plan}"),
            format!("{general} {own} {plan}"),
            format!("{general} {own} {plan} {flag} {given}"),
        ];
        assert_eq!(
            lines.map(|line| world.run(&line).json()["data"].pointer(field).unwrap().clone()),
            expected
        );
    }
}

#[test]
fn each_variable_has_its_effect() {
    let world = World::new();
    world.mkdir(".claude/skills");
    for (setting, field, expected) in [
        ("BRIG_MEM=0 BRIG_CPUS=many", "/limits", json!({"mem": 4096, "cpus": 4})),
        ("BRIG_CLAUDE_CODE_NAME=brig-mine", "/sandbox", json!("brig-mine-x")),
        ("BRIG_STATE_DIR=state", "/home/host", json!(world.path("state/homes/brig-claude-code-x"))),
        ("BRIG_PULL=never", "/image/pull", json!("never")),
        ("BRIG_SKILLS=On", "/skills/0/guest", json!("/root/.claude/skills")),
        ("BRIG_SKILLS=1 BRIG_CLAUDE_CODE_SKILLS=no", "/skills", json!([])),
        ("BRIG_VERIFY=strict", "/verify", json!({"mode": "require", "policy": "brig"})),
        ("BRIG_VERIFY=0", "/verify", json!({"mode": "off", "policy": "off"})),
        ("BRIG_VERIFY=none", "/verify/mode", json!("off")),
        ("BRIG_VERIFY_REGISTRY=example.test/", "/verify/policy", json!("replaced")),
        ("BRIG_VERIFY_IDENTITY=x", "/verify/policy", json!("replaced")),
        ("BRIG_VERIFY_ISSUER=x", "/verify/policy", json!("replaced")),
        ("BRIG_ENV_ARGV=true", "/argvExposed", Value::Null),
        ("BRIG_CLAUDE_CODE_ENV_ARGV=1", "/argvExposed", Value::Null),
        ("BRIG_CLAUDE_CODE_RUNTIME=nosuch", "/runtime/kind", json!("builtin")),
        ("BRIG_RUNTIME=builtin BRIG_RUNTIME_BIN=/bin/true", "/runtime/bin", json!("/bin/true")),
    ] {
        let plan = world.run(&format!("{setting} brig plan claude@x --json")).json();
        assert_eq!(plan["data"].pointer(field).unwrap_or(&Value::Null), &expected, "{setting}");
    }
    for key in [
        "SKILLS",
        "GIT_CONFIG",
        "TRUST_WORKSPACE",
        "ALLOW_REFS",
        "ALLOW_DENIED",
        "NETWORK",
        "VERIFY",
        "PULL",
    ] {
        world
            .run(&format!("BRIG_HOST_{key}=maybe brig run host"))
            .fails(1, &format!("BRIG_HOST_{key}: \"maybe\""));
    }
}

#[test]
fn the_profile_and_policy_directories_follow_their_variables() {
    let world = World::new();
    let xdg = format!("XDG_CONFIG_HOME={}", world.path("x").display());
    for (setting, profiles, policies) in [
        ("XDG_CONFIG_HOME=relative", ".config/brig", ".config/brig/policies"),
        (&xdg, "x/brig", "x/brig/policies"),
        (&format!("{xdg} BRIG_TEMPLATE_DIR=t"), "t", "x/brig/policies"),
        ("BRIG_TEMPLATE_DIR=t BRIG_PROFILE_DIR=p BRIG_POLICY_DIR=q", "p", "q"),
    ] {
        world.run(&format!("{setting} brig agent new mine --from host")).ok();
        world.run(&format!("{setting} EDITOR=true brig policy create -f mine")).ok();
        assert_eq!(
            world
                .shell(&format!("stat -c %a {profiles} {profiles}/mine.yaml {policies}/mine.yaml"))
                .ok(),
            "700\n644\n644\n"
        );
    }
}
