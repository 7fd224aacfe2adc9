//! `brig login`, against a token server that rotates its tokens and refuses a spent one.

use std::io::Write;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::agents::with_agents;
use crate::cli::keyring;
use crate::support::{DISTANT_ADDRESS, Started, World, eventually, signal};

const HOSTS: [&str; 8] = [
    "api.anthropic.com",
    "claude.com",
    "platform.claude.com",
    "auth.openai.com",
    "chatgpt.com",
    "us.chatgpt.com",
    "api.openai.com",
    "auth.test",
];

/// The browser is curl, which follows the service back to the callback.
pub fn with_service() -> (World, Started) {
    let mut world = with_agents();
    world.set("MOCK_WATCH", super::pasting::PNG_START);
    world.certificates(&HOSTS.map(|host| format!("DNS:{host}")).join(","));
    world.hosts(&format!("{DISTANT_ADDRESS} {}", HOSTS.join(" ")));
    let browser =
        world.script("../bin/browser", "#!/bin/sh\nexec curl -sL --cacert ~/ca.crt \"$1\"\n");
    let certificate = world.path("ca.crt");
    for (name, value) in [
        ("MOCK_KEY", "unused"),
        ("MOCK_ADDRESS", DISTANT_ADDRESS),
        ("SSL_CERT_FILE", certificate.to_str().unwrap()),
        ("BROWSER", browser.to_str().unwrap()),
    ] {
        world.set(name, value);
    }
    world.copy_stand_in("mock_model.py");
    let service =
        world.remote(|| world.stand_in("token_server.py", &["443", "echo ran >> edit.txt"]).0);
    (world, service)
}

/// The requests of that grant type which the token endpoint has had.
fn requests(world: &World, grant: &str) -> Vec<Value> {
    let log = world.read("../token_server.py.log");
    let all = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    all.filter(|request| request["body"]["grant_type"] == grant).collect()
}

/// The placeholder is there, which shows that the search works.
fn assert_no_token_entered(world: &World) {
    let memory = |qemu: &u32| format!("$(find /proc/{qemu}/fd -lname '/memfd:brig*' | head -n 1) ");
    let places = String::from_iter(world.processes("qemu-system").iter().map(memory)) + ".brig";
    world.shell(&format!("grep -rqF -D skip brig-proxied- {places}")).ok();
    world
        .shell(&format!("grep -rqF -D skip -e genuine-access -e genuine-refresh {places}"))
        .fails(1, "");
}

/// An agent that is curl. `tool.sh new` logs in, `refresh` refreshes, and `use` prints the API's status.
const TOOL: &str = r#"set -e
token() { curl -sS https://auth.test/oauth/token "$@"; echo; }
case $1 in
new) code=$(curl -sSX POST https://auth.test/deviceauth/token | cut -d '"' -f 4)
    token -d "grant_type=authorization_code&code=$code&code_verifier=verifier&client_id=tool" | tee ~/login.json ;;
refresh) token -d 'grant_type=refresh_token&refresh_token=brig-proxied-box-login-refresh&client_id=other' ;;
echo) curl -sS https://api.anthropic.com/echo ;;
use) curl -so /dev/null -w '%{http_code}\n' -H 'Authorization: Bearer brig-proxied-box-login' https://api.anthropic.com/api/oauth/profile ;;
esac"#;

fn logged_in_with_curl(world: &World) {
    let login = json!({
        "secret": "box-login",
        "args": shlex::try_join(["-c", TOOL, "tool", "new"]).unwrap(),
        "tokenUrl": "https://auth.test/oauth/token",
        "proxy": {"hosts": ["api.anthropic.com"], "header": "Authorization"},
        "file": "login.json",
    });
    world.profile("box", &format!("binary: bash\nlogin: {login}\n"));
    world.write("demo/tool.sh", TOOL);
    let said = world.brig("login box --image host --json").ok();
    assert!(said.contains("brig-proxied-box-login") && !said.contains("genuine"), "{said}");
    assert!(
        said.ends_with(
            "\"kind\":\"Login\",\"data\":{\"agent\":\"box\",\"secret\":\"box-login\"}}\n"
        ),
        "{said}"
    );
}

/// One command throughout, since a new one would bring the stored token.
struct Tool(Started);

impl Tool {
    fn start(world: &World, label: &str) -> Tool {
        Tool(world.start(&format!(
            "brig run box@{label} demo -- -c 'while read word; do bash tool.sh $word; done'"
        )))
    }

    fn send(&mut self, word: &str) -> &mut Started {
        writeln!(self.0.0.stdin.as_mut().unwrap(), "{word}").unwrap();
        &mut self.0
    }

