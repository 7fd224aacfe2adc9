//! The real nftables and our real resolver, on the bridge of the nerdctl stand-in.

use rustix::process::Signal;

use super::Engine;
use crate::support::{REMOTE_ADDRESS, eventually, greet, ip, signal};

const OTHERS: [&str; 3] = ["192.0.2.3", "192.0.2.4", "169.254.7.7"];

/// The engine's namespace routes to a machine that greets on port 80, at each address.
fn routed() -> Engine {
    let engine = Engine::new("nerdctl");
    engine.remote(|| {
        OTHERS.iter().for_each(|address| ip(&format!("address add {address}/32 dev far")));
        ip("route add default via 192.0.2.1");
        greet("0.0.0.0:80", "hello\n");
    });
    ip(&format!("link set near netns {}", engine.namespace.0.id()));
    inside(
        &engine,
        "ip address add 192.0.2.1/24 dev near; ip link set near up; ip route add default via 192.0.2.2; echo 1 > /proc/sys/net/ipv4/ip_forward",
    );
    engine.hosts(&format!(
        "{REMOTE_ADDRESS} a.good.test bad.good.test\n{} other.test\n{} local.good.test",
        OTHERS[0], OTHERS[2]
    ));
    engine
}

fn inside(engine: &Engine, script: &str) -> String {
    let enter = format!("nsenter --preserve-credentials -U -n -t {}", engine.namespace.0.id());
    engine.run(&format!("{enter} sh -ec 'PATH=$PATH:/usr/sbin; {script}'")).ok()
}

fn reached(engine: &Engine, hosts: &str) -> String {
    let script = format!(
        "for host in {hosts}; do ! cat 2>/dev/null < /dev/tcp/$host/80 | grep -q hello || echo $host; done 2>/dev/null"
    );
    // Not through brig, which would mend a sandbox whose resolver has died.
    crate::support::finish(engine.command("nerdctl exec brig-box bash -c").arg(script), b"")
        .ok()
        .replace('\n', " ")
}

#[test]
fn under_default_deny_only_allowed_names_and_networks_are_reached() {
    let engine = routed();
    engine.policy("work", "default: deny, allow: [{host: '*.good.test'}, {cidr: 192.0.2.4/32}], deny: [{host: bad.good.test}]");
    engine.shell("brig policy attach work box; brig run box -d --network shared").ok();
    assert!(engine.calls(" run ").contains("--network brig-box --dns 10.4.1.1 "));
    let all = "192.0.2.2 a.good.test bad.good.test other.test 192.0.2.3 192.0.2.4 local.good.test";
    assert_eq!(reached(&engine, all), "a.good.test 192.0.2.4 ");
    assert!(engine.inside("box", "dig +tcp other.test").ok().contains("REFUSED"));
    assert!(
        engine
            .brig("logs --gateway box")
            .ok()
            .contains("other.test: work: default deny; `brig policy allow work other.test`")
    );

    inside(&engine, "nft flush ruleset");
    eventually("the table", || {
        inside(&engine, "nft list tables").contains("brig_egress_brig-box").then_some(())
    });
    assert_eq!(reached(&engine, "192.0.2.3 192.0.2.4"), "192.0.2.4 ");
    signal(engine.processes("__egress")[0], Signal::KILL);
    eventually("the heartbeat to end", || {
        std::thread::sleep(std::time::Duration::from_secs(1));
        reached(&engine, "192.0.2.4").is_empty().then_some(())
    });
    // Its pid is in a file, and now another process has that pid.
    let mut bystander = engine.start("sleep 999");
    std::fs::write(engine.path(".brig/egress/brig-box.lock"), bystander.0.id().to_string())
        .unwrap();
    engine.brig("run box -d").succeeds_with("its egress resolver is not running");
    assert!(bystander.0.try_wait().unwrap().is_none());
    assert_eq!(reached(&engine, "192.0.2.3 192.0.2.4"), "192.0.2.4 ");
    engine.brig("stop box").ok();
    assert!(
        inside(&engine, "nft list tables").is_empty() && engine.processes("__egress").is_empty()
    );
}

#[test]
fn under_default_allow_a_denied_name_is_never_reached() {
    let engine = routed();
    engine.policy("work", "default: allow, deny: [{host: other.test}, {cidr: 192.0.2.4/32}]");
    engine.shell("brig policy attach work box; brig run box -d").ok();
    assert_eq!(
        reached(&engine, "192.0.2.3 other.test 192.0.2.4 169.254.7.7 192.0.2.2 a.good.test"),
        "192.0.2.2 a.good.test "
    );
    engine.script("../bin/nft", "#!/bin/sh\necho 'Operation not permitted' >&2; exit 1\n");
    engine.brig("sh box true").fails(7, "Operation not permitted");
    engine.shell("rm ../bin/nft; brig policy detach work box").ok();
    engine.brig("run box -d").succeeds_with("its egress rules have changed");
    assert_eq!(reached(&engine, "192.0.2.3 169.254.7.7"), "192.0.2.3 169.254.7.7 ");
}
