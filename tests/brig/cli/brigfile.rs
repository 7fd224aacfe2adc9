//! A Brigfile, up to its approval.

use serde_json::json;

use crate::support::{Ran, World, snapshot};

/// Each approved run then stops at its missing secret, so nothing boots.
const FILE: &str = "apiVersion: brig.sh/v1alpha1
name: shop
profiles:
  agent: {from: builtin:codex}
  own: {file: ci/own.yaml}
policies:
  web:
    inline:
      egress: {default: deny, allow: [{host: example.com}]}
targets:
  dev:
    profile: agent
    policies: [web]
    overrides: {mem: 900, cpus: 3}
  ci:
    profile: own
    args: [-c, make test]
";
const OWN: &str = "name: codex
kind: shell
binary: bash
image: registry.test/box:1
guestHome: /root
mem: 512
cpus: 1
secrets: [token]
env: [{name: TOKEN, ref: secrets.token, proxy: {hosts: [api.example.com], header: Authorization}}]
";

impl World {
    /// Writes a Brigfile whose default target `dev` is a shell on the `host` image, with these keys.
    pub fn brigfile(&self, project: &str, keys: &str) {
        let keys = keys.replace('\n', "\n    ");
        self.write(
            format!("{project}/Brigfile"),
            format!("apiVersion: brig.sh/v1alpha1\ndefaultTarget: dev\nprofiles: {{shell: {{from: builtin:host}}}}
policies: {{closed: {{inline: {{egress: {{default: deny, allow: [{{host: packages.test}}]}}}}}}}}
targets:\n  dev:\n    profile: shell\n    {keys}\n"),
        );
    }

    /// The digest that `--approve` takes for this line of `plan`.
    pub fn approval(&self, project: &str, line: &str) -> String {
        let plan = self.shell(&format!("cd {project}; brig --json plan {line}")).json();
        plan["data"]["approval"].as_str().unwrap().into()
    }

    /// Approves the target `dev`, and starts it.
    pub fn start_target(&self, project: &str, flags: &str) -> Ran {
        let digest = self.approval(project, &format!("--target dev {flags}"));
        self.shell(&format!("cd {project}; brig run -d --target dev {flags} --approve {digest}"))
    }
}

fn shop() -> World {
    let mut world = World::new();
    world.set("BRIG_SECRET_STORE", "file");
    world.write("demo/Brigfile", FILE);
    world.write("demo/ci/own.yaml", OWN);
    world.in_demo("git init -q").ok();
    world
}

#[test]
fn each_verb_finds_the_file_or_says_what_is_wrong() {
    let world = shop();
    world.write("broken/Brigfile", FILE.replace("profile: own", "profile: other"));
    world.write("near/Brigfile.yaml", FILE);
    world.write(
        ".brig/homes/x/Brigfile",
        FILE.replace("{file: ci/own.yaml}", "{from: builtin:host}"),
    );
    world
        .transcript()
        .run(
            "brig run
            brig target ls
            brig config
            brig plan --target dev
            env -C near brig target ls
            env -C demo/ci brig target ls
            brig config -f demo/Brigfile
            env -C demo brig run
            env -C demo brig run --target dve
            env -C demo brig run --target Dev
            env -C demo brig run --target dev claude
            env -C demo brig run --target dev -p hello
            env -C demo brig run --target dev --home x
            env -C demo brig run --target dev --no-project
            env -C demo brig run --recreate claude
            env -C demo brig --target dev claude
            env -C demo brig stop --target dev claude
            env -C broken brig target ls
            env -C broken brig stop --target dev
            env -C broken brig rm --target dev --session two
            env -C broken brig -q network ls claude
            env -C demo brig rm -f .
            env -C demo brig run -- 'fix the tests'
            env -C demo brig run dev
            env -C demo brig stop
            env -C demo brig init
            brig init
            brig plan --target dev -f .brig/homes/x/Brigfile
            env -C demo BRIG_STATE_DIR=state brig plan --target dev
            env -C demo brig __complete -- run --target ''",
        )
        .check("brigfile");
    let listed = world.in_demo("brig target ls --json").json();
    assert_eq!(listed["data"]["targets"][1]["source"], "file:ci/own.yaml");
}

#[test]
fn a_targets_values_come_from_the_right_layers() {
    let world = shop();
    world.write(".config/brig/codex.yaml", "name: codex\nextends: codex\nguestHome: /mine");
    world.policy("mine", "default: deny");
    world.brig("policy attach mine codex").ok();
    let set = "BRIG_CODEX_MEM=700 BRIG_CODEX_CPUS=7 BRIG_NAME=brig-x BRIG_WORKSPACE=/tmp";
    let origins = |target: &str| {
        let all = world.in_demo(&format!("{set} brig config --target {target} --cpus 5")).ok();
        let rows = all
            .lines()
            .filter(|row| ["cpus", "mem", "policy"].iter().any(|key| row.starts_with(key)));
        rows.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        origins("dev"),
        "mem BRIG_CODEX_MEM 700 cpus flag 5 policy target web policy attachment mine"
    );
    assert_eq!(origins("ci"), "mem profile 512 cpus flag 5 policy attachment mine");
    let plan = &world
        .in_demo(&format!("{set} BRIG_CODEX_MEM= brig --json plan --target dev"))
        .json()["data"];
    let sandbox = plan["sandbox"].as_str().unwrap();
    assert!(sandbox.starts_with("brig--demo-dev-") && plan["limits"]["mem"] == 900, "{plan}");
    assert_eq!(plan["home"]["host"], world.path(".brig/homes").join(sandbox).to_str().unwrap());
    assert_eq!(plan["home"]["guest"], "/root");
}

#[test]
fn a_target_keeps_the_users_own_restrictions() {
    let world = shop();
    world.write("demo/ci/own.yaml", format!("{OWN}hide: ['!.env', dist]\nreview: false\n"));
    world.write(
        ".config/brig/codex.yaml",
        "name: codex\nextends: codex\nhide: [.env]\nreview: true\npolicy: [mine]",
    );
    world.policy("mine", "default: deny, allow: [{host: mine.test}]");
    let plan = |target: &str| {
        world.in_demo(&format!("brig --json plan --target {target}")).json()["data"].take()
    };
    let dev = plan("dev");
    let ci = plan("ci");
    assert_eq!(
        json!([
            dev["hide"],
            dev["review"],
            dev["policies"],
            ci["hide"],
            ci["review"],
            ci["policies"]
        ]),
        json!([[".env"], true, ["web", "mine"], ["!.env", "dist", ".env"], true, ["mine"]])
    );
    assert_eq!(
        json!([dev["egress"]["allow"], dev["egress"]["targetAllow"]]),
        json!([[{"host": "mine.test"}], [{"host": "example.com"}]])
    );
    for key in ["protect: [none]", "allowTokens: [/]"] {
        world.write("demo/ci/own.yaml", format!("{OWN}{key}\n"));
        world.in_demo("brig plan --target ci").fails(1, "in a profile of their own");
    }
}

#[test]
fn nothing_boots_until_that_very_run_is_approved() {
    let world = shop();
    let run = |line: &str| world.in_demo(&format!("brig run --target ci {line}"));
    let digest = world.approval("demo", "--target ci");
    let asked = run("").fails(8, &format!("APPROVAL     {digest}"));
    assert!(
        asked.stdout.is_empty()
            && asked.stderr.contains("have your secret token sent to api.example.com")
    );
    assert!(run("--json").fails(8, &digest).stdout.contains(r#""stage":"brig","exit":8"#));
    run(&format!("--approve {}", world.approval("demo", "--target dev")))
        .fails(8, "names another run");
    world
        .terminal("sh -c 'cd demo; brig run --target ci; echo status $?'")
        .expect("[y/N]")
        .send("ok\n")
        .expect("status 8");
    assert!(!world.path(".brig").exists());

    run(&format!("--approve {digest}")).fails(6, "token");
    world.write("demo/other", "");
    run("").fails(6, "token");
    world.in_demo("brig sh --target ci true").fails(6, "token");
    run("--session two").fails(8, "needs your approval");
    run("-- -c other").fails(8, "+ [\"bash\",\"-c\",\"other\"]");
    world.in_demo("BRIG_MEM=99 brig run --target ci").fails(8, "limits.mem\n    - 512\n    + 99");
    world.shell("cp -r demo copy; cd copy; brig run --target ci").fails(8, "needs your approval");
    world.write("demo/ci/own.yaml", format!("{OWN}# a comment"));
    run("").fails(8, "the file ci/own.yaml");
    world.write("demo/ci/own.yaml", OWN);
    run("").fails(6, "token");

    world.mkdir(".ssh");
    let more = "    mounts: [~/.ssh]\n    hostPorts: [22]\n    publish: ['0.0.0.0:80:80']\n    proxySecrets: false\n";
    world.write("demo/Brigfile", format!("{FILE}{more}"));
    let said = run("").fails(8, "").stderr.replace(world.home.to_str().unwrap(), "~");
    let from = |start: &str| said[said.find(start).unwrap()..].split("\n\n").next().unwrap();
    assert!(said.starts_with("The target"));
    let changed = from("  access\n");
    snapshot("brigfile-access", format!("{}\n\n{changed}", from("The target")));

    world.write("demo/Brigfile", FILE);
    world.in_demo("brig rm --target ci").fails(3, "has no session");
    run("").fails(8, "needs your approval");
}

#[test]
fn a_long_file_does_not_push_its_access_off_the_screen() {
    let world = World::new();
    world.brigfile(
        "demo",
        &format!("hostPorts: [22]\nsetup: [{{run: \"a{}b\"}}]", "\\n".repeat(500)),
    );
    let said = world.in_demo("brig run").fails(8, "").stderr;
    assert!(said.lines().rev().take(24).any(|line| line.contains("connect to port 22")), "{said}");
}

#[test]
fn init_writes_a_file_that_fits_the_project() {
    let world = World::new();
    world.shell("mkdir -p empty app/packages/a; cd app; touch package-lock.json packages/a/package.json packages/go.sum Cargo.lock seed.sh base.txt; echo -r base.txt > requirements.txt").ok();
    world.write("app/package.json", r#"{"workspaces": ["packages/*", "../out", "absent/*"]}"#);
    world.write("app/.devcontainer/devcontainer.json", "\u{feff}{\r
        // Comments and last commas are allowed.
        \"name\": \"app\", \"image\": \"registry.test/node:22\",
        \"postCreateCommand\": {\"deps\": \"npm install\", \"seed\": [\"sh\", \"./seed.sh\", \"a b\"]},
        \"onCreateCommand\": \"echo 'first: step' # of all\", \"postStartCommand\": \"redis-server\",
        \"initializeCommand\": \"touch on-the-host\",
        \"forwardPorts\": [3000, \"db:5432\"], \"appPort\": \"8080:80\",
        \"containerEnv\": {\"PORT\": \"3000\", \"KEY\": \"${localEnv:KEY}\"},
        \"features\": {\"example/go:1\": {}}, \"remoteUser\": \"node\",
    }");
    world
        .transcript()
        .run(
            "env -C empty brig init
            cat empty/Brigfile
            env -C app brig init
            cat app/Brigfile
            env -C app brig target ls",
        )
        .check("brigfile-init");
}

#[test]
fn the_schema_takes_the_real_files_and_not_their_mistakes() {
    let world = shop();
    world.write("schema.json", world.brig("config --schema").ok());
    let check = "import json, jsonschema, sys, yaml; jsonschema.validate(yaml.safe_load(sys.stdin), json.load(open('schema.json')))";
    let validate = |text: &str| world.feed(&format!("python3 -c \"{check}\""), text);
    let example = include_str!("../../../docs/brigfile.md").split("```yaml\n").nth(1).unwrap();
    let inline = FILE.replace(
        "{file: ci/own.yaml}",
        &format!("\n    inline:\n      {}", OWN.replace('\n', "\n      ")),
    );
    for text in [&*inline, example.split("```").next().unwrap(), include_str!("../../../Brigfile")]
    {
        validate(text).ok();
        world.write("demo/Brigfile", text);
        world.in_demo("brig target ls").ok();
    }
    for (old, new) in [
        ("args:", "argz:"),
        ("default: deny", "default: no"),
        ("kind: shell", "runtimeBin: x"),
        ("v1alpha1", "v2"),
        ("profile: own", "docker: true"),
    ] {
        validate(&inline.replace(old, new)).fails(1, "ValidationError");
    }
}