    fn ask(&mut self, word: &str) -> String {
        self.send(word).first_line()
    }
}

mod outside {
    use super::*;

    #[test]
    fn a_refresh_token_that_the_service_echoes_is_masked() {
        let (mut world, _service) = with_service();
        world.set("BRIG_SECRET_STORE", "file");
        world.write("lifetime", "2");
        logged_in_with_curl(&world);
        let mut tool = Tool::start(&world, "one");
        for word in ["echo", "refresh", "echo"] {
            let said = tool.ask(word);
            assert!(said.contains("********") && !said.contains("genuine"), "{word}: {said}");
        }
    }

    #[test]
    fn claude_code_stays_logged_in_through_the_proxy() {
        let (mut world, _service) = with_service();
        let own = world.write(
            ".claude/.credentials.json",
            r#"{"claudeAiOauth":{"accessToken":"the host's"}}"#,
        );
        world.brig("login claude").fails(6, "BRIG_SECRET_STORE=file");
        world.set("BRIG_SECRET_STORE", "file");
        world.brig("secret import claude").ok();

        // The first token is soon over, so a later sandbox must refresh it.
        world.write("lifetime", "2");
        world.brig("login codex --sso").fails(2, "has no --sso");
        assert!(world.brig("login claude --sso").ok().contains("uses the secret claude-login"));
        assert_eq!(world.brig("ls -q").ok(), "");
        let stored = world.brig("secret read claude-login").json();
        assert_eq!(stored["file"]["claudeAiOauth"]["accessToken"], "brig-proxied-claude-login");
        world.write("lifetime", "9999");
        let go = "-p go --dangerously-skip-permissions";
        world.brig(&format!("run claude demo --image host {go}")).ok();
        assert_no_token_entered(&world);
        let refresh = &requests(&world, "refresh_token")[0];
        assert_eq!(refresh["url"], "platform.claude.com/v1/oauth/token");
        assert!(
            refresh["agent"].as_str().unwrap().starts_with("axios/")
                && refresh["body"]["scope"].is_string()
        );
        assert_eq!(
            refresh["body"]["client_id"],
            requests(&world, "authorization_code")[0]["body"]["client_id"]
        );

        // A token that ends before its time is replaced too, with nobody attached.
        world.write("revoked", "");
        world.shell(&format!("brig run --background claude {go}; brig wait claude")).ok();
        assert_eq!(world.read("demo/edit.txt"), "ran\nran\n");
        assert_eq!(
            Vec::from_iter(
                requests(&world, "refresh_token").iter().map(|one| one["granted"].clone())
            ),
            [true, true]
        );

        assert!(
            world.brig("secret import claude").ok().contains("until `brig logout claude-code`")
        );
        assert!(
            world
                .brig("logout claude")
                .succeeds_with("in force on claude")
                .stdout
                .contains("imported claude-credentials")
        );
        assert!(
            world
                .inside("claude", "cat $CLAUDE_CONFIG_DIR/.credentials.json")
                .ok()
                .contains("brig-proxied-claude-credentials")
        );
        assert!(world.read(own).contains("the host's"));
    }

    #[test]
    fn codex_logs_in_with_only_placeholders_on_its_disk() {
        let (mut world, _service) = with_service();
        world.set("BRIG_SECRET_STORE", "file");
        assert!(world.run("BROWSER= brig login codex").ok().contains("ABCD-1234"));
        world.brig("logout codex").ok();

        world.write("lifetime", "2");
        let mut first = world.terminal("env -C demo brig codex login status");
        first.expect("Run `brig login codex` now").send("y\n").expect("Logged in using ChatGPT");
        assert_eq!(first.process.status(), 0);
        assert_eq!(
            requests(&world, "authorization_code")[1]["body"]["redirect_uri"],
            "http://127.0.0.1:1455/auth/callback"
        );
        world.write("lifetime", "9999");
        world.write("revoked", "");
        world.in_demo("brig codex exec --dangerously-bypass-approvals-and-sandbox go").ok();
        assert_eq!(world.read("demo/edit.txt"), "ran\n");
        assert_no_token_entered(&world);
        let refreshes = requests(&world, "refresh_token");
        assert!(refreshes.last().unwrap()["agent"].as_str().unwrap().starts_with("codex_exec/"));
        assert!(
            refreshes
                .iter()
                .all(|one| one["granted"] == true && one["url"] == "auth.openai.com/oauth/token")
        );

        world
            .in_demo("brig stop .; brig logout codex; brig sh . test ! -e /root/.codex/auth.json")
            .ok();
    }
}

mod slow {
    use super::*;

