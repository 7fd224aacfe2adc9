//! Profiles and policies as people save them.

use crate::support::World;

const PROFILE: &str = "name: mine\ndesc: café\nbinary: tool\nimage: host\nguestHome: /root\nmem: 512\ncpus: 1\nheadless: true
secrets:\n  - plain\n  - name: token\n    required: false\n    from: env\n    var: TOKEN
env:\n  - name: A\n    value: \"010\"\n  - name: B\n    value: \"yes\"\n";
const POLICY: &str = "apiVersion: brig.sh/v1alpha1\nname: mine\ndesc: café\negress:\n  default: deny\n  allow:\n    - host: a.test\n";

fn saved_forms(text: &str, json: &str) -> Vec<Vec<u8>> {
    let upper_keys = text.lines().map(|line| {
        line.split_once(':').map_or(line.into(), |(k, v)| format!("{}:{v}", k.to_uppercase()))
    });
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms = [
        format!("\u{feff}{text}"),
        text.replace('\n', "\r\n"),
        format!("\n---\n{}...\n", text.replace('\n', "  \n\n")),
        upper_keys.collect::<Vec<_>>().join("\n"),
        text.replace("true", "Yes").replace("false", "off").replace("deny", "Deny"),
        text.replace('"', "").replace("512", "'512'"),
        json.into(),
        format!("\u{feff}{}", json.replace("  ", "\t").replace('\n', "\r\n")),
    ];
    forms.map(String::into_bytes).into_iter().chain([utf16]).collect()
}

#[test]
fn every_way_of_saving_a_file_gives_the_same_result() {
    let world = World::new();
    for (noun, path, text) in [
        ("agent", ".config/brig/mine.yaml", PROFILE),
        ("policy", ".config/brig/policies/mine.yaml", POLICY),
    ] {
        world.write(path, text);
        let show = || world.brig(&format!("{noun} show mine --json"));
        let clean = show().ok();
        for form in saved_forms(text, &clean) {
            world.write(path, &form);
            assert_eq!(show().ok(), clean, "{}", String::from_utf8_lossy(&form));
            if noun == "agent" {
                assert_eq!(world.brig("agent new copy --from mine -f").status, 0);
            }
        }
    }
    let second_shape = "apiVersion: brig.sh/v1alpha1\nkind: Policy\nmetadata: {name: mine, description: café, labels: {Team: 1}}
spec:\n  egress: {default: deny, allow: [{host: a.test}], deny: }\n";
    let flat = world.brig("policy show mine").ok();
    world.write(".config/brig/policies/mine.yaml", second_shape);
    assert_eq!(world.brig("policy show mine").ok(), flat);
}

