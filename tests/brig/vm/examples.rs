//! The examples of the README and of docs/, as they are written there.
//!
//! The agents, `gh`, `ssh` and `apt-get` are stand-ins here, and with no terminal `wait` stands for
//! `attach`. `scripts/check-package` runs the lines that install brig.

use std::path::Path;

use crate::support::images::file;
use crate::support::{World, eventually};

const PAGES: [&str; 16] = [
    "README.md",
    // `cluster.rs` uses its Role.
    "docs/batches.md",
    "docs/brigd.md",
    // A test in `cli/brigfile.rs` loads its example.
    "docs/brigfile.md",
    "docs/config.md",
    "docs/dependencies.md",
    "docs/images.md",
    "docs/logins.md",
    "docs/network.md",
    "docs/policies.md",
    "docs/profiles.md",
    "docs/review.md",
    "docs/secrets.md",
    "docs/troubleshooting.md",
    "docs/unattended.md",
    "docs/undo.md",
];

fn read(page: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(page)).unwrap()
}

fn blocks(page: &str, language: &str) -> Vec<String> {
    let opening = format!("{language}\n");
    read(page)
        .split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(&opening))
        .map(String::from)
        .collect()
}

/// Each command must succeed. A question is answered with yes, as `-y` would.
fn run(world: &World, page: &str) -> String {
    let script = blocks(page, "sh").concat();
    assert!(PAGES.contains(&page) && script.contains("brig "));
    let prelude = r#"set -o pipefail; trap 'echo "failed: $BASH_COMMAND" >&2' ERR
        sudo() { :; }; cargo() { :; }; make() { :; }
                brig() { case "$1 ${2-}" in 'apply '* | 'undo '* | 'checkpoint restore' | 'rm --all') command brig "$@" -y ;; 'attach '*) command brig wait "$2" ;; *) command brig "$@" ;; esac; }"#;
    world.shell(&format!("{prelude}\n{script}")).ok()
}

fn reader() -> World {
    let mut world = World::new().with_kernel();
    for (name, value) in [("BRIG_IMAGE", "host"), ("BRIG_SECRET_STORE", "file"), ("EDITOR", "true")]
    {
        world.set(name, value);
    }
    world.shell("mkdir -p code/demo/src code/lib data; echo hidden > code/demo/.env").ok();
    for agent in ["claude", "codex"] {
        world.script(world.top.join("bin").join(agent), "#!/bin/sh\necho \"agent $* sees\" $(ls -Ad .env /mnt/* /work/*)\nmkdir -p src /tmp/coverage; echo edit >> src/file\n");
    }
    world
}

#[test]
fn no_page_has_examples_that_are_not_run() {
    let pages = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap();
    for page in pages.map(|page| format!("docs/{}", page.unwrap().file_name().display())) {
        assert!(
            PAGES.contains(&&*page)
                || blocks(&page, "sh").is_empty() && blocks(&page, "yaml").is_empty(),
            "{page}"
        );
    }
}

#[test]
fn the_readme_then_the_pages_on_ports_and_uninstalling() {
    let world = reader();
    let said = run(&world, "README.md");
    world.brig("run claude code/demo -d").ok();
    assert!(
        said.contains("attached work") && said.contains("+edit") && said.contains("applied 1 file"),
        "{said}"
    );
    world.brig("policy create empty --from claude").succeeds_with("has reached nothing yet");
    assert!(run(&world, "docs/network.md").contains("5353"));
    run(&world, "docs/troubleshooting.md");
    assert_eq!(world.processes("").len(), 0);
}

#[test]
fn the_page_on_configs() {
    let world = reader();
    let files = blocks("docs/config.md", "yaml");
    world.write(".config/brig/config", &files[0]);
    world.system_config(&files[1]);
    let said = run(&world, "docs/config.md");
    assert!(said.contains("restriction") && said.contains("public.pem"), "{said}");
}

#[test]
fn the_page_on_review() {
    let world = reader();
    let said = run(&world, "docs/review.md");
    assert!(said.ends_with("agent  sees /mnt/data /work/demo /work/lib\n"), "{said}");
    assert_eq!(world.read("code/demo/src/file"), "edit\n");
}

#[test]
fn the_page_on_dependencies() {
    let world = reader();
    world.shell("cd code/demo; brig claude").ok();
    assert!(run(&world, "docs/dependencies.md").contains("discarded the changes to node_modules"));
    assert!(!world.path("code/demo/node_modules").exists());
}

