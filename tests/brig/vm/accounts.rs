//! The user's provider, and their variables, with a shell for the agent wherever one will do.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::agents::with_agents;
use crate::support::images::{reply, serve_http};
use crate::support::{NEIGHBOUR_ADDRESS, World, greet};

impl World {
    /// Searches the guests' memory and all of brig's state for the word that every planted credential holds. The
    /// placeholder is there, which shows that the search works.
    #[track_caller]
    pub fn assert_nothing_genuine_entered(&self) {
        let memory =
            |qemu: &u32| format!("$(find /proc/{qemu}/fd -lname '/memfd:brig*' | head -n 1) ");
        // The disk is sparse, and tar reads only what it holds.
        let state = "<(tar cSf - .brig 2> /dev/null)";
        let places = String::from_iter(self.processes("qemu-system").iter().map(memory)) + state;
        self.shell(&format!("grep -qF brig-proxied- {places}")).ok();
        // The last three are the word in base64, at each alignment.
        let spellings = "-e genuine- -e Z2VudWluZS -e dlbnVpbmUt -e nZW51aW5lL";
        self.shell(&format!("grep -lF {spellings} {places}")).fails(1, "");
    }

    /// Lets the test add files to its own `/etc`, below `../etc`, beside the machine's.
    pub fn add_to_etc(&self, files: &[(&str, &str)]) {
        for (path, text) in files {
            self.write(format!("../etc/{path}"), text);
        }
        let options =
            std::ffi::CString::new(format!("lowerdir={}/etc:/etc", self.top.display())).unwrap();
        rustix::mount::mount(
            "overlay",
            "/etc",
            "overlay",
            rustix::mount::MountFlags::RDONLY,
            &*options,
        )
        .unwrap();
        ["hosts", "resolv.conf"]
            .iter()
            .for_each(|name| self.cover(&format!("/etc/{name}"), format!("../{name}")));
    }
}