#[test]
fn a_broken_profile_is_named_with_its_line_and_cause() {
    let world = World::new();
    let base = "name: mine\nbinary: tool\nimage: host\nguestHome: /root\nmem: 1\ncpus: 1\n";
    let tmpfs = "secrets: [s]\nvolumes:\n- {kind: tmpfs, path: a}\n";
    let laughs: String = (1..10)
        .map(|n| format!("    a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9)))
        .collect();
    let mut cases: Vec<String> = [
        "hostCredential: x",
        "Mem: 2",
        "mem: 2",
        "guestHom: x",
        "kind: robot",
        "shell: true\ngui: true",
        "shell: true\nkind: gui",
        "headless: perhaps",
        "network: wide",
        "hypervisor: xen",
        "rootfsType: nfs",
        "kind: gui\npolicy: [p]",
        "\tdesc: tab",
        "---\nname: second",
        "env: A",
        "env:\n- name: A\n  value: x\n- name: B\n  value: ''",
        "env: [{name: A=B, value: x}]",
        "env: [{name: A, value: x, ref: env.A}]",
        "env: [{name: A, value: x}, {name: A, value: y}]",
        "env: [{name: A, ref: vault.a}]",
        "env: [{name: A, ref: secrets.s}]",
        "env: [{name: A, value: x}]\ndeny: [A]",
        "env: [{name: A, value: x}]\nforward: [A]",
        "secrets: [s, s]",
        "secrets: [9s]",
        "secrets: [{name: s, sources: []}]",
        "secrets: [{name: s, from: env, path: x}]",
        "secrets: [{name: s, from: env, var: A, sources: [{from: env, var: A}]}]",
        "secrets: [{name: s, sources: [{from: aws}]}]",
        "volumes: [{kind: volume, path: a}]",
        "volumes: [{kind: tmpfs, path: ../a}]",
        "volumes: [{kind: tmpfs, path: a, size: '1m,exec'}]",
        "volumes: [{kind: tmpfs, path: a, source: /}]",
        "volumes: [{kind: hostmount, path: a}]",
        "volumes: [{kind: tmpfs, path: a, at: /lib64/a}]",
        "volumes: [{kind: tmpfs, path: a, at: /root/a}]",
        "volumes: [{kind: tmpfs, path: a, at: /a}, {kind: tmpfs, path: a/b}]",
        "onboarding: {file: a, trustKey: [one]}",
        "projectPaths: [../.ssh]",
    ]
    .map(|extra| format!("{base}{extra}\n"))
    .into();
    cases.extend(
        [
            "statePaths: [a]",
            "files: [{ref: secrets.s, path: b}]",
            "files: [{ref: env.A, path: a/b}]",
            "files: [{ref: secrets.s, path: a/b, mode: 0600}]",
            "files: [{ref: secrets.s, path: a/b, mode: '4755'}]",
            "- {kind: hostmount, path: a/b}\nfiles: [{ref: secrets.s, path: a/b/c}]",
        ]
        .map(|extra| format!("{base}{tmpfs}{extra}\n")),
    );
    cases.extend(["binary", "image", "guestHome", "mem"].map(|key| base.replace(key, "#")));
    cases.extend([
        String::new(),
        format!("{base}onboarding: {{seed: {{a: {}{}}}}}", "[".repeat(40), "]".repeat(40)),
        format!("{base}onboarding:\n  seed:\n    a0: &a0 x\n{laughs}"),
        format!("{base}# {}", "x".repeat(1 << 20)),
    ]);
    let refusal = |case: &String| {
        let shown: String =
            case.strip_prefix(base).unwrap_or(case).replace(tmpfs, "").chars().take(90).collect();
        format!("{shown:?}\n{}\n", world.feed("brig agent import -", case).fails(1, "").stderr)
    };
    crate::support::snapshot("broken-profiles", cases.iter().map(refusal).collect());
    assert!(!world.path(".config").exists());
}

#[test]
fn a_file_that_does_not_load_refuses_the_runs_that_it_would_restrict() {
    let world = World::new().with_kernel();
    let refusal = || world.brig("run host demo -d").fails(1, "").stderr;
    for name in ["host.yaml", "mine.yaml"] {
        let text = world.brig("agent show host").ok() + "review: true\n\thide: [.env]\n";
        let (line, path) =
            (text.lines().count(), world.write(format!(".config/brig/{name}"), text));
        let said = refusal();
        assert!(said.contains(&format!("{name} does not load: line {line}")), "{said}");
        assert!(world.brig("plan host --json").json()["data"]["refused"].is_object());
        assert!(world.brig("plan ubuntu --json").json()["data"]["refused"].is_null());
        assert_eq!(world.brig("ls -q").succeeds_with("").stderr, "");
        std::fs::remove_file(path).unwrap();
    }
    world.link("unmounted/host.yaml", ".config/brig/host.yaml");
    assert!(refusal().contains("host.yaml does not load"));
    world.shell("rm .config/brig/host.yaml; chmod 300 .config/brig").ok();
    assert!(refusal().contains("Permission denied"));
    world.shell("chmod 700 .config/brig").ok();

    world.policy("mine", "default: allow");
    world.brig("policy attach mine host").ok();
    world.write(".config/brig/policies/stricter.yaml", format!("{POLICY}\tdeny: []\n"));
    assert!(refusal().contains("stricter.yaml does not load"));
    assert!(!world.path(".brig/sandboxes/brig-host").exists());
}

#[test]
fn a_broken_policy_is_named_and_skipped() {
    let world = World::new();
    let second = "apiVersion: brig.sh/v1alpha1\nkind: Policy\nmetadata: {name: mine}\nspec:\n  egress: {default: deny}\n";
    let cases = [
        POLICY.replace("v1alpha1", "v2"),
        POLICY.replace("mine", "attachments"),
        POLICY.replace("deny", "block"),
        POLICY.replace("  default: deny\n", ""),
        POLICY.replace("a.test", "'a b'"),
        POLICY.replace("host: a.test", "a.test"),
        POLICY.replace("host: a.test", "cidr: 10.0.0.1"),
        POLICY.replace("host: a.test", "cidr: 10.0.0/8"),
        POLICY.replace("host: a.test", "{host: a, cidr: 10.0.0.0/8}"),
        POLICY.replace("host: a.test", "{host: a, protocol: tcp}"),
        POLICY.replace("host: a.test", "{host: 'a:80', port: 443}"),
        POLICY.replace("a.test", "*.a.test"),
        format!("{second}  routes:\n    - host: a.test\n"),
        second.replace("Policy", "Route"),
        POLICY.replace("host: a.test", "cidr: 2001:db8::1/32"),
    ];
    for (index, case) in cases.iter().enumerate() {
        world.write(format!(".config/brig/policies/{index:02}.yaml"), case);
    }
    world.transcript().run("brig policy ls").check("broken-policies");
}
