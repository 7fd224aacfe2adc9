//! A new user's first run with real agents and package managers, which must need no question but its own.

use super::package_managers::WHEELS;
use crate::support::images::serve_http;
use crate::support::{NEIGHBOUR_ADDRESS, World, asset, eventually};
use crate::vm::agents::{CLAUDE_HOSTS, KEY, provider_beside, store_claude_login, with_agents};

const TASK: &str = "cd web && npm install --no-audit pg-int8 && cd ../api && pip install --target lib first; cd ..; ls web/node_modules api/lib > installed";

/// Runs the agent on a terminal to the end of [`TASK`]. The user's tools use servers on their own network.
fn installs_with_no_question(line: &str, hosts: &[&str], log_in: impl FnOnce(&mut World)) {
    let mut world = with_agents();
    world.mkdir("wheels");
    world.feed("python3 -", WHEELS).ok();
    world.set("MOCK_WATCH", "You are in brig");
    let mut packages = None;
    let served = [asset("pg"), world.path("wheels")].map(|path| path.display().to_string());
    let mut command = world.command(&format!("MOCK_ADDRESS={NEIGHBOUR_ADDRESS} MOCK_PORT=8000 MOCK_DOWNLOADS=http://{NEIGHBOUR_ADDRESS}:8001 python3"));
    command
        .arg(world.copy_stand_in("package_server.py"))
        .args(served)
        .stdout(std::process::Stdio::piped());
    let _model = provider_beside(&mut world, hosts, TASK, || {
        packages
            .insert(crate::support::Started(
                command.stderr(std::process::Stdio::null()).spawn().unwrap(),
            ))
            .first_line();
    });
    log_in(&mut world);
    world.write(".npmrc", format!("registry=http://{NEIGHBOUR_ADDRESS}:8000/\r\n"));
    world.write(".config/pip/pip.conf", format!("[global]\nindex-url = http://{NEIGHBOUR_ADDRESS}:8000/simple\ntrusted-host = {NEIGHBOUR_ADDRESS}\n"));
    world.write("demo/web/package.json", "{}");
    world.write("demo/api/requirements.txt", "first\n");
    world.in_demo("git init -q; git remote add origin https://git.test/me/app").ok();

    let mut terminal = world.terminal(&format!("env -C demo {line}"));
    terminal.expect("git.test:443 (a remote is there)").expect("[y/N]").send("y\n");
    let installed = eventually("the task's end", || {
        let asked = world.brig("ls").stderr;
        assert!(!asked.contains("asks you"), "{asked}");
        std::fs::read_to_string(world.path("demo/installed"))
            .ok()
            .filter(|text| text.contains("web/"))
    });
    terminal.expect("DONE");
    assert!(installed.contains("pg-int8") && installed.contains("first.py"), "{installed}");
    let log = world.in_demo("brig network log .").ok();
    assert!(!log.contains("refused"), "{log}");
    let model = world.read("../mock_model.py.log");
    assert!(model.contains("the model was told") && !model.contains("connector:"), "{model}");
}

#[test]
fn claude_code_installs_packages_with_no_question_but_the_first_runs() {
    installs_with_no_question(
        "brig claude --dangerously-skip-permissions go",
        &CLAUDE_HOSTS,
        |world| {
            world.write(".claude/settings.json", r#"{"skipDangerousModePermissionPrompt": true}"#);
            store_claude_login(world, &["user:inference", "user:mcp_servers"])
        },
    );
}

#[test]
fn codex_installs_packages_with_no_question_but_the_first_runs() {
    installs_with_no_question(
        "brig codex --dangerously-bypass-approvals-and-sandbox go",
        &["api.openai.com"],
        |world| {
            world.set("OPENAI_API_KEY", KEY);
            world.set("BRIG_FORWARD_ENV", "OPENAI_API_KEY");
            world.set("BRIG_ALLOW_DENIED", "1");
            let provider = "model_provider = 'key'\nmodel_providers.key = {name = 'key', env_key = 'OPENAI_API_KEY', base_url = 'https://api.openai.com/v1'}";
            let project = world.path("demo");
            world.write(".codex/config.toml", format!("{provider}\nfeatures.daemon_auto_start = false\nprojects.{project:?}.trust_level = 'trusted'\n"));
            world.write(".config/brig/codex.yaml", "name: codex\nextends: codex\nsafeKeys: {.codex/config.toml: [model_provider, model_providers]}\n");
        },
    );
}

#[test]
fn with_no_settings_the_tools_say_which_servers_they_use() {
    let mut world = World::new().with_kernel_alone();
    let rustup =
        std::process::Command::new("rustup").args(["which", "cargo"]).output().unwrap().stdout;
    let cargo = world.mkdir("../cargo");
    std::fs::copy(String::from_utf8(rustup).unwrap().trim(), cargo.join("cargo")).unwrap();
    let tools = ["node/bin", "uv/bin", "go/bin", "managers/node_modules/.bin"].map(asset);
    let path = [world.top.join("bin"), cargo].into_iter().chain(tools).chain(["/usr/bin".into()]);
    world.set("PATH", std::env::join_paths(path).unwrap().to_str().unwrap());
    // A tool that ran in the project would read these.
    world.write("demo/.npmrc", "registry=http://planted.test\n");
    world.write("demo/sitecustomize.py", format!("open({:?}, 'w')", world.path("ran")));
    world.set("PYTHONPATH", world.path("demo").to_str().unwrap());

    // The index that pip names answers here, and has its downloads elsewhere.
    let help = world.shell("PYTHONPATH= COLUMNS=400 PIP_CONFIG_FILE=/dev/null pip download --help | grep -o 'default https://[^/]*'").ok();
    let index = help.trim().trim_start_matches("default https://");
    world.certificates(&format!("DNS:{index}"));
    world.set("SSL_CERT_FILE", world.path("ca.crt").to_str().unwrap());
    world.hosts(&format!("{NEIGHBOUR_ADDRESS} {index} files.test"));
    let page = "<a href=\"http://files.test/pip.whl\">";
    let script = format!(
        "require('https').createServer({{key: fs.readFileSync('server.key'), cert: fs.readFileSync('server.crt')}}, (_, reply) => reply.end('{page}')).listen(443, () => console.log())"
    );
    let mut server = world.remote(|| {
        serve_http(&format!("{NEIGHBOUR_ADDRESS}:80"), |_| b"HTTP/1.0 200 OK\r\n\r\nwheel".into());
        world.start(&format!("node -e {}", shlex::try_quote(&script).unwrap()))
    });
    server.first_line();

    let fetched = world
        .in_demo(&format!(
            "brig --no-host-tools host -c 'curl -sS https://{index}/simple/ files.test'"
        ))
        .ok();
    assert_eq!(fetched, format!("{page}wheel"));
    let rules = world.in_demo("brig network rules .").ok();
    for tool in ["Yarn", "pip", "Cargo", "Go", "Maven"] {
        assert!(rules.contains(&format!("your {tool} uses it by default")), "{tool}: {rules}");
    }
    let learnt: serde_json::Value =
        serde_json::from_str(&world.read(".cache/brig/package-servers/defaults.json")).unwrap();
    for command in ["npm 0", "npm 1", "uv 0", "Go 1"] {
        assert!(learnt["entries"][command]["urls"][0].is_string(), "{command}: {learnt}");
    }
    assert!(
        rules.contains("  planted.test:80 (.npmrc names it)")
            && !rules.contains("\nplanted")
            && !world.path("ran").exists(),
        "{rules}"
    );
}
