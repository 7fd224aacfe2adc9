use crate::support::World;

const POLICY: &str = "apiVersion: brig.sh/v1alpha1\nname: NAME\negress:\n  default: allow\n";

fn busy_world() -> World {
    let world = World::new();
    world.mkdir("code/<a&é>");
    world.mkdir(".claude/skills");
    world.mkdir(".claude/plugins");
    world.script("../bin/claude", "#!/bin/sh\n");
    world.write(".gitconfig", "[user]\nname = A Name\nemail = a@example.test\n");
    world.write(
        ".config/brig/policies/a.yaml",
        POLICY.replace("NAME", "open") + "  deny: [{host: z.test}, {cidr: 10.0.0.0/8}]\n",
    );
    let strict = POLICY.replace("NAME", "strict").replace("allow", "deny");
    world.write(
        ".config/brig/policies/b.yaml",
        strict + "  allow: [{host: '*.b.test'}, {host: a.test}]\n  deny: [{host: z.test}]\n",
    );
    world.write(
        ".config/brig/policies/attachments.yaml",
        "profiles: {codex: [strict]}\nsessions: {codex: {x: [open, strict]}}\n",
    );
    world
}

const FULL: &str = "GH_TOKEN=t BRIG_ENV_ARGV=1 BRIG_GIT_CONFIG=1 BRIG_GIT_USER=u brig VERB --image host --skills --host-port 9";

#[test]
fn plan_in_text_and_json() {
    let full = FULL.replace("VERB", "plan claude@x 'code/<a&é>'");
    let bound =
        "brig plan codex@x --network shared --image host --publish 0.0.0.0:80:8 --publish 53/udp";
    busy_world()
        .transcript()
        .run(&format!("brig plan host\n{full}\n{full} --json\n{bound}\n{bound} --json"))
        .check("plan");
}

#[test]
fn info_in_text_and_json() {
    let world = busy_world();
    let full = FULL.replace("VERB", "info claude@x");
    let mut transcript = world.transcript();
    transcript.run(&format!("{full}\n{full} --json\nBRIG_GIT_IDENTITY=0 brig info host --json"));
    world.profile("codex", "binary: codex\n");
    transcript.run("brig info codex --publish 0.0.0.0:80:8 --publish 53/udp").check("info");
}

#[test]
fn the_digest_follows_the_published_recipe() {
    let world = busy_world();
    world.write(
        "digest.py",
        r#"import hashlib, json, sys
data = json.load(sys.stdin)["data"]
printed, data["digest"] = data["digest"], ""
text = json.dumps(data, separators=(",", ":"), ensure_ascii=False)
for character in "<>&":
    text = text.replace(character, "\\u%04x" % ord(character))
assert printed == "sha256:" + hashlib.sha256(text.encode()).hexdigest()
print(printed)
"#,
    );
    let lines = [
        "host",
        "host --mem 1",
        "host --host-port 1",
        "claude 'code/<a&é>' --skills",
        "codex@x",
        "claude --image host",
    ];
    let digest =
        |line: &str| world.shell(&format!("brig plan {line} --json | python3 digest.py")).ok();
    assert_eq!(
        lines.map(digest).into_iter().collect::<std::collections::HashSet<_>>().len(),
        lines.len()
    );
    assert!(world.brig("plan host").ok().ends_with(&digest("host")));
}

#[test]
fn reports_write_no_file_and_start_no_program() {
    let mut world = busy_world();
    for program in
        [format!("qemu-system-{}", std::env::consts::ARCH), "git".into(), "apt-get".into()]
    {
        world.script(format!("../bin/{program}"), "#!/bin/sh\ntouch ~/started\n");
    }
    world.set("GH_TOKEN", "marked-value");
    let listing = || world.shell("find . | sort").ok();
    let before = listing();
    for line in [
        "plan claude code --skills --image host",
        "--json plan codex@x",
        "ls",
        "version",
        "rm --all --dry-run",
        "telemetry",
    ] {
        assert!(!world.brig(line).ok().contains("marked-value"));
    }
    assert_eq!(listing(), before);
}

#[test]
fn telemetry_keeps_the_answer_and_says_that_nothing_is_sent() {
    let world = World::new();
    let first_line = |line: &str| world.run(line).ok().lines().next().unwrap().to_owned();
    assert_eq!(first_line("brig telemetry"), "telemetry: not answered yet");
    assert_eq!(first_line("brig telemetry on"), "telemetry: on");
    let stored: serde_json::Value =
        serde_json::from_str(&world.read(".hull/telemetry.json")).unwrap();
    assert_eq!(stored["install_id"].as_str().map(|id| (id.len(), &id[14..15])), Some((36, "4")));
    assert_eq!(world.shell("stat -c %a .hull/telemetry.json").ok(), "600\n");

    world.write(".hull/telemetry.json", r#"{"install_id": "kept", "consent": true, "later": 1}"#);
    world
        .transcript()
        .run(
            "brig telemetry status
            DO_NOT_TRACK=1 brig telemetry on
            HULL_TELEMETRY_DISABLED=true brig telemetry
            brig telemetry off
            cat .hull/telemetry.json",
        )
        .check("telemetry");
}
