//! The real agents against the scripted model. They exit 0 whatever happens, so effects are checked.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::support::{REMOTE_ADDRESS, Started, World, asset};

pub const KEY: &str = "sk-marked-0123456789";

/// Claude Code and Codex, as npm installs them.
pub fn with_agents() -> World {
    with_programs(&[asset("agents/node_modules/.bin")])
}

pub fn with_programs(directories: &[PathBuf]) -> World {
    let mut world = World::new().with_kernel();
    let own = [world.top.join("bin")];
    let node = asset("node/bin");
    let all =
        own.iter().chain(directories).cloned().chain(["/usr/bin".into(), "/bin".into(), node]);
    world.set("PATH", std::env::join_paths(all).unwrap().to_str().unwrap());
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
fn claude_code_edits_the_one_project_that_it_sees() {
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
    assert_eq!(world.inside("claude@one", "echo $DISABLE_AUTOUPDATER").ok(), "1\n");
    world.inside("claude@one", "echo >> $(readlink -f /opt/brig/bin/claude)").fails(1, "");
}

/// The scripted model answers for the providers' own hosts, on another machine, and demands the key.
fn provider(world: &mut World, hosts: &[&str]) -> Started {
    provider_asking(world, hosts, &task(world))
}

pub fn provider_asking(world: &mut World, hosts: &[&str], command: &str) -> Started {
    provider_beside(world, hosts, command, || ())
}

/// `others` starts further servers on that machine.
pub fn provider_beside(
    world: &mut World,
    hosts: &[&str],
    command: &str,
    others: impl FnOnce() + Send,
) -> Started {
    world.certificates(
        &hosts.iter().map(|host| format!("DNS:{host}")).collect::<Vec<_>>().join(","),
    );
    world.hosts(&format!("{REMOTE_ADDRESS} {}", hosts.join(" ")));
    world.set("MOCK_KEY", KEY);
    world.set("MOCK_ADDRESS", REMOTE_ADDRESS);
    world.set("SSL_CERT_FILE", world.path("ca.crt").to_str().unwrap());
    let world = &*world;
    world.remote(|| {
        others();
        world.stand_in("mock_model.py", &["443", command]).0
    })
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

pub const CLAUDE_HOSTS: [&str; 3] =
    ["api.anthropic.com", "mcp-proxy.anthropic.com", "platform.claude.com"];

pub fn store_claude_login(world: &mut World, scopes: &[&str]) {
    world.set("BRIG_SECRET_STORE", "file");
    let login = serde_json::json!({"claudeAiOauth": {"accessToken": KEY, "refreshToken": KEY, "expiresAt": 4e12 as u64, "scopes": scopes}, "mcpOAuth": KEY});
    world.feed("brig secret create claude-credentials", login.to_string()).ok();
}

mod outside {
    use super::*;

    #[test]
    fn claude_code_works_with_a_login_that_never_enters_the_guest() {
        let mut world = with_agents();
        let _model = provider(&mut world, &CLAUDE_HOSTS);
        store_claude_login(&mut world, &["user:inference", "user:mcp_servers"]);
        world
            .in_demo("brig --background claude -p go --dangerously-skip-permissions; brig wait .")
            .ok();
        assert!(world.in_demo("brig logs --output .").ok().contains("DONE"));
        let sandbox = world.shell("cd .brig/sandboxes; printf %s brig-claude-code-demo-*/").ok();
        assert_eq!(
            world.read("demo/edit.txt"),
            format!("{} unseen\n", sandbox.trim_end_matches('/'))
        );
        assert_never_entered(&world);
        let report = world.in_demo("brig report . --json").json()["data"].clone();
        assert_eq!(report["files"][0]["path"], "edit.txt");
        assert_eq!(report["credentials"][0]["hosts"][0]["host"], "api.anthropic.com", "{report}");

        // The connectors are off, even for a guest that asks for them itself.
        let log = || world.read("../mock_model.py.log");
        let by_hand = "curl -sS -d a -H 'Authorization: Bearer brig-proxied-claude-credentials' https://mcp-proxy.anthropic.com/v1/mcp/1";
        world.write("demo/connect.sh", format!("claude mcp list; {by_hand}"));
        assert!(world.in_demo("brig sh . sh connect.sh").ok().contains("connectors are off"));
        assert!(!log().contains("connector:"), "{}", log());

        // Once they are on, the connector gets the token, and its 401 does not end the login.
        let script = "claude mcp list > /dev/null; cat $CLAUDE_CONFIG_DIR/.credentials.json";
        let shown = world.in_demo(&format!("brig sh --connectors . -ec '{script}'")).ok();
        assert!(shown.contains("\"accessToken\":\"brig-proxied-"));
        let log = log();
        assert!(log.contains("connector: mcp-proxy.anthropic.com with the key"), "{log}");
        assert!(!log.contains("without the key") && !log.contains("/oauth/token"), "{log}");
    }

    #[test]
    fn gemini_from_pnpm_edits_the_project_on_a_node_from_conda() {
        let mut world = with_programs(&[asset("pnpm/home/bin"), asset("node/bin")]);
        let _model = provider(&mut world, &["generativelanguage.googleapis.com"]);
        world.set("GEMINI_API_KEY", KEY);
        let said = world.brig("run gemini demo --image host --proxy-secrets --yolo -p go").ok();
        assert!(said.contains("DONE"), "{said}");
        assert_eq!(world.read("demo/edit.txt"), "brig-gemini unseen\n");
        let trust = "brig sh gemini -c 'echo ${GEMINI_CLI_TRUST_WORKSPACE-unset}'";
        assert_eq!(world.run(&format!("BRIG_TRUST_WORKSPACE=0 {trust}")).ok(), "unset\n");
    }

    #[test]
    fn codex_runs_from_npm_and_from_pnpm() {
        for directory in ["agents/node_modules/.bin", "pnpm/home/bin"] {
            let test = move || {
                let world = with_programs(&[asset(directory)]);
                assert!(
                    world
                        .brig("run codex demo --image host -- --version")
                        .ok()
                        .starts_with("codex-cli ")
                );
                assert_eq!(
                    world.inside("codex", "ls /opt/brig/agent/node_modules").ok(),
                    "@openai\n"
                );
            };
            std::thread::spawn(test).join().unwrap();
        }
    }

    #[test]
    fn codex_edits_the_project_with_a_key_that_never_enters_the_guest() {
        let mut world = World::new().with_kernel();
        // As its own installer lays it out. The npm package holds the same files.
        let vendor = asset("agents/node_modules/@openai");
        let top = ".codex/packages/standalone";
        world.shell(&format!(
        "mkdir -p {top}/releases .local/bin; cp -r {}/codex-linux-*/vendor/* {top}/releases/1; echo > {top}/releases/1/private
        ln -s releases/1 {top}/current; ln -s ~/{top}/current/bin/codex ../bin/codex", vendor.display()
    )).ok();
        let _model = provider(&mut world, &["api.openai.com"]);
        world
        .run(&format!(
            "CODEX_API_KEY={KEY} BRIG_FORWARD_ENV=CODEX_API_KEY brig run codex demo --image host \
             --proxy-secrets exec --dangerously-bypass-approvals-and-sandbox go"
        ))
        .succeeds_with("forwarding CODEX_API_KEY, whose use is billed");
        assert_eq!(world.read("demo/edit.txt"), "brig-codex unseen\n");
        assert_never_entered(&world);
        // Only its own files are shared, and its own sandbox can start.
        assert_eq!(
            world.inside("codex", "echo $(ls /opt/brig/agent/codex)").ok(),
            "bin codex-package.json codex-path codex-resources\n"
        );
        assert_eq!(
            world.inside("codex", "bwrap --unshare-all --ro-bind / / echo nested").ok(),
            "nested\n"
        );
    }
}