    #[test]
    fn a_first_run_that_cannot_offer_a_login_says_how_to_make_one() {
        let world = with_agents();
        let first =
            |variables: &str| world.in_demo(&format!("{variables} brig --rm codex --version"));
        first("").succeeds_with("no keyring").succeeds_with("BRIG_SECRET_STORE=file");
        assert!(
            first("BRIG_SECRET_STORE=file")
                .succeeds_with("`brig login codex` logs in once")
                .stdout
                .starts_with("codex-cli")
        );
        let is_proxied = |words: &str| {
            world.in_demo(&format!("brig plan {words} --json")).json()["data"]["proxySecrets"]
                == true
        };
        assert!(
            is_proxied("codex@.")
                && !is_proxied("codex")
                && !is_proxied("codex@. --no-proxy-secrets")
        );
    }

    #[test]
    fn ten_sandboxes_share_one_login() {
        let (world, _service) = with_service();
        let _keyring = keyring::start(&world);
        logged_in_with_curl(&world);
        let mut tools =
            Vec::from_iter((0..10).map(|number| Tool::start(&world, &format!("n{number}"))));
        let mut all = |word: &str| {
            let asked = Vec::from_iter(tools.iter_mut().map(|tool| tool.send(word)));
            Vec::from_iter(asked.into_iter().map(Started::first_line))
        };
        assert_eq!(all("use"), ["200"; 10]);
        world.write("revoked", "");
        assert_eq!(all("use"), ["401"; 10]);
        for reply in all("refresh") {
            assert!(
                reply.contains(r#""access_token":"brig-proxied-box-login""#)
                    && !reply.contains("genuine"),
                "{reply}"
            );
        }
        assert_eq!(all("use"), ["200"; 10]);
        let refreshes = requests(&world, "refresh_token");
        assert_eq!((refreshes.len(), &refreshes[0]["body"]["client_id"]), (1, &json!("tool")));

        // A shell that cannot reach the store takes nothing away.
        world.run("BRIG_SECRET_STORE=file brig sh box@n0 true").ok();
        assert_eq!(all("use"), ["200"; 10]);
        world.brig("logout box").ok();
        assert_eq!(all("use"), ["401"; 10]);
        world.inside("box@n0", "! grep brig-proxied ~/login.json").ok();
    }

    #[test]
    fn no_guest_can_replace_the_stored_login() {
        let (mut world, _service) = with_service();
        world.set("BRIG_SECRET_STORE", "file");
        logged_in_with_curl(&world);
        let stored = || world.brig("secret read box-login").json();
        let mut tool = Tool::start(&world, "one");
        let held_refresh = |tool: &mut Tool, count: usize| {
            world.write("revoked", "");
            assert_eq!(tool.ask("use"), "401");
            world.write("hold", "");
            tool.send("refresh");
            eventually("the refresh", || {
                (requests(&world, "refresh_token").len() == count).then_some(())
            });
        };

        // `stop` waits for the reply, and other commands do not.
        held_refresh(&mut tool, 1);
        assert_eq!(
            world
                .shell("echo value | brig secret create other; brig sh box@one true")
                .succeeds_with("")
                .stderr,
            ""
        );
        let mut stop = world.start("brig stop box@one");
        eventually("the guest to halt", || {
            world.brig("logs box@one").ok().contains("halted").then_some(())
        });
        world.shell("rm hold").ok();
        assert_eq!((stop.status(), &stored()["state"]), (0, &json!("live")));
        let mut tool = Tool::start(&world, "one");
        assert_eq!(tool.ask("use"), "200");

        held_refresh(&mut tool, 2);
        signal(world.processes("__supervisor")[0], Signal::KILL);
        tool.0.status();
        world.shell("rm hold").ok();
        world
            .brig("sh box@one true")
            .succeeds_with("was cut off")
            .succeeds_with("run `brig login box`");
        let ran = world
            .inside("box@one", "bash tool.sh use; bash tool.sh refresh")
            .succeeds_with("the login has ended");
        assert!(
            ran.stdout.contains("invalid_grant") && ran.stdout.contains("`brig login box`"),
            "{}",
            ran.stdout
        );

        let flood = world.inside("box@one", "curl -sS -d 'grant_type=refresh_token&refresh_token=brig-proxied-box-login-refresh' $(yes https://auth.test/oauth/token | head -n 40)");
        assert!(flood.ok().contains("30 refreshes a minute"));

        let before = stored();
        assert!(world.inside("box@one", "bash tool.sh new").ok().contains("genuine-access"));
        assert_eq!(stored(), before);
        assert!(
            world
                .inside("box@one", "cat ~/login.json")
                .succeeds_with("keeps the login that was made in it")
                .stdout
                .contains("genuine")
        );
    }
}
