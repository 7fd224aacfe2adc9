//! The real agents on a company's providers, with no flag.

use std::process::Stdio;

use serde_json::json;

use crate::support::{NEIGHBOUR_ADDRESS, Started, World, asset, eventually};
use crate::vm::agents::with_programs;

const GATEWAY: &str = "llm.corp.test";
/// The hosts that must get no credential.
const PUBLIC: [&str; 3] =
    ["api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com"];
const HOSTS: [&str; 8] = [
    GATEWAY,
    "bedrock-runtime.eu-west-1.amazonaws.com",
    "bedrock.eu-west-1.amazonaws.com",
    "portal.sso.eu-west-1.amazonaws.com",
    "oauth2.googleapis.com",
    "us-east5-aiplatform.googleapis.com",
    "cloudcode-pa.googleapis.com",
    "www.googleapis.com",
];
const CLAUDE: &str = "brig claude -p go --dangerously-skip-permissions";

/// A home whose providers are on the local network, under a private CA.
fn with_providers() -> (World, Started) {
    let programs =
        ["node/bin", "pnpm/home/bin", "agents/node_modules/.bin", "more-agents/node_modules/.bin"];
    let mut world = with_programs(&programs.map(asset));
    let all = [&HOSTS[..], &PUBLIC].concat();
    world.certificates(&Vec::from_iter(all.iter().map(|host| format!("DNS:{host}"))).join(","));
    world.hosts(&format!("{NEIGHBOUR_ADDRESS} {}", all.join(" ")));
    let script = world.copy_stand_in("provider_server.py");
    let line = format!(
        "MOCK_KEY=genuine-gateway-key MOCK_ADDRESS={NEIGHBOUR_ADDRESS} {} {} 443 'echo ran >> edit.txt'",
        asset("aws/bin/python").display(),
        script.display()
    );
    let log = std::fs::File::create(world.top.join("requests")).unwrap();
    let mut server = world.remote(|| {
        Started(world.command(&line).stdout(Stdio::piped()).stderr(log).spawn().unwrap())
    });
    server.first_line();
    let certificate = world.path("ca.crt").display().to_string();
    world.set("NODE_EXTRA_CA_CERTS", &certificate);
    (world, server)
}

impl World {
    /// Runs an agent, which must edit the project, and give no credential to the guest or to a public provider.
    #[track_caller]
    fn assert_agent_works(&self, line: &str) {
        let _ = std::fs::remove_file(self.path("demo/edit.txt"));
        let ran = self.in_demo(line);
        let requests = self.read("../requests");
        assert!(self.path("demo/edit.txt").exists(), "{ran:?}\n{requests}");
        let is_leak = |line: &&str| {
            line.ends_with("with a credential") && PUBLIC.iter().any(|host| line.contains(host))
        };
        assert_eq!(requests.lines().find(is_leak), None);
        self.assert_nothing_genuine_entered();
    }

    /// What curl prints for a request from the session, with this bearer token.
    fn curl(&self, token: &str, arguments: &str) -> String {
        self.in_demo(&format!(
            "brig sh . curl -sS -H 'Authorization: Bearer brig-proxied-{token}' {arguments}"
        ))
        .ok()
    }
}

