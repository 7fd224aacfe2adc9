//! The merge and the user's config, with no host.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::edit::rewritten;
use super::*;
use crate::document::Document;

const PROJECT: SessionKind = SessionKind { is_project: true, is_new: true, has_additions: true };

fn layer(value: &Value) -> Layer {
    serde_json::from_value(if value.is_null() { json!({}) } else { value.clone() }).unwrap()
}

/// `written` has a layer under each of the names that it uses.
fn layers(written: Value) -> Layers {
    let files = [
        ("system", Source::SystemConfig),
        ("config", Source::UserConfig),
        ("profile", Source::Profile),
        ("target", Source::Target),
    ];
    Layers {
        session: if written["project"] == true { PROJECT } else { SessionKind::default() },
        files: files.map(|(name, source)| (source, layer(&written[name]))).into(),
        remembered: layer(&written["sandbox"]),
        variables: vec![(Source::Variable("variable".into()), layer(&written["variable"]))],
        flags: layer(&written["flag"]),
        restrictions: layer(&written["restriction"]),
        ..Layers::default()
    }
}

fn setting(key: &str) -> &'static dyn AnySetting {
    *ALL.iter().find(|setting| setting.key() == key).unwrap()
}

/// Each case is the layers, a key, and its value and source after the merge.
#[track_caller]
fn check(cases: Value) {
    let wrong = cases.as_array().unwrap().iter().filter_map(|case| {
        let merged = layers(case[0].clone()).merge().unwrap();
        let setting = setting(case[1].as_str().unwrap());
        let found =
            json!([setting.value(&merged.values), setting.source(&merged.sources).to_string()]);
        (found != json!([case[2], case[3]])).then(|| format!("{case}: got {found}\n"))
    });
    assert_eq!(String::from_iter(wrong), "");
}

#[test]
fn each_layer_wins_over_those_below_it() {
    let mut written = json!({});
    for (mem, name) in
        (1..).zip(["system", "config", "profile", "target", "sandbox", "variable", "flag"])
    {
        written[name] = json!({"mem": mem});
        check(json!([[written, "mem", mem, name]]));
    }
}

#[test]
fn only_a_project_session_has_the_sharing_defaults() {
    check(json!([
        [{}, "hostTools", false, "default"],
        [{}, "idleStop", "off", "default"],
        [{"project": true}, "hostTools", true, "default"],
        [{"project": true}, "idleStop", "30m", "default"],
        [{"project": true}, "proxySecrets", true, "default"],
        [{"project": true, "system": {"clipboard": false}}, "clipboard", false, "system"],
    ]));
    for session in
        [SessionKind { is_new: false, ..PROJECT }, SessionKind { has_additions: false, ..PROJECT }]
    {
        assert_eq!(Layers { session, ..Layers::default() }.merge().unwrap().asked_proxy(), None);
    }
}

#[test]
fn lists_add_up_until_a_flag_says_none() {
    check(json!([
        [{"config": {"hide": ["a"]}, "profile": {"hide": ["b"]}, "sandbox": {"hide": ["c"]}, "flag": {"hide": ["d"]}}, "hide", ["a", "b", "c", "d"], "flag"],
        [{"sandbox": {"hide": ["a", "b"]}, "flag": {"hide": ["a"]}}, "hide", ["a", "b"], "flag"],
        [{"sandbox": {"hide": ["a", "!a"]}, "flag": {"hide": ["a"]}}, "hide", ["!a", "a"], "flag"],
        [{"config": {"hide": ["a"]}, "sandbox": {"hide": []}}, "hide", [], "sandbox"],
        [{"profile": {"mounts": ["/a"]}, "sandbox": {"mounts": ["/b"]}, "flag": {"mounts": ["/c"]}}, "mounts", ["/a", "/c"], "flag"],
        [{"config": {"hostPorts": [1]}, "flag": {"hostPorts": [2]}}, "hostPorts", [2], "flag"],
        [{"profile": {"protect": ["a"]}, "flag": {"protect": []}}, "protect", ["none"], "flag"],
        [{"profile": {"protect": ["a", "none"]}, "flag": {"protect": ["b"]}}, "protect", ["a", "b"], "flag"],
        [{"profile": {"protect": ["a"]}, "sandbox": {"protect": []}, "flag": {"protect": ["default"]}}, "protect", ["a"], "profile"],
    ]));
}

