//! The real agents against the scripted model. Both exit 0 whatever happens, so effects are checked.

use std::os::unix::fs::MetadataExt;

use crate::support::{World, asset, finish};

pub fn with_agents() -> World {
    let mut world = World::new().with_kernel();
    let node = finish(
        std::process::Command::new("node").args(["-p", "path.dirname(process.execPath)"]),
        b"",
    )
    .ok();
    let (bin, agents) = (world.top.join("bin"), asset("agents/node_modules/.bin"));
    world.set(
        "PATH",
        &format!("{}:{}:/usr/bin:/bin:{}", bin.display(), agents.display(), node.trim()),
    );
    world
}

/// What the model asks for: an edit, and a look at the user's home.
fn task(world: &World) -> String {
    let private = world.write("private.txt", "mine");
    format!(
        "echo \"$(cat /proc/sys/kernel/hostname) $(cat {} || echo unseen)\" > edit.txt",
        private.display()
    )
}

#[test]
fn claude_code_edits_the_project_and_sees_nothing_else() {
    let mut world = with_agents();
    let (_model, port) = world.stand_in("mock_model.py", &["0", &task(&world)]);
    world.set("ANTHROPIC_BASE_URL", &format!("http://host.brig.internal:{port}"));
    world.set("ANTHROPIC_API_KEY", "dummy");
    world.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    world.set(
        "BRIG_FORWARD_ENV",
        "ANTHROPIC_BASE_URL ANTHROPIC_API_KEY CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    );
    world.set("BRIG_ALLOW_DENIED", "1");

    let said = world.brig(&format!(
        "run claude@one demo --image host --host-port {port} -p go --dangerously-skip-permissions"
    ));
    assert!(said.ok().contains("DONE"));
    assert_eq!(world.read("demo/edit.txt"), "brig-claude-code-one unseen\n");
    assert_eq!(world.path("demo/edit.txt").metadata().unwrap().uid(), world.uid);

    // Its transcript outlives the tmpfs, under the session's name.
    let kept = world.shell("cat .brig/homes/brig-claude-code-one/.claude/projects/*/*.jsonl").ok();
    assert!(kept.contains("\"one\""), "{kept}");
    let state: serde_json::Value =
        serde_json::from_str(&world.read(".brig/homes/brig-claude-code-one/.claude/.claude.json"))
            .unwrap();
    assert_eq!(state["projects"]["/work/demo"]["hasTrustDialogAccepted"], true);
    world.inside("claude@one", "echo >> $(readlink -f /opt/brig/bin/claude)").fails(1, "");
}

#[test]
fn codex_edits_the_project_and_sees_nothing_else() {
    let world = with_agents();
    let (_model, port) = world.stand_in("mock_model.py", &["0", &task(&world)]);
    let provider = format!(
        r#"model_providers.mock={{name="mock",base_url="http://host.brig.internal:{port}/v1",env_key="MOCK_KEY"}}"#
    );
    world
        .run(&format!(
            "MOCK_KEY=dummy BRIG_FORWARD_ENV=MOCK_KEY brig run codex demo --image host --host-port {port} exec \
             --dangerously-bypass-approvals-and-sandbox -c model_provider=mock -c analytics.enabled=false \
             -c features.plugins=false -c '{provider}' go"
        ))
        .ok();
    assert_eq!(world.read("demo/edit.txt"), "brig-codex unseen\n");
    // Only its own packages are shared, and its own sandbox can start.
    assert_eq!(world.inside("codex", "ls /opt/brig/agent/node_modules").ok(), "@openai\n");
    assert_eq!(
        world.inside("codex", "bwrap --unshare-all --ro-bind / / echo nested").ok(),
        "nested\n"
    );
}
