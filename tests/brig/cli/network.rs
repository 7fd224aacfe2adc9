//! The `network` verbs and `policy allow`, with no sandbox running.

use crate::support::World;

#[test]
fn ports_are_recorded_for_the_next_boot() {
    let world = World::new();
    world.profile("away", "kind: shell\nnetwork: offline\nsecrets: [missing]\n");
    let _taken = std::net::TcpListener::bind("127.0.0.1:7000").unwrap();
    world
        .transcript()
        .run(
            "brig network
            brig network ls away
            brig network ls nosuch
            brig network publish away 3000
            brig network publish claude
            brig network publish claude 80:x
            brig network publish claude 80 0.0.0.0:80:1
            brig network publish claude 7000
            brig network publish claude 192.0.2.1:80:80
            brig network publish claude 8080:80 5353:53/udp 5353 127.0.0.2:8080:81
            sh -c 'brig plan claude | grep -A3 PORTS'
            brig ls -q
            brig network unpublish claude
            brig network unpublish claude 80
            brig network unpublish claude 127.0.0.2:8080 5353/tcp
            brig --json network unpublish claude 5353
            brig network unpublish claude --all
            brig network log claude
            brig policy create learnt --from claude",
        )
        .check("network");
}

#[test]
fn rules_are_checked_when_they_are_saved() {
    let mut world = World::new();
    world.set("EDITOR", "true");
    world.policy("strict", r#"default: deny, deny: [{host: "*.evil.test"}]"#);
    world
        .transcript()
        .run(
            "brig policy create p
            brig policy allow p API.example.test '*.cdn.test' 192.0.2.1 10.0.0.0/8 api.example.test
            brig policy allow p db.test:5432 10.9.0.0/16:22
            brig policy allow p db.test:70000
            brig policy allow p https://example.test
            brig policy allow p 'n[0-9.test'
            brig policy allow strict a.evil.test
            brig policy allow nosuch a.test
            EDITOR='sed -i s/cdn/[cdn/' brig policy edit p
            EDITOR='sed -i s,cdn.test,cdn.test/x,' brig policy edit p
            cat .config/brig/policies/p.yaml",
        )
        .check("policy-rules");
}

#[test]
fn answers_are_stored_listed_and_taken_back_before_any_run() {
    let mut world = World::new();
    world.mkdir("demo/.git");
    world.write(".npmrc", "\u{feff}registry = https://me:word@Mirror.test:8443/npm/\r\n");
    world.write(".brig/answers.json", include_str!("../../formats/answers.json"));
    world.set("PATH", &format!("{}/bin:/usr/bin", world.top.display()));
    let rules = || world.in_demo("brig network rules host@.").ok();
    let has = |line: &str| {
        rules().lines().any(|row| Vec::from_iter(row.split_whitespace()).join(" ") == line)
    };
    assert!(
        has("mirror.test:8443 allow your npm uses it, by ~/.npmrc") && has("* ask --internet ask"),
        "{}",
        rules()
    );
    assert!(has("*.kept.example.com:443 allow your answer, for all projects"), "{}", rules());
    assert!(
        has("DELETE:api.example.com/repos/me/app deny your answer, for all projects"),
        "{}",
        rules()
    );

    world
        .in_demo(
            "brig network allow host@. a.test:443 10.0.0.0/8; brig network deny host@. A.TEST:443",
        )
        .ok();
    assert!(
        has("A.TEST:443 deny your answer, for this project") && !rules().contains("a.test"),
        "{}",
        rules()
    );
    assert!(!world.brig("network rules host").ok().contains("10.0.0.0/8"));
    assert_eq!(
        world.in_demo("brig network forget host@. a.test").ok(),
        "A.TEST:443 is no longer denied for this project\n"
    );
    world.in_demo("brig network forget host@. a.test").fails(3, "no answer and no question");
    world.in_demo("brig network allow host@. https://a.test/").fails(2, "is a URL");
    world.brig("network allow host a.test").fails(3, "no sandbox");

    world.policy("work", "default: deny, allow: [{host: b.test}]");
    world.brig("policy attach work host").ok();
    world.in_demo("brig network allow host@. a.test").fails(1, "brig policy allow work a.test");
    world.in_demo("brig network deny host@. b.test").fails(1, "work: allow b.test");
    world.write(".brig/answers.json", "{");
    world.in_demo("brig network rules host@.").fails(1, "mend or delete that file");
}

#[test]
fn a_setting_that_a_guest_could_have_written_names_no_package_server() {
    let world = World::new();
    world.mkdir("demo/.git");
    world.write(".config/pip/pip.conf", "[global]\nindex-url = https://own.test/simple\n");
    world.link(world.write("demo/npmrc", "registry=https://planted.test\n"), ".npmrc");
    let rules = world.in_demo("brig network rules host@.").ok();
    assert!(rules.contains("own.test:443") && !rules.contains("planted"), "{rules}");
}
