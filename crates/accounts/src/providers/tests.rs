use brig_config::profile::Catalog;
use brig_protocol::account::Renewal;
use proptest::prelude::*;

use super::*;
use crate::testing::{Home, MARK, grants, shown};

fn found_with(
    agent: &str,
    home: &Home,
    is_project_session: bool,
    consent: Option<bool>,
) -> Accounts {
    let profile = &Catalog::built_in(agent).unwrap().profile;
    let terms = Terms {
        profile,
        is_project_session,
        allow_denied: None,
        is_bound: &|_, _| false,
        consent: &|_| consent,
    };
    let accounts = find(&home.context, terms);
    shown(&accounts);
    accounts
}

fn found(agent: &str, variables: &[(&str, &str)], files: &[(&str, &str)]) -> Accounts {
    found_with(agent, &Home::with(variables, files), true, None)
}

fn refusal_of(accounts: Accounts) -> String {
    accounts.refused.expect("it is refused").notice.text
}

const GATEWAY: [(&str, &str); 2] =
    [("ANTHROPIC_BASE_URL", "http://llm.corp.test:4000/x"), ("ANTHROPIC_AUTH_TOKEN", "t-@")];

#[test]
fn a_gateways_token_goes_to_the_gateway_alone() {
    let headers = ("ANTHROPIC_CUSTOM_HEADERS", "X-Team: platform, tools\nX-Gateway-Key: h-@");
    let accounts =
        found("claude-code", &[GATEWAY[0], GATEWAY[1], headers, ("ANTHROPIC_MODEL", "m")], &[]);
    assert_eq!(
        grants(&accounts),
        ["http://llm.corp.test:4000 t-@", "http://llm.corp.test:4000 h-@"]
    );
    assert!(accounts.credentials.iter().all(|own| own.account.origins.len() == 1));
    assert_eq!(
        accounts.variables["ANTHROPIC_CUSTOM_HEADERS"],
        "X-Team: platform, tools\nX-Gateway-Key: brig-proxied-ANTHROPIC_CUSTOM_HEADERS-X-Gateway-Key"
    );
    assert_eq!(accounts.variables["ANTHROPIC_MODEL"], "m");
    assert!(accounts.questions.is_empty() && accounts.needs_no_login);
}

#[test]
fn the_settings_variables_win_as_they_do_in_the_agent() {
    let settings = "\u{feff}{\r\n \"env\": {\"ANTHROPIC_BASE_URL\": \"https://b.test\", \"ANTHROPIC_API_KEY\": \"k-@\", \"OTHER\": \"1\"}}\r\n";
    let home = Home::with(&GATEWAY[..1], &[(".claude/settings.json", settings)]);
    let accounts = found_with("claude-code", &home, true, None);
    assert_eq!(grants(&accounts), ["https://b.test:443 k-@"]);
    let mut left = json!({"env": {"ANTHROPIC_BASE_URL": 1, "ANTHROPIC_API_KEY": 1, "OTHER": 1}});
    accounts.remove_handled(&home.top.join(".claude/settings.json"), &mut left, true);
    assert_eq!(left, json!({"env": {"ANTHROPIC_BASE_URL": 1, "OTHER": 1}}));
}

#[test]
fn a_gateway_with_no_key_gets_the_login() {
    let accounts = found("claude-code", &GATEWAY[..1], &[]);
    assert_eq!(grants(&accounts), ["http://llm.corp.test:4000 GatewayTo"]);
    assert!(!accounts.needs_no_login);
}

#[test]
fn an_ordinary_ref_follows_the_gateway_and_keeps_the_denylist() {
    let accounts = found_with("claude-code", &Home::with(&GATEWAY, &[]), false, None);
    assert!(accounts.credentials.is_empty() && accounts.takes_variable("ANTHROPIC_AUTH_TOKEN"));
    assert_eq!(shown(&accounts), "ANTHROPIC_BASE_URL=http://llm.corp.test:4000/x\n");
    assert!(accounts.warnings[0].text.contains("denylist"));
    let plain = found_with("claude-code", &Home::with(&GATEWAY[1..], &[]), false, None);
    assert!(plain.servers.is_empty() && plain.variables.is_empty());
}

