//! Which parts are shared, for homes that are laid out as each installer leaves one.

use std::process::Command;

use super::*;

/// Makes each program, runs `script` in the home, and returns the tools with `~` for the home.
fn find_in(programs: &str, script: &str, path: &str) -> (Vec<String>, String, String) {
    find_with_warnings(programs, script, path, |notice| panic!("{notice}"))
}

fn find_with_warnings(
    programs: &str,
    script: &str,
    path: &str,
    warn: impl Fn(Notice) + Send + Sync + 'static,
) -> (Vec<String>, String, String) {
    let scratch = tempfile::tempdir().unwrap();
    let home = scratch.path().canonicalize().unwrap();
    let make = format!(
        "mkdir project; for file in {programs}; do install -D /dev/null $file; done; {script}"
    );
    assert!(
        Command::new("bash").args(["-ec", &make]).current_dir(&home).status().unwrap().success()
    );
    let text = home.to_str().unwrap();
    let variables = [("HOME".into(), text.into()), ("PATH".into(), path.replace('~', text).into())];
    let context =
        Context::new(variables, home.clone(), Box::new(warn), |_| Default::default()).unwrap();
    context.mark_shared(&home.join("project"));
    let tools = find(&context, None, true);
    let shares = tools.shares.iter().map(|share| share.path.to_str().unwrap().replace(text, "~"));
    (
        shares.collect(),
        tools.path.join(":").replace(text, "~"),
        tools.left_out.join(":").replace(text, "~"),
    )
}

#[test]
fn each_manager_gives_its_installations_and_nothing_beside_them() {
    for (programs, entry, expected) in [
        (
            ".nvm/{versions/node/v22/bin/node,nvm.sh,.cache/x}",
            ".nvm/versions/node/v22/bin",
            ".nvm/nvm.sh .nvm/versions/node",
        ),
        (
            ".volta/{bin/volta,tools/image/x,hooks.json}",
            ".volta/bin",
            ".volta/bin .volta/tools/image",
        ),
        (
            ".pyenv/{shims/python,versions/3/x,cache/x}",
            ".pyenv/shims",
            ".pyenv/shims .pyenv/versions",
        ),
        (
            ".cargo/{bin/cargo,credentials.toml,registry/x} .rustup/{toolchains/x,tmp/x}",
            ".cargo/bin",
            ".cargo/bin .rustup/toolchains",
        ),
        (
            "sdk/go1/{bin/go,pkg/tool/x,src/x,notes}",
            "sdk/go1/bin",
            "sdk/go1/bin sdk/go1/pkg/tool sdk/go1/src",
        ),
        ("go/{bin/gopls,pkg/mod/x,src/x}", "go/bin", "go/bin"),
        (
            ".local/share/mise/{installs/go/1/bin/go,downloads/x}",
            ".local/share/mise/installs/go/1/bin",
            ".local/share/mise/installs",
        ),
        (".asdf/{shims/node,installs/x,downloads/x}", ".asdf/shims", ".asdf/installs .asdf/shims"),
        (
            ".sdkman/{candidates/java/21/bin/java,etc/config}",
            ".sdkman/candidates/java/21/bin",
            ".sdkman/candidates",
        ),
        (
            "conda/{bin/conda,conda-meta/x,lib/x,pkgs/urls.txt,envs/x}",
            "conda/bin",
            "conda/bin conda/conda-meta conda/lib",
        ),
        ("brew/{bin/brew,Cellar/x,var/db,etc/my.cnf}", "brew/bin", "brew/Cellar brew/bin"),
        (
            ".local/{bin/uv,share/uv/python/x,share/uv/credentials/x,share/keyrings/x}",
            ".local/bin",
            ".local/bin .local/share/uv/python",
        ),
    ] {
        let (shares, path, left_out) = find_in(programs, "", &format!("~/{entry}"));
        assert_eq!(
            (shares.join(" ").replace("~/", ""), path, left_out),
            (expected.into(), format!("~/{entry}"), String::new())
        );
    }
}

#[test]
fn the_order_holds_and_a_directory_is_not_shared_for_being_on_path() {
    let fnm = "fnm/node-versions/v22/installation";
    let (shares, path, left_out) = find_in(
        &format!("{fnm}/bin/node bin/own .local/bin/tool apps/single"),
        &format!("ln -s {fnm} shell; ln -s ../../apps/single .local/bin"),
        "~/bin:~/.local/bin:/usr/bin:~/shell/bin:~:.:~/missing:~/.local/bin",
    );
    assert_eq!(shares, ["~/.local/bin", "~/apps/single", "~/fnm/node-versions"]);
    assert_eq!((&*path, &*left_out), (&*format!("~/.local/bin:/usr/bin:~/{fnm}/bin"), "~/bin:~:."));
}

#[test]
fn nothing_that_a_guest_could_have_written_chooses_a_share() {
    let (shares, path, _) = find_in(
        "private/{bin/key,lib/key,pyvenv.cfg} project/venv/pyvenv.cfg .local/bin/tool",
        "ln -s ../private project/link; ln -s ../../private/{bin,lib} project/venv; ln -s ../../project/link/bin/key .local/bin",
        "~/project/link/bin:~/project/venv/bin:~/.local/bin",
    );
    assert_eq!((&shares[..], &*path), (&["~/.local/bin".to_owned()][..], "~/.local/bin"));
}

#[test]
fn a_user_adds_a_layout() {
    let layout = "mkdir -p .config/brig/toolchains; echo '{name: zig, bin: [.], markers: [zig], share: [zig, lib]}' > .config/brig/toolchains/zig.yaml";
    let (shares, ..) = find_in("zig/{zig,lib/x,notes}", layout, "~/zig");
    assert_eq!(shares, ["~/zig/lib", "~/zig/zig"]);
}

#[test]
fn tools_past_the_limit_of_shares_are_named() {
    let (sender, warnings) = std::sync::mpsc::channel();
    let (shares, ..) = find_with_warnings(
        ".local/bin/tool apps/0",
        &format!(
            "tee apps/{{1..{MAX_SHARES}}} < apps/0; chmod +x apps/*; ln -s ~+/apps/* .local/bin"
        ),
        "~/.local/bin",
        move |notice| sender.send(notice.to_string()).unwrap(),
    );
    assert_eq!(shares.len(), MAX_SHARES);
    let warning = String::from_iter(warnings);
    assert!(warning.contains("the guest lacks 2 of") && warning.contains("/apps/"), "{warning}");
}
