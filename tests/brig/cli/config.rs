//! The user's config, and the administrator's.

use crate::support::World;

/// Each of `keys` as `key=value:origin`.
fn origins(world: &World, line: &str, keys: &[&str]) -> String {
    let report = world.in_demo(&format!("brig plan --json --origins {line}")).json();
    let of = |key: &&str| {
        let found =
            report["data"]["origins"].as_array().unwrap().iter().find(|each| each["name"] == *key);
        found.map_or(format!("{key} is empty"), |each| {
            format!("{key}={}:{}", each["value"], each["origin"].as_str().unwrap())
        })
    };
    Vec::from_iter(keys.iter().map(of)).join(" ").replace('"', "")
}

fn with_target(target: &str) -> World {
    let world = World::new();
    let head = "apiVersion: brig.sh/v1alpha1\nprofiles: {a: {from: 'builtin:host'}}";
    world.write("demo/Brigfile", format!("{head}\ntargets: {{dev: {{profile: a, {target}}}}}\n"));
    world
}

#[test]
fn set_unset_and_edit_write_the_users_config() {
    let world = World::new();
    world.profile("mine", "kind: shell\n");
    world
        .transcript()
        .run(
            "brig config set mem 8G
            brig config set idle-stop 2h
            brig config set hide '*.pem' '!public.pem'
            brig config set REVIEW yes
            brig config unset review
            brig config unset review
            cat .config/brig/config
            brig config set memory 1
            brig config set mem lots
            brig config set mem 1 2
            brig config set mem
            brig config set hide none
            brig config set publish 80
            brig config set mounts notes
            brig config set guestDirs ../out
            EDITOR='sed -i s/8G/huge/' brig config edit
            EDITOR='sed -i s/8G/3G/' brig config edit
            cat .config/brig/config",
        )
        .check("config");
}

#[test]
fn a_config_that_does_not_load_stops_a_run_until_it_is_mended() {
    let world = World::new();
    world.write(".config/brig/config", "review: true\nhide: secrets\n");
    world.brig("run host -d").fails(1, "config does not load: line 2: a list belongs here");
    world.brig("config set hide secrets").ok();
    assert_eq!(world.read(".config/brig/config"), "review: true\nhide: [secrets]\n");
}

#[test]
fn the_users_config_lies_between_the_built_in_profile_and_their_own() {
    let world = with_target("");
    world.system_config("mem: 1\ndocker: true\nclipboard: false\n");
    world.write(".config/brig/config", "cpus: 7\nclipboard: true\nnetwork: offline\n");
    world.write(".config/brig/mine.yaml", "name: mine\nextends: host\nnetwork: shared\n");
    assert_eq!(
        origins(&world, "mine@.", &["docker", "mem", "cpus", "clipboard", "network", "browser"]),
        "docker=true:system mem=2048:profile cpus=7:config clipboard=true:config network=shared:profile browser=true:default"
    );
}

#[test]
fn a_target_wins_over_the_users_config_but_for_what_that_restricts() {
    let world = with_target(
        "overrides: {mem: 1G}, docker: false, review: false, network: isolated, hide: ['!.env']",
    );
    world.write(
        ".config/brig/config",
        "mem: 8G\ncpus: 7\ndocker: true\nreview: true\nnetwork: offline\nhide: [.env]\n",
    );
    assert_eq!(
        origins(&world, "--target dev", &["mem", "cpus", "docker", "review", "network", "hide"]),
        "mem=1024:overrides cpus=7:config docker=false:target review=true:config network=offline:config hide=[!.env,.env]:config"
    );
}

#[test]
fn no_user_or_project_loosens_an_administrators_restriction() {
    let world =
        with_target("overrides: {mem: 64G}, docker: true, publish: [3000], hostPorts: [22]");
    world.system_config(
        "restrictions: {mem: 4G, docker: false, publish: [], hostPorts: [], network: isolated}\n",
    );
    world.write(".config/brig/config", "network: shared\n");
    assert_eq!(
        origins(&world, "--target dev", &["mem", "docker", "publish", "hostPorts", "network"]),
        "mem=4096:restriction docker=false:restriction publish=[]:restriction hostPorts=[]:restriction network=isolated:restriction"
    );
    world
        .brig("run --docker host -d")
        .fails(1, "/etc/brig/config allows, which has the restriction `docker: false`");
    world.brig("network publish host 80").fails(1, "the restriction `publish: []`");
    world
        .brig("config set mem 5G")
        .succeeds_with("/etc/brig/config has the restriction `mem: 4096`");
}

#[test]
fn a_restriction_of_mounts_covers_a_named_home() {
    let world = World::new();
    world.system_config("restrictions: {mounts: []}");
    let refused = |flags: &str| {
        world.brig(&format!("plan --json {flags} host")).json()["data"]["refused"].to_string()
    };
    assert!(refused("--home code").contains("mounts: []"));
    assert!(!refused("").contains("mounts"));
}

#[test]
fn a_target_does_not_widen_the_users_credentials() {
    let world = with_target("gitScope: false, proxySecrets: false");
    world.write(".config/brig/config", "gitScope: true\nproxySecrets: true\n");
    world.in_demo("git init -q; git remote add origin https://github.com/a/b").ok();
    assert_eq!(
        origins(&world, "--target dev", &["gitScope", "proxySecrets"]),
        "gitScope=true:config proxySecrets=true:config"
    );
}

#[test]
fn an_offline_config_drops_a_targets_ports() {
    let world = with_target("publish: [3000], hostPorts: [22]");
    world.write(".config/brig/config", "network: offline\n");
    assert_eq!(
        origins(&world, "--target dev", &["publish", "hostPorts"]),
        "publish is empty hostPorts is empty"
    );
}

#[test]
fn an_administrators_config_that_does_not_load_stops_every_run() {
    let world = World::new();
    for (text, cause) in [
        ("restrictions:\n  docker: true", "line 2: only `docker: false` restricts"),
        ("restrictions:\n  protect: [none]", "line 2: none restricts nothing"),
        ("restrictions: {image: a}", "unknown key \"image\""),
        ("restriction: {docker: false}", "did you mean \"restrictions\"?"),
    ] {
        world.system_config(text);
        world.brig("run host -d").fails(1, cause);
    }
}

#[test]
fn configs_of_format_1_are_read() {
    let world = with_target("");
    world.system_config(include_str!("../../formats/config/system"));
    world.write(".config/brig/config", include_str!("../../formats/config/user"));
    assert_eq!(
        origins(
            &world,
            "host@.",
            &["mem", "idleStop", "review", "hostPorts", "hide", "clipboard", "mounts"]
        ),
        "mem=2048:restriction idleStop=2h:config review=true:config hostPorts=[5432]:config \
         hide=[*.pem,!public.pem]:config clipboard=false:system mounts=[]:restriction"
    );
}