#[test]
fn the_page_on_undo() {
    let world = reader();
    let said = run(&world, "docs/undo.md");
    assert!(said.contains("took back the run") && said.contains("restored ready"), "{said}");
    assert_eq!(world.read("code/demo/src/file"), "edit\n");
}

#[test]
fn the_page_on_batches() {
    let world = reader();
    world.write("nightly.yaml", &blocks("docs/batches.md", "yaml")[0]);
    let said = run(&world, "docs/batches.md");
    assert!(
        said.contains("nightly: 3 passed") && said.contains("Fix the login redirect"),
        "{said}"
    );
    assert_eq!(world.read("code/demo/src/file"), "edit\n");
}

#[test]
fn the_page_on_leaving_an_agent() {
    let world = reader();
    let said = run(&world, "docs/unattended.md");
    assert!(said.contains("fix the tests sees") && said.contains("1 changed"), "{said}");
    assert!(world.path("code/demo/coverage").is_dir());
    assert_eq!(world.brig("ls -q").ok().lines().count(), 1);
}

#[test]
fn the_pages_on_logins_secrets_and_brigd() {
    let mut world = reader();
    world.set("ANTHROPIC_API_KEY", "key");
    world.write(
        ".claude/.credentials.json",
        r#"{"claudeAiOauth": {"accessToken": "token", "expiresAt": 4000000000000}}"#,
    );
    world.write("token.txt", "second");
    world.script(world.top.join("bin/gh"), "#!/bin/sh\necho first\n");
    world
        .script(world.top.join("bin/ssh"), "#!/bin/sh\nshift; exec env HOME=$HOME/server \"$@\"\n");
    assert!(run(&world, "docs/logins.md").contains("agent login --device-auth"));
    run(&world, "docs/secrets.md");
    assert!(world.read("server/.local/share/brig/secrets.json").contains("claude-credentials"));

    let _daemon = world.start("brigd");
    eventually("brigd", || world.path(".brig/brigd.sock").exists().then_some(()));
    let exchange =
        blocks("docs/brigd.md", "json").concat().replace("/home/me", world.home.to_str().unwrap());
    let (request, answer) = exchange.trim().split_once('\n').unwrap();
    let client = "import socket; s = socket.socket(socket.AF_UNIX); s.connect('.brig/brigd.sock'); print(input(), file=s.makefile('w'), flush=True); print(s.makefile().readline())";
    assert_eq!(world.feed(&format!("python3 -c \"{client}\""), request).ok().trim(), answer);
}

#[test]
fn the_page_on_images() {
    let mut world = reader();
    world.small_image("tools");
    world.layer("apt.tar", &[file("bin/apt-get", "#!/bin/sh\necho $* > /installed\n")]);
    world.image("tools", "shell.tar apt.tar");
    world.set("BRIG_CLAUDE_CODE_IMAGE", "oci:img:tools");
    world.set("BRIG_UBUNTU_IMAGE", "oci:img:tools");
    world.brig("image pull ubuntu").ok();
    run(&world, "docs/images.md");
    assert_eq!(
        world.brig("sh ubuntu@next --image local:tools cat /installed").ok(),
        "install -y ripgrep\n"
    );
}

#[test]
fn the_documents_load_and_the_digest_is_as_described() {
    let world = reader();
    world.write(".config/brig/policies/work.yaml", &blocks("docs/policies.md", "yaml")[0]);
    assert!(run(&world, "docs/policies.md").ends_with("work\n"));
    assert!(run(&world, "docs/profiles.md").contains("mine.yaml updated"));
    let profiles = [blocks("docs/profiles.md", "yaml"), blocks("docs/secrets.md", "yaml")].concat();
    world.feed("brig agent import -", &profiles[0]).ok();
    for part in &profiles[1..] {
        let rest = "name: part\nkind: shell\nimage: host\nguestHome: /root\nmem: 1\ncpus: 1\nsecrets: [login, api-key]\n";
        world.feed("brig agent import -", format!("{rest}{part}")).ok();
    }

    world.mkdir("a<é>&");
    let plan = world.brig("plan claude a<é>& --json").json();
    world.write(
        "digest.py",
        format!(
            "import hashlib, json, sys\ndata = json.load(sys.stdin)\n{}",
            blocks("docs/settings.md", "python")[0]
        ),
    );
    assert_eq!(
        world.feed("python3 digest.py", plan["data"].to_string()).ok().trim(),
        plan["data"]["digest"]
    );
}
