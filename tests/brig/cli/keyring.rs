//! A real gnome-keyring, on a bus that the test starts.

use std::io::Write;

use crate::support::{Started, World, eventually};

const CALL: &str =
    "dbus-send --session --print-reply --dest=org.freedesktop.secrets /org/freedesktop/secrets";

/// It can start no service, so nothing answers but what the test starts, and no prompt is shown.
fn bus(world: &World) -> Started {
    let policy = r#"<policy context="default"><allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy>"#;
    let listen = format!("<listen>unix:path={}/bus</listen>", world.top.display());
    world.write("bus.conf", format!("<busconfig><type>session</type>{listen}{policy}</busconfig>"));
    world.name_user();
    let mut bus = world.start("dbus-daemon --config-file bus.conf --print-address");
    bus.first_line();
    bus
}

fn keyring(world: &World, password: Option<&str>) -> Started {
    let mut daemon = world.start(&format!(
        "gnome-keyring-daemon --foreground --components=secrets {}",
        password.map_or("", |_| "--unlock")
    ));
    daemon.0.stdin.take().unwrap().write_all(password.unwrap_or_default().as_bytes()).unwrap();
    let ask = format!("{CALL} org.freedesktop.Secret.Service.ReadAlias string:default");
    eventually("the keyring", || (world.run(&ask).status == 0).then_some(()));
    daemon
}

/// A bus, and an unlocked keyring on it.
pub fn start(world: &World) -> (Started, Started) {
    (bus(world), keyring(world, Some("password")))
}

#[test]
fn the_keyring_does_what_a_store_must() {
    let world = World::new();
    let _running = start(&world);
    super::secret::exercise(&world);
    assert!(world.brig("doctor").ok().contains("ok  secrets   Secret Service reachable"));
}

#[test]
fn items_have_the_originals_attributes() {
    let world = World::new();
    let _running = start(&world);
    // {"v":1,"from":"env:A"}
    let provenance = "brig1:eyJ2IjoxLCJmcm9tIjoiZW52OkEifQ";
    world.feed(&format!("secret-tool store --label x service sh.brig.secret name theirs provenance {provenance}"), "old").ok();
    world.feed("secret-tool store --label x service sh.brig.secret name 'not a name'", "x").ok();
    world.feed("secret-tool store --label x service other name foreign", "x").ok();
    assert_eq!(world.brig("secret read theirs").ok(), "old");
    let listed = world.brig("secret ls").ok();
    assert!(listed.lines().count() == 2 && listed.ends_with("  env:A\n"), "{listed}");

    world.feed("brig secret create ours", "new").ok();
    let found = world.run("secret-tool search service sh.brig.secret name ours").ok();
    assert!(found.contains("label = brig: ours\n") && found.contains("secret = new\n"), "{found}");
}

#[test]
fn a_locked_keyring_is_not_taken_for_an_empty_one() {
    let world = World::new();
    let (_bus, unlocked) = start(&world);
    world.feed("brig secret create gh-token", "kept").ok();
    world.profile("mine", "kind: shell\nsecrets: [gh-token]\n");
    drop(unlocked);

    let locked = keyring(&world, None);
    for verb in ["read gh-token", "update gh-token", "create other", "delete gh-token -y", "ls"] {
        world.feed(&format!("brig secret {verb}"), "x").fails(6, "the keyring is locked");
    }
    assert_eq!(
        world.brig("plan mine --json").json()["data"]["credentials"][0]["state"],
        "resolved",
        "it reads no value"
    );
    world.brig("run mine").fails(6, "gh-token: the keyring is locked");
    world.brig("info claude").succeeds_with("gh-token: the keyring is locked");
    drop(locked);

    let _unlocked = keyring(&world, Some("password"));
    assert_eq!(world.brig("secret read gh-token").ok(), "kept");
}

#[test]
fn no_bus_no_service_and_no_collection_all_mean_no_store() {
    let world = World::new();
    let check = || {
        world
            .feed("brig secret create name", "x")
            .fails(6, "no secret store")
            .fails(6, "BRIG_SECRET_STORE=file");
        assert!(world.brig("doctor").ok().contains("--  secrets"));
        assert_eq!(world.brig("info claude").succeeds_with("").stderr, "");
    };
    check();
    let _bus = bus(&world);
    check();
    let _keyring = keyring(&world, None);
    check();
}
