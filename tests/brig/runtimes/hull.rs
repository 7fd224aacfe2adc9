use super::Engine;
use crate::support::snapshot;

#[test]
fn hvi_gets_gateways_with_addresses_rules_and_ports() {
    let engine = Engine::new("hull");
    engine.policy("work", "default: deny, allow: [{host: '*.Good.test'}, {cidr: 10.1.2.3/16}], deny: [{host: bad.good.test}]");
    let _taken = std::net::TcpListener::bind("127.0.0.1:9000").unwrap();
    engine
        .transcript()
        .run(
            "brig -q run box demo -d --publish 8080:80
        brig -q run box@two -d --network shared --publish 53/udp
        BRIG_ROOTFS_TYPE=9pfs brig -q run box@three -d --network shared
        brig network publish box 3000
        brig network publish box 3001 9000
        brig network unpublish box 8080
        brig network publish box@three 53/udp
        brig logs --gateway
        brig logs --gateway box
        brig policy attach work box -n two
        brig run box@two -d
        brig stop box
        brig network ls box
        brig rm box@two
        cat .brig/gateway-ips.json .brig/sandbox-nets.json
        brig -q run box@a-label-so-long-that-its-gateway-cannot-have-it-in-the-name-of-a-socket -d
        BRIG_GATEWAY_SOCK=sandbox-x.sock brig -q run box@four -d --network shared",
        )
        .check("hull");
    let calls = engine.calls("");
    let is_shown = |call: &&str| call.starts_with("hull run") || call.contains("network-gateway");
    snapshot(
        "hull-calls",
        calls.lines().filter(is_shown).map(|call| format!("{call}\n")).collect(),
    );

    let own = engine.processes("--subnet\x00198.18.1.");
    crate::support::signal(own[0], rustix::process::Signal::KILL);
    engine
        .brig("run box@a-label-so-long-that-its-gateway-cannot-have-it-in-the-name-of-a-socket -d")
        .succeeds_with("its gateway is not running");

    // A sandbox of another state directory, which hull's listing here does not have.
    let other = "DOCKER_CONTEXT=other BRIG_STATE_DIR=other brig";
    engine.run(&format!("{other} run box@far -d --network shared")).ok();
    engine.brig("rm --all -y").ok();
    assert_eq!(engine.processes("network-gateway").len(), 1);
    engine.run(&format!("{other} rm --all -y")).ok();
    assert_eq!(engine.processes("network-gateway").len(), 0);
}

#[test]
fn a_gateway_with_no_api_socket_serves_a_sandbox_with_no_ports() {
    let engine = Engine::new("hull");
    let socket = engine.mkdir(".brig").join("gateway-198-18-0-0_24.sock").display().to_string();
    let mut older = engine
        .start(&format!("hull network-gateway --socket {socket} --qemu-socket {socket}.qemu"));
    older.first_line();
    crate::support::eventually("its socket", || std::fs::metadata(format!("{socket}.qemu")).ok());
    engine.brig("run box -d --network shared").ok();
    engine.brig("network publish box 8080").fails(1, "too old to publish ports");
    engine.brig("stop box").ok();
}

#[test]
fn each_backend_refuses_what_it_cannot_do() {
    let engine = Engine::new("hull");
    engine.policy("closed", "default: deny");
    engine.agent("bound", "binary: sh\nhypervisor: hvi\npolicy: [closed]\n");
    engine.script("../old/sw_vers", "#!/bin/sh\necho 14.6\n");
    let full: serde_json::Map<_, _> =
        (0..64).map(|number| (format!("brig-{number}"), number.into())).collect();
    engine.write("full/sandbox-nets.json", serde_json::json!(full).to_string());
    engine
        .transcript()
        .run(
            "BRIG_HYPERVISOR=vz brig run bound
        BRIG_HYPERVISOR=qemu brig sh bound --network shared
        BRIG_HYPERVISOR=future brig run bound
        BRIG_HYPERVISOR=vz brig network publish bound 80
        BRIG_HYPERVISOR=vz brig network publish box 80
        BRIG_HYPERVISOR=vz brig run box --network isolated
        BRIG_HYPERVISOR=qemu brig run box --publish 80
        BRIG_HYPERVISOR=vz brig -q sh bound --offline echo offline
        BRIG_HYPERVISOR=qemu sh -c 'brig plan box | grep -e ^NETWORK -e ^RUNTIME -e ^ISOLATION'
        BRIG_HYPERVISOR=hvi brig -q run desktop
        BRIG_TITLE=Mine brig -q --json run desktop
        sh -c 'PATH=$PATH:${HOME%/*}/old brig run box'
        BRIG_GATEWAY_DIR=full brig -q run box
        touch ../engine/old
        brig run bound@old
        ls .brig/homes",
        )
        .check("hull-refusals");
    assert!(
        engine.calls("--gui").contains(" --hypervisor vz --net shared --pull missing --mem 6144 ")
    );
}
