use std::io::Write;
use std::os::unix::net::UnixListener;

use serde_json::Value;

use crate::support::World;

fn check(world: &World, line: &str, status: i32, name: &str) -> Value {
    let report: Value =
        serde_json::from_str(&world.run(&format!("{line} --json")).fails(status, "").stdout)
            .unwrap();
    let checks = report["data"].as_array().unwrap();
    assert!(checks.iter().all(|check| check["fix"].as_str().is_some_and(|fix| !fix.is_empty())
        == (check["state"] == "!!")));
    checks.iter().find(|check| check["name"] == name).unwrap().clone()
}

#[test]
fn a_sound_machine_has_the_originals_ten_lines_and_ours() {
    let world = World::new().with_kernel();
    let text = world.brig("doctor").ok();
    let names: Vec<_> = text
        .lines()
        .filter(|line| !line.starts_with("   "))
        .map(|line| line[6..14].trim())
        .collect();
    assert_eq!(
        names.join(" "),
        "brig host virtual runtime boot verify profiles secrets brigd image confine"
    );
    assert_eq!(
        text.lines().next(),
        Some(&*world.brig("version").ok().trim().replace("brig ", "  ok  brig      "))
    );
    assert!(
        text.contains("  ok  runtime   builtin ")
            && text.contains("  ok  boot      assets present at "),
        "{text}"
    );
    assert!(text.contains("  ok  profiles  11 built in, 0 in "), "{text}");
    world.brig("doctor nosuch").fails(3, "unknown agent");
}

#[test]
fn doctor_gives_each_failure_its_fix() {
    let world = World::new();
    world.write(".config/brig/broken.yaml", "name: [");
    world.script("old-qemu", "#!/bin/sh\necho 'QEMU emulator version 6.2.0 (Debian)'\n");
    let bare = format!("PATH={}/bin brig doctor", world.top.display());
    for (line, status, name, saying) in [
        ("brig doctor", 0, "boot", "brig kernel update"),
        ("brig doctor", 0, "profiles", "broken.yaml: line 1"),
        ("BRIG_ACCEL=tcg brig doctor", 0, "virtual", "emulation"),
        ("BRIG_KERNEL_DIR=none brig doctor", 0, "boot", "dpkg-deb -x"),
        ("BRIG_VERIFY=sometimes brig doctor", 0, "verify", "BRIG_VERIFY"),
        ("BRIG_VERIFY=require BRIG_COSIGN_BIN=none brig doctor", 0, "verify", "install cosign"),
        (&bare, 4, "runtime", "apt-get install qemu-system-"),
        ("BRIG_RUNTIME=nosuch brig doctor", 4, "runtime", "BRIG_RUNTIME"),
        ("BRIG_RUNTIME=builtin BRIG_RUNTIME_BIN=./old-qemu brig doctor", 4, "runtime", "too old"),
    ] {
        let found = check(&world, line, status, name);
        assert!(found["state"] == "!!" && found.to_string().contains(saying), "{line}: {found}");
    }
    assert_eq!(check(&world, &bare, 4, "boot")["finding"], "not reached");
    world.profile("own", "kind: shell\nruntimeBin: ~/nothing\n");
    assert!(check(&world, "brig doctor own", 4, "runtime").to_string().contains("runtimeBin"));
}

#[test]
fn a_daemon_of_another_build_is_noticed() {
    let world = World::new();
    let socket = world.mkdir(".brig").join("brigd.sock");
    let listener = UnixListener::bind(&socket).unwrap();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        std::io::BufRead::read_line(&mut std::io::BufReader::new(&stream), &mut String::new())
            .unwrap();
        writeln!(stream, r#"{{"v":1,"ok":true,"version":"v0.3.0"}}"#)
    });
    std::os::unix::fs::chown(&socket, Some(world.uid), None).unwrap();
    world.shell("chmod 666 .brig/brigd.sock").ok();
    assert!(check(&world, "brig doctor", 0, "brigd")["fix"].to_string().contains("chmod 600"));
    world.shell("chmod 600 .brig/brigd.sock").ok();
    assert_eq!(check(&world, "brig doctor", 0, "brigd")["fix"], "restart brigd");
}
