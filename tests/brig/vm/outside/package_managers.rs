//! Real package managers: the host installs, the guest tests and adds a dependency, and both sides go on working.

use super::host_tools::{NODE, install, with_toolchains};
use crate::support::{REMOTE_ADDRESS, Started, World, asset};

/// Each file's name, type, mode, time and digest, or where it leads.
const LISTING: &str = "find $kept -printf '%p %y %m %T@ %l\\n' -type f -exec sha256sum {} + | sort";
pub const WHEELS: &str = r#"
import zipfile
for name in ["first", "second"]:
    with zipfile.ZipFile(f"wheels/{name}-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"WORD = '{name}'")
        wheel.writestr(f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        wheel.writestr(f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{name}-1.0.dist-info/RECORD", "")
"#;

struct Case<'a> {
    /// What the host installs into, which must stay as it is.
    kept: &'a str,
    install: &'a str,
    test: &'a str,
    add: &'a str,
    test_added: &'a str,
    /// What brig tells the user to run, if the guest changes a lock file.
    advice: &'a str,
}

/// A home with every package manager.
pub fn with_managers() -> World {
    let world = with_toolchains();
    for (from, to) in [
        ("pnpm/tool/node_modules/pnpm/pnpm", ".local/bin/pnpm"),
        ("managers/node_modules/bun/bin/bun.exe", ".local/bin/bun"),
        ("managers/node_modules/@yarnpkg/cli-dist", &format!("{NODE}/lib/node_modules/yarn")),
        ("managers/node_modules/pnpm", &format!("{NODE}/lib/node_modules/pnpm")),
    ] {
        install(&world, &asset(from), to);
    }
    for (name, script) in [
        ("npm", "npm/bin/npm-cli.js"),
        ("yarn", "yarn/bin/yarn.js"),
        ("pnpm10", "pnpm/bin/pnpm.cjs"),
    ] {
        world.script(
            format!(".local/bin/{name}"),
            &format!(
                "#!/bin/sh\nexec node {} \"$@\"\n",
                world.path(format!("{NODE}/lib/node_modules/{script}")).display()
            ),
        );
    }
    world
}

/// As [`with_managers`], with projects that use a registry on another machine.
fn with_registry() -> (World, Started) {
    let mut world = with_managers();
    world.mkdir("wheels");
    world.feed("python3 -", WHEELS).ok();
    world.set("MOCK_ADDRESS", REMOTE_ADDRESS);
    let served = [asset("pg"), asset("playwright"), world.path("wheels")]
        .map(|path| path.display().to_string());
    let (server, port) = world
        .remote(|| world.stand_in("package_server.py", &served.each_ref().map(String::as_str)));
    let url = format!("http://{REMOTE_ADDRESS}:{port}");
    for project in ["demo", "other"] {
        world.write(format!("{project}/package.json"), r#"{"name": "demo", "private": true}"#);
        world.write(
            format!("{project}/.npmrc"),
            format!("registry={url}/\naudit=false\nfund=false\nupdate-notifier=false\n"),
        );
        let yarn = format!(
            "npmRegistryServer: {url}\nunsafeHttpWhitelist: [{REMOTE_ADDRESS}]\nenableTelemetry: false\n"
        );
        world.write(format!("{project}/.yarnrc.yml"), yarn);
        world.write(format!("{project}/index"), format!("{url}/simple"));
    }
    world
        .in_demo(&format!("git init -q; brig network allow --always host@. {REMOTE_ADDRESS}"))
        .ok();
    (world, server)
}

impl World {
    fn goes_through(&self, case: Case<'_>) {
        let listing = || self.in_demo(&format!("kept='{}'; {LISTING}", case.kept)).ok();
        self.in_demo(&format!("{}; {}", case.install, case.test)).ok();
        let before = listing();
        self.session(case.test).ok();
        self.session(&[case.add, case.test, case.test_added].join("; ")).succeeds_with(case.advice);
        assert_eq!(listing(), before);
        self.in_demo(&[case.advice, case.test, case.test_added].join("\n")).ok();
        self.in_demo("brig stop .").ok();
        self.session(case.test_added).ok();
    }
}

fn of_node<'a>(install: &'a str, add: &'a str, advice: &'a str) -> Case<'a> {
    Case {
        kept: "node_modules",
        install,
        test: "node -e 'require(\"postgres-array\").parse(\"{1}\")'",
        add,
        test_added: "node -e 'require(\"split2\")()'",
        advice,
    }
}

#[test]
fn npm_installs_on_both_sides() {
    let (world, _registry) = with_registry();
    world.goes_through(of_node("npm install postgres-array", "npm install split2", "npm install"));
    world.session("rm -rf node_modules && npm ci; test -d node_modules/split2; test $(stat -fc %T ~/.npm) = ext2/ext3").ok();
}

#[test]
fn bun_installs_on_both_sides() {
    let (world, _registry) = with_registry();
    world.goes_through(of_node("bun add postgres-array", "bun add split2", "bun install"));
}

/// The store has the packages of another project too.
fn pnpm_uses_its_part_of_the_store(pnpm: &str) -> (World, Started) {
    let (world, registry) = with_registry();
    world.shell(&format!("cd other; {pnpm} add xtend")).ok();
    let store = format!("store={}", world.path(".local/share/pnpm/store").display());
    let files = || world.shell(&format!("{store}; kept=$store; {LISTING}")).ok();
    world.in_demo(&format!("{pnpm} add postgres-array")).ok();
    let before = files();
    let script = format!(
        "{store}; grep -rqs postgres-array $store; test -z \"$(grep -rlw xtend $store; find $store -name '*xtend*')\""
    );
    world.session(&script).ok();
    let again = format!(
        "rm -r node_modules; {pnpm} install --offline --config.trust-lockfile=true; node -e 'require(\"postgres-array\")'"
    );
    world.session(&again).ok();
    assert_eq!(files(), before);
    world.in_demo("brig discard . node_modules").ok();
    (world, registry)
}

#[test]
fn pnpm_sees_only_its_part_of_the_store() {
    let (world, _registry) = pnpm_uses_its_part_of_the_store("pnpm");
    world.goes_through(of_node("true", "pnpm add split2", "pnpm install"));
    world.in_demo("test ! -e .pnpm-store").ok();
}

#[test]
fn pnpm_10_sees_only_its_part_of_the_store() {
    let (world, registry) = pnpm_uses_its_part_of_the_store("pnpm10");
    world.in_demo("mkdir package; echo '{\"name\": \"x\", \"version\": \"1.0.0\"}' > package/package.json; tar -czf x.tgz package").ok();
    drop(registry);
    world.session("pnpm10 add ./x.tgz; test -d node_modules/x/").ok();
    world.in_demo("test ! -e .pnpm-store; test ! -e node_modules/x").ok();
}

#[test]
fn the_links_into_pnpms_global_virtual_store_lead_somewhere() {
    let (world, _registry) = with_registry();
    let add = "pnpm add --config.enable-global-virtual-store=true";
    world.shell(&format!("cd other; {add} split2; cd ../demo; {add} postgres-interval")).ok();
    let script = "store=$(readlink -f node_modules/postgres-interval | sed 's|/links/.*||')
        node -e 'require(\"postgres-interval\")'; ls $store/links/@";
    assert_eq!(world.session(script).ok(), "postgres-interval\nxtend\n");
}

#[test]
fn pnpm_adds_to_what_a_set_up_has_installed() {
    let (world, _registry) = with_registry();
    world.in_demo("pnpm add postgres-array; brig init").ok();
    let approve = "--approve \"$(brig plan --target dev | sed -n 's/^APPROVAL *//p')\"";
    world.in_demo(&format!("brig sh --target dev {approve} -c 'pnpm add split2 && ls node_modules/postgres-array/ node_modules/split2/'")).ok();
    world.in_demo("test ! -e .pnpm-store; test ! -e node_modules/split2").ok();
}

#[test]
fn yarn_with_plug_n_play_runs_on_both_sides() {
    let (world, _registry) = with_registry();
    world.shell("touch {demo,other}/yarn.lock; cd other; yarn add xtend").ok();
    let run = |package: &str| format!("yarn node -e 'require(\"{package}\")'");
    world.goes_through(Case {
        kept: ".pnp.cjs .yarn",
        install: "yarn add postgres-array",
        test: &run("postgres-array"),
        add: "yarn add split2; test -z \"$(ls $YARN_GLOBAL_FOLDER/cache | grep xtend)\"",
        test_added: &run("split2"),
        advice: "yarn install",
    });
    // What the host adds later reaches a guest that has looked for it before.
    world.in_demo("brig discard . .pnp.cjs .yarn").ok();
    world.session("! ls $YARN_GLOBAL_FOLDER/cache/xtend-*").ok();
    world.in_demo("yarn add xtend").ok();
    world.session("node -r ./.pnp.cjs -e 'require(\"xtend\")'").ok();
}

#[test]
fn playwright_gets_the_hosts_browser_without_a_profile() {
    let (world, _registry) = with_registry();
    let locate = "node -p 'require(\"playwright-core\").chromium.executablePath()'";
    let script = format!(
        "npm install playwright-core >&2; path=$({locate}); mkdir -p $(dirname $path) ~/.cache/ms-playwright/{{mcp-chrome-profile,chromium-1}}
        printf '#!/bin/sh\\necho browser' > $path; chmod +x $path
        for top in ~/.cache/ms-playwright/chromium-*; do touch $top/INSTALLATION_COMPLETE; done"
    );
    world.in_demo(&script).ok();
    assert_eq!(
        world.session(&format!("$({locate}); ls $PLAYWRIGHT_BROWSERS_PATH | wc -l")).ok(),
        "browser\n1\n"
    );
}

#[test]
fn uv_installs_on_both_sides() {
    let (world, _registry) = with_registry();
    world.in_demo(r#"printf '[project]\nname = "demo"\nversion = "1"\nrequires-python = ">=3.11"\n[[tool.uv.index]]\nurl = "%s"\ndefault = true\n' $(cat index) > pyproject.toml"#).ok();
    world.goes_through(Case {
        kept: ".venv",
        install: "uv add first",
        test: "uv run python -c 'import first'",
        add: "uv add second; echo x >> .venv/bin/activate",
        test_added: "uv run python -c 'import second'",
        advice: "uv sync",
    });
    let said = world.session("rm -r .venv; uv sync 2>&1").ok();
    assert!(said.contains("Installed 2") && !said.contains("warning"), "{said}");
}

#[test]
fn pip_installs_on_both_sides() {
    let (mut world, _registry) = with_registry();
    let index = world.read("demo/index");
    world.set("PIP_INDEX_URL", &index);
    world.set("PIP_TRUSTED_HOST", REMOTE_ADDRESS);
    let add = format!(
        "env/bin/pip install -i {index} --trusted-host {REMOTE_ADDRESS} second; echo second >> requirements.txt"
    );
    world.set(
        "PATH",
        &format!("{0}/demo/env/bin:{0}/../bin:/usr/bin:/bin", world.path("").display()),
    );
    world.goes_through(Case {
        kept: "env",
        install: "/usr/bin/python3 -m venv env; echo first > requirements.txt; pip install -r requirements.txt",
        test: "env/bin/python -c 'import first'",
        add: &add,
        test_added: "env/bin/python -c 'import second'",
        advice: "pip install -r requirements.txt",
    });
    world.session("/usr/bin/python3 -m venv --clear --without-pip env; ! env/bin/python -c 'import first'").ok();
}

#[test]
fn cargo_builds_on_both_sides() {
    let world = with_toolchains();
    world.goes_through(Case {
        kept: "target",
        install: "cargo init -q --name demo; cargo new -q --lib helper",
        test: "cargo run -q",
        add: "cargo add -q --path helper; echo 'fn main() { print!(\"{}\", helper::add(1, 2)) }' > src/main.rs; cargo clean; test ! -e target",
        test_added: "test $(cargo run -q) = 3",
        advice: "cargo fetch",
    });
}

#[test]
fn maven_builds_on_both_sides() {
    let world = World::new().with_kernel();
    world.maven_project();
    let dependency = "<dependency><groupId>org.opentest4j</groupId><artifactId>opentest4j</artifactId><version>debian</version></dependency>";
    world.goes_through(Case {
        kept: "target",
        install: "git init -q",
        test: "export JAVA_TOOL_OPTIONS=-XX:TieredStopAtLevel=1; test -e target/classes/Main.class -a ! -e new ||
            mvn -q -B -o -Dmaven.repo.local=/usr/share/maven-repo compile; java -cp target/classes Main",
        add: &format!(
            "sed -i 's|<build>|<dependencies>{dependency}</dependencies>&|' pom.xml; touch new
            echo 'class Added extends org.opentest4j.TestAbortedException {{}}' > src/main/java/Added.java"
        ),
        test_added: "test -e target/classes/Added.class",
        advice: "",
    });
}
