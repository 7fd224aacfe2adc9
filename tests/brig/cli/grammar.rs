use std::process::Stdio;

use crate::support::World;

#[test]
fn usage_mistakes_exit_as_the_contract_says() {
    let world = World::new();
    world.mkdir("demo");
    world
        .transcript()
        .run(
            "brig nosuchverb
            brig rnu claude
            brig run
            brig info
            brig rm
            brig logs
            brig agent
            brig policy
            brig policy check
            brig run claude --mem 0
            brig run claude --cpus=1.5
            brig run claud
            brig --nope run claude
            brig --image x run claude
            brig run --nope claude
            brig run --imgae x claude
            brig run --verbose claude
            brig run claude --image
            brig run claude --offline=no
            brig run claude --network wide
            brig run claude --offline --network shared
            brig run claude demo --no-project
            brig run claude --publish 80:http
            brig run claude --publish 80 --publish 0.0.0.0:80:81
            brig run claude --host-port 0
            brig sh claude --no-project
            brig info claude --no-project
            brig sh claude -c
            brig sh claude -ec ''
            brig -q exec claude
            brig shell claude
            brig stop claude codex
            brig info claude demo
            brig rm claude -y
            brig rm --all claude
            brig logs claude --tail many
            brig ls extra
            brig completion bogus
            brig agent sho claude
            brig agent show
            brig agent new mine
            brig policy ls extra
            brig help nosuch
            brig run claude@@x
            brig run @refactor
            brig run claude@
            brig run claude@Refactor
            brig -q run claude@a --name b
            brig -q run claude --name ///",
        )
        .check("usage-mistakes");
}

#[test]
fn json_is_taken_only_where_it_is_listed() {
    let world = World::new();
    for verb in ["ls", "info claude", "plan claude", "doctor", "version", "agent ls", "env claude"]
    {
        let global = world.brig(&format!("--json {verb}")).json();
        let local = world.brig(&format!("{verb} --json")).json();
        assert_eq!(
            (&global, &global["apiVersion"]),
            (&local, &"brig.sh/v1alpha1".into()),
            "{verb}"
        );
    }
    assert_eq!(
        world.brig("agent show --json claude").json(),
        world.brig("agent show claude --json").json()
    );
    for verb in [
        "stop claude",
        "rm claude",
        "logs claude",
        "policy ls",
        "agent rm x",
        "telemetry status",
        "completion zsh",
        "help",
    ] {
        world.brig(&format!("--json {verb}")).fails(2, "has no --json output");
        world.brig(&format!("{verb} --json")).fails(2, "has no --json output");
    }
    world
        .transcript()
        .run(
            "brig --json agent show claude-code
            brig --json policy show any
            brig --json run nosuch
            brig --json run
            brig sh claude@x --mem 0 --json
            brig run claude missing --json
            brig ls --json -q",
        )
        .check("json-refusals");
}

#[test]
fn flags_stand_anywhere_before_the_agents_first_word() {
    let world = World::new();
    world.mkdir("demo");
    let plan = world.brig("plan --json --mem 9 --cpus 3 claude demo").json();
    for line in [
        "--json plan claude --mem=9 demo --cpus 3",
        "plan claude demo --memory 9 --cpus 3 --json -d -- --mem 1 other",
    ] {
        assert_eq!(world.brig(line).json(), plan, "{line}");
    }
    assert!(world.brig("--json plan claude -- demo").json()["data"].get("project").is_none());
    assert!(
        world.brig("--json plan claude --help").json()["data"].is_object(),
        "--help is the agent's"
    );
    assert_eq!(
        world.brig("plan claude demo word --mem 9").succeeds_with("--mem is a brig flag").stdout,
        world.brig("plan claude demo").ok()
    );
}

#[test]
fn retired_spellings_work_with_a_notice() {
    let world = World::new();
    let pairs = [
        ("profiles", "agent ls"),
        ("agents", "agent ls"),
        ("agent list", "agent ls"),
        ("profile list", "agent ls"),
        ("template show codex", "agent show codex"),
        ("export codex", "agent export codex"),
        ("agent save codex", "agent export codex"),
        ("policies", "policy ls"),
        ("policy list", "policy ls"),
        ("env host", "info host"),
        ("reset", "rm --all"),
        ("plan host -t=x", "plan host --image x"),
        ("plan host -m 9", "plan host --mem 9"),
        ("plan host -w h", "plan host --home h"),
        ("plan host --workspace h", "plan host --home h"),
        ("plan host -n a", "plan host@a"),
        ("plan --name a host", "plan host@a"),
        ("plan host -q", "-q plan host"),
    ];
    for (old, new) in pairs {
        let retired = world.brig(old);
        let current = world.brig(new);
        assert_eq!(
            (retired.stderr.lines().count(), current.stderr.as_str()),
            (2, ""),
            "{old}: {}",
            retired.stderr
        );
        assert_eq!(retired.ok(), current.ok(), "{old}");
        assert_eq!(world.brig(&format!("-q {old}")).stderr, "");
    }
    assert_eq!(world.brig("plan host --home -t").stderr, "", "a value is not a flag");
    world.shell("brig agent show codex > c.yaml").ok();
    world
        .transcript()
        .run("brig import c.yaml\nbrig agent load c.yaml\nbrig template edit codex")
        .check("retired");
}

/// Also what keeps docs/cli.md true. `INSTA_UPDATE=always` rewrites it.
#[test]
fn help_is_the_manual_however_it_is_asked() {
    let world = World::new();
    let offered = |words: &str| -> Vec<String> {
        world
            .brig(&format!("__complete -- help {words} ''"))
            .ok()
            .lines()
            .skip(1)
            .map(|word| format!("{words} {word}").trim().into())
            .collect()
    };
    let overview = world.brig("help").ok();
    for spelling in ["", "--help", "-h"] {
        assert_eq!(world.brig(spelling).ok(), overview);
    }
    let mut manual = format!(
        "# Commands\n\nThis page is what `brig help` prints. [settings.md](settings.md) has the variables, JSON and exit codes.\n\n```text\n{overview}```\n"
    );
    for command in offered("") {
        let subverbs = offered(&command);
        for topic in [&command].into_iter().chain(&subverbs) {
            let text = world.brig(&format!("help {topic}")).ok();
            for flag in ["--help", "-h"] {
                assert_eq!(world.brig(&format!("{topic} {flag}")).ok(), text, "{topic} {flag}");
            }
            if subverbs.is_empty() || *topic != command {
                manual += &format!("\n## brig {topic}\n\n```text\n{text}```\n");
            }
        }
    }
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/cli.md");
    if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        std::fs::write(page, &manual).unwrap();
    }
    assert!(
        std::fs::read_to_string(page).unwrap() == manual,
        "run `INSTA_UPDATE=always scripts/test help_is`"
    );
}

#[test]
fn a_closed_stdout_ends_quietly_and_a_full_one_does_not() {
    let world = World::new();
    for line in ["agent ls", "agent show claude", "plan claude --json", "help", "completion bash"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = world
            .command(&format!("brig {line}"))
            .stdout(writer)
            .stderr(Stdio::piped())
            .output()
            .unwrap();
        assert_eq!((output.status.code(), output.stderr.len()), (Some(0), 0), "{line}");
    }
    world.shell("brig agent show claude > /dev/full").fails(1, "No space left");
}
