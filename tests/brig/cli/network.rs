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
            brig policy allow p https://example.test
            brig policy allow p 'n[0-9.test'
            brig policy allow strict a.evil.test
            brig policy allow nosuch a.test
            EDITOR='sed -i s/cdn/[cdn/' brig policy edit p
            EDITOR='sed -i s/cdn.test/cdn.test:443/' brig policy edit p
            cat .config/brig/policies/p.yaml",
        )
        .check("policy-rules");
}
