//! The lists of `--hide` and `--protect`, as users type them.

use serde_json::{Value, json};

use crate::support::World;

fn project() -> World {
    let world = World::new();
    world.shell("mkdir -p demo/{.git,web,'[id]'} other; touch demo/{.env,web/.env,'[id]/key'} other/.env").ok();
    world
}

#[test]
fn a_path_is_taken_as_the_shell_completes_it() {
    let world = project();
    for (directory, typed, line) in [
        ("demo", ".env", ".env"),
        ("demo", "./.env", "/.env"),
        ("demo", "~/demo/web/.env", "/web/.env"),
        ("demo", "'~/demo/web/'", "/web"),
        ("demo", "'[id]/key'", r"/\[id\]/key"),
        ("demo", "'./*.pem'", "/*.pem"),
        ("demo", "/later/key", "/later/key"),
        ("demo/web", "./.env", "/web/.env"),
        ("demo/web", "../.env", "/.env"),
    ] {
        let plan = world.shell(&format!("cd {directory}; brig --json plan --hide {typed} host@."));
        assert_eq!(plan.json()["data"]["hide"], json!([line]), "{typed}");
    }
}

#[test]
fn a_pattern_that_could_never_match_is_refused() {
    let world = project();
    for typed in ["../other/.env", "~/other/.env", ".", "web//key", "web/../key", "'!'"] {
        world.in_demo(&format!("brig plan --hide {typed} host@.")).fails(2, "could never match");
    }
    world.in_demo("brig plan --hide .env/ host@.").fails(2, "leave out the last /");
    world.in_demo("brig plan --protect ../other host@.").fails(2, "--protect: ../other");
}

#[test]
fn a_way_round_the_protected_files_is_refused() {
    let world = project();
    let refused = |flags: &str| -> Value {
        world.brig(&format!("--json plan {flags} host demo")).json()["data"]["refused"].take()
    };
    for flags in ["--mount .:/mnt/all", "--mount demo/web", "--home demo/web"] {
        assert!(refused(flags).to_string().contains("--protect none"), "{flags}");
        assert!(!refused(&format!("{flags} --protect none")).to_string().contains("could change"));
    }
    assert!(!refused("--mount demo/web:ro").to_string().contains("could change"));
}
