//! `brig claude` with no flag, on real toolchains in the home and with the real agent.

use std::path::Path;
use std::process::Command;

use crate::support::{World, asset, finish};
use crate::vm::agents::{CLAUDE_HOSTS, provider_asking, store_claude_login};

const TOKEN: &str = "planted-8b2f";
const PYTHON: &str = ".local/share/uv/python/cpython-3.12.0-linux-x86_64-gnu";
pub const NODE: &str = ".nvm/versions/node/v22.0.0";

/// Hard links, where they can be made, since these are gigabytes.
pub fn install(world: &World, from: &Path, to: &str) {
    world.mkdir(Path::new(to).parent().unwrap());
    let copy =
        |options: &str| finish(Command::new("cp").arg(options).arg(from).arg(world.path(to)), b"");
    if copy("-rlT").status != 0 {
        copy("-rT").ok();
    }
}

pub fn with_toolchains() -> World {
    let mut world = World::new().with_kernel();
    let output =
        |script: &str| finish(Command::new("sh").args(["-c", script]), b"").ok().trim().to_owned();
    install(&world, &asset("uv/bin/uv"), ".local/bin/uv");
    install(&world, &asset("python"), PYTHON);
    install(&world, &asset("node"), NODE);
    install(&world, &asset("go/go"), "sdk/go");
    let toolchain = format!("stable-{}", output("rustc --print host-tuple"));
    install(
        &world,
        output("rustc --print sysroot").as_ref(),
        &format!(".rustup/toolchains/{toolchain}"),
    );
    install(&world, output("realpath $(command -v rustup)").as_ref(), ".cargo/bin/rustup");
    ["cargo", "rustc", "rustdoc"]
        .into_iter()
        .for_each(|proxy| world.link("rustup", format!(".cargo/bin/{proxy}")));
    world.write(
        ".rustup/settings.toml",
        format!("version = \"12\"\ndefault_toolchain = \"{toolchain}\"\n"),
    );
    for path in [
        ".cargo/credentials.toml",
        ".npmrc",
        ".local/bin/token",
        ".local/share/uv/credentials/a",
        "sdk/token",
        "bin/token",
    ] {
        world.write(path, format!("# {TOKEN}\n"));
    }
    for path in [format!("{NODE}/lib/node_modules/.npmrc"), format!("{NODE}/etc/npmrc")] {
        std::fs::create_dir_all(world.path(&path).parent().unwrap()).unwrap();
        std::fs::write(world.path(path), format!("# {TOKEN}\n")).unwrap();
    }
    let own = ["bin", ".local/bin", ".cargo/bin", &format!("{NODE}/bin"), "sdk/go/bin", "../bin"]
        .map(|entry| world.path(entry));
    let path = own.into_iter().chain([
        asset("agents/node_modules/.bin"),
        "/usr/bin".into(),
        "/bin".into(),
    ]);
    world.set("PATH", std::env::join_paths(path).unwrap().to_str().unwrap());
    world
}

#[test]
fn the_agent_runs_each_projects_tests_with_the_users_own_tools() {
    let mut world = with_toolchains();
    world.write(".claude/CLAUDE.md", "Always answer in haiku.\n");
    world.write(
        ".claude/settings.json",
        format!(r#"{{"env": {{"BASH_DEFAULT_TIMEOUT_MS": "450000", "KEY": "{TOKEN}"}}}}"#),
    );
    world.set("MOCK_WATCH", "answer in haiku");
    world.set("UV_OFFLINE", "1");
    let _model = provider_asking(
        &mut world,
        &CLAUDE_HOSTS,
        "./check > result 2>&1; echo status $? on $(hostname) >> result",
    );
    store_claude_login(&mut world, &["user:inference"]);
    world.set("SSL_CERT_FILE", world.path("ca.crt").to_str().unwrap());
    let checks = [
        ("py", "uv run --offline python -m unittest -q && .venv/bin/py"),
        ("js", "node -v | grep ^v22 && node --test"),
        ("rs", "cargo test -q --offline --lib"),
    ];
    world.shell(&format!("uv init -q --package --python ~/{PYTHON}/bin/python3 py; cargo new -q --lib rs; git init -q js")).ok();
    world.write("py/test_it.py", "import py, unittest\nclass It(unittest.TestCase):\n    def test(self): self.assertIn('/src/', py.__file__)\n");
    world
        .write("js/it.test.js", "require('node:test')('it', () => require('node:assert').ok(1))\n");
    let on_host = || {
        for (project, _) in checks {
            world.shell(&format!("cd {project}; ./check")).ok();
        }
    };
    for (project, check) in checks {
        world.script(format!("{project}/check"), &format!("#!/bin/sh\n{check}\n"));
    }
    on_host();
    world.shell("touch py/.venv/kept; echo >> rs/src/lib.rs").ok();

    // Two at a time, side by side.
    world.shell("run() { env -C $1 brig claude -p go --dangerously-skip-permissions; }; run rs & run py; run js; wait $!").ok();
    for (project, _) in checks {
        let result = world.read(format!("{project}/result"));
        assert!(result.contains(&format!("status 0 on brig-claude-code-{project}-")), "{result}");
    }
    assert!(world.read("../mock_model.py.log").contains("the model was told: answer in haiku"));
    on_host();
    assert!(world.path("py/.venv/kept").exists());

    let guest = |script: &str| finish(world.command("env -C js brig sh . -ec").arg(script), b"");
    let beside = format!(
        "cd {}; ls -A . .cargo .local/bin .local/share/uv sdk | xargs; ! ls {NODE}/etc {NODE}/lib/node_modules/.npmrc 2> /dev/null",
        world.home.display()
    );
    assert_eq!(
        guest(&beside).ok(),
        ".: .cargo .local .nvm .rustup js sdk .cargo: bin .local/bin: uv .local/share/uv: python sdk: go\n"
    );
    world.shell(&format!("grep -rqF {TOKEN} .brig/homes")).fails(1, "");
    assert_eq!(guest("go env GOROOT").ok(), format!("{}\n", world.path("sdk/go").display()));
    assert!(
        world
            .run("env -C js brig plan .")
            .ok()
            .contains(&format!("left off PATH: {}\n", world.path("bin").display()))
    );

    // What the guest installs stays in its sandbox.
    guest(
        "printf '#!/bin/sh\\necho installed' > $CARGO_HOME/bin/tool; chmod +x $CARGO_HOME/bin/tool",
    )
    .ok();
    world.run("env -C js brig stop .").ok();
    assert!(guest("tool").ok() == "installed\n" && !world.path(".cargo/bin/tool").exists());
}