#[test]
fn a_snapshot_is_a_kind_of_review() {
    check(json!([
        [{"flag": {"snapshot": true}}, "review", true, "flag"],
        [{"profile": {"snapshot": true}, "flag": {"snapshot": false}}, "review", true, "profile"],
        [{"profile": {"snapshot": true}, "flag": {"review": false}}, "snapshot", false, "profile"],
        [{"config": {"snapshot": true}, "profile": {"review": false}}, "review", false, "profile"],
        [{"restriction": {"snapshot": true}, "sandbox": {"review": false}}, "review", true, "restriction"],
    ]));
}

#[test]
fn a_git_scope_turns_the_proxy_on_unless_that_was_typed_off() {
    check(json!([
        [{"config": {"gitScope": true}, "sandbox": {"proxySecrets": false}}, "proxySecrets", true, "config"],
        [{"config": {"gitScope": true}, "variable": {"proxySecrets": false}}, "proxySecrets", false, "variable"],
    ]));
}

#[test]
fn a_configs_host_ports_do_not_keep_a_sandbox_from_going_offline() {
    check(
        json!([[{"config": {"hostPorts": [1]}, "flag": {"network": "offline"}}, "hostPorts", [], "config"]]),
    );
}

#[test]
fn no_layer_loosens_a_restriction() {
    for name in ["system", "config", "profile", "target", "sandbox", "variable", "flag"] {
        for (key, asked, limit, result) in [
            ("docker", json!(true), json!(false), json!(false)),
            ("review", json!(false), json!(true), json!(true)),
            ("mem", json!(9), json!(4), json!(4)),
            ("network", json!("shared"), json!("isolated"), json!("isolated")),
            ("idleStop", json!("off"), json!("1h"), json!("1h")),
            ("mounts", json!(["/a"]), json!([]), json!([])),
            ("protect", json!(["a", "!b", "none"]), json!(["c"]), json!(["a", "c"])),
        ] {
            let written = json!({name: {key: asked}, "restriction": {key: limit}});
            let overruled = layers(written.clone()).merge().unwrap().overruled;
            assert_eq!(
                Vec::from_iter(overruled.iter().map(|each| (each.key, each.source.to_string()))),
                [(key, name.into())]
            );
            check(json!([[written, key, result, "restriction"]]));
        }
    }
    check(json!([
        [{"flag": {"hide": []}, "restriction": {"hide": ["a"]}}, "hide", ["a"], "restriction"],
        [{"flag": {"hide": ["!a"]}, "restriction": {"hide": ["a"]}}, "hide", ["!a", "a"], "restriction"],
        [{"flag": {"protect": []}, "restriction": {"protect": []}}, "protect", [], "restriction"],
    ]));
}

#[test]
fn a_flag_is_not_blamed_for_the_rest_of_its_list() {
    let written = json!({"sandbox": {"protect": ["!a"]}, "flag": {"protect": ["b"]}, "restriction": {"protect": []}});
    assert_eq!(layers(written).merge().unwrap().overruled[0].source, Source::Sandbox);
}

#[test]
fn a_set_up_step_gets_no_more_memory_than_the_restriction() {
    let values = Values { mem: 512, ..Values::default() };
    assert_eq!(values.for_purpose(Purpose::Setup, &layer(&json!({"mem": 1024}))).mem, 1024);
}

#[test]
fn a_restriction_leaves_a_stricter_value_alone() {
    check(json!([
        [{"flag": {"mem": 2}, "restriction": {"mem": 4}}, "mem", 2, "flag"],
        [{"flag": {"network": "offline"}, "restriction": {"network": "isolated"}}, "network", "offline", "flag"],
        [{"flag": {"idleStop": "1m"}, "restriction": {"idleStop": "1h"}}, "idleStop", "1m", "flag"],
    ]));
}

#[test]
fn a_sandbox_remembers_flags_and_not_files() {
    let remembered = |project: bool| {
        let written = json!({
            "project": project, "config": {"docker": true, "image": "a"}, "variable": {"cpus": 2, "history": "1G"},
            "sandbox": {"browser": false}, "flag": {"mem": 1, "skills": true, "clipboard": false},
        });
        json!(layers(written).merge().unwrap().remembered)
    };
    let mut expected = json!({"image": "a", "publish": [], "network": "isolated", "browser": false, "clipboard": false});
    assert_eq!(remembered(false), expected);
    expected["mem"] = json!(1);
    expected["proxySecrets"] = json!(true);
    assert_eq!(remembered(true), expected);
}

