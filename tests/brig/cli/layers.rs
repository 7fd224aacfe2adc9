//! `plan --json` across the layers of settings. The digest is of that text, so its keys keep their order.

use brig_base::digest::Digest;
use brig_base::json;
use serde_json::{Value, json};

use crate::support::{World, snapshot};

const KEYS_ON: &str = "proxySecrets: true, review: true, snapshot: true, docker: true, samePath: true, \
    hostTools: true, hostConfig: true, browser: true, clipboard: true, autoPublish: true, idleStop: 5m, \
    hide: ['*.pem'], guestDirs: [build], mounts: ['~/notes:ro']";
const KEYS_OFF: &str = "proxySecrets: false, review: false, docker: false, samePath: false, hostTools: false, \
    hostConfig: false, browser: false, sign: false, clipboard: false, autoPublish: false, idleStop: off, \
    network: offline";
const FLAGS_ON: &str = "--image other --mem 3 --cpus 3 --network isolated --publish 8080:80 --host-port 7 \
    --git-remote https://github.com/me/app --browser --sign --clipboard --auto-publish --snapshot --hide b \
    --mount ~/more --docker --same-path --host-tools --host-config --guest-dir out --live-dir target \
    --idle-stop 3m --history 3G --protect Makefile --env A=1 --skills";
const FLAGS_OFF: &str = "--offline --host-port none --no-proxy-secrets --no-git-scope --no-browser --no-sign \
    --no-clipboard --no-auto-publish --no-review --hide none --mount none --no-docker --no-same-path \
    --no-host-tools --no-host-config --guest-dir none --live-dir none --idle-stop off --history off --protect none";
const VARIABLES: &str = "BRIG_IMAGE=named BRIG_MEM=2 BRIG_CPUS=2 BRIG_NETWORK=shared BRIG_IDLE_STOP=2m \
    BRIG_HISTORY=2G BRIG_PROXY_SECRETS=0";

fn remembered(world: &World) -> Value {
    json!({
        "image": "kept", "posture": "isolated", "ports": ["3000"], "hostPorts": [5], "proxySecrets": true,
        "review": true, "hide": ["a"], "mounts": [format!("{}:/mnt/kept:ro", world.path("more").display())],
        "docker": false, "mem": 1, "cpus": 1, "hostTools": false, "browser": false, "autoPublish": true,
        "guestDirs": ["kept"], "idleStop": "1m", "history": "1G", "protect": ["!.envrc"], "liveDirs": ["dist"],
    })
}

fn world() -> World {
    let world = World::new();
    ["demo", "notes", "more"].into_iter().for_each(|name| drop(world.mkdir(name)));
    world.write(".gitconfig", "[user]\nname = A\nemail = a@example.test\n");
    world
}

fn set_profile(world: &World, keys: &str) {
    world.write(".config/brig/mine.yaml", format!("{{name: mine, extends: host, {keys}}}"));
}

/// One line of JSON, without what depends on the machine. The digest is checked and left out.
fn plan(world: &World, variables: &str, line: &str) -> (Value, String) {
    let mut report = world.in_demo(&format!("{variables} brig plan --json {line}")).json();
    let whole = report["data"].clone();
    let data = report["data"].as_object_mut().unwrap();
    data.shift_remove("approval");
    let digest = data.insert("digest".into(), "".into()).unwrap();
    assert_eq!(digest, Digest::of(json::compact(data)).to_string(), "{line}");
    for key in ["runtime", "isolation", "hostTools", "agentMounts"] {
        data.get_mut(key).into_iter().for_each(|value| *value = "…".into());
    }
    let name = whole["sandbox"].as_str().unwrap();
    let hash = name.rsplit('-').next().filter(|end| end.len() >= 6).unwrap_or("[none]");
    let text = json::plain(data).replace(hash, "…").replace(world.home.to_str().unwrap(), "~");
    (whole, text)
}

/// Each of the layers above the files, alone and together. `record` has the keys that make a record the session's.
fn above_the_files(world: &World, reference: &str, record: Value) -> String {
    let mut text = String::new();
    let mut show = |title: &str| {
        for (name, variables, flags) in [
            ("", "", ""),
            (", variables", VARIABLES, ""),
            (", flags on", "", FLAGS_ON),
            (", flags off", "", FLAGS_OFF),
            (", variables and flags on", VARIABLES, FLAGS_ON),
            (", --no-snapshot", "", "--no-snapshot --protect default"),
        ] {
            text += &format!(
                "# {title}{name}\n{}\n",
                plan(world, variables, &format!("{flags} {reference}")).1
            );
        }
    };
    show("new");
    let (new, _) = plan(world, "", reference);
    let mut whole = json!({
        "version": 1, "runtime": "builtin", "sandbox": new["sandbox"], "agent": "mine", "session": new["session"],
        "home": new["home"]["host"], "ephemeral": true, "project": world.path("demo"),
    });
    for more in [record, remembered(world)] {
        whole.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    }
    let directory = format!(".brig/sandboxes/{}", new["sandbox"].as_str().unwrap());
    world.write(format!("{directory}/record.json"), whole.to_string());
    show("remembered");
    std::fs::remove_dir_all(world.path(directory)).unwrap();
    text
}

fn under_each_profile(name: &str, reference: &str, record: fn(&World) -> Value) {
    let world = world();
    let mut text = String::new();
    for keys in ["", KEYS_ON, KEYS_OFF] {
        set_profile(&world, keys);
        text += &format!(
            "## profile {{{keys}}}\n{}",
            above_the_files(&world, reference, record(&world))
        );
    }
    snapshot(name, text);
}

#[test]
fn an_ordinary_sessions_plans_are_as_recorded() {
    under_each_profile("plans_of_a_session", "mine .", |_| json!({}));
}

#[test]
fn a_project_sessions_plans_are_as_recorded() {
    under_each_profile(
        "plans_of_a_project_session",
        "mine@.",
        |world| json!({"projectRoot": world.path("demo")}),
    );
}

#[test]
fn a_targets_plans_are_as_recorded() {
    let world = world();
    let brigfile = |profile: &str, target: &str| {
        format!(
            "apiVersion: brig.sh/v1alpha1\nprofiles: {{mine: {{inline: {{extends: host, {profile}}}}}}}\n\
             targets: {{dev: {{profile: mine, {target}}}}}\n"
        )
    };
    let with_ports = format!(
        "{KEYS_ON}, publish: [4000], hostPorts: [6], overrides: {{mem: 9, cpus: 9, image: own}}"
    );
    let mut text = String::new();
    for (title, users, file, made_from) in [
        ("the target over its profile", "", brigfile(KEYS_OFF, &with_ports), None),
        ("the target turns off", "", brigfile(KEYS_ON, KEYS_OFF), None),
        (
            "the user's restrictions",
            "review: true, hide: [mine], network: offline",
            brigfile("", "review: false"),
            None,
        ),
        ("the file has changed", "", brigfile("", &with_ports), Some(brigfile("", ""))),
    ] {
        world.write(".config/brig/host.yaml", format!("{{name: host, extends: host, {users}}}"));
        let path = world.write("demo/Brigfile", &file);
        let record = json!({
            "agent": "brigfile:mine", "projectRoot": world.path("demo"),
            "target": {"name": "dev", "file": path, "documents": {"Brigfile": made_from.unwrap_or(file)}},
        });
        text += &format!("## {title}\n{}", above_the_files(&world, "--target dev", record));
    }
    snapshot("plans_of_a_target", text);
}
