#[path = "../../../build/describe.rs"]
mod describe;

use std::process::Command;

use crate::support::{World, finish};

#[test]
fn the_version_has_the_originals_fields_and_the_rust_version() {
    let world = World::new();
    let report = world.brig("version --json").json();
    let data = report["data"].as_object().unwrap();
    let fields: Vec<_> =
        data.keys().map(String::as_str).filter(|key| !key.starts_with("commit")).collect();
    assert_eq!(fields, ["version", "modified", "goVersion", "os", "arch", "rustVersion"]);
    assert!(report["kind"] == "Version" && data["goVersion"] == "");
    let text = world.brig("--version").ok();
    let [version, rust, arch] =
        ["version", "rustVersion", "arch"].map(|key| data[key].as_str().unwrap());
    assert!(
        text.starts_with(&format!("brig {version} ("))
            && text.ends_with(&format!("rust{rust}, linux/{arch})\n")),
        "{text}"
    );
}

#[test]
fn the_version_comes_from_the_nearest_tag() {
    let scratch = tempfile::tempdir().unwrap();
    let after = |script: &str| {
        let commit = "commit() { git -c user.name=a -c user.email=a@example.test commit -q --allow-empty -m x; }";
        let mut shell = Command::new("bash");
        shell.args(["-ec", &format!("{commit}; {script}")]).current_dir(&scratch);
        finish(
            shell
                .env("GIT_CONFIG_GLOBAL", "/dev/null")
                .env("GIT_COMMITTER_DATE", "2026-10-02T14:52:55+02:00"),
            b"",
        )
        .ok();
        let build = describe::describe(scratch.path());
        assert_eq!(
            build.commit_time,
            if build.commit.is_empty() { "" } else { "2026-10-02T12:52:55Z" }
        );
        build.version.replace(build.commit.get(..12).unwrap_or("none"), "HASH")
    };
    assert_eq!(after("true"), "dev");
    assert_eq!(after("git init -q; commit"), "v0.0.0-20261002125255-HASH");
    assert_eq!(after("git tag v0.3.0; git tag other"), "v0.3.0");
    assert_eq!(after("commit"), "v0.3.1-0.20261002125255-HASH");
    assert_eq!(
        after("git tag v0.10.0-rc1; commit; touch new"),
        "v0.10.0-rc1.0.20261002125255-HASH+dirty"
    );
}