#[test]
fn brigs_own_sandboxes_get_nothing_that_nobody_is_there_to_agree_to() {
    let on = json!({"browser": true, "clipboard": true, "autoPublish": true, "sign": true, "mounts": ["/a"], "network": "shared", "mem": 1});
    let values = layers(json!({"config": on})).merge().unwrap().values;
    let in_use = |purpose| {
        Vec::from_iter(
            values.for_purpose(purpose, &Layer::default()).in_use().map(|setting| setting.key()),
        )
    };
    assert_eq!(in_use(Purpose::Setup), ["mem", "idleStop"]);
    assert_eq!(in_use(Purpose::Login), ["mem", "idleStop", "browser"]);
    assert_eq!(in_use(Purpose::Batch), ["mem", "network", "snapshot", "review", "sign", "mounts"]);
}

#[test]
fn a_login_keeps_to_the_restrictions_that_it_has_a_use_for() {
    let restricted = layers(json!({"restriction": {"network": "offline", "gitScope": true}}));
    let values = Layers { purpose: Some(Purpose::Login), ..restricted }.merge().unwrap().values;
    assert_eq!((values.network.to_string(), values.git_scope), ("offline".into(), false));
}

#[test]
fn a_pod_gets_the_configs_values_and_nothing_of_this_machine() {
    let merged = layers(json!({"config": {"docker": true, "hostPorts": [1], "hostTools": true}}))
        .merge()
        .unwrap();
    let kept = merged.for_cluster();
    assert_eq!(
        (kept.docker, kept.host_ports, kept.host_tools, kept.protect),
        (Some(true), Some(vec![]), Some(false), None)
    );
}

fn load(text: &str) -> Result<Value, String> {
    ConfigFile::load(&Document::new(text.into()))
        .map(|file| json!(file.0))
        .map_err(|problem| problem.to_string())
}

#[test]
fn a_size_may_have_a_unit() {
    for text in ["1536", "1.5G", "1.5 GiB", "1536m", "'1536'", "1_536"] {
        assert_eq!(load(&format!("mem: {text}")), Ok(json!({"mem": 1536})), "{text}");
    }
    for text in ["0", "1K", "-1G", "1.5", "much", "9999999T"] {
        assert!(load(&format!("\nmem: {text}")).unwrap_err().starts_with("line 2: "), "{text}");
    }
}

#[test]
fn the_template_says_nothing_even_with_every_key_uncommented() {
    let uncommented = template().replace("\n# ", "\n## ").replace("\n#", "\n");
    assert!(uncommented.contains("\nmem:\n"));
    assert_eq!([load(&template()), load(&uncommented), load("")], [(); 3].map(|()| Ok(json!({}))));
}

fn after_set(text: &str, key: &str, words: &[&str]) -> Option<String> {
    let words = Vec::from_iter(words.iter().map(|word| word.to_string()));
    let mut wanted = Layer::default();
    let words = (!words.is_empty()).then_some(&words[..]);
    words
        .map_or(Ok(()), |words| setting(key).read(words, Some(Place::Config), &mut wanted))
        .ok()?;
    Some(rewritten(&Document::new(text.into()), setting(key), words, &wanted).unwrap().unwrap())
}

#[test]
fn setting_a_key_keeps_the_rest_of_the_file() {
    let text = "# mine\r\nHide:\r\n  - a # why\r\n  - 'a #b'\r\n\r\n# size\r\nmem: wrong\r\n";
    let fixed = after_set(text, "mem", &["8G"]).unwrap();
    assert_eq!(fixed, text.replace("wrong", "8G"));
    assert_eq!(
        after_set(&fixed, "hide", &["*.pem", "x"]).unwrap(),
        "# mine\r\n# why\r\nhide: [\"*.pem\", x]\r\n\r\n# size\r\nmem: 8G\r\n"
    );
    assert_eq!(after_set("cpus: 1\nmem: 2", "cpus", &[]).unwrap(), "mem: 2\n");
    assert_eq!(
        after_set("{\"cpus\": 1}", "docker", &["yes"]).unwrap(),
        "{\n  \"cpus\": 1,\n  \"docker\": true\n}\n"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 128, ..Default::default() })]

    #[test]
    fn any_word_that_is_set_reads_back_as_text(word in "[-a1 :#'\"\\[\\]{},*&!|>%~é.]{1,8}|null|NULL|1e3|0x1") {
        if let Some(text) = after_set("# top\ncpus: 2\n", "hide", &[&word, "b"]) {
            prop_assert_eq!(load(&text), Ok(json!({"cpus": 2, "hide": [word, "b"]})));
        }
    }
}
