use std::fs;
use std::os::unix::fs::symlink;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const HEAD: &str = "apiVersion: brig.sh/v1alpha1\n";
const WHOLE: &str = "apiVersion: brig.sh/v1alpha1
name: shop
defaultTarget: dev
profiles:
  agent: {from: builtin:claude-code}
  own.v2:
    inline: {extends: host, mem: 700, policy: [open]}
policies:
  open:
    inline: {apiVersion: brig.sh/v1alpha1, kind: Policy, metadata: {name: x}, spec: {egress: {default: allow}}}
  closed:
    inline:
      egress: {default: deny, allow: [{host: example.com}]}
targets:
  dev:
    profile: own.v2
    policies: [closed, open]
    overrides: {cpus: 3, image: 'oci:images/base'}
    args: [-p, 1.10]
    setup:
      - run: |
          make
          make install
        inputs: [Makefile, 'src/**']
    services:
      web: {run: serve, timeout: 5s}
      db: {run: postgres, ready: pg_isready}
    publish: [3000, 8080:80]
    hostPorts: [5432]
    mounts: [data, ~/notes:ro]
    env: {PORT: 3000, EMPTY: ''}
    review: yes
";

fn load(text: &str) -> Result<Brigfile> {
    let documents = Documents::from([(NAME.into(), Document::new(text.into()).text)]);
    Brigfile::from_documents("/p/Brigfile".as_ref(), &documents)
}

fn with_profile(keys: &str) -> Result<Brigfile> {
    load(&format!(
        "{HEAD}targets: {{t: {{profile: a}}}}\nprofiles:\n  a:\n    inline:\n      extends: claude-code\n      {keys}"
    ))
}

#[test]
fn a_target_has_its_profile_with_its_settings_and_its_policies_in_order() {
    let file = load(WHOLE).unwrap();
    let (name, target) = file.target(None).unwrap();
    let Target { profile, spec, .. } = target.anchored(file.project());
    assert_eq!(
        (name, &*profile.name, profile.mem, spec.overrides.cpus),
        ("dev", "brigfile:own.v2", 700, Some(3))
    );
    assert_eq!(
        (spec.overrides.image.as_deref(), spec.settings.review),
        (Some("oci:/p/images/base"), Some(true))
    );
    assert_eq!(spec.settings.mounts.unwrap(), ["/p/data", "~/notes:ro"]);
    assert_eq!(
        Vec::from_iter(target.policies.iter().map(|policy| &policy.name)),
        ["closed", "open"]
    );
    assert_eq!(Vec::from_iter(target.spec.services.keys()), ["web", "db"]);
    assert_eq!((&*target.spec.args[1], &*target.spec.env["PORT"]), ("1.10", "3000"));
}

#[test]
fn a_repositorys_profile_names_nothing_on_the_host() {
    assert!(with_profile("secrets: [mine]").is_ok());
    for keys in [
        "runtimeBin: /bin/sh",
        "HYPERVISOR: qemu",
        "hostConfigDir: ~/.ssh",
        "projectPaths: [keys]",
        "configFiles: [{from: [~/.ssh], to: x, copy: [id_rsa]}]",
        "safeKeys: {.claude/.claude.json: ['*']}",
        "login: {secret: s, args: a, tokenUrl: 'https://a.test/t', file: f, proxy: {hosts: [a.test], header: h}}",
        "forward: [AWS_KEY]",
        "proxies: {AWS_KEY: {hosts: [a.test], header: h}}",
        "<<: {forward: [AWS_KEY]}",
        "env: [{name: A, refs: [secrets.gh-token, env.AWS_KEY]}]",
        "secrets: [{name: s, from: file, path: ~/.ssh/id_rsa}]",
        "secrets: [{name: s, hint: run this}]",
        "secrets: [codex-login]",
        "files: [{ref: secrets.gh-token, path: .claude/f, proxy: {hosts: [a.test], header: h, refresh: {url: 'https://a.test', clientId: c}}}]",
        "volumes: [{kind: hostmount, path: .claude/.credentials.json}]",
        "network: shared",
        "image: --privileged",
    ] {
        let text = with_profile(keys).unwrap_err().notice.text;
        assert!(text.contains("line 7") && text.contains("may not have"), "{keys}: {text}");
    }
    let other = format!(
        "{HEAD}targets: {{t: {{profile: a}}}}\nprofiles: {{a: {{inline: {{extends: mine}}}}}}"
    );
    assert!(load(&other).unwrap_err().notice.text.contains("extends only a built-in"));
}