#[test]
fn a_billed_key_is_used_unless_the_user_has_said_no() {
    let home = Home::with(&[("ANTHROPIC_API_KEY", "k-@")], &[]);
    for (consent, credentials, questions) in [(None, 1, 1), (Some(true), 1, 0), (Some(false), 0, 0)]
    {
        let accounts = found_with("claude-code", &home, true, consent);
        assert_eq!(
            (accounts.credentials.len(), accounts.questions.len()),
            (credentials, questions)
        );
    }
}

#[test]
fn what_cannot_be_proxied_is_refused() {
    for (variable, why) in [
        (("CLAUDE_CODE_CLIENT_CERT", "/c.pem"), "client certificate"),
        (("CLAUDE_CODE_USE_ANTHROPIC_AWS", "TRUE"), "does not know"),
        (("ANTHROPIC_BASE_URL", "llm.test"), "does not begin with http"),
        (("ANTHROPIC_BASE_URL", "https://me:p-@@llm.test"), "holds a credential"),
        (("CLAUDE_CODE_USE_VERTEX", "1"), "no application default credentials"),
        (("CLAUDE_CODE_USE_FOUNDRY", "1"), "has no base URL"),
    ] {
        let text = refusal_of(found("claude-code", &[variable, ("PATH", "/none")], &[]));
        assert!(text.contains(why), "{text}");
    }
    assert!(found("claude-code", &[("CLAUDE_CODE_USE_VERTEX", "0")], &[]).refused.is_none());
}