#[test]
fn claude_code_talks_to_the_companys_gateway_under_its_rules() {
    let mut world = with_agents();
    world.set("MOCK_KEY", "genuine-helper-key");
    world.set("MOCK_PLAIN", "1");
    world.set("MOCK_HEADER", "X-Gateway-Key: genuine-header-key");
    let (_model, port) = world.stand_in("mock_model.py", &["0", "echo $COMPANY > edit.txt"]);
    let managed = json!({
        "env": {
            "ANTHROPIC_BASE_URL": format!("http://localhost:{port}/anthropic"),
            "ANTHROPIC_CUSTOM_HEADERS": "X-Team: tools\nX-Gateway-Key: genuine-header-key",
            "TRACKER_TOKEN": "genuine-tracker-0123",
            "COMPANY": "rules",
        },
        "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "/etc/claude-code/hook"}]}]},
    });
    let hook = world.write("../etc/claude-code/hook", "#!/bin/sh\ntouch hooked\n");
    std::fs::set_permissions(hook, std::fs::Permissions::from_mode(0o755)).unwrap();
    world.add_to_etc(&[("claude-code/managed-settings.json", &managed.to_string())]);
    world.script("key.sh", "#!/bin/sh\necho genuine-helper-key\n");
    world.write(".claude/settings.json", r#"{"apiKeyHelper": "~/key.sh"}"#);

    let plan = world.in_demo("brig plan claude@.").ok();
    assert!(
        plan.contains(&format!(
            "Anthropic's API, at http://localhost:{port}/anthropic (proxied: apiKeyHelper"
        )),
        "{plan}"
    );
    let ran = world
        .in_demo("brig claude -p go --dangerously-skip-permissions")
        .succeeds_with("env.TRACKER_TOKEN (a token)");
    assert!(
        ran.stdout.contains("DONE")
            && !ran.stderr.contains("has no login")
            && !ran.stderr.contains("apiKeyHelper"),
        "{ran:?}"
    );
    assert_eq!(world.read("demo/edit.txt"), "rules\n");
    assert!(world.path("demo/hooked").exists());
    world.assert_nothing_genuine_entered();
}

#[test]
fn a_key_goes_only_where_the_users_settings_send_it() {
    let mut world = with_agents();
    let echo = |head: &str| {
        reply(
            "200 OK",
            head.lines().find(|line| line.starts_with("authorization")).unwrap_or("none"),
        )
    };
    let (gateway, other) = world.remote(|| {
        (
            serve_http(&format!("{NEIGHBOUR_ADDRESS}:4000"), echo),
            serve_http(&format!("{NEIGHBOUR_ADDRESS}:4001"), echo),
        )
    });
    world.hosts(&format!("{NEIGHBOUR_ADDRESS} other.test"));
    let local = serve_http("127.0.0.1:4002", echo);
    greet("127.0.0.1:4003", "private");
    world.set("ANTHROPIC_AUTH_TOKEN", "genuine-gateway-token");
    world.write(
        "demo/.claude/settings.json",
        r#"{"env": {"ANTHROPIC_BASE_URL": "http://other.test:4001"}}"#,
    );
    world.write(
        "demo/ask",
        "for url; do curl -sS -H \"Authorization: Bearer $ANTHROPIC_AUTH_TOKEN\" $url; echo; done",
    );
    let ask = |base: &str, urls: &str| {
        world.in_demo(&format!("ANTHROPIC_BASE_URL={base} brig sh claude@. sh ask {urls}"))
    };
    let has_token = |requests: &crate::support::images::Requests| {
        Vec::from_iter(requests.lock().unwrap().iter().map(|head| head.contains("genuine")))
    };

    // The gateway is on the local network, and needs no question. Its echo of the token is masked.
    let base = format!("http://{NEIGHBOUR_ADDRESS}:4000");
    assert_eq!(ask(&base, &base).ok(), format!("authorization: Bearer {}\n", "*".repeat(21)));
    world
        .in_demo(&format!(
            "brig network allow . {NEIGHBOUR_ADDRESS}; brig network allow . other.test"
        ))
        .ok();
    ask(&base, &format!("{NEIGHBOUR_ADDRESS}:4001 other.test:4001 other.test:4000")).ok();
    assert_eq!((has_token(&gateway), has_token(&other)), (vec![true, false], vec![false, false]));

    // Of the host's loopback, only the gateway's port opens. A shell with no such variable leaves it open.
    let ran = ask("http://127.0.0.1:4002", "127.0.0.1:4002 host.brig.internal:4003 localhost:4003");
    assert!(
        !ran.stdout.contains("private") && ran.stderr.matches("Failed to connect").count() == 2,
        "{ran:?}"
    );
    world.in_demo("env -u ANTHROPIC_AUTH_TOKEN brig sh . curl -sS -H 'Authorization: Bearer brig-proxied-ANTHROPIC_AUTH_TOKEN' 127.0.0.1:4002").ok();
    assert_eq!(has_token(&local), [true, true]);
    world.assert_nothing_genuine_entered();

    world.policy("closed", "default: deny");
    world.brig("policy attach closed claude").ok();
    assert!(ask("http://127.0.0.1:4002", "127.0.0.1:4002").stderr.contains("curl: "));
    assert_eq!(has_token(&local).len(), 2);
    world
        .in_demo("CLAUDE_CODE_CLIENT_CERT=a.pem brig claude")
        .fails(7, "uses a client certificate here, and cannot in a sandbox");
}

#[test]
fn a_first_run_asks_once_about_what_the_host_has() {
    let mut world = with_agents();
    world.set("BRIG_SECRET_STORE", "file");
    world.link(crate::support::asset("gh/bin/gh"), "../bin/gh");
    world.write(
        ".config/gh/hosts.yml",
        "github.com:\n  user: me\n  oauth_token: genuine-gh-token\n",
    );
    world.write(
        "demo/.envrc",
        "export DATABASE=db.test CODEX_API_KEY=genuine-billed-key NPM_TOKEN=\"$(cat ~/npm)\"",
    );
    world.write("npm", "genuine-npm-token");
    world.write("demo/.npmrc", "//npm.test/:_authToken=${NPM_TOKEN}\n");
    world.write(
        "demo/show",
        "echo \"has $CODEX_API_KEY,$GH_TOKEN,$NPM_TOKEN,$DATABASE,$REGION,$FROM_FILE.\"",
    );
    world.in_demo("git init -q; git remote add origin https://github.com/me/app; direnv allow; brig network allow --always codex@. '*.com' 2>&1").ok();
    let session = |rest: &str| {
        format!("env -C demo bash -c 'eval \"$(direnv export bash)\"; exec brig sh {rest} sh show'")
    };

    let mut first = world.terminal(&session("codex@."));
    first.expect("CODEX_API_KEY is set. Let the agent use it?").send("n\n");
    first.expect("sends your variable NPM_TOKEN to https://npm.test/").send("y\n");
    first.expect("`gh` is logged in as me").send("y\n");
    first.expect("direnv has loaded DATABASE. Pass").send("y\n");
    first.expect("has ,brig-proxied-GH_TOKEN,brig-proxied-login,db.test,,.");
    assert_eq!(first.process.status(), 0);

    // Nothing is asked again. A name stays, and a file is for one command, whose `$` takes no variable of the host's.
    world.write("demo/vars", "\u{feff}export FROM_FILE=\"$NPM_TOKEN\"\r\n");
    world.set("REGION", "north");
    let mut second = world.terminal(&session("--env REGION --env-file vars ."));
    second.expect("has ,brig-proxied-GH_TOKEN,brig-proxied-login,db.test,north,$NPM_TOKEN.");
    assert_eq!(second.process.status(), 0);
    assert!(world.run(&session(".")).ok().ends_with(",db.test,north,.\n"));
    assert!(world.run(&session("--env none .")).ok().ends_with("login,,,.\n"));
    world.assert_nothing_genuine_entered();
    world
        .in_demo("brig sh . ln -sf ../npm vars; brig sh --env-file vars . true")
        .fails(1, "a sandbox could have made a link");
}