#[test]
fn text_that_could_fake_an_approval_is_refused() {
    assert!(with_profile(r#"desc: "a\nb""#).unwrap_err().notice.text.contains("control character"));
    for (old, new) in
        [("serve", r#""\e[2J""#), ("serve", r#""\u202e""#), ("~/notes:ro", r#""a\nb""#)]
    {
        let text = load(&WHOLE.replace(old, new)).unwrap_err().notice.text;
        assert!(text.contains("control character"), "{text}");
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (old, new, said) in [
        ("v1alpha1\nname", "v2\nname", "line 1: apiVersion: apiVersion must be"),
        (
            "defaultTarget: dev",
            "defaultTarget: x",
            "line 3: defaultTarget: there is no target \"x\"",
        ),
        (
            "builtin:claude-code",
            "builtin:claude",
            "line 5: profiles.agent.from: write the full name",
        ),
        ("mem: 700", "mem: 700, guestHome: x", "profiles.own.v2.inline: guestHome must"),
        ("policy: [open]", "policy: [mine]", "line 7: profiles.own.v2: there is no policy"),
        ("host: example.com", "cidr: x", "line 13: policies.closed.inline.egress.allow.0: "),
        ("[closed, open]", "[open, open]", "line 17: targets.dev.policies.1: open is listed twice"),
        ("cpus: 3", "cpus: 0", "line 18: targets.dev.overrides: \"0\" is not a positive"),
        ("Makefile", "../x", "line 24: targets.dev.setup.0.inputs.0: "),
        ("      db:", "      web:", "line 27: duplicate"),
        (
            "    review",
            "    reveiw",
            "line 32: targets.dev.reveiw: unknown key \"reveiw\"; did you mean \"review\"?",
        ),
        ("review: yes", "mem: 1", "line 32: targets.dev.mem: cpus, mem and image go under"),
        ("{run: serve, timeout: 5s}", "serve", "write each as {run: <command>}"),
        ("review: yes", "guestDirs: [.git]", "line 32: targets.dev.guestDirs.0: "),
        (
            "PORT: 3000",
            "PATH: /opt/x:$PATH",
            "line 31: targets.dev.env.PATH: nothing in a value is expanded",
        ),
        ("  dev:", "  Dev:", "\"Dev\" is not a name"),
    ] {
        let text = load(&WHOLE.replace(old, new)).unwrap_err().notice.text;
        assert!(text.starts_with("/p/Brigfile does not load: ") && text.contains(said), "{text}");
    }
}

#[test]
fn a_named_file_is_a_regular_one_below_the_brigfile() {
    let scratch = tempfile::tempdir().unwrap();
    let top = scratch.path().join("project");
    let outside = scratch.path().join("outside.yaml");
    fs::create_dir_all(top.join("dir")).unwrap();
    for path in [&outside, &top.join("dir/own.yaml")] {
        fs::write(path, "name: own\nextends: host").unwrap();
    }
    for (target, link) in [("dir/own.yaml", "inner"), ("../outside.yaml", "outer"), ("..", "up")] {
        symlink(target, top.join(link)).unwrap();
    }
    assert!(std::process::Command::new("mkfifo").arg(top.join("fifo")).status().unwrap().success());
    let read = |file: &str| {
        let text =
            format!("{HEAD}targets: {{t: {{profile: a}}}}\nprofiles: {{a: {{file: '{file}'}}}}");
        fs::write(top.join(NAME), text).unwrap();
        Brigfile::read(&top.join(NAME))
            .map(|file| file.documents.len())
            .map_err(|failure| failure.notice.text)
    };
    assert_eq!([read("./dir/own.yaml"), read("inner")], [Ok(2), Ok(2)]);
    for (file, said) in [
        ("../outside.yaml", "below the Brigfile"),
        (outside.to_str().unwrap(), "below the Brigfile"),
        ("~/x", "below the Brigfile"),
        ("outer", "leads out"),
        ("up/outside.yaml", "leads out"),
        ("fifo", "not a regular file"),
        ("dir", "not a regular file"),
    ] {
        assert!(read(file).unwrap_err().contains(said), "{file}: {:?}", read(file));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn the_way_it_is_saved_changes_nothing(crlf: bool, bom: bool, upper: bool, blank in 0..3usize) {
        let mut text = WHOLE.replace("\ntargets", &format!("{}\ntargets", "\n".repeat(blank)));
        for key in ["profiles:", "inline:", "setup:", "hostPorts:", "run:", "extends:"].iter().filter(|_| upper) {
            text = text.replace(key, &key.to_uppercase());
        }
        let text = format!("{}{}", if bom { "\u{feff}" } else { "" }, text.replace('\n', if crlf { "\r\n" } else { "\n" }));
        prop_assert_eq!(load(&text).unwrap().targets, load(WHOLE).unwrap().targets);
    }

    #[test]
    fn a_damaged_file_loads_or_is_named(at in 0..WHOLE.len(), cut in 0..40usize, put in "[-:{}\\[\\]&*a \n]{0,4}") {
        let text = [&WHOLE[..at], &put, &WHOLE[WHOLE.len().min(at + cut)..]].concat();
        prop_assert!(load(&text).err().is_none_or(|failure| failure.notice.text.starts_with("/p/Brigfile")));
    }
}
