//! `brig report`.

use crate::support::World;

const WORK: &str = r#"mkdir -p src .github/workflows .claude build
for n in 1 2 3 4 5; do echo $n > src/$n; done
echo changed > notes; rm old
git add src; git commit -qm "$(printf "first\033[2J one")"; sleep 1; git commit -q --amend --no-edit
git commit -qam second; git config user.email other@example.org
touch .github/workflows/a.yml .claude/settings.local.json build/Makefile "$(printf "a\nNEXT")"
ln -s ../../.ssh src/out; ln -s ../notes src/in; install notes tool; echo tool >> .git/info/exclude
exit 3"#;

fn with_repository() -> World {
    let world = World::new().with_kernel();
    world.write("demo/.gitignore", "build\n.claude\n");
    world.write("demo/work.sh", WORK);
    let setup = "echo a > notes; echo b > old; git init -q; git config user.name Tester; git config user.email t@example.org";
    world.in_demo(&format!("{setup}; git add .; git commit -qm mine")).ok();
    world
}

/// Each changed file with its risk, and each commit's subject.
fn summary(world: &World, reference: &str) -> (Vec<String>, Vec<String>) {
    let report = world.run(&format!("env -C demo brig report {reference} --json")).json();
    let list = |name: &str| report["data"][name].as_array().unwrap().clone();
    let risky = [list("protectedFiles"), list("files")]
        .concat()
        .into_iter()
        .filter(|file| !file["risk"].is_null());
    (
        risky.map(|file| format!("{} {}", file["path"], file["risk"]).replace('"', "")).collect(),
        list("commits").iter().map(|commit| commit["subject"].as_str().unwrap().into()).collect(),
    )
}

#[test]
fn a_report_says_what_a_stopped_sandbox_did() {
    let world = with_repository();
    let brig = |line: &str| world.run(&format!("env -C demo brig {line}"));
    brig("report host@.").fails(3, "no sandbox");
    brig("sh --background --internet open host@. sh work.sh").ok();
    brig("wait .").fails(3, "");
    brig(
        "sh . -c 'echo x > .git/hooks/pre-push; git config core.pager x; getent hosts leak.invalid; curl -m 9 host.brig.internal:1'",
    );
    world.in_demo("echo c > users-own; git add users-own; git commit -qm later").ok();
    brig("stop .").ok();

    let (risky, commits) = summary(&world, ".");
    assert_eq!(
        risky,
        [
            ".git/config git-setting",
            ".git/hooks/pre-push hook",
            "src/out outside-link",
            ".github/workflows/a.yml ci",
            "tool executable"
        ]
    );
    assert_eq!(commits, ["second", "first one"]);
    let text = brig("report .").ok();
    for part in [
        "is stopped",
        "exit 3",
        "PENDING      2 protected files",
        "12 changed, 3 of them risky, and 1 that git ignores, 1 of those risky",
        "LOOKED UP    leak.invalid",
        "REFUSED      host.brig.internal:1",
        "brig diff .",
    ] {
        assert!(text.contains(part), "{part}: {text}");
    }
    assert!(text.lines().count() <= 24 && !text.contains('\x1b'), "{text}");
    let whole = brig("report . --all").ok();
    assert!(whole.contains("src/5") && !whole.contains("users-own"), "{whole}");
    assert!(whole.contains("build/Makefile  ! build"), "{whole}");
    assert_eq!(whole.lines().filter(|line| line.trim().starts_with("NEXT")).count(), 1);
    std::thread::sleep(std::time::Duration::from_secs(2));
    let recent = brig("report . --since 1s").ok();
    assert!(recent.contains("and 2 before") && recent.contains("0 changed"), "{recent}");
}

#[test]
fn a_report_covers_what_its_mode_records() {
    let world = with_repository();
    world.brig("run --review host demo -- sh work.sh").fails(3, "");
    let (risky, commits) = summary(&world, "host");
    assert_eq!(risky, ["src/out outside-link", ".github/workflows/a.yml ci", "tool executable"]);
    assert_eq!(commits, ["second", "first one"]);
    assert!(world.brig("report host").ok().contains("brig apply host"));
    let run = world.brig("report host --json").json()["data"]["runs"][0].clone();
    assert_eq!(run["plan"], world.brig("plan host demo --json").json()["data"]["digest"]);
    assert!(run["began"].is_string() && run["seconds"].as_u64() >= Some(1), "{run}");
    // JSON does not escape a C1 control character, which a terminal may act on.
    world.guest("touch c1\u{9b}2J").ok();
    assert!(world.brig("report host --json").ok().contains("c1\u{fffd}2J"));

    world.run("TOKEN=tok-5e1f0 brig run --history off --env TOKEN host@plain demo -- -c true").ok();
    let text = world.brig("report host@plain").ok();
    assert!(text.contains("not recorded") && text.contains("the guest had TOKEN"), "{text}");
}
