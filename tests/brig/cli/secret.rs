//! The verbs and reports, on the file store. `keyring.rs` has the Secret Service.

use serde_json::json;

use crate::support::World;

const STORE: &str = ".local/share/brig/secrets.json";

fn with_file_store() -> World {
    let mut world = World::new();
    world.set("BRIG_SECRET_STORE", "file");
    world
}

/// What every store must do.
pub fn exercise(world: &World) {
    let largest = vec![0xff; 65536];
    for (given, stored) in [
        (&b"a\n"[..], &b"a"[..]),
        (b"b\r\n", b"b"),
        (b"c\r", b"c\r"),
        (b"\0\n\n", b"\0\n"),
        (&[&largest[..], b"\n"].concat(), &largest),
    ] {
        assert_eq!(world.feed("brig secret create Name_1", given).ok(), "");
        assert_eq!(world.brig("secret read Name_1").bytes, stored);
        assert_eq!(world.brig("secret delete Name_1 -y").ok(), "deleted Name_1\n");
    }
    world.write("value", "from a file\n");
    world.brig("secret create kept -f value").ok();
    world.feed("brig secret create kept", "x").fails(1, "exists");
    world.feed("brig secret update kept", "\n").fails(1, "empty");
    world.feed("brig secret update kept", [&largest[..], b"x"].concat()).fails(1, "65536");
    world.brig("secret update kept -f /dev/zero").fails(1, "65536");
    assert_eq!(
        world.terminal("brig secret update kept").expect("stdin is a terminal").process.status(),
        1
    );
    world.brig("secret delete kept").fails(1, "-y");
    assert_eq!(
        world.terminal("brig secret delete kept").expect("[y/N]").send("\x04").process.status(),
        1
    );
    assert_eq!(world.brig("secret read kept").ok(), "from a file\n");
    world.terminal("brig secret read kept").expect("from a file").expect("scrollback");
    for verb in ["read", "update", "delete -y"] {
        world.feed(&format!("brig secret {verb} nosuch"), "x").fails(1, "no secret nosuch");
    }

    // Writers at once lose nothing, and only one can create a name.
    let winners = world.shell("for n in {1..8}; do echo $n | brig secret create s$n & (echo $n | brig secret create one 2>/dev/null && echo $n) & done; wait").ok();
    assert_eq!(world.brig("secret read one").ok() + "\n", winners);
    let listed = world.brig("secret ls --json").json();
    let names: Vec<_> = listed["data"]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry["name"].as_str().unwrap())
        .collect();
    assert_eq!(names.join(" "), "kept one s1 s2 s3 s4 s5 s6 s7 s8");

    world.brig("secret import claude gh-token --from-command 'echo token'").ok();
    let first = || world.brig("--json secret ls").json()["data"][0].clone();
    assert!(
        first()["provenance"] == "command" && first()["modified"].as_str().unwrap().ends_with('Z')
    );
    world.feed("brig secret update gh-token --stdin", "by hand").ok();
    assert!(first().get("provenance").is_none());
}

#[test]
fn the_file_store_does_what_a_store_must() {
    let world = with_file_store();
    exercise(&world);
    assert_eq!(world.shell(&format!("stat -c %a {STORE} .local/share/brig")).ok(), "600\n700\n");
}

#[test]
fn a_damaged_file_store_is_named_and_never_overwritten() {
    let world = with_file_store();
    let entry = |value: &str| json!({"value": value, "modified": "2026-10-02T12:52:55Z"});
    let sound = json!({"version": 1, "secrets": {"good": entry("Z29vZA=="), "bad": entry("!"), "gh-token": entry("")}});
    world.write(STORE, sound.to_string());
    let mut transcript = world.transcript();
    transcript.run(&format!(
        "brig secret ls
        chmod 600 {STORE}
        TZ=UTC-2 brig secret ls
        brig secret read good
        brig secret read bad
        sh -c 'brig info claude | grep CRED'
        brig secret
        brig secret import
        brig secret create 9lives
        brig secret create name my-value
        brig secret create name --stdin -f value
        brig secret read good --raw
        BRIG_SECRET_STORE=vault brig secret ls
        BRIG_SECRET_STORE= brig secret ls"
    ));
    for damaged in [r#"{"version": 1, "secrets": "marked"}"#, r#"{"version": 2, "secrets": []}"#] {
        world.write(STORE, damaged);
        transcript
            .feed("brig secret create name", "x")
            .run("sh -c 'brig plan claude | grep GH_TOKEN'");
        world.brig("doctor").fails(6, "");
        assert_eq!(world.read(STORE), damaged);
    }
    transcript.check("file-store");
}

