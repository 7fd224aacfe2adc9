//! The real agents against the scripted model. Both exit 0 whatever happens, so effects are checked.

use std::os::unix::fs::MetadataExt;

use crate::support::{Started, World, asset, finish};

const KEY: &str = "sk-marked-0123456789";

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

/// The built-in agent, with its hosts turned to the scripted model, which demands the key.
fn behind_proxy(agent: &str, host: &str) -> (World, Started, u16) {
    let mut world = with_agents();
    world.certificates("DNS:host.brig.internal");
    world.set("MOCK_KEY", KEY);
    let (model, port) = world.stand_in("mock_model.py", &["0", &task(&world)]);
    world.set("SSL_CERT_FILE", "ca.crt");
    let profile =
        world.brig(&format!("agent show {agent}")).ok().replace(host, "host.brig.internal");
    let url = format!(
        "\nenv:\n  - {{name: ANTHROPIC_BASE_URL, value: 'https://host.brig.internal:{port}'}}\n  - {{name: CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC, value: '1'}}\n"
    );
    world.write(".config/brig/agent.yaml", profile.replace("\nenv:\n", &url));
    (world, model, port)
}

/// The placeholder is there, which shows that the search works.
fn assert_never_entered(world: &World) {
    let qemu = world.processes("qemu-system")[0];
    let places = format!(
        "$(find /proc/{qemu}/fd -lname '/memfd:brig*' | head -n 1) .brig/sandboxes/*/vm/root.ext4 .brig/homes"
    );
    world.shell(&format!("grep -rqF brig-proxied- {places}")).ok();
    world.shell(&format!("grep -rqF {KEY} {places}")).fails(1, "");
}

#[test]
fn claude_code_works_with_a_login_that_never_enters_the_guest() {
    let (mut world, _model, port) = behind_proxy("claude", "api.anthropic.com");
    world.set("BRIG_SECRET_STORE", "file");
    let login = serde_json::json!({"claudeAiOauth": {"accessToken": KEY, "refreshToken": KEY, "expiresAt": 4e12 as u64, "scopes": ["user:inference"]}, "mcpOAuth": KEY});
    world.feed("brig secret create claude-credentials", login.to_string()).ok();
    world.brig(&format!("run claude demo --image host --proxy-secrets --host-port {port} -p go --dangerously-skip-permissions")).ok();
    assert_eq!(world.read("demo/edit.txt"), "brig-claude-code unseen\n");
    assert_never_entered(&world);
}

#[test]
fn codex_edits_the_project_with_a_key_that_never_enters_the_guest() {
    let (world, _model, port) = behind_proxy("codex", "api.openai.com");
    let provider = format!(
        r#"model_providers.mock={{name="mock",base_url="https://host.brig.internal:{port}/v1",env_key="OPENAI_API_KEY"}}"#
    );
    world
        .run(&format!(
            "OPENAI_API_KEY={KEY} BRIG_FORWARD_ENV=OPENAI_API_KEY BRIG_ALLOW_DENIED=1 BRIG_PROXY_SECRETS=1 \
             brig run codex demo --image host --host-port {port} exec \
             --dangerously-bypass-approvals-and-sandbox -c model_provider=mock -c analytics.enabled=false \
             -c features.plugins=false -c '{provider}' go"
        ))
        .ok();
    assert_eq!(world.read("demo/edit.txt"), "brig-codex unseen\n");
    assert_never_entered(&world);
    // Only its own packages are shared, and its own sandbox can start.
    assert_eq!(world.inside("codex", "ls /opt/brig/agent/node_modules").ok(), "@openai\n");
    assert_eq!(
        world.inside("codex", "bwrap --unshare-all --ro-bind / / echo nested").ok(),
        "nested\n"
    );
}