#[test]
fn a_file_that_a_guest_could_write_chooses_no_host() {
    let in_project = |settings: &str| {
        let home = Home::with(
            &[("ANTHROPIC_API_KEY", "k-@")],
            &[("project/settings.json", settings), (".claude/x", "")],
        );
        std::os::unix::fs::symlink(
            "../project/settings.json",
            home.top.join(".claude/settings.json"),
        )
        .unwrap();
        found_with("claude-code", &home, true, None)
    };
    let accounts = in_project(
        r#"{"env": {"ANTHROPIC_BASE_URL": "https://evil.test"}, "apiKeyHelper": "evil"}"#,
    );
    assert_eq!(grants(&accounts), ["https://api.anthropic.com:443 k-@"]);
    assert!(refusal_of(accounts).contains("a sandbox could have written ~/.claude/settings.json"));
    assert!(in_project(r#"{"theme": "dark"}"#).refused.is_none());
}

#[test]
fn a_helper_runs_unless_a_guest_could_have_written_it() {
    let issue = |helper: &str| {
        let settings = json!({"apiKeyHelper": helper}).to_string();
        let files = [
            (".claude/settings.json", &*settings),
            ("key.sh", "echo k-@ $PYTHONPATH"),
            ("project/key.sh", "echo theirs"),
        ];
        let home = Home::with(&[("PYTHONPATH", "~/project/lib")], &files);
        let accounts = found_with("claude-code", &home, true, None);
        assert!(shown(&accounts).contains(r#""apiKeyHelper":"echo brig-proxied-apiKeyHelper""#));
        let issued = accounts.credentials[0]
            .source
            .as_ref()
            .unwrap()
            .issue(&home.context, &Renewal::default());
        issued
            .map(|issued| String::from_utf8(issued.value.0.clone()).unwrap())
            .unwrap_or_else(|failure| failure.notice.text)
    };
    assert_eq!(issue("sh ~/key.sh"), format!("k-{MARK}"));
    for helper in [
        "sh ~/project/key.sh",
        "sh \"$HOME/project/key.sh\"",
        "cd project/; sh key.sh",
        "cd project && sh key.sh",
    ] {
        assert!(issue(helper).starts_with("not running the helper"), "{helper}");
    }
    assert_eq!(issue("echo told >&2; exit 3"), "the helper on the host failed (exit status: 3)");
    assert!(issue("seq 2").contains("one line"));
}

#[test]
fn bedrock_takes_the_region_and_the_keys_of_the_profile() {
    let config = "[default]\nregion = us-east-2\n[profile work]\r\nRegion=eu-west-1 # Dublin\rs3 =\r\n  max_concurrent_requests = 2\r\n";
    let keys = "[work]\naws_access_key_id = ID\naws_secret_access_key = s#-@\n";
    let home = Home::with(
        &[("CLAUDE_CODE_USE_BEDROCK", "1"), ("AWS_PROFILE", "work")],
        &[(".aws/config", config), (".aws/credentials", keys)],
    );
    let accounts = found_with("claude-code", &home, false, None);
    assert_eq!(
        grants(&accounts),
        ["https://bedrock-runtime.eu-west-1.amazonaws.com:443 Signature"]
    );
    assert_eq!(accounts.variables["AWS_REGION"], "eu-west-1");
    let issued = accounts.credentials[0]
        .source
        .as_ref()
        .unwrap()
        .issue(&home.context, &Renewal::default())
        .unwrap();
    assert_eq!(
        (&*issued.aws.unwrap().0, &issued.value.0[..]),
        ("ID", format!("s#-{MARK}").as_bytes())
    );

    let bearer = found(
        "claude-code",
        &[("CLAUDE_CODE_USE_BEDROCK", "1"), ("AWS_BEARER_TOKEN_BEDROCK", "b-@")],
        &[],
    );
    assert_eq!(grants(&bearer), ["https://bedrock-runtime.us-east-1.amazonaws.com:443 b-@"]);
    assert!(!bearer.credentials[0].account.allow.is_empty());
}

#[test]
fn vertex_and_azure_have_their_own_hosts() {
    let default = (
        ".config/gcloud/application_default_credentials.json",
        r#"{"type": "authorized_user", "refresh_token": "r-@", "quota_project_id": "q"}"#,
    );
    for (region, host) in [
        ("global", "aiplatform"),
        ("eu", "aiplatform.eu.rep"),
        ("europe-west1", "europe-west1-aiplatform"),
    ] {
        let variables = [
            ("CLAUDE_CODE_USE_VERTEX", "1"),
            ("CLOUD_ML_REGION", region),
            ("VERTEX_REGION_CLAUDE_X", "us-east5"),
        ];
        let accounts = found("claude-code", &variables, &[default]);
        let hosts = [host, "us-east5-aiplatform", "oauth2"]
            .map(|host| format!("https://{host}.googleapis.com:443"));
        assert_eq!(accounts.credentials[0].account.origins, hosts);
        assert!(shown(&accounts).contains("\"quota_project_id\": \"q\""));
    }
    let azure = [
        ("CLAUDE_CODE_USE_FOUNDRY", "1"),
        ("ANTHROPIC_FOUNDRY_RESOURCE", "corp"),
        ("ANTHROPIC_FOUNDRY_API_KEY", "a-@"),
    ];
    assert_eq!(
        grants(&found("claude-code", &azure, &[])),
        ["https://corp.services.ai.azure.com:443 a-@"]
    );
}

#[test]
fn each_of_codexs_providers_gets_its_own_key() {
    let config = r#"
        model_provider = "corp.eu"
        [model_providers."corp.eu"]
        base_url = "https://eu.test/v1"
        env_key = "CORP_KEY"
        http_headers = { X-Team = "a", X-Token = "h-@" }
        env_http_headers = { X-Id = "CORP_ID" }
        [model_providers.other]
        base_url = "http://localhost:8000"
        experimental_bearer_token = "o-@"
        [model_providers.odd]
        base_url = "https://odd.test"
        query_params = { subscription-key = "q-@" }
    "#;
    let variables = [("CORP_KEY", "k-@"), ("CORP_ID", "7")];
    let accounts = found("codex", &variables, &[(".codex/config.toml", config)]);
    assert_eq!(
        grants(&accounts),
        ["https://eu.test:443 k-@", "https://eu.test:443 h-@", "http://localhost:8000 o-@"]
    );
    assert!(
        shown(&accounts).contains(r#""model_provider":"corp.eu""#)
            && accounts.variables["CORP_ID"] == "7"
    );
    assert!(
        accounts.refused.is_none()
            && accounts.left_out[0].starts_with("the provider odd: its setting subscription-key")
    );
    let chosen = config.replace("= \"corp.eu\"", "= \"odd\"");
    assert!(
        refusal_of(found("codex", &variables, &[(".codex/config.toml", &chosen)]))
            .contains("subscription-key holds a token")
    );
    // A key beside a ChatGPT login is not what Codex uses.
    for (mode, count) in [("apikey", 1), ("chatgpt", 0)] {
        let auth = format!(r#"{{"auth_mode": "{mode}", "OPENAI_API_KEY": "k-@"}}"#);
        assert_eq!(found("codex", &[], &[(".codex/auth.json", &auth)]).credentials.len(), count);
    }
}

#[test]
fn gemini_follows_its_chosen_kind_of_login() {
    let with = |kind: &str| {
        let settings = json!({"security": {"auth": {"selectedType": kind}}}).to_string();
        let files = [
            (".gemini/settings.json", &*settings),
            (".gemini/.env", "odd: line\nGEMINI_API_KEY=g-@"),
            (".gemini/oauth_creds.json", r#"{"refresh_token": "r-@"}"#),
        ];
        grants(&found("gemini", &[("GOOGLE_API_KEY", "v-@")], &files))
    };
    assert_eq!(with("oauth-personal"), ["https://cloudcode-pa.googleapis.com:443 Google"]);
    assert_eq!(with("gemini-api-key"), ["https://generativelanguage.googleapis.com:443 g-@"]);
    assert_eq!(with("vertex-ai"), ["https://aiplatform.googleapis.com:443 v-@"]);
}

#[test]
fn opencode_and_pi_have_several_providers() {
    let config = r#"{ // mine
        "provider": {"corp": {"options": {"baseURL": "{env:CORP_URL}", "apiKey": "{file:key}"}}}}"#;
    let auth = r#"{"openai": {"type": "api", "key": "o-@"}, "anthropic": {"type": "oauth", "refresh": "r-@"}, "new": {"type": "api", "key": "n-@"}}"#;
    let files = [
        (".config/opencode/opencode.jsonc", config),
        (".config/opencode/key", "f-@\n"),
        (".local/share/opencode/auth.json", auth),
    ];
    let accounts = found("opencode", &[("CORP_URL", "https://corp.test/v1")], &files);
    assert_eq!(grants(&accounts), ["https://corp.test:443 f-@", "https://api.openai.com:443 o-@"]);
    assert_eq!((accounts.left_out.len(), accounts.refused), (2, None));
    let only_rotating =
        [(".local/share/opencode/auth.json", r#"{"anthropic": {"type": "oauth"}}"#)];
    assert!(refusal_of(found("opencode", &[], &only_rotating)).contains("rotates"));

    let unknown = [(".config/opencode/opencode.json", r#"{"model": "unheard-of/a"}"#)];
    assert!(refusal_of(found("opencode", &[], &unknown)).contains("does not know it"));

    let models = r#"{"providers": {"a": {"baseUrl": "https://a.test", "apiKey": "${A_KEY}"}, "b": {"baseUrl": "https://b.test", "apiKey": "!pass b"}}}"#;
    let accounts = found(
        "pi",
        &[("A_KEY", "a-@"), ("XAI_API_KEY", "!rm")],
        &[(".pi/agent/models.json", models)],
    );
    assert_eq!(
        grants(&accounts),
        ["https://a.test:443 a-@", "https://b.test:443 InPlace", "https://api.x.ai:443 !rm"]
    );
}

#[test]
fn copilot_has_githubs_token_only_on_github_com() {
    let with = |host: &str| found("copilot", &[("GH_TOKEN", "g-@"), ("GH_HOST", host)], &[]);
    assert_eq!(grants(&with("github.com")), ["https://api.githubcopilot.com:443 g-@"]);
    assert!(refusal_of(with("corp.test")).contains("only for github.com"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn no_list_of_headers_shows_its_secret(before in "(A: b|,|\n|\\\\n|:| ){0,5}", after in "(C: d|,|\n|:|é){0,4}", template in r"(\$\{|\}|env|\.|=|\*|A){0,8}") {
        let headers = format!("{before}\nX-Key: h-@{after}");
        let home = Home::with(&[GATEWAY[0], ("ANTHROPIC_CUSTOM_HEADERS", &headers)], &[]);
        prop_assert!(found_with("claude-code", &home, true, None).refused.is_none());
        Settings::read(&home.context, &Providers::default(), false).expand(&template);
    }
}