#[test]
fn import_fills_only_what_was_not_made_by_hand() {
    let mut world = with_file_store();
    world.set("TZ", "UTC");
    world.profile(
        "mine",
        "kind: shell\nsecrets:
  - {name: token, field: access, expiryField: at, sources: [{from: keychain, service: x}, {from: env, var: LOGIN}, {from: file, path: ~/login.json, hint: log in first}]}
  - {name: whole, from: env, var: WHOLE, required: false}
  - {name: gh-token, required: false}
env: [{name: TOKEN, ref: secrets.token}]\n",
    );
    let mut transcript = world.transcript();
    transcript.run("WHOLE=w brig secret import mine --dry-run\nbrig secret ls");
    world.write("login.json", r#"{"a": [{"access": "first", "at": 4102444800000}]}"#);
    transcript.run(
        r#"WHOLE=w brig secret import mine
        brig secret read token
        brig secret import mine token
        LOGIN='{"access": 7}' brig secret import mine token
        LOGIN='{"access": "second"}' brig secret import mine token --dry-run
        LOGIN='{"access": "second"}' brig secret import mine token
        brig secret update token -f login.json
        brig secret import mine token
        brig secret import mine token -y
        brig secret import mine gh-token
        brig secret import mine gh-token --from-command 'echo said >&2; exit 3'
        brig secret import mine gh-token --from-command true
        brig secret import mine gh-token --from-command yes
        brig secret import mine gh-token --from-command 'echo value'
        brig secret import mine --from-command true
        brig secret import mine tokn
        brig secret import gh-token
        BRIG_SECRET_STORE= brig secret import codex
        brig -q secret rm whole -y"#,
    );
    transcript.check("secret-import");

    let two_hours_ago = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() - 7_300_000;
    world.write("login.json", format!(r#"{{"access": "third", "at": {two_hours_ago}}}"#));
    world.brig("secret import mine token").ok();
    let info = world
        .brig("info mine --json")
        .succeeds_with("expired 2h ago")
        .succeeds_with("brig secret import mine token")
        .json();
    assert_eq!(
        info["data"]["guestLogin"],
        json!([{"name": "token", "source": "file:~/login.json", "expired": true}])
    );
    assert_eq!(info["data"]["credentials"], json!([{"name": "TOKEN", "source": "secret"}]));
}

#[test]
fn a_list_to_forward_names_what_it_displaces_and_passes_a_plain_setting() {
    let world = World::new();
    world.profile("mine", "kind: shell\nenv: [{name: OWN, ref: env.OWN}]\n");
    let variables = "BRIG_FORWARD_ENV='AWS_REGION KEY' AWS_REGION=eu-west-1 KEY=a0Zq81mXk2Lp93Rt";
    let plan = world
        .run(&format!("{variables} OWN=a brig plan mine --proxy-secrets --json"))
        .succeeds_with("BRIG_FORWARD_ENV takes the place of the profile's OWN")
        .json();
    let states = plan["data"]["credentials"].as_array().unwrap().iter();
    let states = Vec::from_iter(states.map(|own| format!("{} {}", own["name"], own["state"])));
    assert_eq!(states, [r#""AWS_REGION" "resolved""#, r#""KEY" "withheld""#]);
}

#[test]
fn missing_secrets_are_all_named_before_anything_exists() {
    let world = with_file_store();
    world.profile(
        "mine",
        "kind: shell\ndeny: [BILLED]
secrets: [first, {name: second, from: env, var: X, hint: ask your lead}, unbound, {name: extra, required: false}]
env: [{name: A, refs: [env.A, secrets.first]}, {name: B, ref: secrets.second}, {name: C, ref: secrets.extra}]\n",
    );
    world.profile(
        "structural",
        "kind: shell\nsecrets: [first]\nenv: [{name: XDG_DATA_HOME, ref: secrets.first}]\n",
    );
    let credentials = r#"sh -c 'brig plan mine | sed -n "/^CRED/,/^LIM/p"'"#;
    let mut transcript = world.transcript();
    transcript.run(&format!("brig run mine\nBRIG_SECRET_STORE= brig info mine\nA=a BILLED=b BRIG_FORWARD_ENV=BILLED {credentials}"));
    for name in ["first", "second", "unbound"] {
        world.feed(&format!("brig secret create {name}"), "x").ok();
    }
    transcript.run(&format!(
        "A=op://x/y {credentials}
        sh -c 'brig info mine | grep forwarded:'
        brig run structural
        BRIG_CREDENTIALS_CMD=x brig run host
        ls .brig"
    ));
    transcript.check("missing-secrets");
    // On a host with no store at all, optional secrets are no news.
    assert_eq!(world.run("BRIG_SECRET_STORE= brig info claude").succeeds_with("").stderr, "");
}