#[test]
fn bedrock_is_signed_with_the_users_sso_profile_and_only_for_models() {
    let (mut world, _server) = with_providers();
    world.link(asset("aws/bin/aws"), "../bin/aws");
    let settings = json!({"env": {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_PROFILE": "work", "AWS_CA_BUNDLE": world.path("ca.crt")}});
    world.write(".claude/settings.json", settings.to_string());
    world.set("ANTHROPIC_MODEL", "arn:aws:bedrock:eu-west-1:1:application-inference-profile/a1");
    let start = "https://corp.test/start";
    world.write(".aws/config", format!("[profile work]\nregion = eu-west-1\nsso_start_url = {start}\nsso_region = eu-west-1\nsso_account_id = 1\nsso_role_name = dev\n"));
    let model = "-d {} https://bedrock-runtime.eu-west-1.amazonaws.com/model/a:0/invoke";
    world.in_demo("brig sh claude@. true").succeeds_with("run `aws sso login --profile=work`");
    assert!(world.curl("aws", model).contains("aws sso login"));

    // The user logs in on the host, and the running sandbox goes on. Its keys are renewed as they expire.
    let token = json!({"accessToken": "genuine-sso", "expiresAt": "2100-01-01T00:00:00Z"});
    world.shell(&format!("mkdir -p .aws/sso/cache; echo '{token}' > .aws/sso/cache/$(printf {start} | sha1sum | cut -c-40).json; echo 61 > lifetime")).ok();
    world.write("demo/twice", format!("for n in 1 2; do curl -fsS -H 'Authorization: Bearer brig-proxied-aws' {model}; sleep 6; done"));
    world.in_demo("brig sh . sh -e twice; rm ../lifetime").ok();
    eventually("a second key", || {
        world.read("../requests").contains("signed by KEY1").then_some(())
    });
    world.assert_agent_works(CLAUDE);
    assert!(!world.read("../requests").contains("signed by None"));

    for other in [
        "-X DELETE https://bedrock.eu-west-1.amazonaws.com/inference-profiles/a1",
        "-d {} https://bedrock.eu-west-1.amazonaws.com/model-customization-jobs",
    ] {
        assert!(world.curl("aws", other).contains("the profile allows aws only for"));
    }
    assert!(!world.read("../requests").contains("DELETE"));
}

const GOOGLE_USER: &str = r#"{"type": "authorized_user", "client_id": "a.googleusercontent.com", "client_secret": "genuine-client", "refresh_token": "genuine-refresh"}"#;

#[test]
fn vertex_has_the_application_default_credentials_and_only_for_models() {
    let (mut world, _server) = with_providers();
    world.write(".config/gcloud/application_default_credentials.json", GOOGLE_USER);
    world.set("CLAUDE_CODE_USE_VERTEX", "1");
    world.set("CLOUD_ML_REGION", "us-east5");
    world.set("ANTHROPIC_VERTEX_PROJECT_ID", "app");
    world.assert_agent_works(CLAUDE);
    let top = "https://us-east5-aiplatform.googleapis.com/v1/projects/app/locations/us-east5";
    assert!(
        world
            .curl("google", &format!("{top}/datasets"))
            .contains("the profile allows google only for")
    );

    // A service account's assertion is signed with its key.
    let key = world.run("openssl genpkey -algorithm RSA -quiet").ok();
    world.write("key.pem", &key);
    let account = world.write(
        "account.json",
        json!({"type": "service_account", "client_email": "a@corp.test", "private_key": key})
            .to_string(),
    );
    world.set("GOOGLE_APPLICATION_CREDENTIALS", account.to_str().unwrap());
    assert!(
        world
            .curl("google", &format!("-d {{}} {top}/publishers/anthropic/models/a:rawPredict"))
            .contains("currentTier")
    );
    world.shell("(cut -d. -f3 assertion | tr -d '\n'; echo ==) | basenc -d --base64url > signature; cut -d. -f1,2 assertion | tr -d '\n' | openssl dgst -prverify key.pem -signature signature").ok();
}

#[test]
fn gemini_keeps_its_chosen_kind_of_login() {
    let (mut world, _server) = with_providers();
    let choose = |world: &World, kind: &str| {
        world.write(
            ".gemini/settings.json",
            json!({"security": {"auth": {"selectedType": kind}}}).to_string(),
        )
    };
    choose(&world, "oauth-personal");
    world.write(
        ".gemini/oauth_creds.json",
        r#"{"access_token": "genuine-old-access", "refresh_token": "genuine-refresh"}"#,
    );
    world.assert_agent_works("brig gemini --yolo -p go");

    choose(&world, "vertex-ai");
    world.write(".config/gcloud/application_default_credentials.json", GOOGLE_USER);
    world.set("GOOGLE_CLOUD_PROJECT", "app");
    world.set("GOOGLE_CLOUD_LOCATION", "us-east5");
    world.assert_agent_works("brig gemini --yolo -p go");
    assert!(world.read("../requests").contains("/locations/us-east5/publishers/google/models/"));
}

#[test]
fn codex_uses_its_model_provider() {
    let (world, _server) = with_providers();
    let auth = "auth = {command = 'echo', args = ['genuine-gateway-key']}";
    world.write(".codex/config.toml", format!("model_provider = 'corp'\n[model_providers.corp]\nname = 'Corp'\nbase_url = 'https://{GATEWAY}/v1'\n{auth}\n"));
    world.assert_agent_works(
        "brig codex exec --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox go",
    );
    let challenged =
        world.curl("model_providers-corp-auth-command", &format!("https://{GATEWAY}/challenge"));
    assert!(
        challenged.contains("firewall has challenged this connection. Log in another way"),
        "{challenged}"
    );
}

#[test]
fn opencode_uses_its_providers_and_its_stored_keys() {
    let (world, _server) = with_providers();
    let provider = json!({"npm": "@ai-sdk/anthropic", "options": {"baseURL": format!("https://{GATEWAY}/v1")}, "models": {"claude": {}}});
    world.write(
        ".config/opencode/opencode.json",
        json!({"model": "corp/claude", "provider": {"corp": provider}}).to_string(),
    );
    world.write(
        ".local/share/opencode/auth.json",
        r#"{"corp": {"type": "api", "key": "genuine-gateway-key"}}"#,
    );
    world.assert_agent_works("brig opencode run go");
}

#[test]
fn pi_uses_its_providers() {
    let (world, _server) = with_providers();
    let provider = json!({"baseUrl": format!("https://{GATEWAY}"), "api": "anthropic-messages", "apiKey": "!echo genuine-gateway-key", "models": [{"id": "claude"}]});
    world.write(".pi/agent/models.json", json!({"providers": {"corp": provider}}).to_string());
    world.write(
        ".pi/agent/settings.json",
        r#"{"defaultProvider": "corp", "defaultModel": "claude"}"#,
    );
    world.assert_agent_works("brig pi -p go");
}

#[test]
fn copilot_uses_the_users_own_provider() {
    let (mut world, _server) = with_providers();
    world.set("COPILOT_PROVIDER_BASE_URL", &format!("https://{GATEWAY}"));
    world.set("COPILOT_PROVIDER_TYPE", "anthropic");
    world.set("COPILOT_PROVIDER_API_KEY", "genuine-gateway-key");
    world.set("COPILOT_MODEL", "claude-sonnet-4.5");
    world.assert_agent_works("brig copilot -p go --allow-all");
}
